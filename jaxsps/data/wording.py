"""How a message about a record names a row and an option: in Python, or for a file."""

import dataclasses
from typing import Any

import numpy as np


@dataclasses.dataclass(frozen=True)
class Wording:
    """The words for a record that was passed in Python.

    Attributes:
        lengths: the rows of each experiment, as it was given.
    """

    lengths: tuple[int, ...]

    drop = 'pass gaps="drop" to leave out the rows that lost samples touch'
    ignore_time = "pass .to_numpy() and dt to take the rows as they stand, evenly spaced"

    def place(self, row: int) -> str:
        """Where a row of the whole record is."""
        number = int(np.searchsorted(np.cumsum(self.lengths), row, side="right"))
        where = f"row {row - sum(self.lengths[:number])} (counted from 0)"
        return where + f" of experiment {number}" * (len(self.lengths) > 1)

    def cell(self, label: str, name: str, row: int, held: str) -> str:
        """What a cell holds, and where it is."""
        return f"{label} holds {held} at {self.place(row)}" + f", column {name!r}" * (name != label)

    def drop_code(self, code: Any) -> str:
        """How to make gaps of an error code."""
        return self.drop


@dataclasses.dataclass(frozen=True)
class FileWording(Wording):
    """The words for the command line.

    Attributes:
        lines: the line of the file that each row came from.
    """

    lines: np.ndarray

    drop = "pass --drop-gaps to leave out the rows that lost samples touch"
    ignore_time = "pass --dt to take the rows as they stand, evenly spaced"

    def place(self, row: int) -> str:
        return f"line {self.lines[row]}"

    def cell(self, label: str, name: str, row: int, held: str) -> str:
        return f"Line {self.lines[row]} has {'nothing' if held == 'NaN' else held} in {name!r}"

    def drop_code(self, code: Any) -> str:
        return f"pass --missing={code} to make gaps of them"
