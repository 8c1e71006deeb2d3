"""Nested models as slices of one region: by the paper's Fact 1, one pass serves them all."""

import dataclasses
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np

from jaxsps._backend.batching import map_chunks
from jaxsps._backend.devices import chunk_length
from jaxsps._backend.kernels import kernel
from jaxsps._backend.linalg import cholesky, solve_lower
from jaxsps._backend.precision import to_host
from jaxsps._backend.types import Array
from jaxsps.sets.quadric.depth import largest_depth
from jaxsps.sets.quadric.forms import Quadrics


def _restrict(quadrics: Quadrics, forms: Array, free: Array) -> tuple[Array, Array, Array]:
    """Hold θ at zero outside `free` (d, models). Gives each slice's b and c, and c's rounding.

    As `whiten` is triangular, holding the last entries of θ holds just the last entries of z.
    """
    held = jnp.where(free, 0, -(quadrics.whiten @ quadrics.estimate)[:, None])
    point = jnp.concatenate([held, jnp.ones_like(held[:1])])
    mapped = forms @ point
    slack = quadrics.rounding[0] * jnp.sum(held**2, axis=0)
    return jnp.where(free, mapped[:, :-1], 0), jnp.sum(mapped * point, axis=1), slack


@kernel()
def _quick_brackets(quadrics: Quadrics, free: Array) -> tuple[Array, Array]:
    """The depth at each slice's estimate, and how many of its Eᵢ can have a point."""
    delta = quadrics.rounding[0]

    def examine(forms: Array) -> tuple[Array, Array]:
        slope, constant, slack = _restrict(quadrics, forms, free)
        # The Cholesky factor of each leading part of M is the leading part of M's own.
        factor = cholesky(forms[:, :-1, :-1] - 2 * delta * jnp.eye(quadrics.d))
        gain = jnp.sum(jnp.where(free, solve_lower(factor, slope), 0) ** 2, axis=1)
        return constant + slack < 0, ~((1 + 1e-6) * gain < constant - slack)

    holds, may_hold = map_chunks(examine, quadrics.forms, chunk_length(8 * quadrics.d**2))
    return jnp.sum(holds, axis=0), jnp.sum(may_hold, axis=0)


@kernel()
def _slice(quadrics: Quadrics, free: Array) -> Quadrics:
    """One slice, padded with idle coordinates so that every slice has the same shape."""
    slope, constant, slack = _restrict(quadrics, quadrics.forms, free[:, None])
    matrix = jnp.where(free & free[:, None], quadrics.forms[:, :-1, :-1], jnp.eye(quadrics.d))
    forms = jnp.block([[matrix, slope], [slope.mT, (constant - slack)[..., None]]])
    return dataclasses.replace(quadrics, forms=forms)


def nested_depths(quadrics: Quadrics, sizes: Sequence[int]) -> np.ndarray:
    """On the host: upper bounds on the largest depth, when only the first `size` of θ are free."""
    quadrics = to_host(quadrics)
    if quadrics.exact_fit:
        quadrics = quadrics.with_ties_inside()
    free = np.arange(quadrics.d)[:, None] < np.array(sizes)
    lower, upper = map(np.array, to_host(_quick_brackets(quadrics, free)))
    for which in np.flatnonzero((lower < quadrics.q) & (upper >= quadrics.q)):
        upper[which] = min(upper[which], int(largest_depth(_slice(quadrics, free[:, which])).upper))
    return upper
