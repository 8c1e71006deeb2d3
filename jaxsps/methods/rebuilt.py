"""SPS and DP for models with past outputs: each perturbed noise gets an output of its own.

Zᵢ = WᵢᵀJᵢ (JᵢᵀJᵢ)⁻¹ JᵢᵀWᵢ, where Jᵢ is the Jacobian of the noise on perturbed data set i. For
least squares this is also the weighted distance from θ to the estimate on that data set.
"""

import jax
import jax.numpy as jnp
import numpy as np

from jaxsps.methods.common import Draw, region
from jaxsps.models.base import Model
from jaxsps.models.filters import recurse
from jaxsps.models.invertible import Invertible
from jaxsps.models.regression import Regression
from jaxsps.perturbations import Source
from jaxsps.regions.base import Region
from jaxsps.regions.general import General, explained, general_fields
from jaxsps.runtime.checks import InputError
from jaxsps.runtime.devices import chunk_length
from jaxsps.runtime.linalg import kept_coordinates
from jaxsps.runtime.precision import kernel
from jaxsps.runtime.pytree import Array, pytree, static

_OVERFLOWING = 1e100


def _tamed(column: Array) -> Array:
    """Zero where an unstable candidate's output overflows.

    Each Zᵢ then stays finite, and the same function of its data set, so the test stays exact.
    """
    return jnp.where(jnp.abs(column) < _OVERFLOWING, column, 0)


@pytree
class RebuiltArx(General):
    """The test for ARX models. With `centred`, θ leaves out the offset."""

    model: Regression
    source: Source
    drawn: Array
    centred: bool = static()

    def chunk(self) -> int:
        return chunk_length(8 * self.m * self.source.rows * self.model.past_outputs)

    def ranks(self, thetas: Array) -> Array:
        model, na = self.model, self.model.past_outputs
        assert model.dynamics is not None
        offset, d = int(model.dynamics.offset), len(model.names)
        regressors = model.regressors / self.unit
        noise = model.outputs[:, None] / self.unit - regressors[:, : self.d] @ thetas.T
        forced = regressors[:, na : self.d] @ thetas.T[na:]
        # With a constant among the columns, centring changes no Zᵢ, and keeps digits.
        means = offset * jnp.mean(regressors, axis=0)
        level = jnp.mean(noise, axis=0) if self.centred else 0
        inputs = (regressors - means)[:, na : d - offset]
        fixed = jnp.concatenate([jnp.ones((len(noise), offset)), inputs], axis=1)
        shared = fixed.T @ fixed

        def statistic(past: list[Array], errors: Array) -> Array:
            past = [_tamed(column - mean) for column, mean in zip(past, means)]
            across = [jnp.tensordot(fixed, x, (0, 0)) for x in (*past, errors)]
            gram = [[*row, *(x[j] for x in across[:-1])] for j, row in enumerate(shared)]
            gram += [[None] * len(shared) + [jnp.sum(x * y, 0) for y in past] for x in past]
            sums = [*across[-1], *(jnp.sum(x * errors, 0) for x in past)]
            return explained(gram, sums, skip=int(self.centred))

        perturbed = jnp.moveaxis(self.source.apply(self.drawn, noise), 0, 1)
        ages, starts = model.rows.ages(), regressors[:, :na]
        past = recurse(thetas.T[:na], forced[:, None] + perturbed, ages, starts)[1]
        first = statistic([column[:, None] for column in starts.T], noise - level)
        energy = jnp.sum((noise - level) ** 2, axis=0)
        others = statistic(past, perturbed - level)
        return self.rank_values(first, others, energy / len(noise), energy)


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
            slopes = _tamed(jnp.where(tested[:, None], slopes, 0))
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
def perturbations_among(source: Source, tested: Array) -> Array:
    """Perturbations 1 … m − 1. Permutations are narrowed to move the tested rows alone."""
    table = source.table()[1:]
    if not source.permutes:
        return table
    # Deleting the untested entries from a uniform permutation leaves a uniform one.
    kept = jnp.take_along_axis(table, jnp.argsort(~tested[table], axis=1, stable=True), axis=1)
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
    source, fields = drawn.source, general_fields(model, drawn.source, drawn.band)
    if isinstance(model, Invertible):
        table = perturbations_among(source, model.tested)
        test = RebuiltInvertible(**fields, model=model, source=source, drawn=table)
        return region(method, model, test, drawn)
    assert isinstance(model, Regression) and model.dynamics is not None
    centred = source.permutes and model.dynamics.offset
    if centred:
        unwhiten = kept_coordinates(fields["unwhiten"], np.arange(len(model.names) - 1))[0]
        fields.update(estimate=fields["estimate"][:-1], unwhiten=unwhiten)
    table = perturbations_among(source, np.ones(source.rows, bool))
    arx = RebuiltArx(**fields, model=model, source=source, drawn=table, centred=centred)
    # After a gap the rebuilt output restarts from a measured one, which holds earlier noise.
    unbroken = len(model.rows.runs) == model.rows.experiments
    return region(method, model, arx, drawn, "exact" if unbroken else "approximate")
