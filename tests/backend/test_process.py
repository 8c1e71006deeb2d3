"""The library inside a real process: pickles, forks, memory, disks and versions of JAX."""

import errno
import os
import pickle
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.stats import f as f_law

import jaxsps
from jaxsps._backend import devices, kernels, precision
from jaxsps._backend.jaxprs import equations
from jaxsps._backend.padding import empty_table
from jaxsps.cli import cache
from jaxsps.sets.quadric.dual import maximiser, solve_dual
from jaxsps.sets.quadric.principal import spectrum
from tests.support import near, record

U, Y = record()
FIR = jaxsps.fir(U, Y, 2)


def python(code, **environment):
    """The output of a new process. One that hangs fails the test."""
    command, environment = [sys.executable, "-c", code], {**os.environ, **environment}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.parametrize("x64", [True, False])
def test_pickles_keep_every_bit_whatever_the_settings(x64):
    with jax.enable_x64(x64):
        region = jaxsps.ud_sps(FIR, key=0)
        results = [
            FIR,
            region,
            region.perturbation,
            jaxsps.intervals(region),
            jaxsps.outer_ellipsoid(region),
            jaxsps.detect_undermodelling(region),
            jaxsps.Volume(jnp.asarray(1 / 3), jnp.asarray(0.1)),
            jaxsps.grid_summary(region, [np.linspace(-1, 1, 50)] * 2),
            jaxsps.analyze([FIR], key=0),
        ]
        stored, expected = pickle.dumps(results), precision.to_host(results)
    with jax.enable_x64(not x64):
        loaded = pickle.loads(stored)
        assert jax.tree.structure(loaded) == jax.tree.structure(expected)
        for found, leaf in zip(jax.tree.leaves(loaded), jax.tree.leaves(expected)):
            np.testing.assert_array_equal(found, leaf, strict=True)
        thetas = near(expected[1])
        assert np.array_equal(jaxsps.rank(loaded[1], thetas), jaxsps.rank(expected[1], thetas))


@pytest.mark.slow
def test_a_trial_with_two_independent_lapack_calls_finishes():
    python("""
import jax, jax.numpy as jnp, numpy as np, jaxsps
def trial(key):
    a, b = jax.random.uniform(key, (2000,)).reshape(2, 100, 10)
    return jnp.linalg.lstsq(a, b[:, 0])[0], jnp.linalg.solve(b.T @ b, a[0])
found = jaxsps.monte_carlo(trial, key=0, trials=20_000)
with jax.enable_x64(True):
    last = trial(jax.random.fold_in(jax.random.key(0), 19_999))
    np.testing.assert_allclose([part[-1] for part in found], last, rtol=1e-9)
""")


def test_lapack_in_a_users_functions_never_gets_a_batch():
    def response(theta):
        return jnp.stack([U, U**2], 1) @ jnp.linalg.solve(jnp.eye(2) + jnp.diag(theta**2), theta)

    model = jaxsps.custom(lambda t, y: y - response(t), lambda t, w: w + response(t), Y, [0.1, 0.1])
    regions = [
        jaxsps.sps(model, key=0),
        jaxsps.rank_test(FIR, lambda w, t: jnp.linalg.det(jnp.cov(w[:96].reshape(4, -1))), key=0),
    ]
    for region in regions:
        with jax.enable_x64(True):
            traced = jax.make_jaxpr(jaxsps.rank)(region, near(region, 8))
        calls = [s for s in equations(traced) if s.primitive.name in ("lu", "triangular_solve")]
        assert calls and all(step.invars[0].aval.ndim == 2 for step in calls)


@pytest.mark.parametrize("wrap", [lambda function: function, jax.jit])
def test_a_model_keeps_its_own_copy_of_what_its_functions_close_over(wrap):
    u, gain = empty_table((2**14,))[:100], np.array(1.0)
    u[:] = U
    response = wrap(lambda theta: theta[0] * u * gain)
    model = jaxsps.custom(lambda t, y: y - response(t), lambda t, w: w + response(t), U + Y, [0.0])
    own = jaxsps.rank_test(model, wrap(lambda w, theta: (w @ u) ** 2), key=0)
    regions, thetas = [jaxsps.sps(model, key=0), own], np.linspace(0, 2, 50)[:, None]
    before = [jaxsps.rank(region, thetas) for region in regions]
    u += 3
    gain *= 2
    jax.clear_caches()
    assert np.ptp(before) > 50
    assert np.array_equal([jaxsps.rank(region, thetas) for region in regions], before)


