"""Each job through the public functions, beside its baselines."""

import importlib
from typing import Any

import jax
import numpy as np

import jaxsps
from benchmarks.baselines import answers, general, quadric
from benchmarks.harness import Baseline, best_of_three, compare
from benchmarks.regions import weak_output_error

M, Q = 100, 5


def regression(n: int, d: int) -> tuple[np.ndarray, np.ndarray]:
    """Random columns, and Laplace noise."""
    rng = np.random.default_rng(n + d)
    x = rng.standard_normal((n, d))
    return x, x @ rng.standard_normal(d) + rng.laplace(size=n)


def around(region: jaxsps.Region, count: int) -> np.ndarray:
    """Candidates around a region's edge, where no shortcut could settle them."""
    z = np.random.default_rng(1).standard_normal((count, len(region.names)))
    return np.asarray(region.estimate) + 1.3 * z @ np.asarray(region.test.unwhiten).T


def _nearly_equal(ours: Any, theirs: Any) -> bool:
    theirs = np.ravel(theirs)
    return np.mean(np.asarray(ours).ravel()[: len(theirs)] != theirs) < 1e-3


def _setting(n: int, d: int) -> tuple[jaxsps.Region, quadric.Forms, tuple]:
    x, y = regression(n, d)
    region = jaxsps.sps(jaxsps.linear(x, y), key=0)
    signs = np.asarray(region.perturbation.signs)
    return region, quadric.make_forms(x, y, signs), (x, y, signs)


def _tuned(
    forms: quadric.Forms, thetas: np.ndarray, target: float, scale: float = 1
) -> list[Baseline]:
    """NumPy at the chunk size that suits it best here."""
    few = thetas[: 2**15]
    chunk = min(
        (256, 512, 1024, 2048, 4096),
        key=lambda size: best_of_three(lambda: quadric.tuned_ranks(forms, few, size)),
    )
    return [
        Baseline("tuned NumPy", lambda: quadric.tuned_ranks(forms, thetas, chunk), target, scale)
    ]


def _numba(name: str, forms: quadric.Forms, *candidates: np.ndarray) -> np.ndarray:
    kernel = getattr(importlib.import_module("benchmarks.baselines.compiled"), name)
    return kernel(quadric.coefficients(forms), forms.factor, forms.estimate, *candidates)


def grid() -> None:
    """A 4096 × 4096 map."""
    region, forms, _ = _setting(50, 2)
    lower, upper = map(np.asarray, jaxsps.intervals(region))
    axes = [np.linspace(a - (b - a) / 4, b + (b - a) / 4, 4096) for a, b in zip(lower, upper)]
    points = np.stack(np.meshgrid(axes[0][:1024], axes[1], indexing="ij"), -1).reshape(-1, 2)
    compare(
        "4096 × 4096 grid",
        lambda: jaxsps.rank_grid(region, axes),
        *_tuned(forms, points, 20, scale=4),
        Baseline("Numba, d = 2", lambda: _numba("grid_ranks", forms, *axes), 4),
        agree=_nearly_equal,
    )


def general_grids() -> None:
    """Grids of general regions, beside the same points through `rank`."""
    arx = jaxsps.sps(jaxsps.arx(*jaxsps.systems.bilinear(0, 100), 1, 1, delay=0), key=0)
    _general_grid("output-error grid, 512 × 512", weak_output_error(0), 512, 30)
    _general_grid("ARX grid, 200 × 200", arx, 200, None)


def _general_grid(name: str, region: jaxsps.Region, points: int, target: float | None) -> None:
    axes = [np.linspace(-0.99, 0.99, points)] * 2
    thetas = np.stack(np.meshgrid(*axes, indexing="ij"), -1)
    baseline = Baseline("`rank`", lambda: jaxsps.rank(region, thetas), target)
    compare(name, lambda: jaxsps.rank_grid(region, axes), baseline, agree=np.array_equal)


def scattered() -> None:
    """Ranks of candidates that lie on no grid."""
    for n, d, count, target in [(50, 2, 2**22, 2), (200, 8, 2**20, 1.5), (400, 32, 2**17, 1.5)]:
        _scattered(n, d, count, target)


