"""Maxima and orders, along axis 0. They serve upper bounds, so a NaN counts as +inf.

On the CPU, `jnp.max` of a large array can drop a NaN, or even give −inf.
"""

import jax
import jax.numpy as jnp
import numpy as np

from jaxsps._backend.types import Array

_LONGEST_RUNNING_TOP = 8
_LEAST_INT = np.iinfo(np.int64).min


def _upward(values: Array) -> Array:
    return jnp.where(jnp.isnan(values), jnp.inf, values)


def largest(values: Array) -> Array:
    """The largest value."""
    return jnp.max(_upward(values), axis=0)


def _by_running_top(values: Array, q: int) -> Array:
    def insert(top: list[Array], row: Array) -> tuple[list[Array], None]:
        offers = [row, *(jnp.where(above < row, above, row) for above in top[:-1])]
        return [jnp.where(kept > offer, kept, offer) for kept, offer in zip(top, offers)], None

    lowest = jnp.full_like(values[0], -jnp.inf)
    return jax.lax.scan(insert, [lowest] * q, values, unroll=9 if lowest.size > 1000 else 1)[0][-1]


def _flipped(bits: Array) -> Array:
    """The bits of floats to ints in the same order, or back."""
    return jnp.where(bits < 0, ~bits ^ _LEAST_INT, bits)


def _keys(values: Array) -> Array:
    return _flipped(jax.lax.bitcast_convert_type(jax.lax.stop_gradient(values), jnp.int64))


def _by_bisection(values: Array, q: int) -> Array:
    """Fix the answer's 64 bits one at a time, which unlike a sort is linear in the rows."""
    keys = _keys(values)

    def refine(done: Array, found: Array) -> Array:
        trial = found + (jnp.int64(1) << (63 - done))
        return jnp.where(jnp.sum(keys >= trial, axis=0, dtype=jnp.int32) >= q, trial, found)

    found = jax.lax.fori_loop(0, 64, refine, jnp.full_like(keys[0], _LEAST_INT))
    return jnp.max(jnp.where(keys == found, values, -jnp.inf), axis=0)


def qth_largest(values: Array, q: int) -> Array:
    """The q-th largest value."""
    return (_by_running_top if q <= _LONGEST_RUNNING_TOP else _by_bisection)(_upward(values), q)


@jax.custom_jvp
def sort_flagged(values: Array, flags: Array) -> tuple[Array, Array]:
    """Sort values with a flag each. The flag rides in the last bit, which makes it 4× as fast."""
    keys = jnp.sort(_keys(_upward(values)) & ~1 | flags, axis=0, stable=False)
    return jax.lax.bitcast_convert_type(_flipped(keys) & ~1, values.dtype), keys & 1 == 1


sort_flagged.defjvp(
    lambda primals, tangents: jax.jvp(lambda *x: jax.lax.sort(x, 0), primals, tangents)
)


def sorting_order(keys: Array) -> Array:
    """`argsort` of random uint64 keys. Sorting them with their index in the low bits is faster."""
    bits = len(keys).bit_length()
    merged = jnp.sort(keys >> bits << bits | jnp.arange(len(keys), dtype=keys.dtype), stable=False)
    tied = jnp.any(merged[1:] >> bits == merged[:-1] >> bits)
    order = (merged & np.uint64(2**bits - 1)).astype(int)

    # Under vmap a cond would always run both branches, and a loop does not.
    def settle(state: tuple) -> tuple:
        return state[0][jnp.argsort(keys[state[0]])], False

    return jax.lax.while_loop(lambda state: state[1], settle, (order, tied))[0]
