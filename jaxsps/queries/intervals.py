"""Intervals over a region: certain to hold it, or attained by its points."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxsps._backend.gradients import refusing_gradients
from jaxsps._backend.kernels import is_quicker_in_numpy, kernel
from jaxsps._backend.precision import namespace, public
from jaxsps._backend.types import Array
from jaxsps.data.labels import parameter_vectors
from jaxsps.queries.search import needs_search, search
from jaxsps.sets.base import ConfidenceSet, Intervals
from jaxsps.sets.quadric.answers import quadrics_of
from jaxsps.sets.rays import attained_bounds
from jaxsps.sets.region import Region
from jaxsps.sets.searched.explore import Population, Space
from jaxsps.sets.searched.survey import extremes, surveyed


def read_directions(directions: Any, names: Sequence[str]) -> Array:
    """Directions of shape (…, d); by default the parameters themselves."""
    if directions is None:
        return np.eye(len(names))
    return parameter_vectors("directions", directions, names)


def _in_numpy(test: ConfidenceSet, directions: Array, attained: bool = False) -> bool:
    return not attained and is_quicker_in_numpy(test.numpy_cost(directions.size // test.d))


@kernel("attained", in_numpy=_in_numpy)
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

    Examples:
        >>> region = jaxsps.sps(jaxsps.fir(u, y, 2), key=0)
        >>> lower, upper = jaxsps.intervals(region, directions=[1, 1])
        >>> bool(lower < 0.75 - 0.3 < upper)
        True
    """
    quadrics = quadrics_of(region, "intervals", "attained_intervals")
    return bounds_along(quadrics, read_directions(directions, region.names))


def _attained_along(space: Space, found: Population, directions: Array) -> Intervals:
    """The range of directions · θ over all the pieces that a search found."""
    xp, rows = namespace(found, directions), directions.reshape(-1, space.test.d)
    goals = xp.concatenate([-rows, rows])
    ends = xp.sum(goals * extremes(space, found, goals), axis=1).reshape(2, *directions.shape[:-1])
    return Intervals(-ends[0], ends[1])


def _attained(space: Space, found: Population, directions: Array | None, _: int) -> Intervals:
    survey = surveyed(space, found)[0]
    if directions is None:
        return Intervals(survey.least, survey.greatest).with_survey(survey)
    return _attained_along(space, found, directions).with_survey(survey)


@public
def attained_intervals(region: Region, directions: Any = None, *, within: Any = None) -> Intervals:
    """Intervals whose ends are reached by points of the region, over all the pieces found.

    They are not bounds: the region may reach further. For a quadric region they show how tight
    `intervals` are. With no point found they are NaN, and for a region that is certainly empty
    (+inf, −inf).

    Args:
        directions: the vectors c of cᵀθ, shape (…, d); by default the parameters.
        within: the box to search, as for `survey`.

    Returns:
        `Intervals` of shape (…), which are not certified. After a search their `survey` gives the
        box, the number of pieces, and whether the region reaches the edge.
    """
    search_needed, rows = needs_search(region, within), read_directions(directions, region.names)
    if search_needed:
        given = None if directions is None else rows
        return search("attained_intervals", region, within, _attained, given=given)
    return bounds_along(
        *refusing_gradients("attained_intervals", "intervals", (region.test, rows, True))
    )
