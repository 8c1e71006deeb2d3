import dataclasses

import numpy as np
import pytest
from scipy.stats import kstest

import jaxsps
from tests.support import assert_rate, record, step_test

U, Y = record(n=40, input_pole=0.6)


def balls(centers, radii):
    """A region that is a union of balls."""
    d = len(centers[0])
    region = jaxsps.ud_sps(
        jaxsps.fir(*record(), d), key=0, m=len(radii) + 1, confidence=1 - 1 / (len(radii) + 1)
    )
    lifts = [np.column_stack([np.eye(d), np.negative(c)]) for c in centers]
    forms = np.array(
        [lift.T @ lift - np.diag(np.eye(d + 1)[d]) * r**2 for lift, r in zip(lifts, radii)]
    )
    frame = {"estimate": np.zeros(d), "whiten": np.eye(d), "unwhiten": np.eye(d)}
    return dataclasses.replace(region, test=dataclasses.replace(region.test, forms=forms, **frame))


@pytest.mark.parametrize(
    ("make", "points"),
    [
        (lambda: jaxsps.ud_sps(jaxsps.fir(U, Y, 2), key=0), 1000),
        (lambda: jaxsps.sps(jaxsps.fir(U, Y, 3), key=0), 200),
        (
            lambda: jaxsps.spcr(jaxsps.fir(*record(n=200), 2), noise_lags=0, input_lags=2, key=0),
            400,
        ),
    ],
)
@pytest.mark.slow
def test_volume_and_samples_agree_with_a_fine_grid(make, points):
    region = make()
    axes = [
        np.linspace(1.3 * a - 0.3 * b, 1.3 * b - 0.3 * a, points)
        for a, b in zip(*jaxsps.attained_intervals(region))
    ]
    inside = jaxsps.rank_grid(region, axes) <= 95
    estimate, error = jaxsps.volume(region)
    assert (
        abs(estimate - inside.sum() * np.prod([axis[1] - axis[0] for axis in axes]))
        < 4 * error + 0.002 * estimate
    )
    assert 0 < error < 0.03 * estimate
    members = np.column_stack([axis[index] for axis, index in zip(axes, np.nonzero(inside))])
    drawn = jaxsps.sample(region, 3000, key=1)
    assert jaxsps.contains(region, drawn).all()
    for direction in np.random.default_rng(0).normal(size=(3, len(axes))):
        assert kstest(drawn @ direction, members[::7] @ direction).pvalue > 1e-3


def test_pieces_that_do_not_touch_get_their_share():
    region = balls([[-4, -3], [5, 3]], [1, 2])
    assert_rate(jaxsps.sample(region, 4000, key=0)[:, 0] > 0, 0.8)
    estimate, error = jaxsps.volume(region)
    assert abs(estimate - 5 * np.pi) < 4 * error


@pytest.mark.slow
def test_walks_are_uniform_where_rejection_fails():
    region = balls([np.zeros(14)], [1])
    radii = np.linalg.norm(jaxsps.sample(region, 1000, key=0), axis=1)
    assert kstest(radii**14, "uniform").pvalue > 1e-3
    assert jaxsps.volume(region).estimate == pytest.approx(np.pi**7 / 5040)


def test_the_boundary_is_the_edge_along_each_ray():
    for region, step in [
        (jaxsps.sps(jaxsps.fir(U, Y, 3), key=0), 1e-8),
        (jaxsps.sps(jaxsps.arx(U, Y, 1, 2), key=0), 1e-3),
    ]:
        rays = np.random.default_rng(0).normal(size=(40, 3))
        offsets = jaxsps.boundary(region, rays) - region.estimate
        np.testing.assert_allclose(np.cross(offsets, rays), 0, atol=1e-6)
        assert jaxsps.contains(region, region.estimate + (1 - 1e-8) * offsets).all()
        assert not jaxsps.contains(region, region.estimate + (1 + step) * offsets).any()


def test_the_shadow_holds_every_member_and_is_wider_than_a_slice():
    region = jaxsps.sps(jaxsps.fir(*record(input_pole=0.8), 3), key=0)
    shadow = jaxsps.project(region, [2, "u[t-1]"])
    assert (shadow.names, shadow.guarantee) == (("u[t-3]", "u[t-1]"), "at least")
    np.testing.assert_allclose(
        jaxsps.intervals(shadow), np.array(jaxsps.intervals(region))[:, [2, 0]], rtol=1e-8
    )
    axes = [np.linspace(*ends, 150) for ends in zip(*jaxsps.intervals(region))]
    seen = jaxsps.grid_summary(region, axes, onto=[2, 0]).shadow
    cast = jaxsps.rank_grid(shadow, [axes[2], axes[0]]) <= 95
    sliced = jaxsps.rank_grid(region, [axes[0], region.estimate[1], axes[2]]) <= 95
    assert (
        (cast >= seen).all() and cast.sum() < 1.1 * seen.sum() and sliced.sum() < 0.7 * seen.sum()
    )


@pytest.mark.slow
def test_empty_and_unbounded_regions_get_clear_answers():
    empty = jaxsps.ud_sps(jaxsps.fir(*record(b=(0, 1, 1, 1)), 2), key=0)
    endless = jaxsps.sps(jaxsps.fir(*step_test(), 2, offset=True), key=0, block=2)
    assert tuple(jaxsps.volume(empty)) == (0, 0) and tuple(jaxsps.volume(endless)) == (np.inf, 0)
    assert (
        np.isnan(jaxsps.boundary(empty)).all()
        and np.isinf(jaxsps.boundary(endless, [1, -1, 0])[:2]).all()
    )
    assert jaxsps.intervals(jaxsps.project(empty, [0])).lower == np.inf
    assert jaxsps.intervals(jaxsps.project(endless, [0, 1]), [[1, 0], [1, 1]]).upper.round(
        0
    ).tolist() == [np.inf, 2]
    for region, message in [(empty, "is empty"), (endless, "unbounded")]:
        with pytest.raises(jaxsps.InputError, match=message):
            jaxsps.sample(region, 5, key=0)
