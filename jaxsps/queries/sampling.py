"""Uniform samples of a region, and its volume."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxsps._backend.batching import map_chunks
from jaxsps._backend.checks import InputError, whole_number
from jaxsps._backend.devices import require_memory
from jaxsps._backend.gradients import refusing_gradients
from jaxsps._backend.kernels import kernel
from jaxsps._backend.precision import is_traced, public
from jaxsps._backend.pytree import pickled_as_numpy
from jaxsps._backend.types import Array
from jaxsps.perturbations import key_words, random_key
from jaxsps.queries.attained import extreme_points
from jaxsps.sets.base import RankTest, Region, rank_test_of
from jaxsps.sets.ellipsoid import unit_ball_log_volume
from jaxsps.sets.lines import in_region, lines_a_chunk, reach, segments, start_point, unit
from jaxsps.sets.quadric.blocks import region_bounds
from jaxsps.sets.quadric.forms import Quadrics

_TRIES_A_MOVE = 4
_SEARCH_MARGIN = 0.15


@pickled_as_numpy
class Volume(NamedTuple):
    """A Monte Carlo `estimate` of a volume, and its standard `error`."""

    estimate: Array
    error: Array


class Cover(NamedTuple):
    """A box in z around a region, a point inside (or NaN), and whether it is surely empty."""

    lower: Array
    upper: Array
    start: Array
    empty: Array

    @property
    def bounded(self) -> Array:
        """Whether the box is finite."""
        return jnp.all(self.upper - self.lower < jnp.inf)

    def draw(self, key: Array, count: int) -> Array:
        """Uniform points of the box."""
        share = jax.random.uniform(key, (count, len(self.start)))
        return self.lower + share * (self.upper - self.lower)


def _cover(test: RankTest) -> Cover:
    """Certain for a quadric region; for a general one, what line searches reach, and a margin."""
    start, empty = start_point(test)
    axes = jnp.eye(test.d)
    if isinstance(test, Quadrics):
        return Cover(*region_bounds(test, axes), start, empty)
    points = extreme_points(test, start, jnp.concatenate([-axes, axes]))[0]
    endless = jnp.any(reach(test, jnp.broadcast_to(start, points.shape), unit(points - start))[1])
    lower, upper = jnp.min(points, axis=0), jnp.max(points, axis=0)
    margin = jnp.where(endless, jnp.inf, _SEARCH_MARGIN * (upper - lower))
    return Cover(lower - margin, upper + margin, start, empty)


def _hit_and_run(test: RankTest, cover: Cover, key: Array, points: Array, moves: Array) -> Array:
    """Move each point `moves` times, along random chords of the box.

    A try is uniform on the whole chord, so it can land in another piece of the region. After a
    miss the chord shrinks toward the point, which keeps the uniform law stationary.
    """

    def step(state: tuple) -> tuple:
        key, points, rays, low, high, moves, fresh, tries = state
        key, ray_key, place_key = jax.random.split(key, 3)
        turned = jax.random.normal(ray_key, points.shape, jnp.float32) * (cover.upper - cover.lower)
        rays = jnp.where(fresh[:, None], turned, rays)
        walls = jnp.stack([cover.lower - points, cover.upper - points]) / rays
        low = jnp.where(fresh, jnp.nanmax(jnp.min(walls, axis=0), axis=1), low)
        high = jnp.where(fresh, jnp.nanmin(jnp.max(walls, axis=0), axis=1), high)
        t = low + jax.random.uniform(place_key, low.shape) * (high - low)
        trial = points + t[:, None] * rays
        hit = in_region(test, trial) & (moves > 0)
        done = hit | (tries > 50)
        low, high = jnp.where(t < 0, t, low), jnp.where(t < 0, high, t)
        points = jnp.where(hit[:, None], trial, points)
        return key, points, rays, low, high, moves - done, done, jnp.where(done, 0, tries + 1)

    none = jnp.zeros(len(points))
    state = (key, points, points, none, none, moves, none == 0, jnp.zeros_like(moves))
    return jax.lax.while_loop(lambda state: jnp.any(state[5] > 0), step, state)[1]


@kernel("count")
def _draw(test: RankTest, seed: Array, count: int) -> tuple[Array, Cover]:
    """Uniform members of a region, NaN if there can be none, and the box that they came from."""
    cover, (rejection_key, walk_key) = _cover(test), jax.random.split(random_key(seed))
    possible, walk = cover.bounded & ~jnp.any(jnp.isnan(cover.start)), 20 + 10 * test.d

    def propose(state: tuple) -> tuple:
        points, filled, rounds = state
        trial = cover.draw(jax.random.fold_in(rejection_key, rounds), count)
        hit = in_region(test, trial)
        places = jnp.where(hit, filled + jnp.cumsum(hit) - 1, count)
        return points.at[places].set(trial, mode="drop"), filled + jnp.sum(hit), rounds + 1

    def worthwhile(state: tuple) -> Array:
        """Whether rejection is on course to finish for less than the walks would cost."""
        _, filled, rounds = state
        return possible & (filled < count) & (rounds * count < (filled + 10) * _TRIES_A_MOVE * walk)

    unfilled = (jnp.broadcast_to(cover.start, (count, test.d)), 0, 0)
    points, filled, _ = jax.lax.while_loop(worthwhile, propose, unfilled)
    # Where rejection left places empty, walks fill them, from the exact samples if there are any.
    order = jnp.arange(count)
    moves = jnp.where(possible & (order >= filled), walk, 0)
    points = _hit_and_run(test, cover, walk_key, points[order % jnp.maximum(filled, 1)], moves)
    return jnp.where(possible, test.at(points), jnp.nan), cover


def _read_count(name: str, count: int, least: int, d: int) -> int:
    count = whole_number(name, count, least)
    require_memory(80 * count * (d + 1), f"Drawing {count:,} points", f"lower {name}")
    return count


@public
def sample(region: Region, count: int, *, key: Any) -> Array:
    """Points drawn uniformly from a region, connected or not. The result has shape (count, d).

    They are exact and independent where rejection from a bounding box works, up to about d = 8.
    Beyond, each is the end of its own hit-and-run walk, and uniform only approximately. A general
    region is sampled within the box that line searches find.

    An empty or unbounded region has no uniform law: that is an error, or NaN under `jit`.

    Example:
        >>> region = jaxsps.sps(jaxsps.fir(u, y, 2), key=0)
        >>> bool(jaxsps.contains(region, jaxsps.sample(region, 100, key=1)).all())
        True
    """
    test = refusing_gradients("sample", "intervals", rank_test_of(region))
    points, cover = _draw(test, key_words(key), _read_count("count", count, 1, test.d))
    if not is_traced(points):
        if cover.empty or jnp.any(jnp.isnan(cover.start)):
            state = "is empty" if cover.empty else "may be empty: no point of it was found"
            raise InputError(f"The region {state}. There is nothing to sample; try a larger model.")
        if not cover.bounded:
            raise InputError(
                "The region is unbounded, or has no finite bound, so it has no uniform law: use "
                "more data, a richer input, fewer parameters or a lower confidence."
            )
    return points


@kernel("samples")
def _volume(test: RankTest, seed: Array, samples: int) -> Volume:
    cover, key = _cover(test), random_key(seed)
    stretch = jnp.sum(jnp.log(jnp.abs(jnp.diag(test.unwhiten))))
    if isinstance(test, Quadrics):
        # In polar coordinates each line gives its share exactly, over all of its pieces.
        sides = (cover.upper - cover.lower) / 2

        middle = (cover.lower + cover.upper) / 2

        def log_share(rays: Array) -> Array:
            start, stop, inside = segments(test, middle[:, None], (rays * sides).T)
            cone = (
                jnp.sign(stop) * jnp.abs(stop) ** test.d
                - jnp.sign(start) * jnp.abs(start) ** test.d
            )
            return jnp.log(jnp.sum(jnp.where(inside, cone, 0), axis=0) / 2)

        rays = unit(jax.random.normal(key, (samples, test.d)))
        logs = map_chunks(log_share, rays, lines_a_chunk(test))
        logs += unit_ball_log_volume(test.d) + jnp.sum(jnp.log(sides))
    else:
        box = jnp.sum(jnp.log(cover.upper - cover.lower))
        logs = jnp.where(in_region(test, cover.draw(key, samples)), box, -jnp.inf)
    peak = jnp.nan_to_num(jnp.max(logs), neginf=0)
    shares, scale = jnp.exp(logs - peak), jnp.exp(peak + stretch)
    found = jnp.stack([jnp.mean(shares), jnp.std(shares, ddof=1) / samples**0.5]) * scale
    nothing = cover.empty | jnp.any(cover.lower >= cover.upper)
    if not isinstance(test, Quadrics):
        nothing |= jnp.any(jnp.isnan(cover.start))
    found = jnp.where(cover.bounded, found, jnp.array([jnp.inf, 0]))
    return Volume(*jnp.where(nothing, 0, found))


@public
def volume(region: Region, *, key: Any = 0, samples: int = 4096) -> Volume:
    """A Monte Carlo estimate of the region's volume, with its standard error.

    It is 0 for an empty region, and inf where there is no finite bound. A general region is
    measured within the box that line searches find. In high dimension a few lines carry most of
    the volume, and the error is then understated.

    Args:
        samples: how many lines, or for a general region how many points, to try.
    """
    test = refusing_gradients("volume", "outer_ellipsoid(region).volume()", rank_test_of(region))
    return _volume(test, key_words(key), _read_count("samples", samples, 2, test.d))
