"""A grid as tiles: a segment of one axis, times a batch of lines along that axis."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from jaxsps._backend.batching import Batches, batch_size, repeat_last
from jaxsps._backend.checks import finite_array
from jaxsps._backend.errors import InputError
from jaxsps._backend.precision import is_traced, namespace
from jaxsps._backend.pytree import pytree, static
from jaxsps._backend.types import Array, Count, Theta, Thetas
from jaxsps.sets.base import ConfidenceSet
from jaxsps.sets.quadric.lines import rank_dtype

_SHORTEST_LINE = 16  # Below this, ranking each point costs less than solving the line.
_POINTS_A_TILE = 2**21


@pytree
class Segment:
    """Points along one axis, whose unit vector is `along`. After `count` they are padding.

    Attributes:
        solved: whether the set gives the ranks on these lines in closed form.
    """

    test: ConfidenceSet
    along: Theta
    points: Float[Array, " points"]
    count: Count
    solved: bool = static()


def tile_ranks(segment: Segment, bases: Thetas) -> Int[Array, "points count"]:
    """The ranks on the lines through `bases`."""
    test, along, points = segment.test, segment.along, segment.points
    if segment.solved:
        return test.line_ranks(along, points, bases).astype(rank_dtype(test.m))
    thetas = namespace(segment, bases).where(along > 0, points[:, None, None], bases)
    return test.ranks_of(thetas).astype(rank_dtype(test.m))


def line_axis(test: ConfidenceSet, shape: Sequence[int], among: Sequence[int]) -> int:
    """The axis to lay lines along: the longest of those solved in closed form, if any are."""
    return max(among, key=lambda j: (_is_solved(test, j, shape[j]), shape[j]))


def _is_solved(test: ConfidenceSet, axis: int, points: int) -> bool:
    return bool(test.line_axes()[axis]) and points >= _SHORTEST_LINE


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

    test: ConfidenceSet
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

    @property
    def solved(self) -> bool:
        """Whether the ranks on a line come in closed form."""
        return _is_solved(self.test, self.line, len(self.axes[self.line]))

    def _point_by_point(self, function: Callable[[Segment, Array], Any]) -> Iterator[Any]:
        """Tiles of many points with no padding, which go through the batches that `rank` uses."""
        axis = self.axes[self.line]
        length = min(len(axis), 2**14)
        size = max(_POINTS_A_TILE // self.test.d // length, 1)
        for start, first in itertools.product(
            range(0, len(axis), length), range(0, self.lines, size)
        ):
            points, lines = (
                axis[start : start + length],
                np.arange(first, min(first + size, self.lines)),
            )
            result = function(self.segment(points, len(points)), self.bases(lines))
            yield slice(start, start + len(points)), slice(first, first + len(lines)), result

    def bases(self, numbers: Array) -> Array:
        """A point on each of the numbered lines."""
        xp = namespace(self.axes, numbers)
        indices = xp.unravel_index(numbers, self.across)
        return xp.stack([xp.asarray(axis)[index] for axis, index in zip(self.axes, indices)], 1)

    def segment(self, points: Array, length: int) -> Segment:
        """These points of every line, padded to `length`."""
        along = (np.arange(self.test.d) == self.line).astype(float)
        return Segment(
            self.test, along, repeat_last(points, length), np.array(len(points)), self.solved
        )

    def map(self, function: Callable[[Segment, Array], Any]) -> Iterator[tuple[slice, slice, Any]]:
        """On the host: (points, lines, result) for each tile. Padding repeats the last entries.

        Results hold the lines on axis 1.
        """
        if not self.solved:
            return self._point_by_point(function)
        axis, lines = self.axes[self.line], self.lines
        pieces = -(-len(axis) // self.test.tile(len(axis))[0])
        length = 1 << (-(-len(axis) // pieces) - 1).bit_length()
        size = batch_size(lines, self.test.tile(length)[1])
        spans = [slice(k, min(k + length, len(axis))) for k in range(0, len(axis), length)]

        def bases(first: int) -> Array:
            return self.bases(np.minimum(np.arange(first, first + size), lines - 1))

        batches = Batches(function, lines, size, bases, "mapping", axis=1)
        results = batches.run(*(self.segment(axis[span], length) for span in spans))
        return ((spans[which], some, result) for which, some, result in results)
