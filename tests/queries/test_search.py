"""Searches of general regions, against grids and closed forms."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.signal import lfilter
from scipy.stats import kstest

import jaxsps
from benchmarks.regions import against_a_grid, robust, weak_output_error
from tests.support import record


@pytest.mark.slow
def test_an_output_error_region_is_found_whole():
    ratios, held = np.transpose([against_a_grid(weak_output_error(100 + k)) for k in range(6)])
    assert np.all(abs(ratios - 1) < 0.1) and np.all(held >= 0.99)


def test_samples_fill_every_piece_evenly():
    region, b, f = weak_output_error(0), np.linspace(-1, 1, 801), np.linspace(-1, 1, 801)
    inside = region.accepts(jaxsps.rank_grid(region, [b, f]))
    points = jaxsps.sample(region, 1500, key=0)
    assert jaxsps.contains(region, points).all() and len(np.unique(points, axis=0)) == 1500
    for values, axis, counts in zip(points.T, (b, f), (inside.sum(1), inside.sum(0))):
        shares = np.interp(values, axis, (np.cumsum(counts) - counts / 2) / counts.sum())
        assert kstest(shares, "uniform").pvalue > 1e-3


@pytest.mark.parametrize(
    "build",
    [
        lambda u, y: jaxsps.sps(jaxsps.polynomial(u + 5, y, nb=2, nf=1, offset=True), key=0),
        pytest.param(lambda u, y: jaxsps.dp(jaxsps.process(u, y), key=0), marks=pytest.mark.slow),
    ],
)
def test_slices_give_the_ranks_of_single_points(build):
    region = build(*record(b=(0, 0.5), a=(1, -0.7)))
    spreads = 3 * np.linalg.norm(region.test.unwhiten, axis=1)
    axes = list(
        map(np.linspace, region.estimate - spreads, region.estimate + spreads, (17, 4, 4, 5))
    )
    ranks = jaxsps.rank(region, np.stack(np.meshgrid(*axes, indexing="ij"), -1))
    assert np.array_equal(jaxsps.rank_grid(region, axes), ranks) and len(np.unique(ranks)) > 3
    assert jaxsps.grid_summary(region, axes).inside == region.accepts(ranks).sum()


def two_discs():
    """Two discs of radius 0.5, ten apart. Z₀ alone sees a noise whose signs all agree."""

    def statistic(w, theta):
        away = jnp.sum((jnp.abs(theta) - np.array([5, 0])) ** 2) - 0.25
        return jnp.where(jnp.abs(jnp.sum(jnp.sign(w))) == len(w), away, 0.0)

    x = 1e-3 * np.random.default_rng(0).normal(size=(30, 2))
    return jaxsps.rank_test(jaxsps.linear(x, np.ones(30)), statistic, key=0)


def test_the_box_the_pieces_and_the_edge_are_reported():
    region, box = two_discs(), ([-8, -3], [8, 3])
    whole, cut = (jaxsps.volume(region, within=one) for one in (box, ([0, 0], [8, 3])))
    assert whole.estimate == pytest.approx(np.pi / 2, rel=0.05) and whole.survey.pieces == 2
    assert cut.estimate == pytest.approx(np.pi / 8, rel=0.05) and cut.survey.pieces == 1
    assert not whole.survey.reaches_edge.any() and cut.survey.reaches_edge.tolist() == [False, True]
    ends = jaxsps.attained_intervals(region, within=box)
    np.testing.assert_allclose(ends, [[-5.5, -0.5], [5.5, 0.5]], atol=0.02)
    assert np.array_equal(pickle.loads(pickle.dumps(whole)).survey.upper, [8, 3])
    edge = jaxsps.boundary(region, count=8, within=([0, 0], [8, 3]))
    assert jaxsps.contains(region, edge).all() and np.all(edge >= 0)


def test_finding_nothing_is_never_empty_or_zero():
    region, box = two_discs(), ([-1, -1], [1, 1])
    found = jaxsps.volume(region, within=box)
    assert np.isnan(found).all() and "not found" in repr(found)
    assert np.isnan(jaxsps.attained_intervals(region, within=box)).all()
    with pytest.raises(jaxsps.InputError, match="not found"):
        jaxsps.sample(region, 5, key=0, within=box)
    with pytest.raises(jaxsps.InputError, match="lower corner comes first"):
        jaxsps.volume(region, within=box[::-1])


def test_a_robust_region_is_found_far_from_least_squares():
    assert all(jaxsps.survey(robust(50 + seed, 3)).found for seed in range(5))


@pytest.mark.slow
def test_a_search_of_a_quadric_region_agrees_with_its_closed_forms_under_jit():
    region, box = jaxsps.sps(jaxsps.fir(*record(n=60), 4), key=0), ([-9] * 4, [9] * 4)
    with jax.enable_x64(True):
        found = jax.device_get(jax.jit(lambda one: jaxsps.volume(one, within=box))(region))
    assert float(found.estimate) == pytest.approx(jaxsps.volume(region).estimate, rel=0.06)
    assert found.survey.pieces == 1


def test_a_report_keeps_to_the_pieces_that_fit_and_a_guess_starts_the_fit():
    u = np.random.default_rng(0).normal(size=400)
    y = lfilter([0, 0.2], [1, -0.95], u) + record(n=400, b=(0,), noise=0.2)[1]
    model = jaxsps.polynomial(u, y, nb=1, nf=1, at_rest=True, initial_guess=[1, 0.9])
    report = jaxsps.analyze(model, key=0, noise="independent")
    assert jaxsps.attained_intervals(report.region).lower[1] < 0 < 0.9 < report.intervals.lower[1]
    b, f = report.intervals.lower
    assert b / (1 - f) < report.gains["u"][1] < 4 < report.gains["u"][2] < 6
    assert "fit about as well" in " ".join(str(report).split())


def test_a_strip_along_dependent_columns_has_no_end():
    x = np.random.default_rng(0).normal(size=(40, 1)) * [1, 2]
    model = jaxsps.linear(x, x[:, 0] + record(n=40, b=(0,))[1])
    found = jaxsps.volume(jaxsps.rank_test(model, lambda w, _: jnp.sum((w @ x) ** 2), key=0))
    assert found.estimate == np.inf and found.survey.reaches_edge.all()


def test_a_ridge_statistic_takes_more_parameters_than_rows():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(8, 12)), rng.normal(size=8)
    model, signs = jaxsps.linear(x, y), rng.choice([-1, 1], (19, 8))
    region = jaxsps.rank_test(
        model,
        lambda w, theta: jnp.sum((w @ x - theta) ** 2),
        perturbation=jaxsps.Signs(signs, np.arange(20)),
        estimate=(start := np.linalg.solve(x.T @ x + np.eye(12), x.T @ y)),
    )
    thetas = start + 0.1 * rng.normal(size=(50, 12))
    values = np.sum(
        ((np.vstack([np.ones(8), signs])[:, None] * (y - thetas @ x.T)) @ x - thetas) ** 2, 2
    )
    assert np.array_equal(jaxsps.rank(region, thetas), 1 + np.sum(values[1:] < values[0], axis=0))
    assert np.array_equal(region.estimate, start)
    with pytest.raises(jaxsps.InputError, match="too few"):
        jaxsps.sps(model, key=0)
