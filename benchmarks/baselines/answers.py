"""Bands, order scans and coverage experiments in batched NumPy."""

import numpy as np
from scipy.signal import lfilter

from benchmarks.baselines.general import lag
from benchmarks.baselines.quadric import Array, Forms, draw_signs, signed_grams


def magnitude_band(forms: Forms, omega: Array, q: int, sides: int = 32) -> tuple[Array, Array]:
    """Bounds on a FIR's magnitude, from the q-th largest supports in the complex plane."""
    rows = np.exp(-1j * np.outer(omega, 1 + np.arange(len(forms.estimate))))
    response = rows @ forms.estimate
    rows = (rows * (abs(response) / response)[:, None]) @ np.linalg.inv(forms.factor)
    inverse = np.linalg.inv(forms.matrix)
    centers = -(inverse @ forms.slope[..., None])[..., 0]
    levels = -np.sum(centers * forms.slope, axis=1) - forms.constant
    x, y = np.ascontiguousarray(rows.real), np.ascontiguousarray(rows.imag)
    mapped_x, mapped_y = x @ inverse, y @ inverse
    spread = [
        np.einsum("ifd,fd->fi", a, b) * levels
        for a, b in [(mapped_x, x), (mapped_x, y), (mapped_y, y)]
    ]
    angle = 2 * np.pi / sides
    cos, sin = (f(angle * np.arange(sides // 2)) for f in (np.cos, np.sin))
    half = np.sqrt(np.tensordot(np.stack([cos**2, 2 * cos * sin, sin**2], 1), spread, 1))
    middle = np.tensordot(np.stack([cos, sin], 1), [x @ centers.T, y @ centers.T], 1)
    supports = np.partition(np.concatenate([half + middle, half - middle]), -q, axis=2)[..., -q]
    supports += abs(response) * np.append(cos, -cos)[:, None]
    sideways = (np.roll(supports, -1, axis=0) - supports * np.cos(angle)) / np.sin(angle)
    return np.maximum(np.max(-supports, axis=0), 0), np.max(np.hypot(supports, sideways), axis=0)


def order_p_values(u: Array, y: Array, top: int, signs: Array) -> Array:
    """For each FIR order, from one pass, the p-value that the count of non-empty blocks gives."""
    columns = np.column_stack([np.ones(len(y)), *(lag(u, k + 1) for k in range(top + 1))])[
        top + 1 :
    ]
    basis, y = np.linalg.qr(columns)[0], y[top + 1 :]
    fitted = basis.T @ y
    grams = signed_grams(np.column_stack([basis, y - basis @ fitted]), signs, False)[:, :-1]
    matrices, counts = np.eye(top + 2) - grams[..., :-1].mT @ grams[..., :-1], []
    for d in range(2, top + 2):
        sums = grams[..., d:] @ np.append(fitted[d:], 1)
        slopes = sums[:, None] @ grams[..., :d]
        gains = slopes @ np.linalg.solve(matrices[:, :d, :d], slopes.mT)
        counts.append(np.sum(gains[:, 0, 0] + np.sum(sums**2, axis=1) > fitted[d:] @ fitted[d:]))
    return (1 + np.array(counts)) / (len(signs) + 1)


def paper_coverage(trials: int, m: int, q: int, chunk: int = 1000, n: int = 50) -> float:
    """How often SPS holds the true θ in the paper's experiment, data generation included."""
    rng, hits = np.random.default_rng(0), 0
    for _ in range(trials // chunk):
        u = lfilter([1], [1, 0.5], rng.standard_normal((chunk, n)))
        x, truth = np.stack([lag(u, 1), lag(u, 2)], axis=2), np.array([0.75, -0.3])
        y = x @ truth + rng.laplace(0, 0.05**0.5, (chunk, n))
        signs = np.ones((chunk, m, n))
        signs[:, 1:] = draw_signs(m, n * chunk).reshape(m - 1, chunk, n).swapaxes(0, 1)
        sums = signs @ (x * (y - x @ truth)[..., None])
        values = np.einsum("bij,bij->bi", sums @ np.linalg.inv(x.mT @ x), sums)
        hits += np.sum(np.sum(values[:, 1:] < values[:, :1], axis=1) < m - q)
    return hits / trials


def half_sample_intervals(x: np.ndarray, y: np.ndarray, signs: np.ndarray, q: int) -> np.ndarray:
    """Single intervals. Narrow tables take one matrix product, and wide ones a half each."""
    table, d = np.column_stack([x, y]), x.shape[1]
    whole = table.T @ table
    if d <= 20:
        j, k = np.triu_indices(d + 1)
        sums = np.zeros((len(signs), len(j)))
        for start in range(0, len(y), 2048):
            rows = table[start : start + 2048]
            sums += (signs[:, start : start + 2048] > 0).astype(float) @ (rows[:, j] * rows[:, k])
        halves = np.empty((len(signs), d + 1, d + 1))
        halves[:, j, k] = halves[:, k, j] = sums
    else:
        halves = np.array([(half := table[row > 0]).T @ half for row in signs])
    both = np.stack([halves, whole - halves])
    fits = np.linalg.solve(both[..., :d, :d], both[..., :d, d:])[..., 0]
    return np.stack(
        [np.sort(fits.min(axis=0), axis=0)[q - 1], np.sort(fits.max(axis=0), axis=0)[-q]]
    )


def redrawn_intervals(u: Array, y: Array, d: int, m: int, q: int, taps: int = 10) -> Array:
    """A FIR's joint intervals from permuted switches, whitened by the first fifth of the record."""
    first, rng = len(u) // 5, np.random.default_rng(0)

    def lags(signal: Array, count: int, start: int, stop: int) -> Array:
        return np.stack([signal[..., start - k : stop - k] for k in range(1, count + 1)], axis=-2)

    pilot, target = lags(u, d, d, first).T, y[d:first] - y[d:first].mean()
    errors = target - pilot @ np.linalg.solve(pilot.T @ pilot, pilot.T @ target)
    past = lags(errors, taps, taps, len(errors))
    weights = np.append(1, -np.linalg.solve(past @ past.T, past @ errors[taps:]))
    table = np.vstack(
        [lags(lfilter(weights, 1, u), d, first, len(u)), lfilter(weights, 1, y)[first:]]
    )
    table -= table.mean(axis=1, keepdims=True)
    switches, sums = (u[first:] != u[first - 1 : -1]), np.empty((m, d, d + 1))
    signal, count = u.copy(), int(switches.sum())
    for i in range(m):
        if i:
            switches = np.zeros(len(switches), bool)
            switches[rng.choice(len(switches), count, replace=False, shuffle=False)] = True
            signal[first:] = u[first - 1] * (
                1 - 2 * np.logical_xor.accumulate(switches).view(np.int8)
            )
        columns = lags(np.convolve(signal, weights)[: len(u)], d, first, len(u))
        means = columns.mean(axis=1)
        gram = columns @ columns.T - columns.shape[1] * np.outer(means, means)
        sums[i] = np.linalg.solve(np.linalg.cholesky(gram), columns @ table.T)
    squares = sums.mT @ sums
    forms = squares[0] - squares[1:]
    inverse = np.linalg.inv(forms[:, :-1, :-1])
    centers = (inverse @ forms[:, :-1, -1:])[..., 0]
    levels = np.sum(centers * forms[:, :-1, -1], axis=1) - forms[:, -1, -1]
    halves = np.sqrt(levels[:, None] * np.diagonal(inverse, axis1=1, axis2=2))
    return np.stack([np.sort(centers - halves, 0)[q - 1], np.sort(centers + halves, 0)[-q]])