def _scattered(n: int, d: int, count: int, target: float) -> None:
    region, forms, data = _setting(n, d)
    thetas = around(region, count)
    baselines = _tuned(forms, thetas, target)
    if d == 2:
        baselines += [
            Baseline(
                "literal NumPy",
                lambda: quadric.literal_ranks(*data, thetas[:1024]),
                None,
                count / 1024,
            ),
            Baseline("Numba, d = 2", lambda: _numba("scattered_ranks", forms, thetas), 1),
        ]
    compare(
        f"{count:,} candidates, d = {d}",
        lambda: jaxsps.rank(region, thetas),
        *baselines,
        agree=_nearly_equal,
    )
    if d <= 8:
        compare(
            f"the same, `contains`, d = {d}",
            lambda: jaxsps.contains(region, thetas),
            baselines[-1]._replace(target=2 if d == 2 else 4),
            agree=lambda ours, theirs: _nearly_equal(ours, theirs <= M - Q),
        )


def outer() -> None:
    """From the data to the outer ellipsoid."""
    for n, d, target in [
        (50, 2, 5),
        (1000, 20, 2),
        (100_000, 10, 5),
        (10_000, 100, 2),
        (4000, 200, 2),
    ]:
        _outer(n, d, target)


def _outer(n: int, d: int, target: float) -> None:
    _, _, (x, y, signs) = _setting(n, d)

    def ours(x: Any, y: Any, key: Any) -> Any:
        return jaxsps.outer_ellipsoid(jaxsps.sps(jaxsps.linear(x, y), key=key)).level

    def agree(found: Any, expected: float) -> bool:
        return abs(found / expected - 1) < 1e-5

    def level(solve: Any, pairwise: bool) -> float:
        quadric.draw_signs(M, n)  # Paid for, but the answer is compared on jaxsps's own signs.
        return solve(quadric.make_forms(x, y, signs, pairwise), Q) / n

    baselines = [
        Baseline("NumPy, SciPy root finding", lambda: level(quadric.level_by_roots, False), target),
        Baseline("NumPy, all blocks at once", lambda: level(quadric.level_by_newton, d <= 20), 2),
        *[Baseline("CVXPY", lambda: level(quadric.level_by_sdp, True), 200)] * (d == 2),
    ]
    compare(
        f"data to outer ellipsoid, n = {n:,}, d = {d}",
        lambda: ours(x, y, 0),
        *baselines,
        agree=agree,
    )
    if d == 2:
        with jax.enable_x64(True):
            compiled = jax.jit(ours)
            compare("the same under `jit`", lambda: compiled(x, y, 0), baselines[1], agree=agree)


def single() -> None:
    """From the data to single intervals."""
    for n, d in [(100_000, 10), (10_000, 100)]:
        _single(n, d)


def _single(n: int, d: int) -> None:
    x, y = regression(n, d)
    signs = np.asarray(jaxsps.sps(jaxsps.linear(x, y), key=0, m=200).perturbation.signs)

    def theirs() -> np.ndarray:
        quadric.draw_signs(200, n)  # Paid for, but the answer is compared on jaxsps's own signs.
        return answers.half_sample_intervals(x, y, signs, 5)

    compare(
        f"data to single intervals, n = {n:,}, d = {d}",
        lambda: np.array(jaxsps.single_intervals(jaxsps.linear(x, y), key=0)),
        Baseline("batched NumPy", theirs, 2),
        agree=np.allclose,
    )


def redraw() -> None:
    """From the data to the intervals of a region whose input is redrawn."""
    n, d = 100_000, 10
    u, noise = np.asarray(jaxsps.random_input(0, n)), np.random.default_rng(0).normal(size=n)
    y = (
        np.convolve(u, np.append(0, 0.8 ** np.arange(d)))[:n]
        + noise
        + 0.01 * np.cumsum(noise[::-1])
    )

    def ours() -> np.ndarray:
        return np.array(jaxsps.intervals(jaxsps.sps(jaxsps.fir(u, y, d), key=0, redraw="switches")))

    # Their redraws differ, so the widths agree only roughly.
    compare(
        f"redrawn input to intervals, n = {n:,}, d = {d}",
        ours,
        Baseline("batched NumPy", lambda: answers.redrawn_intervals(u, y, d, M, Q), 2),
        agree=lambda ours, theirs: np.allclose(
            np.ptp(ours, 0), np.ptp(theirs, 0), rtol=0.2, atol=0
        ),
    )


