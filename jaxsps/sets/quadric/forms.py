"""Quadric regions: each comparison of Z₀ with a Zᵢ is the sign of a quadratic in θ."""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxsps._backend.checks import InputError
from jaxsps._backend.counting import fused_depths, product_depths, screened_depths
from jaxsps._backend.devices import chunk_length, on_cpu
from jaxsps._backend.linalg import product
from jaxsps._backend.pytree import pytree, static
from jaxsps._backend.types import Array
from jaxsps.sets.base import RankTest, rank_test_of

_FARTHEST = 1e100  # So far out, the signs no longer change, and squares do not yet overflow.
_LARGEST_UNROLLED = 12
_LARGEST_SCREENED = 64


@pytree
class Quadrics(RankTest):
    """fᵢ(z) = zᵀMᵢz + 2bᵢᵀz + cᵢ, with z = whiten · (θ − θ̂). Eᵢ is the set where fᵢ < 0.

    Attributes:
        whiten: upper triangular, with R_n = (unit · whiten)ᵀ (unit · whiten) / n.
        forms: [[Mᵢ, bᵢ], [bᵢᵀ, cᵢ]], shape (m − 1, d + 1, d + 1). A margin in each cᵢ settles
            ties as π says, whatever the rounding.
        ties: the same margin for each Mᵢ, kept apart since it would spoil the geometry.
        rounding: (δ, δ₀): the relative error in the forms, and its part that is not due to the
            condition of the columns.
        unit: the size of the residual, which scales z to order 1.
        exact_fit: whether the residual is only rounding.
        spare: how many more columns are tested than there are parameters. With none, the region
            holds θ̂.
    """

    whiten: Array
    forms: Array
    ties: Array
    rounding: Array
    unit: Array
    exact_fit: Array
    spare: int = static()

    def shrinkage(self, offsets: Array) -> Array:
        """For columns θ − θ̂, factors of at most 1 that keep the squares of z from overflowing."""
        weights = jnp.max(jnp.abs(self.whiten), axis=0) / _FARTHEST**2
        if self.d <= _LARGEST_UNROLLED:
            size = sum(jnp.abs(row) * weight for row, weight in zip(offsets, weights))
        else:
            size = weights @ jnp.abs(offsets)
        return jnp.minimum(1, 1 / _FARTHEST / size)

    def whitened(self, thetas: Array) -> Array:
        """The z of candidates of shape (count, d), as shape (d, count)."""
        offsets = (thetas - self.estimate).T
        offsets *= self.shrinkage(offsets)
        if self.d > _LARGEST_UNROLLED:
            return self.whiten @ offsets
        return sum(self.whiten[:, j, None] * offsets[j] for j in range(self.d))

    def values(self, z: Array) -> tuple[Array, Array]:
        """At one z, each fᵢ with its tie margin, and half of each gradient."""
        slopes = product(self.forms, jnp.append(z, 1)[:, None])[..., 0]
        gradients = slopes[:, :-1] + self.ties[:, None] * z
        return product(gradients, z[:, None])[:, 0] + slopes[:, -1], gradients

    def coefficients(self) -> Array:
        """Each fᵢ's coefficients on the products xⱼxₖ, j ≤ k, of x = (z, 1)."""
        j, k = np.triu_indices(self.d + 1)
        squares = ((j == k) & (k < self.d)).astype(float)
        return self.forms[:, j, k] * np.where(j == k, 1.0, 2.0) + self.ties[:, None] * squares

    def lenient(self) -> "Quadrics":
        """After an exact fit: with every tie won by the candidate, so that the fit is inside."""
        forms = np.array(self.forms)
        forms[:, -1, -1] = -np.abs(forms[:, -1, -1])
        return dataclasses.replace(self, forms=forms, ties=-np.abs(self.ties))

    def is_one_loop(self) -> bool:
        return self.d <= _LARGEST_UNROLLED and on_cpu()

    def chunk(self) -> int:
        if self.is_one_loop():
            return chunk_length(32 * self.d)
        return chunk_length((self.d + 1) ** 2 + 4 * self.m, least=256)

    def ranks(self, thetas: Array) -> Array:
        if len(thetas) == 1:
            inside = self.values(self.whitened(thetas)[:, 0])[0] < 0
            return self.m - jnp.sum(inside, dtype=jnp.int32, keepdims=True)
        depths = screened_depths if self.d <= _LARGEST_SCREENED and on_cpu() else product_depths
        depths = fused_depths if self.is_one_loop() else depths
        # A NaN is in no Eᵢ, so it ranks last.
        return self.m - depths(self.coefficients(), self.whitened(thetas))


def quadrics_of(region: Any, caller: str, instead: str = "") -> Quadrics:
    """The quadrics of a region, for a function that needs them."""
    test = rank_test_of(region)
    if not isinstance(test, Quadrics):
        raise InputError(
            f"{caller} needs a quadric region, and this {region.method} region is a general one. "
            "iv_sps and ud_sps give quadric regions for ARX models, and sps does for FIR and "
            f"other regressions.{instead and ' For this region use ' + instead + '.'}"
        )
    return test
