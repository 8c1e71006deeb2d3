"""Intervals whose ends are reached by points of the region."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsps._backend.gradients import refusing_gradients
from jaxsps._backend.kernels import kernel
from jaxsps._backend.precision import public
from jaxsps._backend.types import Array
from jaxsps.queries.intervals import Intervals, read_directions
from jaxsps.sets.base import RankTest, Region, rank_test_of
from jaxsps.sets.lines import reach, start_point, unit
from jaxsps.sets.quadric.forms import Quadrics

_INSIDE = 1 - 1e-9
_ROUNDS = 24
_GENERAL_ROUNDS = 12


def extreme_points(test: RankTest, start: Array, goals: Array) -> tuple[Array, Array]:
    """For each unit row of `goals`, a z of the region far along it, and whether there is no limit.

    Each round casts a ray from `start`, turned from the best so far, and keeps what it gains.
    """
    exact = isinstance(test, Quadrics)
    rounds = _ROUNDS if exact else _GENERAL_ROUNDS
    turns = np.random.default_rng(0).standard_normal((rounds // 2, test.d)) / test.d**0.5
    turns = np.stack([turns, -turns], axis=1).reshape(rounds, -1)
    turns *= np.geomspace(0.6, 0.03 if exact else 0.1, rounds)[:, None]
    origins = jnp.broadcast_to(start, goals.shape)

    def cast(state: tuple, turn: Array) -> tuple[tuple, None]:
        best, heading, endless, count = state
        if isinstance(test, Quadrics):
            # At an extreme point the boundary's normal is the goal: turn to make it so.
            values, gradients = jax.vmap(test.values)(best)
            active = jnp.argmin(jnp.abs(values), axis=1)[:, None, None]
            normal = unit(jnp.take_along_axis(gradients, active, axis=1)[:, 0])
            guided = 2 * jnp.linalg.norm(turn) * (goals - normal)
            turn = jnp.where(count % 3 == 0, turn, guided)
        rays = unit(heading + jnp.where(count > 0, turn, 0))
        far, unending = reach(test, origins, rays)
        endless |= exact & unending & (jnp.sum(rays * goals, axis=1) > 1e-6)
        points = (
            start + jnp.where(far < jnp.inf, far * (_INSIDE if exact else 1), 0)[:, None] * rays
        )
        gains = (jnp.sum((points - best) * goals, axis=1) > 0)[:, None]
        best, heading = jnp.where(gains, points, best), jnp.where(gains, rays, heading)
        return (best, heading, endless, count + 1), None

    state = (origins, goals, jnp.zeros(len(goals), bool), 0)
    best, _, endless, _ = jax.lax.scan(cast, state, turns)[0]
    return best, endless


@kernel()
def _attained(test: RankTest, directions: Array) -> Intervals:
    rows = directions.reshape(-1, test.d)
    rows = jnp.concatenate([-rows, rows])
    start, goals = start_point(test)[0], rows @ test.unwhiten
    points, endless = extreme_points(test, start, unit(goals))
    ends = jnp.where(endless, jnp.inf, jnp.sum(rows * test.at(points), axis=1))
    ends = jnp.where(jnp.isnan(ends), -jnp.inf, ends).reshape(2, *directions.shape[:-1])
    return Intervals(-ends[0], ends[1])


@public
def attained_intervals(region: Region, directions: Any = None) -> Intervals:
    """Intervals whose ends are reached by points of the region, found by line searches.

    They are not bounds: the region may reach further. For a quadric region they show how tight
    `intervals` are. With no point found they are (+inf, −inf).

    Args:
        directions: the vectors c of cᵀθ, shape (…, d); by default the parameters.
    """
    arguments = rank_test_of(region), read_directions(directions, region.names)
    return _attained(*refusing_gradients("attained_intervals", "intervals", arguments))
