"""A file's table, and numbers from its columns."""

import dataclasses
import re
from collections.abc import Sequence

import numpy as np

from jaxsps.cli.layout import MISSING, Layout, is_number
from jaxsps.runtime.checks import InputError

_GROUPED = {mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+") for mark in ".,"}


def _plain(name: str) -> str:
    return " ".join(name.split()).casefold()


@dataclasses.dataclass(frozen=True)
class Table:
    """Columns of cells, which are numbers or text.

    Attributes:
        headers: the rows of names above the data, top first.
        lines: the line of the file that each row came from, counted from 1.
        point_may_group: whether the file's style leaves it open that 1.234 means 1234.
    """

    columns: Sequence[np.ndarray]
    headers: Sequence[Sequence[str]]
    lines: np.ndarray
    point_may_group: bool = False

    def name(self, column: int) -> str:
        """A column's name in the header, or else its number."""
        header = self.headers[0] if self.headers else []
        return (header[column] if column < len(header) else "") or f"column {column + 1}"

    def find(self, wanted: str) -> int:
        """The column with this name, or this number from 1. Case and spacing do not matter."""
        for same in (str.strip, _plain):
            for header in self.headers:
                found = [j for j, name in enumerate(header) if name and same(name) == same(wanted)]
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

    def _cell_error(self, column: int, row: int, problem: str) -> InputError:
        cell = str(self.columns[column][row]).strip()
        held = "nothing" if cell.lower() in ("", "nan", "none") else repr(cell)
        return InputError(f"Line {self.lines[row]} has {held} in {self.name(column)!r}: {problem}.")

    def _decimal_mark(self, chosen: Sequence[int]) -> str:
        """The mark that the cells prove. Cells that could have either meaning are refused."""
        doubtful = None
        for column in chosen:
            for row, cell in enumerate(self.columns[column]):
                if not isinstance(cell, str) or not is_number(cell):
                    continue
                mark = max(".,", key=cell.rfind)
                if mark not in cell:
                    continue
                if not _GROUPED[mark].fullmatch(cell.strip()):
                    return mark
                if doubtful is None and (mark == "," or self.point_may_group):
                    doubtful = column, row
        if doubtful:
            problem = "that mark could be decimal or for thousands. Pass --decimal . or --decimal ,"
            raise self._cell_error(*doubtful, f"{problem} to say which is decimal")
        return "."

    def _parse(self, column: int, mark: str, certain: bool) -> np.ndarray:
        cells = self.columns[column]
        try:
            if mark == "." or cells.dtype != object:
                return cells.astype(float)
        except (ValueError, TypeError):
            pass
        other, numbers = "," if mark == "." else ".", np.empty(len(cells))
        # The other mark groups thousands only in a column that shows the decimal one too.
        groups = certain or any(mark in str(cell) for cell in cells)
        for row, cell in enumerate(cells):
            text = str(cell).strip().lower().replace("−", "-")
            if isinstance(cell, int | float):
                numbers[row] = cell
            elif text in MISSING or text in ("true", "false"):
                numbers[row] = {"true": 1, "false": 0}.get(text, np.nan)
            elif not is_number(text) or text.count(mark) > 1:
                raise self._cell_error(
                    column, row, "that is not a number. Correct or empty the cell"
                )
            elif other in text and not (
                groups and _GROUPED[other].fullmatch(text.partition(mark)[0])
            ):
                raise self._cell_error(
                    column, row, f"the decimal mark is {mark!r}. Use one mark throughout"
                )
            else:
                numbers[row] = float(text.replace(other, "").replace(mark, ".").replace("d", "e"))
        return numbers

    def numbers(
        self, chosen: Sequence[int], decimal: str | None, keep_gaps: bool
    ) -> list[np.ndarray]:
        """The chosen columns as floats. With `keep_gaps` an empty cell is NaN."""
        mark = decimal or self._decimal_mark(chosen)
        values = [self._parse(column, mark, decimal is not None) for column in chosen]
        for column, numbers in zip(chosen, values):
            if (bad := np.isinf(numbers) if keep_gaps else ~np.isfinite(numbers)).any():
                remedy = "fill it in, or leave it empty and pass --drop-gaps"
                raise self._cell_error(column, int(np.argmax(bad)), remedy)
        return values


def table_of(cells: np.ndarray, layout: Layout, **style: bool) -> Table:
    """The table of the cells from the first data row on, without blank rows."""
    doubtful = np.flatnonzero(np.isin(cells[:, layout.numeric[0]], ["", " "]))
    blank = [row for row in doubtful if not "".join(map(str, cells[row])).strip()]
    lines = np.delete(np.arange(len(cells)), blank)
    cells = cells[lines] if blank else cells
    return Table(list(cells.T), layout.headers, lines + layout.start + 1, **style)
