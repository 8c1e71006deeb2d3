"""Why a model that UD-SPS does not reject may still be far off: what its extra columns miss."""

import dataclasses
import itertools

import numpy as np

from jaxsps._backend.linalg import unit_columns
from jaxsps.data.dynamics import lag_name
from jaxsps.models.prefilter import filtered
from jaxsps.models.regression import Regression

_LEVEL = 0.005
_FEWEST_MEMORIES = 20
_MOST_WINDOWS = 12
_LONGEST_LAG = 1000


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


def _strongest_lag(model: Regression, errors: np.ndarray) -> tuple[float, int, int]:
    """(p-value, input, lag) of the one input lag that follows the residuals most closely.

    Each sum is scaled by its own terms, so its tail is below a Gaussian's for any symmetric noise.
    """
    from scipy.fft import irfft, next_fast_len, rfft

    assert model.inputs is not None
    samples = len(model.inputs)
    spread = np.zeros((samples, 1))
    spread[model.rows.lag(np.arange(samples), 0), 0] = errors
    inputs = unit_columns(model.inputs - model.inputs.mean(axis=0))
    lags = min(samples // 2, _LONGEST_LAG) + 1
    length = next_fast_len(samples + lags, real=True)
    sums, squares = (
        irfft(rfft(spread**k, length, 0) * rfft(inputs**k, length, 0).conj(), length, 0)[:lags]
        for k in (1, 2)
    )
    scores = sums**2 / (squares + 1e-9 * np.sum(errors**2) + 1e-300)
    # In closed loop the present input follows the noise.
    scores[0] *= model.reference is None
    lag, which = np.unravel_index(np.argmax(scores), scores.shape)
    return min(2 * scores.size * float(np.exp(-scores.max() / 2)), 1.0), int(which), int(lag)


def _missed_inputs(model: Regression, taps: np.ndarray) -> tuple[float, list[str]]:
    """Test for a slow tail, by an F test on sums of older inputs, and for a single missing lag."""
    from scipy.special import fdtrc

    assert model.dynamics is not None
    wider = filtered(dataclasses.replace(model, extra=_older_inputs(model)), taps)
    (n, d), added = wider.regressors.shape, wider.extra.shape[1]
    table = unit_columns(np.column_stack([wider.regressors, wider.extra, wider.outputs]))
    factor, late = np.asarray(np.linalg.qr(table, mode="r")), 1.0
    if added and n >= 2 * (d + added):
        parts = factor[d:, -1] ** 2
        ratio = parts[:-1].mean() / max(parts[-1] / (n - d - added), 1e-300)
        late = float(fdtrc(added, n - d - added, ratio))
    theta = np.linalg.lstsq(factor[:d, :d], factor[:d, -1])[0]
    single, which, lag = _strongest_lag(wider, table[:, -1] - table[:, :d] @ theta)
    if min(late, single) >= _LEVEL:
        return late, []
    if late < single:
        remedy = "Raise the order" + ", or add past outputs (ARX)" * (not model.past_outputs)
        return late, [
            f"The output still follows inputs older than the model sees (p = {late:.2g}). {remedy}."
        ]
    remedy = (
        "Check the delay and the order" if lag else "Use delay 0, or in closed loop a reference"
    )
    name = lag_name(model.dynamics.inputs[which], lag)
    return late, [f"The residuals still follow {name} (p = {single:.2g}). {remedy}."]


def find_doubts(model: Regression, taps: np.ndarray) -> tuple[float, list[str]]:
    """The p-value of a late response, and the doubts, for a model and its noise filter."""
    late, doubts = (1.0, []) if model.dynamics is None else _missed_inputs(model, taps)
    root = np.max(np.abs(np.roots(np.append(1, -taps))), initial=0)
    if len(model.rows) * (1 - root) < _FEWEST_MEMORIES and len(taps):
        remedy = "Record for longer" + ", or add past outputs (ARX)" * (not model.past_outputs)
        doubts.append(
            f"The residuals drift (noise pole {root:.3f}), so the record is too short to tell slow "
            f"noise from a slow response. {remedy}."
        )
    return late, doubts
