"""Linear filters along axis 0, which restart wherever a row's age in its run is 0.

They run in NumPy and LAPACK on concrete values, and so compile nothing there.
"""

from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from jaxsps._backend.devices import on_cpu
from jaxsps._backend.precision import is_traced, namespace
from jaxsps._backend.types import Array

_LARGEST_WEIGHT = 1e150

Ages: TypeAlias = Int[Array, " n"]
Signals: TypeAlias = Float[Array, "n ..."]


def shifted(signal: Signals, lag: int, ages: Ages) -> Signals:
    """signal[t − lag], and zero where that falls before the run."""
    if lag == 0:
        return signal
    xp = namespace(signal, ages)
    inside = (ages >= lag).reshape(-1, *(1,) * (signal.ndim - 1))
    if xp is jnp:
        return jnp.where(inside, jnp.roll(signal, lag, axis=0), 0)
    moved = np.zeros_like(signal)
    np.copyto(moved[lag:], signal[:-lag], where=inside[lag:])
    return moved


def taps(weights: Any, signal: Signals, first_lag: int, ages: Ages) -> Signals:
    """Σₖ weights[k] signal[t − first_lag − k]."""
    terms = (weight * shifted(signal, first_lag + k, ages) for k, weight in enumerate(weights))
    return sum(terms, namespace(signal).zeros_like(signal))


def convolved(
    weights: Array, signals: Float[Array, "... n"], lead: int, balanced: bool = False
) -> Array:
    """Unbroken signals on the last axis through a short filter, after `lead` zeros.

    Args:
        balanced: take away each signal's first value.
    """
    n = signals.shape[-1]
    if is_traced(weights, signals):
        filtered = taps(weights, (signals - balanced * signals[..., :1]).T, 0, np.arange(n)).T
        return jnp.pad(filtered, [(0, 0)] * (signals.ndim - 1) + [(lead, 0)])
    padded = np.empty((*signals.shape[:-1], lead + n))
    padded[..., :lead] = 0
    for index in np.ndindex(signals.shape[:-1]):
        row = signals[index]
        padded[index][lead:] = np.convolve(row - balanced * row[0], weights)[:n]
    return padded


def _recurse_on_host(feedback: np.ndarray, drive: np.ndarray, ages: np.ndarray) -> np.ndarray:
    """The recursion is a banded triangular system."""
    from scipy.linalg.lapack import dtbtrs

    bands = np.zeros((len(drive), len(feedback) + 1))
    for lag, weight in enumerate(feedback, 1):
        bands[:-lag, lag] = np.where(ages[lag:] >= lag, -weight, 0)
    columns = drive.reshape(len(drive), -1)
    return dtbtrs(bands.T, columns, "L", diag="U")[0].reshape(drive.shape) if drive.size else drive


def _recurse_by_doubling(feedback: Array, drive: Signals, ages: Ages) -> Signals:
    """In log₂ n steps, each parallel in time, by Graeffe's squaring of the poles.

    F(q) F(−q) is a polynomial in q², so 1/F(q) is the short filter F(−q), followed by a recursion
    that reaches twice as far back. That recursion ends once it reaches past the record.
    """
    signal: Any = drive
    order = len(feedback)
    lags, polynomial = np.arange(order + 1), jnp.append(1.0, -feedback)
    pairs = np.add.outer(lags, lags) == 2 * lags[:, None, None]
    for stride in 1 << np.arange((len(drive) - 1).bit_length()):
        mirrored = polynomial * (-1.0) ** lags
        signal = sum(mirrored[k] * shifted(signal, k * int(stride), ages) for k in range(order + 1))
        # The powers of an unstable pole stay finite, or they would spoil the rows before them.
        squared = jnp.sum(pairs * jnp.outer(polynomial, mirrored), axis=(1, 2))
        polynomial = jnp.clip(squared, -_LARGEST_WEIGHT, _LARGEST_WEIGHT)
    return signal


def recurse(feedback: Float[Array, " order"], drive: Signals, ages: Ages) -> Signals:
    """The x of x[t] = Σₖ feedback[k] x[t−1−k] + drive[t], from rest in each run."""
    order = len(feedback)
    if order == 0:
        return drive
    if not is_traced(feedback, drive, ages):
        return _recurse_on_host(np.asarray(feedback), np.asarray(drive), np.asarray(ages))
    if not on_cpu():
        return _recurse_by_doubling(feedback, drive, ages)

    def step(past: list[Array], row: tuple[Array, Array]) -> tuple[list[Array], Array]:
        past = [jnp.where(row[1] == 0, 0, value) for value in past]
        now = row[0] + sum(feedback[k] * past[k] for k in range(order))
        return [now, *past[:-1]], now

    rest: list[Array] = [jnp.zeros_like(drive[0])] * order
    return jax.lax.scan(step, rest, (drive, ages))[1]


def stabilised(feedback: Float[Array, " order"]) -> Float[Array, " order"]:
    """The same feedback if it is stable; else with its reflection coefficients inverted."""
    xp, reflections = namespace(feedback), []
    for _ in range(len(feedback)):
        last, rest = feedback[-1], feedback[:-1]
        feedback = (rest + last * rest[::-1]) / xp.where(last**2 == 1, 1, 1 - last**2)
        reflections.append(last / xp.maximum(last**2, 1))
    for last in reversed(reflections):
        feedback = xp.append(feedback - last * feedback[::-1], last)
    return feedback


def run_sums(values: Array, run: Int[Array, " n"], runs: int) -> Array:
    """The sum of the rows of each run, which are numbered in order."""
    if is_traced(values, run):
        return jax.ops.segment_sum(values, run, runs)
    present, starts = np.unique(run, return_index=True)
    sums = np.zeros((runs, *values.shape[1:]))
    sums[present] = np.add.reduceat(values, starts)
    return sums


def mode_responses(feedback: Array, pulse: Signals, ages: Ages) -> list[Array]:
    """A basis of the free responses of a recursion, set off by a pulse."""
    responses = [recurse(feedback, pulse, ages)][: len(feedback)]
    # Differences span the same space as lags, and stay apart for slow poles.
    while len(responses) < len(feedback):
        responses.append(responses[-1] - shifted(responses[-1], 1, ages))
    return responses
