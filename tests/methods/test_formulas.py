"""Each general method against its formula."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxsps
from tests import literal
from tests.support import hair_dryer, near, record

U, Y = jaxsps.systems.bilinear(0, 100)
BILINEAR = jaxsps.arx(U, Y, 1, 1, delay=0, at_rest=True)


def perturbed(region, w):
    drawn = region.perturbation
    if isinstance(drawn, jaxsps.Signs):
        return literal.with_ones(drawn.signs) * w
    return np.vstack([w, w[drawn.indices]])


def assert_literal(region, model, value, count=25):
    thetas, tie_break, expected = near(region, count, spread=1.5), region.perturbation.tie_break, []
    for theta in thetas:
        w = model.outputs - model.regressors[:, : len(theta)] @ theta
        expected.append(
            literal.rank_of([value(theta, copy) for copy in perturbed(region, w)], tie_break)
        )
    assert jaxsps.rank(region, thetas).tolist() == expected and len(set(expected)) > 3


@pytest.mark.parametrize(("k", "lags", "n"), [(2, 2, 100), (2, 2, 14), (0, 3, 100), (5, 4, 100)])
def test_spcr(k, lags, n):
    model = jaxsps.arx(U[:n], Y[:n], 1, 1, delay=0, at_rest=True)
    region = jaxsps.spcr(model, noise_lags=k, input_lags=lags, key=0)
    assert_literal(region, model, lambda _, w: literal.spcr_value(U[:n], w, k, lags))


@pytest.mark.parametrize("method", [jaxsps.sps, jaxsps.dp])
@pytest.mark.parametrize(("na", "nb", "offset"), [(1, 1, False), (2, 2, True), (5, 4, False)])
@pytest.mark.slow
def test_rebuilt_outputs_equal_estimating_again(method, na, nb, offset):
    u, y = record(n=70, a=(1, -0.6), b=(0, 0, 1))
    model = jaxsps.arx(u, y + 20 * offset, na, nb, delay=2, offset=offset)
    region, centred = method(model, key=0, m=20), offset and method is jaxsps.dp
    assert len(region.names) == na + nb + offset - centred
    assert_literal(
        region,
        model,
        lambda t, w: literal.reestimated_distance(model.regressors, na, t, w, centred),
    )


def test_each_experiment_is_rebuilt_from_its_own_start():
    parts = [record(seed, n, a=(1, -0.6)) for seed, n in [(0, 30), (1, 41)]]
    model = jaxsps.arx(*zip(*parts), 1, 2, extra=0)

    def value(theta, w):
        phi = model.regressors.copy()
        for t in set(range(1, len(w))) - {28}:
            phi[t, 0] = phi[t - 1] @ theta + w[t - 1]
        return w @ phi @ np.linalg.solve(phi.T @ phi, phi.T @ w)

    assert_literal(jaxsps.sps(model, key=0, m=20), model, value)


def test_dp_for_a_regression():
    model = jaxsps.fir(*record(), 2, offset=True)
    centred = model.regressors[:, :2] - model.regressors[:, :2].mean(axis=0)
    basis = np.linalg.qr(centred)[0]
    assert_literal(jaxsps.dp(model, key=0), model, lambda _, w: np.sum((basis.T @ w) ** 2))


def test_lscr_intersects_its_correlations():
    region = jaxsps.lscr(BILINEAR, noise_lags=1, input_lags=1, key=0, confidence=0.8)
    thetas, signs = near(region, 100), literal.with_ones(region.perturbation.signs)
    sums = np.array(
        [signs @ literal.correlations(U, Y - BILINEAR.regressors @ t, 1, 1) for t in thetas]
    )
    ranks = 1 + np.sum(sums[:, 1:] < sums[:, :1], axis=1)
    assert (region.q, region.guarantee) == (5, "at least")
    assert np.array_equal(
        jaxsps.contains(region, thetas), ((ranks > 5) & (ranks <= 95)).all(axis=1)
    )
    expected = np.minimum(1, 4 * np.minimum(ranks, 101 - ranks).min(axis=1) / 100)
    np.testing.assert_allclose(jaxsps.p_value(region, thetas), expected)


@pytest.mark.parametrize("permute", [False, True])
def test_own_statistic_and_band(permute):
    def statistic(w, theta):
        return jnp.tanh(w) @ U

    region = jaxsps.rank_test(BILINEAR, statistic, ranks=(3, 92), key=0, permute=permute)
    assert_literal(region, BILINEAR, lambda _, w: np.tanh(w) @ U)
    ranks, inside = jaxsps.rank(region, near(region)), jaxsps.contains(region, near(region))
    assert region.confidence == 0.9 and np.array_equal(inside, (ranks >= 3) & (ranks <= 92))
    assert np.array_equal(inside, jaxsps.p_value(region, near(region)) > 0.1 + 1e-12)


def general_regions(model):
    lags = {"noise_lags": 2, "input_lags": 2, "key": 0}
    return [
        jaxsps.sps(model, key=0),
        jaxsps.dp(model, key=0),
        jaxsps.spcr(model, **lags),
        jaxsps.lscr(model, **lags),
    ]


@pytest.mark.slow
def test_unstable_candidates_are_outside():
    u, y = record(n=1200, a=(1, -0.7), b=(0, 1))
    poles = [1.05, 1.2, 1.34, 1.35, 1.5, -3, 50, 1e6, 1e100, 1e300]
    for region in general_regions(jaxsps.arx(u, y, 1, 1)):
        assert not jaxsps.contains(region, [[pole, 1] for pole in poles]).any(), region
    for region in general_regions(jaxsps.polynomial(u, y, nb=1, nf=1, at_rest=True))[::2]:
        assert not jaxsps.contains(region, [[1, pole] for pole in poles]).any(), region


@pytest.mark.slow
def test_general_regions_can_be_traced_and_ignore_units():
    scaled = general_regions(jaxsps.arx(1e-12 * U, 1e12 * Y, 1, 1, delay=0, at_rest=True))
    for region, other in zip(general_regions(BILINEAR), scaled):
        thetas = near(region, 300)
        ranks = jaxsps.rank(region, thetas)
        assert np.array_equal(ranks, jaxsps.rank(other, thetas * [1, 1e24]))
        with jax.enable_x64(True):
            traced = jax.jit(jax.vmap(jaxsps.rank, (None, 0)))(region, thetas.reshape(3, -1, 2))
        assert np.array_equal(ranks, np.ravel(traced))


@pytest.mark.slow
def test_each_method_rejects_a_wrong_parameter_and_shrinks_as_n_grows():
    widths = []
    for n in (100, 3000):
        model = jaxsps.arx(*jaxsps.systems.bilinear(1, n), 1, 1, delay=0, at_rest=True)
        regions = [
            *general_regions(model),
            jaxsps.iv_sps(model, key=0),
            jaxsps.ud_sps(model, key=0),
        ]
        widths.append(np.ptp(jaxsps.attained_intervals(regions[2]), axis=0))
    assert not any(jaxsps.contains(region, [0.62, 1.15]) for region in regions)
    assert (widths[1] < widths[0] / 2).all()


def test_guarantees_and_refusals_are_true_of_each_model():
    closed, lags = (
        jaxsps.arx(U, Y, 1, 1, reference=U[::-1]),
        {"noise_lags": 1, "input_lags": 1, "key": 0},
    )
    for method in (jaxsps.sps, jaxsps.dp):
        with pytest.raises(jaxsps.InputError, match=r"closed-loop data: use iv_sps"):
            method(closed, key=0)
    with pytest.raises(jaxsps.InputError, match=r"intervals needs a quadric region.*iv_sps"):
        jaxsps.intervals(jaxsps.sps(BILINEAR, key=0))
    holed = jaxsps.arx(U, np.where(np.arange(100) == 50, np.nan, Y), 1, 1, gaps="drop")
    assert [m(holed, key=0).guarantee for m in (jaxsps.sps, jaxsps.iv_sps)] == [
        "approximate",
        "exact",
    ]
    assert jaxsps.spcr(BILINEAR, block=4, **lags).guarantee == "approximate"


def test_arx_intervals_on_the_hair_dryer_are_close_to_the_classical_ones():
    model = jaxsps.arx(*hair_dryer(), 2, 2, delay=3, offset=True)
    classical = jaxsps.f_ellipsoid(model)
    np.testing.assert_allclose(
        classical.center, [1.28872, -0.40665, 0.06552, 0.04383, 0.03051], atol=2e-3
    )
    ratio = np.ptp(jaxsps.intervals(jaxsps.iv_sps(model, key=0)), axis=0) / np.ptp(
        classical.bounding_box(), axis=0
    )
    assert (ratio < 1.5).all() and (ratio > 1 / 1.5).all()
