"""The signed sums of a long, narrow table on the CPU, with a sixth of a matrix product's additions.

The signs of six perturbations at a row are the bits of one number, and the row is added to the
tally with that number. Each perturbation's sum is then a signed sum of 64 tallies.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, UInt

from jaxsps._backend.types import Array

_BITS = 6
_WORD = 64


def _fields(m: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The first perturbation of each field of bits; and for each perturbation its field and bit."""
    bit = np.arange(m) % _WORD % _BITS
    return np.flatnonzero(bit == 0), np.cumsum(bit == 0) - 1, bit


def no_tallies(m: int, columns: int) -> Array:
    """Tallies that hold no rows yet."""
    return jnp.zeros((len(_fields(m)[0]) << _BITS, columns))


def add_rows(tallies: Array, rows: Float[Array, "k c"], flips: UInt[Array, "_ k"], m: int) -> Array:
    """Add rows. Bit i of a row's `flips` says whether perturbation i flips it."""
    word, shift = np.divmod(_fields(m)[0], _WORD)
    numbers = (flips[word] >> shift.astype(np.uint64)[:, None]).astype(jnp.int32) & 2**_BITS - 1
    places = numbers + (np.arange(len(word), dtype=np.int32) << _BITS)[:, None]

    # One field at a time keeps its tallies in the nearest cache.
    def add(tallies: jax.Array, at: Array) -> tuple[jax.Array, None]:
        return tallies.at[at].add(rows, mode="promise_in_bounds", wrap_negative_indices=False), None

    return jax.lax.scan(add, jnp.asarray(tallies), places)[0]


def signed_sums(tallies: Array, m: int) -> Float[Array, "m c"]:
    """Each perturbation's sum of the rows."""
    _, field, bit = _fields(m)
    signs = 1.0 - 2 * (np.arange(2**_BITS) >> np.arange(_BITS)[:, None] & 1)
    return (signs @ tallies.reshape(-1, 2**_BITS, tallies.shape[1]))[field, bit]
