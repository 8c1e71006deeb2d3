"""Where lines meet a quadric set. Lines are in z, as columns: origin + t · direction."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float

from jaxsps._backend.counting import overflow_scale
from jaxsps._backend.devices import chunk_length
from jaxsps._backend.selection import running_sums, sort_flagged
from jaxsps._backend.types import Array, Theta, Thetas
from jaxsps.sets.quadric.crossings import line_crossings
from jaxsps.sets.quadric.forms import Quadrics


class Segments(NamedTuple):
    """The pieces between successive crossings, and which are inside."""

    start: Float[Array, "pieces lines"]
    stop: Float[Array, "pieces lines"]
    inside: Bool[Array, "pieces lines"]


def segments(quadrics: Quadrics, origins: Array, directions: Array) -> Segments:
    """The region on each line, exactly: it changes only where the line crosses a quadric."""
    low, high, outside = line_crossings(quadrics, origins, directions)
    ends, entering = sort_flagged(jnp.vstack([low, high]), jnp.vstack([~outside, outside]))
    changes = jnp.where(entering, 1, -1)
    far = jnp.full_like(ends[:1], jnp.inf)
    start, stop = jnp.concatenate([-far, ends]), jnp.concatenate([ends, far])
    depth = jnp.cumsum(jnp.concatenate([jnp.sum(outside, axis=0)[None], changes]), axis=0)
    return Segments(start, stop, (depth >= quadrics.q) & (start < stop))


def lines_a_chunk(quadrics: Quadrics) -> int:
    """How many lines to cut at once."""
    return chunk_length(16 * quadrics.m * (quadrics.d + 8), least=8)


def rank_dtype(m: int) -> Any:
    """The narrowest signed integer type that holds m + 1."""
    return np.min_scalar_type(-(m + 2))


def _count_below(points: Array, limits: Array) -> Array:
    """How many of the increasing points lie below each limit, by a branch-free bisection."""
    count, size = jnp.zeros(limits.shape, jnp.int32), len(points)
    while size > 0:
        step = -(-size // 2)
        probe = (
            jnp.asarray(points)
            .at[count + (step - 1)]
            .get(mode="promise_in_bounds", wrap_negative_indices=False)
        )
        count, size = jnp.where(probe < limits, count + step, count), size - step
    return count


def ranks_by_crossings(test: Quadrics, along: Theta, points: Array, bases: Thetas) -> Array:
    """On a line each Eᵢ is an interval: mark its two ends, and keep a running sum."""
    direction = test.whiten @ along
    speed = jnp.max(jnp.abs(direction))
    direction /= speed
    offsets = (bases - test.estimate) * (1 - along)
    shrink = overflow_scale(test.whiten, offsets.T)
    origins = test.whiten @ (offsets * shrink[:, None]).T
    # Measuring from the point nearest to θ̂ keeps the roots accurate for correlated columns.
    nearest = direction @ origins / (direction @ direction)
    low, high, outside = line_crossings(
        test, origins - direction[:, None] * nearest, direction[:, None]
    )
    ends = (jnp.stack([low, high]) - nearest) / (speed * shrink)
    index = _count_below(points - test.estimate @ along, ends)

    dtype, lines = rank_dtype(test.m), len(bases)
    entering = jnp.where(outside, 1, -1).astype(dtype)
    changes = jnp.zeros((len(points) + 1) * lines, dtype)
    changes = changes.at[(index * lines + jnp.arange(lines, dtype=jnp.int32)).ravel()].add(
        jnp.stack([entering, -entering]).ravel(), mode="promise_in_bounds"
    )
    first = (test.m - jnp.sum(outside, axis=0)).astype(dtype)
    return running_sums(first, changes.reshape(-1, lines)[:-1])
