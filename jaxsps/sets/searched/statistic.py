"""A set from any evaluation function of the perturbed noise."""

import abc
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Shaped

from jaxsps._backend.batching import Batching
from jaxsps._backend.devices import chunk_length
from jaxsps._backend.least_squares import least_squares
from jaxsps._backend.pytree import pytree
from jaxsps._backend.types import Array, Scalar, Series, Theta, Thetas
from jaxsps.models.equations import Equations
from jaxsps.perturbations import Randomisation
from jaxsps.sets.searched.base import SearchedSet

_SCALE_SAMPLE = 16
_REWEIGHTINGS = 30


@pytree
class StatisticSet(SearchedSet):
    """Zᵢ = statistic(perturbed noise, θ). Subclass it, and give `statistic`, to add a method.

    Attributes:
        equations: the model's arrays. `equations.tested` marks the rows that count.
        drawn: the m transformations of the noise.
    """

    equations: Equations
    randomisation: Randomisation
    drawn: Shaped[Array, "m n"]

    @abc.abstractmethod
    def statistic(self, noise: Series, theta: Theta) -> Scalar:
        """One Zᵢ. The noise is zero in the rows that do not count, such as padding."""

    def second_start(self) -> Theta:
        """The least absolute deviations of the model's tangent: outliers hardly move them."""
        errors = self.equations.noise(self.estimate) / self.noise_scale
        slopes = -jax.jacfwd(self.equations.noise)(self.estimate) / self.noise_scale

        def reweighted(_: Any, step: Theta) -> Theta:
            roots = (jnp.abs(errors - slopes @ step) + 1e-9) ** -0.5
            return least_squares(slopes * roots[:, None], errors * roots, 1e-12)

        step = jax.lax.fori_loop(0, _REWEIGHTINGS, reweighted, jnp.zeros(self.d))
        return self.estimate + jnp.nan_to_num(step)

    def unseen(self, steps: Thetas) -> Thetas:
        slopes = jax.jacfwd(self.equations.noise)(self.estimate)
        return steps - least_squares(slopes, slopes @ steps.T, 1e-16).T

    def batching(self) -> Batching:
        return Batching(chunk_length(8 * self.drawn.size))

    def ranks(self, thetas: Thetas) -> Array:
        def values(theta: Theta) -> tuple[Array, Array]:
            noise = self.equations.noise(theta)
            copies = self.randomisation.apply(self.drawn, noise)
            energy = jnp.sum((noise / self.noise_scale) ** 2)
            return jax.vmap(self.statistic, (0, None))(copies, theta), energy

        z, energy = jax.vmap(values, out_axes=(1, 0))(thetas)
        # The statistic's scale is unknown. A quartile is neither a zero nor an overflow.
        sizes = jnp.sort(jnp.nan_to_num(jnp.abs(z[:_SCALE_SAMPLE]), posinf=0), axis=0)
        return self.rank_values(z[0], z[1:], sizes[3 * len(sizes) // 4] / 100, energy)