@pytest.mark.parametrize(
    ("own", "limits"),
    [
        ("0::/a/b", {"a/memory.max": "4096", "a/b/memory.max": "max"}),
        ("0::/a/b", {"a/memory.max": "8192", "a/b/memory.max": "4096"}),
        ("5:cpu:/x\n4:memory:/a", {"memory/a/memory.limit_in_bytes": "4096"}),
        ("4:memory:/docker/unseen", {"memory/memory.limit_in_bytes": "4096"}),
    ],
)
def test_the_least_limit_of_any_enclosing_cgroup_counts(own, limits, tmp_path, monkeypatch):
    for name, text in {"own": own, **limits}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(devices, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(devices, "_GROUPS", tmp_path)
    assert devices.host_memory.__wrapped__() == 4096


@pytest.mark.parametrize(
    ("job", "limit", "name"),
    [
        (lambda: jaxsps.analyze(FIR, key=0), 100_000, "An analysis"),
        (lambda: jaxsps.analyze(FIR, key=0, m=10**6), 10**8, "A region"),
        (lambda: jaxsps.prefilter(FIR), 20_000, "Weighting"),
        (lambda: jaxsps.select_order(U, Y, max_order=3, key=0), 100_000, "An analysis"),
        (lambda: jaxsps.select_delay(U, Y, key=0), 100_000, "A scan"),
        (lambda: jaxsps.f_ellipsoid(FIR), 5000, "An F ellipsoid"),
        (lambda: jaxsps.iv_sps(jaxsps.arx(U, Y, 1, 1), key=0), 20_000, "Making instruments"),
    ],
)
def test_what_cannot_fit_is_refused_before_it_starts(job, limit, name, monkeypatch):
    monkeypatch.setattr(devices, "host_memory", lambda: limit)
    monkeypatch.setattr(devices, "_ALWAYS_FITS", 0)
    with pytest.raises(jaxsps.InputError, match=f"{name} .* GiB of memory"):
        job()


def failing(number):
    def fail(*_):
        raise OSError(number, os.strerror(number))

    return fail


def test_a_full_disk_is_an_error_that_loses_nothing(tmp_path, monkeypatch):
    region, axes, path = jaxsps.sps(FIR, key=0), [np.linspace(-1, 1, 99)] * 2, tmp_path / "map.npy"
    # Where space cannot be claimed in one call, it is written.
    monkeypatch.setattr(os, "posix_fallocate", failing(errno.EOPNOTSUPP), raising=False)
    assert np.array_equal(jaxsps.rank_grid(region, axes, out=path), jaxsps.rank_grid(region, axes))
    before = path.read_bytes()
    monkeypatch.setattr(os, "posix_fallocate", failing(errno.ENOSPC))
    with pytest.raises(jaxsps.InputError, match="No space left"):
        jaxsps.rank_grid(region, [axis[:50] for axis in axes], out=path)
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == before


@pytest.mark.skipif(sys.platform != "linux", reason="needs a safe fork")
def test_a_fork_works_before_jax_starts_and_is_an_error_after():
    done = python("""
import multiprocessing, numpy as np, jaxsps
def work():
    return jaxsps.sps(jaxsps.linear(np.ones(30), np.arange(30.0)), key=0).estimate.round(3)
for _ in range(2):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        try:
            print(pool.apply(work))
        except RuntimeError as error:
            print(error)
    work()
""")
    first, second = done.stdout.splitlines()
    assert first == "[14.5]" and "spawn" in second


@pytest.mark.slow
def test_a_corrupt_cache_entry_is_replaced(tmp_path):
    code = """
import jax
from jaxsps.cli.cache import use_compilation_cache
use_compilation_cache()
print(jax.jit(lambda x: x + 1)(1))
"""
    python(code, JAXSPS_CACHE=str(tmp_path))
    (entry,) = cache._entries(tmp_path)
    entry.write_bytes(b"corrupt")
    done = python(code, JAXSPS_CACHE=str(tmp_path))
    assert done.stdout == "2\n" and "cache" not in done.stderr and entry.stat().st_size > 100


def test_the_cache_keeps_the_newest_entries_and_all_other_files(tmp_path, monkeypatch):
    names = ["my-cache", *(f"jit_f-{age:064x}-cache" for age in range(4))]
    for time, name in enumerate(names):
        (tmp_path / name).write_bytes(bytes(100))
        os.utime(tmp_path / name, (time, time))
    monkeypatch.setattr(cache, "_MOST_BYTES", 250)
    cache._trim(tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {names[0], *names[-2:]}


@pytest.mark.parametrize(("method", "order"), [(jaxsps.sps, 2), (jaxsps.ud_sps, 8)])
@pytest.mark.slow
def test_the_outer_ellipsoid_has_the_gradient_of_finite_differences(method, order):
    @jax.jit
    def size(data):
        outer = jaxsps.outer_ellipsoid(method(jaxsps.fir(*data, order), key=0))
        return jnp.log(outer.level) + jnp.log(outer.volume())

    data, move = np.stack([U, Y]), np.random.default_rng(1).normal(size=(2, 100))
    with jax.enable_x64(True):
        slope = float(jnp.sum(jax.jit(jax.grad(size))(data) * move))
        difference = float(size(data + 1e-6 * move) - size(data - 1e-6 * move)) / 2e-6
    assert slope == pytest.approx(difference, rel=1e-5)


@pytest.mark.parametrize("slope", [[0.3, 0.2], [0, 0.2], [0, 0]])
def test_the_maximiser_attains_the_dual_value_on_the_boundary(slope):
    form = np.diag([0.5, 2, -1])
    form[-1, :-1] = form[:-1, -1] = slope
    with jax.enable_x64(True):
        sets = spectrum(jnp.asarray(form[None]), jnp.zeros(2))
        solution = solve_dual(sets, 50, 1e-12)
        point = np.append(maximiser(sets, solution), 1)
    assert point @ point - 1 == pytest.approx(np.asarray(solution.upper)[0])
    assert point @ form @ point == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize(
    "search",
    [jaxsps.volume, jaxsps.attained_intervals, lambda region: jaxsps.sample(region, 2, key=0)],
)
def test_a_search_says_that_it_has_no_gradient(search):
    def first(y):
        return search(jaxsps.sps(jaxsps.fir(U, y, 2), key=0))[0].sum()

    with jax.enable_x64(True), pytest.raises(jaxsps.InputError, match="has no gradient"):
        jax.make_jaxpr(jax.grad(jax.jit(first)))(Y)


def test_the_f_quantile_counts_the_tested_rows():
    model = jaxsps.polynomial(*record(n=60, b=(0, 1), a=(1, -0.7)), nb=1, nf=1, delay=12)
    n, errors = len(model.tangent().rows), np.asarray(model.noise(model.estimate))
    expected = 2 * f_law.ppf(0.95, 2, n - 2) * (errors @ errors) / (n - 2) / n
    level = jaxsps.f_ellipsoid(model).level
    # The variance is that of the tangent's fit, which is a shade lower.
    assert n < 50 and level == pytest.approx(expected, rel=2e-3)
    with jax.enable_x64(True):
        assert float(jax.jit(jaxsps.f_ellipsoid)(model).level) == pytest.approx(level)


def test_an_option_that_xla_refuses_is_left_out(monkeypatch):
    options = {"xla_cpu_long_gone": True, "xla_cpu_gone_too": 1}
    monkeypatch.setattr(kernels, "compiler_options", lambda _: options)
    monkeypatch.setattr(kernels, "_REFUSED_OPTIONS", set())
    assert kernels.Compiled(lambda x: x + 1)(1) == 2
    with pytest.raises(ZeroDivisionError):
        kernels.Compiled(lambda x: 1 / 0)(1)
