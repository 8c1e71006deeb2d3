"""Bands on the responses of a model, over all the θ of a region."""

import numbers
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsps.geometry.intervals import intervals, or_empty
from jaxsps.geometry.ratios import NORMALS, complex_supports, corners, ratio_bounds
from jaxsps.geometry.shape import boundary
from jaxsps.models.base import Model, require_model
from jaxsps.models.dynamics import Dynamics
from jaxsps.models.signals import read_record
from jaxsps.models.transfer import FrequencyRows, driving_rows, frequency_rows, time_response
from jaxsps.regions.base import Region, rank_test_of
from jaxsps.regions.quadric import Quadrics
from jaxsps.runtime.checks import InputError, finite_array, one_of
from jaxsps.runtime.devices import require_memory
from jaxsps.runtime.precision import is_traced, kernel, namespace, public
from jaxsps.runtime.pytree import Array, pytree, static

_QUADRIC_MEMBERS = 1024
_GENERAL_MEMBERS = 256
_OUTWARD = 1e-12


@pytree
class Band:
    """Limits on a response. They are ±inf where unbounded, and (+inf, −inf) for an empty region.

    Attributes:
        at: the times or the frequencies.
        estimate: the response of the region's estimate.
        guaranteed: whether the band is certain to hold the response of every θ in the region, and
            so, everywhere at once, has at least the region's confidence. If not, it is the spread
            of sampled members.
        radius: for a frequency response, the radius of the disc around the estimate's complex
            value that holds the others; otherwise None.
    """

    at: Array
    estimate: Array
    lower: Array
    upper: Array
    radius: Array | None
    guaranteed: bool = static()


def dynamics_of(region: Region, model: Model) -> Dynamics:
    """The structure of the model that a region came from."""
    rank_test_of(region)
    require_model(model)
    if model.dynamics is None:
        raise InputError(
            "A linear or custom model has no transfer function: use intervals(region, directions), "
            "or apply your own function to sample(region, count, key=0)."
        )
    if region.names not in (model.names, model.names[: -model.dynamics.offset or None]):
        raise InputError(
            f"The region is in {region.names} and the model in {model.names}: pass the model that "
            "the region was made from."
        )
    return model.dynamics


def read_sample_time(sample_time: Any) -> float:
    """The sample time, which is 1 by default."""
    if sample_time is None:
        return 1.0
    if not isinstance(sample_time, numbers.Real) or not 0 < float(sample_time) < np.inf:
        raise InputError(f"sample_time must be a positive number, not {sample_time!r}.")
    return float(sample_time)


def _members(region: Region) -> tuple[Array, Array]:
    """Points on the edge of the region, where responses are extreme, and whether it has no edge."""
    count = _QUADRIC_MEMBERS if isinstance(region.test, Quadrics) else _GENERAL_MEMBERS
    edge = boundary(region, count=count)
    return edge, namespace(edge).isinf(edge).any()


def _spread(values: Array, unbounded: Array) -> tuple[Array, Array]:
    """The range of sampled values along axis 0. Members that are NaN do not count."""
    lower = jnp.min(jnp.where(jnp.isnan(values), jnp.inf, values), axis=0)
    upper = jnp.max(jnp.where(jnp.isnan(values), -jnp.inf, values), axis=0)
    return jnp.where(unbounded, -jnp.inf, lower), jnp.where(unbounded, jnp.inf, upper)


@kernel("dynamics")
def _sampled_in_time(
    dynamics: Dynamics, driving: Array, estimate: Array, members: Array, unbounded: Array
) -> tuple[Array, Array, Array]:
    def respond(theta: Array) -> Array:
        return time_response(dynamics, driving, theta)

    return respond(estimate), *_spread(jax.vmap(respond)(members), unbounded)


def _time_band(
    region: Region, dynamics: Dynamics, inputs: Array, offset: bool, samples: Array, at: Array
) -> Band:
    d, length = len(region.names), len(inputs)
    driving = driving_rows(dynamics, inputs, d, offset)
    if isinstance(region.test, Quadrics) and not dynamics.na:
        rows = driving[samples]
        return Band(at, rows @ region.estimate, *intervals(region, rows), None, True)
    require_memory(
        48 * _QUADRIC_MEMBERS * length, f"A response of {length:,} samples", "shorten it"
    )
    curves = _sampled_in_time(dynamics, driving, region.estimate, *_members(region))
    estimate, lower, upper = (curve[samples] for curve in curves)
    return Band(at, estimate, lower, upper, None, False)


