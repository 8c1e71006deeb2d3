"""Each branch for an accelerator, run here, against the CPU's or a plain answer."""

import types

import chex
import jax
import numpy as np
import pytest
from scipy.signal import lfilter

import jaxsps
from jaxsps._backend import devices, filters, selection
from tests.support import near, record

U, Y = record(n=300, a=(1, -0.5))
AXES = [np.linspace(0.5, 1, 70), np.linspace(-0.2, 0.3, 50)]


@pytest.mark.parametrize(
    "poles", [[0.999], [1.0], [0.99, 0.98, -0.5], [0.7 + 0.7j, 0.7 - 0.7j], [3]]
)
def test_doubling_is_the_recursion_and_restarts_with_each_run(poles):
    denominator, lengths = np.poly(poles).real, [1500, 1, 37]
    drives = [np.random.default_rng(n).normal(size=(n, 2)) for n in lengths]
    ages = np.concatenate([np.arange(n) for n in lengths])
    with jax.enable_x64(True):
        found = jax.jit(filters._recurse_by_doubling)(-denominator[1:], np.vstack(drives), ages)
    expected = np.vstack([lfilter([1], denominator, drive, axis=0) for drive in drives])
    # An unstable pole overflows, but spoils neither the rows before that nor the next runs.
    finite = np.abs(expected) < 1e100
    np.testing.assert_allclose(np.asarray(found)[finite], expected[finite], rtol=1e-8, atol=1e-8)
    assert not np.any(np.abs(np.asarray(found)[~finite]) < 1e90)


@pytest.mark.usefixtures("as_if_on_a_gpu")
def test_selections_are_numpys():
    values = np.random.default_rng(0).integers(-3, 4, (40, 9)).astype(np.int8)
    with jax.enable_x64(True):
        top = jax.jit(selection.qth_largest)(np.where(values == 3, np.nan, values), 12)
        sums = selection.running_sums(values[0], values)
        ends = selection.count_and_ends(lambda row, _: row > 1, values)
    assert np.array_equal(top, np.sort(np.where(values == 3, np.inf, values), axis=0)[-12])
    assert np.array_equal(sums, values[0] + np.cumsum(values, axis=0))
    places = [np.flatnonzero(column > 1) for column in values.T]
    assert np.array_equal(ends.T, [[len(x), x[0], x[-1]] for x in places])


def ranks_near(region, count):
    return jaxsps.rank(region, near(jax.device_get(region), count))


def quadric_answers(u, y):
    region = jaxsps.sps(model := jaxsps.fir(u, y, 2), key=0)
    return (
        [ranks_near(region, count) for count in (7, 5000)],
        jaxsps.contains(region, jax.device_put(near(region, 6000).reshape(3, -1, 2))),
        jaxsps.rank_grid(region, AXES),
        jaxsps.grid_summary(region, AXES),
        jaxsps.intervals(region),
        jaxsps.single_intervals(model, key=0),
    )


def wide_answers(u, y):
    region = jaxsps.sps(jaxsps.laguerre(u, y, 6, 0.5), key=0)
    table = jax.device_put(np.random.default_rng(0).normal(size=(300, 80)))
    wide = jaxsps.sps(jaxsps.linear(table, y), key=0, m=20)
    return ranks_near(region, 100), jaxsps.outer_ellipsoid(region).level, ranks_near(wide, 50)


def general_answers(u, y):
    arx, poles = jaxsps.arx(u, y, 2, 1, offset=True), jaxsps.polynomial(u, y, nb=2, nf=1)
    return (
        [ranks_near(jaxsps.sps(arx, key=0, m=20), count) for count in (3, 3000)],
        [ranks_near(method, 9) for method in (jaxsps.dp(arx, key=0), jaxsps.sps(poles, key=0))],
        jaxsps.monte_carlo(lambda key: jaxsps.systems.paper_fir(key, 20)[1], key=0, trials=99),
    )


@pytest.mark.slow
@pytest.mark.parametrize("answers", [quadric_answers, wide_answers, general_answers])
def test_the_accelerators_branches_give_the_cpus_answers(answers, request):
    with jax.enable_x64(True):
        expected = jax.device_get(answers(*jax.device_put((U, Y))))
        request.getfixturevalue("as_if_on_a_gpu")
        found = jax.device_get(answers(*jax.device_put((U, Y))))
    chex.assert_trees_all_close(found, expected, rtol=1e-8, atol=1e-10)


@pytest.mark.usefixtures("as_if_on_a_gpu")
def test_an_accelerator_has_the_same_checks_and_compiles_nothing_for_new_counts(caplog):
    region = jaxsps.sps(jaxsps.fir(U, Y, 2), key=0)
    ranks_near(region, 100)
    with jax.log_compiles():
        ranks_near(region, 777)
    assert not caplog.records
    with jax.enable_x64(True), pytest.raises(jaxsps.InputError, match="real numbers"):
        jaxsps.rank(region, jax.device_put(np.ones((999, 2), complex)))
    with jax.enable_x64(True), pytest.raises(jaxsps.InputError, match="row 5"):
        jaxsps.fir(jax.device_put(U).at[5].set(np.nan), Y, 2)


def test_a_device_without_float64_is_refused(monkeypatch):
    monkeypatch.setattr(devices, "devices", lambda: [types.SimpleNamespace(platform="METAL")])
    with pytest.raises(RuntimeError, match=r"float64.*JAX_PLATFORMS=cpu"):
        jaxsps.fir(U, Y, 2)
