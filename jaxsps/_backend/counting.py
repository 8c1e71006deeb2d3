"""Count the quadrics that are negative at each z, in float64.

`coefficients` has a row for each quadric, on the products xⱼxₖ, j ≤ k, of x = (z, 1). `z` has a
column for each candidate.
"""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxsps._backend.devices import chunk_length, on_cpu
from jaxsps._backend.linalg import product
from jaxsps._backend.types import Array, Ranks

_LARGEST_FUSED, _LARGEST_FUSED_ON_GPU = 12, 4
_FARTHEST = 1e100  # So far out, the signs no longer change, and squares do not yet overflow.


def monomials(x: Array) -> Array:
    """The products xⱼxₖ, j ≤ k, of the rows of x."""
    j, k = np.triu_indices(len(x))
    return x[j] * x[k]


def horner(form: Array, z: Sequence[Array]) -> Array:
    """A quadric's values by Horner's rule, written out so that XLA fuses it into one loop."""
    value, start = form[-1], 0
    for j, row in enumerate(z):
        stop = start + len(z) - j
        factor = form[stop]
        for position, other in enumerate(z[j:], start):
            factor = factor + form[position] * other
        value, start = value + factor * row, stop + 1
    return value


def is_fused(d: int) -> bool:
    """Whether counting is one long arithmetic loop, which repays slower compiling."""
    return d <= (_LARGEST_FUSED if on_cpu() else _LARGEST_FUSED_ON_GPU)


def candidates_a_chunk(d: int, m: int) -> int:
    """How many candidates to count at once."""
    return chunk_length(16 * d) if is_fused(d) else chunk_length((d + 1) ** 2 + 4 * m, least=256)


def plain_depths(coefficients: Array, z: Float[Array, "d count"]) -> Ranks:
    """How many Eᵢ hold each z. A NaN is in none."""
    if on_cpu() or not is_fused(len(z)):
        values = coefficients @ monomials(jnp.concatenate([z, jnp.ones_like(z[:1])]))
        return jnp.sum(values < 0, axis=0, dtype=jnp.int32)
    # A GPU fuses this into one sum. A sum of ints takes a hundred times as long to compile.
    negative = horner(coefficients.T[..., None], list(z)) < 0
    return jnp.sum(negative, axis=0, dtype=float).astype(jnp.int32)


def overflow_scale(whiten: Array, offsets: Float[Array, "d count"]) -> Float[Array, " count"]:
    """For columns θ − θ̂, factors of at most 1 that keep the squares of z from overflowing."""
    weights = jnp.max(jnp.abs(whiten), axis=0, keepdims=True) / _FARTHEST**2
    return jnp.minimum(1, 1 / _FARTHEST / product(weights, jnp.abs(offsets), _LARGEST_FUSED)[0])


def whitened(whiten: Array, offsets: Float[Array, "d count"]) -> Float[Array, "d count"]:
    """The z of columns θ − θ̂, drawn in along their rays where they are too far out."""
    return product(whiten, offsets * overflow_scale(whiten, offsets), _LARGEST_FUSED)
