"""Questions asked of all the ellipsoids Eᵢ of a region, a chunk of them at a time."""

from collections.abc import Callable
from typing import Any

from jaxsps._backend.batching import map_chunks
from jaxsps._backend.devices import chunk_length
from jaxsps._backend.precision import namespace
from jaxsps._backend.selection import qth_largest
from jaxsps._backend.types import Array, Count, Thetas
from jaxsps.sets.quadric.forms import Quadrics
from jaxsps.sets.quadric.principal import Principal, extents, principal


def map_ellipsoids(question: Callable[[Principal], Any], quadrics: Quadrics, width: int = 0) -> Any:
    """Apply a function to the Eᵢ in z. `width` is how many directions it examines."""
    length = chunk_length(2 * quadrics.d * max(2 * quadrics.d, width))
    return map_chunks(
        lambda forms: question(principal(forms, quadrics.rounding)), quadrics.forms, length
    )


def common_bounds(lower: Array, upper: Array, q: Count) -> tuple[Array, Array]:
    """Bounds on the points that lie in q or more intervals, given along axis 0."""
    bounds = qth_largest(namespace(lower).stack([-lower, upper], axis=1), q)
    return -bounds[0], bounds[1]


def region_bounds(quadrics: Quadrics, directions: Thetas) -> tuple[Array, Array]:
    """Bounds on directions · z over the region: a point of it lies in q of the Eᵢ."""

    def bounds(middle: Array, half: Array) -> tuple[Array, Array]:
        return common_bounds(middle - half, middle + half, quadrics.q)

    length = chunk_length(2 * quadrics.m * quadrics.d, least=2 * quadrics.d)
    if len(directions) <= length:
        return bounds(
            *map_ellipsoids(lambda sets: extents(sets, directions), quadrics, len(directions))
        )
    sets = map_ellipsoids(lambda sets: sets, quadrics)
    return map_chunks(lambda some: bounds(*extents(sets, some)), directions, length)
