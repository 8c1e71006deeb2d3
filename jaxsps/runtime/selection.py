"""The largest values along axis 0, for upper bounds: a NaN counts as +inf.

On the CPU, `jnp.max` of a large array can drop a NaN, or even give −inf.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsps.runtime.pytree import Array

_LONGEST_RUNNING_TOP = 256


def _upward(values: Array) -> Array:
    return jnp.where(jnp.isnan(values), jnp.inf, values)


def largest(values: Array) -> Array:
    """The largest value."""
    return jnp.max(_upward(values), axis=0)


def qth_largest(rows: Any, q: int, value: Callable[[Any], Array] = lambda row: row) -> Array:
    """The q-th largest `value(row)` along axis 0. For a small q, a running top q beats a sort."""
    if q > _LONGEST_RUNNING_TOP:
        return jnp.sort(jax.vmap(value)(rows), axis=0, stable=False)[-q]

    def insert(top: Array, row: Any) -> tuple[Array, None]:
        above = jnp.concatenate([jnp.full_like(top[:1], jnp.inf), top[:-1]])
        return jnp.maximum(top, jnp.minimum(above, value(row))), None

    shape = jax.eval_shape(jax.vmap(value), rows)
    lowest = jnp.full((q, *shape.shape[1:]), -jnp.inf, shape.dtype)
    return jax.lax.scan(insert, lowest, rows)[0][-1]


def sorting_order(keys: Array) -> Array:
    """`argsort` of random uint64 keys. Sorting them with their index in the low bits is faster."""
    bits = len(keys).bit_length()
    merged = jnp.sort(keys >> bits << bits | jnp.arange(len(keys), dtype=keys.dtype), stable=False)
    tied = jnp.any(merged[1:] >> bits == merged[:-1] >> bits)
    # Under vmap a cond would always run both branches, and a loop does not.
    order = (merged & np.uint64(2**bits - 1)).astype(int)
    return jax.lax.while_loop(lambda s: s[1], lambda _: (jnp.argsort(keys), False), (order, tied))[0]
