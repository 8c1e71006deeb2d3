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
from jaxsps._backend.precision import is_traced, public
from jaxsps._backend.pytree import pickled_as_numpy
from jaxsps._backend.types import Array, Flag, Thetas
from jaxsps.perturbations import key_words, random_key
from jaxsps.sets.base import Box, ConfidenceSet, Witness
from jaxsps.sets.region import Region, rank_test_of

_TRIES_A_MOVE = 4


@pickled_as_numpy
class Volume(NamedTuple):
    """A Monte Carlo `estimate` of a volume, and its standard `error`."""

    estimate: Array
    error: Array


class _Walk(NamedTuple):
    """Each point's chord, as a ray with limits, and the moves and tries that are left or made."""

    key: Array
    points: Thetas
    rays: Thetas
    low: Float[Array, " count"]
    high: Float[Array, " count"]
    moves: Int[Array, " count"]
    tries: Int[Array, " count"]


def _hit_and_run(test: ConfidenceSet, box: Box, key: Array, points: Thetas, moves: Array) -> Thetas:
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
def _draw(test: ConfidenceSet, seed: Array, count: int) -> tuple[Thetas, Witness, Flag]:
    """Uniform members of a set, NaN if there can be none, its witness, and if it is bounded."""
    witness, (rejection_key, walk_key) = test.witness(), jax.random.split(random_key(seed))
    box, walk = test.box(witness), 20 + 10 * test.d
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
    return jnp.where(possible, test.at(walked), jnp.nan), witness, box.bounded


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
    points, witness, bounded = _draw(test, key_words(key), _read_count("count", count, 1, test.d))
    if not is_traced(points):
        if witness.empty or np.isnan(witness.point).any():
            state = "is empty" if witness.empty else "may be empty: no point of it was found"
            raise InputError(f"The region {state}. There is nothing to sample; try a larger model.")
        if not bounded:
            raise InputError(
                "The region is unbounded, or has no finite bound, so it has no uniform law: use "
                "more data, a richer input, fewer parameters or a lower confidence."
            )
    return points


@kernel("samples")
def _volume(test: ConfidenceSet, seed: Array, samples: int) -> Volume:
    box = test.box(witness := test.witness())
    logs = test.log_volumes(box, random_key(seed), samples)
    peak = jnp.nan_to_num(jnp.max(logs), neginf=0)
    shares, scale = (
        jnp.exp(logs - peak),
        jnp.exp(peak + jnp.sum(jnp.log(jnp.abs(jnp.diag(test.unwhiten))))),
    )
    found = jnp.stack([jnp.mean(shares), jnp.std(shares, ddof=1) / samples**0.5]) * scale
    found = jnp.where(box.bounded, found, jnp.array([jnp.inf, 0]))
    return Volume(*jnp.where(witness.empty | jnp.any(box.lower >= box.upper), 0, found))


@public
def volume(region: Region, *, key: Any = 0, samples: int = 4096) -> Volume:
    """A Monte Carlo estimate of the region's volume, with its standard error.

    It is 0 for an empty region, and inf where there is no finite bound. A general region is
    measured within the box that line searches find. In high dimension a few lines carry most of
    the volume, and the error is then understated.

    Args:
        samples: how many lines, or for a general region how many points, to try.

    Returns:
        A `Volume`.
    """
    test = refusing_gradients("volume", "outer_ellipsoid(region).volume()", rank_test_of(region))
    return _volume(test, key_words(key), _read_count("samples", samples, 2, test.d))
