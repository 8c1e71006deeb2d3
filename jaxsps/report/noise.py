"""A report's rule for the noise: test its whiteness, and weight it if it fails."""

import dataclasses
from typing import NamedTuple

import numpy as np

from jaxsps._backend.checks import one_of
from jaxsps.models.base import Model
from jaxsps.models.design import fit_on_host
from jaxsps.models.prefilter import Weighting, linearised, weighted_fit
from jaxsps.models.regression import Regression
from jaxsps.report.whiteness import looks_white, whiteness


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


class Treated(NamedTuple):
    """A model in time at its best estimate, as a regression, with its weights and its whiteness."""

    source: Model
    linear: Regression
    weighting: Weighting | None
    whiteness: float


def treat_noise(model: Model, noise: str, mixed: bool = False) -> Treated:
    """Apply a report's `noise` rule. With `mixed`, cosines are used even for white noise."""
    one_of("noise", noise, ("auto", "independent"))
    source, asked = (
        _surplus_as_extra(model.in_time()),
        mixed or getattr(model, "noise_spectrum", None) is not None,
    )
    if not plain_residuals(linear := linearised(source)).any():
        return Treated(source, linear, None, 1.0)
    if (
        linear.dynamics
        and linear.past_outputs
        and not asked
        and (linear.reference is None or min(linear.dynamics.delay))
    ):
        # Under white noise an ARX model's past signals are their own best instruments.
        own = dataclasses.replace(linear, instruments=linear.regressors)
        if looks_white(white := whiteness(own), own):
            return Treated(source, own, None, white)
    white = whiteness(linear)
    if not asked and (noise == "independent" or looks_white(white, linear)):
        return Treated(source, linear, None, white)
    source, weighting = weighted_fit(source)
    return Treated(source, linearised(source), weighting, white)
