"""The signed sums of a long, narrow table on the CPU, with a sixth of a matrix product's additions.

The signs of six perturbations at a row are the bits of one number, and the row is added to the
tally with that number. Each perturbation's sum is then a signed sum of 64 tallies. XLA keeps such
additions on one core, so the host's threads take a share of the rows each.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxsps._backend.batching import WORKERS, in_threads
from jaxsps._backend.devices import on_cpu
from jaxsps._backend.kernels import kernel
from jaxsps._backend.least_squares import Window, fold_rows
from jaxsps._backend.precision import is_eager
from jaxsps._backend.signs import SignSource
from jaxsps._backend.types import Array

_BITS = 6
_WORD = 64
_ROWS_IN_CACHE = 512
_SHARES = 1 << WORKERS.bit_length() - 1  # A power of two divides each padded length.
_SHORTEST_SHARE = 2**13  # With fewer rows, a thread's tallies cost more than they save.
_WIDEST = 48  # Past this width, a matrix product makes better use of the cache.
_MOST_ENTRIES = 2**20  # A thread's tallies take 46 bytes for each entry of the m Gram matrices.


def suits_tallies(source: SignSource, width: int) -> bool:
    """Whether tallies are the quickest way to sum a table of this width."""
    share, left_over = divmod(source.size, _SHARES)
    long = share >= _SHORTEST_SHARE and not left_over
    narrow = width <= _WIDEST and source.m * width**2 <= _MOST_ENTRIES
    return long and narrow and source.given is None and is_eager() and on_cpu()


@kernel("first", "second", thorough=True)
def _sums_of_share(
    window: Window, source: SignSource, share: Any, first: tuple[int, ...], second: tuple[int, ...]
) -> Float[Array, "m pairs"]:
    size, bit = source.size // _SHARES, np.arange(source.m) % _WORD % _BITS
    # Each perturbation is a bit of a field, and each field is a part of a random word.
    field, (word, shift) = np.cumsum(bit == 0) - 1, np.divmod(np.flatnonzero(bit == 0), _WORD)
    # A whole number of vectors a row makes the additions a tenth faster.
    left, right = (np.pad(columns, (0, -len(columns) % 4)) for columns in (first, second))

    def own_window(start: Any, count: int) -> Array:
        return window(share * size + start, count)

    def add_rows(tallies: jax.Array, rows: Array, start: Array) -> Array:
        products = rows.T[:, left] * rows.T[:, right]
        flips = source.flips(share * size + start + jnp.arange(len(products)))
        numbers = (flips[word] >> shift.astype(np.uint64)[:, None]).astype(jnp.int32) & 2**_BITS - 1
        places = numbers + (np.arange(len(word), dtype=np.int32) << _BITS)[:, None]

        # One field at a time keeps its tallies in the nearest cache.
        def add(total: jax.Array, at: Array) -> tuple[jax.Array, None]:
            chosen = total.at[at]
            return chosen.add(products, mode="promise_in_bounds", wrap_negative_indices=False), None

        return jax.lax.scan(add, tallies, places)[0]

    empty = jnp.zeros((len(word) << _BITS, len(left)))
    tallies = fold_rows(add_rows, empty, own_window, size, _ROWS_IN_CACHE)
    signs = 1.0 - 2 * (np.arange(2**_BITS) >> np.arange(_BITS)[:, None] & 1)
    return (signs @ tallies.reshape(len(word), 2**_BITS, -1))[field, bit, : len(first)]


def tallied_sums(
    window: Window, source: SignSource, first: Array, second: Array
) -> Float[Array, "pairs m"]:
    """On the host: Σₜ sign · (column `first`) · (column `second`). The window must be a pytree."""
    placed, pairs = jax.device_put(window), (tuple(first.tolist()), tuple(second.tolist()))
    calls = ((placed, source, share, *pairs) for share in range(_SHARES))
    return np.sum(list(in_threads(_sums_of_share, calls)), axis=0).T
