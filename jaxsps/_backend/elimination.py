"""Quadratic forms in the inverse of a small Gram matrix, written out over a whole batch."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jaxsps._backend.types import Array

_LEAST_PIVOT = 1e-12
_LARGEST_UNROLLED = 8


def inverse_quadratic_form(gram: Sequence[Any], sums: Sequence[Array], skip: int = 0) -> Array:
    """sumsᵀ gram⁺ sums, element by element over any batch. Only gram[j][k], j ≤ k, is read.

    The part that the first `skip` columns explain alone is left out.
    """
    size = len(sums)
    rows = [[*(gram[min(j, k)][max(j, k)] for k in range(size)), sums[j]] for j in range(size)]

    def reciprocal(pivot: Array, original: Array) -> Array:
        return jnp.where(pivot <= _LEAST_PIVOT * original, 0, 1 / pivot)

    if size <= _LARGEST_UNROLLED:
        total = jnp.zeros(())
        for j in range(size):
            inverse = reciprocal(rows[j][j], gram[j][j])
            total += (j >= skip) * inverse * rows[j][-1] ** 2
            for k in range(j + 1, size):
                factor = rows[j][k] * inverse
                rows[k][k:] = [x - factor * top for x, top in zip(rows[k][k:], rows[j][k:])]
        return total

    entries = jnp.stack(jnp.broadcast_arrays(*(entry for row in rows for entry in row)))
    system = entries.reshape(size, size + 1, *entries.shape[1:])

    def eliminate(rest: jax.Array, j: Array) -> tuple[jax.Array, Array]:
        top = rest[j]
        inverse = reciprocal(top[j], system[j, j])
        return rest - (top[:-1] * inverse)[:, None] * top, inverse * top[-1] ** 2

    return jnp.sum(jax.lax.scan(eliminate, system, jnp.arange(size))[1][skip:], axis=0)
