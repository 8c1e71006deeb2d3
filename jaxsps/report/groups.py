"""The named groups of columns with which a verdict looks for what a model lacks."""

from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from jaxsps._backend.filters import recurse, run_sums
from jaxsps._backend.least_squares import least_squares
from jaxsps.models.base import Model
from jaxsps.models.basis_system import basis_system
from jaxsps.report.findings import Code, Finding

_TAIL_COLUMNS = 3
_MOST_LAGS = 4
_MOST_CONSTANTS = 8
_NEIGHBOURS = 5
_DRIFT_COSINES = 3

# Each group's share of the false alarms, and what to do if it fails. Those with no share are no
# fault of θ, and only widen the intervals.
_GROUPS = {
    Code.NEXT_LAGS: (4.5, "The next lags explain more. Raise the order, or check the delay."),
    Code.SLOW_TAIL: (1.5, "The model lacks a slow tail. Raise the order, or add a pole."),
    Code.EARLIER_LAGS: (
        1,
        "The output follows the input earlier than the model allows. Shorten the delay, or, if the "
        "input comes from feedback, give the reference.",
    ),
    Code.NOISY_INPUT: (
        1.5,
        "The output ignores part of the input's fastest changes. Check the order and the delay. If "
        "the input is measured with noise, use its commanded value, or give that as the reference.",
    ),
    Code.CONSTANTS: (1, "The residuals have a constant part. Add an offset."),
    Code.TREND: (0, "The output has a trend in time, which the intervals allow for."),
    Code.DRIFT: (0, "The output drifts, which the intervals allow for."),
    Code.EXTRA_COLUMNS: (1, "The extra columns explain part of the output. Add them to the model."),
}
_EACH = 'The experiments have different levels. Give each its own offset, with offset="each".'


class Group(NamedTuple):
    """Columns on a model's rows, each a first-order lag of an input, or of none.

    Attributes:
        gains: the static gain of each column from each input.
        dynamics: the delay and the pole of each.
    """

    finding: Finding
    share: float
    columns: np.ndarray
    gains: np.ndarray
    dynamics: np.ndarray


def _lagged(model: Model, signal: np.ndarray, lag: int) -> np.ndarray:
    """signal[t − lag], also for a lead. Outside its experiment a signal holds its value."""
    if lag >= 0:
        return np.asarray(
            model.rows.lag(signal, lag, hold=not (model.dynamics and model.dynamics.at_rest))
        )
    last = np.concatenate([np.full(run.stop - run.start, run.stop - 1) for run in model.rows.runs])
    return signal[np.minimum(model.rows.samples() - lag, last)]


def _low_passed(model: Model, signal: np.ndarray, time_constant: float) -> np.ndarray:
    """A signal through a first-order lag of gain 1, from balance as each experiment starts."""
    origins = np.zeros(len(signal), int)
    origins[[run.origin for run in model.rows.runs]] = [run.origin for run in model.rows.runs]
    origins, pole = np.maximum.accumulate(origins), np.exp(-1 / time_constant)
    before = signal[origins] * (not (model.dynamics and model.dynamics.at_rest))
    ages = np.arange(len(signal)) - origins
    return before + recurse(np.array([pole]), (1 - pole) * (signal - before), ages)


def _unpredictable(signal: np.ndarray) -> np.ndarray:
    """What the samples on either side do not explain of each. Noise on the input ends up here."""
    padded = np.pad(signal - signal.mean(), _NEIGHBOURS, "edge")
    windows = np.lib.stride_tricks.sliding_window_view(padded, 2 * _NEIGHBOURS + 1)
    around = windows[:, :_NEIGHBOURS] + windows[:, :_NEIGHBOURS:-1]
    return windows[:, _NEIGHBOURS] - around @ least_squares(around, windows[:, _NEIGHBOURS], 1e-12)


