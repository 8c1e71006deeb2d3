"""Bands on the static gain."""

from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np

from jaxsps._backend.errors import InputError
from jaxsps._backend.kernels import is_quicker_in_numpy, kernel
from jaxsps._backend.precision import on_host_if_eager, public
from jaxsps._backend.types import Array, Theta, Thetas
from jaxsps.models.base import Model
from jaxsps.models.basis_system import system_of
from jaxsps.models.transfer import FrequencyRows, LinearSystem
from jaxsps.queries.bands.band import OUTWARD, Band, dynamics_of, edge_members, sample_range
from jaxsps.queries.intervals import intervals
from jaxsps.sets.base import ConfidenceSet
from jaxsps.sets.quadric.answers import is_quadric
from jaxsps.sets.region import Region


@kernel(in_numpy=lambda test, rows: is_quicker_in_numpy(test.numpy_cost(2 * len(rows.b))))
def ratio_ends(test: ConfidenceSet, rows: FrequencyRows) -> tuple[Array, Any]:
    """Ratios such as the gain at the estimate, and certified bounds on them if the set has any."""
    top, bottom = rows.b.real, 0 * rows.b.real if rows.a is None else rows.a.real
    denominator = 1 - bottom @ test.estimate
    gain = top @ test.estimate / denominator
    found, slack = (
        test.ratio_bounds(top + gain[:, None] * bottom, -bottom, denominator),
        OUTWARD * abs(gain),
    )
    return gain, found and (gain - slack + found.lower, gain + slack + found.upper)


@kernel("which")
def _sampled_gain(
    system: LinearSystem, which: int, estimate: Theta, members: Thetas, unbounded: Any
) -> tuple[Array, Any]:
    # Members on both sides of an integrator have every gain between them.
    signs = jnp.sign(jax.vmap(system.steady_denominator, (0, None))(members, which))
    unbounded |= jnp.any(signs > 0) & jnp.any(signs < 0)
    gains = jax.vmap(lambda theta: system.gains(theta)[which, None])
    return gains(estimate[None])[0], sample_range(gains(members), unbounded)


@public
def static_gain(region: Region, model: Model, *, input: int | str | None = None) -> Band:
    """The steady-state gain from one input, as a `Band` of scalars.

    It is guaranteed for every quadric region, and can be finite where no single parameter is. It
    is the gain of the model: a FIR that is too short leaves out the rest of the response.

    Examples:
        >>> model = jaxsps.fir(u, y, 2)
        >>> gain = jaxsps.static_gain(jaxsps.sps(model, key=0), model)
        >>> bool(gain.lower < 0.75 - 0.3 < gain.upper)
        True
    """
    dynamics, test, ends = dynamics_of(region, model), region.test, None
    if dynamics.coupled:
        raise InputError("The gains of outputs that share lags need all their models: use analyze.")
    system, which = system_of(dynamics), dynamics.input_number(input)
    rows = system.gain_rows(which, test.d)
    if rows and rows.a is None and is_quadric(region):
        gain, ends = rows.b.real @ on_host_if_eager(test.estimate), intervals(region, rows.b.real)
    elif rows:
        gain, ends = ratio_ends(test, rows)
    if not (guaranteed := ends is not None):
        gain, ends = _sampled_gain(system, which, test.estimate, *edge_members(region))
    estimate, lower, upper = (part[0] for part in on_host_if_eager((gain, *cast(tuple, ends))))
    return Band(np.zeros(()), estimate, lower, upper, None, guaranteed)
