"""From a file's table to a DataFrame, or to the record that the command line asks for."""

import dataclasses
import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxsps._backend.checks import one_of
from jaxsps._backend.errors import InputError
from jaxsps.data.cells import SAMPLE_ROWS, CellError, Parsed, decimal_mark, parse_column
from jaxsps.data.clock import experiments_in_order, is_regular, wanders
from jaxsps.data.files import read_table
from jaxsps.data.record import Record, read_record
from jaxsps.data.signals import Signal
from jaxsps.data.stamps import (
    SAMPLES,
    holds_dates,
    holds_times_of_day,
    is_time_name,
    may_name_another_quantity,
    stamps_of,
    time_index,
)
from jaxsps.data.table import Table
from jaxsps.data.wording import FileWording

_FEW_BLANKS = 5


@dataclasses.dataclass(frozen=True)
class Reader:
    """A table, with the user's options for reading its cells."""

    table: Table
    decimal: str | None = None
    missing: Collection[Any] = ()

    def mark(self, chosen: Sequence[int]) -> str:
        """The decimal mark that these columns prove. Cells with two meanings are refused."""
        if self.decimal is not None:
            one_of("The decimal mark", self.decimal, (".", ","))
            return self.decimal
        doubtful = None
        for column in (j for j in chosen if self.table.columns[j].dtype == object):
            found = decimal_mark(self.table.columns[column], self.table.point_may_group)
            if isinstance(found, str):
                return found
            doubtful = doubtful or (None if found is None else (column, found))
        if doubtful:
            raise self.table.cell_error(
                *doubtful,
                "that mark could be decimal or for thousands. Say which is decimal, with "
                "--decimal or decimal=",
            )
        return "."

    def parse(self, column: int, mark: str) -> Parsed:
        """The numbers in a column."""
        try:
            return parse_column(
                self.table.columns[column], mark, self.decimal is not None, self.missing
            )
        except CellError as error:
            raise self.table.cell_error(column, error.row, error) from None

    def _is_a_signal(self, column: int) -> bool:
        """Whether a column named like a time holds something else, such as a temperature."""
        if not may_name_another_quantity(self.table.name(column)):
            return False
        cells = self.table.columns[column]
        mark = decimal_mark(cells[:SAMPLE_ROWS], False)
        try:
            return wanders(parse_column(cells, mark if isinstance(mark, str) else ".").values)
        except CellError:
            return False

    def time_columns(self, among: Sequence[int]) -> list[int]:
        """The column of the time; or a column of dates and one of times of day; or none."""
        cells, name = self.table.columns, self.table.name
        dates = [j for j in among if holds_dates(cells[j])]
        times = [j for j in among if holds_times_of_day(cells[j])]
        if dates and times and ":" not in str(cells[dates[0]][0]).removesuffix(" 00:00:00"):
            return [dates[0], times[0]]
        named = [j for j in among if is_time_name(name(j)) and not self._is_a_signal(j)]
        # A counter, a date or a single letter gives way to a column that is plainly the time.
        named.sort(
            key=lambda j: (
                name(j).lower() in ("date", "datum", SAMPLES),
                may_name_another_quantity(name(j)),
            )
        )
        varying = [j for j in named + dates + times if np.any(cells[j] != cells[j][0])]
        for other in varying[1:]:
            if name(other) == name(varying[0]) and np.any(cells[other] != cells[varying[0]]):
                row = int(np.argmax(cells[other] != cells[varying[0]]))
                problem = (
                    "another column of that name has another time. Put the signals on one clock"
                )
                raise self.table.cell_error(other, row, problem)
        return varying[:1]

    def index(self, columns: Sequence[int], length: int, mark: str) -> Any:
        """The time of each row. Without a column for it, the samples count from each header."""
        import pandas as pd

        table = self.table
        if columns:
            cells = table.columns[columns[-1]]
            if len(columns) > 1:
                days = (str(day).removesuffix(" 00:00:00") for day in table.columns[columns[0]])
                cells = np.array([f"{day} {time}" for day, time in zip(days, cells)], object)
            own = decimal_mark(cells[:SAMPLE_ROWS], False)
            try:
                return time_index(
                    cells, table.name(columns[-1]), own if isinstance(own, str) else mark
                )
            except CellError as error:
                raise table.cell_error(columns[0], error.row, error) from None
        samples = np.concatenate([np.arange(n) for n in np.diff([0, *table.breaks, length])])
        if table.step is not None:
            return pd.Index(samples * table.step, name="time (s)")
        return pd.Index(samples, name=SAMPLES) if table.breaks else None

    @property
    def has_many_blanks(self) -> bool:
        """Whether there are too many rows of empty cells for them to be only layout."""
        return len(self.table.blanks) > max(_FEW_BLANKS, len(self.table.lines) // 100)

    def signal(self, columns: Sequence[int], names: Sequence[str], mark: str, index: Any) -> Signal:
        """Some columns as a signal."""
        parsed = [self.parse(column, mark) for column in columns]
        text = None
        for j, (column, (values, rows)) in enumerate(zip(columns, parsed)):
            if rows and np.isnan(values).all():
                raise self.table.cell_error(column, rows[0], "that column holds no numbers")
            if rows and not text:
                text = rows[0], j, str(self.table.columns[column][rows[0]])
        values = np.column_stack([one.values for one in parsed])
        return Signal(values, tuple(names), (len(values),), 0.0, (index,), text)

    def record(
        self, wanted: Mapping[str, Sequence[str]], drop: bool, time: str | None, dt: float | None
    ) -> Record:
        """The record of the columns wanted as "u", "y" and "reference"."""
        table = self.table
        groups = {label: list(map(table.find, names)) for label, names in wanted.items() if names}
        used = [column for group in groups.values() for column in group]
        length = len(table.columns[used[0]])
        others = [j for j, one in enumerate(table.columns) if len(one) == length and j not in used]
        clock = [table.find(time)] if time else [] if dt else self.time_columns(others)
        for column in used + clock:
            if used.count(column) > 1:
                raise InputError(f"{table.name(column)!r} is given twice: use each column once.")
            if len(table.columns[column]) != length:
                raise InputError(
                    f"{table.name(column)!r} has {len(table.columns[column])} rows and "
                    f"{table.name(used[0])!r} has {length}: trim them to the same samples."
                )
        if not clock and table.blanks and drop:
            return self.with_blank_rows().record(wanted, drop, time, dt)
        if not clock and self.has_many_blanks:
            raise InputError(
                f"Line {table.lines[table.blanks[0] - 1] + 1} is empty, and "
                f"{len(table.blanks) - 1} more after it: pass --drop-gaps if samples were lost "
                "there, or else delete them."
            )
        mark, names = self.mark(used), dict(zip(used, table.distinct_names(used)))
        index, lines = self.index(clock, length, mark), table.lines[:length]
        signals = {}
        for label, group in groups.items():
            plain = [label[0] + f"{k + 1}" * (len(group) > 1) for k in range(len(group))]
            chosen = [names[column] for column in group] if table.headers else plain
            signals[label] = self.signal(group, chosen, mark, index)
        wording = FileWording((len(lines),), lines)
        return read_record(
            signals.pop("y"), signals, "drop" if drop else "error", dt, "time", wording
        )

    def with_blank_rows(self) -> "Reader":
        """The same table, with each row of empty cells put back."""
        table, blanks = self.table, self.table.blanks
        filled = dataclasses.replace(
            table,
            columns=[np.insert(cells, blanks, "") for cells in table.columns],
            lines=np.insert(table.lines, blanks, table.lines[np.subtract(blanks, 1)] + 1),
            blanks=(),
            breaks=[row + int(np.searchsorted(blanks, row)) for row in table.breaks],
        )
        return dataclasses.replace(self, table=filled)

    def column(self, column: int, mark: str) -> np.ndarray:
        """A column of a DataFrame: floats, with any text kept as it stands."""
        cells = self.table.columns[column]
        try:
            values, rows = self.parse(column, mark)
        except InputError:
            return cells
        mixed = values.astype(object) if rows else values
        mixed[rows] = cells[rows]
        return cells if cells.dtype.kind in "mM" else mixed


def read(
    path: str | os.PathLike[str],
    *,
    sheet: str | None = None,
    decimal: str | None = None,
    missing: Any = (),
) -> Any:
    """Read a file as the command line does: delimited text, `.xlsx`, `.mat`, `.npz` or `.npy`.

    Args:
        sheet: the sheet of a workbook, if several hold numbers.
        decimal: "." or ",", if the file leaves the decimal mark open.
        missing: numbers or words that stand for a lost sample. They become NaN.

    Returns:
        A pandas DataFrame. Its index is the time column if there is one. If that makes a regular
        clock, the rows are in order of time, with those that were sent twice counted once. Text
        stays in its cell, so that a model built on that column can name it. Of vectors that differ
        in length, those of the commonest length are kept.
    """
    import pandas as pd

    values = [missing] if np.ndim(missing) == 0 and not isinstance(missing, set) else list(missing)
    reader = Reader(read_table(Path(path), sheet), decimal, values)
    lengths = list(map(len, reader.table.columns))
    length = max(lengths, key=lambda n: (lengths.count(n), n))
    every = [j for j, n in enumerate(lengths) if n == length]
    clock = reader.time_columns(every)
    if not clock and reader.has_many_blanks:
        reader = reader.with_blank_rows()
    kept = [j for j in every if j not in clock and np.any(reader.table.columns[j] != "")]
    mark, names = reader.mark(kept), reader.table.distinct_names(kept)
    frame = pd.DataFrame({name: pd.Series(reader.column(j, mark)) for name, j in zip(names, kept)})
    index = reader.index(clock, len(frame), mark)
    if index is None:
        return frame
    frame.index, stamps = index, stamps_of(index)
    if stamps is None or not np.isfinite(stamps.times).all():
        return frame
    rows = pd.util.hash_pandas_object(frame, index=False).to_numpy(float)[:, None]
    runs = experiments_in_order(stamps.times, rows)
    # Stamps that make no clock are no ground for moving or dropping rows.
    clocks = [stamps.times[run] for run in runs]
    regular = all(np.diff(times).all() and is_regular(times) for times in clocks)
    return frame.iloc[np.concatenate(runs)] if regular else frame
