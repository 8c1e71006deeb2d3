"""Bands on the static gain."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxsps._backend.kernels import kernel
from jaxsps._backend.precision import namespace, public
from jaxsps._backend.types import Array
from jaxsps.models.base import Model
from jaxsps.models.transfer import FrequencyRows, frequency_rows
from jaxsps.queries.bands.band import OUTWARD, Band, dynamics_of, edge_members, spread
from jaxsps.queries.intervals import intervals, or_empty
from jaxsps.sets.base import Region
from jaxsps.sets.quadric.forms import Quadrics
from jaxsps.sets.quadric.ratios import ratio_bounds


@kernel()
def _bounded_gain(quadrics: Quadrics, top: Array, bottom: Array) -> tuple[Array, Array, Array]:
    denominator = 1 - bottom @ quadrics.estimate
    gain = top @ quadrics.estimate / denominator
    lower, upper = ratio_bounds(quadrics, top + gain * bottom, -bottom, denominator)
    slack = OUTWARD * jnp.abs(gain)
    return gain, *or_empty(quadrics, gain - slack + lower, gain + slack + upper)


@kernel()
def _sampled_gain(
    rows: FrequencyRows, estimate: Array, members: Array, unbounded: Array
) -> tuple[Array, Array, Array]:
    # Members on both sides of an integrator have every gain between them.
    signs = jnp.sign(((1 - members @ rows.a.T) * (1 - members @ rows.f.T)).real)
    unbounded |= jnp.any(signs > 0) & jnp.any(signs < 0)
    return rows.response(estimate).real, *spread(jax.vmap(rows.response)(members).real, unbounded)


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
        found = _sampled_gain(rows, test.estimate, *edge_members(region))
    elif dynamics.na:
        found = _bounded_gain(test, rows.b.real, rows.a.real)
    else:
        found = (rows.b.real @ test.estimate, *intervals(region, rows.b.real))
    estimate, lower, upper = (namespace(part).asarray(part)[0] for part in found)
    return Band(np.float64(0), estimate, lower, upper, None, isinstance(test, Quadrics))
