"""How much a region depends on its random signs."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsps._backend.batching import Batches
from jaxsps._backend.checks import whole_number
from jaxsps._backend.devices import chunk_length, devices, require_memory
from jaxsps._backend.precision import is_eager, public
from jaxsps._backend.snapshot import Snapshot, snapshot
from jaxsps._backend.types import Array
from jaxsps.methods.sps import sps
from jaxsps.models.base import Model
from jaxsps.perturbations import key_words, random_key
from jaxsps.queries.grid import rank_grid
from jaxsps.queries.tiles import read_axes
from jaxsps.sets.region import Region


def _count_inside(shared: tuple[Snapshot, Array, Any], numbers: Array) -> Array:
    inside, seed, count = shared

    def counted(number: Array) -> Array:
        return inside(jax.random.fold_in(random_key(seed), number)) & (number < count)

    return jnp.sum(jax.vmap(counted)(numbers), axis=0, dtype=jnp.int32, keepdims=True)


@public
def inclusion_share(
    model: Model,
    axes: Sequence[Any],
    *,
    key: Any,
    realisations: int = 100,
    method: Callable[..., Region] = sps,
    **options: Any,
) -> Array:
    """For each point of a grid, the share of sign realisations whose region holds it.

    The data stay fixed, and the rank test is vectorised over realisations and candidates. The map
    shows where the signs matter. Its level sets are not confidence regions of the stated level.

    Args:
        axes: as for `rank_grid`.
        method: `sps`, `ud_sps` or another method. It gets `options`, such as `confidence`.

    Returns:
        Shares from 0 to 1, in an array of the axes' lengths.

    Examples:
        >>> axes = [np.linspace(0.5, 1, 50), np.linspace(-0.6, 0, 40)]
        >>> share = jaxsps.inclusion_share(jaxsps.fir(u, y, 2), axes, key=0, realisations=20)
        >>> share.shape, float(share.min()), float(share.max())
        ((50, 40), 0.0, 1.0)
    """
    count, seed = whole_number("realisations", realisations, 1), key_words(key)
    # One region made here raises for bad data, which the traced ones cannot.
    values = read_axes(axes, len(method(model, key=seed, **options).names))
    points = np.prod([len(axis) for axis in values], dtype=float)
    require_memory(32 * points, f"A map of {points:,.0f} shares", "use fewer points")

    def holds(key: Array) -> Array:
        region = method(model, key=key, **options)
        return region.accepts(rank_grid(region, jax.tree.map(jnp.array, values)))

    inside = snapshot("method", holds, jax.eval_shape(random_key, seed))[0]
    shared = (inside, seed, count)
    size = min(chunk_length(inside.peak_bytes()), 1 << (count - 1).bit_length())
    if not is_eager():

        def add(total: Any, start: Array) -> tuple[Any, None]:
            return total + _count_inside(shared, start + jnp.arange(size))[0], None

        none = jnp.zeros([len(axis) for axis in values], jnp.int32)
        return jax.lax.scan(add, none, jnp.arange(0, count, size))[0] / float(count)
    size *= len(devices())
    batches = Batches(_count_inside, count, size, lambda k: k + np.arange(size), "realisations")
    counts = (np.asarray(part).sum(axis=0) for _, _, part in batches.run(shared))
    return functools.reduce(np.add, counts) / count
