"""The few ellipsoids that decide whether a point is inside.

Points within the q-th largest ball around θ̂ that an Eᵢ holds are inside. An Eᵢ that lies within
that ball can then decide nothing.
"""

import numpy as np
from jaxtyping import Bool, Float

from jaxsps._backend.counting import fused_depths, whitened
from jaxsps._backend.linalg import eigh
from jaxsps._backend.precision import namespace, on_host_if_eager
from jaxsps._backend.pytree import pytree
from jaxsps._backend.types import Array, Count, Scalar, Theta, Thetas
from jaxsps.sets.quadric.forms import Quadrics

_CLEARANCES = np.geomspace(1e-3, 3, 32)
_SAFETY = 1e-6


@pytree
class Deciding:
    """The first `count` rows of `coefficients` decide, between two balls of these squared radii."""

    estimate: Theta
    whiten: Float[Array, "d d"]
    coefficients: Float[Array, "others monomials"]
    count: Count
    inner: Scalar
    outer: Scalar
    q: Count

    def holds(self, thetas: Thetas) -> Bool[Array, " count"]:
        """Whether each candidate is inside."""
        z = whitened(self.whiten, (thetas - self.estimate).T)
        depths = fused_depths(self.coefficients, z, self.count)
        return (depths >= self.q) | (sum(row**2 for row in z) < self.inner)


def _squared_radii(forms: Array, ties: Array) -> tuple[Array, Array]:
    """For each Eᵢ: of a ball that it holds, and of one that holds it.

    Both are values of the dual function, at multipliers below and above its poles.
    """
    xp = namespace(forms)
    curvature, vectors = (np.linalg.eigh if xp is np else eigh)(xp.nan_to_num(forms[:, :-1, :-1]))
    curvature, constant = curvature + ties[:, None], forms[:, -1, -1]
    squares = xp.einsum("kj,kjl->kl", forms[:, -1, :-1], vectors) ** 2
    least, most = xp.min(curvature, axis=1), xp.max(curvature, axis=1)

    def dual(multiplier: Array, side: int) -> Array:
        gain = multiplier * xp.sum(squares / (multiplier[..., None] * curvature - 1), axis=-1)
        return multiplier * (gain - constant + side * _SAFETY * (xp.abs(gain) + xp.abs(constant)))

    inner = xp.max(dual(1 / (1 + _CLEARANCES[:, None]) / xp.maximum(most, _SAFETY), -1), axis=0)
    outer = xp.min(dual((1 + _CLEARANCES[:, None]) / xp.maximum(least, 1e-3), 1), axis=0)
    known = xp.all(xp.isfinite(forms), axis=(1, 2))
    return xp.where(known, inner, 0), xp.where(known & (least > 1e-3), outer, np.inf)


def deciding(quadrics: Quadrics) -> Deciding:
    """The ellipsoids that matter, the largest first."""
    quadrics = on_host_if_eager(quadrics)
    xp = namespace(quadrics)
    with np.errstate(all="ignore"):
        inner, outer = _squared_radii(quadrics.forms, quadrics.ties)
    ball = xp.maximum(xp.sort(inner)[-quadrics.q], 0)
    ordered = quadrics.coefficients()[xp.argsort(-outer)]
    count = xp.asarray(xp.sum(~(outer < ball)))
    fields = (
        ordered,
        count,
        xp.asarray(ball),
        xp.asarray(xp.sort(outer)[-quadrics.q]),
        xp.asarray(quadrics.q),
    )
    return Deciding(quadrics.estimate, quadrics.whiten, *fields)
