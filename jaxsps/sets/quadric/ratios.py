"""Bounds over a quadric region on two linear forms together: a complex value, or a ratio."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxsps._backend.precision import namespace
from jaxsps._backend.selection import qth_largest
from jaxsps._backend.types import Array, Thetas
from jaxsps.sets.quadric.forms import Quadrics
from jaxsps.sets.quadric.principal import Principal, components
from jaxsps.sets.quadric.supports import common_bounds, map_ellipsoids

_SIDES = 32
NORMALS = np.exp(2j * np.pi * np.arange(_SIDES) / _SIDES)[:, None]


class Pair(NamedTuple):
    """The image of each Eᵢ under two forms of θ − θ̂: an ellipse. All are (m − 1, count)."""

    x: Array
    y: Array
    xx: Array
    xy: Array
    yy: Array
    bounded: Array
    empty: Array


def _images(quadrics: Quadrics, first: Array, second: Array) -> Pair:
    first, second = first @ quadrics.unwhiten, second @ quadrics.unwhiten

    def image(sets: Principal) -> Pair:
        (x, x_bounded), (y, y_bounded) = components(sets, first), components(sets, second)
        level, both = sets.level[:, None], x_bounded & y_bounded
        xx, xy, yy = (level.clip(0) * (a * b).sum(axis=1) for a, b in [(x, x), (x, y), (y, y)])
        empty = namespace(level).broadcast_to(level < 0, both.shape)
        return Pair(sets.center @ first.T, sets.center @ second.T, xx, xy, yy, both, empty)

    return map_ellipsoids(image, quadrics, 2 * len(first))


def polygon_supports(quadrics: Quadrics, rows: Array) -> Array:
    """Bounds on rows · (θ − θ̂) along each of `NORMALS`, shape (sides, count)."""
    pair = _images(quadrics, rows.real, rows.imag)
    cos, sin = NORMALS.real, NORMALS.imag

    def supports(one: Pair) -> Array:
        square = cos**2 * one.xx + 2 * cos * sin * one.xy + sin**2 * one.yy
        half = jnp.sqrt(jnp.maximum(square, 0) + 1e-15 * (one.xx + one.yy))
        reach = jnp.where(one.bounded, cos * one.x + sin * one.y + half, jnp.inf)
        return jnp.where(one.empty, -jnp.inf, reach)

    return qth_largest(jax.vmap(supports)(pair), quadrics.q)


def corners(supports: Array) -> Array:
    """Where neighbouring support lines meet. The polygon lies in the hull of these points."""
    angle = 2 * np.pi / _SIDES
    sideways = (namespace(supports).roll(supports, -1, axis=0) - supports * np.cos(angle)) / np.sin(
        angle
    )
    return NORMALS * (supports + 1j * sideways)


def fieller_bounds(
    quadrics: Quadrics, top: Thetas, bottom: Thetas, constant: Array
) -> tuple[Array, Array]:
    """Bounds on top · (θ − θ̂) / (constant + bottom · (θ − θ̂)), by Fieller's quadratic."""
    xp = namespace(quadrics)
    pair = _images(quadrics, top, bottom)
    x, y = pair.x, constant + pair.y
    leading = y**2 - pair.yy
    square = y**2 * pair.xx - 2 * x * y * pair.xy + x**2 * pair.yy - pair.xx * pair.yy + pair.xy**2
    half = xp.sqrt(xp.maximum(square, 0) + 1e-15 * (y**2 * pair.xx + x**2 * pair.yy)) / leading
    known = pair.bounded & (leading > 1e-9 * y**2)
    half = xp.where(pair.empty, -xp.inf, xp.where(known, half, xp.inf))
    middle = xp.where(known, (x * y - pair.xy) / leading, 0)
    return common_bounds(middle - half, middle + half, quadrics.q)
