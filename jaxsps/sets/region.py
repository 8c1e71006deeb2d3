"""A region: a confidence set, with the names and the guarantee that kernels never see."""

import numbers
from typing import Any

from jaxsps._backend.errors import InputError
from jaxsps._backend.precision import public
from jaxsps._backend.pytree import pytree, static
from jaxsps._backend.types import Array
from jaxsps.data.dynamics import Dynamics
from jaxsps.models.base import Guarantee
from jaxsps.perturbations import Perturbation, Randomness
from jaxsps.sets.base import ConfidenceSet


@pytree
class Region:
    """A confidence region for θ. Ask it questions with `contains`, `intervals` and the like.

    Attributes:
        names: the name of each parameter.
        confidence: the probability that the region holds the true θ.
        guarantee: what that probability is, if the model and the method's assumptions on the
            noise are right: "exact", "at least" or "approximate".
        method: the name of the method that made it.
        dynamics: the orders and delays of its model.
        ranks: the least and the greatest rank that are inside.
        rows: the number of rows tested.
        caveat: why a region from a redrawn input is only approximate; otherwise "".
    """

    test: ConfidenceSet
    randomisation: Randomness
    names: tuple[str, ...] = static()
    confidence: float = static()
    guarantee: Guarantee = static()
    method: str = static()
    dynamics: Dynamics | None = static()
    ranks: tuple[int, int] = static()
    rows: int = static()
    caveat: str = static(default="")

    @property
    def estimate(self) -> Array:
        """The point estimate, shape (d,)."""
        return self.test.estimate

    @property
    def m(self) -> int:
        """The number of values ranked."""
        return self.test.m

    @property
    def q(self) -> int:
        """How many of the highest ranks are outside."""
        return self.m - self.ranks[1]

    @property
    @public
    def perturbation(self) -> Perturbation:
        """The signs or permutations used, to replay the region. Made on request."""
        return self.randomisation.explicit(self.rows)

    def accepts(self, ranks: Array) -> Array:
        """Whether candidates with these ranks are inside."""
        return (ranks >= self.ranks[0]) & (ranks <= self.ranks[1])

    def __repr__(self) -> str:
        return (
            f"Region({self.method}, {100 * self.confidence:.6g}% {self.guarantee}, m={self.m}, "
            f"{self.rows} rows; {', '.join(self.names)}){self.caveat and ' ' + self.caveat}"
        )


def rank_test_of(region: Any) -> ConfidenceSet:
    """The rank test of one region."""
    if not isinstance(region, Region):
        raise InputError(
            f"Expected a region, such as jaxsps.sps(model, key=0), not {type(region).__name__}."
        )
    if region.test.estimate.ndim > 1:
        raise InputError("This is a batch of regions: apply the function with jax.vmap.")
    return region.test


def coordinate_numbers(region: Region, coordinates: Any) -> list[int]:
    """The positions of distinct parameters, each given by name or position."""
    found: list[int] = []
    for which in [coordinates] if isinstance(coordinates, str | numbers.Integral) else coordinates:
        if isinstance(which, str) and which in region.names:
            found.append(region.names.index(which))
        elif isinstance(which, numbers.Integral) and 0 <= int(which) < len(region.names):
            found.append(int(which))
        else:
            raise InputError(
                f"{which!r} is no parameter: give a position from 0, or one of {region.names}."
            )
    if len(set(found)) < len(found):
        raise InputError(f"{coordinates!r} names a parameter twice: give each once.")
    return found
