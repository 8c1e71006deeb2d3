"""Loops and derivatives that run at once on concrete values, and are traced otherwise."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxsps._backend.precision import is_traced
from jaxsps._backend.types import Array


def loop_while(going: Callable[[Any], Any], step: Callable[[Any], Any], state: Any) -> Any:
    """`lax.while_loop`."""
    if is_traced(state):
        return jax.lax.while_loop(going, step, state)
    while going(state):
        state = step(state)
    return state


def map_each(function: Callable[[Any], Any], items: Array, traced: bool) -> Any:
    """`lax.map`."""
    if traced:
        return jax.lax.map(function, items)
    return jax.tree.map(lambda *parts: np.stack(parts), *map(function, items))


def jacobian(function: Callable[[Any], Array], point: Array, steps: Any, traced: bool) -> Array:
    """By autodiff if traced. On the host, by central differences with these steps."""
    if traced:
        return jax.jacfwd(function)(point)
    moves = np.diag(steps * np.ones(len(point)))
    slopes = [
        (function(point + move) - function(point - move)) / (2 * move.sum()) for move in moves
    ]
    return np.stack(slopes, axis=-1)
