"""Correlated noise: weight a model's cosine coefficients by its spectrum. This runs on the host."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from jaxsps._backend.devices import require_memory
from jaxsps._backend.least_squares import least_squares, orthonormalised
from jaxsps._backend.linalg import unit_columns
from jaxsps._backend.precision import public, require_host
from jaxsps.models.base import Guarantee, Model, require_model
from jaxsps.models.cosine import CosineBasis, rotated, smooth_spectrum
from jaxsps.models.design import fit_on_host
from jaxsps.models.instruments import with_instruments
from jaxsps.models.regression import Regression

_ROUNDS = 3


@dataclasses.dataclass(frozen=True)
class Weighting:
    """The map from rows in time to cosine coefficients in which the noise has one variance."""

    basis: CosineBasis
    spectrum: np.ndarray

    def __call__(self, columns: Any) -> np.ndarray:
        return (self.basis.coefficients(columns).T * np.sqrt(self.spectrum[-1] / self.spectrum)).T


class CosineFit(NamedTuple):
    """A regression's columns and instruments, its free responses included, as coefficients."""

    basis: CosineBasis
    regressors: np.ndarray
    instruments: np.ndarray | None
    outputs: np.ndarray

    def residuals(self, weights: Any = 1.0) -> tuple[np.ndarray, np.ndarray]:
        """The residual coefficients of the weighted fit, and 1 − leverage for each."""
        weighted = (self.regressors.T * weights).T
        tested = orthonormalised(
            weighted if self.instruments is None else (self.instruments.T * weights).T
        )
        if self.instruments is None:
            errors = self.outputs - tested @ (tested.T @ (weights * self.outputs)) / weights
        else:
            theta = least_squares(tested.T @ weighted, tested.T @ (weights * self.outputs))
            errors = self.outputs - self.regressors @ theta
        return errors, np.maximum(1 - np.einsum("tk,tk->t", tested, tested), 0)


def free_columns(model: Regression) -> np.ndarray:
    """The free responses of a regression, if it has any."""
    return (
        np.asarray(model.transients.columns())
        if model.transients
        else np.zeros((len(model.rows), 0))
    )


def cosine_fit(model: Regression) -> CosineFit:
    """A regression in the cosine domain. The rows on either side of a gap count as neighbours."""
    basis, free = CosineBasis(model.rows.experiment_lengths()), free_columns(model)
    regressors, instruments = (
        None if table is None else basis.coefficients(np.hstack([table, free]))
        for table in (model.regressors, model.instruments)
    )
    assert regressors is not None
    return CosineFit(
        basis, regressors, instruments, basis.coefficients(unit_columns(model.outputs))
    )


def noise_weighting(model: Regression) -> Weighting:
    """Fit a spectrum to the residuals, refit the model under its weights, and repeat."""
    fit, spectrum = cosine_fit(model), np.ones(len(model.rows))
    for _ in range(_ROUNDS):
        errors, counts = fit.residuals(np.sqrt(spectrum[-1] / spectrum))
        spectrum = smooth_spectrum(fit.basis.frequencies, errors**2 + 1e-40, counts)
    return Weighting(fit.basis, spectrum * np.max(np.abs(model.outputs)) ** 2)


def linearised(model: Model) -> Regression:
    """A model as a regression, with instruments from the whole record if it needs any."""
    return with_instruments(model.tangent(), exact=False)


def weighted_fit(model: Model) -> tuple[Model, Weighting]:
    """A model at its estimate under the weights of its own noise, and those weights."""
    weighting = noise_weighting(linearised(model))
    for _ in range(0 if model.regression() else 2):
        model = model.refitted(weighting)
        weighting = noise_weighting(linearised(model))
    return model, weighting


def weighted(model: Regression, weighting: Weighting) -> Regression:
    """The regression on weighted and rotated cosine coefficients, which keeps θ and every row."""
    tables = [model.outputs[:, None], model.regressors, model.extra]
    tables += [] if model.instruments is None else [model.instruments]
    edges = np.cumsum([table.shape[1] for table in tables])
    table, free = np.split(weighting(np.hstack([*tables, free_columns(model)])), edges[-1:], 1)
    if free.size:
        table -= free @ least_squares(free, table, 1e-20)
    outputs, regressors, extra, *instruments = np.split(rotated(table), edges[:-1], axis=1)
    return dataclasses.replace(
        model,
        outputs=outputs[:, 0],
        regressors=regressors,
        extra=extra,
        instruments=instruments[0] if instruments else None,
        transients=None,
        noise_spectrum=weighting.spectrum,
        source=model.source or model,
        guarantee=Guarantee.APPROXIMATE,
    )


def require_room(job: str, model: Model, more_columns: int = 0, m: int = 0) -> None:
    """Refuse a model too large to weight, and to make m sums from. The figures are measured."""
    n, columns = len(model.rows), len(model.names) + more_columns
    columns += len(linear.extra_names) if (linear := model.regression()) else 0
    require_memory(
        n * (320 + 64 * columns) + 64 * m * columns**2,
        f"{job} of {n:,} rows and {len(model.names):,} parameters",
        "use fewer rows or parameters",
        on_host=True,
    )


@public
def prefilter(model: Model) -> Regression:
    """The same model, on rows whose noise is close to independent. It runs on the host.

    The rows are the cosine coefficients of y and of every column, weighted by a smooth spectrum of
    the residuals and mixed within bands. That suits any stationary or drifting noise, θ keeps its
    meaning, and no row is lost. The spectrum comes from the data, so regions of the result are
    approximate, and an offset takes in the noise's own mean.

    Returns:
        A regression, with the spectrum in `noise_spectrum`. A model that is not linear in θ is
        refitted under the weights and linearised there. An ARX model gets its instruments first,
        so use `iv_sps` on it. The spectrum is fitted by the likelihood of Whittle.

    Examples:
        >>> drift = np.cumsum(np.random.default_rng(1).normal(size=200))
        >>> jaxsps.prefilter(jaxsps.fir(u, y + drift, 2)).guarantee
        'approximate'
    """
    require_host("prefilter")
    model = require_model(model).in_time()
    require_room("Weighting a model", model)
    if is_exact_fit(linear := linearised(model)):
        return linear
    model, weighting = weighted_fit(model)
    return weighted(linearised(model), weighting)


def is_exact_fit(model: Regression) -> bool:
    """Whether a regression's residual is only rounding."""
    fit = fit_on_host(model.design(len(model.rows)))
    return bool(fit.residual <= fit.floor)
