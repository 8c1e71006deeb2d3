"""Loops and derivatives that run at once on concrete values, and are traced otherwise."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsps._backend.batching import in_threads, map_chunks
from jaxsps._backend.blas import one_blas_thread
from jaxsps._backend.devices import chunk_length
from jaxsps._backend.linalg import all_in_batch
from jaxsps._backend.precision import is_eager, is_traced
from jaxsps._backend.types import Array

_LONGEST_BATCH = 16


def loop_while(going: Callable[[Any], Any], step: Callable[[Any], Any], state: Any) -> Any:
    """`lax.while_loop`."""
    if is_traced(state):
        return jax.lax.while_loop(going, step, state)
    while going(state):
        state = step(state)
    return state


def branch(flag: Any, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
    """`lax.cond`. Under `vmap` it takes the first branch only if the whole batch does."""
    if is_traced(flag):
        return jax.lax.cond(all_in_batch(flag), if_true, if_false)
    return if_true() if flag else if_false()


def map_each(function: Callable[[Any], Any], items: Array, traced: bool) -> Any:
    """`lax.map`."""
    if traced:
        return jax.lax.map(function, items)
    return jax.tree.map(lambda *parts: np.stack(parts), *map(function, items))


def map_batches(function: Callable[[Array], Array], items: np.ndarray, bytes_each: int) -> Array:
    """A batched function of many items, a few at a time. On the host the cores share them."""
    length = min(chunk_length(bytes_each), _LONGEST_BATCH)
    if not is_eager():
        return map_chunks(function, jnp.asarray(items), length)
    batches = np.resize(items, (-(-len(items) // length), length))
    first = function(batches[0])
    with one_blas_thread():
        return np.concatenate([first, *in_threads(function, zip(batches[1:]))])[: len(items)]


def jacobian(function: Callable[[Any], Array], point: Array, steps: Any, traced: bool) -> Array:
    """By autodiff if traced. On the host, by central differences with these steps."""
    if traced:
        return jax.jacfwd(function)(point)
    moves = np.diag(steps * np.ones(len(point)))
    slopes = [
        (function(point + move) - function(point - move)) / (2 * move.sum()) for move in moves
    ]
    return np.stack(slopes, axis=-1)
