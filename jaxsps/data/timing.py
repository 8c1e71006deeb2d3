"""A record put on the regular clock that its time stamps show."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from jaxsps._backend.devices import require_memory
from jaxsps._backend.errors import InputError
from jaxsps._backend.precision import is_traced, namespace
from jaxsps.data.clock import (
    Timebase,
    UnevenSteps,
    experiments_in_order,
    sample_numbers,
    usual_step,
)
from jaxsps.data.signals import Signal, shared_index
from jaxsps.data.stamps import UNSTATED, stamps_of
from jaxsps.data.wording import Wording

LOST = -1  # In a list of rows, a sample that the record lacks.
_FEWEST_TO_TIME = 5


@dataclasses.dataclass(frozen=True)
class _Clock:
    """The stamps of all the rows, with what is needed to judge a repeat and to word an error."""

    times: np.ndarray
    unit: str
    name: object
    inputs: np.ndarray
    outputs: np.ndarray
    wording: Wording

    def span(self, time: float) -> str:
        return str(Timebase(time, self.unit))

    def refuse(self, row: int, problem: str, remedy: str) -> InputError:
        source = f" The time is read from {self.name!r}." if self.name else ""
        return InputError(f"At {self.wording.place(row)} {problem}: {remedy}.{source}")

    def one_row_a_stamp(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Settle each step of the input that was logged as two rows, before it and after it.

        Returns the row before a step at the very start, which is one more sample, and the rest.
        """
        repeats = np.flatnonzero(np.diff(self.times[rows]) == 0)
        before, after = rows[repeats], rows[repeats + 1]
        steps = np.any(self.inputs[before] != self.inputs[after], axis=1)
        steps &= np.abs(after - before) == 1
        steps &= np.all(self.outputs[before] == self.outputs[after], axis=1) | (repeats == 0)
        steps &= ~np.isin(repeats + 1, repeats) & (3 * len(repeats) < len(rows))
        if not steps.all():
            first = np.argmin(steps)
            raise self.refuse(
                after[first],
                f"the time of {self.wording.place(before[first])} comes again, with other values",
                "delete one of the two. If the stamps are too coarse, or summer time ends there, "
                + self.wording.ignore_time,
            )
        return rows[repeats[repeats == 0]], np.delete(rows, repeats)

    def shared_step(self, runs: list[np.ndarray]) -> float:
        """The sample time, which the experiments must share. A short one shows it only roughly."""
        longest = usual_step([self.times[max(runs, key=len)]])
        for rows in (rows for rows in runs if len(rows) > _FEWEST_TO_TIME):
            own = usual_step([self.times[rows]])
            if abs(own / longest - 1) > 0.03 + 2 / len(rows):
                raise self.refuse(
                    rows[0],
                    f"an experiment begins with a sample every {self.span(own)}, where another "
                    f"has one every {self.span(longest)}",
                    "resample them to one sample time, or fit them apart",
                )
        return usual_step([self.times[rows] for rows in runs])

    def with_gaps(self, rows: np.ndarray, step: float, drop: bool) -> np.ndarray:
        """The rows, with `LOST` for each sample that the clock skips."""
        steps = np.diff(self.times[rows])
        try:
            numbers = sample_numbers(self.times[rows], step)
        except UnevenSteps as uneven:
            raise self.refuse(
                rows[uneven.position],
                f"the time steps are uneven ({self.span(steps[uneven.position - 1])} here, and "
                f"usually {self.span(step)})",
                f"resample the record at a fixed step, or {self.wording.ignore_time}",
            ) from None
        if numbers[-1] < len(rows):
            return rows
        if not drop:
            first, lost = (
                int(np.argmax(np.diff(numbers) > 1)),
                int(np.sum(np.diff(numbers) > 1)),
            )
            raise self.refuse(
                rows[first + 1],
                f"the time jumps by {self.span(steps[first])}, where a step is {self.span(step)}, "
                f"so samples are missing (in {lost} place{'s' * (lost > 1)})",
                f"{self.wording.drop}. If none are, {self.wording.ignore_time}",
            )
        width = self.inputs.shape[1] + self.outputs.shape[1]
        remedy = "pass the stretches between the long gaps as experiments"
        require_memory(64.0 * width * numbers[-1], "Holding the gaps", remedy, on_host=True)
        filled = np.full(numbers[-1] + 1, LOST)
        filled[numbers] = rows
        return filled


def _read_clock(signals: Mapping[str, Signal], wording: Wording) -> _Clock | None:
    every, lengths = list(signals.values()), signals["y"].lengths
    indexes = [shared_index(every, number) for number in range(len(lengths))]
    stamps = [None if index is None else stamps_of(index) for index in indexes]
    known = [one for one in stamps if one is not None]
    if not known:
        return None
    if len(known) < len(stamps) or len({one.unit for one in known} - {UNSTATED}) > 1:
        raise InputError("The experiments have different kinds of time index: give all the same.")
    rows = np.arange(sum(lengths), dtype=float)[:, None]
    # Traced rows cannot be compared, so each counts as different from all the others.
    y, *others = (rows if is_traced(one.values) else one.values for one in every)
    times = np.concatenate([one.times for one in known])
    return _Clock(
        times,
        known[0].unit,
        indexes[0].names[-1],
        np.hstack([y[:, :0], *others]),
        np.asarray(y),
        wording,
    )


def _arrange(clock: _Clock, lengths: tuple[int, ...], drop: bool) -> tuple[list[np.ndarray], float]:
    """The rows of each experiment, and the step."""
    stamped, values = np.isfinite(clock.times), np.hstack([clock.inputs, clock.outputs])
    if not stamped.all() and not (drop and stamped.any()):
        remedy = clock.wording.drop if stamped.any() else clock.wording.ignore_time
        raise clock.refuse(
            int(np.argmin(stamped)), "the time cannot be read", f"correct it, or {remedy}"
        )
    parts = [
        rows[stamped[rows]] for rows in np.split(np.arange(len(stamped)), np.cumsum(lengths)[:-1])
    ]
    runs = [
        rows[order]
        for rows in parts
        if len(rows)
        for order in experiments_in_order(clock.times[rows], values[rows])
    ]
    settled = [clock.one_row_a_stamp(rows) for rows in runs]
    if all(len(rows) < 2 for _, rows in settled):
        return runs, 1.0
    step = clock.shared_step([rows for _, rows in settled])
    return [np.append(lead, clock.with_gaps(rows, step, drop)) for lead, rows in settled], step


def _taken(signal: Signal, experiments: list[np.ndarray]) -> Signal:
    rows = np.concatenate(experiments)
    values = signal.values
    if not np.array_equal(rows, np.arange(len(values))):
        values = namespace(values).where(rows[:, None] == LOST, np.nan, values[rows])
    lengths = tuple(map(len, experiments))
    return dataclasses.replace(signal, values=values, lengths=lengths)


def on_clock(
    signals: Mapping[str, Signal], drop: bool, wording: Wording
) -> tuple[Mapping[str, Signal], Timebase]:
    """The signals in order of time, split where the clock restarts, with NaN for lost samples.

    `signals` are aligned, and "y" comes first.
    """
    clock = _read_clock(signals, wording)
    if clock is None:
        return signals, Timebase()
    experiments, step = _arrange(clock, signals["y"].lengths, drop)
    timebase = Timebase(step, clock.unit)
    return {label: _taken(signal, experiments) for label, signal in signals.items()}, timebase
