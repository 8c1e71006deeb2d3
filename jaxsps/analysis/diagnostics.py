"""Checks of a report's assumptions. They are classical, approximate tests, not guarantees."""

import dataclasses
import itertools
import math
from typing import NamedTuple

import numpy as np

from jaxsps.analysis.excitation import excitation_notes
from jaxsps.analysis.noise import (
    WHITENESS_LEVEL,
    Treated,
    filtered,
    noise_filter,
    unit_columns,
    whiteness,
)
from jaxsps.models.base import Model
from jaxsps.models.instruments import with_instruments
from jaxsps.models.regression import Regression
from jaxsps.runtime.precision import to_host

_SYMMETRY_LEVEL = 0.01
_LATE_LEVEL = 0.005
_FEWEST_MEMORIES = 20
_MOST_WINDOWS = 12


class Diagnostics(NamedTuple):
    """What the residuals and the inputs say about the assumptions.

    Attributes:
        whiteness: the Ljung-Box p-value of the residuals, before any filter.
        whiteness_after: the same after the filter.
        symmetry: a p-value for the residuals being symmetric.
        skewness: their sample skewness.
        noise_filter: the h of noise[t] = Σ hₖ noise[t−k] + white; empty if no filter was used.
        block: the rows that share a sign.
        late_response: a p-value for the output not depending on inputs older than the model sees.
        doubts: why a model that is not rejected may still be far off.
        notes: other findings, each with its remedy.
        residuals: the estimated noise at each row, after the filter.
    """

    whiteness: float
    whiteness_after: float
    symmetry: float
    skewness: float
    noise_filter: np.ndarray
    block: int
    late_response: float
    doubts: tuple[str, ...]
    notes: tuple[str, ...]
    residuals: np.ndarray


def _symmetry(errors: np.ndarray) -> tuple[float, float]:
    """A self-normalised test on a bounded odd function, so heavy tails do not fool it."""
    centred = unit_columns(errors - errors.mean())
    if not centred.any():
        return 1.0, 0.0
    scaled = centred / np.mean(np.abs(centred))
    odd = np.tanh(scaled)
    influence = odd - np.mean(1 - odd**2) * scaled
    statistic = abs(odd.sum()) / max(np.linalg.norm(influence), 1e-12)
    return math.erfc(statistic / math.sqrt(2)), float(np.mean(scaled**3) / np.std(scaled) ** 3)


def _older_inputs(model: Regression) -> np.ndarray:
    """Each input summed over lags beyond the model's, in windows that double in length."""
    assert model.dynamics is not None and model.inputs is not None
    longest = max(run.stop - run.origin for run in model.rows.runs)
    ages = model.rows.lag(np.arange(len(model.inputs)), 0) - model.rows.lag(
        np.arange(len(model.inputs)), len(model.inputs), hold=True
    )
    columns = []
    for which, signal in enumerate(unit_columns(model.inputs - model.inputs.mean(axis=0)).T):
        first = model.dynamics.delay[which] + model.dynamics.nb[which] * (
            model.dynamics.pole is None
        )
        edges = [first + 2**k - 1 for k in range(_MOST_WINDOWS + 1) if first + 2**k <= longest // 2]
        running, initial = np.cumsum(signal), model.rows.lag(signal, len(signal), hold=True)
        # Before its record an input is taken to have held its first value.
        totals = [
            model.rows.lag(running, lag, hold=True) - initial * np.maximum(lag - ages, 0)
            for lag in edges
        ]
        columns += [near - far for near, far in itertools.pairwise(totals)]
    return np.stack(columns, axis=1) if columns else np.zeros((len(ages), 0))


def _late_response(model: Regression, taps: np.ndarray) -> float:
    """The F test, through the noise filter, of adding older inputs to the model."""
    from scipy.special import fdtrc

    wider = filtered(dataclasses.replace(model, extra=_older_inputs(model)), taps)
    (n, d), added = wider.regressors.shape, wider.extra.shape[1]
    if added == 0 or n < 2 * (d + added):
        return 1.0
    table = unit_columns(np.column_stack([wider.regressors, wider.extra, wider.outputs]))
    parts = np.asarray(np.linalg.qr(table, mode="r"))[d:, -1] ** 2
    ratio = parts[:-1].mean() / max(parts[-1] / (n - d - added), 1e-300)
    return float(fdtrc(added, n - d - added, ratio))


def _doubts(model: Regression, taps: np.ndarray) -> tuple[float, list[str]]:
    doubts = []
    root = np.max(np.abs(np.roots(np.append(1, -taps))), initial=0)
    if len(model.rows) * (1 - root) < _FEWEST_MEMORIES and len(taps):
        doubts.append(
            f"The residuals drift (noise pole {root:.3f}), so the record is too short to tell slow "
            "noise from a slow response. Record for longer, or try an ARX or Laguerre model."
        )
    late = 1.0 if model.dynamics is None else _late_response(model, taps)
    if late < _LATE_LEVEL:
        doubts.append(
            f"The output still follows inputs older than the model sees (p = {late:.2g}). "
            "Raise the order, or try an ARX or Laguerre model."
        )
    return late, doubts


def diagnose(original: Model, treated: Treated) -> Diagnostics:
    """Examine a model, given what `treat_noise` made of it."""
    model, errors = treated.model, treated.residuals
    used, late, doubts = np.zeros(0), 1.0, list[str]()
    if isinstance(model, Regression) and model.noise_filter is not None:
        used = model.noise_filter
    if isinstance(original, Regression) and errors.any():
        original = to_host(original)
        taps = used if original.noise_filter is None else np.zeros(0)
        if treated.whiteness < WHITENESS_LEVEL and len(taps) == 0:
            taps = noise_filter(to_host(with_instruments(original)), errors)
        late, doubts = _doubts(original, taps)
    after, (symmetry, skewness) = whiteness(errors, model.rows.places()), _symmetry(errors)
    notes = excitation_notes(original)
    if after < WHITENESS_LEVEL:
        remedy = (
            'use noise="auto"' if treated.block == 1 and not len(used) else "try a richer model"
        )
        notes.append(
            f"The residuals are {'still ' * bool(len(used))}correlated (p = {after:.2g}), so the "
            f"true confidence may be lower than stated: {remedy}."
        )
    if symmetry < _SYMMETRY_LEVEL:
        notes.append(
            f"The residuals are skewed (skewness {skewness:.2f}, p = {symmetry:.2g}), and sign "
            "tests assume symmetric noise: jaxsps.dp does not."
        )
    return Diagnostics(
        treated.whiteness,
        after,
        symmetry,
        skewness,
        used,
        treated.block,
        late,
        tuple(doubts),
        tuple(notes),
        errors,
    )
