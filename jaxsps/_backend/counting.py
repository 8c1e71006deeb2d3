"""Three ways to count the quadrics that are negative at each z, each fastest for some d.

`coefficients` has a row for each quadric, on the products xⱼxₖ, j ≤ k, of x = (z, 1). `z` has a
column for each candidate.
"""

import jax
import jax.numpy as jnp
import numpy as np

from jaxsps._backend.types import Array

# As much as one fused loop handles before it slows.
_PRODUCTS_A_PASS, _FORMS_A_PASS = 90, 9
_REDONE = 64


def _monomials(x: Array) -> Array:
    j, k = np.triu_indices(len(x))
    return x[j] * x[k]


def product_depths(coefficients: Array, z: Array) -> Array:
    """How many Eᵢ hold each z, by one matrix product."""
    values = coefficients @ _monomials(jnp.concatenate([z, jnp.ones_like(z[:1])]))
    return jnp.sum(values < 0, axis=0, dtype=jnp.int32)


def screened_depths(coefficients: Array, z: Array) -> Array:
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

    def redo(state: tuple[Array, Array]) -> tuple[Array, Array]:
        depths, doubtful = state
        (chosen,) = jnp.nonzero(doubtful, size=_REDONE)
        exact = product_depths(coefficients, z[:, chosen])
        return depths.at[chosen].set(exact), doubtful.at[chosen].set(False)

    return jax.lax.while_loop(lambda state: jnp.any(state[1]), redo, (surely, surely != perhaps))[0]


def fused_depths(coefficients: Array, z: Array) -> Array:
    """How many Eᵢ hold each z, by Horner's rule written out, which XLA fuses into one loop."""
    count, size = coefficients.shape
    group = min(count, _FORMS_A_PASS, max(1, _PRODUCTS_A_PASS // size))
    padded = jnp.pad(coefficients, ((0, -count % group), (0, 0)))
    rows = list(z)

    def count_group(depth: Array, forms: Array) -> tuple[Array, None]:
        for form in forms:
            value, start = form[-1], 0
            for j, row in enumerate(rows):
                stop = start + len(rows) - j
                factor = form[stop]
                for position, other in enumerate(rows[j:], start):
                    factor = factor + form[position] * other
                value, start = value + factor * row, stop + 1
            depth = depth + (value < 0).astype(depth.dtype)
        return depth, None

    # Counts as wide as the values need no packing between vector lanes.
    none = jnp.zeros(z.shape[1], jnp.int64)
    return jax.lax.scan(count_group, none, padded.reshape(-1, group, size))[0].astype(jnp.int32)
