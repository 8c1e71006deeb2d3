"""The two passes over the data behind a quadric region. Both stream over the rows."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from jaxsps.perturbations import Source
from jaxsps.runtime.chunks import map_chunks
from jaxsps.runtime.devices import chunk_length
from jaxsps.runtime.linalg import qr_triangle
from jaxsps.runtime.pytree import Array

# window(start, count) gives that many rows of a table, transposed: shape (columns, count).
Window = Callable[[Array, int], Array]

# Past this, a chunk of pairwise products outgrows the cache, and one product a perturbation wins.
_MOST_PAIRS = 50_000


def _fold_rows(
    step: Callable[[Array, Array, Array], Array], total: Array, window: Window, n: int, length: int
) -> Array:
    """Fold `step(total, rows, start)` over chunks. Rows seen before come as zeros."""
    chunks = -(-n // length)
    length = -(-n // chunks)
    if chunks == 1:
        return step(total, window(0, n), 0)

    def advance(index: Array, total: Array) -> Array:
        start = jnp.minimum(index * length, n - length)
        fresh = start + jnp.arange(length) >= index * length
        return step(total, jnp.where(fresh, window(start, length), 0), start)

    return jax.lax.fori_loop(0, chunks, advance, total)


def triangle(window: Window, n: int, columns: int) -> Array:
    """The R of the table's QR factorisation, without its Q."""

    def absorb(factor: Array, rows: Array, _: Array) -> Array:
        return qr_triangle(jnp.concatenate([factor.T, rows], axis=1))

    # A narrow table goes in pieces too small to wake BLAS's threads, which would fight XLA's.
    length = chunk_length(512 * columns, least=columns * (16 if columns <= 32 else 128))
    return _fold_rows(absorb, jnp.zeros((columns, columns)), window, n, length)


def perturbed_moments(window: Window, source: Source, left: np.ndarray, right: np.ndarray) -> Array:
    """Σₜ table[t, left] ⊗ (perturbed table)[t, right], shape (m, len(left), len(right))."""
    n, m = source.rows, source.m
    if source.permutes or len(left) * len(right) > 2 * _MOST_PAIRS:
        table = window(0, n)
        fixed, moving = table[left], table[right].T

        def moment(which: Array) -> Array:
            return fixed @ source.apply(source.one(which), moving)

        return map_chunks(jax.vmap(moment), jnp.arange(m), chunk_length(8 * moving.size))

    # With signs, all m sums are one matrix product, and each symmetric pair is needed only once.
    width = max(*left, *right) + 1
    codes = np.minimum.outer(left, right) * width + np.maximum.outer(left, right)
    pairs, position = np.unique(codes, return_inverse=True)

    def add(total: Array, rows: Array, start: Array) -> Array:
        products = rows[pairs // width] * rows[pairs % width]
        return total + products @ source.signs(start, rows.shape[1]).T

    length = chunk_length(16 * (len(pairs) + m), least=128)
    sums = _fold_rows(add, jnp.zeros((len(pairs), m)), window, n, length)
    return sums.T[:, position.reshape(codes.shape)]
