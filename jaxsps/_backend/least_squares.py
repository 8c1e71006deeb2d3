"""Least squares through a triangular factor: one routine for the host, and one for the device."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxsps._backend.devices import chunk_length
from jaxsps._backend.linalg import invert_triangle, qr_triangle, safe_norm
from jaxsps._backend.precision import is_traced, namespace
from jaxsps._backend.types import Array, Count

# window(start, count) gives that many rows of a table, transposed: shape (columns, count).
Window = Callable[[Any, int], Array]

_LEAST_PIVOT = 1e-4  # Above this, a Cholesky factor keeps half of float64's digits.


def fold_rows(
    step: Callable[[Any, Array, Any], Any], total: Any, window: Window, n: int, length: int
) -> Any:
    """In a kernel: fold `step(total, rows, start)` over chunks. Rows seen before come as zeros."""
    chunks = -(-n // length)
    length = -(-n // chunks)
    if chunks == 1:
        return step(total, window(0, n), 0)

    def advance(index: Count, total: Any) -> Any:
        start = jnp.minimum(index * length, n - length)
        fresh = start + jnp.arange(length) >= index * length
        return step(total, jnp.where(fresh, window(start, length), 0), start)

    return jax.lax.fori_loop(0, chunks, advance, total)


def streamed_factor(window: Window, n: int, columns: int) -> Float[Array, "width width"]:
    """In a kernel: the R of a table's QR factorisation, without its Q."""

    def absorb(factor: Array, rows: Array, _: Any) -> Array:
        return qr_triangle(jnp.concatenate([factor.T, rows], axis=1))

    # A narrow table goes in pieces too small to wake BLAS's threads, which would fight XLA's.
    length = chunk_length(512 * columns, least=columns * (16 if columns <= 32 else 128))
    return fold_rows(absorb, jnp.zeros((columns, columns)), window, n, length)


def _host_factor(table: np.ndarray) -> np.ndarray:
    """By Cholesky, which is ten times faster, unless the columns are close to dependent."""
    with np.errstate(all="ignore"), contextlib.suppress(np.linalg.LinAlgError):
        gram = table.T @ table
        norms = np.sqrt(np.diag(gram))
        factor = np.linalg.cholesky(gram / norms / norms[:, None], upper=True)
        if np.all(np.diag(factor) > _LEAST_PIVOT):
            return factor * norms
    factor = np.asarray(np.linalg.qr(table, mode="r"))
    return np.pad(factor, ((0, table.shape[1] - len(factor)), (0, 0)))


def triangular_factor(table: Float[Array, "n width"]) -> Float[Array, "width width"]:
    """The upper triangular R with RᵀR = tableᵀ table."""
    if not is_traced(table):
        return _host_factor(np.asarray(table))
    window = functools.partial(jax.lax.dynamic_slice_in_dim, table.T, axis=1)
    return streamed_factor(window, *table.shape)


def least_squares(
    columns: Float[Array, "n d"], targets: Float[Array, "n ..."], ridge: Any = 1e-26
) -> Array:
    """The coefficients of one target or several. It never fails on dependent columns.

    Args:
        ridge: added to the diagonal of the Gram matrix, with the columns scaled to norm 1.
    """
    xp, d = namespace(columns, targets, ridge), columns.shape[1]
    factor = triangular_factor(xp.column_stack([columns, targets]))[:d]
    norms = safe_norm(factor[:, :d]) if d else np.ones(0)
    norms = xp.where(norms > 0, norms, 1)
    scaled = xp.hstack([factor[:, :d] / norms, factor[:, d:]])
    damped = triangular_factor(xp.vstack([scaled, ridge**0.5 * np.eye(*factor.shape)]))[:d]
    inverse = invert_triangle(damped[:, :d]) if xp is jnp else np.linalg.inv(damped[:, :d])
    return (inverse @ damped[:, d:] / norms[:, None]).reshape(d, *targets.shape[1:])
