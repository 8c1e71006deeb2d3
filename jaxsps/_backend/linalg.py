"""The linear algebra of the kernels. Every factorisation goes through here.

On the CPU, two batched LAPACK calls at once have deadlocked jaxlib (seen in 0.10), since each waits
for threads of the pool that it occupies. So LAPACK gets one matrix at a time, and the smallest
matrices are written out instead, which under `vmap` is also much faster.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import custom_vmap, sequential_vmap
from jaxtyping import Float

from jaxsps._backend.devices import on_cpu
from jaxsps._backend.precision import is_eager, is_traced, namespace
from jaxsps._backend.types import Array

_WRITTEN_OUT = 4


def _in_turn(function: Callable[..., Any], *matrices: Array) -> Any:
    """Apply a LAPACK function to matrices with equal batch axes, never as a batch on the CPU."""
    if not on_cpu():
        return function(*matrices)
    single = jax.custom_jvp(sequential_vmap(lambda *each: function(*each)))
    single.defjvp(lambda values, tangents: jax.jvp(function, values, tangents))
    batched: Callable[..., Any] = single
    for _ in range(matrices[0].ndim - 2):
        batched = jax.vmap(batched)
    return batched(*matrices)


@custom_vmap
def all_in_batch(flag: Array) -> Array:
    """A flag that under `vmap` is one for the whole batch, so a `cond` on it runs one branch."""
    return flag


all_in_batch.def_vmap(lambda size, batched, flags: (all_in_batch(jnp.all(flags, axis=0)), False))


def safe_norm(x: Array, axis: int = 0) -> Array:
    """The Euclidean norm, with no overflow or underflow in the squares."""
    xp = namespace(x)
    peak = xp.max(xp.abs(x), axis=axis, keepdims=True)
    scaled = x / xp.where(peak > 0, peak, 1)
    return xp.squeeze(peak, axis) * xp.sqrt(xp.sum(scaled**2, axis=axis))


def unit_columns(columns: Array) -> Array:
    """Columns scaled to a largest entry of 1."""
    xp = namespace(columns)
    peaks = xp.max(xp.abs(columns), axis=0)
    return columns / xp.where(peaks > 0, peaks, 1)


def product(left: Array, right: Array, written_out: int = _WRITTEN_OUT) -> Array:
    """left @ right, for matrices. A short sum is written out, so that XLA can fuse it."""
    if left.shape[-1] > written_out:
        return left @ right
    terms = (left[..., k, None] * right[..., None, k, :] for k in range(left.shape[-1]))
    return functools.reduce(operator.add, terms)


def solve_lower(factor: Float[Array, "... d d"], right: Array) -> Array:
    """factor⁻¹ right, for a lower triangular factor and a matrix on the right."""
    right = jnp.broadcast_to(right, (*factor.shape[:-1], right.shape[-1]))
    if factor.shape[-1] > _WRITTEN_OUT:
        substitute = functools.partial(jax.lax.linalg.triangular_solve, left_side=True, lower=True)
        return _in_turn(substitute, factor, right)
    rows: list[Array] = []
    for j in range(factor.shape[-1]):
        known = sum(factor[..., j, k, None] * row for k, row in enumerate(rows))
        rows.append((right[..., j, :] - known) / factor[..., j, j, None])
    return jnp.stack(rows, axis=-2)


def invert_triangle(triangle: Array, lower: bool = False) -> Array:
    """The inverse of a triangular matrix."""
    if not is_traced(triangle):
        return np.linalg.inv(triangle)
    identity = jnp.eye(triangle.shape[-1], dtype=triangle.dtype)
    return solve_lower(triangle, identity) if lower else solve_lower(triangle.mT, identity).mT


def cholesky(matrix: Float[Array, "*batch d d"]) -> Float[Array, "*batch d d"]:
    """The lower Cholesky factor. It holds NaN if the matrix is not positive definite."""
    size = matrix.shape[-1]
    if size > _WRITTEN_OUT:
        return _in_turn(functools.partial(jax.lax.linalg.cholesky, symmetrize_input=False), matrix)
    columns: list[Array] = []
    for j in range(size):
        rest = matrix[..., j] - sum(column * column[..., j, None] for column in columns)
        columns.append(jnp.where(np.arange(size) >= j, rest / jnp.sqrt(rest[..., j, None]), 0))
    return jnp.stack(columns, axis=-1)


def inverse_cholesky(matrix: Float[Array, "*batch d d"]) -> Float[Array, "*batch d d"]:
    """The inverse of `cholesky(matrix)`. In NumPy one failure makes the whole batch NaN."""
    if is_eager():
        try:
            return np.linalg.inv(np.linalg.cholesky(matrix))
        except np.linalg.LinAlgError:
            return np.full(matrix.shape, np.nan)
    size = matrix.shape[-1]
    if size <= _WRITTEN_OUT:
        return invert_triangle(cholesky(matrix), lower=True)

    # LAPACK stores columns first, so these transposes save it from making any.
    def invert(one: jax.Array) -> Array:
        factor = jax.lax.linalg.cholesky(one.mT, symmetrize_input=False)
        identity = jnp.broadcast_to(jnp.eye(size, dtype=one.dtype), one.shape)
        return jax.lax.linalg.triangular_solve(
            factor, identity, left_side=True, lower=True, transpose_a=True
        ).mT

    return _in_turn(invert, matrix)


def eigh(matrix: Array) -> tuple[Array, Array]:
    """The eigenvalues, in no set order, and the eigenvectors of a symmetric matrix."""
    if is_eager():
        return np.linalg.eigh(matrix)
    if matrix.shape[-1] == 1:
        return matrix[..., 0], jnp.ones_like(matrix)
    if matrix.shape[-1] > 2:
        return _in_turn(functools.partial(jnp.linalg.eigh, symmetrize_input=False), matrix)
    # One Jacobi rotation.
    a, b, c = matrix[..., 0, 0], matrix[..., 1, 0], matrix[..., 1, 1]
    half = (c - a) / 2
    tangent = b / jnp.where(b == 0, 1, half + jnp.where(half < 0, -1, 1) * jnp.hypot(half, b))
    cos = jax.lax.rsqrt(1 + tangent**2)
    rotation = jnp.stack([cos, tangent * cos, -tangent * cos, cos], axis=-1).reshape(matrix.shape)
    return jnp.stack([a - tangent * b, c + tangent * b], axis=-1), rotation


def qr_triangle(columns: Float[Array, "width n"]) -> Array:
    """The R of the QR factorisation of a matrix, which is given transposed."""
    count, length = columns.shape
    if not is_traced(columns):
        return np.asarray(np.linalg.qr(columns.T, mode="r"))
    if count > _WRITTEN_OUT + 1:
        return _in_turn(functools.partial(jnp.linalg.qr, mode="r"), columns.T)
    # Modified Gram-Schmidt, whose R is as accurate as Householder's.
    peaks = jax.lax.stop_gradient(jnp.max(jnp.abs(columns), axis=1))
    rest, rows = columns / jnp.where(peaks > 0, peaks, 1)[:, None], []
    for j in range(min(count, length)):
        products = jnp.sum(rest * rest[0], axis=1)
        square = jnp.where(products[0] == 0, 1, products[0])
        rows.append(jnp.pad(products / jnp.sqrt(square), (j, 0)))
        rest = rest[1:] - (products[1:] / square)[:, None] * rest[0]
    return jnp.stack(rows) * peaks


def solve(matrix: Array, right: Array) -> Array:
    """matrix⁻¹ right, for a matrix on the right."""
    if not is_traced(matrix, right):
        return np.linalg.solve(matrix, right)
    right = jnp.broadcast_to(right, (*matrix.shape[:-1], right.shape[-1])).astype(matrix.dtype)
    return _in_turn(jnp.linalg.solve, jnp.asarray(matrix), right)


def whitened_sums(grams: Float[Array, "k p p"], sums: Float[Array, "k p _"]) -> Array:
    """From XᵀX and XᵀT, the QᵀT of an orthonormal basis Q. A dependent column adds nothing."""
    grams = grams + (1e-12 * grams + 1e-300) * np.eye(grams.shape[-1])
    if not is_traced(grams, sums):
        return np.linalg.solve(np.linalg.cholesky(grams), sums)
    return solve_lower(cholesky(grams), sums)


def left_singular(matrix: Array) -> tuple[Array, Array]:
    """The left singular vectors and the singular values."""
    return _in_turn(functools.partial(jnp.linalg.svd, full_matrices=False), matrix)[:2]


def log_determinant(matrix: Array) -> Array:
    """The logarithm of the size of the determinant."""
    return jnp.sum(jnp.log(jnp.abs(jnp.diag(qr_triangle(matrix)))))


def kept_coordinates(unwhiten: Array, chosen: Array) -> tuple[Array, Array]:
    """(unwhiten', basis) for some of the parameters: their whitened coordinates are basis · z."""
    basis, factor = _in_turn(jnp.linalg.qr, unwhiten[chosen[::-1]].T)
    return factor.T[::-1, ::-1], basis.T[::-1]
