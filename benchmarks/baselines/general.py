"""The general methods in batched NumPy, for y[t] = a y[t−1] + b u[t] + noise, from rest."""

import numpy as np

Array = np.ndarray


def lag(x: Array, k: int) -> Array:
    """x delayed along its last axis, with zeros before."""
    return np.concatenate([np.zeros_like(x[..., :k]), x[..., : x.shape[-1] - k]], axis=-1)


def _noise(u: Array, y: Array, thetas: Array) -> Array:
    return y - thetas @ np.stack([lag(y, 1), u])


def _ranks(values: Array) -> Array:
    return 1 + np.sum(values[:, 1:] < values[:, :1], axis=1)


def spcr_ranks(u: Array, y: Array, signs: Array, thetas: Array) -> Array:
    """k = l = 2. Row 0 of the signs is all ones."""
    w = signs * _noise(u, y, thetas)[:, None]
    stacked = np.stack([w * lag(w, 1), w * lag(w, 2), w * u, w * lag(u, 1)], axis=2)
    sums = stacked.sum(axis=-1, keepdims=True)
    return _ranks(np.sum(sums * np.linalg.solve(stacked @ stacked.mT, sums), axis=(2, 3)))


def rebuilt_ranks(u: Array, y: Array, drawn: Array, thetas: Array, permute: bool) -> Array:
    """SPS with signs, or DP with permutations, on outputs rebuilt from each perturbed noise."""
    noise = _noise(u, y, thetas).T
    w = noise[drawn.T] if permute else drawn.T[..., None] * noise[:, None]
    past = np.zeros_like(w)
    for t in range(1, len(y)):
        past[t] = thetas[:, 0] * past[t - 1] + thetas[:, 1] * u[t - 1] + w[t - 1]
    yy, yw = np.einsum("tib,tib->ib", past, past), np.einsum("tib,tib->ib", past, w)
    yu, uw, uu = np.tensordot(u, past, 1), np.tensordot(u, w, 1), u @ u
    return _ranks(((yw**2 * uu - 2 * yw * uw * yu + uw**2 * yy) / (yy * uu - yu**2)).T)


def lscr_inside(u: Array, y: Array, signs: Array, thetas: Array, q: int) -> Array:
    """k = l = 2, as one matrix product. Row 0 of the signs is all ones."""
    w = _noise(u, y, thetas)
    products = np.concatenate([w * lag(w, 1), w * lag(w, 2), w * u, w * lag(u, 1)])
    sums = signs @ products.T
    below = (sums[1:] < sums[0]).sum(axis=0, dtype=np.int16).reshape(4, -1)
    return np.all((below >= q) & (below < len(signs) - q), axis=0)
