"""Uniform samples of a region, and its volume."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from jaxsps._backend.checks import whole_number
from jaxsps._backend.devices import require_memory
from jaxsps._backend.errors import InputError
from jaxsps._backend.gradients import refusing_gradients
from jaxsps._backend.kernels import kernel
from jaxsps._backend.precision import is_traced, namespace, public
from jaxsps._backend.types import Array, Flag, Thetas
from jaxsps.perturbations import key_words, random_key
from jaxsps.queries.search import needs_search, search
from jaxsps.sets.base import Box, Surveyed
from jaxsps.sets.quadric.answers import QuadricSet
from jaxsps.sets.region import Region, rank_test_of
from jaxsps.sets.searched.explore import Population, Space
from jaxsps.sets.searched.importance import uniform_points, weighed_volume
from jaxsps.sets.searched.survey import surveyed

_TRIES_A_MOVE = 4


class _Estimate(NamedTuple):
    estimate: Array
    error: Array


@jax.tree_util.register_pytree_node_class
class Volume(Surveyed, _Estimate):
    """A Monte Carlo `estimate` of a volume, and its standard `error`.

    Attributes:
        survey: the `Survey` of the box that it covers, after a search; otherwise None.
    """

    def tree_flatten(self) -> tuple[tuple, None]:
        """For JAX."""
        return (*self, self.survey), None

    @classmethod
    def tree_unflatten(cls, _: None, parts: Any) -> "Volume":
        """For JAX."""
        return cls(parts[0], parts[1]).with_survey(parts[2])


class _Walk(NamedTuple):
    """Each point's chord, as a ray with limits, and the moves and tries that are left or made."""

    key: Array
    points: Thetas
    rays: Thetas
    low: Float[Array, " count"]
    high: Float[Array, " count"]
    moves: Int[Array, " count"]
    tries: Int[Array, " count"]


def _hit_and_run(test: QuadricSet, box: Box, key: Array, points: Thetas, moves: Array) -> Thetas:
    """Move each point `moves` times, along random chords of the box.

    A try is uniform on the whole chord, so it can land in another piece of the region. After a
    miss the chord shrinks toward the point, which keeps the uniform law stationary.
    """

    def step(walk: _Walk) -> _Walk:
        (key, ray_key, place_key), fresh = jax.random.split(walk.key, 3), walk.tries == 0
        turned = jax.random.normal(ray_key, points.shape, jnp.float32) * (box.upper - box.lower)
        rays = jnp.where(fresh[:, None], turned, walk.rays)
        walls = jnp.stack([box.lower - walk.points, box.upper - walk.points]) / rays
        low = jnp.where(fresh, jnp.nanmax(jnp.min(walls, axis=0), axis=1), walk.low)
        high = jnp.where(fresh, jnp.nanmin(jnp.max(walls, axis=0), axis=1), walk.high)
        t = low + jax.random.uniform(place_key, low.shape) * (high - low)
        trial = walk.points + t[:, None] * rays
        hit = test.holds(trial) & (walk.moves > 0)
        done, moved = hit | (walk.tries > 50), jnp.where(hit[:, None], trial, walk.points)
        low, high = jnp.where(t < 0, t, low), jnp.where(t < 0, high, t)
        return _Walk(key, moved, rays, low, high, walk.moves - done, ~done * (walk.tries + 1))

    none = jnp.zeros(len(points))
    first = _Walk(key, points, points, none, none, moves, jnp.zeros_like(moves))
    return jax.lax.while_loop(lambda walk: jnp.any(walk.moves > 0), step, first).points


class _Rejection(NamedTuple):
    """The points, of which the first `filled` are samples, after this many rounds."""

    points: jax.Array
    filled: Any
    rounds: Any


@kernel("count")
def _draw(test: QuadricSet, seed: Array, count: int) -> tuple[Thetas, Any, Flag]:
    """Uniform members of a set or NaN, whether it is surely empty, and whether it is bounded."""
    witness, (rejection_key, walk_key) = test.witness(), jax.random.split(random_key(seed))
    box, walk = test.box(), 20 + 10 * test.d
    possible = box.bounded & ~jnp.any(jnp.isnan(witness.point))

    def propose(state: _Rejection) -> _Rejection:
        hit = test.holds(trial := box.draw(jax.random.fold_in(rejection_key, state.rounds), count))
        places = jnp.where(hit, state.filled + jnp.cumsum(hit) - 1, count)
        points = state.points.at[places].set(trial, mode="drop")
        return _Rejection(points, state.filled + jnp.sum(hit), state.rounds + 1)

    def worthwhile(state: _Rejection) -> Flag:
        """Whether rejection is on course to finish for less than the walks would cost."""
        cheaper = state.rounds * count < (state.filled + 10) * _TRIES_A_MOVE * walk
        return possible & (state.filled < count) & cheaper

    unfilled = _Rejection(jnp.broadcast_to(witness.point, (count, test.d)), 0, 0)
    points, filled, _ = jax.lax.while_loop(worthwhile, propose, unfilled)
    # Where rejection left places empty, walks fill them, from the exact samples if there are any.
    order = jnp.arange(count)
    moves = jnp.where(possible & (order >= filled), walk, 0)
    walked = _hit_and_run(test, box, walk_key, points[order % jnp.maximum(filled, 1)], moves)
    return jnp.where(possible, test.at(walked), jnp.nan), witness.empty, box.bounded


