"""Intervals over a region: certain to hold it, or attained by its points."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxsps._backend.gradients import refusing_gradients
from jaxsps._backend.kernels import kernel
from jaxsps._backend.precision import public
from jaxsps._backend.types import Array
from jaxsps.data.labels import parameter_vectors
from jaxsps.sets.base import ConfidenceSet, Intervals
from jaxsps.sets.quadric.answers import quadrics_of
from jaxsps.sets.rays import attained_bounds
from jaxsps.sets.region import Region, rank_test_of


def read_directions(directions: Any, names: Sequence[str]) -> Array:
    """Directions of shape (…, d); by default the parameters themselves."""
    if directions is None:
        return np.eye(len(names))
    return parameter_vectors("directions", directions, names)


@kernel("attained")
def bounds_along(test: ConfidenceSet, directions: Array, attained: bool = False) -> Intervals:
    """The range of directions · θ: certified if the set can do that, unless it must be attained."""
    rows = directions.reshape(-1, test.d)
    found = attained_bounds(test, rows) if attained else test.bounds(rows)
    return jax.tree.map(lambda end: end.reshape(directions.shape[:-1]), found)


@public
def intervals(region: Region, directions: Any = None) -> Intervals:
    """Intervals for the parameters, or for any cᵀθ, that hold the whole region.

    So they hold the true values all at once, with at least the region's confidence. Each end is
    the q-th largest support of the ellipsoids Eᵢ, which is closed-form and never wider than
    the outer ellipsoid.

    Args:
        directions: the vectors c, shape (…, d).

    Returns:
        Certified `Intervals` of shape (…).

    Example:
        >>> region = jaxsps.sps(jaxsps.fir(u, y, 2), key=0)
        >>> lower, upper = jaxsps.intervals(region, directions=[1, 1])
        >>> bool(lower < 0.75 - 0.3 < upper)
        True
    """
    quadrics = quadrics_of(region, "intervals", "attained_intervals")
    return bounds_along(quadrics, read_directions(directions, region.names))


@public
def attained_intervals(region: Region, directions: Any = None) -> Intervals:
    """Intervals whose ends are reached by points of the region, found by line searches.

    They are not bounds: the region may reach further. For a quadric region they show how tight
    `intervals` are. With no point found they are (+inf, −inf).

    Args:
        directions: the vectors c of cᵀθ, shape (…, d); by default the parameters.

    Returns:
        `Intervals` of shape (…), which are not certified.
    """
    arguments = rank_test_of(region), read_directions(directions, region.names), True
    return bounds_along(*refusing_gradients("attained_intervals", "intervals", arguments))
