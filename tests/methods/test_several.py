"""Several outputs as one region."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxsps
from tests.support import assert_rate, assert_rate_below, near, random_signs

A, B = np.array([[0.6, 0.3], [-0.2, 0.7]]), np.array([[1.0], [0.2]])
THETA = np.array([0.6, 1.0, 0.3, 0.7, 0.2, -0.2])


def two_states(key, n, memory=0.0):
    """The noises of the states have a correlation of 0.9, and a spread that changes."""
    u, shared, own = jax.random.laplace(key, (3, n))
    noise = (
        jnp.column_stack([shared, 0.9 * shared + 0.44 * own]) * np.linspace(0.1, 0.5, n)[:, None]
    )
    noise += memory * jnp.cumsum(noise, axis=0)
    states = jax.lax.scan(lambda x, step: (A @ x + step, x), jnp.zeros(2), u[:, None] * B.T + noise)
    return u, states[1]


@pytest.mark.slow
def test_a_coupled_system_with_correlated_noise_is_covered_exactly():
    def trial(key):
        def holds(memory):
            models = jaxsps.arx(*two_states(key, 120, memory), 1, 1)
            return jaxsps.contains(jaxsps.iv_sps(models, key=key, m=10, confidence=0.7), THETA)

        return jax.vmap(holds)(jnp.array([0.0, 1.0]))

    inside = jaxsps.monte_carlo(trial, key=0, trials=3000)
    assert_rate(inside[:, 0], 0.7)
    assert_rate_below(inside[:, 1], 0.7)


@pytest.mark.parametrize("method", [jaxsps.sps, jaxsps.ud_sps])
def test_ranks_are_the_formula_in_any_units(method):
    rng = np.random.default_rng(0)
    x, extra = rng.normal(size=(80, 2)), rng.normal(size=(80, 1))
    y = (x @ A + rng.laplace(size=(80, 2))) * [1, 1e4]
    signs = random_signs(rng, 20, 80)
    region = method(jaxsps.linear(x, y, extra=extra), perturbation=signs)
    thetas, sizes = near(region, 300, spread=1), np.linalg.lstsq(x[:12], y[:12])[1]
    basis = np.linalg.qr((x if method is jaxsps.sps else np.hstack([x, extra]))[12:])[0]
    errors = y[12:] - x[12:] @ thetas.reshape(-1, 2, 2).mT
    flips = np.vstack([np.ones(80), signs.signs])[:, None, 12:, None]
    values = np.sum((basis.T @ (flips * errors)) ** 2 / sizes, axis=(2, 3))
    ranks = 1 + np.sum(values[1:] < values[0], axis=0)
    assert np.array_equal(jaxsps.rank(region, thetas), ranks) and ranks.std() > 3
    assert region.names == ("y1: x1", "y1: x2", "y2: x1", "y2: x2")


def test_an_output_that_starts_without_noise_leaves_the_others_bounded():
    rng = np.random.default_rng(0)
    x, noise = rng.normal(size=(2, 100, 2))
    x[:20], noise[:20, 0] = 0, 0
    assert np.ptp(jaxsps.intervals(jaxsps.sps(jaxsps.linear(x, x @ A + noise), key=0)), 0).max() < 2


def test_a_and_b_are_exported_with_bounds():
    models = jaxsps.arx(*map(np.asarray, two_states(jax.random.key(0), 600)), 1, 1)
    region = jaxsps.sps(models, key=0)
    assert (region.method, region.guarantee) == ("IV-SPS", "exact")
    np.testing.assert_array_equal(
        np.hstack(jaxsps.state_matrices(models, THETA)), np.hstack([A, B])
    )
    (low, high), _ = jaxsps.state_matrices(models, jaxsps.intervals(region))
    assert np.all((low < A) & (high > A)) and np.max(high - low) < 0.5
    system = jaxsps.to_control(region, models, THETA)
    np.testing.assert_allclose(system.dcgain(), np.linalg.solve(np.eye(2) - A, B))
    with pytest.raises(jaxsps.InputError, match="different rows"):
        jaxsps.sps(
            [jaxsps.fir(models[0].inputs, models[0].inputs[:, 0] ** 2, k) for k in (1, 2)], key=0
        )