def _heading(response: Array) -> Array:
    size = jnp.abs(response)
    return jnp.where(size > 0, response / size, 1)


@kernel()
def _bounded_in_frequency(quadrics: Quadrics, rows: FrequencyRows) -> tuple[Array, ...]:
    """The response, and bounds on the magnitude, on the phase relative to it, and on the radius.

    G − Ĝ = (B − ĜA)/A, whose numerator is linear in θ. With A in a disc around Â, this lies within
    a small distance of the polygon that holds (B − ĜA)/Â.
    """
    response, denominator = rows.response(quadrics.estimate), 1 - rows.a @ quadrics.estimate
    turned = (rows.b + response[:, None] * rows.a) / (denominator * _heading(response))[:, None]
    supports, size = complex_supports(quadrics, turned), jnp.abs(response)

    def radius(supports: Array) -> Array:
        return jnp.nan_to_num(
            jnp.max(jnp.abs(corners(supports)), axis=0), nan=jnp.inf, posinf=jnp.inf
        )

    def with_poles() -> Array:
        share = radius(complex_supports(quadrics, rows.a / denominator[:, None]))
        return jnp.where(share < 1, radius(supports) * share / (1 - share), jnp.inf)

    supports += jax.lax.cond(jnp.any(rows.a != 0), with_poles, lambda: 0 * size) + _OUTWARD * size
    points = size + corners(supports)
    least = jnp.nan_to_num(jnp.max(-supports - size * NORMALS.real, axis=0))
    lower, upper = or_empty(quadrics, jnp.maximum(least, 0), jnp.max(jnp.abs(points), axis=0))
    behind, ahead = jnp.min(jnp.angle(points), axis=0), jnp.max(jnp.angle(points), axis=0)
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
    lower, upper = _spread(jnp.abs(responses), unbounded)
    behind, ahead = _spread(jnp.angle(responses / _heading(response)), False)
    # Responses on all sides of the origin enclose a member whose response is zero.
    around = unbounded | (ahead - behind > np.pi)
    behind, ahead = jnp.where(around, -np.pi, behind), jnp.where(around, np.pi, ahead)
    radius = _spread(jnp.abs(responses - response), unbounded)[1]
    return response, jnp.where(around, 0, lower), upper, behind, ahead, radius


