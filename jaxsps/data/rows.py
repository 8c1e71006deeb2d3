"""Which samples of a record are the rows of a model, and lags that never cross a boundary."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxsps._backend.precision import namespace
from jaxsps._backend.types import Array


class Run(NamedTuple):
    """The unbroken samples start … stop − 1, of the experiment that begins at `origin`."""

    origin: int
    start: int
    stop: int


@dataclasses.dataclass(frozen=True)
class Rows:
    """The rows of a model, as runs of samples."""

    runs: tuple[Run, ...]

    @classmethod
    def after(cls, lead: int, lengths: Sequence[int]) -> "Rows":
        """Every sample but the first `lead` of each experiment."""
        origins = itertools.accumulate(lengths, initial=0)
        whole = (Run(origin, origin, origin + length) for origin, length in zip(origins, lengths))
        return cls(tuple(whole)).trimmed(lead)

    def __len__(self) -> int:
        return sum(run.stop - run.start for run in self.runs)

    @property
    def experiments(self) -> int:
        """How many experiments have rows."""
        return len({run.origin for run in self.runs})

    def trimmed(self, lead: int) -> "Rows":
        """Without the first `lead` rows of each run."""
        runs = (run._replace(start=run.start + lead) for run in self.runs)
        return Rows(tuple(run for run in runs if run.start < run.stop))

    def kept(self, keep: Array) -> "Rows":
        """Only the rows where `keep` is true."""
        runs: list[Run] = []
        done = 0
        for origin, start, stop in self.runs:
            part = keep[done : done + stop - start]
            edges = start + np.flatnonzero(np.diff(part, prepend=False, append=False))
            runs += [Run(origin, int(first), int(last)) for first, last in edges.reshape(-1, 2)]
            done += stop - start
        return Rows(tuple(runs))

    def samples(self) -> np.ndarray:
        """For each row, its sample in the whole record."""
        return np.concatenate([np.arange(run.start, run.stop) for run in self.runs])

    def ages(self) -> np.ndarray:
        """For each row, how many rows of its run come before it."""
        return np.concatenate([np.arange(run.stop - run.start) for run in self.runs])

    def places(self) -> np.ndarray:
        """For each row, how many rows of its experiment come before it, whatever the gaps."""
        return np.concatenate([np.arange(length) for length in self.experiment_lengths()])

    def experiment_lengths(self) -> tuple[int, ...]:
        """How many rows each experiment has, if it has any."""
        grouped = itertools.groupby(self.runs, lambda run: run.origin)
        return tuple(len(Rows(tuple(runs))) for _, runs in grouped)

    def lag(self, signal: Array, lag: int, hold: bool = False) -> Array:
        """signal[t − lag] at each row. Before a record it is 0, or with `hold` its first sample."""
        xp = namespace(signal)
        pieces = []
        for origin, start, stop in self.runs:
            piece = signal[max(start - lag, origin) : max(stop - lag, origin)]
            if missing := stop - start - len(piece):
                before = signal[origin] if hold else xp.zeros_like(signal[origin])
                pieces.append(xp.broadcast_to(before, (missing, *signal.shape[1:])))
            pieces.append(piece)
        return pieces[0] if len(pieces) == 1 else xp.concatenate(pieces)
