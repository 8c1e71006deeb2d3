"""Bands on the magnitude and the phase."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxsps._backend.devices import require_memory
from jaxsps._backend.kernels import kernel
from jaxsps._backend.precision import namespace
from jaxsps._backend.selection import largest
from jaxsps._backend.types import Array
from jaxsps.data.dynamics import Dynamics
from jaxsps.models.transfer import FrequencyRows, frequency_rows
from jaxsps.queries.bands.band import OUTWARD, Band, edge_members, spread
from jaxsps.queries.intervals import or_empty
from jaxsps.sets.base import Region
from jaxsps.sets.quadric.forms import Quadrics
from jaxsps.sets.quadric.ratios import NORMALS, complex_supports, corners


def _heading(response: Array) -> Array:
    size = jnp.abs(response)
    return jnp.where(size > 0, response / size, 1)


@kernel("poles")
def _bounded_in_frequency(
    quadrics: Quadrics, rows: FrequencyRows, poles: bool
) -> tuple[Array, ...]:
    """The response, and bounds on the magnitude, on the phase relative to it, and on the radius.

    G − Ĝ = (B − ĜA)/A, whose numerator is linear in θ. With A in a disc around Â, this lies within
    a small distance of the polygon that holds (B − ĜA)/Â.
    """
    response, denominator = rows.response(quadrics.estimate), 1 - rows.a @ quadrics.estimate
    turned = (rows.b + response[:, None] * rows.a) / (denominator * _heading(response))[:, None]
    supports, size = complex_supports(quadrics, turned), jnp.abs(response)

    def radius(supports: Array) -> Array:
        return largest(jnp.abs(corners(supports)))

    if poles:
        share = radius(complex_supports(quadrics, rows.a / denominator[:, None]))
        supports += jnp.where(share < 1, radius(supports) * share / (1 - share), jnp.inf)
    supports += OUTWARD * size
    points = size + corners(supports)
    clearances = -supports - size * NORMALS.real
    least = largest(jnp.where(clearances > 0, clearances, 0))
    lower, upper = or_empty(quadrics, least, largest(jnp.abs(points)))
    behind, ahead = -largest(-jnp.angle(points)), largest(jnp.angle(points))
    # Corners that span less than half a turn leave the origin outside their hull.
    sided, empty = ahead - behind < np.pi, lower > upper
    behind = jnp.where(empty, jnp.inf, jnp.where(sided, behind, -np.pi))
    ahead = jnp.where(empty, -jnp.inf, jnp.where(sided, ahead, np.pi))
    return response, lower, upper, behind, ahead, jnp.where(empty, -jnp.inf, radius(supports))


@kernel()
def _sampled_in_frequency(
    rows: FrequencyRows, estimate: Array, members: Array, unbounded: Array
) -> tuple[Array, ...]:
    response, responses = rows.response(estimate), jax.vmap(rows.response)(members)
    lower, upper = spread(jnp.abs(responses), unbounded)
    behind, ahead = spread(jnp.angle(responses / _heading(response)), False)
    # Responses on all sides of the origin enclose a member whose response is zero.
    around = unbounded | (ahead - behind > np.pi)
    behind, ahead = jnp.where(around, -np.pi, behind), jnp.where(around, np.pi, ahead)
    radius = spread(jnp.abs(responses - response), unbounded)[1]
    return response, jnp.where(around, 0, lower), upper, behind, ahead, radius


def frequency_band(
    region: Region, dynamics: Dynamics, which: int, kind: str, at: Array, omega: Array
) -> Band:
    require_memory(
        2048 * region.m * len(omega),
        f"A band at {len(omega):,} frequencies",
        "pass fewer at a time",
    )
    rows = frequency_rows(dynamics, which, omega, len(region.names))
    guaranteed = isinstance(region.test, Quadrics)
    if isinstance(region.test, Quadrics):
        found = _bounded_in_frequency(region.test, rows, dynamics.na > 0)
    else:
        found = _sampled_in_frequency(rows, region.estimate, *edge_members(region))
    xp = namespace(found)
    response, lower, upper, behind, ahead, radius = map(xp.asarray, found)
    if kind == "magnitude":
        return Band(at, xp.abs(response), lower, upper, radius, guaranteed)
    lag = omega * dynamics.delay[which]
    phase = xp.unwrap(xp.angle(response * xp.exp(1j * lag))) - lag
    return Band(at, phase, phase + behind, phase + ahead, radius, guaranteed)
