import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import jaxsps
from jaxsps._backend.blas import blas_threads_for
from tests.support import record

U, Y = record()


def widths(y):
    lower, upper = jaxsps.intervals(jaxsps.sps(jaxsps.fir(U, y, 2), key=0))
    return upper - lower


def test_results_are_float64_on_the_host_or_the_device_and_settings_stay():
    off = widths(Y)
    assert isinstance(off, np.ndarray) and off.dtype == np.float64
    assert not jax.config.jax_enable_x64
    with jax.enable_x64(True):
        on, traced = widths(Y), jax.jit(widths)(Y)
        assert isinstance(on, jax.Array) and on.dtype == jnp.float64
        np.testing.assert_allclose([on, traced], [off, off], rtol=1e-10)


@pytest.mark.parametrize(
    "transform", [jax.jit, jax.jacfwd, lambda f: lambda y: jax.vmap(f)(y[None])]
)
def test_tracing_without_x64_says_so_in_one_line(transform):
    with pytest.raises(RuntimeError, match=r"^jaxsps.fir needs float64[^\n]*jax_enable_x64"):
        transform(widths)(jnp.asarray(Y))


def test_concrete_arguments_inside_a_callers_jit_need_no_x64():
    np.testing.assert_allclose(jax.jit(lambda x: x * widths(Y))(2.0), 2 * widths(Y), rtol=1e-6)


@pytest.mark.parametrize("order", [2, 6])
@pytest.mark.slow
def test_gradients_agree_with_differences(order):
    def upper(y):
        return jaxsps.intervals(jaxsps.sps(jaxsps.fir(U, y, order), key=0)).upper[0]

    with jax.enable_x64(True):
        slope = float(jax.grad(upper)(Y) @ U)
        assert slope == pytest.approx(
            float(upper(Y + 1e-6 * U) - upper(Y - 1e-6 * U)) / 2e-6, rel=1e-5
        )


def test_strict_promotion_settings_do_not_break_the_kernels():
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        report = jaxsps.analyze(jaxsps.fir(U, Y, 2), key=0)
        assert jaxsps.contains(report.region, report.estimate)


@pytest.mark.slow
def test_under_jit_a_nan_is_never_inside_empty_or_detected():
    def answers(y):
        region = jaxsps.ud_sps(jaxsps.fir(U, y, 2), key=0, m=20)
        axes = [np.linspace(0, 1, 20), np.linspace(-1, 0, 3)]
        return (
            jaxsps.contains(region, np.array([0.75, -0.3])),
            jaxsps.rank_grid(region, axes),
            jaxsps.intervals(region),
            jaxsps.outer_ellipsoid(region).level,
            jaxsps.detect_undermodelling(region),
        )

    with jax.enable_x64(True):
        inside, grid, (lower, upper), level, found = jax.device_get(
            jax.jit(answers)(np.where(np.arange(100) == 9, np.nan, Y))
        )
    assert not inside and (grid == 20).all() and not found.detected and not found.decided
    assert (lower == -np.inf).all() and (upper == np.inf).all() and level == np.inf
    assert found.p_value == 1


def test_importing_loads_no_heavy_library():
    heavy = {"matplotlib", "pandas", "typer", "optax", "tqdm"}
    code = f"import sys, jaxsps; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_blas_gets_its_threads_back_even_after_an_error():
    def counts():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    model = jaxsps.fir(*record(), 12)
    jaxsps.sps(model, key=0)
    with threadpool_limits(2, "blas"):
        before = counts()
        with blas_threads_for(12):
            assert counts() <= {1}
        with pytest.raises(jaxsps.InputError):
            jaxsps.sps(model)
        assert counts() == before
