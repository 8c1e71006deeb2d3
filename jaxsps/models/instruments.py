"""Instruments for ARX models: stand-ins for the regressors that do not depend on the noise."""

import dataclasses
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np

from jaxsps._backend.filters import recurse, stabilised
from jaxsps._backend.kernels import kernel
from jaxsps._backend.linalg import cholesky, safe_norm, solve
from jaxsps._backend.types import Array
from jaxsps.models.regression import Regression

_TRAINING_SHARES = (0.15, 0.25, 0.35, 0.5)
_REFERENCE_LAGS = 30
_RIDGE = 1e-13
_LEAST_PIVOT = 1e-6


def with_instruments(model: Regression) -> Regression:
    """The model, with instruments made for it if it needs some and has none."""
    if model.instruments is not None or not model.regressors_hold_noise:
        return model
    instruments, extra = _instruments(model)
    return dataclasses.replace(model, instruments=instruments, extra=extra)


def input_lags(model: Regression, first: int, count: int) -> Array:
    """`count` columns of the reference, or else the input, at lags from `first` up."""
    signal = model.inputs if model.reference is None else model.reference
    assert signal is not None
    lags = range(first, first + -(-count // signal.shape[1]))
    return jnp.concatenate([model.rows.lag(signal, lag, hold=True) for lag in lags], 1)[:, :count]


def _scaled(columns: Array) -> tuple[Array, Array]:
    norms = safe_norm(columns)
    norms = jnp.where(norms > 0, norms, 1)
    return columns / norms, norms


def ridge_fit(columns: Array, targets: Array, weights: Array) -> Array:
    """Weighted least squares that never fails. For instruments and starting points only."""
    scaled, norms = _scaled(columns * weights[:, None])
    gram = scaled.T @ scaled + _RIDGE * jnp.eye(len(norms))
    return solve(gram, scaled.T @ targets) / norms[:, None]


def _have_full_rank(parts: list[Array]) -> Array:
    grams = jnp.stack([part.T @ part for part in parts])
    norms = jnp.sqrt(jnp.diagonal(grams, axis1=1, axis2=2))
    factors = cholesky(grams / norms[:, None] / norms[..., None])
    return jnp.all(jnp.diagonal(factors, axis1=1, axis2=2) > _LEAST_PIVOT, axis=1)


def _smoothed(columns: Array, places: np.ndarray) -> Array:
    """Each column through a low-pass filter about as slow as itself, and faster for each next one.

    The lags of a step differ in one row only, which is too few to tell poles apart.
    """
    centred = _scaled(columns - jnp.mean(columns, axis=0))[0]
    memory = jnp.clip(jnp.sum(centred[1:] * centred[:-1], axis=0), 0, 1)
    poles = memory ** (4.0 * np.arange(1, columns.shape[1] + 1) ** 2)
    return recurse(poles[None], (1 - poles) * columns, places, columns[:, None])[0]


def _split_fit(
    exciting: Array, least_rows: int, predict: Callable[[Array], Array], fallback: Array
) -> Array:
    """Columns predicted from a first part of the rows, and zero on that part.

    The split depends on the exciting signal alone, so the tested noise never shapes its own
    instruments. If no split leaves both parts excited, the fallback serves on all rows.
    """
    n = len(exciting)
    sizes = [size for share in _TRAINING_SHARES if (size := int(share * n)) >= least_rows]
    if not sizes:
        return fallback
    scaled = _scaled(exciting)[0]
    parts = [part for size in sizes for part in (scaled[:size], scaled[size:])]
    usable = jnp.all(_have_full_rank(parts).reshape(-1, 2), axis=1)
    split = jnp.min(jnp.where(usable, np.array(sizes), n)) % n
    training = jnp.arange(n) < split
    return jnp.where(split > 0, jnp.where(training[:, None], 0, predict(training)), fallback)


@kernel()
def _instruments(model: Regression) -> tuple[Array, Array]:
    """d instruments and s extra ones."""
    dynamics = model.dynamics
    assert dynamics is not None
    (n, d), s, na = model.regressors.shape, model.extra.shape[1], dynamics.na
    constant = model.regressors[:, d - dynamics.offset :]
    if model.reference is None:
        known = jnp.concatenate([model.regressors[:, na:], model.extra], axis=1)

        def simulate(training: Array) -> Array:
            theta = ridge_fit(model.regressors, model.outputs[:, None], training)[:, 0]
            drive = model.regressors[:, na:] @ theta[na:]
            feedback, places = stabilised(theta[:na]), model.rows.places()
            # An experiment that is not at rest starts in balance: from its measured output, a gain
            # fitted at another level would give a transient that swamps the instrument.
            balance = drive / jnp.maximum(1 - jnp.sum(feedback), _LEAST_PIVOT)
            measured = model.regressors[:, :na]
            start = jnp.where(training[:, None] | (measured == 0), measured, balance[:, None])
            past = recurse(feedback, drive, places, start)[1]
            return jnp.concatenate([jnp.stack(past, axis=1), known], axis=1)

        next_lag = max(first + count for first, count in zip(dynamics.delay, dynamics.nb))
        # The earliest unused lags say most about past outputs, so the extra columns come after.
        lags = input_lags(model, next_lag, na + s)
        before_delay = {dynamics.term_name(which, -1) for which in range(len(dynamics.inputs))}
        early = np.array([name in before_delay for name in model.extra_names], bool)
        extra = jnp.where(early, model.extra, lags[:, na:])
        slow = _smoothed(lags[:, :na], model.rows.places())
        fallback = jnp.concatenate([slow, model.regressors[:, na:], extra], axis=1)
        both = _split_fit(known, 3 * (d + s), simulate, fallback)
    else:
        first, moving = min(dynamics.delay), d - dynamics.offset
        count = max(moving + s, min(_REFERENCE_LAGS, int(_TRAINING_SHARES[0] * n) // 4))
        lags = input_lags(model, first, count)
        design = jnp.concatenate([lags, constant], axis=1)
        targets = jnp.concatenate([model.regressors, model.extra], axis=1)
        fallback = jnp.concatenate([lags[:, :moving], constant, lags[:, moving : moving + s]], 1)

        def regress(training: Array) -> Array:
            return design @ ridge_fit(design, targets, training)

        both = _split_fit(design, 3 * design.shape[1], regress, fallback)
    return both[:, :d], both[:, d:]
