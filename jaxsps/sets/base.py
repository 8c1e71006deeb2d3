"""A confidence set: the θ whose rank lies between two limits."""

import abc
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Complex, Float, Int

from jaxsps._backend.batching import Batching, map_chunks, map_rows
from jaxsps._backend.precision import is_eager, on_host_if_eager
from jaxsps._backend.pytree import pytree, static, stored
from jaxsps._backend.types import Array, Count, Flag, Ranks, Theta, Thetas


class Surveyed:
    """A named tuple of results that also tells what a search saw, and unpacks without that."""

    survey: Any = None

    def __getnewargs__(self: Any) -> tuple:
        return stored(tuple(self))

    def __repr__(self) -> str:
        return super().__repr__() + f", from {self.survey}" * (self.survey is not None)

    def with_survey(self, survey: Any) -> Self:
        """The same results, from this search."""
        self.survey = survey
        return self


class _Ends(NamedTuple):
    lower: Array
    upper: Array


@jax.tree_util.register_pytree_node_class
class Intervals(Surveyed, _Ends):
    """The `lower` and `upper` ends: ±inf where unbounded, and (+inf, −inf) when empty.

    Attributes:
        certified: whether the intervals are certain to hold the whole region.
        survey: the `Survey` behind intervals that were searched for; otherwise None.
    """

    certified: bool

    def __new__(cls, lower: Any, upper: Any, certified: bool = False) -> Self:
        ends = super().__new__(cls, lower, upper)
        ends.certified = certified
        return ends

    def _replace(self, **ends: Any) -> "Intervals":
        return Intervals(**{**self._asdict(), **ends})

    def tree_flatten(self) -> tuple[tuple, bool]:
        """For JAX."""
        return (*self, self.survey), self.certified

    @classmethod
    def tree_unflatten(cls, certified: bool, parts: Any) -> Self:
        """For JAX."""
        return cls(parts[0], parts[1], certified).with_survey(parts[2])


class Witness(NamedTuple):
    """A z of the set, or NaN if none was found, and whether the set is surely empty."""

    point: Theta
    empty: Any


class Reach(NamedTuple):
    """How far each ray has points in the set, whether it never left, and whether that is exact."""

    distance: Float[Array, " count"]
    endless: Bool[Array, " count"]
    certified: bool


class Box(NamedTuple):
    """A box in z around a set."""

    lower: Theta
    upper: Theta

    @property
    def bounded(self) -> Flag:
        """Whether the box is finite."""
        return jnp.all(self.upper - self.lower < jnp.inf)

    def draw(self, key: Array, count: int) -> Thetas:
        """Uniform points of the box."""
        share = jax.random.uniform(key, (count, len(self.lower)))
        return self.lower + share * (self.upper - self.lower)


@pytree
class ConfidenceSet(abc.ABC):
    """The arrays from which kernels answer questions about a region.

    Attributes:
        estimate: the point estimate θ̂.
        unwhiten: θ = θ̂ + unwhiten · z, in whose z the set is roughly a ball.
        accepted: the least and the greatest rank that are inside.
        m: the number of values ranked, the unperturbed one included.
    """

    estimate: Theta
    unwhiten: Float[Array, "d d"]
    accepted: Int[Array, "2"]
    m: int = static()

    @abc.abstractmethod
    def ranks(self, thetas: Thetas) -> Ranks:
        """The ranks of candidates, as int32."""

    @abc.abstractmethod
    def bounds(self, directions: Thetas) -> Intervals:
        """The range of each direction · θ over the set, saying whether it is certified."""

    @abc.abstractmethod
    def reach(self, origins: Thetas, directions: Thetas) -> Reach:
        """Where rays in z leave the set for the last time."""

    @abc.abstractmethod
    def witness(self) -> Witness:
        """A point of the set."""

    @abc.abstractmethod
    def batching(self) -> Batching:
        """How many candidates to rank at once."""

    def numpy_cost(self, directions: int) -> float:
        """The multiplications that bounds take in NumPy, or inf if they must be compiled."""
        return np.inf

    def normals(self, points: Thetas) -> Thetas | None:
        """The boundary's outward normal at points of z on it, if that is known."""
        return None

    def line_axes(self) -> np.ndarray:
        """A mask of the parameters along which `line_ranks` is faster than ranking each point."""
        return np.zeros(self.d, bool)

    def line_ranks(self, along: Theta, points: Array, bases: Thetas) -> Int[Array, "points count"]:
        """The ranks on the lines through `bases`, at `points` on the axis that `along` marks."""
        raise NotImplementedError

    def tile(self, points: int) -> tuple[int, int]:
        """For lines of this length: how many points, and how many lines, to take at once."""
        return 4096, max(1, self.batching().chunk // min(points, 4096))

    def ratio_bounds(self, top: Thetas, bottom: Thetas, constant: Array) -> Intervals | None:
        """Certified bounds on top · (θ − θ̂) / (constant + bottom · (θ − θ̂)), if there are any."""
        return None

    def complex_supports(self, rows: Complex[Array, "count d"]) -> Array | None:
        """Certified bounds on rows · (θ − θ̂) along each of `NORMALS`, if there are any."""
        return None

    @property
    def d(self) -> int:
        """The number of parameters."""
        return self.estimate.shape[-1]

    @property
    def q(self) -> Count:
        """How many of the highest ranks are outside."""
        return (self.m - self.accepted[1]).astype(np.int32)

    def at(self, z: Float[Array, "*batch d"]) -> Float[Array, "*batch d"]:
        """The θ at each z. The map changes all volumes by the same factor."""
        return self.estimate + z @ self.unwhiten.T

    def straightened(self) -> Self:
        """The same set, with a map from z that is linear."""
        return self

    def ranks_of(self, thetas: Float[Array, "*batch d"]) -> Int[Array, " *batch"]:
        """The ranks of any number of candidates, in chunks. Also for use inside a kernel."""
        chunk, chunks_a_call, thorough = self.batching()
        length = chunk * (chunks_a_call if is_eager() else 1)
        return map_rows(_chunked_ranks, self, thetas, length, "ranking", thorough)

    def contains(self, thetas: Float[Array, "*batch d"]) -> Bool[Array, " *batch"]:
        """Whether each of any number of candidates is inside."""
        ranks, (least, most) = self.ranks_of(thetas), on_host_if_eager(self.accepted)
        return (ranks >= least) & (ranks <= most)

    def holds(self, z: Float[Array, "*batch d"]) -> Bool[Array, " *batch"]:
        """In a kernel: whether each z is inside."""
        return self.contains(self.at(z))


def _chunked_ranks(test: ConfidenceSet, thetas: Thetas) -> Ranks:
    return map_chunks(test.ranks, thetas, test.batching().chunk)
