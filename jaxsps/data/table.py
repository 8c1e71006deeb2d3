"""A file's table: its columns of cells, and which of them a name or a number means."""

import dataclasses
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jaxsps._backend.errors import InputError
from jaxsps.data.cells import label_and_unit
from jaxsps.data.header import Layout, is_label


def _plain(name: str) -> str:
    return " ".join(name.split()).casefold()


def _without_unit(name: str) -> str:
    return _plain(re.sub(r"[(\[][^()\[\]]*[)\]]\s*$", "", name))


# How a wanted name and a column's name are compared, from the strictest way on.
_MATCHES: list[tuple[Callable[[str], str], ...]] = [
    (str, str),
    (_plain, _plain),
    (_plain, _without_unit),
]


@dataclasses.dataclass(frozen=True)
class Table:
    """Columns of cells, which are numbers or text.

    Attributes:
        headers: the rows of names above the data, the likeliest first.
        lines: the line of the file that each row came from, counted from 1.
        blanks: the rows that follow a row of empty cells, which may stand for lost samples.
        breaks: the rows that follow a repeated header, and so may begin another experiment.
        step: the sample time in seconds, if the file states it.
        point_may_group: whether the file's style leaves it open that 1.234 means 1234.
    """

    columns: Sequence[np.ndarray]
    headers: Sequence[Sequence[str]]
    lines: np.ndarray
    blanks: Sequence[int] = ()
    breaks: Sequence[int] = ()
    step: float | None = None
    point_may_group: bool = False

    def name(self, column: int) -> str:
        """A column's name in the header, or else its number."""
        header = self.headers[0] if self.headers else []
        return (header[column] if column < len(header) else "") or f"column {column + 1}"

    def distinct_names(self, columns: Sequence[int]) -> list[str]:
        """The columns' names, with the number added to any that occurs twice."""
        names = [self.name(column) for column in columns]
        return [f"{n} ({j + 1})" if names.count(n) > 1 else n for n, j in zip(names, columns)]

    def headed_by(self, wanted: str) -> "Table":
        """The same table, named by the header row that holds this name, if one does."""
        headers = sorted(self.headers, key=lambda row: _plain(wanted) not in map(_plain, row))
        return dataclasses.replace(self, headers=headers)

    def find(self, wanted: str) -> int:
        """The column with this name, or this number from 1. Case, spacing and unit may differ."""
        for key, same in _MATCHES:
            for header in self.headers:
                found = [
                    j for j, name in enumerate(header) if name and same(name) == key(wanted.strip())
                ]
                if len(found) > 1:
                    numbers = " and ".join(str(j + 1) for j in found)
                    raise InputError(f"Columns {numbers} are all named {wanted!r}: give a number.")
                if found and found[0] < len(self.columns):
                    return found[0]
        if wanted.strip().isdecimal() and 1 <= int(wanted) <= len(self.columns):
            return int(wanted) - 1
        if not self.headers:
            raise InputError(
                f"There is no column {wanted!r}. The file has no header with a name for each "
                f"column, so give a number from 1 to {len(self.columns)}."
            )
        listed = ", ".join(f"{j + 1}: {self.name(j)!r}" for j in range(min(len(self.columns), 50)))
        raise InputError(f"There is no column {wanted!r}. The columns are {listed}.")

    def cell_error(self, column: int, row: int, problem: Any) -> InputError:
        """An error that quotes a cell, and names its line."""
        cell = str(self.columns[column][row]).strip()
        return InputError(
            f"Line {self.lines[row]} has {cell!r} in {self.name(column)!r}: {problem}."
        )


def _repeated_headers(cells: np.ndarray, lines: np.ndarray, layout: Layout) -> list[range]:
    """The rows of each header that comes again, with the settings above it and the units below."""
    if not layout.headers:
        return []
    names, found = [name for name in layout.headers[0] if name], []
    column = cells[:, layout.numeric[-1]]
    spellings = [pad + name + end for name in names for pad in ("", " ") for end in ("", " ")]
    for row in np.flatnonzero(np.logical_or.reduce([column == name for name in spellings[:64]])):
        if [text for cell in cells[row] if (text := str(cell).strip().lstrip("#% "))] != [
            name.lstrip("#% ") for name in names
        ]:
            raise InputError(
                f"Line {lines[row]} is a header with other columns than the first: split the file."
            )
        start, stop = row, row + 1
        while start > 0 and not layout.is_sample(cells[start - 1]):
            start -= 1
        while stop < len(cells) and layout.is_words(cells[stop]):
            stop += 1
        found.append(range(start, stop))
    return found


def table_of(cells: np.ndarray, lines: np.ndarray, layout: Layout, **facts: Any) -> Table:
    """The table of the cells from the first sample on, less blank rows, headers and a footer."""
    end = len(cells)
    while end > 1 and not any(map(layout.is_value, cells[end - 1])):
        end -= 1
    first = cells[:end, layout.numeric[0]]
    doubtful = np.flatnonzero((first == "") | (first == " "))
    blank = [row for row in doubtful.tolist() if not "".join(map(str, cells[row])).strip()]
    headers = _repeated_headers(cells[:end], lines, layout)
    kept = np.delete(np.arange(end), [*blank, *(row for rows in headers for row in rows)])
    cells, lines = cells[kept] if len(kept) < end else cells[:end], lines[kept]
    for row in (0, -1) if layout.unlabelled and len(cells) else ():
        if is_label(str(cells[row, 0])):
            raise InputError(
                f"Line {lines[row]} has {str(cells[row, 0]).strip()!r} where the other rows have a "
                "number or a time: delete the line if it is not a sample."
            )
    breaks = sorted(
        set(np.searchsorted(kept, [rows.stop for rows in headers]).tolist()) - {0, len(kept)}
    )
    blanks = sorted(set((np.flatnonzero(np.diff(kept) > 1) + 1).tolist()) - set(breaks))
    columns = list(cells.T)
    labels = [label_and_unit(list(column[:20]))[0] for column in columns]
    names = layout.headers or [labels] * any(labels)
    return Table(columns, names, lines, blanks, breaks, **facts)
