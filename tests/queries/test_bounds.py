import numpy as np
import pytest

import jaxsps
from tests import literal
from tests.support import near, record, step_test


@pytest.mark.parametrize(
    ("order", "method"), [(1, jaxsps.sps), (2, jaxsps.sps), (2, jaxsps.ud_sps), (9, jaxsps.ud_sps)]
)
def test_the_outer_level_equals_the_semidefinite_program(order, method):
    model = jaxsps.fir(*record(order, n=60, b=(0, 0.75, -0.3)[: order + 1], noise=1), order)
    region = method(model, key=1, m=20, confidence=0.9)
    tested = (
        np.hstack([model.regressors, model.extra]) if method is jaxsps.ud_sps else model.regressors
    )
    outer = jaxsps.outer_ellipsoid(region)
    expected = literal.sdp_level(
        model.regressors, tested, model.outputs, region.perturbation.signs, 2
    )
    assert outer.level == pytest.approx(expected, rel=1e-6)
    np.testing.assert_allclose(
        outer.matrix, model.regressors.T @ model.regressors / region.rows, atol=1e-12
    )
    assert 0 <= outer.gap < 1e-10 * outer.level and outer.steps < 20


@pytest.mark.parametrize("order", [3, 12])
def test_every_iterate_is_a_bound_within_its_gap(order):
    region = jaxsps.sps(jaxsps.fir(*record(n=80), order), key=0)
    best = jaxsps.outer_ellipsoid(region).level
    for steps in range(4):
        early = jaxsps.outer_ellipsoid(region, max_steps=steps)
        assert early.steps == steps and early.level - early.gap <= best * (
            1 + 1e-10
        ) <= early.level * (1 + 2e-10)


def test_the_hard_case_of_the_dual():
    # Orthogonal columns with no residual in the second: no slope along the longest axis.
    x = np.kron(np.eye(2), np.ones((8, 1)))
    y = np.append([1.0, -1, 2, -2, 1, -1, 3, -3], np.zeros(8))
    signs = np.array([[1, -1, 1, -1, 1, 1, -1, 1, *[1] * 7, -1]])
    region = jaxsps.sps(
        jaxsps.linear(x, y), perturbation=jaxsps.Signs(signs, [0, 1]), confidence=0.5
    )
    assert jaxsps.outer_ellipsoid(region).level == pytest.approx(
        literal.sdp_level(x, x, y, signs, 1), rel=1e-6
    )


@pytest.mark.parametrize(("n", "order"), [(14, 2), (100, 2), (100, 6)])
@pytest.mark.parametrize("method", [jaxsps.sps, jaxsps.ud_sps])
@pytest.mark.slow
def test_attained_within_intervals_within_the_outer_ellipsoid(n, order, method):
    directions = np.vstack([np.eye(order), np.random.default_rng(0).normal(size=(4, order))])
    shares = []
    for seed in range(25):
        region = method(jaxsps.fir(*record(seed, n, input_pole=0.7), order), key=seed)
        (lower, upper), outer = jaxsps.intervals(region, directions), jaxsps.outer_ellipsoid(region)
        thetas = near(region, 3000, spread=1.5)
        members = thetas[jaxsps.contains(region, thetas)]
        assert (lower <= members @ directions.T).all() and (members @ directions.T <= upper).all()
        assert outer.contains(members).all()
        assert (upper <= outer.support(directions) + 1e-10).all()
        assert (-lower <= outer.support(-directions) + 1e-10).all()
        low, high = jaxsps.attained_intervals(region, directions)
        assert (lower <= low).all() and (high <= upper).all()
        if np.isfinite([lower, upper]).all():
            shares.append((high - low) / (upper - lower))
    assert np.median(shares) > (0.9 if n > 14 else 0.75)


def test_in_one_dimension_the_attained_interval_is_the_regions():
    region = jaxsps.sps(jaxsps.fir(*record(), 1), key=0)
    np.testing.assert_allclose(
        jaxsps.attained_intervals(region), jaxsps.intervals(region), rtol=1e-8
    )


def test_a_step_test_bounds_the_gain_and_no_tap():
    for seed in range(20):
        model = jaxsps.fir(*step_test(seed), 5)
        region = jaxsps.sps(model, key=seed)
        lower, upper = jaxsps.intervals(region)
        assert (lower == -np.inf).all() and (upper == np.inf).all()
        gain = jaxsps.static_gain(region, model)
        assert 1.8 < gain.lower < gain.estimate < gain.upper < 2.2
        assert jaxsps.outer_ellipsoid(region).level == np.inf
    # The truth of "infinite": some block is a cylinder that moves the first tap.
    blocks = jaxsps.ellipsoids(region)
    assert np.sum(blocks.bounding_box()[1][:, 0] == np.inf) >= region.q


def test_empty_and_weakly_instrumented_regions():
    u, y = record()
    empty = jaxsps.ud_sps(jaxsps.fir(u, y, 1), key=0)
    for ask in (jaxsps.intervals, jaxsps.attained_intervals):
        assert np.ravel(ask(empty)).tolist() == [np.inf, -np.inf]
    assert jaxsps.outer_ellipsoid(empty).level < 0 and jaxsps.outer_ellipsoid(empty).is_empty()
    weak = jaxsps.iv_sps(jaxsps.linear(u, y, instruments=u[::-1]), key=0)
    assert jaxsps.contains(weak, [[-1e9], [1e9]]).all()
    for ask in (jaxsps.intervals, jaxsps.attained_intervals):
        assert np.ravel(ask(weak)).tolist() == [-np.inf, np.inf]


def test_attained_intervals_of_a_general_region_match_a_grid():
    model = jaxsps.arx(*record(n=150, a=(1, -0.6), b=(0, 1)), 1, 1)
    region = jaxsps.sps(model, key=0)
    lower, upper = jaxsps.attained_intervals(region)
    seen = jaxsps.grid_summary(
        region, [np.linspace(2 * a - b, 2 * b - a, 160) for a, b in zip(lower, upper)]
    )
    np.testing.assert_allclose(
        [lower, upper], [seen.lower, seen.upper], atol=0.04 * np.max(upper - lower)
    )
