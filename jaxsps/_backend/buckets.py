"""The signed Gram matrices of a wide table, for a fraction of one matrix product each.

Rows that have the same signs in k perturbations share a bucket, and the buckets' Gram matrices
serve all k. Only the difference between a bucket A and its opposite B is needed, and
AᵀA − BᵀB is the symmetric part of (A + B)ᵀ(A − B), which halves the work again.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsps._backend.batching import map_chunks
from jaxsps._backend.devices import chunk_length
from jaxsps._backend.types import Array

_MOST_SHARED = 8
_BUCKET_COST = 60  # Storing and combining a bucket's matrix costs as much as this many rows.


def _capacity(rows: int, shared: int) -> int:
    """The rows of a bucket taken at once. Few buckets hold more, and those get another round."""
    mean = rows / 2**shared
    return min(math.ceil(mean + 2.5 * math.sqrt(mean)), rows)


def group_size(rows: int) -> int:
    """How many perturbations should share their buckets."""
    return min(
        range(1, _MOST_SHARED + 1),
        key=lambda k: 2**k * (_capacity(rows, k) + _BUCKET_COST) / k,
    )


def signed_grams(table: Array, signs: Array) -> Array:
    """tableᵀ diag(signs) table for a table (rows, width) and each row of signs (k, rows)."""
    (rows, width), shared = table.shape, len(signs)
    capacity, bits = _capacity(rows, shared), np.arange(shared, dtype=np.int32)[:, None]
    codes = jnp.sum((signs < 0).astype(jnp.int32) << bits, axis=0, dtype=jnp.int32)
    keys = jnp.sort(codes * rows + jnp.arange(rows, dtype=jnp.int32), stable=False)
    edges = jnp.searchsorted(keys, np.arange(2**shared + 1, dtype=np.int32) * rows)
    order, with_zero_row = keys % rows, jnp.pad(table, ((0, 1), (0, 0)))

    def members(code: Array, turn: Array) -> Array:
        places = edges[code] + turn * capacity + jnp.arange(capacity)
        chosen = jnp.where(places < edges[code + 1], order.at[places].get(mode="clip"), rows)
        return with_zero_row.at[chosen].get(mode="promise_in_bounds", wrap_negative_indices=False)

    def difference(code: Array) -> Array:
        opposite, sizes = 2**shared - 1 - code, jnp.diff(edges)

        def product(turn: Any) -> Array:
            one, other = members(code, turn), members(opposite, turn)
            return jnp.einsum("tj,tk->jk", one + other, one - other)

        turns = -(-jnp.maximum(sizes[code], sizes[opposite]) // capacity)
        return jax.lax.fori_loop(1, turns, lambda turn, total: total + product(turn), product(0))

    half = np.arange(2 ** (shared - 1))
    parts = map_chunks(jax.vmap(difference), jnp.asarray(half), chunk_length(64 * capacity * width))
    sums = jnp.tensordot(0.5 - (half >> bits & 1), parts, 1)
    return sums + sums.mT
