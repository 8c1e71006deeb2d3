"""Numbers from the cells of a column, whatever their decimal mark or unit."""

import collections
import numbers
import re
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxsps._backend.errors import InputError

SAMPLE_ROWS = 300
EMPTY = frozenset({"", "nan", "na", "n/a", "#n/a", "<na>", "nat", "null", "none"})

_DIGITS = r"[-+−]?(?:\d+(?:[.,]\d+)*\.?|[.,]\d+)(?:[eEdD][-+]?\d+)?"
_NUMBER = re.compile(rf"{_DIGITS}|[-+]?inf(?:inity)?", re.I)
_QUANTITY = re.compile(rf"(?:([^\W\d][\w ]*?) ?[:=] ?)?({_DIGITS})\s?((?:[^\W\d]|[%°℃])[^\s,;]*)?")
_GROUPED = {mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+") for mark in ".,"}
_STATES = {"true": 1.0, "false": 0.0}


class CellError(InputError):
    """A cell that could be read in two ways. The caller adds where it is."""

    def __init__(self, problem: str, row: int = 0) -> None:
        super().__init__(problem)
        self.row = row


class Parsed(NamedTuple):
    """A column as floats, with NaN for each lost sample, and the rows of those that hold text."""

    values: np.ndarray
    text_rows: list[int]


def is_number(cell: str) -> bool:
    """Whether a cell looks like a number, with either decimal mark."""
    return _NUMBER.fullmatch(cell.strip()) is not None


def bare(cell: str) -> str:
    """The number in a cell such as `19.9 °C` or `temp:19.9`. Any other cell stays as it is."""
    match = _QUANTITY.fullmatch(cell.strip())
    return match[2] if match else cell


def label_and_unit(cells: Sequence[Any]) -> tuple[str, str]:
    """The text that most of a column's numbers have before them, and after."""
    matches = (_QUANTITY.fullmatch(str(cell).strip()) for cell in cells[:SAMPLE_ROWS])
    counts = collections.Counter((match[1] or "", match[3] or "") for match in matches if match)
    return counts.most_common(1)[0][0] if counts else ("", "")


def without_units(cells: np.ndarray) -> np.ndarray:
    """A column without the label and the unit that its cells share."""
    usual = label_and_unit(list(cells[:SAMPLE_ROWS])) if cells.dtype == object else ("", "")
    if not any(usual):
        return cells
    stripped = cells.copy()
    for row, cell in enumerate(cells):
        if match := _QUANTITY.fullmatch(str(cell).strip()):
            if (match[1] or "", match[3] or "") != usual and match[0].strip("0.,"):
                marks = " ".join(usual).strip()
                raise CellError(f"the other cells are marked {marks!r}. Use one unit", row)
            stripped[row] = match[2]
    return stripped


def decimal_mark(cells: Iterable[Any], point_may_group: bool) -> str | int | None:
    """The mark that a column proves; or else the row of a cell with two meanings, if it has one."""
    doubtful = None
    for row, cell in enumerate(cells):
        if isinstance(cell, str) and ("." in cell or "," in cell) and is_number(cell := bare(cell)):
            mark = max(".,", key=cell.rfind)
            if not _GROUPED[mark].fullmatch(cell.strip()):
                return mark
            if doubtful is None and (mark == "," or point_may_group):
                doubtful = row
    return doubtful


def _parse_each(cells: np.ndarray, mark: str, certain: bool) -> Parsed:
    other, values, text_rows = "," if mark == "." else ".", np.full(len(cells), np.nan), []
    # The other mark groups thousands only in a column that shows the decimal one too.
    groups = certain or any(mark in str(cell) for cell in cells)
    for row, cell in enumerate(cells):
        if not isinstance(cell, str) and isinstance(cell, numbers.Real):
            values[row] = cell
            continue
        text = str(cell).strip().lower().replace("−", "-")
        if text in EMPTY or text in _STATES:
            values[row] = _STATES.get(text, np.nan)
        elif not is_number(text) or text.count(mark) > 1:
            text_rows.append(row)
        elif other in text and not (groups and _GROUPED[other].fullmatch(text.partition(mark)[0])):
            raise CellError(f"the decimal mark is {mark!r}. Use one mark throughout", row)
        else:
            values[row] = float(text.replace(other, "").replace(mark, ".").replace("d", "e"))
    return Parsed(values, text_rows)


def _parse(cells: np.ndarray, mark: str, certain: bool) -> Parsed:
    if cells.dtype.kind == "c":
        raise CellError("it is complex. Take its real part or its magnitude first")
    try:
        if mark == "." or cells.dtype != object:
            return Parsed(cells.astype(float), [])
    except (ValueError, TypeError):
        pass
    return _parse_each(without_units(cells), mark, certain)


def parse_column(
    cells: np.ndarray, mark: str = ".", certain: bool = False, missing: Collection[Any] = ()
) -> Parsed:
    """The numbers in a column.

    Args:
        mark: the decimal mark; `certain` if the user stated it.
        missing: numbers and words that stand for a lost sample.
    """
    values, text_rows = _parse(cells, mark, certain)
    words = {str(value).strip().casefold() for value in missing}
    for code in (float(word.replace(",", ".")) for word in words if _is_plain_number(word)):
        # A code stored in float32 is not exactly the one that was typed.
        values[(values == code) | (values == float(np.float32(np.clip(code, -3e38, 3e38))))] = (
            np.nan
        )
    return Parsed(values, [n for n in text_rows if str(cells[n]).strip().casefold() not in words])


def _is_plain_number(word: str) -> bool:
    return re.fullmatch(r"[-+]?\d+([.,]\d*)?(e[-+]?\d+)?|[-+]?inf", word) is not None
