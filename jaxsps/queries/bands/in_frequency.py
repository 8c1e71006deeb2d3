"""Bands on the magnitude and the phase."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsps._backend.devices import require_memory
from jaxsps._backend.kernels import kernel
from jaxsps._backend.precision import namespace, on_host_if_eager
from jaxsps._backend.selection import largest
from jaxsps._backend.types import Array, Theta, Thetas
from jaxsps.data.dynamics import Dynamics
from jaxsps.models.basis_system import system_of
from jaxsps.models.transfer import FrequencyRows, LinearSystem
from jaxsps.queries.bands.band import OUTWARD, Band, edge_members, sample_range
from jaxsps.sets.base import ConfidenceSet
from jaxsps.sets.quadric.ratios import NORMALS, corners
from jaxsps.sets.region import Region


def _heading(response: Array) -> Array:
    size = jnp.abs(response)
    return jnp.where(size > 0, response / size, 1)


@kernel()
def _bounded_in_frequency(test: ConfidenceSet, rows: FrequencyRows) -> tuple[Array, ...] | None:
    """The response, and bounds on the magnitude, on the phase relative to it, and on the radius.

    G − Ĝ = (B − ĜA)/A, whose numerator is linear in θ. With A in a disc around Â, this lies within
    a small distance of the polygon that holds (B − ĜA)/Â.
    """
    a = 0 * rows.b if rows.a is None else rows.a
    response = rows.b @ test.estimate / (denominator := 1 - a @ test.estimate)
    turned = (rows.b + response[:, None] * a) / (denominator * _heading(response))[:, None]
    if (supports := test.complex_supports(turned)) is None:
        return None
    size, empty = jnp.abs(response), jnp.any(supports == -jnp.inf)

    def radius(supports: Any) -> Array:
        return largest(jnp.abs(corners(supports)))

    if rows.a is not None:
        share = radius(test.complex_supports(a / denominator[:, None]))
        supports += jnp.where(share < 1, radius(supports) * share / (1 - share), jnp.inf)
    supports += OUTWARD * size
    points = size + corners(supports)
    clearances = -supports - size * NORMALS.real
    least = largest(jnp.where(clearances > 0, clearances, 0))
    empty |= jnp.any(least > (most := largest(jnp.abs(points))))
    lower, upper = jnp.where(empty, jnp.inf, least), jnp.where(empty, -jnp.inf, most)
    behind, ahead = -largest(-jnp.angle(points)), largest(jnp.angle(points))
    # Corners that span less than half a turn leave the origin outside their hull.
    sided = ahead - behind < np.pi
    behind = jnp.where(empty, jnp.inf, jnp.where(sided, behind, -np.pi))
    ahead = jnp.where(empty, -jnp.inf, jnp.where(sided, ahead, np.pi))
    return response, lower, upper, behind, ahead, jnp.where(empty, -jnp.inf, radius(supports))


@kernel("which")
def _sampled_in_frequency(
    system: LinearSystem, which: int, omega: Array, estimate: Theta, members: Thetas, unbounded: Any
) -> tuple[Array, ...]:
    respond = functools.partial(system.frequency_response, which=which, omega=omega)
    response, responses = respond(estimate), jax.vmap(respond)(members)
    lower, upper = sample_range(jnp.abs(responses), unbounded)
    behind, ahead = sample_range(jnp.angle(responses / _heading(response)), False)
    # Responses on all sides of the origin enclose a member whose response is zero.
    around = unbounded | (ahead - behind > np.pi)
    behind, ahead = jnp.where(around, -np.pi, behind), jnp.where(around, np.pi, ahead)
    radius = sample_range(jnp.abs(responses - response), unbounded)[1]
    return response, jnp.where(around, 0, lower), upper, behind, ahead, radius


def unwrapped_phase(response: Array, omega: Array, delay: Any) -> Array:
    """The phase along `omega`. The delay's part is known, however far apart the frequencies are."""
    xp = namespace(response, omega, delay)
    return xp.unwrap(xp.angle(response * xp.exp(1j * omega * delay))) - omega * delay


def frequency_band(
    region: Region, dynamics: Dynamics, which: int, kind: str, at: Array, omega: Array
) -> Band:
    """The band on the "magnitude" or the "phase"."""
    require_memory(
        2048 * region.m * len(omega),
        f"A band at {len(omega):,} frequencies",
        "pass fewer at a time",
    )
    system = system_of(dynamics)
    rows = system.frequency_rows(which, omega, len(region.names))
    found = rows and _bounded_in_frequency(region.test, rows)
    guaranteed = found is not None
    found = found or _sampled_in_frequency(
        system, which, omega, region.estimate, *edge_members(region)
    )
    xp = namespace(found)
    response, lower, upper, behind, ahead, radius = map(xp.asarray, found)
    if kind == "magnitude":
        return Band(at, xp.abs(response), lower, upper, radius, guaranteed)
    phase = unwrapped_phase(response, omega, system.delay(on_host_if_eager(region.estimate), which))
    return Band(at, phase, phase + behind, phase + ahead, radius, guaranteed)