def _frequency_band(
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
        found = _bounded_in_frequency(region.test, rows)
    else:
        found = _sampled_in_frequency(rows, region.estimate, *_members(region))
    xp = namespace(found)
    response, lower, upper, behind, ahead, radius = map(xp.asarray, found)
    if kind == "magnitude":
        return Band(at, xp.abs(response), lower, upper, radius, guaranteed)
    lag = omega * dynamics.delay[which]
    phase = xp.unwrap(xp.angle(response * xp.exp(1j * lag))) - lag
    return Band(at, phase, phase + behind, phase + ahead, radius, guaranteed)


def _whole_samples(at: Array, step: float) -> np.ndarray:
    if is_traced(at):
        raise InputError("The times in `at` set the length of a simulation: they cannot be traced.")
    samples = np.round(at / step)
    wrong = (samples < 0) | (np.abs(at / step - samples) > 1e-6)
    if wrong.any():
        raise InputError(f"at holds {at[wrong][0]}: times must be multiples of {step:g}, from 0.")
    require_memory(
        1024 * samples.max(), f"A response of {samples.max():,.0f} samples", "shorten it"
    )
    return samples.astype(int)


@public
def response_band(
    region: Region,
    model: Model,
    kind: str,
    at: Any,
    *,
    input: int | str | None = None,
    sample_time: float | None = None,
) -> Band:
    """A band on one input's response, over all the θ of a region.

    With a quadric region it is guaranteed, except for the impulse and step responses of an ARX
    model. Otherwise it comes from samples of the region's boundary, and `guaranteed` is false.

    Args:
        model: the model that the region was made from.
        kind: "impulse" (a pulse of height 1), "step", "magnitude" (not in dB) or "phase" (in
            radians, unwrapped along `at`; a band a full turn wide says nothing).
        at: samples from 0, or frequencies in radians a sample. With `sample_time`: times, or
            frequencies in radians a time unit.
        input: which input, by name or position, if there are several.

    Example:
        >>> model = jaxsps.fir(u, y, 2)
        >>> band = jaxsps.response_band(jaxsps.sps(model, key=0), model, "step", [0, 1, 2])
        >>> band.guaranteed, bool(band.lower[2] < 0.45 < band.upper[2])
        (True, True)
    """
    dynamics, step = dynamics_of(region, model), read_sample_time(sample_time)
    one_of("kind", kind, ("impulse", "step", "magnitude", "phase"))
    which, points = dynamics.input_number(input), finite_array("at", at)
    if points.ndim > 1 or points.size == 0:
        raise InputError(f"at has shape {points.shape}: it must be a list of times or frequencies.")
    points = points.reshape(-1)
    if kind in ("magnitude", "phase"):
        return _frequency_band(region, dynamics, which, kind, points, points * step)
    samples = _whole_samples(points, step)
    inputs = np.zeros((samples.max() + 1, len(dynamics.inputs)))
    inputs[: 1 if kind == "impulse" else None, which] = 1
    return _time_band(region, dynamics, inputs, False, samples, points)


@public
def prediction_band(
    region: Region, model: Model, u: Any, *, sample_time: float | None = None
) -> Band:
    """A band on the mean output for a new input, from rest. It has the offset, and no noise.

    It is guaranteed for a quadric region of a FIR, Laguerre or Kautz model.

    Args:
        u: the new input, shape (samples,) or (samples, inputs). Before it, all signals are zero.
    """
    dynamics, step = dynamics_of(region, model), read_sample_time(sample_time)
    if len(region.names) < len(model.names):
        raise InputError("This region leaves out the offset, which a prediction needs: use sps.")
    inputs = read_record("u", u, dynamics.inputs)
    samples = np.arange(len(inputs))
    return _time_band(region, dynamics, inputs, dynamics.offset, samples, step * samples)


@kernel()
def _bounded_gain(quadrics: Quadrics, top: Array, bottom: Array) -> tuple[Array, Array, Array]:
    denominator = 1 - bottom @ quadrics.estimate
    gain = top @ quadrics.estimate / denominator
    lower, upper = ratio_bounds(quadrics, top + gain * bottom, -bottom, denominator)
    slack = _OUTWARD * jnp.abs(gain)
    return gain, *or_empty(quadrics, gain - slack + lower, gain + slack + upper)


@kernel()
def _sampled_gain(
    rows: FrequencyRows, estimate: Array, members: Array, unbounded: Array
) -> tuple[Array, Array, Array]:
    # Members on both sides of an integrator have every gain between them.
    signs = jnp.sign(((1 - members @ rows.a.T) * (1 - members @ rows.f.T)).real)
    unbounded |= jnp.any(signs > 0) & jnp.any(signs < 0)
    return rows.response(estimate).real, *_spread(jax.vmap(rows.response)(members).real, unbounded)


@public
def static_gain(region: Region, model: Model, *, input: int | str | None = None) -> Band:
    """The steady-state gain from one input, as a `Band` of scalars.

    It is guaranteed for every quadric region, and can be finite where no single parameter is. It
    is the gain of the model: a FIR that is too short leaves out the rest of the response.

    Example:
        >>> model = jaxsps.fir(u, y, 2)
        >>> gain = jaxsps.static_gain(jaxsps.sps(model, key=0), model)
        >>> bool(gain.lower < 0.75 - 0.3 < gain.upper)
        True
    """
    dynamics, test = dynamics_of(region, model), region.test
    rows = frequency_rows(dynamics, dynamics.input_number(input), np.zeros(1), test.d)
    if not isinstance(test, Quadrics):
        found = _sampled_gain(rows, test.estimate, *_members(region))
    elif dynamics.na:
        found = _bounded_gain(test, rows.b.real, rows.a.real)
    else:
        found = (rows.b.real @ test.estimate, *intervals(region, rows.b.real))
    estimate, lower, upper = (namespace(part).asarray(part)[0] for part in found)
    return Band(np.float64(0), estimate, lower, upper, None, isinstance(test, Quadrics))
