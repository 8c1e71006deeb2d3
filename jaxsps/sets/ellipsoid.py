"""Ellipsoids, and their algebra."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxsps._backend.checks import finite_array, real_array, vectors
from jaxsps._backend.errors import InputError
from jaxsps._backend.kernels import kernel
from jaxsps._backend.linalg import invert_triangle, kept_coordinates, log_determinant
from jaxsps._backend.precision import EPSILON, public
from jaxsps._backend.pytree import pytree
from jaxsps._backend.types import Array
from jaxsps.sets.quadric.principal import Principal, extents, principal, shadow_forms


@pytree
class Factored:
    """matrix = whitenᵀ · inner · whiten, which keeps digits that the product would lose."""

    whiten: Array
    unwhiten: Array
    inner: Array
    rounding: Array


@pytree
class Ellipsoid:
    """The set (θ − center)ᵀ matrix (θ − center) ≤ level, or a batch of them on leading axes.

    Empty and unbounded sets are ordinary values: with a singular matrix it is a cylinder, a level
    below 0 makes it empty, and a level of inf makes it everything. With an indefinite matrix it is
    unbounded, and its support and projections are given as everything.

    Examples:
        >>> disc = jaxsps.Ellipsoid(np.zeros(2), np.eye(2), 4.0)
        >>> round(float(disc.volume()) / np.pi, 9), disc.contains([[1, 1], [2, 2]]).tolist()
        (4.0, [True, False])
    """

    center: Float[Array, "*batch d"]
    matrix: Float[Array, "*batch d d"]
    level: Any
    frame: Factored | None = None

    def __repr__(self) -> str:
        return f"Ellipsoid(center={self.center}, matrix={self.matrix}, level={self.level})"

    def __len__(self) -> int:
        if np.ndim(self.level) == 0:
            raise TypeError("This is one ellipsoid, not a batch.")
        return len(self.level)

    def __getitem__(self, index: Any) -> "Ellipsoid":
        return jax.tree.map(lambda leaf: leaf[np.arange(len(self))[index]], self)

    def __iter__(self) -> Iterator["Ellipsoid"]:
        return (self[index] for index in range(len(self)))

    def __bool__(self) -> bool:
        return True

    def _ask(self, question: Callable[..., Any], argument: Array | None = None) -> Any:
        center, matrix = real_array("center", self.center), real_array("matrix", self.matrix)
        level = real_array("level", self.level)
        if center.ndim == 0 or (matrix.shape, level.shape) != (
            (*center.shape, center.shape[-1]),
            center.shape[:-1],
        ):
            raise InputError(
                "An ellipsoid needs center (..., d), matrix (..., d, d) and level (...), not "
                f"{center.shape}, {matrix.shape} and {level.shape}."
            )
        return _answer(Ellipsoid(center, matrix, level, self.frame), argument, question)

    @property
    def _d(self) -> int:
        return np.shape(self.center)[-1]

    @public
    def is_empty(self) -> Array:
        """Whether the set holds no point."""
        return self._ask(_status)[0]

    @public
    def is_bounded(self) -> Array:
        """Whether the set is bounded. An empty set is."""
        return self._ask(_status)[1]

    @public
    def volume(self) -> Array:
        """The volume: 0 when empty, inf when unbounded."""
        return self._ask(_status)[2]

    @public
    def contains(self, thetas: Any) -> Array:
        """Whether points of shape (…, d) are inside. The batch axes come first in the result."""
        return self._ask(_contains, vectors("thetas", real_array("thetas", thetas), self._d))

    @public
    def support(self, directions: Any) -> Array:
        """The largest cᵀθ over the set, for each c in shape (…, d); −inf when empty."""
        directions = vectors("directions", finite_array("directions", directions), self._d)
        return self._ask(_bounds, directions)[1]

    @public
    def bounding_box(self) -> tuple[Array, Array]:
        """The (lower, upper) limits of each coordinate; (+inf, −inf) when empty."""
        return self._ask(_bounds, np.eye(self._d))

    @public
    def project(self, coordinates: Sequence[int]) -> "Ellipsoid":
        """The shadow of the set on the given coordinates."""
        chosen = np.atleast_1d(coordinates).tolist()
        if not chosen or len(set(chosen)) < len(chosen) or not set(chosen) <= set(range(self._d)):
            raise InputError(f"coordinates must be distinct, from 0 to {self._d - 1}: {chosen}.")
        return self._ask(_project, np.array(chosen, int))


def unit_ball_log_volume(d: int) -> float:
    """The logarithm of the volume of the unit ball in d dimensions."""
    return d / 2 * math.log(math.pi) - math.lgamma(d / 2 + 1)


def _framed(one: Ellipsoid) -> Factored:
    if one.frame is not None:
        return one.frame
    scale = jnp.sqrt(jnp.abs(jnp.diag(one.matrix)))
    scale = jnp.where(scale > 0, scale, 1)
    inner = (one.matrix + one.matrix.T) / 2 / scale / scale[:, None]
    rounding = jnp.full(2, 8 * EPSILON * len(scale))
    return Factored(jnp.diag(scale), jnp.diag(1 / scale), inner, rounding)


@kernel("question")
def _answer(batch: Ellipsoid, argument: Array | None, question: Callable[..., Any]) -> Any:
    def ask(one: Ellipsoid) -> Any:
        frame = _framed(one)
        sets = principal(jnp.pad(frame.inner, (0, 1))[None], frame.rounding)
        known = (sets.level < jnp.inf) & ~jnp.isnan(one.level + jnp.sum(one.center))
        return question(
            one, frame, sets._replace(level=jnp.where(known, one.level, jnp.inf)), argument
        )

    for _ in range(batch.level.ndim):
        ask = jax.vmap(ask)
    return ask(batch)


def _status(
    one: Ellipsoid, frame: Factored, sets: Principal, _: None
) -> tuple[Array, Array, Array]:
    level, d = sets.level[0], len(one.center)
    empty = level < 0
    bounded = empty | ((level < jnp.inf) & ~jnp.any(sets.flat))
    stretch = log_determinant(sets.axes[0]) + jnp.sum(jnp.log(jnp.abs(jnp.diag(frame.unwhiten))))
    volume = jnp.exp(unit_ball_log_volume(d) + d / 2 * jnp.log(level) + stretch)
    return empty, bounded, jnp.where(empty, 0, jnp.where(bounded, volume, jnp.inf))


def _contains(one: Ellipsoid, frame: Factored, _: Principal, thetas: Array) -> Array:
    z = (thetas - one.center) @ frame.whiten.T
    everything = (one.level == jnp.inf) & jnp.all(jnp.isfinite(thetas), axis=-1)
    return everything | (jnp.sum(z @ frame.inner * z, axis=-1) <= one.level)


def _bounds(
    one: Ellipsoid, frame: Factored, sets: Principal, directions: Array
) -> tuple[Array, Array]:
    rows = directions.reshape(-1, len(one.center))
    half = extents(sets, rows @ frame.unwhiten)[1].reshape(directions.shape[:-1])
    middle = jnp.where(jnp.isfinite(half), directions @ one.center, 0)
    return middle - half, middle + half


def _project(one: Ellipsoid, frame: Factored, sets: Principal, chosen: Array) -> Ellipsoid:
    unwhiten, basis = kept_coordinates(frame.unwhiten, chosen)
    whiten = invert_triangle(unwhiten)
    inner = shadow_forms(sets._replace(level=jnp.ones(1)), basis)[0, :-1, :-1]
    shadow = Factored(whiten, unwhiten, inner, frame.rounding)
    return Ellipsoid(one.center[chosen], whiten.T @ inner @ whiten, sets.level[0], shadow)
