"""Read a table from text with commas, semicolons, tabs, bars or spaces between its cells."""

import csv
import dataclasses
import io
import re
from pathlib import Path

import numpy as np

from jaxsps._backend.errors import InputError
from jaxsps.data.arrays import OCTAVE_TEXT
from jaxsps.data.cells import SAMPLE_ROWS, bare, is_number
from jaxsps.data.header import Layout, filled_width, find_layout, is_label
from jaxsps.data.table import Table, table_of

# A spreadsheet's errors, such as #N/A and #DIV/0!, are cells.
_COMMENT = re.compile(r"[ \t]*(%|#(?!N/A|[A-Z/0]+[!?]))")
_WRAPPED_CELL = re.compile(r'(?<![^,;\t\n])"[^"\n]*\n[^"]*"(?=[,;\t\n])')
_LABVIEW_STEP = re.compile(r"^Delta_X[\t,](\d+[.,]\d+(E[-+]\d+)?)", re.M)
_HEADER_LENGTH = 10_000


def _lines(text: str) -> list[str]:
    """The lines, with wrapped names joined and comments emptied. A comment may be the header."""
    top = _WRAPPED_CELL.sub(lambda cell: cell[0].replace("\n", " "), text[:_HEADER_LENGTH])
    lines = (top + text[_HEADER_LENGTH:]).split("\n")
    if "#" not in text and "%" not in text:
        return lines
    plain = ["" if _COMMENT.match(line) else line for line in lines]
    first = next((n for n, line in enumerate(plain) if line.strip()), None)
    if first is None or not re.search(r"\d", "".join(plain[first:][:SAMPLE_ROWS])):
        return lines
    for n in reversed(range(first)):
        cells = re.split("[,;\t]" if re.search("[,;\t]", lines[n]) else " ", lines[n].lstrip("#% "))
        if any(map(is_number, cells)):
            break
        plain[n] = lines[n]
    return plain


def _split(lines: list[str], delimiter: str | None) -> list[list[str]]:
    if delimiter is None:
        lines, delimiter = [" ".join(line.lstrip("#%").split()) for line in lines], " "
    return [next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)) for line in lines]


def _delimiter(lines: list[str]) -> str | None:
    """The character between cells, or None for any white space."""
    body = [line for line in lines if line.strip(" \t;,")]
    body = body[len(body) // 3 :]

    def numbers(delimiter: str | None) -> int:
        return sum(is_number(bare(cell)) for row in _split(body, delimiter) for cell in row)

    for delimiter in ";\t|":
        rows = _split(body, delimiter)
        parted = sum(sum(bool(cell.strip()) for cell in row) > 1 for row in rows)
        # Tabs that only line columns up come in runs of varying length.
        samples = [row for row in rows if not is_label(row[0])] or rows
        even = len({filled_width(row) for row in samples}) <= 2 or delimiter != "\t"
        if 2 * parted > len(body) and even and numbers(delimiter):
            return delimiter
    # Between spaces, a comma that is in no number must part cells, as after a date in words.
    parting = sum(any("," in c and not is_number(c) for c in row) for row in _split(body, None))
    rival = 0 if 2 * parting > len(body) else numbers(None)
    return "," if numbers(",") > rival or not numbers(None) else None


def _layout(rows: list[list[str]], ragged: bool = False) -> Layout:
    layout = find_layout(rows, ragged)
    if layout is None:
        cells = [cell for row in rows for cell in row if cell.strip()]
        seen = f", where a cell reads {cells[-1][:60]!r}" if cells else ""
        raise InputError(f"No table of numbers starts in the first {SAMPLE_ROWS} lines{seen}.")
    return layout


def _require_decimal_points(sample: list[list[str]], layout: Layout) -> None:
    """Refuse whole numbers in more cells than there are names: commas split decimals there."""
    above = [filled_width(row) for row in sample[: layout.start] if filled_width(row)]
    whole = not any(
        "." in cell and layout.is_value(cell) for row in sample[layout.start :] for cell in row
    )
    named = above[-1] if above and whole else 0
    if 1 < named <= layout.numeric[-1]:
        raise InputError(
            f"The header has {named} names, but the rows have {layout.width} cells. If commas are "
            "also decimal marks, save the file with semicolons or decimal points."
        )


def read_delimited(path: Path) -> Table:
    """The table in a text file: UTF-8, UTF-16 or Windows-1252."""
    import pandas as pd
    from bs4.dammit import UnicodeDammit

    decoded = UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "cp1252"]).unicode_markup
    text = io.StringIO(decoded, newline=None).read()
    if "\0" in text:
        raise InputError("The file is not plain text: save it again as CSV UTF-8.")
    if text.count("\n# name: ") > 1:
        raise InputError(OCTAVE_TEXT)
    lines = _lines(text)
    delimiter = _delimiter(lines[:SAMPLE_ROWS])
    sample = _split(lines[:SAMPLE_ROWS], delimiter)
    layout = _layout(sample, ragged=delimiter is None)
    named = max(map(filled_width, layout.headers), default=0)
    if delimiter == ",":
        _require_decimal_points(sample, layout)
    space = " " if delimiter else None
    filled = [n for n in range(layout.start, len(lines)) if lines[n].strip(space)]
    try:
        frame = pd.read_csv(
            io.BytesIO("\n".join([lines[n] for n in filled]).encode()),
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
        where = f"Line {filled[int(line[1]) - 1] + 1}" if line else "A line"
        raise InputError(f"{where} has too many cells, or an unclosed quote: correct it.") from None
    stated = _LABVIEW_STEP.search(text[:_HEADER_LENGTH])
    step = float(stated[1].replace(",", ".")) or None if stated else None
    table = table_of(
        frame.to_numpy(), np.add(filled, 1), layout, step=step, point_may_group=delimiter == ";"
    )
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
