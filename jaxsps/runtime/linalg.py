"""Small pieces of linear algebra that several kernels share."""

import jax
import jax.numpy as jnp

from jaxsps.runtime.pytree import Array


def safe_norm(x: Array, axis: int = 0) -> Array:
    """The Euclidean norm, with no overflow or underflow in the squares."""
    peak = jnp.max(jnp.abs(x), axis=axis, keepdims=True)
    scaled = x / jnp.where(peak > 0, peak, 1)
    return jnp.squeeze(peak, axis) * jnp.sqrt(jnp.sum(scaled**2, axis=axis))


def invert_triangle(triangle: Array, lower: bool = False) -> Array:
    """The inverse of one triangular matrix, or of a batch."""
    identity = jnp.broadcast_to(jnp.eye(triangle.shape[-1], dtype=triangle.dtype), triangle.shape)
    return jax.lax.linalg.triangular_solve(triangle, identity, left_side=True, lower=lower)


def cholesky(matrix: Array) -> Array:
    """The lower Cholesky factor; NaN where the matrix is not positive definite."""
    return jax.lax.linalg.cholesky(matrix, symmetrize_input=False)


def solve_lower(factor: Array, right: Array) -> Array:
    """factor⁻¹ right, for a lower triangular factor and a matrix on the right."""
    return jax.lax.linalg.triangular_solve(factor, right, left_side=True, lower=True)


def qth_largest(values: Array, q: int) -> Array:
    """The q-th largest along axis 0. Keeping a running top q is far faster than XLA's sort."""

    def insert(top: Array, value: Array) -> tuple[Array, None]:
        above = jnp.concatenate([jnp.full_like(top[:1], jnp.inf), top[:-1]])
        return jnp.maximum(top, jnp.minimum(above, value)), None

    lowest = jnp.full((q, *values.shape[1:]), -jnp.inf, values.dtype)
    return jax.lax.scan(insert, lowest, values)[0][-1]


def kept_coordinates(unwhiten: Array, chosen: Array) -> tuple[Array, Array]:
    """(unwhiten', basis) for some of the parameters: their whitened coordinates are basis · z."""
    basis, factor = jnp.linalg.qr(unwhiten[chosen[::-1]].T)
    return factor.T[::-1, ::-1], basis.T[::-1]
