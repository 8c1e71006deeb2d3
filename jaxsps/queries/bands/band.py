"""What all bands share: the result, its arguments, and samples where no bound is known."""

from typing import Any

import jax.numpy as jnp

from jaxsps._backend.checks import positive_number
from jaxsps._backend.errors import InputError
from jaxsps._backend.precision import namespace
from jaxsps._backend.pytree import pytree, static
from jaxsps._backend.types import Array, Thetas
from jaxsps.data.dynamics import Dynamics
from jaxsps.models.base import Model, require_model
from jaxsps.queries.shape import boundary
from jaxsps.sets.quadric.answers import is_quadric
from jaxsps.sets.region import Region, rank_test_of

MOST_MEMBERS = 1024
OUTWARD = 1e-12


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
        pointwise: whether it is a single interval at each point, from `Report.single_band`.
    """

    at: Array
    estimate: Array
    lower: Array
    upper: Array
    radius: Array | None
    guaranteed: bool = static()
    pointwise: bool = static(default=False)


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
    if region.dynamics != model.dynamics:
        raise InputError(
            "The region was made from a model with another pole, delay or output: pass that model."
        )
    return model.dynamics


def read_sample_time(sample_time: Any) -> float:
    """The sample time, which is 1 by default."""
    return 1.0 if sample_time is None else positive_number("sample_time", sample_time)


def edge_members(region: Region) -> tuple[Thetas, Any]:
    """Points on the edge of the region, where responses are extreme, and whether it has no edge."""
    edge = boundary(region, count=MOST_MEMBERS if is_quadric(region) else MOST_MEMBERS // 4)
    return edge, namespace(edge).isinf(edge).any()


def sample_range(values: Array, unbounded: Any) -> tuple[Array, Array]:
    """The range of sampled values along axis 0. Members that are NaN do not count."""
    lower = jnp.min(jnp.where(jnp.isnan(values), jnp.inf, values), axis=0)
    upper = jnp.max(jnp.where(jnp.isnan(values), -jnp.inf, values), axis=0)
    return jnp.where(unbounded, -jnp.inf, lower), jnp.where(unbounded, jnp.inf, upper)
