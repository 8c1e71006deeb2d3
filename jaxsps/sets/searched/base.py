"""General regions: recover the noise, perturb it, and rank an evaluation function."""

import dataclasses
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float

from jaxsps._backend.kernels import kernel
from jaxsps._backend.linalg import safe_norm
from jaxsps._backend.pytree import pytree, static
from jaxsps._backend.types import Array, Scalar, Theta, Thetas
from jaxsps.models.design import Fit
from jaxsps.models.equations import Equations
from jaxsps.models.offset_curve import OffsetCurve
from jaxsps.perturbations import Randomness
from jaxsps.sets.base import ConfidenceSet, Intervals, Reach, Witness
from jaxsps.sets.rays import attained_bounds

TIE_TOLERANCE = 1e-10
_DIVERGED = 1e12  # Noise this many times the output comes from a filter that has blown up.
# Steps along a ray, in standard errors: close together, then far apart.
_PROBES = np.array([0, 0.5, 1, 2, 3, 4.5, 7, 11, 18, 32, 100, 1e3, 1e6])
_BISECTIONS = 12
_START_CANDIDATES = 256


class Probe(NamedTuple):
    """What a set holds above each point of its swept parameters.

    Attributes:
        thetas: a θ there, which is inside if any that was tried is.
        grades: at most 0 if it is inside, and otherwise larger the farther it is from that.
        log_sizes: the logarithm of an unbiased estimate of the slice's volume.
    """

    thetas: Thetas
    grades: Float[Array, " count"]
    log_sizes: Float[Array, " count"]


@pytree
class SearchedSet(ConfidenceSet):
    """A set that computes each Zᵢ(θ) anew, and finds its geometry by line searches.

    Attributes:
        noise_scale: the size of the noise at the estimate. Statistics see noise in this unit.
        rounding_floor: in that unit, the norm below which noise is rounding, so every Zᵢ ties.
        divergence_limit: likewise the norm above which a candidate has diverged.
        wins_ties: for each perturbation, whether it ranks before Z₀ when they are equal.
        curve: the curve that z follows, if the model has one.
        natural: the corners of the model's natural range.
        limits: those of the box that a search keeps to, or None.
        graded: whether `rank_values` goes on past 1 and m, in fractions, to guide a search.
    """

    noise_scale: Scalar
    rounding_floor: Scalar
    divergence_limit: Scalar
    wins_ties: Bool[Array, " others"]
    curve: OffsetCurve | None
    natural: Any
    limits: Any = dataclasses.field(default=None, kw_only=True)
    graded: bool = static(default=False, kw_only=True)

    def rank_values(
        self,
        first: Float[Array, " count"],
        others: Float[Array, "others count"],
        scale: Any,
        energy: Array,
    ) -> Array:
        """The rank of each candidate's Z₀ among its other Zᵢ.

        Values within rounding of `scale` are ties. `energy` is the noise's squared norm.
        """
        margin = TIE_TOLERANCE * (scale + jnp.abs(first))
        limit = jnp.where(self.wins_ties[:, None], first + margin, first - margin)
        before = (others < limit) | (self.wins_ties[:, None] & (others == limit))
        ranks = 1 + jnp.sum(before & (others > -jnp.inf), axis=0, dtype=jnp.int32)
        sound = jnp.isfinite(first) & (energy <= self.divergence_limit**2)
        if self.graded:
            low, high = jnp.min(others, axis=0), jnp.max(others, axis=0)
            beyond = (first - jnp.clip(first, low, high)) / (high - low)
            ranks = ranks + jnp.nan_to_num(beyond, posinf=0, neginf=0)
        ranks = jnp.where(sound, ranks, jnp.inf if self.graded else self.m)
        all_tie = 1 + jnp.sum(self.wins_ties, dtype=jnp.int32)
        return jnp.where(energy <= self.rounding_floor**2, all_tie, ranks)

    def at(self, z: Array) -> Array:
        return self._curved(super().at(z))

    def _curved(self, straight: Array) -> Array:
        if self.curve is None:
            return straight
        shift, tangent = jax.linearize(
            self.curve.shift, jnp.broadcast_to(self.estimate, straight.shape)
        )
        return straight + (self.curve.shift(straight) - shift - tangent(straight - self.estimate))

    def straightened(self) -> Self:
        return dataclasses.replace(self, curve=None)

    def within_limits(self, thetas: Float[Array, "*batch d"]) -> Any:
        """Whether each θ is in the box of a search."""
        if self.limits is None:
            return True
        return jnp.all((thetas >= self.limits[0]) & (thetas <= self.limits[1]), axis=-1)

    def holds(self, z: Array) -> Array:
        return super().holds(z) & self.within_limits(self.at(z))

    def second_start(self) -> Theta:
        """Another θ near which the set may lie, if the estimate can be far off."""
        return self.estimate

    def unseen(self, steps: Thetas) -> Thetas:
        """The part of each change in θ that leaves the noise as it is."""
        return jnp.zeros_like(steps)

    def swept(self) -> np.ndarray:
        """The parameters that a search must move. The set solves for any others."""
        return np.arange(self.d)

    def grades(self, ranks: Array, thetas: Array) -> Array:
        """How far graded ranks are from the accepted ones: at most 0 inside, and lower deeper."""
        least, most = self.accepted
        outside = jnp.maximum(ranks - most, jnp.where(least > 1, least - ranks, -jnp.inf))
        return jnp.where(self.within_limits(thetas), outside, jnp.inf)

    def probe(self, points: Float[Array, "count _"], goals: Thetas, keys: Array) -> Probe:
        """Look above points of the swept parameters: along a goal, or at random where it is 0."""
        thetas = self._curved(points)
        grades = self.grades(dataclasses.replace(self, graded=True).ranks(thetas), thetas)
        return Probe(thetas, grades, jnp.where(grades <= 0, 0.0, -jnp.inf))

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
        "natural": equations.natural_range(),
    }
    return fields, fit
