"""A region: the θ whose rank lies in a band."""

import numbers
from typing import Any

from jaxsps._backend.checks import InputError
from jaxsps._backend.precision import public
from jaxsps._backend.pytree import pytree, static
from jaxsps._backend.types import Array
from jaxsps.data.dynamics import Dynamics
from jaxsps.perturbations import Perturbation, Source


@pytree
class RankTest:
    """What a kernel needs to rank candidates.

    Attributes:
        estimate: the point estimate θ̂.
        unwhiten: θ = θ̂ + unwhiten · z, in whose z the region is roughly a ball.
        m: the number of values ranked, the unperturbed one included.
        band: the ranks (h, k) that are inside.
    """

    estimate: Array
    unwhiten: Array
    m: int = static()
    band: tuple[int, int] = static()

    def ranks(self, thetas: Array) -> Array:
        """The ranks of candidates of shape (count, d), as int32."""
        raise NotImplementedError

    def chunk(self) -> int:
        """How many candidates to rank at once."""
        raise NotImplementedError

    def chunks_a_call(self) -> int:
        """How many chunks one compiled call takes, so that the call's own cost stays small."""
        return 1

    def is_one_loop(self) -> bool:
        """Whether `ranks` is one long arithmetic loop, which repays slower compiling."""
        return False

    @property
    def d(self) -> int:
        """The number of parameters."""
        return self.estimate.shape[-1]

    @property
    def q(self) -> int:
        """How many of the highest ranks are outside."""
        return self.m - self.band[1]

    def at(self, z: Array) -> Array:
        """The θ at each z, of shape (…, d). The map changes all volumes by the same factor."""
        return self.estimate + z @ self.unwhiten.T

    def accepts(self, ranks: Array) -> Array:
        """Whether ranks lie in the band."""
        return (ranks >= self.band[0]) & (ranks <= self.band[1])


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
    """

    test: RankTest
    source: Source
    names: tuple[str, ...] = static()
    confidence: float = static()
    guarantee: str = static()
    method: str = static()
    dynamics: Dynamics | None = static()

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
        return self.test.q

    @property
    def ranks(self) -> tuple[int, int]:
        """The band (h, k) of ranks that are inside."""
        return self.test.band

    @property
    def rows(self) -> int:
        """The number of rows tested."""
        return self.source.rows

    @property
    @public
    def perturbation(self) -> Perturbation:
        """The signs or permutations used, to replay the region. Made on request."""
        return self.source.explicit()

    def __repr__(self) -> str:
        return (
            f"Region({self.method}, {100 * self.confidence:.6g}% {self.guarantee}, m={self.m}, "
            f"{self.rows} rows; {', '.join(self.names)})"
        )


def rank_test_of(region: Any) -> RankTest:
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
