"""Ways to count the quadrics that are negative at each z, each fastest for some d.

`coefficients` has a row for each quadric, on the products xⱼxₖ, j ≤ k, of x = (z, 1). `z` has a
column for each candidate.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxsps._backend.devices import chunk_length, on_cpu
from jaxsps._backend.linalg import product
from jaxsps._backend.types import Array, Ranks

# As much as one fused loop handles before it slows.
_PRODUCTS_A_PASS, _FORMS_A_PASS = 90, 9
_REDONE = 64
_LARGEST_FUSED, _LARGEST_FUSED_ON_GPU = 12, 4
_LARGEST_SCREENED = 64
_FARTHEST = 1e100  # So far out, the signs no longer change, and squares do not yet overflow.


def _monomials(x: Array) -> Array:
    j, k = np.triu_indices(len(x))
    return x[j] * x[k]


def product_depths(coefficients: Array, z: Float[Array, "d count"]) -> Ranks:
    """How many Eᵢ hold each z, by one matrix product."""
    values = coefficients @ _monomials(jnp.concatenate([z, jnp.ones_like(z[:1])]))
    return jnp.sum(values < 0, axis=0, dtype=jnp.int32)


def screened_depths(coefficients: Array, z: Float[Array, "d count"]) -> Ranks:
    """The same, in float32 wherever a worst-case error bound shows that this changes nothing."""
    d, count = z.shape
    if count <= _REDONE:
        return product_depths(coefficients, z)
    # The part that all the forms share, α‖z‖² + γ, stays in float64. What is left is small.
    j, k = np.triu_indices(d + 1)
    squares, constant = (j == k) & (k < d), j == d
    alpha, gamma = jnp.mean(coefficients[:, squares]), jnp.mean(coefficients[:, -1])
    rest = (coefficients - alpha * squares - gamma * constant) * d ** -(
        (1.0 * (j == d) + (k == d)) / 2
    )
    largest = jnp.sqrt(jnp.max(jnp.sum(rest**2, axis=1))) + 1e-300
    square = jnp.sum(z**2, axis=0)
    x = jnp.concatenate([z, jnp.full_like(z[:1], d**0.5)]) / jnp.sqrt(square + d)
    # Both factors now have norm at most 1, so the error is below a rounding unit for each term.
    values = (rest / largest).astype(jnp.float32) @ _monomials(x.astype(jnp.float32))
    limit = -(alpha * square + gamma) / (square + d) / largest
    error = 2.0**-24 * (1.01 * len(j) + 8 + 2 * jnp.abs(limit))
    surely, perhaps = (
        jnp.sum(values < (limit + side * error).astype(jnp.float32), axis=0, dtype=jnp.int32)
        for side in (-1, 1)
    )

    def redo(state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        depths, doubtful = state
        (chosen,) = jnp.nonzero(doubtful, size=_REDONE)
        exact = product_depths(coefficients, z[:, chosen])
        return depths.at[chosen].set(exact), doubtful.at[chosen].set(False)

    return jax.lax.while_loop(lambda state: jnp.any(state[1]), redo, (surely, surely != perhaps))[0]


def _horner(form: Array, z: Array) -> Array:
    rows, value, start = list(z), form[-1], 0
    for j, row in enumerate(rows):
        stop = start + len(rows) - j
        factor = form[stop]
        for position, other in enumerate(rows[j:], start):
            factor = factor + form[position] * other
        value, start = value + factor * row, stop + 1
    return value


def fused_depths(coefficients: Array, z: Float[Array, "d count"], first: Any = None) -> Ranks:
    """How many Eᵢ hold each z, by Horner's rule written out, which XLA fuses into one loop.

    Args:
        first: count only this many Eᵢ, and up to a few more.
    """
    count, size = coefficients.shape
    group = min(count, _FORMS_A_PASS, max(1, _PRODUCTS_A_PASS // size))
    groups = jnp.pad(coefficients, ((0, -count % group), (0, 0))).reshape(-1, group, size)

    def count_group(number: Any, depth: jax.Array) -> jax.Array:
        for form in groups[number]:
            depth = depth + (_horner(form, z) < 0).astype(depth.dtype)
        return depth

    # Counts as wide as the values need no packing between vector lanes.
    none, passes = (
        jnp.zeros(z.shape[1], jnp.int64),
        -(-(count if first is None else first) // group),
    )
    return jax.lax.fori_loop(0, passes, count_group, none).astype(jnp.int32)


def broadcast_depths(coefficients: Array, z: Float[Array, "d count"]) -> Ranks:
    """The same for all the forms at once, which a GPU fuses into one sum."""
    # A sum of ints takes a hundred times as long to compile.
    negative = _horner(coefficients.T[..., None], z) < 0
    return jnp.sum(negative, axis=0, dtype=float).astype(jnp.int32)


def is_fused(d: int) -> bool:
    """Whether counting is one long arithmetic loop, which repays slower compiling."""
    return d <= (_LARGEST_FUSED if on_cpu() else _LARGEST_FUSED_ON_GPU)


def candidates_a_chunk(d: int, m: int) -> int:
    """How many candidates to count at once."""
    return chunk_length(32 * d) if is_fused(d) else chunk_length((d + 1) ** 2 + 4 * m, least=256)


def depths(coefficients: Array, z: Float[Array, "d count"]) -> Ranks:
    """How many Eᵢ hold each z, in the way that is fastest here. A NaN is in none."""
    screened = screened_depths if len(z) <= _LARGEST_SCREENED and on_cpu() else product_depths
    fused = fused_depths if on_cpu() else broadcast_depths
    return (fused if is_fused(len(z)) else screened)(coefficients, z)


def overflow_scale(whiten: Array, offsets: Float[Array, "d count"]) -> Float[Array, " count"]:
    """For columns θ − θ̂, factors of at most 1 that keep the squares of z from overflowing."""
    weights = jnp.max(jnp.abs(whiten), axis=0, keepdims=True) / _FARTHEST**2
    return jnp.minimum(1, 1 / _FARTHEST / product(weights, jnp.abs(offsets), _LARGEST_FUSED)[0])


def whitened(whiten: Array, offsets: Float[Array, "d count"]) -> Float[Array, "d count"]:
    """The z of columns θ − θ̂, drawn in along their rays where they are too far out."""
    return product(whiten, offsets * overflow_scale(whiten, offsets), _LARGEST_FUSED)
