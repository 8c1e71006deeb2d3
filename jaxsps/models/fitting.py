"""The search for a prediction-error estimate."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxsps._backend.least_squares import least_squares
from jaxsps._backend.linalg import safe_norm
from jaxsps._backend.types import Array, Count, Flag, Scalar, Theta

_MOST_STEPS = 200
_SETTLED = 1e-12
_LARGEST_DAMPING = 1e12


class Search(NamedTuple):
    """The state of a search: the best θ so far, and the norm of its noise."""

    theta: Theta
    size: Scalar
    damping: Scalar
    steps: Count
    converged: Flag


def minimise_squares(noise: Callable[[Array], Array], start: Array) -> Search:
    """In a kernel: Levenberg-Marquardt from `start`."""

    def size(theta: Array) -> Array:
        return jnp.nan_to_num(safe_norm(noise(theta)), nan=jnp.inf, posinf=jnp.inf)

    def step(state: Search) -> Search:
        slopes = jax.jacfwd(noise)(state.theta)
        trial = state.theta - least_squares(slopes, noise(state.theta), state.damping)
        reached = size(trial)
        better = reached < state.size
        damping = jnp.where(better, state.damping / 10, state.damping * 10)
        settled = (jnp.abs(state.size - reached) <= _SETTLED * reached) & (reached < jnp.inf)
        return Search(
            jnp.where(better, trial, state.theta),
            jnp.minimum(state.size, reached),
            damping,
            state.steps + 1,
            settled | (damping > _LARGEST_DAMPING),
        )

    first = Search(start, size(start), jnp.float64(1e-3), jnp.int32(0), jnp.bool(False))
    return jax.lax.while_loop(lambda s: (s.steps < _MOST_STEPS) & ~s.converged, step, first)
