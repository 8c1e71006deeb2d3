"""Bands on responses in time."""

import functools
from typing import Any

import jax
import numpy as np

from jaxsps._backend.devices import require_memory
from jaxsps._backend.errors import InputError
from jaxsps._backend.kernels import kernel
from jaxsps._backend.padding import pad_rows, padded_size
from jaxsps._backend.precision import is_traced, on_host_if_eager
from jaxsps._backend.types import Array, Columns, Series, Theta, Thetas
from jaxsps.data.dynamics import Dynamics
from jaxsps.models.basis_system import system_of
from jaxsps.models.transfer import LinearSystem
from jaxsps.queries.bands.band import MOST_MEMBERS, Band, edge_members, sample_range
from jaxsps.queries.intervals import intervals
from jaxsps.sets.quadric.answers import is_quadric
from jaxsps.sets.region import Region


@kernel("offset")
def _sampled_in_time(
    system: LinearSystem,
    inputs: Columns,
    offset: bool,
    estimate: Theta,
    members: Thetas,
    unbounded: Any,
) -> tuple[Series, Series, Series]:
    respond = functools.partial(system.response, inputs=inputs, offset=offset)
    return respond(estimate), *sample_range(jax.vmap(respond)(members), unbounded)


def time_band(
    region: Region, dynamics: Dynamics, inputs: Columns, offset: bool, samples: Array, at: Array
) -> Band:
    """The band on the response to these inputs, at some of their samples."""
    system, length = system_of(dynamics), len(inputs)
    rows = system.response_rows(inputs, offset, len(region.names)) if is_quadric(region) else None
    if rows is not None:
        rows = rows[samples]
        lower, upper = intervals(region, rows)
        return Band(at, rows @ on_host_if_eager(region.estimate), lower, upper, None, True)
    require_memory(48 * MOST_MEMBERS * length, f"A response of {length:,} samples", "shorten it")
    padded = pad_rows(inputs, padded_size(length, tight=True))
    curves = _sampled_in_time(system, padded, offset, region.estimate, *edge_members(region))
    estimate, lower, upper = (curve[samples] for curve in on_host_if_eager(curves))
    return Band(at, estimate, lower, upper, None, False)


def whole_samples(at: Array, step: float) -> np.ndarray:
    """The samples at these times."""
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
