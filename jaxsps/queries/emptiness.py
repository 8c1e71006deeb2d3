"""The test for undermodelling: is the UD-SPS region empty?"""

from typing import NamedTuple

from jaxsps._backend.checks import whole_number
from jaxsps._backend.errors import InputError
from jaxsps._backend.precision import namespace, on_host_if_eager, public
from jaxsps._backend.pytree import pickled_as_numpy
from jaxsps._backend.types import Array
from jaxsps.sets.quadric.answers import quadrics_of
from jaxsps.sets.quadric.depth import largest_depth
from jaxsps.sets.region import Region


@pickled_as_numpy
class Detection(NamedTuple):
    """The outcome of `detect_undermodelling`.

    Attributes:
        detected: the region is certified empty, so the model is too simple for the data.
        decided: there is a certificate or a witness, or the fit is exact.
        witness: a θ in the region; NaN if none was found.
        p_value: for "the model matches"; never below the true one.
        exact_fit: the residual is only rounding. Nothing is then detected.
    """

    detected: Array
    decided: Array
    witness: Array
    p_value: Array
    exact_fit: Array


@public
def detect_undermodelling(region: Region, *, max_steps: int | None = None) -> Detection:
    """Whether a UD-SPS region is empty, with a certificate or a witness.

    For a model that matches, the chance of a detection is at most 1 − confidence. No detection
    does not show that the model is adequate: the extra columns must see what it lacks.

    Args:
        max_steps: the limit of the branch-and-bound search; by default a few seconds' worth.
            Reaching it leaves the verdict undecided, and never makes it wrong.

    Returns:
        A `Detection`. See Carè, Campi, Csáji and Weyer (2021).

    Examples:
        >>> for order in (1, 2):
        ...     region = jaxsps.ud_sps(jaxsps.fir(u, y, order), key=0)
        ...     print(order, jaxsps.detect_undermodelling(region).detected)
        1 True
        2 False
    """
    quadrics = quadrics_of(region, "detect_undermodelling")
    if not quadrics.overidentified:
        raise InputError(
            f"This {region.method} region tests no extra columns, so it cannot detect "
            "undermodelling: make the region with ud_sps."
        )
    limit = None if max_steps is None else whole_number("max_steps", max_steps)
    bracket = largest_depth(quadrics, limit)
    parts = (bracket, quadrics.estimate, quadrics.unwhiten, quadrics.exact_fit)
    (lower, upper, point), estimate, unwhiten, exact_fit = on_host_if_eager(parts)
    xp = namespace(parts)
    found, empty = lower >= region.q, upper < region.q
    return Detection(
        detected=empty & ~exact_fit,
        decided=found | empty | exact_fit,
        witness=xp.where(found, estimate + unwhiten @ point, xp.nan),
        p_value=xp.where(exact_fit, 1.0, (1.0 + upper) / quadrics.m),
        exact_fit=exact_fit,
    )
