"""Correlated noise: test for it, and filter it out. This runs on the host."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from jaxsps._backend.checks import one_of
from jaxsps._backend.errors import InputError
from jaxsps._backend.kernels import kernel
from jaxsps._backend.least_squares import least_squares
from jaxsps._backend.linalg import safe_norm, unit_columns
from jaxsps._backend.precision import public, require_host, to_host
from jaxsps._backend.types import Series
from jaxsps.models.base import Guarantee, Model, require_model
from jaxsps.models.design import rounding_floor
from jaxsps.models.instruments import with_instruments
from jaxsps.models.memory import require_room
from jaxsps.models.regression import Regression

WHITENESS_LEVEL = 0.01
_CLEARLY_WHITE = 0.05
_LAGS = 10
_ROUNDS = 3
_SHORTEST_BLOCKED = 100


class Treated(NamedTuple):
    """A model made ready for its noise: the model, its block length and its residuals."""

    model: Model
    block: int
    whiteness: float  # The p-value before any filter.
    residuals: np.ndarray


def _wide_columns(model: Regression) -> np.ndarray:
    """[Φ Ψ], so that what Ψ explains is not taken for noise. With instruments, Φ alone."""
    wide = model.instruments is None
    return np.hstack([model.regressors, model.extra]) if wide else model.regressors


def _coefficients(model: Regression) -> np.ndarray:
    columns = _wide_columns(model)
    if model.instruments is not None:
        columns = model.instruments @ least_squares(model.instruments, columns)
    return least_squares(columns, model.outputs)


@kernel()
def _estimated_noise(equations: Any) -> Series:
    return equations.noise(equations.estimate)


def residuals(model: Model) -> np.ndarray:
    """The estimated noise, or zeros where it is only rounding."""
    d, sizes = len(model.names), np.zeros(len(model.precision))
    if isinstance(model, Regression):
        columns, theta = _wide_columns(model), _coefficients(model)
        errors = model.outputs - columns @ theta
        sizes[:d] = safe_norm(model.regressors) * np.abs(theta[:d])
    else:
        errors = np.asarray(_estimated_noise(model.equations(model.padded_size(True))))[
            : len(model.rows)
        ]
    sizes[d] = safe_norm(model.outputs)
    return errors if safe_norm(errors) > rounding_floor(model.precision, sizes) else 0 * errors


def autocorrelation(errors: np.ndarray, places: np.ndarray, lags: int) -> np.ndarray:
    """The correlations at lags 1 … lags, in rows: across gaps, and within experiments."""
    centred = unit_columns(errors - errors.mean())
    sums = [(centred[lag:] * (places[lag:] >= lag)) @ centred[:-lag] for lag in range(1, lags + 1)]
    return np.array(sums) / max(centred @ centred, np.finfo(float).tiny)


def whiteness(errors: np.ndarray, places: np.ndarray) -> float:
    """The Ljung-Box p-value, over ten lags."""
    from scipy.special import chdtrc

    n, lags = len(errors), min(_LAGS, len(errors) // 5)
    pairs = np.array([np.count_nonzero(places > lag) for lag in range(lags)])
    lags = int(np.count_nonzero(pairs))
    weighted = autocorrelation(errors, places, lags) ** 2 / pairs[:lags]
    return float(chdtrc(lags, n * (n + 2) * weighted.sum())) if lags else 1.0


def _autoregression(errors: np.ndarray, places: np.ndarray, most: int) -> np.ndarray:
    """The least-squares AR coefficients, of the order that AIC prefers."""
    windows = np.lib.stride_tricks.sliding_window_view(unit_columns(errors), most + 1)
    table = windows[places[most:] >= most][:, ::-1]
    gram = table.T @ table
    fits = [
        np.linalg.lstsq(gram[1 : k + 1, 1 : k + 1], gram[1 : k + 1, 0])[0] for k in range(most + 1)
    ]
    left = np.array([gram[0, 0] - fit @ gram[1 : len(fit) + 1, 0] for fit in fits])
    left = np.maximum(left, 1e-14 * gram[0, 0] + np.finfo(float).tiny)
    return fits[np.argmin(len(table) * np.log(left) + 2 * np.arange(most + 1))]


def filtered(model: Regression, taps: np.ndarray) -> Regression:
    """The model with 1 − Σ tapsₖ q⁻ᵏ applied to y and to every column."""
    if len(taps) == 0:
        return model
    order, weights = len(taps), np.append(-taps[::-1], 1)
    keep = model.rows.places() >= order

    def apply(table: np.ndarray) -> np.ndarray:
        windows = np.lib.stride_tricks.sliding_window_view(table, order + 1, axis=0)
        return (windows @ weights)[keep[order:]]

    earlier = [] if model.noise_filter is None else model.noise_filter
    return dataclasses.replace(
        model,
        outputs=apply(model.outputs),
        regressors=apply(model.regressors),
        extra=apply(model.extra),
        instruments=None if model.instruments is None else apply(model.instruments),
        rows=model.rows.kept(keep),
        noise_filter=-np.convolve(weights[::-1], np.append(1, np.negative(earlier)))[1:],
        guarantee=Guarantee.APPROXIMATE,
    )


def noise_filter(model: Regression, errors: np.ndarray) -> np.ndarray:
    """Fit a filter to the residuals, refit the model through it, and repeat."""
    places, columns = model.rows.places(), _wide_columns(model)
    needed = len(model.names) + len(model.extra_names)
    most = max(k for k in range(_LAGS + 1) if k == 0 or np.sum(places >= k) > needed + 5 * k)
    taps = _autoregression(errors, places, most)
    for _ in range(_ROUNDS - 1):
        errors = model.outputs - columns @ _coefficients(filtered(model, taps))
        taps = _autoregression(errors, places, most)
    return taps


@public
def prefilter(model: Model) -> Regression:
    """The same model, filtered so that its noise is close to white.

    An autoregression of order at most 10 is fitted to the residuals, and its inverse is applied to
    y and to every column, so θ keeps its meaning. The filter comes from the data, so regions of
    the result are approximate. It is in `noise_filter`. An ARX model gets its instruments first,
    so use `iv_sps` on it. This runs on the host.

    Example:
        >>> drift = np.convolve(np.random.default_rng(1).normal(size=200), 0.8 ** np.arange(30))
        >>> jaxsps.prefilter(jaxsps.fir(u, y + drift[:200], 2)).guarantee
        'approximate'
    """
    require_model(model)
    require_host("prefilter")
    if not isinstance(model, Regression):
        raise InputError("prefilter needs a regression: give this model a noise model (nc, nd).")
    require_room("A noise filter", model, diagnosed=False)
    ready = to_host(with_instruments(model))
    errors = residuals(ready)
    return filtered(ready, noise_filter(ready, errors)) if errors.any() else ready


def treat_noise(model: Model, noise: str) -> Treated:
    """Apply a report's `noise` rule: with "auto", a filter if needed, and block signs."""
    one_of("noise", noise, ("auto", "independent"))
    model = to_host(with_instruments(model) if isinstance(model, Regression) else model)
    errors, n = residuals(model), len(model.rows)
    white = whiteness(errors, model.rows.places())
    if white < WHITENESS_LEVEL and isinstance(model, Regression) and model.past_outputs:
        # Needless poles leave the instrumental estimate adrift, and colour its residuals alone.
        plain = residuals(dataclasses.replace(model, instruments=None, extra=model.extra[:, :0]))
        if (level := whiteness(plain, model.rows.places())) > _CLEARLY_WHITE:
            errors, white = plain, level
    if noise == "independent":
        return Treated(model, 1, white, errors)
    if white < WHITENESS_LEVEL:
        model = dataclasses.replace(model, guarantee=Guarantee.APPROXIMATE)
        if isinstance(model, Regression):
            model = filtered(model, noise_filter(model, errors))
            errors = residuals(model)
    return Treated(model, round(n ** (1 / 3)) if n >= _SHORTEST_BLOCKED else 1, white, errors)
