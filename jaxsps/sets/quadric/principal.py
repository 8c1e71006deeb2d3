"""Quadrics in principal form: the one representation behind all closed-form geometry."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Bool, Float

from jaxsps._backend.linalg import eigh, inverse_cholesky, left_singular, solve
from jaxsps._backend.loops import branch
from jaxsps._backend.precision import namespace
from jaxsps._backend.types import Array, Thetas

_SMALLEST_GAP = 1e-6


class Principal(NamedTuple):
    """The sets {center + w · axes : Σ wⱼ² ≤ level}, where the sum leaves out the flat axes.

    Each is a little larger than the set it stands for, by more than rounding can move it.

    Attributes:
        level: below 0 for an empty set, and inf where the set is taken as everything.
        flat: the axes, of unit length, along which the set is a cylinder.
        flat_tolerance: a direction whose share in the flat axes is below this counts as bounded.
    """

    center: Float[Array, "k d"]
    axes: Float[Array, "k d d"]
    level: Float[Array, " k"]
    flat: Bool[Array, "k d"]
    flat_tolerance: Float[Array, " k"]


class Spectrum(NamedTuple):
    """Quadrics along the eigenvectors of M: f = Σ curvatureⱼ xⱼ² + 2 slopeⱼ xⱼ + c.

    Flat axes have curvature 1 and slope 0 here. The other fields are those of `Principal`.
    """

    curvature: Array
    slope: Array
    vectors: Array
    level: Array
    flat: Array
    flat_tolerance: Array


def _padded_level(gain: Array, constant: Array, delta: Array) -> Array:
    """ν = bᵀM⁻¹b − c, rounded up."""
    return gain - constant + delta * (gain + namespace(constant).abs(constant))


def spectrum(forms: Float[Array, "k size size"], rounding: Array) -> Spectrum:
    """Diagonalise forms, whose relative error is `rounding`."""
    xp = namespace(forms)
    delta, base = rounding
    finite = xp.all(xp.isfinite(forms), axis=(1, 2))
    forms = xp.where(finite[:, None, None], forms, 0)
    values, vectors = eigh(forms[:, :-1, :-1])
    slope, constant = xp.einsum("kj,kjl->kl", forms[:, -1, :-1], vectors), forms[:, -1, -1]
    flat = xp.abs(values) <= 4 * (base + delta**2)
    curvature = xp.where(flat, 1, values - 2 * delta)
    gap = xp.min(curvature, axis=1)
    flat_tolerance = (delta + base) / xp.maximum(gap, _SMALLEST_GAP)
    size = 1 + xp.linalg.norm(slope, axis=1) + xp.sqrt(xp.abs(constant))
    slides = xp.linalg.norm(xp.where(flat, slope, 0), axis=1) > flat_tolerance * size
    # A negative curvature, a slope along a flat axis, or any doubt makes the set everything.
    known = finite & xp.all(curvature >= _SMALLEST_GAP, axis=1) & ~slides
    curvature = xp.where(known[:, None], curvature, 1)
    slope = xp.where(flat, 0, slope)
    level = _padded_level(xp.sum(slope**2 / curvature, axis=1), constant, delta)
    return Spectrum(curvature, slope, vectors, xp.where(known, level, xp.inf), flat, flat_tolerance)


def principal(forms: Float[Array, "k size size"], rounding: Array) -> Principal:
    """The sets where forms are negative."""
    xp = namespace(forms)
    delta, d = rounding[0], forms.shape[-1] - 1
    inverse = inverse_cholesky(forms[:, :-1, :-1] - 2 * delta * xp.eye(d))

    def by_cholesky() -> Principal:
        slope = xp.einsum("kjl,kl->kj", inverse, forms[:, -1, :-1])
        level = _padded_level(xp.sum(slope**2, axis=1), forms[:, -1, -1], delta)
        center = -xp.einsum("kj,kjl->kl", slope, inverse)
        return Principal(center, inverse, level, xp.zeros(center.shape, bool), 0 * level)

    def by_eigenvectors() -> Principal:
        curvature, slope, vectors, level, flat, flat_tolerance = spectrum(forms, rounding)
        center = -xp.einsum("kjl,kl->kj", vectors, slope / curvature)
        return Principal(
            center, vectors.mT / xp.sqrt(curvature)[..., None], level, flat, flat_tolerance
        )

    # Nearly always every M is safely positive definite, and Cholesky is ten times faster.
    safe = xp.all(xp.sum(inverse**2, axis=(1, 2)) < 1 / _SMALLEST_GAP)
    return branch(safe & xp.all(xp.isfinite(forms)), by_cholesky, by_eigenvectors)


def components(sets: Principal, directions: Array) -> tuple[Array, Array]:
    """Directions (count, d) along each set's curved axes, (k, d, count), and if each is bounded."""
    xp = namespace(sets, directions)
    flat = sets.flat[..., None]

    def within_tolerance() -> Array:
        escaping = xp.sum((xp.where(flat, sets.axes, 0) @ directions.T) ** 2, axis=1)
        return escaping <= sets.flat_tolerance[:, None] ** 2 * xp.sum(directions**2, axis=1)

    everywhere = xp.ones((len(flat), len(directions)), bool)
    bounded = branch(~xp.any(flat), lambda: everywhere, within_tolerance)
    along = xp.where(flat, 0, sets.axes) @ directions.T
    return along, bounded & (sets.level[:, None] < xp.inf)


def extents(sets: Principal, directions: Thetas) -> tuple[Array, Array]:
    """The middle and the half-width of each set along each direction, each (k, count).

    The half-width is inf where the set is unbounded, and −inf where it is empty.
    """
    xp = namespace(sets, directions)
    peak = xp.max(xp.abs(directions), axis=1)
    along, bounded = components(sets, directions / xp.where(peak > 0, peak, 1)[:, None])
    level = sets.level[:, None]
    # The root's slope at 0 would make every gradient NaN.
    half = peak * xp.sqrt(xp.maximum(level * xp.sum(along**2, axis=1), 1e-300))
    half = xp.where(bounded, half, xp.where(peak == 0, 0, xp.inf))
    middle = xp.where(bounded, sets.center @ directions.T, 0)
    return middle, xp.where(level < 0, -xp.inf, half)


def shadow_forms(sets: Principal, basis: Array) -> Array:
    """The forms of the sets' projections on k' orthonormal rows, shape (k, k' + 1, k' + 1).

    A set that is everything casts the form −1, and an empty one the form +1.
    """
    size = len(basis)
    along = jnp.einsum("klj,cj->kcl", sets.axes, basis)
    curved, flat = jnp.where(sets.flat[:, None], 0, along), jnp.where(sets.flat[:, None], along, 0)
    # Only the directions that no flat axis reaches stay constrained.
    frame, reached = left_singular(flat)
    free = reached > sets.flat_tolerance[:, None]
    frame = jnp.where(free[:, None], 0, frame)
    constrained = frame.mT @ curved
    matrix = frame @ solve(constrained @ constrained.mT + free[:, None] * jnp.eye(size), frame.mT)
    lift = jnp.concatenate(
        [jnp.broadcast_to(jnp.eye(size), matrix.shape), -(sets.center @ basis.T)[..., None]], axis=2
    )
    corner = jnp.zeros((size + 1, size + 1)).at[-1, -1].set(1)
    level = sets.level[:, None, None]
    forms = lift.mT @ matrix @ lift - level * corner
    return jnp.where(level < 0, corner, jnp.where(level < jnp.inf, forms, -corner))
