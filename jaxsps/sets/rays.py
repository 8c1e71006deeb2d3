"""The farthest points of a set that rays from a witness reach."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float

from jaxsps._backend.types import Array, Theta, Thetas
from jaxsps.sets.base import ConfidenceSet, Intervals

_INSIDE = 1 - 1e-9


class _Cast(NamedTuple):
    """For each goal: the best point so far, the ray to it, and whether there is no limit."""

    best: Thetas
    heading: Thetas
    endless: Bool[Array, " count"]


def normalised(z: Float[Array, "*batch d"]) -> Float[Array, "*batch d"]:
    """Rows scaled to length 1. A zero row stays zero."""
    z = z / jnp.maximum(jnp.max(jnp.abs(z), axis=-1, keepdims=True), 1e-300)
    return z / jnp.maximum(jnp.linalg.norm(z, axis=-1, keepdims=True), 1e-300)


def extreme_points(test: ConfidenceSet, start: Theta, goals: Thetas) -> tuple[Thetas, Array]:
    """For each unit row of `goals`, a z of the set far along it, and whether there is no limit.

    Each round casts a ray from `start`, turned from the best so far, and keeps what it gains.
    """
    origins = jnp.broadcast_to(start, goals.shape)
    # Without normals to steer by, and with each ray a search, fine turns do not repay their cost.
    rounds, finest = (12, 0.1) if test.normals(origins) is None else (24, 0.03)
    turns = np.random.default_rng(0).standard_normal((rounds // 2, test.d)) / test.d**0.5
    turns = np.stack([turns, -turns], axis=1).reshape(rounds, -1)
    turns *= np.geomspace(0.6, finest, rounds)[:, None]

    def cast(state: _Cast, this: tuple[Any, Any]) -> tuple[_Cast, None]:
        number, turn = this
        if (normals := test.normals(state.best)) is not None:
            # At an extreme point the boundary's normal is the goal: turn to make it so.
            steered = 2 * jnp.linalg.norm(turn) * (goals - normalised(normals))
            turn = jnp.where(number % 3 == 0, turn, steered)
        rays = normalised(state.heading + jnp.where(number > 0, turn, 0))
        far, unending, certified = test.reach(origins, rays)
        endless = state.endless | (certified & unending & (jnp.sum(rays * goals, axis=1) > 1e-6))
        points = start + jnp.where(far < jnp.inf, far * _INSIDE**certified, 0)[:, None] * rays
        gains = (jnp.sum((points - state.best) * goals, axis=1) > 0)[:, None]
        best, heading = jnp.where(gains, points, state.best), jnp.where(gains, rays, state.heading)
        return _Cast(best, heading, endless), None

    first = _Cast(origins, goals, jnp.zeros(len(goals), bool))
    last = jax.lax.scan(cast, first, (np.arange(rounds), turns))[0]
    return last.best, last.endless


def attained_bounds(test: ConfidenceSet, directions: Thetas) -> Intervals:
    """The range of each direction · θ over the points that rays reach."""
    rows = jnp.concatenate([-directions, directions])
    witness = test.witness()
    points, endless = extreme_points(test, witness.point, normalised(rows @ test.unwhiten))
    ends = jnp.where(endless, jnp.inf, jnp.sum(rows * test.at(points), axis=1))
    ends = jnp.where(witness.empty, -jnp.inf, ends).reshape(2, -1)
    return Intervals(-ends[0], ends[1], certified=False)
