"""General regions: recover the noise, perturb it, and rank an evaluation function."""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float

from jaxsps._backend.kernels import kernel
from jaxsps._backend.linalg import safe_norm
from jaxsps._backend.pytree import pytree
from jaxsps._backend.types import Array, Ranks, Scalar, Thetas
from jaxsps.models.design import Fit
from jaxsps.models.equations import Equations
from jaxsps.models.offset_curve import OffsetCurve
from jaxsps.perturbations import Randomness
from jaxsps.sets.base import Box, ConfidenceSet, Intervals, Reach, Witness
from jaxsps.sets.rays import attained_bounds, extreme_points, normalised

TIE_TOLERANCE = 1e-10
_DIVERGED = 1e12  # Noise this many times the output comes from a filter that has blown up.
# Steps along a ray, in standard errors: close together, then far apart.
_PROBES = np.array([0, 0.5, 1, 2, 3, 4.5, 7, 11, 18, 32, 100, 1e3, 1e6])
_BISECTIONS = 12
_START_CANDIDATES = 256
_BOX_MARGIN = 0.15


@pytree
class SearchedSet(ConfidenceSet):
    """A set that computes each Zᵢ(θ) anew, and finds its geometry by line searches.

    Attributes:
        noise_scale: the size of the noise at the estimate. Statistics see noise in this unit.
        rounding_floor: in that unit, the norm below which noise is rounding, so every Zᵢ ties.
        divergence_limit: likewise the norm above which a candidate has diverged.
        wins_ties: for each perturbation, whether it ranks before Z₀ when they are equal.
        curve: the curve that z follows, if the model has one.
    """

    noise_scale: Scalar
    rounding_floor: Scalar
    divergence_limit: Scalar
    wins_ties: Bool[Array, " others"]
    curve: OffsetCurve | None

    def rank_values(
        self,
        first: Float[Array, " count"],
        others: Float[Array, "others count"],
        scale: Any,
        energy: Array,
    ) -> Ranks:
        """The rank of each candidate's Z₀ among its other Zᵢ.

        Values within rounding of `scale` are ties. `energy` is the noise's squared norm.
        """
        margin = TIE_TOLERANCE * (scale + jnp.abs(first))
        limit = jnp.where(self.wins_ties[:, None], first + margin, first - margin)
        before = (others < limit) | (self.wins_ties[:, None] & (others == limit))
        ranks = 1 + jnp.sum(before & (others > -jnp.inf), axis=0, dtype=jnp.int32)
        ranks = jnp.where(jnp.isfinite(first) & (energy <= self.divergence_limit**2), ranks, self.m)
        all_tie = 1 + jnp.sum(self.wins_ties, dtype=jnp.int32)
        return jnp.where(energy <= self.rounding_floor**2, all_tie, ranks)

    def at(self, z: Array) -> Array:
        straight = super().at(z)
        if self.curve is None:
            return straight
        shift, tangent = jax.linearize(self.curve.shift, jnp.broadcast_to(self.estimate, z.shape))
        return straight + (self.curve.shift(straight) - shift - tangent(straight - self.estimate))

    def straightened(self) -> Self:
        return dataclasses.replace(self, curve=None)

    def bounds(self, directions: Thetas) -> Intervals:
        return attained_bounds(self, directions)

    def reach(self, origins: Thetas, directions: Thetas) -> Reach:
        probes = jnp.asarray(_PROBES)
        inside = self.holds(origins[:, None] + probes[1:, None] * directions[:, None])
        last = jnp.max(jnp.where(inside, np.arange(1, len(probes)), 0), axis=1)

        def halve(_: Any, ends: tuple[Array, Array]) -> tuple[Array, Array]:
            (near, far), middle = ends, sum(ends) / 2
            inside = self.holds(origins + jnp.expand_dims(middle, 1) * directions)
            return jnp.where(inside, middle, near), jnp.where(inside, far, middle)

        ends = (probes[last], probes[jnp.minimum(last + 1, len(probes) - 1)])
        distance = jax.lax.fori_loop(0, _BISECTIONS, halve, ends)[0]
        return Reach(distance, distance >= _PROBES[-1], certified=False)

    def witness(self) -> Witness:
        scatter = np.random.default_rng(0).standard_normal((_START_CANDIDATES, self.d))
        radii = np.append(0, np.geomspace(0.1, 30, _START_CANDIDATES - 1))
        inside = self.holds(candidates := jnp.asarray(scatter * radii[:, None]))
        return Witness(jnp.where(jnp.any(inside), candidates[jnp.argmax(inside)], jnp.nan), False)

    def box(self, witness: Witness) -> Box:
        """What line searches reach, and a margin. With no witness it has no inside."""
        start, axes = witness.point, jnp.eye(self.d)
        points = extreme_points(self, start, jnp.concatenate([-axes, axes]))[0]
        rays = self.reach(jnp.broadcast_to(start, points.shape), normalised(points - start))
        lower, upper = (
            jnp.nan_to_num(jnp.min(points, axis=0)),
            jnp.nan_to_num(jnp.max(points, axis=0)),
        )
        margin = jnp.where(jnp.any(rays.endless), jnp.inf, _BOX_MARGIN * (upper - lower))
        return Box(lower - margin, upper + margin)


@kernel()
def locate(equations: Equations, randomisation: Randomness) -> tuple[dict[str, Any], Fit]:
    """The fields of a `SearchedSet` that come from the data, and the fit behind them."""
    fit = equations.fit()
    loudest = _DIVERGED * jnp.maximum(safe_norm(equations.outputs), fit.floor)
    fields = {
        "estimate": fit.estimate,
        "unwhiten": fit.noise_scale * fit.to_theta,
        "noise_scale": fit.noise_scale,
        "rounding_floor": fit.floor / fit.noise_scale,
        "divergence_limit": loudest / fit.noise_scale,
        "wins_ties": randomisation.wins_ties(),
        "curve": equations.offset_curve(),
    }
    return fields, fit