def _input_columns(model: Model, which: int, signal: np.ndarray, delay: int) -> dict[Code, list]:
    """For one input: each group's columns, with the gain, the delay and the pole of each."""
    form, linear = model.dynamics, model.regression()
    terms = 1 if form is None or form.pole is not None else form.nb[min(which, len(form.nb) - 1)]
    if form and linear and form.pole is not None:
        count = form.nb[which] + max(linear.extra_lags, 1)
        system = basis_system(form)
        before = signal[0] * (not form.at_rest)
        steady = system.basis_in_frequency(count, np.zeros(1)).real[0]
        basis = system.basis(count, signal - before, np.arange(len(signal))) + before * steady
        later = [
            (_lagged(model, basis[:, k], delay), steady[k], delay, abs(form.pole) ** (1 / (k + 1)))
            for k in range(form.nb[which], count)
        ]
    else:
        # With poles, the first lags stand for a longer numerator and for a longer delay alike.
        lags = (
            range(terms, terms + max(linear.extra_lags, 1))
            if linear
            else range(terms + 2)[-_MOST_LAGS:]
        )
        later = [(_lagged(model, signal, delay + lag), 1, delay + lag, 0) for lag in lags]
    slowest = max(max(model.rows.experiment_lengths()) / 5, 4.0 * terms)
    time_constants = np.geomspace(max(2.0, min(terms / 2, slowest / 4)), slowest, _TAIL_COLUMNS)
    tail = [
        _lagged(model, _low_passed(model, signal, tau), delay + terms) for tau in time_constants
    ]
    early = sorted(lag for lag in {-1, 0, delay - 1} if lag < delay)
    earlier = [_lagged(model, signal, lag) for lag in early]
    if delay > 2:
        earlier.append(
            np.mean(
                [
                    _lagged(model, signal, lag)
                    for lag in np.unique(np.linspace(1, delay - 2, 16).astype(int))
                ],
                axis=0,
            )
        )
    noisy = _unpredictable(signal)
    return {
        Code.NEXT_LAGS: later,
        Code.SLOW_TAIL: [
            (x, 1, delay + terms, np.exp(-1 / tau)) for x, tau in zip(tail, time_constants)
        ],
        Code.EARLIER_LAGS: [
            (x, 1, max(lag, 0), 0) for x, lag in zip(earlier, [*early, delay // 2])
        ],
        Code.NOISY_INPUT: [
            (_lagged(model, noisy, delay + k), 0, 0, 0) for k in range(min(terms, 2))
        ],
    }


def _constants(model: Model, signals: np.ndarray) -> np.ndarray:
    """The constants that a model lacks. Of many, those that could pass for an input's effect."""
    lengths, offsets = (
        model.rows.experiment_lengths(),
        model.dynamics.offset if model.dynamics else 0,
    )
    experiment = np.repeat(np.arange(len(lengths)), lengths)
    if offsets >= len(lengths):
        return np.zeros((len(experiment), 0))
    if len(lengths) <= _MOST_CONSTANTS:
        return 1.0 * (experiment[:, None] == np.arange(offsets, len(lengths)))
    means = (
        run_sums(model.rows.lag(signals, 0), experiment, len(lengths)) / np.array(lengths)[:, None]
    )
    return np.column_stack([means[experiment], np.ones((len(experiment), 1 - offsets))])


def _group(code: Code, columns: Any, gains: Any, remedy: str = "", dynamics: Any = 0) -> Group:
    share, text = _GROUPS[code]
    lags = dynamics + np.zeros((len(gains), 2))
    return Group(Finding(remedy or text, code), share, columns, np.asarray(gains, float), lags)


def input_groups(model: Model, signals: np.ndarray, codes: Sequence[Code] = ()) -> list[Group]:
    """The groups that are made from these input signals: all of them, or some."""
    # A reference's lags are instruments, and no part of the plant's response.
    paths = np.eye(signals.shape[1], cast(Any, model.inputs).shape[1]) * (model.reference is None)
    delays = model.exogenous()[1]
    each = [_input_columns(model, j, signals[:, j], delay) for j, delay in enumerate(delays)]
    return [
        _group(
            code,
            np.column_stack([column for one in each for column, *_ in one[code]]),
            [gain * path for one, path in zip(each, paths) for _, gain, *_ in one[code]],
            dynamics=[column[2:] for one in each for column in one[code]],
        )
        for code in codes or each[0]
    ]


def column_groups(model: Model, weighted: bool) -> list[Group]:
    """The groups of a model with an input; or else the extra columns of a regression."""
    if model.inputs is None:
        linear = model.regression()
        extra = np.zeros((0, 0)) if linear is None else np.asarray(linear.extra)
        return [_group(Code.EXTRA_COLUMNS, extra, np.zeros((extra.shape[1], 0)))] * bool(extra.size)
    signals, count = np.asarray(model.exogenous()[0]), model.inputs.shape[1]
    groups = input_groups(model, signals)
    lengths, constants = model.rows.experiment_lengths(), _constants(model, signals)
    if constants.size:
        remedy = _EACH * bool(model.dynamics and model.dynamics.offset)
        groups.append(
            _group(Code.CONSTANTS, constants, np.zeros((constants.shape[1], count)), remedy)
        )
    trend = model.rows.places()[:, None] / max(lengths)
    groups.append(_group(Code.TREND, trend, np.zeros((1, count))))
    # Like the trend, the cosines start from zero, so that an offset is the level at the start.
    drift = np.cos(np.pi * trend * np.arange(1, _DRIFT_COSINES + 1)) - 1
    return groups + [_group(Code.DRIFT, drift, np.zeros((_DRIFT_COSINES, count)))] * (not weighted)
