"""The quadrics of a set: each comparison of Z₀ with a Zᵢ is the sign of a quadratic in θ."""

import dataclasses
from typing import Self

import numpy as np
from jaxtyping import Float

from jaxsps._backend.linalg import product
from jaxsps._backend.precision import namespace
from jaxsps._backend.pytree import pytree, static
from jaxsps._backend.types import Array, Count, Flag, Scalar, Theta
from jaxsps.sets.base import ConfidenceSet


@pytree
class Quadrics(ConfidenceSet):
    """fᵢ(z) = zᵀMᵢz + 2bᵢᵀz + cᵢ, with z = whiten · (θ − θ̂). Eᵢ is the set where fᵢ < 0.

    Attributes:
        whiten: upper triangular, with R_n = (noise_scale · whiten)ᵀ (noise_scale · whiten) / n.
        forms: [[Mᵢ, bᵢ], [bᵢᵀ, cᵢ]]. A margin in each cᵢ settles ties as π says, whatever the
            rounding.
        ties: the same margin for each Mᵢ, kept apart since it would spoil the geometry.
        rounding: (δ, δ₀): the relative error in the forms, and its part that is not due to the
            condition of the columns.
        noise_scale: the size of the residual, which scales z to order 1.
        rows: n.
        exact_fit: whether the residual is only rounding.
        overidentified: whether more columns are tested than there are parameters. If not, the
            set holds θ̂.
    """

    whiten: Float[Array, "d d"]
    forms: Float[Array, "others d+1 d+1"]
    ties: Float[Array, " others"]
    rounding: Float[Array, "2"]
    noise_scale: Scalar
    rows: Count
    exact_fit: Flag
    overidentified: bool = static()

    def values(self, z: Theta) -> tuple[Float[Array, " others"], Float[Array, "others d"]]:
        """At one z, each fᵢ with its tie margin, and half of each gradient."""
        slopes = product(self.forms, namespace(z).append(z, 1)[:, None])[..., 0]
        gradients = slopes[:, :-1] + self.ties[:, None] * z
        return product(gradients, z[:, None])[:, 0] + slopes[:, -1], gradients

    def depth(self, z: Theta) -> Count:
        """How many Eᵢ hold one z."""
        return namespace(z).sum(self.values(z)[0] < 0, dtype=np.int32)

    def coefficients(self) -> Float[Array, "others monomials"]:
        """Each fᵢ's coefficients on the products xⱼxₖ, j ≤ k, of x = (z, 1)."""
        j, k = np.triu_indices(self.d + 1)
        squares = ((j == k) & (k < self.d)).astype(float)
        return self.forms[:, j, k] * np.where(j == k, 1.0, 2.0) + self.ties[:, None] * squares

    def with_ties_inside(self) -> Self:
        """After an exact fit: with every tie won by the candidate, so that the fit is inside."""
        forms = np.array(self.forms)
        forms[:, -1, -1] = -np.abs(forms[:, -1, -1])
        return dataclasses.replace(self, forms=forms, ties=-np.abs(self.ties))
