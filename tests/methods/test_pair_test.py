"""Single intervals and the test of extra columns."""

import jax
import numpy as np
import pytest
from scipy import stats

import jaxsps
from jaxsps.methods.pair_test import pair_signs
from tests.support import assert_rate_below, record

NOISES = {
    "normal": lambda rng, x: rng.normal(size=len(x)),
    "Cauchy": lambda rng, x: rng.standard_cauchy(len(x)),
    "two values": lambda rng, x: rng.choice([-1.0, 1.0], len(x)),
    "growing with a regressor": lambda rng, x: x[:, 0] ** 2 * rng.normal(size=len(x)),
}


def test_the_ends_are_order_statistics_of_the_two_halves():
    rng = np.random.default_rng(0)
    x, y, c = rng.normal(size=(70, 3)), rng.normal(size=70), np.array([[1, 0, 0], [1, -2, 0.5]])
    model = jaxsps.linear(x, y)
    with jax.enable_x64():
        signs = np.asarray(pair_signs(model, 3, 200).signs(np.arange(70))).T[1:]
    fits = np.array(
        [[c @ np.linalg.lstsq(x[s == k], y[s == k])[0] for k in (1, -1)] for s in signs]
    )
    lower, upper = jaxsps.single_intervals(model, c, key=3)
    np.testing.assert_allclose(lower, np.sort(fits.min(axis=1), axis=0)[4], rtol=1e-6)
    np.testing.assert_allclose(upper, np.sort(fits.max(axis=1), axis=0)[-5], rtol=1e-6)


def _covered(noise, seeds=500):
    for seed in range(seeds):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(50, 2))
        lower, upper = jaxsps.single_intervals(jaxsps.linear(x, noise(rng, x)), key=seed)
        yield lower[0] <= 0 <= upper[0]


@pytest.mark.parametrize("noise", NOISES)
def test_single_intervals_cover_under_symmetric_noise(noise):
    hits = sum(_covered(NOISES[noise]))
    # The guarantee is one-sided. The upper bound fails for intervals that are needlessly wide.
    assert stats.binom.ppf(1e-4, 500, 0.95) <= hits <= stats.binom.ppf(1 - 1e-4, 500, 0.98)


def test_they_do_not_cover_when_the_noise_follows_a_regressor():
    assert_rate_below(list(_covered(lambda rng, x: rng.normal(size=50) + x[:, 0] / 3, 200)), 0.95)


@pytest.mark.parametrize("d", [2, 10])
def test_they_are_nearly_as_narrow_as_t_intervals(d):
    ratios = []
    for seed in range(40):
        rng = np.random.default_rng(seed)
        x, y = rng.normal(size=(25 * d, d)), rng.normal(size=25 * d)
        errors = np.sqrt(np.linalg.lstsq(x, y)[1] / (24 * d) * np.diag(np.linalg.inv(x.T @ x)))
        lower, upper = jaxsps.single_intervals(jaxsps.linear(x, y), key=seed)
        ratios.append((upper - lower) / (2 * stats.t.ppf(0.975, 24 * d) * errors))
    assert 1 < np.median(ratios) < 1.3


def test_a_missing_column_is_found_nearly_as_often_as_by_an_f_test():
    found = []
    for seed in range(400):
        rng = np.random.default_rng(seed)
        x, noise = rng.normal(size=(200, 11)), rng.normal(size=200)
        y = 0.2 * x[:, 10] + noise
        short, full = (np.linalg.lstsq(columns, y)[1][0] for columns in (x[:, :10], x))
        pairs = [
            jaxsps.extra_p_value(jaxsps.linear(x[:, :10], z, extra=x[:, 10:]), key=seed)
            for z in (y, noise)
        ]
        found.append([*pairs, stats.f.sf(189 * (short / full - 1), 1, 189)])
    power, false_alarms, classical = np.mean(np.array(found) <= 0.05, axis=0)
    assert power >= 0.7 * classical and 0 < false_alarms <= 0.05


def test_both_give_the_same_under_jit_and_vmap():
    u, y = np.stack([record(seed) for seed in range(3)], axis=1)

    def both(u, y):
        model = jaxsps.fir(u, y, 1)
        return *jaxsps.single_intervals(model, key=1), jaxsps.extra_p_value(model, key=1)

    with jax.enable_x64():
        batched = jax.jit(jax.vmap(both))(u, y)
    for k in range(3):
        for traced, eager in zip(batched, both(u[k], y[k])):
            np.testing.assert_allclose(traced[k], eager, rtol=1e-6)
