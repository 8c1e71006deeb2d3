"""A report's rule for the noise: test its whiteness, and weight it if it fails."""

import dataclasses
from typing import NamedTuple

import numpy as np

from jaxsps._backend.checks import one_of
from jaxsps._backend.least_squares import least_squares, orthonormalised
from jaxsps._backend.linalg import safe_norm
from jaxsps.models.base import Model
from jaxsps.models.design import fit_on_host
from jaxsps.models.prefilter import Weighting, linearised, weighted_fit
from jaxsps.models.regression import Regression
from jaxsps.report.whiteness import looks_white, whiteness

_WEAK = 10  # The usual least first-stage F statistic of an instrument.


def _surplus_as_extra(model: Model) -> Model:
    """Surplus instruments make a region deceptively narrow, so they serve the verdict alone."""
    linear, d = model.regression(), len(model.names)
    if linear is None or linear.instruments is None or linear.instruments.shape[1] == d:
        return model
    surplus = [f"instrument {j + 1}" for j in range(d, linear.instruments.shape[1])]
    return dataclasses.replace(
        linear,
        instruments=linear.instruments[:, :d],
        extra=np.hstack([linear.instruments[:, d:], linear.extra]),
        extra_names=(*surplus, *linear.extra_names),
    )


def plain_residuals(model: Regression) -> np.ndarray:
    model.require_identifiable(fit := fit_on_host(model.design(len(model.rows))))
    return np.asarray(model.outputs - model.regressors @ fit.estimate) * (fit.residual > fit.floor)


def _has_open_pole(model: Regression) -> bool:
    """Whether the instruments of an ARX model are too weak to tell its several poles apart."""
    if model.instruments is None or model.past_outputs < 2:
        return False
    cosines = orthonormalised(model.regressors).T @ orthonormalised(model.instruments)
    return bool(len(model.rows) * np.linalg.svd(cosines, compute_uv=False)[-1] ** 2 < _WEAK)


def _suits_least_squares(model: Regression) -> bool:
    """Whether past outputs predict better than simulated ones, as under an equation error."""
    assert model.dynamics is not None and model.instruments is not None
    if model.reference is not None and min(model.dynamics.delay) == 0:
        return False
    measured, simulated = (
        safe_norm(model.outputs - columns @ least_squares(columns, model.outputs))
        for columns in (model.regressors, model.instruments)
    )
    return bool(measured < simulated)


class Treated(NamedTuple):
    """A model in time at its best estimate, as a regression, with its weights and its whiteness.

    Attributes:
        open_pole: whether the input leaves a pole undetermined, and so the coefficients.
    """

    source: Model
    linear: Regression
    weighting: Weighting | None
    whiteness: float
    open_pole: bool = False


def treat_noise(model: Model, noise: str, mixed: bool = False) -> Treated:
    """Apply a report's `noise` rule. With `mixed`, cosines are used even for white noise."""
    one_of("noise", noise, ("auto", "independent"))
    source, asked = (
        _surplus_as_extra(model.in_time()),
        mixed or getattr(model, "noise_spectrum", None) is not None,
    )
    if not plain_residuals(linear := linearised(source)).any():
        return Treated(source, linear, None, 1.0)
    open_pole = _has_open_pole(linear)
    if open_pole and not asked and _suits_least_squares(linear):
        # Such a pole nearly cancels a zero. Least squares may misplace both, but bounds the gain.
        own = dataclasses.replace(linear, instruments=linear.regressors)
        if looks_white(white := whiteness(own), own):
            return Treated(source, own, None, white, open_pole)
    white = whiteness(linear)
    if not asked and (noise == "independent" or looks_white(white, linear)):
        return Treated(source, linear, None, white, open_pole)
    source, weighting = weighted_fit(source)
    return Treated(source, linearised(source), weighting, white, open_pole)
