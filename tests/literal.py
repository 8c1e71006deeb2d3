"""The papers' formulas, written as they are printed. Nothing here imports jaxsps."""

from fractions import Fraction

import numpy as np


def rank_of(values, tie_break):
    """The position of values[0] in the order >π."""
    return 1 + sum((z, p) < (values[0], tie_break[0]) for z, p in zip(values[1:], tie_break[1:]))


def with_ones(signs):
    return np.vstack([np.ones(signs.shape[1], int), signs])


def table_2(phi, tested, y, signs, tie_break, theta):
    """UD-SPS-Indicator's rank. `tested` is Φ for SPS, [Φ Ψ] for UD-SPS, or the instruments."""
    n, errors = len(y), y - phi @ theta
    values, vectors = np.linalg.eigh(tested.T @ tested / n)
    inverse_root = vectors / np.sqrt(values) @ vectors.T
    sums = [inverse_root @ (tested.T @ (row * errors)) / n for row in with_ones(signs)]
    return rank_of([s @ s for s in sums], tie_break)


def table_2_in_fractions(phi, tested, y, signs, tie_break, theta):
    """The same with no rounding at all."""
    exact = np.vectorize(lambda x: Fraction(float(x)), otypes=[object])
    phi, tested, y, theta = map(exact, (phi, tested, y, theta))
    sums = np.array(
        [
            tested.T @ (row.astype(object) * (y - phi @ theta))
            for row in with_ones(signs.astype(int))
        ]
    )
    system = np.hstack([tested.T @ tested, sums.T])
    for j in range(len(system)):
        system[j] = system[j] / system[j, j]
        for k in set(range(len(system))) - {j}:
            system[k] = system[k] - system[k, j] * system[j]
    return rank_of(list(np.sum(sums.T * system[:, len(system) :], axis=0)), tie_break)


def sdp_level(phi, tested, y, signs, q):
    """Equations (33) to (38), corrected: the outer level, less the least value of ‖Q₀‖²."""
    import cvxpy as cp

    n, d = phi.shape
    inverse, forms = np.linalg.inv(tested.T @ tested / n), []
    for row in with_ones(signs):
        sums = tested.T @ (row[:, None] * np.column_stack([-phi, y])) / n
        forms.append(sums.T @ inverse @ sums)
    levels = []
    for form in forms[1:]:
        level, weight = cp.Variable(), cp.Variable(nonneg=True)
        matrix = weight * (forms[0] - form) - forms[0] + level * np.diag(np.eye(d + 1)[d])
        problem = cp.Problem(cp.Minimize(level), [(matrix + matrix.T) / 2 >> 0])
        levels.append(problem.solve(solver="CLARABEL", tol_gap_abs=1e-11, tol_gap_rel=1e-11))
    first = forms[0]
    return (
        sorted(levels)[-q]
        - first[d, d]
        + first[d, :d] @ np.linalg.solve(first[:d, :d], first[d, :d])
    )


def lag(x, k):
    return np.concatenate([np.zeros(k), x[: len(x) - k]])


def correlations(u, w, noise_lags, input_lags):
    """The slides' Cₜ, a row for each t."""
    columns = [w * lag(w, r + 1) for r in range(noise_lags)]
    return np.column_stack(columns + [w * lag(u, s) for s in range(input_lags)])


def spcr_value(u, w, noise_lags, input_lags):
    stacked = correlations(u, w, noise_lags, input_lags)
    mean = stacked.mean(axis=0)
    return mean @ np.linalg.solve(stacked.T @ stacked / len(w), mean)


def reestimated_distance(model_columns, na, theta, w, skip_offset=False):
    """Rebuild an ARX output from noise w, estimate again, and weigh the distance from θ."""
    phi, y = np.array(model_columns), np.zeros(len(w))
    for t in range(len(w)):
        if t:
            phi[t, :na] = [y[t - 1], *phi[t - 1, : na - 1]]
        y[t] = phi[t, : len(theta)] @ theta + w[t]
    if skip_offset:
        phi, y = phi[:, :-1] - phi[:, :-1].mean(axis=0), y - y.mean()
    return np.sum((phi @ (np.linalg.lstsq(phi, y)[0] - theta)) ** 2)
