"""SPS for a regression: literal, and on the quadric form."""

from typing import Any, NamedTuple

import numpy as np
import scipy.linalg
from scipy.optimize import brentq

Array = np.ndarray


class Forms(NamedTuple):
    """fᵢ(z) = zᵀMᵢz + 2bᵢᵀz + cᵢ, with z = factor · (θ − estimate)."""

    matrix: Array
    slope: Array
    constant: Array
    factor: Array
    estimate: Array


def draw_signs(m: int, n: int) -> Array:
    """±1 as int8, from packed random bits."""
    bits = np.unpackbits(
        np.random.default_rng(0).integers(0, 256, (m - 1, -(-n // 8)), np.uint8), axis=1
    )
    return 1 - 2 * bits[:, :n].view(np.int8)


def literal_ranks(x: Array, y: Array, signs: Array, thetas: Array) -> Array:
    """The paper's Table 2, for a batch of candidates."""
    basis = x @ np.linalg.inv(np.linalg.cholesky(x.T @ x)).T
    weighted = np.vstack([np.ones(len(y)), signs])[:, None, :] * basis.T
    values = np.sum((weighted @ (y[:, None] - x @ thetas.T)) ** 2, axis=1)
    return 1 + np.sum(values[1:] < values[0], axis=0)


def signed_grams(table: Array, signs: Array, pairwise: bool) -> Array:
    """tableᵀ Dᵢ table: a symmetric product of half the rows each, or all at once from pairs."""
    if not pairwise:
        whole = table.T @ table
        halves = (table[row > 0] for row in signs)
        return np.array([2 * (half.T @ half) - whole for half in halves])
    j, k = np.triu_indices(table.shape[1])
    sums, step = np.zeros((len(j), len(signs))), max(256, 2**17 // len(j))
    columns = np.ascontiguousarray(table.T)
    for start in range(0, len(table), step):
        part = columns[:, start : start + step]
        sums += (part[j] * part[k]) @ signs[:, start : start + step].T.astype(float)
    grams = np.empty((len(signs), table.shape[1], table.shape[1]))
    grams[:, j, k] = grams[:, k, j] = sums.T
    return grams


def make_forms(x: Array, y: Array, signs: Array, pairwise: bool = True) -> Forms:
    """One pass over the data."""
    basis, factor = scipy.linalg.qr(x, mode="economic", check_finite=False)
    fitted = basis.T @ y
    grams = signed_grams(np.column_stack([basis, y - basis @ fitted]), signs, pairwise)[:, :-1]
    squares = grams.mT @ grams
    matrix = np.eye(x.shape[1]) - squares[:, :-1, :-1]
    return Forms(
        matrix, squares[:, :-1, -1], -squares[:, -1, -1], factor, np.linalg.solve(factor, fitted)
    )


def coefficients(forms: Forms) -> Array:
    """Each quadric on the monomials zⱼzₖ (j ≤ k), then zⱼ, then 1."""
    j, k = np.triu_indices(len(forms.estimate))
    return np.column_stack(
        [forms.matrix[:, j, k] * np.where(j == k, 1, 2), 2 * forms.slope, forms.constant]
    )


def tuned_ranks(forms: Forms, thetas: Any, chunk: int, xp: Any = np) -> Any:
    """One matrix product a chunk, into reused buffers. `xp` is NumPy or CuPy."""
    d, table = len(forms.estimate), xp.asarray(coefficients(forms))
    factor, estimate = xp.asarray(forms.factor), xp.asarray(forms.estimate)
    monomials, values = xp.ones((table.shape[1], chunk)), xp.empty((len(table), chunk))
    ranks = xp.empty(len(thetas), np.int8)
    for start in range(0, len(thetas), chunk):
        z = xp.matmul(
            factor, thetas[start : start + chunk].T - estimate[:, None], out=monomials[-1 - d : -1]
        )
        row = 0
        for j in range(d):
            xp.multiply(z[j], z[j:], out=monomials[row : row + d - j])
            row += d - j
        xp.matmul(table, monomials, out=values)
        ranks[start : start + chunk] = 1 + (values > 0).view(np.int8).sum(axis=0, dtype=np.int8)
    return ranks


def _spectra(forms: Forms) -> tuple[Array, Array, Array]:
    values, vectors = np.linalg.eigh(forms.matrix)
    weights = (forms.slope[:, None] @ vectors)[:, 0] ** 2 / values
    return values, weights, weights.sum(axis=1) - forms.constant


def level_by_roots(forms: Forms, q: int) -> float:
    """The outer ellipsoid's level in z, with SciPy's root finder on each block's dual."""

    def maximum(a: Array, w: Array, nu: float) -> float:
        low, high = np.max((1 + np.sqrt(w / nu)) / a), (1 + np.sqrt(w.sum() / nu)) / a[0]
        root = brentq(lambda t: nu - w @ (t * a - 1) ** -2, low * (1 - 1e-14), high * (1 + 1e-12))
        return root * (nu + w @ (1 / (root * a - 1)))

    return sorted(map(maximum, *_spectra(forms)))[-q]


def level_by_newton(forms: Forms, q: int) -> float:
    """The same, with Newton's method on all blocks at once."""
    a, w, nu = _spectra(forms)
    t = np.max((1 + np.sqrt(w / nu[:, None])) / a, axis=1)
    for _ in range(8):
        near = 1 / (t[:, None] * a - 1)
        pull = w * near * near
        t -= (nu - pull.sum(axis=1)) / (2 * (pull * near * a).sum(axis=1))
    return np.sort(t * (nu + np.sum(w / (t[:, None] * a - 1), axis=1)))[-q]


def level_by_sdp(forms: Forms, q: int) -> float:
    """The same, by the paper's semidefinite program, compiled once and solved for each block."""
    import cvxpy as cp

    d = len(forms.estimate)
    form, level, weight = (
        cp.Parameter((d + 1, d + 1), symmetric=True),
        cp.Variable(),
        cp.Variable(nonneg=True),
    )
    corner = np.diag(np.eye(d + 1)[-1])
    problem = cp.Problem(
        cp.Minimize(level), [weight * form - np.eye(d + 1) + (1 + level) * corner >> 0]
    )
    levels = []
    for matrix, slope, constant in zip(*forms[:3]):
        form.value = np.block([[(matrix + matrix.T) / 2, slope[:, None]], [slope, constant]])
        levels.append(problem.solve(solver="CLARABEL"))
    return sorted(levels)[-q]
