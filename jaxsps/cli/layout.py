"""Find a table's header and first row among titles, units and blank lines."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

_NUMBER = re.compile(r"[-+−]?(\d+([.,]\d+)*\.?|[.,]\d+)([eEdD][-+]?\d+)?|[-+]?inf(inity)?", re.I)
_STARTS_AS_NUMBER = re.compile(r"\s*[-+−]?[.,]?\d")
SAMPLE_ROWS = 300
MISSING = frozenset({"", "nan", "na", "n/a", "#n/a", "null", "none"})


class Layout(NamedTuple):
    """Where the data start, how many cells a row has, and the header rows, likeliest first."""

    start: int
    width: int
    numeric: list[int]
    headers: list[list[str]]


def is_number(cell: str) -> bool:
    """Whether a cell looks like a number, with either decimal mark."""
    return _NUMBER.fullmatch(cell.strip()) is not None


def _is_text(cell: str) -> bool:
    return cell.strip().lower() not in MISSING and not is_number(cell)


def is_numbered(cells: Sequence[str]) -> bool:
    """Whether nearly all of these cells are numbers, dates or times."""
    return 5 * sum(_STARTS_AS_NUMBER.match(cell) is not None for cell in cells) > 4 * len(cells)


def is_label(cell: str) -> bool:
    """Whether a cell is text that is neither a date nor a time."""
    return _is_text(cell) and _STARTS_AS_NUMBER.match(cell) is None


def filled_width(row: Sequence[str]) -> int:
    """The number of cells, not counting empty ones at the end."""
    return max((j + 1 for j, cell in enumerate(row) if cell.strip()), default=0)


def find_layout(rows: Sequence[Sequence[str]], ragged: bool) -> Layout | None:
    """The layout of a table from its first rows, or None if they hold no numbers.

    With `ragged` rows, split at any white space, a title's words say nothing about the columns.
    """
    with_numbers = [row for row in rows if any(map(is_number, row))]
    if not with_numbers:
        return None
    body = with_numbers[len(with_numbers) // 3 :]
    width = max(map(filled_width, body))
    numeric = [
        j for j in range(width) if 2 * sum(j < len(r) and is_number(r[j]) for r in body) > len(body)
    ]

    def count(row: Sequence[str], kind: Callable[[str], bool]) -> int:
        return sum(j < len(row) and kind(row[j]) for j in numeric)

    def is_words(row: Sequence[str]) -> bool:
        if ragged and len(row) != width:
            return any(map(_is_text, row)) and not is_number(row[0])
        return count(row, _is_text) > 0 and count(row, is_number) == 0

    def is_header(row: Sequence[str]) -> bool:
        # Only an index column goes without a name.
        enough = count(row, _is_text) >= max(len(numeric) - 1, min(len(numeric), 2))
        # A row that is short, or that skips a column and runs on, would name the wrong columns.
        skips = filled_width(row) > width and not all(cell.strip() for cell in row[1:width])
        aligned = len(row) == width if ragged else len(row) > numeric[-1] and not skips
        return is_words(row) and enough and aligned

    def is_sample(row: Sequence[str]) -> bool:
        complete = count(row, is_number) == len(numeric) and not is_words(row)
        return complete and not (numbered and is_label(row[0]))

    numbered = is_numbered([row[0] for row in body])
    first = next((n for n, row in enumerate(rows) if numeric and is_sample(row)), None)
    if first is None:
        return None
    start = 1 + max((n for n in range(first) if is_words(rows[n])), default=-1)
    found = [n for n in range(start) if is_header(rows[n])]
    # Names come first in the last block of such rows: units follow them, and titles stand apart.
    block = max((n for n in found if n - 1 not in found), default=0)
    headers = [[cell.strip() for cell in rows[n]] for n in sorted(found, key=lambda n: n < block)]
    if headers:
        headers[0][0] = headers[0][0].lstrip("#% ")
    return Layout(start, width, numeric, headers)
