"""Every public function, cold, warm and under `jit`, on a small record and on a large one."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.signal import lfilter

import jaxsps
from benchmarks.harness import header, row, seconds, timed

_SECONDS_EACH = 0.2

# A job's name, its function, and the argument that `jit` traces: None if it runs on the host.
Job = tuple[str, Callable[[Any], Any], Any]


def _record(n: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(n)
    u = rng.standard_normal(n)
    return u, lfilter([0, 1, 0.5], [1, -0.3], u) + 0.3 * rng.laplace(size=n)


def _models(u: np.ndarray, y: np.ndarray, d: int) -> list[Job]:
    x = jaxsps.fir(u, y, d, at_rest=True).regressors

    def own(y: Any) -> Any:
        return jaxsps.custom(
            lambda t, y: y - jnp.tanh(x) @ t, lambda t, w: jnp.tanh(x) @ t + w, y, np.zeros(d)
        )

    return [
        ("linear", lambda y: jaxsps.linear(x, y), y),
        ("fir", lambda y: jaxsps.fir(u, y, d), y),
        ("arx", lambda y: jaxsps.arx(u, y, 1, d - 1), y),
        ("laguerre", lambda y: jaxsps.laguerre(u, y, d, 0.3), y),
        ("kautz", lambda y: jaxsps.kautz(u, y, d, 0.3 + 0.1j), y),
        ("polynomial", lambda y: jaxsps.polynomial(u, y, nb=d - 1, nf=1), y),
        ("process", lambda y: jaxsps.process(u, y, at_rest=True), y),
        ("custom", own, y),
    ]


def _methods(fir: jaxsps.Model, arx: jaxsps.Model) -> list[Job]:
    lags: dict[str, Any] = {"noise_lags": 1, "input_lags": len(fir.names) - 1, "key": 0}
    return [
        ("sps", lambda m: jaxsps.sps(m, key=0), fir),
        ("sps, ARX", lambda m: jaxsps.sps(m, key=0), arx),
        ("ud_sps", lambda m: jaxsps.ud_sps(m, key=0), fir),
        ("iv_sps", lambda m: jaxsps.iv_sps(m, key=0), arx),
        ("dp", lambda m: jaxsps.dp(m, key=0), fir),
        ("dp, ARX", lambda m: jaxsps.dp(m, key=0), arx),
        ("spcr", lambda m: jaxsps.spcr(m, **lags), arx),
        ("lscr", lambda m: jaxsps.lscr(m, **lags), arx),
        ("rank_test", lambda m: jaxsps.rank_test(m, lambda w, _: w.sum(), key=0), fir),
        ("single_intervals", lambda m: jaxsps.single_intervals(m, key=0), fir),
        ("extra_p_value", lambda m: jaxsps.extra_p_value(m, key=0), fir),
        ("sps, redrawn", lambda m: jaxsps.sps(m, key=0, redraw="levels"), fir),
        ("f_ellipsoid", jaxsps.f_ellipsoid, fir),
    ]


def _answers(fir: jaxsps.Model, arx: jaxsps.Model, u: np.ndarray) -> list[Job]:
    region, general = jaxsps.sps(fir, key=0), jaxsps.sps(arx, key=0)
    lower, upper = jaxsps.intervals(region)
    axes = [*np.linspace(lower[:2], upper[:2], 256).T, *region.estimate[2:]]
    thetas, omega = np.linspace(lower, upper, 10_000), np.linspace(0, 3, 100)
    return [
        ("rank, 10,000 candidates", lambda r: jaxsps.rank(r, thetas), region),
        ("contains", lambda r: jaxsps.contains(r, thetas), region),
        ("p_value", lambda r: jaxsps.p_value(r, thetas), region),
        ("rank, ARX, 1 candidate", lambda r: jaxsps.rank(r, r.estimate), general),
        ("rank_grid, 256 × 256", lambda r: jaxsps.rank_grid(r, axes), region),
        ("grid_summary", lambda _: jaxsps.grid_summary(region, axes), None),
        (
            "inclusion_share, 8 keys",
            lambda m: jaxsps.inclusion_share(m, axes, key=0, realisations=8),
            fir,
        ),
        ("ellipsoids", jaxsps.ellipsoids, region),
        ("outer_ellipsoid", jaxsps.outer_ellipsoid, region),
        ("Ellipsoid.volume", jaxsps.Ellipsoid.volume, jaxsps.ellipsoids(region)),
        ("intervals", jaxsps.intervals, region),
        ("attained_intervals", jaxsps.attained_intervals, region),
        ("detect_undermodelling", jaxsps.detect_undermodelling, jaxsps.ud_sps(fir, key=0)),
        ("boundary", jaxsps.boundary, region),
        ("sample, 1000 points", lambda r: jaxsps.sample(r, 1000, key=0), region),
        ("volume", jaxsps.volume, region),
        ("project", lambda r: jaxsps.project(r, [0, 1]), region),
        ("response_band, step", lambda r: jaxsps.response_band(r, fir, "step", range(50)), region),
        ("response_band, phase", lambda r: jaxsps.response_band(r, fir, "phase", omega), region),
        ("prediction_band", lambda r: jaxsps.prediction_band(r, fir, u), region),
        ("static_gain", lambda r: jaxsps.static_gain(r, fir), region),
    ]


def _jobs(n: int, d: int) -> list[Job]:
    u, y = _record(n)
    fir, arx = jaxsps.fir(u, y, d), jaxsps.arx(u, y, 1, d - 1)
    report = jaxsps.analyze(fir, key=0)
    return [
        *_models(u, y, d),
        *_methods(fir, arx),
        *_answers(fir, arx, u),
        ("prefilter", lambda _: jaxsps.prefilter(fir), None),
        ("analyze", lambda _: jaxsps.analyze(fir, key=0), None),
        ("analyze, ARX", lambda _: jaxsps.analyze(arx, key=0), None),
        ("identify", lambda _: jaxsps.identify(u, y, key=0), None),
        ("validate", lambda _: jaxsps.validate(report, u, y), None),
        ("margins", lambda _: jaxsps.margins(report, ([0.1], [1, -1])), None),
        ("detect_change", lambda _: jaxsps.detect_change(fir, fir, key=0), None),
        ("select_order", lambda _: jaxsps.select_order(u, y, max_order=d, key=0), None),
        ("select_delay", lambda _: jaxsps.select_delay(u, y, key=0), None),
    ]


def _times(function: Callable[[Any], Any], argument: Any) -> list[str]:
    jax.clear_caches()
    cold, warm, _ = timed(lambda: function(argument), _SECONDS_EACH)
    if argument is None:
        return [seconds(cold), seconds(warm), ""]
    with jax.enable_x64(True):
        compiled, placed = jax.jit(function), jax.device_put(argument)
        traced = timed(lambda: compiled(placed), _SECONDS_EACH)[1]
    return [seconds(cold), seconds(warm), seconds(traced)]


def functions() -> None:
    """With n = 200 and d = 3, and with n = 50,000 and d = 20."""
    header("Function", "Small: cold", "warm", "`jit`", "Large: cold", "warm", "`jit`")
    for (name, *small), (_, *large) in zip(_jobs(200, 3), _jobs(50_000, 20)):
        row(name, *_times(*small), *_times(*large))