def _draw_by_search(
    space: Space, found: Population, _: None, count: int
) -> tuple[Thetas, Any, Any]:
    endless = surveyed(space, found)[1]
    points = uniform_points(space, found._replace(grades=found.grades + 1e9 * endless), count)
    return points, False, ~endless


def _read_count(name: str, count: int, least: int, d: int) -> int:
    count = whole_number(name, count, least)
    require_memory(80 * count * (d + 1), f"Drawing {count:,} points", f"lower {name}")
    return count


@public
def sample(region: Region, count: int, *, key: Any, within: Any = None) -> Array:
    """Points drawn uniformly from a region, connected or not. The result has shape (count, d).

    For a quadric region they are exact and independent where rejection from a bounding box works,
    up to about d = 8. Beyond, each is the end of its own hit-and-run walk, and uniform only
    approximately. A general region's are independent and close to uniform, over the pieces that
    `survey` finds.

    An empty or unbounded region has no uniform law: that is an error, or NaN under `jit`.

    Args:
        within: the box to keep to, as for `survey`.

    Examples:
        >>> region = jaxsps.sps(jaxsps.fir(u, y, 2), key=0)
        >>> bool(jaxsps.contains(region, jaxsps.sample(region, 100, key=1)).all())
        True
    """
    count = _read_count("count", count, 1, rank_test_of(region).d)
    if needs_search(region, within):
        points, empty, bounded = search("sample", region, within, _draw_by_search, key, size=count)
    else:
        test = refusing_gradients("sample", "intervals", region.test)
        points, empty, bounded = _draw(test, key_words(key), count)
    if is_traced(points):
        return points
    if empty:
        raise InputError("The region is empty. There is nothing to sample; try a larger model.")
    if not bounded:
        raise InputError(
            "The region is unbounded, or has no finite bound, so it has no uniform law: pass "
            "within, or use more data, a richer input, fewer parameters or a lower confidence."
        )
    if np.isnan(points).any():
        raise InputError(
            "The region was not found, so there is nothing to sample: pass another box as within, "
            "or try a larger model."
        )
    return points


@kernel("samples")
def _volume(test: QuadricSet, seed: Array, samples: int) -> Volume:
    box, witness = test.box(), test.witness()
    logs = test.log_volumes(box, random_key(seed), samples)
    peak = jnp.nan_to_num(jnp.max(logs), neginf=0)
    shares, scale = (
        jnp.exp(logs - peak),
        jnp.exp(peak + jnp.sum(jnp.log(jnp.abs(jnp.diag(test.unwhiten))))),
    )
    found = jnp.stack([jnp.mean(shares), jnp.std(shares, ddof=1) / samples**0.5]) * scale
    found = jnp.where(box.bounded, found, jnp.array([jnp.inf, 0]))
    return Volume(*jnp.where(witness.empty | jnp.any(box.lower >= box.upper), 0, found))


def _volume_by_search(space: Space, found: Population, _: None, samples: int) -> Volume:
    (survey, endless), xp = surveyed(space, found), namespace(found)
    both = xp.where(endless, np.array([np.inf, 0]), xp.stack(weighed_volume(space, found, samples)))
    return Volume(*xp.where(survey.found & (both[0] > 0), both, np.nan)).with_survey(survey)


@public
def volume(region: Region, *, key: Any = 0, samples: int = 4096, within: Any = None) -> Volume:
    """A Monte Carlo estimate of the region's volume, with its standard error.

    It is 0 for a region that is certainly empty, NaN if a search found no point, and inf where
    there is no finite bound. A general region is measured within the box of `survey`. In high
    dimension a few lines or points carry most of the volume, and the error is then understated.

    Args:
        samples: how many lines, or for a general region how many points, to try.
        within: the box to keep to, as for `survey`.

    Returns:
        A `Volume`.
    """
    samples = _read_count("samples", samples, 2, rank_test_of(region).d)
    if needs_search(region, within):
        return search("volume", region, within, _volume_by_search, key, size=samples)
    test = refusing_gradients("volume", "outer_ellipsoid(region).volume()", region.test)
    return _volume(test, key_words(key), samples)
