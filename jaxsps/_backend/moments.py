"""The m perturbed Gram matrices behind a quadric region. Each way of summing streams the rows."""

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxsps._backend.batching import map_chunks
from jaxsps._backend.buckets import group_size, signed_grams
from jaxsps._backend.devices import chunk_length, on_cpu
from jaxsps._backend.least_squares import Window, fold_rows, map_pieces
from jaxsps._backend.precision import is_eager, namespace
from jaxsps._backend.signs import SignSource
from jaxsps._backend.tallies import suits_tallies, tallied_sums
from jaxsps._backend.types import Array

_SHORTEST_SUMMED_BLOCK = 5
_NARROWEST_BUCKETED = 72  # Below this width, sorting the rows costs more than it saves.
_NARROWEST_BUCKETED_ON_GPU = 256
_BUCKETED_BYTES = 2**26

Pairs: TypeAlias = tuple[Array, Array]
Moments: TypeAlias = Float[Array, "m left right"]


def _columns(table: Array, right: np.ndarray) -> Array:
    """table[..., right], for a range and then the last, by slices."""
    return jnp.concatenate([table[..., right[0] : right[-2] + 1], table[..., -1:]], axis=-1)


def permuted_moments(
    table: Array, permutation: Callable[[Array], Array], m: int, left: np.ndarray, right: np.ndarray
) -> Moments:
    """Σₜ (the `left` columns) ⊗ (the `right` columns, permuted), for a table given transposed."""
    fixed, moving = table[left], jnp.asarray(table[right].T)

    def moment(which: Array) -> Array:
        chosen = moving.at[permutation(which)]
        return fixed @ chosen.get(mode="promise_in_bounds", wrap_negative_indices=False)

    return map_chunks(jax.vmap(moment), jnp.arange(m), chunk_length(8 * moving.size))


def _column_pairs(left: np.ndarray, right: np.ndarray) -> tuple[Pairs, np.ndarray]:
    """The distinct pairs of a left and a right column, and where each such pair is among them."""
    width = right[-1] + 1
    codes = np.minimum.outer(left, right) * width + np.maximum.outer(left, right)
    pairs, position = np.unique(codes, return_inverse=True)
    return np.divmod(pairs, width), position.reshape(codes.shape)


def _paired_sums(pairs: Pairs, source: SignSource, rows: Array, start: Any) -> Array:
    """All m sums of some rows as one matrix product."""
    signs = source.signs(start + namespace(rows).arange(rows.shape[1]))
    products = rows[pairs[0]]
    products *= rows[pairs[1]]
    return products @ signs


def is_tallied(source: SignSource, width: int) -> bool:
    """Whether a table of this width is summed through tallies, by the host's threads."""
    return source.block < _SHORTEST_SUMMED_BLOCK and suits_tallies(source, width)


def _paired_moments(
    window: Window, source: SignSource, left: np.ndarray, right: np.ndarray
) -> Array:
    """From the products of the columns, in which each symmetric pair enters once."""
    (pairs, position), width = _column_pairs(left, right), int(right[-1] + 1)
    sums_of = functools.partial(_paired_sums, pairs, source)
    length = chunk_length(4 * (len(pairs[0]) + source.m), least=256)
    sums: Any

    def add(total: Array, rows: Array, start: Array) -> Array:
        return total + sums_of(rows, start)

    if not is_eager():
        sums = fold_rows(add, jnp.zeros((len(pairs[0]), source.m)), window, source.size, length)
    elif is_tallied(source, width) and not source.suits_numpy(width):
        sums = tallied_sums(window, source, *pairs)
    else:
        sums = sum(map_pieces(sums_of, window, int(source.count), length))
    return namespace(sums).moveaxis(sums[position], -1, 0)


def _blocked_moments(
    window: Window, source: SignSource, left: np.ndarray, right: np.ndarray
) -> Array:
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
    return fold_rows(add, zeros, window, source.size, length)


def _bucketed_moments(
    window: Window, source: SignSource, left: np.ndarray, right: np.ndarray
) -> Array:
    length = min(source.size, max(_BUCKETED_BYTES // (8 * int(right[-1] + 1)), 2**15))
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
    sums = fold_rows(add, jnp.zeros((groups, shared, *shape)), window, source.size, length)
    return sums.reshape(-1, *shape)[: source.m]


def signed_moments(
    window: Window, source: SignSource, left: np.ndarray, right: np.ndarray
) -> Moments:
    """Σₜ sign · (the `left` columns) ⊗ (the `right` ones). Both are ranges, but for the last."""
    if is_eager():
        return _paired_moments(window, source, left, right)
    if source.block >= _SHORTEST_SUMMED_BLOCK:
        return _blocked_moments(window, source, left, right)
    wide = len(right) >= (_NARROWEST_BUCKETED if on_cpu() else _NARROWEST_BUCKETED_ON_GPU)
    return (_bucketed_moments if wide else _paired_moments)(window, source, left, right)
