"""General regions: recover the noise, perturb it, and rank an evaluation function."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jaxsps._backend.devices import require_memory
from jaxsps._backend.kernels import kernel
from jaxsps._backend.linalg import safe_norm
from jaxsps._backend.pytree import pytree
from jaxsps._backend.types import Array
from jaxsps.models.base import Model
from jaxsps.models.invertible import Invertible
from jaxsps.models.regression import Regression
from jaxsps.models.table import Fit, fit_table, require_independent
from jaxsps.models.valley import Valley
from jaxsps.perturbations import Source
from jaxsps.sets.base import RankTest

TIE_TOLERANCE = 1e-10
_OVERFLOWING = 1e100
_LEAST_PIVOT = 1e-12
_LARGEST_UNROLLED = 8
_DIVERGED = 1e12  # Noise this many times the output comes from a filter that has blown up.


@pytree
class General(RankTest):
    """A test that computes each Zᵢ(θ) anew.

    Attributes:
        unit: the size of the noise at the estimate. Statistics see noise in this unit.
        quiet: in that unit, the range of the noise's norm. Below it the noise is rounding, so
            every Zᵢ ties; above it the candidate has diverged.
        wins_ties: for each perturbation, whether it ranks before Z₀ when they are equal.
        valley: the curve that z follows, if the model has one.
    """

    unit: Array
    quiet: Array
    wins_ties: Array
    valley: Valley | None

    def at(self, z: Array) -> Array:
        straight = super().at(z)
        if self.valley is None:
            return straight
        shift, tangent = jax.linearize(self.valley.shift, jnp.broadcast_to(self.estimate, z.shape))
        return straight + (self.valley.shift(straight) - shift - tangent(straight - self.estimate))

    def rank_values(self, first: Array, others: Array, scale: Array, energy: Array) -> Array:
        """The ranks of Z₀, shape (count,), among the other Zᵢ, shape (m − 1, count).

        Values within rounding of `scale` are ties. `energy` is the noise's squared norm.
        """
        margin = TIE_TOLERANCE * (scale + jnp.abs(first))
        limit = jnp.where(self.wins_ties[:, None], first + margin, first - margin)
        before = (others < limit) | (self.wins_ties[:, None] & (others == limit))
        ranks = 1 + jnp.sum(before & (others > -jnp.inf), axis=0, dtype=jnp.int32)
        ranks = jnp.where(jnp.isfinite(first) & (energy <= self.quiet[1] ** 2), ranks, self.m)
        all_tie = 1 + jnp.sum(self.wins_ties, dtype=jnp.int32)
        return jnp.where(energy <= self.quiet[0] ** 2, all_tie, ranks)


def tamed(values: Array) -> Array:
    """Values held below overflow, for the outputs that an unstable candidate rebuilds.

    Each Zᵢ then stays finite, and the same function of its data set, so the test stays exact.
    """
    # Each of these is one instruction, where jnp.clip takes several to pass a NaN on.
    values = jnp.where(values < _OVERFLOWING, values, _OVERFLOWING)
    return jnp.where(values > -_OVERFLOWING, values, -_OVERFLOWING)


def explained(gram: Sequence[Sequence[Array]], sums: Sequence[Array], skip: int = 0) -> Array:
    """sumsᵀ gram⁺ sums, element by element over any batch. Only gram[j][k], j ≤ k, is read.

    The part that the first `skip` columns explain alone is left out.
    """
    size = len(sums)
    rows = [[*(gram[min(j, k)][max(j, k)] for k in range(size)), sums[j]] for j in range(size)]

    def reciprocal(pivot: Array, original: Array) -> Array:
        return jnp.where(pivot <= _LEAST_PIVOT * original, 0, 1 / pivot)

    if size <= _LARGEST_UNROLLED:
        total = jnp.zeros(())
        for j in range(size):
            inverse = reciprocal(rows[j][j], gram[j][j])
            total += (j >= skip) * inverse * rows[j][-1] ** 2
            for k in range(j + 1, size):
                factor = rows[j][k] * inverse
                rows[k][k:] = [x - factor * top for x, top in zip(rows[k][k:], rows[j][k:])]
        return total

    entries = jnp.stack(jnp.broadcast_arrays(*(entry for row in rows for entry in row)))
    system = entries.reshape(size, size + 1, *entries.shape[1:])

    def eliminate(rest: Array, j: Array) -> tuple[Array, Array]:
        top = rest[j]
        inverse = reciprocal(top[j], system[j, j])
        return rest - (top[:-1] * inverse)[:, None] * top, inverse * top[-1] ** 2

    return jnp.sum(jax.lax.scan(eliminate, system, jnp.arange(size))[1][skip:], axis=0)


@kernel()
def linearised_fit(model: Model) -> Fit:
    """The fit of a regression, or that of any other model's tangent at its estimate."""
    if isinstance(model, Regression):
        table = Table(model.regressors, model.outputs, None, model.instruments)
        return fit_table(table, model.precision)
    assert isinstance(model, Invertible)
    slopes = -jax.jacfwd(model.noise)(model.estimate)
    table = Table(slopes, model.noise(model.estimate) + slopes @ model.estimate)
    return fit_table(table, model.precision)._replace(estimate=model.estimate)


def require_identifiable(model: Model, spread: Array) -> None:
    """Refuse a regression with dependent columns."""
    if isinstance(model, Regression):
        table = Table(model.regressors, model.outputs, None, model.instruments)
        require_independent(spread, table, model.names)


@kernel()
def _locate(model: Model, source: Source) -> tuple[dict[str, Array], Array]:
    fit = linearised_fit(model)
    loudest = _DIVERGED * jnp.maximum(safe_norm(model.outputs), fit.floor)
    fields = {
        "estimate": fit.estimate,
        "unwhiten": fit.unit * fit.to_theta,
        "unit": fit.unit,
        "quiet": jnp.stack([fit.floor, loudest]) / fit.unit,
        "wins_ties": source.wins_ties(),
        "valley": model.valley() if isinstance(model, Invertible) else None,
    }
    return fields, fit.spread


def general_fields(
    model: Model, source: Source, band: tuple[int, int], tables: int = 2
) -> dict[str, Any]:
    """The fields of `General`, for a method that adds its own and uses `tables` m × n arrays."""
    require_memory(
        32 * source.m * source.rows * tables,
        f"A general region with m = {source.m:,} and {source.rows:,} rows",
        "lower m, shorten the record, or use a quadric method (iv_sps)",
    )
    fields, spread = _locate(model, source)
    require_identifiable(model, spread)
    return {**fields, "m": source.m, "band": band}
