"""The sums that the rebuilt-output test of an ARX model needs, by one tuned recursion."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.experimental.xla_metadata import set_xla_metadata
from jaxtyping import Float

from jaxsps._backend.devices import chunk_length, on_cpu
from jaxsps._backend.filters import Ages, recurse, shifted
from jaxsps._backend.types import Array, Columns

_OVERFLOWING = 1e100
_MOST_WRITTEN_OUT = 24
_SMALLEST_HINTED = 1024


class ArxRows(NamedTuple):
    """What the recursion reads at each row, for a batch of candidates.

    Attributes:
        perturbed: each row's signs, shape (n, m − 1); or its permuted noise terms, shape
            (n, d + 1, m − 1), from which the noise is made faster than it could be gathered.
        forced: the part of the output that neither the noise nor the past outputs explain.
        fixed: the regressors that are not outputs.
        measured: the measured past outputs, from which a run starts.
        ages: how many rows of its run come before. Padding restarts from zero, and adds nothing.
    """

    perturbed: Array
    noise: Float[Array, "n count"]
    forced: Float[Array, "n count"]
    fixed: Columns
    measured: Columns
    ages: Ages


def clip_overflow(values: Array) -> Array:
    """Values held below overflow, for the outputs that an unstable candidate rebuilds.

    Each Zᵢ then stays finite, and the same function of its data set, so the test stays exact.
    """
    # Each of these is one instruction, where jnp.clip takes several to pass a NaN on.
    values = jnp.where(values < _OVERFLOWING, values, _OVERFLOWING)
    return jnp.where(values > -_OVERFLOWING, values, -_OVERFLOWING)


def _add_products(sums: Any, left: Sequence[Array], right: Sequence[Array]) -> Any:
    """Add left ⊗ right: as lists, which is fastest, or as one array, which compiles at any size."""
    if isinstance(sums, list):
        return [[total + a * b for total, b in zip(row, right)] for row, a in zip(sums, left)]
    return sums + jnp.stack(jnp.broadcast_arrays(right[0], *left)[1:])[:, None] * jnp.stack(right)


def _perturbed_noise(row: ArxRows, weights: Array) -> Array:
    """At one row, for each perturbation and candidate."""
    if row.perturbed.ndim == 1:
        return row.perturbed[:, None] * row.noise
    terms = (x[:, None] * weight for x, weight in zip(row.perturbed[1:], weights))
    return sum(terms, row.perturbed[0, :, None])


def _by_filtering(rows: ArxRows, feedback: Array, weights: Array) -> Array:
    """The plain form, which holds every rebuilt output, and so is parallel in time."""
    w = jax.vmap(_perturbed_noise, (0, None))(rows, weights)
    before = rows.measured * (jnp.arange(len(feedback)) >= rows.ages[:, None])
    drive = w + (rows.forced + before @ feedback)[:, None]
    outputs = clip_overflow(jax.vmap(recurse, (1, 2, None), 2)(feedback, drive, rows.ages))
    past = [shifted(outputs, k + 1, rows.ages) + x[:, None, None] for k, x in enumerate(before.T)]
    left = [*rows.fixed.T[..., None, None], *past, w]
    return jnp.array([[jnp.sum(one * other, axis=0) for other in past] for one in left])


def _recursion(rows: ArxRows, feedback: Array, weights: Array) -> Any:
    def step(state: tuple[list[Any], Any], row: ArxRows) -> tuple[tuple[list[Any], Any], None]:
        past = [jnp.where(row.ages == 0, value, lag) for value, lag in zip(row.measured, state[0])]
        w = _perturbed_noise(row, weights)
        output = sum(a * lag for a, lag in zip(feedback, past)) + (row.forced + w)
        sums = _add_products(state[1], [*row.fixed, *past, w], past)
        return ([clip_overflow(output), *past[:-1]], sums), None

    zero, na = jnp.zeros((rows.perturbed.shape[-1], feedback.shape[1])), len(feedback)
    height = rows.fixed.shape[1] + na + 1
    sums = [[zero] * na] * height
    first = sums if height * na <= _MOST_WRITTEN_OUT else jnp.zeros((height, na, *zero.shape))
    return jax.lax.scan(step, ([zero] * na, first), rows, unroll=2 if on_cpu() else 16)[0][1]


def rebuilt_sums(rows: ArxRows, feedback: Array, weights: Array) -> Any:
    """On each perturbed data set, Σ (fixed columns, past outputs, noise) ⊗ past outputs.

    Args:
        feedback: the candidates' a, shape (na, candidates).
        weights: their θ̂ − θ, shape (d, candidates).
    """
    data_sets = rows.perturbed.shape[-1] * feedback.shape[1]
    if not on_cpu() and chunk_length(8 * data_sets * len(rows.ages)) > 1:
        # Too few data sets to fill a GPU at each row.
        return _by_filtering(rows, feedback, weights)
    sums = jax.jit(_recursion)(rows, feedback, weights)
    if on_cpu() and data_sets >= _SMALLEST_HINTED:
        # A hint to compile the loop as one function, which halves its time. XLA does the
        # same unasked for tiny loops, and cannot nest the two.
        return set_xla_metadata(sums, xla_cpu_small_call="true", inlineable="false")
    return sums
