"""Where a line crosses each quadric."""

from typing import NamedTuple

import jax.numpy as jnp

from jaxsps._backend.types import Array
from jaxsps.sets.quadric.forms import Quadrics


class Crossings(NamedTuple):
    """The set of t where a quadratic is negative: between the roots, or, if `outside`, beyond."""

    low: Array
    high: Array
    outside: Array


def crossings(a: Array, b: Array, c: Array) -> Crossings:
    """Where a t² + 2 b t + c < 0. With no roots, or a NaN, both ends are +inf."""
    discriminant = b * b - a * c
    # This pairing of the two formulas never subtracts nearly equal numbers.
    pivot = -b - jnp.where(b < 0, -1, 1) * jnp.sqrt(jnp.maximum(discriminant, 0))
    far, near = pivot / jnp.where(a == 0, 0.0, a), c / pivot
    real = discriminant > 0
    low = jnp.where(real, jnp.minimum(far, near), jnp.inf)
    high = jnp.where(real, jnp.maximum(far, near), jnp.inf)
    return Crossings(low, high, ((a < 0) & ~jnp.isnan(c)) | ((a == 0) & (b == 0) & (c < 0)))


def quadratic_forms(quadrics: Quadrics, left: Array, right: Array) -> Array:
    """leftᵀ formᵢ right with the tie margins, for columns of shape (d + 1, k): shape (m − 1, k)."""
    mapped = jnp.einsum("ijl,lk->ijk", quadrics.forms, right)
    plain = jnp.sum(left[:-1] * right[:-1], axis=0)
    return jnp.sum(mapped * left, axis=1) + quadrics.ties[:, None] * plain


def line_crossings(quadrics: Quadrics, origins: Array, directions: Array) -> Crossings:
    """For the lines z = origin + t · direction, given as columns, where each Eᵢ is."""
    points = jnp.concatenate([origins, jnp.ones_like(origins[:1])])
    steps = jnp.concatenate([directions, jnp.zeros_like(directions[:1])])
    return crossings(
        quadratic_forms(quadrics, steps, steps),
        quadratic_forms(quadrics, points, steps),
        quadratic_forms(quadrics, points, points),
    )
