"""Checks of a report's assumptions. They are classical, approximate tests, not guarantees."""

import math
from typing import NamedTuple

import numpy as np

from jaxsps._backend.linalg import unit_columns
from jaxsps._backend.precision import to_host
from jaxsps.models.base import Model
from jaxsps.models.instruments import with_instruments
from jaxsps.models.prefilter import WHITENESS_LEVEL, Treated, noise_filter, whiteness
from jaxsps.models.regression import Regression
from jaxsps.report.doubts import find_doubts
from jaxsps.report.excitation import STUCK, excitation_notes, is_stuck

_SYMMETRY_LEVEL = 0.01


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
        late, doubts = find_doubts(original, taps)
    if is_stuck(original):
        doubts = [STUCK]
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
