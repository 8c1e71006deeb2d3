"""Read a table from delimited text, a spreadsheet, or a MATLAB or NumPy file."""

import csv
import dataclasses
import io
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxsps.cli.layout import Layout, filled_width, find_layout, is_number
from jaxsps.cli.table import Table
from jaxsps.runtime.checks import InputError

_SAMPLE_ROWS = 300
_UNREAD = {".xls", ".ods", ".pkl", ".pickle", ".parquet", ".h5", ".hdf5", ".json", ".zip", ".gz"}


def _split(lines: list[str], delimiter: str | None) -> list[list[str]]:
    if delimiter is None:
        lines, delimiter = [" ".join(line.lstrip("#%").split()) for line in lines], " "
    return [next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)) for line in lines]


def _delimiter(lines: list[str]) -> str | None:
    """The character between cells, or None for any white space."""
    body = [line for line in lines if line.strip(" \t;,")]
    body = body[len(body) // 3 :]

    def numbers(delimiter: str | None) -> int:
        return sum(is_number(cell) for row in _split(body, delimiter) for cell in row)

    for delimiter in ";\t|":
        rows = _split(body, delimiter)
        parted = sum(sum(bool(cell.strip()) for cell in row) > 1 for row in rows)
        # Tabs that only line columns up come in runs of varying length.
        even = len({filled_width(row) for row in rows}) <= 2 or delimiter != "\t"
        if 2 * parted > len(body) and even and numbers(delimiter):
            return delimiter
    return "," if numbers(",") > numbers(None) or not numbers(None) else None


def _layout(rows: list[list[str]], ragged: bool = False) -> Layout:
    layout = find_layout(rows, ragged)
    if layout is None:
        raise InputError(f"No table of numbers starts in the first {_SAMPLE_ROWS} lines.")
    return layout


def _table(cells: np.ndarray, layout: Layout, **style: bool) -> Table:
    """The table of the cells from the first data row on, without blank rows."""
    doubtful = np.flatnonzero(np.isin(cells[:, layout.numeric[0]], ["", " "]))
    blank = [row for row in doubtful if not "".join(map(str, cells[row])).strip()]
    lines = np.delete(np.arange(len(cells)), blank)
    cells = cells[lines] if blank else cells
    return Table(list(cells.T), layout.headers, lines + layout.start + 1, **style)


def _require_decimal_points(sample: list[list[str]], layout: Layout) -> None:
    """Refuse whole numbers in more cells than there are names: commas split decimals there."""
    above = [filled_width(row) for row in sample[: layout.start] if filled_width(row)]
    whole = not any(
        "." in cell and is_number(cell) for row in sample[layout.start :] for cell in row
    )
    named = max(map(filled_width, layout.headers), default=above[-1] if above and whole else 0)
    if 1 < named <= layout.numeric[-1]:
        raise InputError(
            f"The header has {named} names, but the rows have {layout.width} cells. If commas are "
            "also decimal marks, save the file with semicolons or decimal points."
        )


def _read_text(path: Path) -> Table:
    import pandas as pd

    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError("The file is not UTF-8 text: save it again as CSV UTF-8.") from None
    if "\0" in text:
        raise InputError("The file is not UTF-8 text: save it again as CSV UTF-8.")
    lines = text.split("\n", _SAMPLE_ROWS)
    delimiter = _delimiter(lines[:_SAMPLE_ROWS])
    sample = _split(lines[:_SAMPLE_ROWS], delimiter)
    layout = _layout(sample, ragged=delimiter is None)
    named = max(map(filled_width, layout.headers), default=0)
    if delimiter == ",":
        _require_decimal_points(sample, layout)
    try:
        frame = pd.read_csv(
            io.BytesIO("\n".join(lines[layout.start :]).encode()),
            sep=delimiter or r"\s+",
            names=range(max(map(len, sample[layout.start :])) + 1),
            index_col=False,
            dtype=object,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except pd.errors.ParserError as error:
        line = re.search(r"line (\d+)", str(error))
        where = f"Line {int(line[1]) + layout.start}" if line else "A line"
        raise InputError(f"{where} has too many cells, or an unclosed quote: correct it.") from None
    table = _table(frame.to_numpy(), layout, point_may_group=delimiter == ";")
    return _squared(
        table, max(layout.width, named), layout.numeric[-1] if delimiter is None else None
    )


def _squared(table: Table, width: int, last_number: int | None) -> Table:
    """Refuse rows whose cells may have slid into the wrong column."""
    usual = max(
        j + 1
        for j, cells in enumerate(table.columns)
        if 2 * np.sum(cells != "") > len(cells) or j == 0
    )
    named = max(map(filled_width, table.headers), default=0)
    for cells in table.columns[max(usual, named) :]:
        for row in np.flatnonzero(cells != ""):
            if is_number(cells[row]):
                raise InputError(
                    f"Line {table.lines[row]} has more numbers than the others: correct it."
                )
    if last_number is not None and (short := table.columns[last_number] == "").any():
        raise InputError(
            f"Line {table.lines[np.argmax(short)]} has too few cells, and white space cannot show "
            "which is missing: write NaN in its place."
        )
    return dataclasses.replace(table, columns=table.columns[:width])


def _read_sheet(path: Path, sheet: str | None) -> Table:
    import pandas as pd

    with pd.ExcelFile(path, engine="openpyxl") as book:
        if sheet is not None and sheet not in book.sheet_names:
            raise InputError(f"There is no sheet {sheet!r}. The sheets are {book.sheet_names}.")
        found = {}
        for name in book.sheet_names if sheet is None else [sheet]:
            cells = pd.read_excel(book, name, header=None, dtype=object, na_filter=False).to_numpy()
            if layout := find_layout([list(map(str, row)) for row in cells[:_SAMPLE_ROWS]], False):
                found[name] = _table(cells[layout.start :], layout)
    if len(found) != 1:
        choice = f"The sheets {list(found)} all hold numbers: choose one with --sheet."
        raise InputError(choice if found else "No sheet holds a table of numbers.")
    return found.popitem()[1]


def _from_arrays(arrays: Mapping[str, Any]) -> Table:
    """Each vector is a column, and so is each column of a matrix, as `name:1`, `name:2`, …"""
    columns = {}
    for name, value in arrays.items():
        array = np.squeeze(value)
        if array.dtype.names:
            columns.update({field: array[field] for field in array.dtype.names})
        elif array.dtype.kind in "biuf" and array.ndim in (1, 2):
            table = array if array.ndim == 1 or len(array) < array.shape[1] else array.T
            named = {f"{name}:{j + 1}": row for j, row in enumerate(np.atleast_2d(table))}
            columns.update({name: array} if array.ndim == 1 else named)
    if not columns:
        raise InputError("The file holds no real vector or matrix: save the signals as such.")
    longest = max(map(len, columns.values()))
    return Table(list(columns.values()), [list(columns)], np.arange(1, longest + 1))


def _read_matlab(path: Path) -> Table:
    from scipy.io import loadmat

    try:
        variables = loadmat(path, simplify_cells=True)
    except NotImplementedError:
        raise InputError("MATLAB 7.3 files are not read: save it again with -v7.") from None
    arrays = {}
    for name, value in variables.items():
        fields = value.items() if isinstance(value, dict) else [("", value)]
        for field, part in fields:
            if isinstance(part, np.ndarray) and not name.startswith("__") and not part.dtype.names:
                arrays[f"{name}.{field}" if field else name] = part
    return _from_arrays(arrays)


def _read_numpy(path: Path) -> Table:
    try:
        loaded = np.load(path, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return _from_arrays({"data": loaded})
        with loaded:
            return _from_arrays(loaded)
    except ValueError as error:
        if "pickle" not in str(error):
            raise
        raise InputError(
            "The file holds pickled objects, which can run code and are never loaded: save plain "
            "numeric arrays with numpy.savez."
        ) from None


def read_table(path: Path, sheet: str | None = None) -> Table:
    """The table in a file, read as its suffix says. Any other suffix means delimited text."""
    suffix = path.suffix.lower()
    if suffix in _UNREAD:
        raise InputError(f"{suffix} files are not read: save it as .csv, .xlsx, .mat or .npz.")
    try:
        if suffix in (".xlsx", ".xlsm"):
            return _read_sheet(path, sheet)
        if suffix == ".mat":
            return _read_matlab(path)
        return _read_numpy(path) if suffix in (".npz", ".npy") else _read_text(path)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror or error}.") from None
    # Each library has its own errors for a damaged file, and none of them is the user's to debug.
    except Exception as error:
        raise InputError(f"{path} is damaged, or not a {suffix or 'text'} file: {error}") from None
