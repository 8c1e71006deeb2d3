"""Least squares through a triangular factor: one routine for the host, and one for the device."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxsps._backend.batching import in_threads
from jaxsps._backend.blas import one_blas_thread
from jaxsps._backend.devices import chunk_length, on_cpu
from jaxsps._backend.linalg import invert_triangle, qr_triangle, safe_norm
from jaxsps._backend.precision import is_eager, is_traced, namespace
from jaxsps._backend.types import Array, Count

# window(start, count) gives that many rows of a table, transposed: shape (columns, count).
Window = Callable[[Any, int], Array]

_HOST_ROWS = 8192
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


def map_pieces(
    function: Callable[[Array, int], Any], window: Window, n: int, length: int
) -> Iterator[Any]:
    """On the host: `function(rows, start)` for each piece of a table. The cores share them."""

    def apply(start: int) -> Any:
        return function(window(start, min(length, n - start)), start)

    if n <= 2 * length:
        yield from map(apply, range(0, n, length))
        return
    with one_blas_thread():
        yield from in_threads(apply, zip(range(0, n, length)))


def streamed_factor(window: Window, n: int, columns: int) -> Float[Array, "width width"]:
    """The R of a table's QR factorisation, without its Q."""
    if is_eager():
        pieces = map_pieces(lambda rows, _: qr_triangle(rows), window, n, _HOST_ROWS)
        return qr_triangle(np.vstack([*pieces, np.zeros((columns, columns))]).T)

    def absorb(factor: Array, rows: Array, _: Any) -> Array:
        return qr_triangle(jnp.concatenate([factor.T, rows], axis=1))

    # A narrow table goes in pieces too small to wake BLAS's threads, which would fight XLA's.
    length = chunk_length(
        (512 if on_cpu() else 8) * columns, least=columns * (16 if columns <= 32 else 128)
    )
    return fold_rows(absorb, jnp.zeros((columns, columns)), window, n, length)


def _host_factor(table: np.ndarray, rows: int) -> np.ndarray:
    """By Cholesky, which is ten times faster, unless the columns are close to dependent."""
    with np.errstate(all="ignore"), contextlib.suppress(np.linalg.LinAlgError):
        gram = table[:, :rows].T @ table
        norms = np.sqrt(np.diag(gram))
        lower = np.linalg.cholesky(gram[:, :rows] / norms / norms[:, None])
        if (
            np.all(np.diag(lower) > _LEAST_PIVOT)
            and np.isfinite(gram).all()
            and norms.min() > 1e-140
        ):
            rest = np.linalg.solve(lower, gram[:, rows:] / norms[:, None])
            return np.hstack([lower.T * norms, rest])
    factor = np.asarray(qr_triangle(table.T))
    return np.vstack([factor, np.zeros((table.shape[1] - len(factor), table.shape[1]))])


def triangular_factor(table: Float[Array, "n width"], rows: int | None = None) -> Array:
    """The upper triangular R with RᵀR = tableᵀ table, or at least its first `rows` rows."""
    if not is_traced(table):
        return _host_factor(np.asarray(table), rows or table.shape[1])
    window = functools.partial(jax.lax.dynamic_slice_in_dim, table.T, axis=1)
    return streamed_factor(window, *table.shape)


def _damped(factor: Array, d: int, ridge: Any) -> tuple[Array, Array]:
    """From a factor's first d rows: the inverse of its damped triangle, and the rest of them."""
    xp, norms = namespace(factor, ridge), safe_norm(factor[:, :d])
    norms = xp.where(norms > 0, norms, 1)
    scaled = xp.hstack([factor[:, :d] / norms, factor[:, d:]])
    damped = qr_triangle(xp.vstack([scaled, ridge**0.5 * np.eye(*factor.shape)]).T)[:d]
    return invert_triangle(damped[:, :d]) / norms[:, None], damped[:, d:]


def least_squares(
    columns: Float[Array, "n d"], targets: Float[Array, "n ..."], ridge: Any = 1e-26
) -> Array:
    """The coefficients of one target or several. It never fails on dependent columns.

    Args:
        ridge: added to the diagonal of the Gram matrix, with the columns scaled to norm 1.
    """
    d, table = columns.shape[1], namespace(columns, targets).column_stack([columns, targets])
    inverse, sums = _damped(triangular_factor(table, d)[:d], d, ridge)
    return (inverse @ sums).reshape(d, *targets.shape[1:])


def orthonormalised(columns: Float[Array, "n d"]) -> Any:
    """An orthonormal basis of the columns. A dependent column gives one that is nearly zero."""
    return columns @ _damped(triangular_factor(columns), columns.shape[1], 1e-22)[0]
