"""The rebuilt-output test for ARX models, as one recursion that keeps only running sums."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental.xla_metadata import set_xla_metadata

from jaxsps._backend.devices import chunk_length, on_cpu
from jaxsps._backend.kernels import kernel
from jaxsps._backend.linalg import safe_norm
from jaxsps._backend.pytree import pytree, static
from jaxsps._backend.types import Array
from jaxsps.models.regression import Regression
from jaxsps.sets.searched.base import General, explained, tamed

_MOST_WRITTEN_OUT = 24
_LEAST_CHUNK = 16
_SMALLEST_HINTED = 1024


def _fixed_columns(model: Regression) -> Array:
    """The regressors that are not outputs, scaled. A constant comes first, and centres the rest."""
    assert model.dynamics is not None
    offset = int(model.dynamics.offset)
    inputs = model.regressors[:, model.past_outputs : len(model.names) - offset]
    inputs -= offset * jnp.mean(inputs, axis=0)
    return jnp.concatenate([jnp.ones((len(inputs), offset)), inputs / safe_norm(inputs)], axis=1)


def _noise_terms(model: Regression, estimate: Array, unit: Array) -> Array:
    """Columns whose product with (1, θ̂ − θ) is the noise. Without its offset, it is centred."""
    regressors = model.regressors[:, : len(estimate)]
    terms = jnp.column_stack([model.outputs - regressors @ estimate, regressors]) / unit
    return terms - (len(estimate) < len(model.names)) * jnp.mean(terms, axis=0)


@kernel("permutes")
def perturbed_data(
    model: Regression, drawn: Array, estimate: Array, unit: Array, permutes: bool
) -> dict[str, Array]:
    """The fields `by_row` and `moments` of `RebuiltArx`, from signs or permutations (m − 1, n)."""
    fixed, terms = _fixed_columns(model), _noise_terms(model, estimate, unit)
    if permutes:
        by_row = terms[drawn.T].mT
        return {"by_row": by_row, "moments": jnp.tensordot(fixed, by_row, (0, 0)).mT}
    moments = jax.lax.map(lambda column: drawn @ (column[:, None] * terms), fixed.T)
    return {"by_row": drawn.T, "moments": moments}


def _add_products(sums: Any, left: Sequence[Array], right: Sequence[Array]) -> Any:
    """Add left ⊗ right: as lists, which is fastest, or as one array, which compiles at any size."""
    if isinstance(sums, list):
        return [[total + a * b for total, b in zip(row, right)] for row, a in zip(sums, left)]
    return sums + jnp.stack(jnp.broadcast_arrays(right[0], *left)[1:])[:, None] * jnp.stack(right)


@pytree
class RebuiltArx(General):
    """With permutations, θ leaves out the offset, which stays in the noise.

    Attributes:
        by_row: each row's signs, shape (n, m − 1); or its permuted noise terms, shape
            (n, d + 1, m − 1), from which the noise is made faster than it could be gathered.
        moments: Σ fixed columns ⊗ perturbed noise terms, shape (columns, m − 1, d + 1).
    """

    model: Regression
    by_row: Array
    moments: Array
    permutes: bool = static()

    def chunk(self) -> int:
        """How many candidates keep the running sums in the cache."""
        sums = (self.model.past_outputs + 1) * (len(self.model.names) + 1)
        return chunk_length(160 * self.m * sums + 64 * len(self.model.rows), least=_LEAST_CHUNK)

    def chunks_a_call(self) -> int:
        return 4 if self.chunk() == _LEAST_CHUNK else 32

    def _rebuilt_sums(self, thetas: Array, rows: tuple[Array, ...]) -> Any:
        """On each perturbed data set, Σ (fixed columns, past outputs, noise) ⊗ past outputs."""
        _, _, _, fixed, starts, _ = rows
        na, restarts = self.model.past_outputs, len(self.model.rows.runs) > 1
        feedback, weights = thetas.T[:na], (self.estimate - thetas).T

        def step(state: tuple, row: tuple) -> tuple[tuple, None]:
            (past, sums), (which, now, forced, known, start, fresh) = state, row
            if restarts:
                past = [jnp.where(fresh, value, lag) for value, lag in zip(start, past)]
            if self.permutes:
                w = sum((x[:, None] * by for x, by in zip(which[1:], weights)), which[0, :, None])
            else:
                w = which[:, None] * now
            output = sum(a * lag for a, lag in zip(feedback, past)) + (forced + w)
            return (
                [tamed(output), *past[:-1]],
                _add_products(sums, [*known, *past, w], past),
            ), None

        zero, height = jnp.zeros((self.m - 1, len(thetas))), fixed.shape[1] + na + 1
        sums = [[zero] * na] * height
        state = (
            [zero + value for value in starts[0]],
            sums if height * na <= _MOST_WRITTEN_OUT else jnp.zeros((height, na, *zero.shape)),
        )
        return jax.lax.scan(step, state, rows, unroll=2)[0][1]

    def ranks(self, thetas: Array) -> Array:
        model, na = self.model, self.model.past_outputs
        assert model.dynamics is not None
        regressors, fixed = model.regressors / self.unit, _fixed_columns(model)
        feedback, centred = thetas.T[:na], self.d < len(model.names)
        weights = jnp.vstack([jnp.ones(len(thetas)), (self.estimate - thetas).T])
        noise = _noise_terms(model, self.estimate, self.unit) @ weights
        # With a constant among the columns, shifting the outputs changes no Zᵢ, and keeps digits.
        shift = model.dynamics.offset * jnp.mean(regressors[:, 0])
        starts, shared = regressors[:, :na] - shift, fixed.T @ fixed
        forced = model.outputs[:, None] / self.unit - shift - starts @ feedback - noise

        def statistic(with_past: Sequence[Any], fixed_noise: Array) -> Array:
            gram = [[*shared[j], *with_past[j]] for j in range(len(shared))]
            gram += [[None] * len(shared) + list(with_past[len(shared) + j]) for j in range(na)]
            return explained(gram, [*fixed_noise, *with_past[-1]], skip=int(centred))

        rows = (self.by_row, noise, forced, fixed, starts, jnp.asarray(model.rows.ages() == 0))
        sums = jax.jit(lambda *arguments: self._rebuilt_sums(*arguments))(thetas, rows)
        if on_cpu() and self.m * len(thetas) >= _SMALLEST_HINTED:
            # A hint to compile the loop as one function, which halves its time. XLA does the
            # same unasked for tiny loops, and cannot nest the two.
            sums = set_xla_metadata(sums, xla_cpu_small_call="true", inlineable="false")
        others = statistic(sums, self.moments @ weights)
        first = statistic(
            [*fixed.T @ starts, *starts.T @ starts, starts.T @ noise], fixed.T @ noise
        )
        energy = jnp.sum(noise**2, axis=0)
        return self.rank_values(first, others, energy / len(noise), energy)
