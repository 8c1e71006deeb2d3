"""A grid as tiles: a stretch of one axis, times a batch of lines along that axis."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsps._backend.batching import pad_rows, padded_length, stream
from jaxsps._backend.checks import InputError, finite_array
from jaxsps._backend.devices import chunk_length
from jaxsps._backend.precision import is_traced, namespace
from jaxsps._backend.pytree import pytree
from jaxsps._backend.types import Array
from jaxsps.queries.rank import ranks_of
from jaxsps.sets.base import RankTest
from jaxsps.sets.quadric.crossings import line_crossings
from jaxsps.sets.quadric.forms import Quadrics

_LONGEST_STRETCH = 4096
_SHORTEST_LINE = 16  # Below this, ranking each point costs less than finding the roots.


@pytree
class Stretch:
    """Points along one axis, whose unit vector is `along`. After `count` they are padding."""

    test: RankTest
    along: Array
    points: Array
    count: Array


def rank_dtype(m: int) -> Any:
    """The narrowest signed integer type that holds m + 1."""
    return np.min_scalar_type(-(m + 2))


def _count_below(points: Array, limits: Array) -> Array:
    """How many of the increasing points lie below each limit, by a branch-free bisection."""
    count, size = jnp.zeros(limits.shape, jnp.int32), len(points)
    while size > 0:
        step = -(-size // 2)
        probe = points.at[count + (step - 1)].get(
            mode="promise_in_bounds", wrap_negative_indices=False
        )
        count, size = jnp.where(probe < limits, count + step, count), size - step
    return count


def _ranks_by_lines(test: Quadrics, along: Array, points: Array, bases: Array) -> Array:
    """On a line each Eᵢ is an interval: mark its two ends, and keep a running sum."""
    direction = test.whiten @ along
    speed = jnp.max(jnp.abs(direction))
    direction /= speed
    offsets = (bases - test.estimate) * (1 - along)
    shrink = test.shrinkage(offsets.T)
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

    def accumulate(ranks: Array, change: Array) -> tuple[Array, Array]:
        return ranks + change, ranks + change

    first = (test.m - jnp.sum(outside, axis=0)).astype(dtype)
    return jax.lax.scan(accumulate, first, changes.reshape(-1, lines)[:-1])[1]


def tile_ranks(stretch: Stretch, bases: Array) -> Array:
    """The ranks on the lines through `bases` (lines, d), as shape (points, lines)."""
    test, along, points = stretch.test, stretch.along, stretch.points
    if isinstance(test, Quadrics) and len(points) >= _SHORTEST_LINE:
        return _ranks_by_lines(test, along, points, bases)
    thetas = jnp.where(along > 0, points[:, None, None], bases)
    return ranks_of(test, thetas).astype(rank_dtype(test.m))


def read_axes(axes: Any, d: int) -> list[Array]:
    """d finite, increasing axes. A single number is an axis of one point."""
    if not hasattr(axes, "__len__") or len(axes) != d:
        given = len(axes) if hasattr(axes, "__len__") else 1
        raise InputError(
            f"axes must be a list of {d} arrays, one for each parameter, not of {given}."
        )
    checked = []
    for number, values in enumerate(axes):
        axis = finite_array(f"axes[{number}]", values)
        if axis.ndim > 1 or axis.size == 0:
            raise InputError(f"axes[{number}] has shape {axis.shape}: it must be a list of values.")
        axis = axis.reshape(-1)
        if not is_traced(axis) and (falls := np.diff(axis) < 0).any():
            raise InputError(f"axes[{number}] falls after entry {np.argmax(falls)}: sort it.")
        checked.append(axis)
    return checked


@dataclasses.dataclass(frozen=True)
class Tiling:
    """A grid seen as lines along axis `line`, numbered in C order over the other axes."""

    test: RankTest
    axes: Sequence[Array]
    line: int

    @property
    def across(self) -> tuple[int, ...]:
        """The shape of the grid, with 1 for the axis along the lines."""
        return tuple(1 if j == self.line else len(axis) for j, axis in enumerate(self.axes))

    @property
    def lines(self) -> int:
        """The number of lines."""
        return math.prod(self.across)

    def bases(self, numbers: Array) -> Array:
        """A point on each of the numbered lines."""
        xp = namespace(self.axes, numbers)
        indices = xp.unravel_index(numbers, self.across)
        return xp.stack([xp.asarray(axis)[index] for axis, index in zip(self.axes, indices)], 1)

    def stretch(self, points: Array, length: int) -> Stretch:
        """These points of every line, padded to `length`."""
        along = (np.arange(self.test.d) == self.line).astype(float)
        return Stretch(self.test, along, pad_rows(points, length), np.int32(len(points)))

    def lines_a_tile(self, points: int) -> int:
        """How many lines of this length to rank at once."""
        if isinstance(self.test, Quadrics) and points >= _SHORTEST_LINE:
            return chunk_length(2 * points + 8 * self.test.m * (self.test.d + 4))
        return max(1, self.test.chunk() // points)

    def map(self, function: Callable[[Stretch, Array], Any]) -> Iterator[tuple[slice, slice, Any]]:
        """On the host: (points, lines, result) for each tile. Padding repeats the last entries.

        Results hold the lines on axis 1.
        """
        axis, lines = self.axes[self.line], self.lines
        longest = _LONGEST_STRETCH if isinstance(self.test, Quadrics) else 2 * _SHORTEST_LINE
        stretches = -(-len(axis) // longest)
        length = 1 << (-(-len(axis) // stretches) - 1).bit_length()
        batch = padded_length(lines, self.lines_a_tile(length))
        starts = range(0, len(axis), length), range(0, lines, batch)
        test = jax.device_put(self.test)

        def calls() -> Iterator[tuple[Stretch, Array]]:
            for start in starts[0]:
                stretch = self.stretch(axis[start : start + length], length)
                stretch = jax.device_put(dataclasses.replace(stretch, test=test))
                for first in starts[1]:
                    yield (
                        stretch,
                        self.bases(np.minimum(np.arange(first, first + batch), lines - 1)),
                    )

        places = (
            (slice(start, min(start + length, len(axis))), slice(first, min(first + batch, lines)))
            for start in starts[0]
            for first in starts[1]
        )
        results = stream(function, calls(), len(starts[0]) * len(starts[1]), "mapping", axis=1)
        return ((*place, result) for result, place in zip(results, places))
