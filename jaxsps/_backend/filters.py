"""Linear filters that restart at the beginning of each run of samples."""

import jax
import jax.numpy as jnp

from jaxsps._backend.types import Array


def shifted(signal: Array, lag: int, ages: Array) -> Array:
    """signal[t − lag] along axis 0, and zero where that falls before the run."""
    if lag == 0:
        return signal
    inside = (ages >= lag).reshape(-1, *(1,) * (signal.ndim - 1))
    return jnp.where(inside, jnp.roll(signal, lag, axis=0), 0)


def taps(weights: Array, signal: Array, first_lag: int, ages: Array) -> Array:
    """Σₖ weights[k] signal[t − first_lag − k]."""
    terms = (weight * shifted(signal, first_lag + k, ages) for k, weight in enumerate(weights))
    return sum(terms, jnp.zeros_like(signal))


def recurse(
    feedback: Array, drive: Array, ages: Array, initial: Array | None = None
) -> tuple[Array, list[Array]]:
    """Solve x[t] = Σₖ feedback[k] x[t−1−k] + drive[t], and return x and each lag of it.

    Where a run starts, the past is that row of `initial`, or zero.
    """
    order = len(feedback)
    if order == 0:
        return drive, []

    def step(past: list[Array], row: tuple[Array, Array, Array]) -> tuple[list[Array], tuple]:
        push, age, start = row
        past = [jnp.where(age == 0, start[k], past[k]) for k in range(order)]
        now = push + sum(feedback[k] * past[k] for k in range(order))
        return [now, *past[:-1]], (now, past)

    starts = jnp.zeros((len(drive), order), drive.dtype) if initial is None else initial
    return jax.lax.scan(step, [jnp.zeros_like(drive[0])] * order, (drive, ages, starts))[1]


def stabilised(feedback: Array) -> Array:
    """The same feedback if it is stable; else with its reflection coefficients inverted."""
    reflections = []
    for _ in range(len(feedback)):
        last, rest = feedback[-1], feedback[:-1]
        feedback = (rest + last * rest[::-1]) / jnp.where(last**2 == 1, 1, 1 - last**2)
        reflections.append(jnp.where(jnp.abs(last) > 1, 1 / last, last))
    for last in reversed(reflections):
        feedback = jnp.append(feedback - last * feedback[::-1], last)
    return feedback
