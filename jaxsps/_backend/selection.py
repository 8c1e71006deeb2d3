"""Maxima, orders and running sums, along axis 0. They serve upper bounds, so a NaN counts as +inf.

On the CPU, `jnp.max` of a large array can drop a NaN, or even give −inf.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxsps._backend.devices import on_cpu
from jaxsps._backend.precision import is_traced, namespace
from jaxsps._backend.types import Array, Count

_TOP = 5
_MOST_ROWS_PASSED = 250
_LEAST_INT = np.iinfo(np.int64).min


def _upward(values: Array) -> Array:
    xp = namespace(values)
    return xp.where(xp.isnan(values), np.inf, values)


def largest(values: Array) -> Array:
    """The largest value."""
    return jnp.max(_upward(values), axis=0)


class _Round(NamedTuple):
    """`found` is the answer in the columns that are `done`, and elsewhere lies above it."""

    found: Array
    done: Array


def _by_running_top(values: Array, q: Count) -> Array:
    """Each pass keeps the few largest values below what the pass before it reached."""

    def one_pass(state: _Round) -> _Round:
        def insert(seen: tuple[list[Array], Array], row: Array) -> tuple[Any, None]:
            (top, passed), above = seen, row >= state.found
            row = jnp.where(above, -jnp.inf, row)
            offers = [row, *(jnp.where(kept < row, kept, row) for kept in top[:-1])]
            return ([jnp.where(a > b, a, b) for a, b in zip(top, offers)], passed + above), None

        none: Any = [jnp.full_like(values[0], -jnp.inf)] * _TOP, jnp.zeros_like(values[0])
        top, passed = jax.lax.scan(insert, none, values, unroll=9 if values[0].size > 1000 else 1)[
            0
        ]
        found = state.found
        for place, value in enumerate(top):
            found = jnp.where((q - passed > place) & ~state.done, value, found)
        return _Round(found, state.done | (q - passed <= _TOP))

    start = _Round(jnp.full_like(values[0], jnp.nan), jnp.zeros(values.shape[1:], bool))
    return jax.lax.while_loop(lambda state: ~jnp.all(state.done), one_pass, start).found


def _flipped(bits: Array) -> Array:
    """The bits of floats to ints in the same order, or back."""
    return jnp.where(bits < 0, ~bits ^ _LEAST_INT, bits)


def _keys(values: Array) -> Array:
    return _flipped(jax.lax.bitcast_convert_type(jax.lax.stop_gradient(values), jnp.int64))


def _by_bisection(values: Array, q: Count) -> Array:
    """Fix the answer's 64 bits one at a time, which unlike a sort is linear in the rows."""
    keys = _keys(values)

    def refine(done: Array, found: Array) -> Array:
        trial = found + (jnp.int64(1) << (63 - done))
        return jnp.where(jnp.sum(keys >= trial, axis=0, dtype=jnp.int32) >= q, trial, found)

    found = jax.lax.fori_loop(0, 64, refine, jnp.full_like(keys[0], _LEAST_INT))
    return jax.lax.bitcast_convert_type(_flipped(found), values.dtype)


def qth_largest(values: Float[Array, "m ..."], q: Any) -> Array:
    """The q-th largest value. q may be traced."""
    if is_traced(values, q):
        return _traced_qth(values, q)
    return np.partition(_upward(values), -q, axis=0)[-q]


@jax.custom_jvp
def _traced_qth(values: Array, q: Any) -> Array:
    if not on_cpu():
        return jnp.sort(_upward(values), axis=0, stable=False)[len(values) - q]
    select = _by_running_top if len(values) <= _MOST_ROWS_PASSED else _by_bisection
    return select(_upward(values), jnp.asarray(q))


@_traced_qth.defjvp
def _tangent_of_chosen(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    found = _traced_qth(*primals)
    chosen = jnp.argmax(_upward(primals[0]) == found, axis=0, keepdims=True)
    return found, jnp.take_along_axis(tangents[0], chosen, axis=0)[0]


@jax.custom_jvp
def sort_flagged(values: Array, flags: Array) -> tuple[Array, Array]:
    """Sort values with a flag each. The flag rides in the last bit, which makes it 4× as fast."""
    keys = jnp.sort(_keys(_upward(values)) & ~1 | flags, axis=0, stable=False)
    return jax.lax.bitcast_convert_type(_flipped(keys) & ~1, values.dtype), keys & 1 == 1


sort_flagged.defjvp(
    lambda primals, tangents: jax.jvp(lambda *x: jax.lax.sort(x, 0), primals, tangents)
)


def running_sums(first: Array, changes: Array) -> Array:
    """`first` plus the changes so far, at each row."""
    if not on_cpu():
        return first + jnp.cumsum(changes.T, axis=-1, dtype=changes.dtype).T
    # On the CPU a loop over rows is several times faster than cumsum.
    return jax.lax.scan(lambda total, change: (total + change,) * 2, first, changes)[1]


def count_and_ends(marked: Callable[[Array, Array], Array], rows: Array) -> Array:
    """In each column: how many rows are `marked(row, index)`, the first of them, and the last."""
    xp, indices = namespace(rows), np.arange(len(rows), dtype=np.int16)
    if xp is np or not on_cpu():
        here = marked(rows, indices[:, None])
        ends = xp.argmax(here, axis=0), len(rows) - 1 - xp.argmax(here[::-1], axis=0)
        return xp.stack([xp.sum(here, axis=0), *ends]).astype(np.int16)

    def visit(seen: tuple, row: tuple) -> tuple[tuple, None]:
        (count, first, last), index, here = seen, row[1], marked(*row)
        first = jnp.where(count == 0, index, first)
        return (count + here.astype(count.dtype), first, jnp.where(here, index, last)), None

    none = jnp.zeros(rows.shape[1:], jnp.int16)
    return jnp.stack(jax.lax.scan(visit, (none, none, none), (rows, indices))[0])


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
