"""SPS and DP for models with past outputs: each perturbed noise gets an output of its own.

Zᵢ = WᵢᵀJᵢ (JᵢᵀJᵢ)⁻¹ JᵢᵀWᵢ, where Jᵢ is the Jacobian of the noise on perturbed data set i. For
least squares this is also the weighted distance from θ to the estimate on that data set.
"""

import jax
import jax.numpy as jnp
import numpy as np

from jaxsps._backend.checks import InputError
from jaxsps._backend.devices import chunk_length
from jaxsps._backend.kernels import kernel
from jaxsps._backend.linalg import kept_coordinates
from jaxsps._backend.pytree import pytree
from jaxsps._backend.types import Array
from jaxsps.methods.common import Draw, region
from jaxsps.methods.rebuilt_arx import RebuiltArx, perturbed_data
from jaxsps.models.base import Model
from jaxsps.models.invertible import Invertible
from jaxsps.models.regression import Regression
from jaxsps.perturbations import Source
from jaxsps.sets.base import Region
from jaxsps.sets.searched.base import General, explained, general_fields, tamed


@pytree
class RebuiltInvertible(General):
    """The test for any other model, with Jacobians from autodiff."""

    model: Invertible
    source: Source
    drawn: Array

    def chunk(self) -> int:
        return chunk_length(8 * self.m * self.source.rows * (self.d + 1))

    def ranks(self, thetas: Array) -> Array:
        model, tested = self.model, self.model.tested

        def statistic(theta: Array, outputs: Array, noise: Array) -> Array:
            slopes = jax.jacfwd(model.recover)(theta, outputs) / self.unit
            slopes = tamed(jnp.nan_to_num(jnp.where(tested[:, None], slopes, 0)))
            return explained(slopes.T @ slopes, jnp.where(tested, noise / self.unit, 0) @ slopes)

        def values(theta: Array) -> tuple[Array, Array, Array]:
            noise = model.recover(theta, model.outputs)
            perturbed = jnp.where(tested, self.source.apply(self.drawn, noise), noise)
            others = jax.vmap(lambda w: statistic(theta, model.simulate(theta, w), w))(perturbed)
            energy = jnp.sum(jnp.where(tested, noise / self.unit, 0) ** 2)
            return statistic(theta, model.outputs, noise), others, energy

        first, others, energy = jax.vmap(values, out_axes=(0, 1, 0))(thetas)
        return self.rank_values(first, others, energy / len(tested), energy)


@kernel()
def perturbations_among(source: Source, tested: Array | None) -> Array:
    """Perturbations 1 … m − 1. Permutations are narrowed to move the tested rows alone."""
    table = source.table()[1:]
    if tested is None or not source.permutes:
        return table
    # Deleting the untested entries from a uniform permutation leaves a uniform one.
    places = jnp.where(tested[table], jnp.cumsum(tested[table], axis=1) - 1, source.rows)
    kept = jax.vmap(lambda row, at: row.at[at].set(row, mode="drop"))(table, places)
    return jnp.where(tested, kept[:, jnp.cumsum(tested) - 1], jnp.arange(source.rows))


def require_open_loop(method: str, model: Model) -> None:
    """Refuse a model whose regressors depend on the noise in a way that cannot be rebuilt."""
    if isinstance(model, Regression) and (
        model.reference is not None or model.instruments is not None
    ):
        cause = "closed-loop data" if model.reference is not None else "a model with instruments"
        raise InputError(f"{method} would not be exact on {cause}: use iv_sps.")


def rebuilt_region(method: str, model: Model, drawn: Draw) -> Region:
    """The region of a model with past outputs."""
    source = drawn.source
    lean = isinstance(model, Regression) and not source.permutes
    fields = general_fields(model, source, drawn.band, 2 + len(model.names) * (not lean))
    if isinstance(model, Invertible):
        table = perturbations_among(source, model.tested)
        test = RebuiltInvertible(**fields, model=model, source=source, drawn=table)
        return region(method, model, test, drawn)
    assert isinstance(model, Regression) and model.dynamics is not None
    if source.permutes and model.dynamics.offset:
        unwhiten = kept_coordinates(fields["unwhiten"], np.arange(len(model.names) - 1))[0]
        fields.update(estimate=fields["estimate"][:-1], unwhiten=unwhiten)
    table = perturbations_among(source, None)
    fields.update(perturbed_data(model, table, fields["estimate"], fields["unit"], source.permutes))
    arx = RebuiltArx(**fields, model=model, permutes=source.permutes)
    # After a gap the rebuilt output restarts from a measured one, which holds earlier noise.
    unbroken = len(model.rows.runs) == model.rows.experiments
    return region(method, model, arx, drawn, "exact" if unbroken else "approximate")
