"""The rebuilt-output test for ARX models, from running sums alone."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxsps._backend.batching import Batching
from jaxsps._backend.devices import chunk_length, on_cpu
from jaxsps._backend.elimination import inverse_quadratic_form
from jaxsps._backend.kernels import kernel
from jaxsps._backend.linalg import kept_coordinates, safe_norm
from jaxsps._backend.precision import on_host_if_eager
from jaxsps._backend.pytree import pytree, static
from jaxsps._backend.recursion import ArxRows, rebuilt_sums
from jaxsps._backend.types import Array, Count, Series, Thetas
from jaxsps.methods.draw import Draw
from jaxsps.models.equations import LinearEquations
from jaxsps.models.regression import Regression
from jaxsps.perturbations import Randomisation
from jaxsps.sets.searched.base import SearchedSet

_LEAST_CHUNK = 16


@pytree
class RebuiltArx(SearchedSet):
    """With permutations, θ leaves out the offset, which stays in the noise.

    Signals are in the noise's unit. With a constant among the columns, the outputs are centred,
    which changes no Zᵢ and keeps digits.

    Attributes:
        terms: the columns whose product with (1, θ̂ − θ) is the noise.
        rows: the recursion's rows, less what depends on the candidates.
        moments: Σ fixed columns ⊗ perturbed noise terms.
        centred: whether θ leaves out an offset.
    """

    outputs: Series
    terms: Float[Array, "n d+1"]
    rows: Any
    moments: Float[Array, "fixed others d+1"]
    count: Count
    centred: bool = static()

    def batching(self) -> Batching:
        """As many candidates as keep the running sums in the cache."""
        sums = (self.rows.measured.shape[1] + 1) * (self.d + self.centred + 1)
        each = (160 if on_cpu() else 32) * self.m * sums
        chunk = chunk_length(each + 64 * len(self.outputs), least=_LEAST_CHUNK)
        return Batching(chunk, 4 if chunk == _LEAST_CHUNK else 32)

    def ranks(self, thetas: Thetas) -> Array:
        fixed, past = self.rows.fixed, self.rows.measured
        na, shared, changes = past.shape[1], fixed.T @ fixed, (self.estimate - thetas).T
        feedback, weights = thetas.T[:na], jnp.vstack([jnp.ones(len(thetas)), changes])
        noise = self.terms @ weights

        def statistic(with_past: Sequence[Any], fixed_noise: Array) -> Array:
            gram = [[*shared[j], *with_past[j]] for j in range(len(shared))]
            gram += [[None] * len(shared) + list(with_past[len(shared) + j]) for j in range(na)]
            return inverse_quadratic_form(gram, [*fixed_noise, *with_past[-1]], int(self.centred))

        forced = self.outputs[:, None] - past @ feedback - noise
        rows = self.rows._replace(noise=noise, forced=forced)
        others = statistic(rebuilt_sums(rows, feedback, changes), self.moments @ weights)
        first = statistic([*fixed.T @ past, *past.T @ past, past.T @ noise], fixed.T @ noise)
        energy = jnp.sum(noise**2, axis=0)
        return self.rank_values(first, others, energy / self.count, energy)


@kernel("na", "offset")
def _prepare(
    model: LinearEquations,
    randomisation: Randomisation,
    fields: Any,
    na: int,
    offset: bool,
) -> dict[str, Any]:
    tested, count, permutes = (
        model.tested[:, None],
        randomisation.count,
        randomisation.keeps_constants,
    )
    estimate, unwhiten, scale = fields["estimate"], fields["unwhiten"], fields["noise_scale"]
    if permutes and offset:
        estimate, unwhiten = (
            estimate[:-1],
            kept_coordinates(unwhiten, np.arange(len(estimate) - 1))[0],
        )
    regressors, d = model.regressors, model.regressors.shape[1]
    inputs = regressors[:, na : d - offset]
    inputs -= offset * tested * jnp.sum(inputs, axis=0) / count
    fixed = jnp.hstack([tested * jnp.ones(int(offset)), inputs / safe_norm(inputs)])
    terms = regressors[:, : len(estimate)]
    terms = jnp.column_stack([model.outputs - terms @ estimate, terms]) / scale
    terms -= (permutes and offset) * tested * jnp.sum(terms, axis=0) / count
    signals = jnp.column_stack([model.outputs, regressors[:, :na]]) / scale
    signals -= offset * tested * jnp.sum(signals[:, 1]) / count
    drawn = randomisation.table()[1:]
    if permutes:
        perturbed = terms[drawn.T].mT
        moments = jnp.tensordot(fixed, perturbed, (0, 0)).mT
    else:
        perturbed, moments = drawn.T, jax.lax.map(lambda x: drawn @ (x[:, None] * terms), fixed.T)
    unset = jnp.zeros((len(terms), 0))
    rows = ArxRows(perturbed, unset, unset, fixed, signals[:, 1:], model.ages)
    own = {"outputs": signals[:, 0], "terms": terms, "rows": rows, "moments": moments}
    return {**own, "estimate": estimate, "unwhiten": unwhiten, "count": count}


def rebuilt_arx(drawn: Draw, model: Regression) -> RebuiltArx:
    """The set of an ARX model."""
    assert model.dynamics is not None
    permutes, offset = drawn.randomisation.keeps_constants, model.dynamics.offset == 1
    fields = drawn.searched(2 + len(model.names) * permutes)
    equations = model.equations(drawn.rowwise.size)
    fields.update(_prepare(equations, drawn.rowwise, fields, model.past_outputs, offset))
    fields["natural"] = tuple(
        x[: len(fields["estimate"])] for x in on_host_if_eager(fields["natural"])
    )
    return RebuiltArx(**fields, centred=permutes and offset)
