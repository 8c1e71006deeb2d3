"""The volume of a general set, and uniform samples of it, by adaptive importance sampling.

The proposal mixes the whole box, one normal law over all the members found, and a small one around
each. So the estimate is unbiased for the box, and precise for the pieces that the search found.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxsps._backend.linalg import inverse_cholesky
from jaxsps._backend.loops import loop_while, map_each
from jaxsps._backend.precision import namespace
from jaxsps._backend.types import Array, Thetas
from jaxsps.sets.searched.explore import BATCH, Population, Space

_KERNELS, _NEIGHBOURS = 127, 12
_PILOT_BATCHES, _REFITS = 3, 5
_FIRST_FREE = _PILOT_BATCHES * (_REFITS + 1)
_CLIPPED_WEIGHT = 0.01
_MOST_TRIES = 2000


class _Mixture(NamedTuple):
    """Normal laws in z, each with the inverse of its Cholesky factor, and that factor."""

    means: Float[Array, "laws size"]
    whiten: Float[Array, "laws size size"]
    factors: Float[Array, "laws size size"]


class _Draws(NamedTuple):
    """Points in z, a θ above each, and the logarithm of its weight: −inf outside the set."""

    z: Array
    thetas: Thetas
    logs: Array


def _shares(size: int) -> np.ndarray:
    """Of the wide law, the small ones and the box. Small ones fill little in many dimensions."""
    local = 0.55 * min(1, 3 / size) ** 2
    return np.array([0.85 - local, *[local / _KERNELS] * _KERNELS, 0.15])


def _mixture(z: Array, weights: Array) -> _Mixture:
    """The laws around points, which are picked evenly by their weights."""
    xp, size = namespace(z, weights), z.shape[1]
    total = xp.cumsum(weights)
    picked = z[xp.searchsorted(total, total[-1] * (np.arange(_KERNELS) + 0.5) / _KERNELS)]
    mean = weights @ z / total[-1]
    whole = (z - mean).T * weights @ (z - mean) / total[-1]
    offsets = picked[None] - picked[:, None]
    order = xp.argsort(xp.sum(offsets**2, axis=2), axis=1)[:, : _NEIGHBOURS + 3 * size, None]
    near = xp.take_along_axis(offsets, order, axis=1)
    covariances = xp.concatenate([1.5 * whole[None], near.mT @ near / near.shape[1] + 1e-5 * whole])
    covariances = covariances + (1e-10 * xp.trace(whole) + 1e-12) * np.eye(size)
    whiten = (
        np.linalg.inv(np.linalg.cholesky(covariances))
        if xp is np
        else inverse_cholesky(covariances)
    )
    return _Mixture(xp.vstack([mean, picked]), whiten, covariances @ whiten.mT)


def _draws(space: Space, mixture: _Mixture, number: Any) -> _Draws:
    normal, uniform = space.random(1000 + number)
    xp, size, width = namespace(normal, mixture), normal.shape[1], space.high - space.low
    law = xp.searchsorted(
        np.cumsum(_shares(size))[:-1], (np.arange(BATCH) + uniform[:, -1]) / BATCH
    )
    own = xp.minimum(law, _KERNELS)
    z = mixture.means[own] + (mixture.factors[own] @ normal[..., None])[..., 0]
    anywhere = space.low + width * uniform[:, :size]
    points = xp.where(law[:, None] > _KERNELS, anywhere, space.centre + z @ space.factor)
    z = xp.where(law[:, None] > _KERNELS, space.z(anywhere), z)

    def log_scale(triangles: Array) -> Array:
        return xp.sum(xp.log(xp.abs(xp.diagonal(triangles, axis1=-2, axis2=-1))), axis=-1)

    squares = xp.sum(((z - mixture.means[:, None]) @ mixture.whiten.mT) ** 2, axis=2)
    heights = log_scale(mixture.whiten) - log_scale(space.factor) - size * np.log(2 * np.pi) / 2
    boxed = xp.all((points >= space.low) & (points <= space.high), axis=1)
    flat = xp.where(boxed, -xp.sum(xp.log(width)), -np.inf)
    logs = xp.vstack([heights[:, None] - squares / 2, flat]) + np.log(_shares(size))[:, None]
    density = logs.max(axis=0) + xp.log(xp.sum(xp.exp(logs - logs.max(axis=0)), axis=0))
    found = space.probe(points, 1000 + number)
    return _Draws(z, found.thetas, found.log_sizes - density)


def _batches(space: Space, mixture: _Mixture, first: Any, count: int) -> _Draws:
    traced = namespace(mixture) is jnp
    found = map_each(lambda k: _draws(space, mixture, k), first + np.arange(count), traced)
    return _Draws(*(part.reshape(count * BATCH, *part.shape[2:]) for part in found))


def _relative(logs: Array) -> tuple[Array, Any]:
    """Weights over the largest, and its logarithm."""
    peak = namespace(logs).maximum(logs.max(), -1e300)
    return namespace(logs).exp(logs - peak), peak


def _adapted(space: Space, found: Population) -> _Mixture:
    """The proposal after a few rounds of fitting it to its own draws."""
    xp, z = namespace(found), space.z(found.points)
    mixture = _mixture(z, found.inside + 1e-300)

    def refit(state: tuple[_Mixture, Any]) -> tuple[_Mixture, Any]:
        draws = _batches(space, state[0], _PILOT_BATCHES * state[1], _PILOT_BATCHES)
        # A cap on the weights keeps a few heavy draws from taking every law.
        weights = _relative(draws.logs)[0]
        weights = xp.minimum(weights, xp.sort(weights)[-min(_NEIGHBOURS + 4 * z.shape[1], BATCH)])
        members = found.inside * (0.1 * weights.sum() + 1e-9) / xp.maximum(found.inside.sum(), 1)
        return _mixture(xp.vstack([draws.z, z]), xp.append(weights, members + 1e-300)), state[1] + 1

    return loop_while(lambda state: state[1] < _REFITS, refit, (mixture, np.int64(0)))[0]


def weighed_volume(space: Space, found: Population, samples: int) -> tuple[Any, Any]:
    """The volume and its standard error."""
    with np.errstate(all="ignore"):
        logs = _batches(space, _adapted(space, found), _FIRST_FREE, -(-samples // BATCH)).logs
        xp, (weights, peak) = namespace(logs), _relative(logs)
        return xp.exp(peak) * weights.mean(), xp.exp(peak) * weights.std(ddof=1) / len(logs) ** 0.5


def uniform_points(space: Space, found: Population, count: int) -> Thetas:
    """Independent points, by rejection. The heaviest 1% of the volume is drawn too seldom."""
    with np.errstate(all="ignore"):
        mixture = _adapted(space, found)
        logs = _batches(space, mixture, _PILOT_BATCHES * _REFITS, _PILOT_BATCHES).logs
    xp, (weights, peak) = namespace(logs), _relative(logs)
    ordered = xp.sort(weights)
    cap = ordered[xp.searchsorted(xp.cumsum(ordered), (1 - _CLIPPED_WEIGHT) * ordered.sum())]

    def step(state: tuple[Any, Any, Any]) -> tuple[Any, Any, Any]:
        points, filled, number = state
        with np.errstate(all="ignore"):
            draws, chance = _draws(space, mixture, number), space.random(1000 + number)[1][:, -3:-1]
            kept = chance[:, 0] * cap < xp.exp(draws.logs - peak)
        # The draws come in order of their laws, so they are shuffled before any are left over.
        order = xp.argsort(chance[:, 1] - kept)
        places = xp.minimum(xp.where(kept[order], filled + np.arange(BATCH), count), count)
        if xp is np:
            points[places] = draws.thetas[order]
        else:
            points = points.at[places].set(draws.thetas[order])
        return points, filled + kept.sum(), number + 1

    def going(state: tuple[Any, Any, Any]) -> Any:
        return (
            (state[1] < count) & found.inside.any() & (state[2] < _MOST_TRIES * (1 + count / BATCH))
        )

    empty = xp.full((count + 1, found.thetas.shape[1]), np.nan)
    return loop_while(going, step, (empty, np.int64(0), np.int64(_FIRST_FREE)))[0][:count]
