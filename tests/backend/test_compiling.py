"""What is not compiled in, and that padding changes no answer."""

import gc

import chex
import jax
import jax.extend.backend
import numpy as np
import pytest

import jaxsps
from jaxsps._backend import kernels
from jaxsps._backend.precision import eager_float64
from tests.support import near, record

U, Y = record(n=250, a=(1, -0.5))
LAGS = {"noise_lags": 1, "input_lags": 2}


@pytest.fixture
def compiled(caplog):
    """The names of the programs that a function compiles."""

    def run(function):
        caplog.clear()
        with jax.log_compiles():
            function()
        return [r.message.split()[1] for r in caplog.records if r.message.startswith("Compiling")]

    return run


@pytest.mark.slow
def test_lengths_names_levels_gaps_and_poles_compile_nothing(compiled):
    def work(n, name, confidence, gap, pole):
        u, y = {name: U[:n]}, np.where(np.arange(n) == gap, np.nan, Y[:n])
        options = {"key": n, "confidence": confidence}
        for model in (
            jaxsps.arx(u, y, 1, 1, gaps="drop"),
            jaxsps.laguerre(u, y, 2, pole, at_rest=True, gaps="drop"),
        ):
            jaxsps.analyze(model, **options)
            region = jaxsps.iv_sps(model, **options)
            jaxsps.outer_ellipsoid(region), jaxsps.contains(region, [0, 0])
            jaxsps.response_band(region, model, "phase", [1.0])

    work(150, "a", 0.95, 20, 0.3)
    assert not compiled(lambda: [work(250, "b", 0.9, 77, 0.5), work(201, "c", 0.8, -1, 0.1)])


def test_the_number_of_programs_is_bounded(monkeypatch):
    monkeypatch.setattr(kernels, "_MOST_PROGRAMS", 4)
    monkeypatch.setattr(kernels, "_IN_USE", type(kernels._IN_USE)())
    double, backend = kernels.kernel()(lambda x: 2 * x), jax.extend.backend.get_backend()
    gc.collect()
    before = len(backend.live_executables())
    with eager_float64():
        assert [len(double(np.ones(n))) for n in range(1, 14)] == list(range(1, 14))
    gc.collect()
    assert len(backend.live_executables()) <= before + 4


@pytest.mark.parametrize(
    ("build", "method"),
    [
        (lambda **n: jaxsps.fir(U, Y, 2, offset=True, **n), jaxsps.ud_sps),
        (lambda **n: jaxsps.arx(U, Y, 1, 1, **n), jaxsps.iv_sps),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [
                (lambda **n: jaxsps.fir(U, Y, 2, offset=True, **n), jaxsps.dp),
                (lambda **n: jaxsps.arx(U, Y, 1, 1, offset=True, **n), jaxsps.dp),
                (lambda **n: jaxsps.arx(U, Y, 2, 1, offset=True, **n), jaxsps.sps),
                (
                    lambda **n: jaxsps.arx(U, Y, 1, 1, **n),
                    lambda m, key: jaxsps.spcr(m, key=key, **LAGS),
                ),
                (lambda **n: jaxsps.polynomial(U, Y, nb=1, nf=1, at_rest=True, **n), jaxsps.sps),
            ]
        ),
    ],
)
@pytest.mark.slow
def test_a_traced_length_is_one_program_with_each_lengths_ranks(build, method):
    lengths, regions = np.array([70, 101]), [method(build(length=n), key=0) for n in (70, 101)]
    thetas = np.stack([near(region, 16) for region in regions])
    chex.clear_trace_counter()

    @chex.assert_max_traces(n=1)
    def ranks(length, thetas):
        return jaxsps.rank(method(build(length=length), key=0), thetas)

    with jax.enable_x64(True):
        swept = np.asarray(jax.jit(jax.vmap(ranks))(lengths, thetas))
    assert np.array_equal(swept, list(map(jaxsps.rank, regions, thetas))) and swept.std() > 3


def test_a_length_is_the_first_samples():
    assert np.array_equal(
        jaxsps.fir(U, Y, 2, length=50).regressors, jaxsps.fir(U[:50], Y[:50], 2).regressors
    )
    with pytest.raises(jaxsps.InputError, match="past the record's 250"):
        jaxsps.fir(U, Y, 2, length=251)


class TestVariants(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True, with_device=True)
    def test_padding_and_placement_change_no_interval(self):
        def ends(y):
            region = jaxsps.sps(jaxsps.fir(U, y, 2), key=0)
            return jaxsps.intervals(region), jaxsps.outer_ellipsoid(region).level

        expected = ends(Y)
        with jax.enable_x64(True):
            found = self.variant(ends)(Y)
            chex.assert_trees_all_close(jax.device_get(found), expected, rtol=1e-9)
        assert found[0].certified


@pytest.mark.parametrize(
    "model",
    [
        jaxsps.fir(U, Y, 6, offset=True),
        jaxsps.arx(U, Y, 1, 2),
        jaxsps.fir(1.0 * (np.arange(len(Y)) > 30), Y, 2, offset=True),
        jaxsps.fir(U, 2 * np.roll(U, 1), 2),
        jaxsps.fir(U[:8], Y[:8], 2),
    ],
    ids=["plain", "instruments", "unbounded", "exact fit", "ties"],
)
def test_small_kernels_give_the_same_answers_in_numpy(model):
    method = jaxsps.iv_sps if model.past_outputs else jaxsps.sps

    def answers():
        region = method(model, key=3)
        gain = jaxsps.static_gain(region, model)
        return region, np.append(jaxsps.intervals(region), [gain.lower, gain.upper])

    (region, ends), scoped = answers(), kernels.one_off()(answers)
    plain, plain_ends = scoped()
    np.testing.assert_allclose(plain_ends, ends, rtol=1e-8, atol=1e-10)
    thetas = region.estimate + np.random.default_rng(0).normal(0, 0.05, (300, len(model.names)))
    assert np.array_equal(jaxsps.rank(plain, thetas), jaxsps.rank(region, thetas))


def test_a_small_report_compiles_nothing(compiled):
    jax.clear_caches()
    models = jaxsps.fir(U, Y, 13), jaxsps.arx(U[:90], Y[:90], 2, 5)
    assert not compiled(lambda: [jaxsps.analyze(model, key=0) for model in models])
