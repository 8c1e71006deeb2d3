"""A file's table, and numbers from its columns."""

import dataclasses
import re
from collections.abc import Sequence

import numpy as np

from jaxsps.cli.layout import MISSING, SAMPLE_ROWS, Layout, is_label, is_number, is_numbered
from jaxsps.runtime.checks import InputError

_FEW_BLANKS = 5
_GROUPED = {mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+") for mark in ".,"}


def _plain(name: str) -> str:
    return " ".join(name.split()).casefold()


@dataclasses.dataclass(frozen=True)
class Table:
    """Columns of cells, which are numbers or text.

    Attributes:
        headers: the rows of names above the data, the likeliest first.
        lines: the line of the file that each row came from, counted from 1.
        blanks: the rows that follow a row of empty cells, which may stand for lost samples.
        point_may_group: whether the file's style leaves it open that 1.234 means 1234.
    """

    columns: Sequence[np.ndarray]
    headers: Sequence[Sequence[str]]
    lines: np.ndarray
    blanks: Sequence[int] = ()
    point_may_group: bool = False

    def name(self, column: int) -> str:
        """A column's name in the header, or else its number."""
        header = self.headers[0] if self.headers else []
        return (header[column] if column < len(header) else "") or f"column {column + 1}"

    def headed_by(self, wanted: str) -> "Table":
        """The same table, named by the header row that holds this name, if one does."""
        headers = sorted(self.headers, key=lambda row: _plain(wanted) not in map(_plain, row))
        return dataclasses.replace(self, headers=headers)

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
        """The chosen columns as floats. With `keep_gaps` an empty cell or row is NaN."""
        if not keep_gaps and len(self.blanks) > max(_FEW_BLANKS, len(self.lines) // 100):
            raise InputError(
                f"Line {self.lines[self.blanks[0] - 1] + 1} is empty, and {len(self.blanks) - 1} "
                "more after it: pass --drop-gaps if samples were lost there, or else delete them."
            )
        mark = decimal or self._decimal_mark(chosen)
        values = [self._parse(column, mark, decimal is not None) for column in chosen]
        for column, numbers in zip(chosen, values):
            if (bad := np.isinf(numbers) if keep_gaps else ~np.isfinite(numbers)).any():
                remedy = "fill it in, or leave it empty and pass --drop-gaps"
                raise self._cell_error(column, int(np.argmax(bad)), remedy)
        lost = list(self.blanks) if keep_gaps else []
        return [np.insert(numbers, np.array(lost, int), np.nan) for numbers in values]


def _require_samples(cells: np.ndarray, lines: np.ndarray) -> None:
    """Refuse a labelled row, such as a total, at either end of a column of numbers or times."""
    if is_numbered([str(cell) for cell in cells[:SAMPLE_ROWS, 0]]):
        for row in (0, -1):
            if is_label(str(cells[row, 0])):
                raise InputError(
                    f"Line {lines[row]} has {str(cells[row, 0]).strip()!r} where the other rows "
                    "have a number or a time: delete the line if it is not a sample."
                )


def table_of(cells: np.ndarray, lines: np.ndarray, layout: Layout, **style: bool) -> Table:
    """The table of the cells from the first data row on, without blank rows or a footer of text."""
    end = len(cells)
    while end > 1 and not any(is_number(str(cell)) for cell in cells[end - 1]):
        end -= 1
    doubtful = np.flatnonzero(np.isin(cells[:end, layout.numeric[0]], ["", " "]))
    blank = [row for row in doubtful if not "".join(map(str, cells[row])).strip()]
    kept = np.delete(np.arange(end), blank)
    cells, lines = cells[kept] if blank else cells[:end], lines[kept]
    _require_samples(cells, lines)
    blanks = (np.flatnonzero(np.diff(kept) > 1) + 1).tolist()
    return Table(list(cells.T), layout.headers, lines, blanks, **style)
