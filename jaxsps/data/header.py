"""Find a table's header and first row among titles, settings, units and blank lines."""

import dataclasses
import re
from collections.abc import Callable, Sequence
from typing import Any

from jaxsps.data.cells import EMPTY, bare, is_number
from jaxsps.data.stamps import is_time_name

_STARTS_AS_NUMBER = re.compile(r"\s*[-+−]?[.,]?\d")
_STAMP = re.compile(r"\s*\d+[-:/.]\d+[-:/.]\d+(\s|T|[.,]\d|$)")


def _is_text(cell: str) -> bool:
    return cell.strip().lower() not in EMPTY and not is_number(cell)


def is_label(cell: str) -> bool:
    """Whether a cell is text that is neither a date nor a time."""
    return _is_text(cell) and _STARTS_AS_NUMBER.match(cell) is None


def filled_width(row: Sequence[str]) -> int:
    """The number of cells, not counting empty ones at the end."""
    return max((j + 1 for j, cell in enumerate(row) if cell.strip()), default=0)


@dataclasses.dataclass(frozen=True)
class Layout:
    """What the rows of samples look like, where they start, and the header rows, likeliest first.

    Attributes:
        numeric: the columns that hold numbers.
        unlabelled: whether the first column holds numbers, times or nothing, and so no labels.
        ragged: whether rows were split at any white space, so that a title's words are no columns.
        with_units: whether the numbers have a label or a unit in their cells.
    """

    width: int
    numeric: list[int]
    unlabelled: bool
    ragged: bool
    with_units: bool
    start: int = 0
    headers: Sequence[Sequence[str]] = ()

    def is_value(self, cell: Any) -> bool:
        """Whether a cell holds a number."""
        return is_number(bare(str(cell)) if self.with_units else str(cell))

    def _count(self, row: Sequence[Any], kind: Callable[[str], bool]) -> int:
        return sum(j < len(row) and kind(str(row[j])) for j in self.numeric)

    def is_words(self, row: Sequence[Any]) -> bool:
        """Whether a row has text where the numbers are, and no time stamp."""
        first = str(row[0]) if len(row) else ""
        if self.ragged and len(row) != self.width:
            return any(_is_text(str(cell)) for cell in row) and not is_number(first)
        stamped = self.unlabelled and _STAMP.match(first)
        return (
            self._count(row, _is_text) > 0 and not self._count(row, self.is_value) and not stamped
        )

    def is_header(self, row: Sequence[str]) -> bool:
        """Whether a row could name the columns."""
        # Only an index column goes without a name.
        enough = self._count(row, _is_text) >= max(len(self.numeric) - 1, min(len(self.numeric), 2))
        # A row that is short, or that skips a column and runs on, would name the wrong columns.
        skips = filled_width(row) > self.width and not all(map(str.strip, row[1 : self.width]))
        aligned = (
            len(row) == self.width if self.ragged else len(row) > self.numeric[-1] and not skips
        )
        setting = row[0].strip().endswith("=") or any(map(_STAMP.match, row)) if row else False
        return self.is_words(row) and enough and aligned and not setting

    def is_sample(self, row: Sequence[Any]) -> bool:
        """Whether a row is a complete sample."""
        complete = self._count(row, self.is_value) == len(self.numeric) and not self.is_words(row)
        return complete and not (self.unlabelled and is_label(str(row[0])))


def _shape(rows: Sequence[Sequence[str]], ragged: bool, with_units: bool) -> Layout | None:
    cells = [list(map(bare, row)) for row in rows] if with_units else rows
    body = [n for n, row in enumerate(cells) if any(map(is_number, row))]
    body = body[len(body) // 3 :]
    width = max((filled_width(rows[n]) for n in body), default=0)
    numeric = [
        j
        for j in range(width)
        if 2 * sum(j < len(cells[n]) and is_number(cells[n][j]) for n in body) > len(body)
    ]
    unlabelled = 4 * sum(is_label(rows[n][0]) for n in body) < len(body)
    return Layout(width, numeric, unlabelled, ragged, with_units) if numeric else None


def find_layout(rows: Sequence[Sequence[str]], ragged: bool = False) -> Layout | None:
    """The layout of a table from its first rows, or None if they hold no numbers."""
    layout = _shape(rows, ragged, False) or _shape(rows, ragged, True)
    first = next((n for n, row in enumerate(rows) if layout and layout.is_sample(row)), None)
    if layout is None or first is None:
        return None
    start = 1 + max((n for n in range(first) if layout.is_words(rows[n])), default=-1)
    found = [n for n in range(start) if layout.is_header(rows[n])]
    # Names come first in the last block of such rows: units follow them, and titles stand apart.
    block = max((n for n in found if n - 1 not in found), default=0)
    found.sort(key=lambda n: (n < block, not any(map(is_time_name, rows[n]))))
    headers = [[cell.strip() for cell in rows[n]] for n in found]
    if headers:
        headers[0][0] = headers[0][0].lstrip("#% ")
    return dataclasses.replace(layout, start=start, headers=headers)
