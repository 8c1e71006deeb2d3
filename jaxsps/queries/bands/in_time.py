"""Bands on responses in time."""

import jax
import numpy as np

from jaxsps._backend.checks import InputError
from jaxsps._backend.devices import require_memory
from jaxsps._backend.kernels import kernel
from jaxsps._backend.precision import is_traced
from jaxsps._backend.types import Array
from jaxsps.data.dynamics import Dynamics
from jaxsps.models.transfer import driving_rows, time_response
from jaxsps.queries.bands.band import QUADRIC_MEMBERS, Band, edge_members, spread
from jaxsps.queries.intervals import intervals
from jaxsps.sets.base import Region
from jaxsps.sets.quadric.forms import Quadrics


@kernel("dynamics")
def _sampled_in_time(
    dynamics: Dynamics, driving: Array, estimate: Array, members: Array, unbounded: Array
) -> tuple[Array, Array, Array]:
    def respond(theta: Array) -> Array:
        return time_response(dynamics, driving, theta)

    return respond(estimate), *spread(jax.vmap(respond)(members), unbounded)


def time_band(
    region: Region, dynamics: Dynamics, inputs: Array, offset: bool, samples: Array, at: Array
) -> Band:
    d, length = len(region.names), len(inputs)
    driving = driving_rows(dynamics, inputs, d, offset)
    if isinstance(region.test, Quadrics) and not dynamics.na:
        rows = driving[samples]
        return Band(at, rows @ region.estimate, *intervals(region, rows), None, True)
    require_memory(48 * QUADRIC_MEMBERS * length, f"A response of {length:,} samples", "shorten it")
    curves = _sampled_in_time(dynamics, driving, region.estimate, *edge_members(region))
    estimate, lower, upper = (curve[samples] for curve in curves)
    return Band(at, estimate, lower, upper, None, False)


def whole_samples(at: Array, step: float) -> np.ndarray:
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
