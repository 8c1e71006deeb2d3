"""The ellipsoids of a region: the Eᵢ, and the one that holds it."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxsps._backend.checks import whole_number
from jaxsps._backend.devices import require_memory
from jaxsps._backend.kernels import kernel
from jaxsps._backend.precision import public
from jaxsps._backend.pytree import pytree
from jaxsps._backend.types import Array, Scalar
from jaxsps.sets.ellipsoid import Ellipsoid, Factored
from jaxsps.sets.quadric.answers import quadrics_of
from jaxsps.sets.quadric.forms import Quadrics
from jaxsps.sets.quadric.level import outer_level
from jaxsps.sets.quadric.principal import spectrum
from jaxsps.sets.region import Region


@pytree
class OuterEllipsoid(Ellipsoid):
    """An `Ellipsoid` that holds a region, with the solver's state.

    Attributes:
        gap: the duality gap: how far `level` can lie above the optimum.
        steps: the most gradient steps that any Eᵢ took.
    """

    gap: Any = 0.0
    steps: Any = 0


def _in_theta(quadrics: Quadrics, inner: Array) -> tuple[Array, Factored, Scalar]:
    """The matrix in θ of a matrix in z, its factors, and the factor on levels."""
    scale = quadrics.noise_scale / jnp.sqrt(quadrics.rows)
    whiten = scale * quadrics.whiten
    factored = Factored(whiten, quadrics.unwhiten / scale, inner, quadrics.rounding)
    return whiten.T @ inner @ whiten, factored, scale**2


@kernel()
def _outer(quadrics: Quadrics, max_steps: Any, tolerance: Any) -> OuterEllipsoid:
    level, gap, steps = outer_level(quadrics, max_steps, tolerance)
    matrix, frame, scale = _in_theta(quadrics, jnp.eye(quadrics.d))
    # An infinite level stays out of the product, whose gradient it would make NaN.
    finite = jnp.isfinite(level)
    scaled = jnp.where(finite, level, 0) * scale * (1 + 4 * quadrics.rounding[0])
    level = jnp.where(finite, scaled, jnp.where(jnp.isnan(level), jnp.inf, level))
    return OuterEllipsoid(
        quadrics.estimate, matrix, level, frame, jnp.where(finite, gap * scale, 0), steps
    )


@public
def outer_ellipsoid(
    region: Region, *, max_steps: int = 50, tolerance: float = 1e-12
) -> OuterEllipsoid:
    """The ellipsoid (θ − θ̂)ᵀ R_n (θ − θ̂) ≤ level of the papers, which holds the region.

    Its level is the q-th largest of the maxima over the Eᵢ, each found by projected
    gradient on the dual. It is below 0 when fewer than q Eᵢ have a point, and inf when q of
    them are unbounded. `intervals` are tighter than this ellipsoid's bounding box.

    Args:
        max_steps: the most gradient steps. Stopping early only makes the ellipsoid larger.
        tolerance: stop at this relative duality gap.

    Returns:
        An `OuterEllipsoid`. See Carè, Campi, Csáji and Weyer (2021), section 5.

    Examples:
        >>> outer = jaxsps.outer_ellipsoid(jaxsps.sps(jaxsps.fir(u, y, 2), key=0))
        >>> bool(outer.contains([0.75, -0.3])), bool(outer.gap < 1e-9 * outer.level)
        (True, True)
    """
    quadrics = quadrics_of(region, "outer_ellipsoid", "attained_intervals")
    return _outer(quadrics, whole_number("max_steps", max_steps), float(tolerance))


@kernel()
def _ellipsoids(quadrics: Quadrics) -> Ellipsoid:
    def one(form: Array) -> Ellipsoid:
        inner, slope = form[:-1, :-1], form[-1, :-1]
        sets = jax.tree.map(lambda x: x[0], spectrum(form[None], quadrics.rounding))
        curvature = jnp.einsum("jk,jl,lk->k", sets.vectors, inner, sets.vectors)
        center = -sets.vectors @ jnp.where(sets.flat, 0, sets.slope / curvature)
        # An indefinite form still has a centre, but one with a slope along a flat axis has none.
        centred = (sets.level < jnp.inf) | ~jnp.any(sets.flat)
        level = jnp.where(centred, -form[-1, -1] - slope @ center, jnp.inf)
        matrix, frame, scale = _in_theta(quadrics, inner)
        return Ellipsoid(
            quadrics.estimate + quadrics.unwhiten @ center, matrix, level * scale, frame
        )

    return jax.vmap(one)(quadrics.forms)


@public
def ellipsoids(region: Region) -> Ellipsoid:
    """The m − 1 sets Eᵢ, as one batched `Ellipsoid`. The region is the θ in q or more of them.

    Examples:
        >>> each = jaxsps.ellipsoids(jaxsps.sps(jaxsps.fir(u, y, 2), key=0, confidence=0.8, m=10))
        >>> len(each), each[0].center.shape, each.volume().shape
        (9, (2,), (9,))
    """
    quadrics = quadrics_of(region, "ellipsoids")
    require_memory(
        64 * quadrics.forms.size, "Listing the ellipsoids", "use intervals, or a lower m"
    )
    return _ellipsoids(quadrics)
