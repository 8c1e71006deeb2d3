"""Where lines meet a region. Lines are in z, as columns: origin + t · direction."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxsps._backend.batching import map_chunks
from jaxsps._backend.devices import chunk_length
from jaxsps._backend.selection import sort_flagged
from jaxsps._backend.types import Array
from jaxsps.queries.rank import ranks_of
from jaxsps.sets.base import RankTest
from jaxsps.sets.quadric.crossings import line_crossings
from jaxsps.sets.quadric.depth import inner_point
from jaxsps.sets.quadric.forms import Quadrics

# Steps along a ray of a general region, in standard errors: close together, then far apart.
_PROBES = np.array([0, 0.5, 1, 2, 3, 4.5, 7, 11, 18, 32, 100, 1e3, 1e6])
_BISECTIONS = 12
_START_CANDIDATES = 256


class Segments(NamedTuple):
    """The pieces between successive crossings, shape (pieces, lines), and which are inside."""

    start: Array
    stop: Array
    inside: Array


def in_region(test: RankTest, z: Array) -> Array:
    """Whether each z, of shape (…, d), is inside."""
    return test.accepts(ranks_of(test, test.at(z)))


def segments(quadrics: Quadrics, origins: Array, directions: Array) -> Segments:
    """The region on each line, exactly: it changes only where the line crosses a quadric."""
    low, high, outside = line_crossings(quadrics, origins, directions)
    ends, entering = sort_flagged(jnp.vstack([low, high]), jnp.vstack([~outside, outside]))
    changes = jnp.where(entering, 1, -1)
    far = jnp.full_like(ends[:1], jnp.inf)
    start, stop = jnp.concatenate([-far, ends]), jnp.concatenate([ends, far])
    depth = jnp.cumsum(jnp.concatenate([jnp.sum(outside, axis=0)[None], changes]), axis=0)
    return Segments(start, stop, (depth >= quadrics.q) & (start < stop))


def lines_a_chunk(quadrics: Quadrics) -> int:
    """How many lines to cut at once."""
    return chunk_length(16 * quadrics.m * (quadrics.d + 8), least=8)


def _searched_reach(test: RankTest, origins: Array, directions: Array) -> Array:
    probes = jnp.asarray(_PROBES)
    inside = in_region(test, origins[:, None] + probes[1:, None] * directions[:, None])
    last = jnp.max(jnp.where(inside, np.arange(1, len(probes)), 0), axis=1)

    def halve(_: int, ends: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = (ends[0] + ends[1]) / 2
        inside = in_region(test, origins + middle[:, None] * directions)
        return jnp.where(inside, middle, ends[0]), jnp.where(inside, ends[1], middle)

    ends = (probes[last], probes[jnp.minimum(last + 1, len(probes) - 1)])
    return jax.lax.fori_loop(0, _BISECTIONS, halve, ends)[0]


def reach(test: RankTest, origins: Array, directions: Array) -> tuple[Array, Array]:
    """How far each ray, given by rows of z, has points in the region, and whether it never ends.

    Exact for a quadric region. A general one is searched, out to a million standard errors.
    """
    if not isinstance(test, Quadrics):
        far = _searched_reach(test, origins, directions)
        return far, far >= _PROBES[-1]

    def farthest(rays: tuple[Array, Array]) -> Array:
        _, stop, inside = segments(test, rays[0].T, rays[1].T)
        return jnp.max(jnp.where(inside, stop, 0), axis=0, initial=0)

    far = map_chunks(farthest, (origins, directions), lines_a_chunk(test))
    return far, far == jnp.inf


def start_point(test: RankTest) -> tuple[Array, Array]:
    """A z of the region, NaN if none is found, and whether the region is surely empty."""
    if isinstance(test, Quadrics):
        return inner_point(test)
    scatter = np.random.default_rng(0).standard_normal((_START_CANDIDATES, test.d))
    candidates = scatter * np.append(0, np.geomspace(0.1, 30, _START_CANDIDATES - 1))[:, None]
    inside = in_region(test, jnp.asarray(candidates))
    return jnp.where(jnp.any(inside), jnp.asarray(candidates)[jnp.argmax(inside)], jnp.nan), False


def unit(z: Array) -> Array:
    """Rows scaled to length 1. A zero row stays zero."""
    z = z / jnp.maximum(jnp.max(jnp.abs(z), axis=-1, keepdims=True), 1e-300)
    return z / jnp.maximum(jnp.linalg.norm(z, axis=-1, keepdims=True), 1e-300)
