"""A quadric set's answers, all in closed form."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsps._backend.batching import Batching, map_chunks
from jaxsps._backend.counting import candidates_a_chunk, is_fused, whitened
from jaxsps._backend.devices import chunk_length, on_cpu
from jaxsps._backend.errors import InputError
from jaxsps._backend.precision import EPSILON, namespace
from jaxsps._backend.pytree import pytree
from jaxsps._backend.screening import depths
from jaxsps._backend.types import Array, Ranks, Theta, Thetas
from jaxsps.sets.base import Box, Intervals, Reach, Witness
from jaxsps.sets.ellipsoid import unit_ball_log_volume
from jaxsps.sets.quadric.deciding import deciding
from jaxsps.sets.quadric.depth import largest_depth
from jaxsps.sets.quadric.forms import Quadrics
from jaxsps.sets.quadric.lines import lines_a_chunk, ranks_by_crossings, segments
from jaxsps.sets.quadric.ratios import fieller_bounds, polygon_supports
from jaxsps.sets.quadric.supports import region_bounds
from jaxsps.sets.rays import normalised
from jaxsps.sets.region import rank_test_of

_FEWEST_SCREENED = 2**16  # From this many candidates, it pays to find the Eᵢ that decide.


@pytree
class QuadricSet(Quadrics):
    """The θ that lie in q or more of the Eᵢ."""

    def batching(self) -> Batching:
        return Batching(candidates_a_chunk(self.d, self.m), thorough=is_fused(self.d))

    def ranks(self, thetas: Thetas) -> Ranks:
        if len(thetas) == 1:
            z = whitened(self.whiten, (thetas - self.estimate).T)
            return self.m - self.depth(z[:, 0])[None]
        return self.m - depths(self.coefficients(), self.whiten, self.estimate, thetas)

    def contains(self, thetas: Array) -> Array:
        if thetas.size < _FEWEST_SCREENED * self.d or not (on_cpu() and is_fused(self.d)):
            return super().contains(thetas)
        return deciding(self).contains(thetas, self.batching().chunk)

    def witness(self) -> Witness:
        xp = namespace(self)
        origin = xp.zeros(self.d)
        if not self.overidentified:
            # Each Eᵢ that has a point then has θ̂, ties aside.
            return Witness(xp.where(self.depth(origin) >= self.q, origin, xp.nan), False)
        lower, upper, point = largest_depth(self)
        return Witness(xp.where(lower >= self.q, point, xp.nan), upper < self.q)

    def _certified(self, lower: Array, upper: Array) -> Intervals:
        """The bounds, with NaN widened to everything, or those of the empty set."""
        xp = namespace(self, lower)
        empty = self.witness().empty | xp.any(lower > upper)
        lower = xp.where(empty, xp.inf, xp.where(xp.isnan(lower), -xp.inf, lower))
        upper = xp.where(empty, -xp.inf, xp.where(xp.isnan(upper), xp.inf, upper))
        return Intervals(lower, upper, certified=True)

    def numpy_cost(self, directions: int) -> float:
        return np.inf if self.overidentified else self.m * self.d**2 * (self.d + directions)

    def bounds(self, directions: Thetas) -> Intervals:
        lower, upper = region_bounds(self, directions @ self.unwhiten)
        middle = directions @ self.estimate
        xp = namespace(self, directions)
        slack = 2 * EPSILON * (xp.abs(directions) @ xp.abs(self.estimate))
        return self._certified(middle - slack + lower, middle + slack + upper)

    def ratio_bounds(self, top: Thetas, bottom: Thetas, constant: Array) -> Intervals:
        return self._certified(*fieller_bounds(self, top, bottom, constant))

    def complex_supports(self, rows: Array) -> Array:
        return jnp.where(self.witness().empty, -jnp.inf, polygon_supports(self, rows))

    def box(self) -> Box:
        """A box in z around the set."""
        return Box(*region_bounds(self, jnp.eye(self.d)))

    def reach(self, origins: Thetas, directions: Thetas) -> Reach:
        def farthest(rays: tuple[Array, Array]) -> Array:
            _, stop, inside = segments(self, rays[0].T, rays[1].T)
            return jnp.max(jnp.where(inside, stop, 0), axis=0, initial=0)

        distance = map_chunks(farthest, (origins, directions), lines_a_chunk(self))
        return Reach(distance, distance == jnp.inf, certified=True)

    def normals(self, points: Thetas) -> Thetas:
        values, gradients = jax.vmap(self.values)(points)
        active = jnp.argmin(jnp.abs(values), axis=1)[:, None, None]
        return jnp.take_along_axis(gradients, active, axis=1)[:, 0]

    def log_volumes(self, box: Box, key: Array, samples: int) -> Array:
        """The logarithms of independent, unbiased estimates of the volume in z.

        In polar coordinates each line gives its share exactly, over all of its pieces.
        """
        sides, middle = (box.upper - box.lower) / 2, (box.lower + box.upper) / 2

        def log_share(rays: Array) -> Array:
            *ends, inside = segments(self, middle[:, None], (rays * sides).T)
            start, stop = (jnp.sign(end) * jnp.abs(end) ** self.d for end in ends)
            return jnp.log(jnp.sum(jnp.where(inside, stop - start, 0), axis=0) / 2)

        rays = normalised(jax.random.normal(key, (samples, self.d)))
        logs = map_chunks(log_share, rays, lines_a_chunk(self))
        return logs + unit_ball_log_volume(self.d) + jnp.sum(jnp.log(sides))

    def line_axes(self) -> np.ndarray:
        return np.ones(self.d, bool)

    def line_ranks(self, along: Theta, points: Array, bases: Thetas) -> Array:
        return ranks_by_crossings(self, along, points, bases)

    def tile(self, points: int) -> tuple[int, int]:
        return 4096, chunk_length(2 * min(points, 4096) + 8 * self.m * (self.d + 4))


def is_quadric(region: Any) -> bool:
    """Whether a region has the ellipsoids Eᵢ, and so closed-form geometry."""
    return isinstance(rank_test_of(region), QuadricSet)


def quadrics_of(region: Any, caller: str, instead: str = "") -> QuadricSet:
    """The quadrics of a region, for a function that needs them."""
    if not is_quadric(region):
        raise InputError(
            f"{caller} needs a quadric region, and this {region.method} region is a general one. "
            "iv_sps and ud_sps give quadric regions for ARX models, and sps does for FIR and "
            f"other regressions.{instead and ' For this region use ' + instead + '.'}"
        )
    return region.test