def methods() -> None:
    """The general methods on the overview's bilinear example, n = 100."""
    u, y = map(np.asarray, jaxsps.systems.bilinear(0, 100))
    model = jaxsps.arx(u, y, 1, 1, delay=0, at_rest=True)
    lags: dict[str, Any] = {"noise_lags": 2, "input_lags": 2, "key": 0}

    def race(
        name: str,
        region: jaxsps.Region,
        count: int,
        target: float,
        theirs: Any,
        chunk: int,
        ask: Any = jaxsps.rank,
    ) -> None:
        thetas, drawn = around(region, count), np.asarray(jax.tree.leaves(region.perturbation)[0])
        table = np.vstack([np.arange(100) if name.startswith("DP") else np.ones(100), drawn])
        few = np.split(thetas[: 32 * chunk], 32)
        baseline = Baseline(
            "batched NumPy",
            lambda: np.concatenate([theirs(table, part) for part in few]),
            target,
            count / (32 * chunk),
        )
        compare(
            f"{name}, {count:,} candidates",
            lambda: ask(region, thetas),
            baseline,
            agree=_nearly_equal,
        )

    race(
        "SPCR",
        jaxsps.spcr(model, **lags),
        2**17,
        100,
        lambda s, t: general.spcr_ranks(u, y, s, t),
        4,
    )
    race(
        "SPS for ARX",
        jaxsps.sps(model, key=0),
        2**15,
        10,
        lambda s, t: general.rebuilt_ranks(u, y, s, t, False),
        64,
    )
    race(
        "DP for ARX",
        jaxsps.dp(model, key=0),
        2**15,
        10,
        lambda s, t: general.rebuilt_ranks(u, y, s, t, True),
        64,
    )
    lscr = jaxsps.lscr(model, confidence=0.92, **lags)
    race(
        "LSCR",
        lscr,
        2**17,
        2,
        lambda s, t: general.lscr_inside(u, y, s, t, lscr.q),
        128,
        jaxsps.contains,
    )


def responses() -> None:
    """A frequency band, and an order scan."""
    rng = np.random.default_rng(0)
    u = rng.standard_normal(5000)
    y = np.convolve(u, np.append(0, 0.8 ** np.arange(20)))[:5000] + 0.3 * rng.laplace(size=5000)
    model, omega = jaxsps.fir(u, y, 50), np.linspace(0.01, 3, 200)
    region = jaxsps.sps(model, key=0)
    signs = np.asarray(region.perturbation.signs)
    forms = quadric.make_forms(np.asarray(model.regressors), np.asarray(model.outputs), signs)
    compare(
        "200-frequency band, FIR(50)",
        lambda: jaxsps.response_band(region, model, "magnitude", omega).upper,
        Baseline("batched NumPy", lambda: answers.magnitude_band(forms, omega, Q)[1], 2),
        agree=np.allclose,
    )
    compare(
        "order scan to 50, n = 5000",
        lambda: jaxsps.select_order(u, y, max_order=50, key=0, noise="independent").p_values,
        Baseline("batched NumPy", lambda: answers.order_p_values(u, y, 50, signs), 2),
        agree=lambda ours, theirs: np.allclose(ours, theirs, atol=0.03),
    )


def experiments() -> None:
    """The paper's coverage experiment, with its own m and with the default one."""
    for m in (10, 100):
        _experiments(m)


def _experiments(m: int, trials: int = 100_000) -> None:
    def trial(key: jax.Array) -> jax.Array:
        model = jaxsps.fir(*jaxsps.systems.paper_fir(key, 50), 2, at_rest=True)
        return jaxsps.contains(
            jaxsps.sps(model, key=key, confidence=0.8, m=m), jaxsps.systems.PAPER_FIR_THETA
        )

    compare(
        f"{trials:,} coverage experiments, m = {m}",
        lambda: jaxsps.monte_carlo(trial, key=0, trials=trials, progress=False).mean(),
        Baseline(
            "batched NumPy", lambda: answers.paper_coverage(trials, m, m // 5, 10_000 // m), 2
        ),
        agree=lambda ours, theirs: abs(ours - theirs) < 0.02,
    )


JOBS = [grid, general_grids, scattered, outer, single, redraw, methods, responses, experiments]
