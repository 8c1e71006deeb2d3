"""Intervals that are certain to hold a region."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxsps._backend.kernels import kernel
from jaxsps._backend.precision import EPSILON, public
from jaxsps._backend.pytree import pickled_as_numpy
from jaxsps._backend.types import Array
from jaxsps.data.labels import parameter_vectors
from jaxsps.sets.base import Region
from jaxsps.sets.quadric.blocks import region_bounds
from jaxsps.sets.quadric.depth import inner_point
from jaxsps.sets.quadric.forms import Quadrics, quadrics_of


@pickled_as_numpy
class Intervals(NamedTuple):
    """The `lower` and `upper` ends: ±inf where unbounded, and (+inf, −inf) when empty."""

    lower: Array
    upper: Array


def read_directions(directions: Any, names: Sequence[str]) -> Array:
    """Directions of shape (…, d); by default the parameters themselves."""
    if directions is None:
        return np.eye(len(names))
    return parameter_vectors("directions", directions, names)


def or_empty(quadrics: Quadrics, lower: Array, upper: Array) -> Intervals:
    """Inside a kernel: the bounds, with NaN widened to everything, or those of the empty set."""
    empty = inner_point(quadrics)[1] | jnp.any(lower > upper)
    lower = jnp.where(jnp.isnan(lower), -jnp.inf, lower)
    upper = jnp.where(jnp.isnan(upper), jnp.inf, upper)
    return Intervals(jnp.where(empty, jnp.inf, lower), jnp.where(empty, -jnp.inf, upper))


@kernel()
def linear_bounds(quadrics: Quadrics, directions: Array) -> Intervals:
    """Bounds on directions · θ over the region."""
    rows = directions.reshape(-1, quadrics.d)
    lower, upper = region_bounds(quadrics, rows @ quadrics.unwhiten)
    middle = rows @ quadrics.estimate
    slack = 2 * EPSILON * (jnp.abs(rows) @ jnp.abs(quadrics.estimate))
    shape = directions.shape[:-1]
    lower, upper = (middle - slack + lower).reshape(shape), (middle + slack + upper).reshape(shape)
    return or_empty(quadrics, lower, upper)


@public
def intervals(region: Region, directions: Any = None) -> Intervals:
    """Intervals for the parameters, or for any cᵀθ, that hold the whole region.

    So they hold the true values all at once, with at least the region's confidence. Each end is
    the q-th largest support of the building blocks, which is closed-form and never wider than
    the outer ellipsoid.

    Args:
        directions: the vectors c, shape (…, d). The ends have shape (…).

    Example:
        >>> region = jaxsps.sps(jaxsps.fir(u, y, 2), key=0)
        >>> lower, upper = jaxsps.intervals(region, directions=[1, 1])
        >>> bool(lower < 0.75 - 0.3 < upper)
        True
    """
    quadrics = quadrics_of(region, "intervals", "attained_intervals")
    return linear_bounds(quadrics, read_directions(directions, region.names))
