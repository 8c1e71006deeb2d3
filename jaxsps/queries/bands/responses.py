"""The response to a pulse, a step, a sinusoid or any new input, with its band."""

from typing import Any

import numpy as np

from jaxsps._backend.checks import finite_array, one_of
from jaxsps._backend.errors import InputError
from jaxsps._backend.precision import public, to_host
from jaxsps._backend.types import Array
from jaxsps.data.record import read_inputs
from jaxsps.models.base import Model
from jaxsps.models.basis_system import system_of
from jaxsps.queries.bands.band import Band, dynamics_of, read_sample_time
from jaxsps.queries.bands.in_frequency import frequency_band
from jaxsps.queries.bands.in_time import time_band, whole_samples
from jaxsps.sets.region import Region


def read_points(kind: str, at: Any) -> Array:
    """Check a band's kind, and its times or frequencies."""
    one_of("kind", kind, ("impulse", "step", "magnitude", "phase"))
    points = finite_array("at", at)
    if points.ndim > 1 or points.size == 0:
        raise InputError(f"at has shape {points.shape}: it must be a list of times or frequencies.")
    return points.reshape(-1)


def unit_input(kind: str, samples: int, inputs: int, which: int) -> np.ndarray:
    """An "impulse" or a "step" on one of the inputs."""
    table = np.zeros((samples, inputs))
    table[: 1 if kind == "impulse" else None, which] = 1
    return table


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
            frequencies in radians a time unit. Pass `model.dt` for the record's own.
        input: which input, by name or position, if there are several.

    Returns:
        A `Band`.

    Examples:
        >>> model = jaxsps.fir(u, y, 2)
        >>> band = jaxsps.response_band(jaxsps.sps(model, key=0), model, "step", [0, 1, 2])
        >>> band.guaranteed, bool(band.lower[2] < 0.45 < band.upper[2])
        (True, True)
    """
    dynamics, step = dynamics_of(region, model), read_sample_time(sample_time)
    which, points = dynamics.input_number(input), read_points(kind, at)
    if kind in ("magnitude", "phase"):
        return frequency_band(region, dynamics, which, kind, points, points * step)
    samples = whole_samples(points, step)
    inputs = unit_input(kind, samples.max() + 1, len(dynamics.inputs), which)
    return time_band(region, dynamics, inputs, False, samples, points)


@public
def prediction_band(
    region: Region, model: Model, u: Any, *, sample_time: float | None = None
) -> Band:
    """A band on the mean output for a new input, from rest. It has the offset, and no noise.

    It is guaranteed for a quadric region of a FIR, Laguerre or Kautz model.

    Args:
        u: the new input, shape (samples,) or (samples, inputs). Before it, all signals are zero.

    Returns:
        A `Band`.
    """
    dynamics, step = dynamics_of(region, model), read_sample_time(sample_time)
    if len(region.names) < len(model.names):
        raise InputError("This region leaves out the offset, which a prediction needs: use sps.")
    if dynamics.offset > 1:
        raise InputError("Each experiment has its own offset, and a new one has none: fit one.")
    inputs = read_inputs("u", u, dynamics.inputs, model.timebase)
    samples = np.arange(len(inputs))
    return time_band(region, dynamics, inputs, bool(dynamics.offset), samples, step * samples)


def settling_samples(model: Model, theta: Array, which: int) -> int:
    """A little more than the samples after which a step response stays within 1% of its end.

    A response that does not settle gets a fifth of the record.
    """
    assert model.dynamics is not None
    system, theta, length = to_host(system_of(model.dynamics)), np.asarray(theta), 64
    while length < 64 * max(model.samples, 1000):
        with np.errstate(all="ignore"):
            curve = system.response(
                theta, unit_input("step", length, len(model.dynamics.inputs), which), False
            )
            moving = np.flatnonzero(~(np.abs(curve - curve[-1]) <= 0.01 * np.abs(curve).max()))
        if len(moving) and moving[-1] < length // 4:
            return int(1.25 * moving[-1]) + 6
        length *= 4
    return max(model.samples // 5, 10)
