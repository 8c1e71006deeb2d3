import jax
import numpy as np
import pytest

import jaxsps
from jaxsps.queries import grid
from tests.support import record, step_test

U, Y = record()
PLANE = jaxsps.sps(jaxsps.fir(U, Y, 2), key=0)


def axes_for(region, shape, spread=5):
    rng, errors = np.random.default_rng(0), np.linalg.norm(region.test.unwhiten, axis=1)
    return [
        c + e * np.sort(rng.uniform(-spread, spread, size))
        for c, e, size in zip(region.estimate, errors, shape)
    ]


def point_ranks(region, axes):
    return jaxsps.rank(region, np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1))


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: jaxsps.sps(jaxsps.fir(U, Y, 1), key=0), (10_000,)),
        (lambda: PLANE, (300, 5000)),
        (lambda: jaxsps.sps(jaxsps.fir(U, Y, 2), key=0, m=400), (70, 33)),
        (lambda: jaxsps.ud_sps(jaxsps.fir(U, Y, 4), key=0), (5, 40, 1, 7)),
        (lambda: jaxsps.sps(jaxsps.fir(*step_test(), 3), key=0), (30, 20, 9)),
        (lambda: jaxsps.iv_sps(jaxsps.linear(U, Y, instruments=U[::-1]), key=0), (500,)),
        (lambda: jaxsps.spcr(jaxsps.fir(U, Y, 2), noise_lags=1, input_lags=2, key=0), (45, 20)),
    ],
)
def test_the_grid_equals_ranking_each_point(make, shape):
    region = make()
    axes = axes_for(region, shape)
    ranks = jaxsps.rank_grid(region, axes)
    assert np.array_equal(ranks, point_ranks(region, axes)) and len(np.unique(ranks)) > 1


def test_lines_through_ties_equal_ranking_each_point():
    rng, axes = np.random.default_rng(0), [np.arange(-16, 17) / 4] * 2
    for seed in range(30):
        x = np.column_stack([np.ones(5), rng.permutation(5)])
        region = jaxsps.sps(jaxsps.linear(x, rng.choice([-1, 1], 5)), key=seed)
        assert np.array_equal(jaxsps.rank_grid(region, axes), point_ranks(region, axes))


def test_extreme_axes_do_not_overflow():
    axis = np.concatenate([[-1e300, -1e160], np.linspace(-1, 1, 30), [1e160, 1e300]])
    assert np.array_equal(jaxsps.rank_grid(PLANE, [axis, axis]), point_ranks(PLANE, [axis, axis]))


def test_the_grid_can_be_traced():
    axes = axes_for(PLANE, (40, 3000))
    with jax.enable_x64(True):
        traced = jax.jit(jaxsps.rank_grid)(PLANE, axes)
    assert np.array_equal(traced, jaxsps.rank_grid(PLANE, axes))


def test_the_summary_equals_reducing_the_map():
    region = jaxsps.sps(jaxsps.fir(U, Y, 3), key=0)
    axes = axes_for(region, (9, 40_000, 12), spread=3)
    inside = jaxsps.rank_grid(region, axes) <= 95
    found = jaxsps.grid_summary(region, axes, onto=["u[t-3]", 0])
    members = [axis[index] for axis, index in zip(axes, np.nonzero(inside))]
    assert found.inside == inside.sum() > 0 and np.array_equal(found.shadow, inside.any(axis=1).T)
    assert np.array_equal([found.lower, found.upper], [np.min(members, 1), np.max(members, 1)])


def test_a_map_file_appears_only_when_complete(tmp_path, monkeypatch):
    axes, path = axes_for(PLANE, (100, 700)), tmp_path / "map.npy"
    expected = jaxsps.rank_grid(PLANE, axes)
    assert np.array_equal(jaxsps.rank_grid(PLANE, axes, out=path), expected)

    def interrupted(table, tiling):
        table[:] = 0
        raise KeyboardInterrupt

    monkeypatch.setattr(grid, "_fill", interrupted)
    with pytest.raises(KeyboardInterrupt):
        jaxsps.rank_grid(PLANE, axes, out=path)
    assert list(tmp_path.iterdir()) == [path] and np.array_equal(np.load(path), expected)


@pytest.mark.parametrize(
    ("axes", "message"),
    [
        ([np.arange(3)], "list of 2 arrays"),
        ([[0, 2, 1], [0]], r"axes\[0\] falls after entry 1"),
        ([[0], [0, np.nan]], r"axes\[1\] holds nan at row 1"),
        ([np.eye(2), [0]], r"shape \(2, 2\)"),
        ([np.arange(3e6)] * 2, "3,000,000 x 3,000,000 points needs 8,381.9 GiB"),
    ],
)
def test_bad_axes_are_named(axes, message):
    with pytest.raises(jaxsps.InputError, match=message):
        jaxsps.rank_grid(PLANE, axes)
