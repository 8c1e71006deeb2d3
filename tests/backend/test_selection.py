import jax
import numpy as np
import pytest

from jaxsps._backend import selection


@pytest.fixture(autouse=True)
def _x64():
    with jax.enable_x64(True):
        yield


@pytest.mark.parametrize("q", [1, 5, 40, 300])
def test_qth_largest_counts_ties_infinities_and_nan(q):
    rng = np.random.default_rng(q)
    kinds = [-np.inf, -1e-300, 0, 1, 3, np.inf, np.nan]
    tied = rng.choice(kinds, (400, 7), p=[0.3, 0.3, 0.2, 0.17, 0.01, 0.01, 0.01])
    values = np.hstack([tied, rng.normal(size=(400, 7))])
    expected = np.sort(np.where(np.isnan(values), np.inf, values), axis=0)[-q]
    assert np.array_equal(selection.qth_largest(values, q), expected)
    assert np.array_equal(jax.jit(selection.qth_largest)(values, q), expected)


@pytest.mark.parametrize("q", [2, 300])
def test_qth_largest_has_the_gradient_of_the_entry_it_picks(q):
    values = np.random.default_rng(q).normal(size=400)
    gradient = jax.grad(lambda values: selection.qth_largest(values, q))(values)
    assert np.array_equal(gradient, values == np.sort(values)[-q])


def test_nan_is_largest_in_a_large_array_too():
    assert (jax.jit(selection.largest)(np.full((32, 512), np.nan)) == np.inf).all()


@pytest.mark.parametrize("highest", [50, 2**12, 2**64])
def test_sorting_order_is_argsort_even_where_the_high_bits_tie(highest):
    keys = np.random.default_rng(0).integers(0, highest, (3, 300), np.uint64)
    assert np.array_equal(jax.vmap(selection.sorting_order)(keys), np.argsort(keys, stable=True))


def test_flags_follow_their_values_and_so_do_gradients():
    rng = np.random.default_rng(0)
    values, flags = np.append(rng.normal(size=50), [np.inf, -np.inf]), rng.random(52) < 0.5
    ends, moved = selection.sort_flagged(values, flags)
    np.testing.assert_allclose(ends, np.sort(values), rtol=3e-16)
    assert np.array_equal(moved, flags[np.argsort(values)])
    gradient = jax.grad(lambda values: selection.sort_flagged(values, flags)[0][7])(values)
    assert np.array_equal(gradient, values == np.sort(values)[7])
