"""From time stamps to evenly spaced samples: their order, experiments, repeats and gaps."""

from typing import NamedTuple

import numpy as np

from jaxsps._backend.checks import positive_number
from jaxsps.data.stamps import SAMPLES, UNSTATED

_SHORTEST_RUN = 8  # Rows in order for less than this, on average, are shuffled.
_MOST_JITTER = 0.22  # The root mean square error of a step, as a share of the sample time.
_MOST_DRIFT = 0.12  # The same for the mean step, over `_DRIFT_WINDOW` samples.
_DRIFT_WINDOW = 50


class Timebase(NamedTuple):
    """The sample time and its unit."""

    dt: float = 1.0
    unit: str = SAMPLES

    def overridden(self, sample_time: float | None) -> "Timebase":
        """This, or the user's own sample time. It keeps the unit if the two agree."""
        if sample_time is None:
            return self
        dt = positive_number("The sample time", sample_time)
        same = abs(dt / self.dt - 1) < 0.05 and self.unit != SAMPLES
        return Timebase(dt, self.unit if same else UNSTATED)

    def __str__(self) -> str:
        return f"{self.dt:.4g} {self.unit}" + ("s" if " " in self.unit and self.dt != 1 else "")


class UnevenSteps(Exception):
    """The step that ends at `position` fits no regular clock."""

    def __init__(self, position: int) -> None:
        self.position = position


def _without_resent(rows: np.ndarray, times: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The rows in order of time, with those that are repeated whole counted once."""
    rows = rows[np.argsort(times[rows], kind="stable")]
    repeats = np.flatnonzero(np.diff(times[rows]) == 0)
    if len(repeats) == 0:
        return rows
    shared = np.union1d(repeats, repeats + 1)
    table = np.nan_to_num(np.column_stack([times[rows[shared]], values[rows[shared]]]), nan=np.inf)
    first = shared[np.unique(table, axis=0, return_index=True)[1]]
    return np.delete(rows, np.setdiff1d(shared, first))


def experiments_in_order(times: np.ndarray, values: np.ndarray) -> list[np.ndarray]:
    """The row numbers of each experiment, in order of time.

    Where the clock goes back, the rows are sorted if they then make one record. If long runs of
    rows would fall on the same times, the clock has restarted.
    """
    rows = np.arange(len(times))
    if np.sum(np.sign(np.diff(times))) < 0:
        rows = rows[::-1]
    steps = np.diff(times[rows])
    merged, restarts = _without_resent(rows, times, values), np.flatnonzero(steps < 0) + 1
    from_the_start = np.all(times[rows[restarts]] == times[rows[0]])
    if len(restarts) == 0 or not (from_the_start or len(restarts) < len(rows) // _SHORTEST_RUN):
        return [merged]
    run_of = np.empty(len(rows), int)
    run_of[rows] = np.cumsum(np.append(0, steps < 0))
    crowded = np.diff(times[merged]) < 0.55 * np.median(steps[steps > 0])
    if np.count_nonzero(crowded & (np.diff(run_of[merged]) != 0)) < 2:
        return [merged]
    return [_without_resent(run, times, values) for run in np.split(rows, restarts)]


def usual_step(clocks: list[np.ndarray]) -> float:
    """The mean of the steps that skip no sample."""
    steps = np.concatenate([np.diff(times) for times in clocks])
    middle = np.quantile(steps, 0.5, method="lower")
    return float(f"{np.mean(steps[np.abs(steps - middle) <= 0.6 * middle]):.9g}")


def sample_numbers(times: np.ndarray, step: float) -> np.ndarray:
    """The sample, from 0, that each of the increasing stamps belongs to.

    A lost sample delays all the later stamps, and jitter only its own. A running median of the
    delays keeps the first and removes the second.
    """
    from scipy.ndimage import median_filter, uniform_filter1d

    steps = np.diff(times) / step
    if np.all(np.abs(steps - 1) < _MOST_DRIFT):
        return np.arange(len(times))
    delays = np.append(0, np.cumsum(steps - 1))
    shifts = np.diff(median_filter(delays, 5, mode="nearest"))
    lost = np.round(shifts).clip(0)
    errors = steps - 1 - lost
    # Over a long gap the clock's rate is not known well enough to judge it.
    errors[lost > 3] = 0
    drift = uniform_filter1d(errors, _DRIFT_WINDOW, mode="reflect")
    if np.sqrt(np.mean(errors**2)) > _MOST_JITTER or np.abs(errors).max() > 1:
        raise UnevenSteps(1 + int(np.argmax(np.abs(errors) >= min(0.3, np.abs(errors).max()))))
    # Two odd steps in turn can add up to a sample too many, or too few.
    slips = np.convolve(np.where(lost > 3, 0, shifts - lost), [1, 1])[:-1]
    for misfit, limit in [(np.abs(drift), _MOST_DRIFT), (np.abs(slips), 0.8)]:
        if misfit.max() > limit:
            raise UnevenSteps(1 + int(np.argmax(misfit >= 0.99 * misfit.max())))
    # No lag is as long as the record, so a longer gap need not be held in full.
    return np.append(0, np.cumsum(1 + np.minimum(lost, len(times)))).astype(int)


def is_regular(times: np.ndarray) -> bool:
    """Whether stamps in order are even samples, but for a few gaps and repeats."""
    distinct = np.unique(times)
    if len(distinct) < 2:
        return len(times) < 2
    try:
        numbers = sample_numbers(distinct, usual_step([distinct]))
    except UnevenSteps:
        return False
    return 3 * int(np.sum(np.diff(numbers) == 1)) >= 2 * (len(times) - 1)


def wanders(values: np.ndarray) -> bool:
    """Whether values go up and down as a signal's do, and make no clock in any order."""
    values = values[np.isfinite(values)]
    moves = np.sign(np.diff(values))
    if abs(moves.sum()) >= 0.5 * np.count_nonzero(moves):
        return False
    runs = experiments_in_order(values, np.arange(len(values))[:, None])
    return not all(is_regular(values[rows]) for rows in runs)
