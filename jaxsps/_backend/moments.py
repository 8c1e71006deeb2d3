"""The two passes over the data behind a quadric region. Both stream over the rows."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from jaxsps._backend.batching import map_chunks
from jaxsps._backend.buckets import group_size, signed_grams
from jaxsps._backend.devices import chunk_length
from jaxsps._backend.linalg import qr_triangle
from jaxsps._backend.types import Array
from jaxsps.perturbations import Source

# window(start, count) gives that many rows of a table, transposed: shape (columns, count).
Window = Callable[[Array, int], Array]

_SHORTEST_SUMMED_BLOCK = 5
_NARROWEST_BUCKETED = 72  # Below this width, sorting the rows costs more than it saves.
_BUCKETED_BYTES = 2**26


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


def _columns(table: Array, right: np.ndarray) -> Array:
    """table[..., right], for a range and then the last, by slices."""
    return jnp.concatenate([table[..., right[0] : right[-2] + 1], table[..., -1:]], axis=-1)


def _permuted_moments(window: Window, source: Source, left: np.ndarray, right: np.ndarray) -> Array:
    table = window(0, source.rows)
    fixed, moving = table[left], table[right].T

    def moment(which: Array) -> Array:
        order = source.permutation(which)
        return fixed @ moving.at[order].get(mode="promise_in_bounds", wrap_negative_indices=False)

    return map_chunks(jax.vmap(moment), jnp.arange(source.m), chunk_length(8 * moving.size))


def _paired_moments(window: Window, source: Source, left: np.ndarray, right: np.ndarray) -> Array:
    """All m sums as one matrix product, in which each symmetric pair of columns enters once."""
    width = right[-1] + 1
    codes = np.minimum.outer(left, right) * width + np.maximum.outer(left, right)
    pairs, position = np.unique(codes, return_inverse=True)

    def add(total: Array, rows: Array, start: Array) -> Array:
        products = rows[pairs // width] * rows[pairs % width]
        return total + products @ source.signs(start + jnp.arange(rows.shape[1]))

    length = chunk_length(4 * (len(pairs) + source.m), least=128)
    sums = _fold_rows(add, jnp.zeros((len(pairs), source.m)), window, source.rows, length)
    return jnp.moveaxis(sums[position.reshape(codes.shape)], -1, 0)


def _blocked_moments(window: Window, source: Source, left: np.ndarray, right: np.ndarray) -> Array:
    """Each block is summed once, and only then meets its m signs."""
    block, width = source.block, int(right[-1] + 1)

    def add(total: Array, rows: Array, start: Array) -> Array:
        count = (rows.shape[1] + block - 2) // block + 1
        aligned = jax.lax.dynamic_update_slice_in_dim(
            jnp.zeros((count * block, width)), rows.T, start % block, 0
        ).reshape(count, block, width)
        sums = jnp.einsum("btj,btk->bjk", aligned[..., : len(left)], _columns(aligned, right))
        signs = source.signs((start // block + jnp.arange(count)) * block)
        return total + jnp.tensordot(signs, sums, (0, 0))

    length = block * chunk_length(16 * (width * (width + block) + source.m), least=32)
    zeros = jnp.zeros((source.m, len(left), len(right)))
    return _fold_rows(add, zeros, window, source.rows, length)


def _bucketed_moments(window: Window, source: Source, left: np.ndarray, right: np.ndarray) -> Array:
    length = min(source.rows, max(_BUCKETED_BYTES // (8 * int(right[-1] + 1)), 2**15))
    shared = group_size(length)
    groups = -(-source.m // shared)

    def add(total: Array, rows: Array, start: Array) -> Array:
        table = rows.T

        def add_group(group: Array, total: Array) -> Array:
            which = group * shared + jnp.arange(shared)
            signs = jax.vmap(source.signs_of, (0, None))(which, start + jnp.arange(len(table)))
            grams = signed_grams(table, signs)[:, : len(left)]
            own = _columns(grams, right)
            return jax.lax.dynamic_update_index_in_dim(total, total[group] + own, group, 0)

        return jax.lax.fori_loop(0, groups, add_group, total)

    shape = (len(left), len(right))
    sums = _fold_rows(add, jnp.zeros((groups, shared, *shape)), window, source.rows, length)
    return sums.reshape(-1, *shape)[: source.m]


def perturbed_moments(window: Window, source: Source, tested: int, own: slice, width: int) -> Array:
    """Σₜ (the first `tested` columns) ⊗ (the `own` columns and the last, perturbed), m times."""
    left, right = np.arange(tested), np.append(np.arange(own.start, own.stop), width - 1)
    if source.permutes:
        return _permuted_moments(window, source, left, right)
    if source.block >= _SHORTEST_SUMMED_BLOCK:
        return _blocked_moments(window, source, left, right)
    wide = len(right) >= _NARROWEST_BUCKETED
    return (_bucketed_moments if wide else _paired_moments)(window, source, left, right)
