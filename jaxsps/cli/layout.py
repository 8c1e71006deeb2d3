"""Find a table's header and first row among titles, units and blank lines."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

_NUMBER = re.compile(r"[-+−]?(\d+([.,]\d+)*\.?|[.,]\d+)([eEdD][-+]?\d+)?|[-+]?inf(inity)?", re.I)
SAMPLE_ROWS = 300
MISSING = frozenset({"", "nan", "na", "n/a", "#n/a", "null", "none"})


class Layout(NamedTuple):
    """Where the data start, how many cells a row has, and the header rows above, top first."""

    start: int
    width: int
    numeric: list[int]
    headers: list[list[str]]


def is_number(cell: str) -> bool:
    """Whether a cell looks like a number, with either decimal mark."""
    return _NUMBER.fullmatch(cell.strip()) is not None


def _is_text(cell: str) -> bool:
    return cell.strip().lower() not in MISSING and not is_number(cell)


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
        return is_words(row) and enough and not (ragged and len(row) != width)

    complete = (
        n
        for n, row in enumerate(rows)
        if count(row, is_number) == len(numeric) and not is_words(row)
    )
    first = next(complete, None)
    if first is None or not numeric:
        return None
    start = 1 + max((n for n in range(first) if is_words(rows[n])), default=-1)
    headers = [[cell.strip() for cell in row] for row in rows[:start] if is_header(row)]
    if headers:
        headers[0][0] = headers[0][0].lstrip("#% ")
    return Layout(start, width, numeric, headers)
