import itertools

import jax
import numpy as np
import pytest

import jaxsps
from tests.support import record


def near_threshold(seed, d, n):
    """A FIR whose one missing tap is about as large as the test can just see."""
    missing = (
        0.3 * np.sqrt((d + 3 * np.sqrt(d) + 2) / n) * np.random.default_rng(seed).uniform(0.8, 1.6)
    )
    return jaxsps.fir(*record(seed, n, b=[0, *np.ones(d), missing], input_pole=0.3), d)


@pytest.mark.parametrize(("d", "n"), [(1, 50), (2, 30), (5, 60), (10, 60), (10, 300)])
@pytest.mark.slow
def test_verdicts_near_the_threshold_are_decided_and_witnessed(d, n):
    found = []
    for seed in range(300):
        region = jaxsps.ud_sps(near_threshold(seed, d, n), key=seed)
        found.append(one := jaxsps.detect_undermodelling(region))
        assert one.detected == (one.p_value <= 0.05)
        assert jaxsps.contains(region, one.witness) == (one.decided and not one.detected)
        assert one.detected == np.any(np.greater(*jaxsps.intervals(region)))
        assert one.p_value >= jaxsps.p_value(region, region.estimate)
    assert np.mean([not one.decided for one in found]) < 0.01
    assert 0.1 < np.mean([one.detected for one in found]) < 0.9


@pytest.mark.parametrize(("d", "points"), [(1, 200_000), (2, 700)])
def test_the_p_value_is_never_below_a_fine_grids(d, points):
    equal = []
    for seed in range(60):
        region = jaxsps.ud_sps(near_threshold(seed, d, 30), key=seed)
        axes = [np.linspace(centre - 0.7, centre + 0.7, points) for centre in region.estimate]
        on_grid = (101 - int(jaxsps.rank_grid(region, axes).min())) / 100
        found = jaxsps.detect_undermodelling(region)
        assert found.p_value >= on_grid
        if d == 1 or found.detected:
            equal.append(found.p_value == on_grid)
    assert np.mean(equal) > 0.9


def test_certificates_agree_with_a_convex_solver():
    import cvxpy as cp

    def share_a_point(blocks):
        theta, worst = cp.Variable(4), cp.Variable()
        limits = [
            cp.norm(np.linalg.cholesky(b.matrix / b.level).T @ (theta - b.center)) <= worst
            for b in blocks
        ]
        return cp.Problem(cp.Minimize(worst), limits).solve() < 1

    searched = 0
    for seed in range(400):
        region = jaxsps.ud_sps(near_threshold(seed, 4, 25), key=seed, m=20, confidence=0.85)
        blocks = [block for block in jaxsps.ellipsoids(region) if block.level > 0]
        if 3 <= len(blocks) <= 5 and not jaxsps.contains(region, region.estimate) and searched < 25:
            empty = not any(map(share_a_point, itertools.combinations(blocks, 3)))
            assert jaxsps.detect_undermodelling(region).detected == empty
            searched += 1
    assert searched == 25


@pytest.mark.slow
def test_the_traced_verdict_is_the_same():
    models = [near_threshold(seed, 5, 60) for seed in range(40)]

    def verdict(model, key):
        return jaxsps.detect_undermodelling(jaxsps.ud_sps(model, key=key)).p_value

    with jax.enable_x64(True):
        traced = jax.jit(jax.vmap(verdict))(
            jax.tree.map(lambda *x: np.stack(x), *models), np.arange(40)
        )
    np.testing.assert_allclose(traced, [verdict(model, key) for key, model in enumerate(models)])


def test_a_step_limit_never_makes_a_verdict_wrong():
    pairs = []
    for seed in range(60):
        region = jaxsps.ud_sps(near_threshold(seed, 10, 60), key=seed)
        cut, full = (jaxsps.detect_undermodelling(region, max_steps=limit) for limit in (1, None))
        assert cut.p_value >= full.p_value and (not cut.decided or cut.detected == full.detected)
        pairs.append(cut.decided)
    assert not all(pairs)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_correct_noise_free_model_is_never_detected(dtype):
    for seed in range(100):
        u, y = record(seed, noise=0, input_pole=0.9)
        right, short = (
            jaxsps.fir(u.astype(dtype), (y + 5).astype(dtype), order, offset=True)
            for order in (2, 1)
        )
        found = jaxsps.detect_undermodelling(jaxsps.ud_sps(right, key=seed))
        assert found.exact_fit and found.decided and not found.detected
    assert jaxsps.detect_undermodelling(jaxsps.ud_sps(short, key=0)).detected


def test_a_region_without_extra_columns_is_refused():
    with pytest.raises(jaxsps.InputError, match="make the region with ud_sps"):
        jaxsps.detect_undermodelling(jaxsps.sps(jaxsps.fir(*record(), 2), key=0))
