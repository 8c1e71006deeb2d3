"""SPS and DP for models with past outputs: each perturbed noise gets an output of its own.

Zᵢ = WᵢᵀJᵢ (JᵢᵀJᵢ)⁻¹ JᵢᵀWᵢ, where Jᵢ is the Jacobian of the noise on perturbed data set i. For
least squares this is also the weighted distance from θ to the estimate on that data set.
"""

from typing import cast

import jax
import jax.numpy as jnp
from jaxtyping import Shaped

from jaxsps._backend.batching import Batching
from jaxsps._backend.devices import chunk_length
from jaxsps._backend.elimination import inverse_quadratic_form
from jaxsps._backend.pytree import pytree
from jaxsps._backend.recursion import clip_overflow
from jaxsps._backend.types import Array, Scalar, Series, Theta, Thetas
from jaxsps.methods.draw import Draw
from jaxsps.methods.output_error import OutputError
from jaxsps.methods.rebuilt_arx import rebuilt_arx
from jaxsps.models.equations import Invertible
from jaxsps.perturbations import Randomisation
from jaxsps.sets.region import Region
from jaxsps.sets.searched.base import SearchedSet


@pytree
class Rebuilt(SearchedSet):
    """The test for any invertible model, with Jacobians from autodiff."""

    equations: Invertible
    randomisation: Randomisation
    drawn: Shaped[Array, "m n"]

    def batching(self) -> Batching:
        return Batching(chunk_length(8 * self.drawn.size * (self.d + 1)))

    def ranks(self, thetas: Thetas) -> Array:
        model, tested, scale = self.equations, self.equations.tested, self.noise_scale

        def statistic(theta: Theta, outputs: Series, noise: Series) -> Scalar:
            slopes = jax.jacfwd(lambda at: model.cleaned(at, model.recover(at, outputs)))(theta)
            slopes = clip_overflow(jnp.nan_to_num(slopes / scale))
            sums = model.cleaned(theta, noise / scale) @ slopes
            return inverse_quadratic_form(list(slopes.T @ slopes), list(sums))

        def values(theta: Theta) -> tuple[Scalar, Array, Scalar]:
            noise = model.cleaned(theta, recovered := model.recover(theta, model.outputs))
            perturbed = self.randomisation.apply(self.drawn[1:], noise) + (recovered - noise)
            others = jax.vmap(lambda w: statistic(theta, model.simulate(theta, w), w))(perturbed)
            energy = jnp.sum((noise / scale) ** 2)
            return statistic(theta, model.outputs, noise), others, energy

        first, others, energy = jax.vmap(values, out_axes=(0, 1, 0))(thetas)
        return self.rank_values(first, others, energy / jnp.sum(tested), energy)


def rebuilt_region(method: str, drawn: Draw) -> Region:
    """The region of a model with past outputs."""
    if (model := drawn.model.regression()) is None:
        if cast(Invertible, drawn.equations).linear_parameters().any():
            return drawn.region(method, drawn.evaluated_by(OutputError))
        return drawn.region(method, drawn.evaluated_by(Rebuilt, 2 + len(drawn.model.names)))
    # After a gap the rebuilt output restarts from a measured one, which holds earlier noise.
    unbroken = len(model.rows.runs) == model.rows.experiments
    return drawn.region(method, rebuilt_arx(drawn, model), "exact" if unbroken else "approximate")
