"""A global search for the pieces of a general set, within its `limits`.

It moves only the swept parameters, and the set solves for any others. The same code runs in NumPy
around one compiled probe, and is traced under `jit`.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float

from jaxsps._backend.batching import map_chunks
from jaxsps._backend.kernels import kernel
from jaxsps._backend.least_squares import triangular_factor
from jaxsps._backend.linalg import invert_triangle, safe_norm
from jaxsps._backend.loops import loop_while, map_each
from jaxsps._backend.precision import is_eager, namespace, on_host_if_eager
from jaxsps._backend.types import Array, Thetas
from jaxsps.perturbations import random_key
from jaxsps.sets.searched.base import Probe, SearchedSet

BATCH = 256
_LOCAL, _ELITE = 64, 16  # The chains that start near the estimate, and the best of those.
_FEWEST_ROUNDS, _MOST_ROUNDS = 12, 50
_ENOUGH_MEMBERS = 32
_OPEN_SIDE = 30  # In standard errors: how far the starts go toward a side with no limit.
_CLIMBS = 12
_MOST_PIECES = 64


@kernel("size")
def random_batch(seed: Array, number: Any, size: int) -> tuple[Array, Array]:
    """Normal vectors, and as many uniform ones with four more entries."""
    first, second = jax.random.split(jax.random.fold_in(random_key(seed), number))
    normal = jax.random.normal(first, (BATCH, size), jnp.float32)
    return normal.astype(float), jax.random.uniform(second, (BATCH, size + 4))


@kernel()
def _probe(test: SearchedSet, points: Array, goals: Thetas, seed: Array, number: Any) -> Probe:
    keys = jax.random.split(jax.random.fold_in(random_key(~seed), number), BATCH)
    return map_chunks(lambda rows: test.probe(*rows), (points, goals, keys), test.batching().chunk)


@kernel()
def _second_start(test: SearchedSet) -> Array:
    return test.second_start()


class Space(NamedTuple):
    """The swept parameters of a set: point = centre + z · factor, and a finite box to start in."""

    test: SearchedSet
    seed: Array
    centre: Array
    factor: Array
    low: Array
    high: Array

    def z(self, points: Array) -> Array:
        """Points in standard errors from the centre."""
        return (points - self.centre) @ invert_triangle(self.factor)

    def clipped(self, points: Array) -> Array:
        """The nearest points within the limits."""
        lower, upper = (side[self.test.swept()] for side in self.test.limits)
        return namespace(points, lower).clip(points, lower, upper)

    def random(self, number: Any) -> tuple[Array, Array]:
        """The numbered `random_batch`."""
        return on_host_if_eager(random_batch(self.seed, np.uint32(0) + number, len(self.centre)))

    def probe(self, points: Array, number: Any, goals: Thetas | None = None) -> Probe:
        """The set's `probe` of any number of points."""
        xp, count = np if is_eager() else jnp, len(points)
        goals = np.zeros((count, self.test.d)) if goals is None else goals
        table = xp.resize(
            xp.hstack([points, goals]), (-(-count // BATCH), BATCH, points.shape[1] + self.test.d)
        )

        def one(rows: Array) -> Probe:
            own, rest = xp.split(rows, [points.shape[1]], axis=1)
            return on_host_if_eager(_probe(self.test, own, rest, self.seed, np.uint32(0) + number))

        found = map_each(one, table, xp is jnp)
        return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:])[:count], found)


def space_of(test: SearchedSet, seed: Array) -> Space:
    """The space of a set that has limits."""
    test = on_host_if_eager(test)
    xp, swept = namespace(test), test.swept()
    scales = safe_norm(rows := test.unwhiten[swept], 1)
    # The ridge keeps a degenerate estimate's factor invertible.
    factor = triangular_factor(xp.vstack([rows.T / scales, 1e-9 * np.eye(len(swept))])) * scales
    lower, upper = (side[swept] for side in test.limits)
    centre = xp.clip(test.estimate[swept], lower, upper)
    low = xp.where(lower > -np.inf, lower, centre - _OPEN_SIDE * scales)
    high = xp.where(upper < np.inf, upper, centre + _OPEN_SIDE * scales)
    return Space(test, seed, centre, factor, low, high)


