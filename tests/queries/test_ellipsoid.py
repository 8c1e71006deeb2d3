import jax
import numpy as np
import pytest

import jaxsps
from tests.support import near, record, step_test

RNG = np.random.default_rng(0)
ROOT = RNG.normal(size=(3, 3)) * [1e-6, 1, 1e6]
MATRIX, CENTER = ROOT.T @ ROOT, np.array([1e6, -2, 3e-6])
SOLID = jaxsps.Ellipsoid(CENTER, MATRIX, 2.0)
INVERSE = np.linalg.inv(ROOT) @ np.linalg.inv(ROOT).T


def test_closed_forms():
    half = np.sqrt(2 * np.diag(INVERSE))
    np.testing.assert_allclose(SOLID.bounding_box(), [CENTER - half, CENTER + half], rtol=1e-9)
    assert SOLID.volume() == pytest.approx(4 / 3 * np.pi * 2**1.5 / abs(np.linalg.det(ROOT)))
    c = np.array([1e-6, 2, -1e6])
    assert SOLID.support(c) == pytest.approx(c @ CENTER + np.sqrt(2 * c @ INVERSE @ c))
    shadow = SOLID.project([2, 0])
    np.testing.assert_allclose(
        shadow.matrix, np.linalg.inv(INVERSE[np.ix_([2, 0], [2, 0])]), rtol=1e-9
    )
    assert shadow.center.tolist() == [3e-6, 1e6] and shadow.level == 2


def test_empty_and_unbounded_sets_are_ordinary_and_vmap():
    matrices = np.array([np.eye(2), np.eye(2), np.diag([4.0, 0]), np.diag([1.0, -1]), np.eye(2)])
    batch = jaxsps.Ellipsoid(np.zeros((5, 2)), matrices, np.array([1, -1, 1, -1, np.inf]))

    def facts(one):
        return (
            one.is_empty(),
            one.is_bounded(),
            one.volume(),
            one.bounding_box()[1],
            one.contains([0.1, 9.0]),
        )

    with jax.enable_x64(True):
        traced = jax.device_get(jax.jit(jax.vmap(facts))(batch))
    inf = np.inf
    for empty, bounded, volume, upper, holds in (facts(batch), traced):
        assert empty.tolist() == [0, 1, 0, 0, 0] and bounded.tolist() == [1, 1, 0, 0, 0]
        np.testing.assert_allclose(volume, [np.pi, 0, inf, inf, inf])
        np.testing.assert_allclose(
            upper, [[1, 1], [-inf, -inf], [0.5, inf], [inf, inf], [inf, inf]]
        )
        assert holds.tolist() == [0, 0, 1, 1, 1]
    np.testing.assert_allclose(batch[2].project([0]).bounding_box(), [[-0.5], [0.5]])
    assert not batch[2].project([1]).is_bounded()


U, Y = record()


@pytest.mark.parametrize(
    "make",
    [
        lambda: jaxsps.ud_sps(jaxsps.fir(U, Y, 2), key=0),
        lambda: jaxsps.sps(jaxsps.fir(*step_test(), 5), key=0),
        lambda: jaxsps.iv_sps(jaxsps.linear(U, Y, instruments=U[::-1]), key=0),
    ],
    ids=["some empty", "cylinders", "indefinite"],
)
def test_the_rank_counts_the_blocks_that_hold_a_point(make):
    region = make()
    thetas = near(region, 500)
    assert np.array_equal(
        100 - jaxsps.ellipsoids(region).contains(thetas).sum(axis=0), jaxsps.rank(region, thetas)
    )
