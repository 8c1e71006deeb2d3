"""Regions that redraw the input, and so are exact for any noise that is independent of it.

Zᵢ(θ) = ‖Qᵢᵀ(y − Φθ)‖², for an orthonormal basis Qᵢ of the columns that input i makes.
"""

import functools
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxsps._backend.batching import Batching
from jaxsps._backend.devices import chunk_length, require_memory
from jaxsps._backend.elimination import inverse_quadratic_form
from jaxsps._backend.linalg import whitened_sums
from jaxsps._backend.precision import namespace
from jaxsps._backend.pytree import pytree
from jaxsps._backend.types import Array, Series, Theta, Thetas
from jaxsps.methods.draw import quadric_set
from jaxsps.models.base import Model, require_model
from jaxsps.models.basis_system import system_of
from jaxsps.models.input_columns import Filters, Whitener
from jaxsps.models.redrawn import Redrawn, impulse_responses, redrawn
from jaxsps.models.redraws import Law
from jaxsps.models.regression import Regression
from jaxsps.models.transfer import LinearSystem
from jaxsps.perturbations import rejected_ranks
from jaxsps.sets.quadric.answers import QuadricSet
from jaxsps.sets.region import Region
from jaxsps.sets.searched.base import SearchedSet, locate


def redrawn_quadrics(
    plan: Redrawn, tested: Regression, filters: Filters, ranks: tuple[int, int]
) -> QuadricSet:
    """The quadric set of a regression on the tested rows."""
    table = namespace(tested).vstack([tested.regressors.T, tested.outputs]).T
    own = len(tested.names) if tested.instruments is None else 0
    sums = plan.map(whitened_sums, filters, table, own, 0)
    return quadric_set(tested, plan.draws.ties(), ranks, bool(tested.extra_names), sums)


@pytree
class RedrawnOutputError(SearchedSet):
    """The columns are the Jacobian at θ. A spare redraw gives one Gram matrix for them all."""

    system: LinearSystem
    whitener: Whitener
    inputs: Float[Array, "_ inputs samples"]
    outputs: Series

    def batching(self) -> Batching:
        return Batching(chunk_length(64 * self.inputs[0].size * (self.d + 1), least=4), 4)

    def ranks(self, thetas: Thetas) -> Array:
        count, length = self.inputs.shape[1], self.whitener.length
        respond = functools.partial(impulse_responses, self.system, count, length)

        def columns(responses: Array, signals: Array) -> Array:
            return self.whitener.columns(Filters(responses=responses), signals[None])[0]

        def values(theta: Theta) -> tuple[Array, Array]:
            fitted = columns(respond(theta)[None], self.inputs[0])[0]
            noise = (self.outputs - fitted) / self.noise_scale
            slopes = jnp.moveaxis(jax.jacfwd(respond)(theta), -1, 0) / self.noise_scale
            # The sums are linear in the input, so one pass backward serves every redraw.
            weights = jax.jacrev(lambda signals: columns(slopes, signals) @ noise)(self.inputs[0])
            sums, spare = jnp.einsum("jkt,ikt->ji", weights, self.inputs[:-1]), self.inputs[-1]
            gram = (table := columns(slopes, spare)) @ table.T
            return inverse_quadratic_form(list(gram), list(sums)), noise @ noise

        found, energy = jax.vmap(values, out_axes=(1, 0))(thetas)
        return self.rank_values(found[0], found[1:], energy / len(self.outputs), energy)


def _searched(plan: Redrawn, tangent: Regression, ranks: tuple[int, int]) -> RedrawnOutputError:
    m, (count, samples) = plan.draws.m, plan.draws.signals.shape
    job = f"Holding {m:,} inputs of {samples:,} samples"
    require_memory(64 * m * count * samples, job, "lower m, or use a Laguerre model")
    fields, _ = locate(tangent.equations(tangent.padded_size(False)), plan.draws.ties())
    fields["natural"] = tuple(x[: plan.d] for x in cast(Any, plan.model).noise_map.natural_range())
    return RedrawnOutputError(
        **fields,
        m=m,
        accepted=np.array(ranks),
        system=system_of(plan.form),
        whitener=plan.whitener,
        inputs=plan.draws.inputs(np.arange(m + 1)),
        outputs=plan.whitener(plan.outputs),
    )


def redrawn_region(
    method: str, model: Model, law: Law, key: Any, confidence: float, m: int | None, block: int
) -> Region:
    """The region of "SPS", or of "UD-SPS", which also takes the model's extra columns."""
    m, q = rejected_ranks(confidence, m)
    plan, ranks = redrawn(require_model(model), law, key, m, block), (1, m - q)
    tested, filters = plan.regression(extra=method == "UD-SPS")
    test = (
        redrawn_quadrics(plan, tested, filters, ranks)
        if plan.model.regression()
        else _searched(plan, tested, ranks)
    )
    labels = tested.names, float(confidence), plan.guarantee, f"redrawn {method}", plan.form
    return Region(test, plan.draws.ties(), *labels, ranks, len(tested.rows), plan.caveat)
