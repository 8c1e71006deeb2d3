"""Read a table from delimited text, a spreadsheet, or a MATLAB or NumPy file."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxsps.cli.delimited import read_delimited
from jaxsps.cli.layout import SAMPLE_ROWS, find_layout
from jaxsps.cli.table import Table, table_of
from jaxsps.runtime.checks import InputError

_UNREAD = {".xls", ".ods", ".pkl", ".pickle", ".parquet", ".h5", ".hdf5", ".json", ".zip", ".gz"}


def _read_sheet(path: Path, sheet: str | None) -> Table:
    import pandas as pd

    with pd.ExcelFile(path, engine="openpyxl") as book:
        if sheet is not None and sheet not in book.sheet_names:
            raise InputError(f"There is no sheet {sheet!r}. The sheets are {book.sheet_names}.")
        found = {}
        for name in book.sheet_names if sheet is None else [sheet]:
            cells = pd.read_excel(book, name, header=None, dtype=object, na_filter=False).to_numpy()
            if layout := find_layout([list(map(str, row)) for row in cells[:SAMPLE_ROWS]], False):
                lines = np.arange(layout.start, len(cells)) + 1
                found[name] = table_of(cells[layout.start :], lines, layout)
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


def _fields(struct: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, np.ndarray]]:
    """The arrays in nested structs, as `outer.inner.name`."""
    for name, value in struct.items():
        if isinstance(value, dict):
            yield from _fields(value, f"{prefix}{name}.")
        elif isinstance(value, np.ndarray) and not name.startswith("__") and not value.dtype.names:
            yield prefix + name, value


def _read_matlab(path: Path) -> Table:
    from scipy.io import loadmat

    try:
        variables = loadmat(path, simplify_cells=True)
    except NotImplementedError:
        raise InputError("MATLAB 7.3 files are not read: save it again with -v7.") from None
    return _from_arrays(dict(_fields(variables)))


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
        return _read_numpy(path) if suffix in (".npz", ".npy") else read_delimited(path)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror or error}.") from None
    # Each library has its own errors for a damaged file, and none of them is the user's to debug.
    except Exception as error:
        raise InputError(f"{path} is damaged, or not a {suffix or 'text'} file: {error}") from None