class Population(NamedTuple):
    """The chains' swept parameters, their whole θ, and their grades: at most 0 inside."""

    points: Float[Array, "count _"]
    thetas: Thetas
    grades: Float[Array, " count"]

    @property
    def inside(self) -> Bool[Array, " count"]:
        """Which chains are in the set."""
        return self.grades <= 0


def _starts(space: Space) -> Population:
    """Near the estimate at every scale, then all over the box, and then close to its sides."""
    normal, uniform = (
        namespace(space).concatenate(parts) for parts in zip(*map(space.random, range(4)))
    )
    xp, size, width = namespace(normal), len(space.centre), space.high - space.low
    kind, shares = np.arange(4 * BATCH)[:, None] // BATCH, uniform[:, :size]
    radii = 10 ** (5 * uniform[:, -1:] - 3) * (np.arange(4 * BATCH)[:, None] > 7)
    second = on_host_if_eager(_second_start(space.test))[space.test.swept()]
    centres = xp.where(np.arange(4 * BATCH)[:, None] // 4 % 2, second, space.centre)
    near = centres + radii * normal @ space.factor / size**0.5
    edged = xp.where(normal > 0, 1e-5**shares, 1 - 1e-5**shares)
    spread = space.low + width * xp.where(kind == 3, edged, shares)
    points = space.clipped(xp.where(kind == 0, near, spread))
    found = space.probe(points, 0)
    best = 4 * np.arange(BATCH) + xp.argmin(found.grades.reshape(BATCH, 4), axis=1)
    return Population(points[best], found.thetas[best], found.grades[best])


def _moved(space: Space, now: Population, number: Any) -> Population:
    """One round. The local chains draw around their best few, and the others step alone."""
    normal, uniform = space.random(4 + number)
    xp, z = namespace(normal, now), space.z(now.points)
    # Once enough are inside, all of those count, so that the chains spread to fill their piece.
    local, best = now.grades[:_LOCAL, None], z[xp.argmin(now.grades[:_LOCAL])]
    shares = (elite := local <= xp.maximum(xp.sort(local[:, 0])[_ELITE], 0)) / elite.sum()
    mean = xp.sum(shares * z[:_LOCAL], axis=0)
    deviations = (z[:_LOCAL] - mean) * shares**0.5
    shape = triangular_factor(
        xp.vstack([deviations, 1e-3 * xp.std(deviations) * np.eye(z.shape[1])])
    )
    drawn = mean + (0.5 + 1.5 * uniform[:, -1:]) * normal @ shape
    fresh = (uniform[:, -4:-3] > 0.7) & ~now.inside[:, None]
    drawn = xp.where(fresh, best + 1e-3 ** uniform[:, -1:] * normal, drawn)
    # The difference of two chains has the scale of the box, and a normal step that of the estimate.
    others = xp.where(uniform[:, -2:-1] < 0.5, xp.roll(z, number, 0) - z, 3 * normal)
    stepped = z + others * xp.sign(normal[:, :1]) * 1e-3 ** uniform[:, -3:-2]
    moves = xp.where(np.arange(BATCH)[:, None] < _LOCAL, drawn, stepped)
    found = space.probe(points := space.clipped(space.centre + moves @ space.factor), number)
    kept = (found.grades < now.grades) | (found.grades <= 0)
    new = Population(points, found.thetas, found.grades)
    return jax.tree.map(lambda a, b: xp.where(kept, a.T, b.T).T, new, now)


def explore(space: Space) -> Population:
    """Chains that have moved from their starts into the nearest pieces, if they could."""

    def going(state: tuple[Population, Any]) -> Any:
        few = state[0].inside.sum() < _ENOUGH_MEMBERS
        return (state[1] <= _FEWEST_ROUNDS) | (few & (state[1] <= _MOST_ROUNDS))

    def step(state: tuple[Population, Any]) -> tuple[Population, Any]:
        return _moved(space, *state), state[1] + 1

    with np.errstate(all="ignore"):
        return loop_while(going, step, (_starts(space), np.int64(1)))[0]


def count_pieces(space: Space, found: Population) -> Any:
    """How many members have no straight path inside the set to a deeper member."""
    xp = namespace(found)
    order = xp.argsort(found.grades, stable=True)
    points, inside = found.points[order], found.inside[order]
    z, deeper = space.z(points), np.tri(BATCH, k=-1, dtype=bool)
    nearest = xp.argsort(xp.where(deeper, xp.sum((z[:, None] - z) ** 2, axis=2), np.inf), axis=1)

    def linked(own: Array, other: Array, tests: int) -> Array:
        shares = (np.arange(tests)[:, None, None] + 0.5) / tests
        between = points[own] + shares * (points[other] - points[own])
        grades = space.probe(between.reshape(-1, points.shape[1]), 0).grades
        return xp.all(grades.reshape(tests, -1) <= 0, axis=0) & (own > 0)

    alone = inside & ~linked(np.arange(BATCH), nearest[:, 0], 6)
    # A path may leave a piece that is not convex, so these try members farther and farther away.
    most = min(max(alone.sum(), 1), _MOST_PIECES) if xp is np else _MOST_PIECES
    retried = xp.argsort(~alone, stable=True)[:most, None]
    others = nearest[retried, xp.maximum(xp.minimum(2 ** np.arange(8), retried - 1), 0)]
    joined = linked(xp.repeat(retried, 8), others.ravel(), 20).reshape(-1, 8).any(axis=1)
    return xp.sum(alone[retried[:, 0]] & ~joined)


def climbed(space: Space, found: Population, goals: Thetas) -> Thetas:
    """For each goal c, a θ of the set with a large cᵀθ, by random steps from the best member."""
    xp, count = namespace(found, goals), len(goals)
    tries, inside = max(BATCH // count, 4), found.inside
    start = xp.argmax(xp.where(inside[:, None], found.thetas @ goals.T, -np.inf), axis=0)
    z = xp.where(inside[:, None], space.z(found.points), np.nan)
    z = xp.where(inside.any(), z, 0)
    spread = xp.sqrt(xp.sum(xp.nanvar(z, axis=0))) + 1e-3
    headings = goals[:, space.test.swept()] @ space.factor.T
    headings = headings / xp.maximum(safe_norm(headings, 1), 1e-300)[:, None]

    def step(state: tuple[Array, Thetas, Any]) -> tuple[Array, Thetas, Any]:
        points, thetas, number = state
        normal, uniform = (xp.resize(x, (tries, count, x.shape[1])) for x in space.random(number))
        moves = (normal / normal.shape[2] ** 0.5 + headings) * spread * 1e-4 ** uniform[..., :1]
        trials = space.clipped(points + moves @ space.factor)
        seen = space.probe(trials.reshape(tries * count, -1), number, xp.tile(goals, (tries, 1)))
        new = seen.thetas.reshape(tries, count, -1)
        gains = xp.where(seen.grades.reshape(tries, -1) <= 0, xp.sum((new - thetas) * goals, 2), 0)
        best, better = (xp.argmax(gains, axis=0), np.arange(count)), gains.max(axis=0)[:, None] > 0
        return (
            xp.where(better, trials[best], points),
            xp.where(better, new[best], thetas),
            number + 1,
        )

    first = found.points[start], found.thetas[start], np.int64(100)
    thetas = loop_while(lambda state: state[2] < 100 + _CLIMBS, step, first)[1]
    return xp.where(inside.any(), thetas, np.nan)
