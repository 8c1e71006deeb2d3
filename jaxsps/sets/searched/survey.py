"""What a search of a box finds of a set: its pieces, its extreme points, and any contact."""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxsps._backend.batching import Batching
from jaxsps._backend.kernels import kernel
from jaxsps._backend.linalg import invert_triangle, safe_norm
from jaxsps._backend.precision import namespace, on_host_if_eager
from jaxsps._backend.pytree import pytree
from jaxsps._backend.types import Array, Theta, Thetas
from jaxsps.sets.base import ConfidenceSet
from jaxsps.sets.rays import extreme_points, normalised
from jaxsps.sets.searched.base import SearchedSet
from jaxsps.sets.searched.explore import Population, Space, climbed, count_pieces

_ENDLESS = 1e5  # In standard errors.


@pytree
class Survey:
    """What a search saw of a region. These are facts about the points that it found, not bounds.

    Attributes:
        lower, upper: the corners of the box that it searched; infinite where it had no limit.
        pieces: how many separate pieces it found, up to 64. 0 does not show that there are none.
        reaches_edge: for each parameter, whether the region reaches a side of the box, or seems
            to have no end.
        least, greatest: the least and the greatest value found of each parameter, or NaN.
    """

    lower: Theta
    upper: Theta
    pieces: Any
    reaches_edge: Array
    least: Theta
    greatest: Theta

    @property
    def found(self) -> Any:
        """Whether any point of the region was found."""
        return self.pieces > 0

    def __repr__(self) -> str:
        if namespace(self) is not np or np.ndim(self.pieces):
            return "Survey(...)"
        box = " × ".join(f"[{a:.4g}, {b:.4g}]" for a, b in zip(self.lower, self.upper))
        if not self.pieces:
            return f"Survey(not found in {box})"
        edge = "reaching its edge" if np.any(self.reaches_edge) else "clear of its edge"
        return f"Survey({self.pieces} piece{'s' * bool(self.pieces > 1)} in {box}, {edge})"


@pytree
class _ByRanks(SearchedSet):
    """Any set, known only through its ranks."""

    inner: ConfidenceSet

    def ranks(self, thetas: Thetas) -> Array:
        return self.inner.ranks(thetas)

    def batching(self) -> Batching:
        return self.inner.batching()


def limited(test: ConfidenceSet, box: tuple[Array, Array] | None) -> SearchedSet:
    """The part of a set within a box; by default its model's natural range."""
    if isinstance(test, SearchedSet):
        own = test if box is None else test.straightened()
        return dataclasses.replace(own, limits=test.natural if box is None else box)
    unused: Any = dict.fromkeys(("noise_scale", "rounding_floor", "divergence_limit"), np.zeros(()))
    box = box or (np.full(test.d, -np.inf), np.full(test.d, np.inf))
    unused.update(wins_ties=np.zeros(test.m - 1, bool), curve=None, natural=box, limits=box)
    return _ByRanks(test.estimate, test.unwhiten, test.accepted, test.m, inner=test, **unused)


@kernel()
def _along_rays(test: SearchedSet, start: Theta, goals: Thetas) -> Thetas:
    z = invert_triangle(test.unwhiten) @ (start - test.estimate)
    ends = test.at(extreme_points(test, z, normalised(goals @ test.unwhiten))[0])
    # No ray hits a direction that the data do not see, so that one is tried by itself.
    steps = normalised(goals @ test.unwhiten) @ test.unwhiten.T
    far = start + 100 * _ENDLESS * test.unseen(steps)
    further = jnp.sum((far - ends) * goals, axis=1) > 0
    return jnp.where((further & test.contains(far) & test.within_limits(far))[:, None], far, ends)


def extremes(space: Space, found: Population, goals: Thetas) -> Thetas:
    """For each goal c, the θ with the largest cᵀθ that the search reaches, or NaN."""
    best, test = climbed(space, found, goals), space.test
    if len(test.swept()) < test.d:
        return best
    # Random steps do well in other pieces, and rays in the main one when it has many dimensions.
    xp = namespace(best)
    cast = on_host_if_eager(_along_rays(test, found.points[xp.argmin(found.grades)], goals))
    return xp.where(xp.sum((cast - best) * goals, axis=1, keepdims=True) > 0, cast, best)


def surveyed(space: Space, found: Population) -> tuple[Survey, Any]:
    """The survey, and whether the set seems to have no end."""
    test, (lower, upper) = space.test, space.test.limits
    xp, ends = (
        namespace(found),
        extremes(space, found, np.vstack([-np.eye(test.d), np.eye(test.d)])),
    )
    least, greatest = xp.diag(ends[: test.d]), xp.diag(ends[test.d :])
    errors, close = safe_norm(test.unwhiten, 1), 1e-3 * (greatest - least)
    far = xp.maximum(
        xp.where(lower > -np.inf, 0, test.estimate - least),
        xp.where(upper < np.inf, 0, greatest - test.estimate),
    )
    # A parameter that is solved for in each slice is bounded there, however far out it lies.
    endless = (far > _ENDLESS * errors) & np.isin(np.arange(test.d), test.swept())
    edge = endless | (least - lower <= close) | (upper - greatest <= close)
    return Survey(lower, upper, count_pieces(space, found), edge, least, greatest), endless.any()
