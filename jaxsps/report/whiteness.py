"""Classical, approximate tests of the residuals: are they independent, and symmetric?"""

import math
from collections.abc import Iterator

import numpy as np

from jaxsps._backend.linalg import unit_columns
from jaxsps.models.base import Model
from jaxsps.models.prefilter import cosine_fit
from jaxsps.models.regression import Regression

_LAGS = 10
_SHORTEST_CENTRED = 30
_LONGEST_LAG = 1000


def _lag_products(errors: np.ndarray, places: np.ndarray, lags: int) -> Iterator[np.ndarray]:
    """The products at lags 1 … lags, in rows: across gaps, and within experiments."""
    experiment = np.cumsum(places == 0) - 1
    counts = np.bincount(experiment)
    means = np.where(
        counts >= _SHORTEST_CENTRED, np.bincount(experiment, errors) / counts, errors.mean()
    )
    centred = np.asarray(unit_columns(errors - means[experiment]))
    return ((centred[k:] * (places[k:] >= k)) * centred[: len(errors) - k] for k in range(lags + 1))


def autocorrelation(errors: np.ndarray, places: np.ndarray, lags: int) -> np.ndarray:
    """The correlations at lags 1 … lags."""
    sums = np.array([products.sum() for products in _lag_products(errors, places, lags)])
    return sums[1:] / max(sums[0], np.finfo(float).tiny)


def portmanteau(errors: np.ndarray, places: np.ndarray) -> float:
    """A p-value over ten lags. Each sum is scaled by its own terms, so the spread may vary."""
    from scipy.special import chdtrc

    _, *products = _lag_products(errors, places, min(_LAGS, len(errors) // 5))
    scores = [part.sum() ** 2 / (part @ part) for part in products if part @ part > 0]
    return float(chdtrc(len(scores), sum(scores))) if scores else 1.0


def whiteness(model: Regression) -> float:
    """A p-value for the noise being white: the portmanteau test, and F tests for drift."""
    from scipy.special import fdtrc

    fit = cosine_fit(model)
    errors, counts = fit.residuals()
    levels = [portmanteau(fit.basis.in_time(errors), model.rows.places())]
    moving = fit.basis.frequencies > 0
    power, counts, n = errors[moving] ** 2, counts[moving], int(moving.sum())
    for low in {2, len(model.names) + 3, 16, n // 8, n // 2}:
        below, above = counts[:low].sum(), counts[low:].sum()
        if 2 * low <= n and min(below, above) > 0.5 and power[low:].any():
            levels.append(
                fdtrc(below, above, power[:low].sum() / below / (power[low:].sum() / above))
            )
    return min(1.0, float(len(levels) * min(levels)))


def _doubt(model: Model) -> float:
    """How much correlation a record could hide: more if it is short, or its input moves seldom."""
    rows = len(model.rows)
    if model.inputs is not None:
        changes = np.count_nonzero(np.diff(model.inputs, axis=0).any(axis=1))
        rows = min(rows, 40 + 20 * int(changes))
    return 20 / rows


def looks_white(p_value: float, model: Model) -> bool:
    """Whether to treat the noise as independent."""
    return p_value > min(max(_doubt(model), 0.03), 0.6)


def may_hide_drift(p_value: float, model: Model) -> bool:
    """Whether the record is too short, or passed too narrowly, to rule out a weak drift."""
    return p_value <= 60 / len(model.rows)


def symmetry(errors: np.ndarray) -> tuple[float, float]:
    """A p-value and the skewness. The test is on a bounded odd function, for heavy tails."""
    centred = unit_columns(errors - errors.mean())
    if not centred.any():
        return 1.0, 0.0
    scaled = centred / np.mean(np.abs(centred))
    odd = np.tanh(scaled)
    influence = odd - np.mean(1 - odd**2) * scaled
    statistic = abs(odd.sum()) / max(float(np.linalg.norm(influence)), 1e-12)
    return math.erfc(statistic / math.sqrt(2)), float(np.mean(scaled**3) / np.std(scaled) ** 3)


def strongest_lag(
    errors: np.ndarray, inputs: np.ndarray, samples: np.ndarray
) -> tuple[float, int, int]:
    """(p-value, input, lag) of the one input lag that the residuals follow most closely.

    Each sum is scaled by its own terms, so its tail is below a Gaussian's for any symmetric noise.
    """
    from scipy.fft import irfft, next_fast_len, rfft

    table = np.zeros((samples[-1] + 1, 1 + inputs.shape[1]))
    table[samples] = unit_columns(np.column_stack([errors, inputs - inputs.mean(axis=0)]))
    lags = min(len(table) // 2, _LONGEST_LAG) + 1
    length = next_fast_len(len(table) + lags, real=True)
    spectra = (rfft(table**power, length, 0) for power in (1, 2))
    sums, squares = (irfft(x[:, :1] * x[:, 1:].conj(), length, 0)[:lags] for x in spectra)
    scores = sums**2 / (squares + 1e-9 * np.sum(table[:, 0] ** 2) + 1e-300)
    lag, which = np.unravel_index(np.argmax(scores), scores.shape)
    return min(2 * scores.size * float(np.exp(-scores.max() / 2)), 1.0), int(which), int(lag)
