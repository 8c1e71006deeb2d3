import contextlib

import jax
import numpy as np
import pytest

import jaxsps
from jaxsps._backend.devices import on_cpu
from jaxsps._backend.kernels import one_off
from jaxsps._backend.moments import is_tallied
from jaxsps._backend.precision import eager_float64
from jaxsps.models.design import fit_on_host
from jaxsps.perturbations import randomise


@pytest.mark.parametrize(
    ("n", "tested", "own", "m", "block"),
    [
        (900, 6, slice(0, 5), 150, 1),
        (40_003, 3, slice(3, 5), 20, 7),
        (333, 80, slice(0, 78), 23, 1),
        (70_001, 72, slice(72, 144), 3, 3),
    ],
)
@pytest.mark.parametrize("lopsided", [False, True])
def test_each_way_of_summing_gives_the_signed_sums(n, tested, own, m, block, lopsided):
    rng, width = np.random.default_rng(n), max(tested, own.stop) + 1
    table = rng.normal(size=(width, n))
    # Given signs that are nearly all +1 overfill their buckets.
    drawn = np.repeat(rng.choice([-1, 1], (m - 1, n), p=[0.05, 0.95]), block, axis=1)[:, :n]
    given = jaxsps.Signs(drawn, np.arange(m)) if lopsided else None
    source = randomise(None if lopsided else 0, given, m, n, np.array(n), block, False)

    def sums(table, source):
        def window(start, count):
            return jax.lax.dynamic_slice_in_dim(table, start, count, axis=1)

        return source.moments(window, np.arange(tested), np.r_[own, width - 1]), source.table()

    with jax.enable_x64(True):
        found, signs = jax.device_get(jax.jit(sums)(table, source))
    right = np.vstack([table[own], table[-1]]).T
    np.testing.assert_allclose(found, [table[:tested] * row @ right for row in signs], atol=1e-8)


@pytest.mark.parametrize(
    ("n", "d", "m", "block"), [(70_003, 1, 20, 1), (66_000, 6, 131, 3), (65_536, 12, 64, 1)]
)
@pytest.mark.parametrize("in_numpy", [False, True], ids=["tallies", "matrix products"])
def test_the_hosts_threads_give_the_signed_sums(n, d, m, block, in_numpy):
    rng = np.random.default_rng(n)
    x, y = rng.normal(size=(n, d)), rng.normal(size=n)
    model = jaxsps.linear(x, y)
    with eager_float64(), one_off() if in_numpy else contextlib.nullcontext():
        source = randomise(5, None, m, n, np.array(n), block, False)
        design = model.design(source.size)
        assert is_tallied(source, d + 1) == on_cpu()
        window = design.whitened(fit_on_host(design))
        found = source.moments(window, np.arange(d), np.arange(d + 1))
        table, signs = window(0, n), np.vstack([np.ones(n), source.explicit(n).signs])
    np.testing.assert_allclose(found, [table[:d] * row @ table.T for row in signs], atol=1e-9)


def test_a_long_record_has_the_same_region_from_its_key_and_from_its_signs():
    u, y = jaxsps.systems.paper_fir(0, 70_000)
    model = jaxsps.fir(u, y, 3, offset=True)
    tallied = jaxsps.sps(model, key=0)
    plain = jaxsps.sps(model, perturbation=tallied.perturbation)
    thetas = tallied.estimate + np.random.default_rng(0).normal(0, 0.001, (500, 4))
    assert np.array_equal(ranks := jaxsps.rank(tallied, thetas), jaxsps.rank(plain, thetas))
    assert len(set(ranks)) > 50
    np.testing.assert_allclose(jaxsps.intervals(tallied), jaxsps.intervals(plain), atol=1e-12)
