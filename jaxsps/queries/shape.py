"""The boundary of a region, and its shadow on some of the parameters."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxsps._backend.checks import whole_number
from jaxsps._backend.errors import InputError
from jaxsps._backend.kernels import kernel
from jaxsps._backend.linalg import invert_triangle, kept_coordinates
from jaxsps._backend.precision import is_eager, is_traced, namespace, public
from jaxsps._backend.types import Array
from jaxsps.models.base import Guarantee
from jaxsps.queries.intervals import read_directions
from jaxsps.queries.search import needs_search, read_box, search
from jaxsps.sets.base import ConfidenceSet
from jaxsps.sets.quadric.answers import quadrics_of
from jaxsps.sets.quadric.forms import Quadrics
from jaxsps.sets.quadric.principal import shadow_forms
from jaxsps.sets.quadric.supports import map_ellipsoids
from jaxsps.sets.rays import normalised
from jaxsps.sets.region import Region, coordinate_numbers, rank_test_of
from jaxsps.sets.searched.explore import Population, Space
from jaxsps.sets.searched.survey import limited


@kernel("whitened")
def _boundary(test: ConfidenceSet, directions: Array, whitened: bool, start: Any = None) -> Array:
    rows = directions.reshape(-1, test.d)
    steps = rows @ test.unwhiten.T if whitened else rows
    rays = normalised(rows if whitened else rows @ invert_triangle(test.unwhiten).T)
    start = test.witness().point if start is None else start
    far, endless, _ = test.reach(jnp.broadcast_to(start, rays.shape), rays)
    points = test.at(start + jnp.where(endless, 0, far)[:, None] * rays)
    points += jnp.where(endless[:, None] & (steps != 0), jnp.sign(steps) * jnp.inf, 0)
    return points.reshape(directions.shape)


def _deepest(space: Space, found: Population, *_: Any) -> Array:
    xp, test = namespace(found), space.test
    theta = xp.where(found.inside.any(), found.thetas[xp.argmin(found.grades)], np.nan)
    lower, upper = test.limits
    boxed = xp.all((lower <= test.estimate) & (test.estimate <= upper))
    theta = xp.where(boxed & test.contains(test.estimate), test.estimate, theta)
    return invert_triangle(test.unwhiten) @ (theta - test.estimate)


def _start(region: Region, within: Any) -> Array | None:
    """The z from which rays start. Only where the estimate is outside is there a search."""
    if within is None and (not is_eager() or region.test.contains(np.asarray(region.estimate))):
        return np.zeros(region.test.d) if is_eager() else None
    return search("boundary", region, within, _deepest)


@public
def boundary(
    region: Region, directions: Any = None, *, count: int = 360, within: Any = None
) -> Array:
    """The last point of the region on each ray from the estimate.

    If the estimate is not in the region, the rays start from a point that is. The points are exact
    for a quadric region, and found by a line search for a general one. A ray that never leaves
    gives ±inf; a region with no point found gives NaN.

    Args:
        directions: shape (…, d). By default, for d = 1 both ways, for d = 2 `count` rays in order
            around the region, and otherwise `count` rays spread at random. For a model with an F
            and an offset, these default rays curve with the region.
        within: the (lower, upper) corners of a box at which the rays stop.

    Returns:
        The points, shape (…, d).

    Examples:
        >>> jaxsps.boundary(jaxsps.sps(jaxsps.fir(u, y, 2), key=0), count=90).shape
        (90, 2)
    """
    test, count = rank_test_of(region), whole_number("count", count, 1)
    start: Any = None
    if within is not None:
        test = limited(test, read_box(region, within))
    if needs_search(region, within):
        start = _start(region, within)
    if directions is not None:
        rays = read_directions(directions, region.names)
        if not is_traced(rays) and not np.any(rays, axis=-1).all():
            raise InputError("directions holds a zero vector, which is no ray: leave it out.")
        return _boundary(test.straightened(), rays, False, start)
    if test.d == 1:
        rays = np.array([[-1.0], [1.0]])
    elif test.d == 2:
        angles = np.linspace(0, 2 * np.pi, count, endpoint=False)
        rays = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    else:
        rays = np.random.default_rng(0).standard_normal((count, test.d))
    return _boundary(test, rays, True, start)


@kernel()
def _shadow(quadrics: Quadrics, chosen: Array) -> Quadrics:
    unwhiten, basis = kept_coordinates(quadrics.unwhiten, chosen)
    return dataclasses.replace(
        quadrics,
        estimate=quadrics.estimate[chosen],
        unwhiten=unwhiten,
        whiten=invert_triangle(unwhiten),
        forms=map_ellipsoids(lambda sets: shadow_forms(sets, basis), quadrics),
        ties=-jnp.abs(quadrics.ties),
    )


@public
def project(region: Region, coordinates: Sequence[int | str]) -> Region:
    """The shadow of a region on some of its parameters, whatever values the others take.

    The result is a quadric region in those parameters: the points in the shadows of q or more
    of the Eᵢ. It is certain to hold the true shadow, so its guarantee is "at least". For a
    slice instead, with the other parameters fixed, give `rank_grid` a single number for each.

    Args:
        coordinates: the parameters to keep, by name or position.

    Returns:
        A `Region` in those parameters.

    Examples:
        >>> jaxsps.project(jaxsps.sps(jaxsps.fir(u, y, 5), key=0), ["u[t-1]", 4])
        Region(SPS shadow, 95% at least, m=100, 194 rows; u[t-1], u[t-5])
    """
    quadrics = quadrics_of(region, "project", "columns of sample(region, count, key=0)")
    chosen = coordinate_numbers(region, coordinates)
    if not chosen:
        raise InputError("coordinates is empty: name at least one parameter.")
    return dataclasses.replace(
        region,
        test=_shadow(quadrics, np.array(chosen)),
        names=tuple(region.names[j] for j in chosen),
        guarantee=region.guarantee.weakened(Guarantee.AT_LEAST),
        method=region.method.removesuffix(" shadow") + " shadow",
    )
