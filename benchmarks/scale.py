"""Memory, growth and start-up. Each job that needs one gets a new process."""

import os
import shutil
import tempfile
from pathlib import Path

import numpy as np

import jaxsps
from benchmarks.cases import ar, held, lag
from benchmarks.harness import best_of_three, header, in_new_process, row, seconds, timed
from benchmarks.speed import around, regression

_MEASURED = """
import resource, sys, time
import numpy as np
import jaxsps
rng = np.random.default_rng(0)
{setup}
start = time.perf_counter()
{job}
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
print(time.perf_counter() - start, peak / 2 ** (30 if sys.platform == "darwin" else 20))
"""
_RECORD = "u = rng.normal(size={0}); y = np.convolve(u, [0, 1, 0.5])[:{0}] + rng.laplace(size={0})"


def _measure(setup: str, job: str) -> list[float]:
    return list(map(float, in_new_process("-c", _MEASURED.format(setup=setup, job=job)).split()))


def memory() -> None:
    """The peak memory of the whole process."""
    header("Job", "Time, compiling included", "Peak memory", "Limit")
    jobs = [
        (
            "FIR(10) intervals, n = 5,000,000, m = 200",
            _RECORD.format(5_000_000),
            "jaxsps.intervals(jaxsps.sps(jaxsps.fir(u, y, 10), key=0, m=200))",
            2.5,
        ),
        (
            "10¹⁰ grid points, reduced",
            _RECORD.format(200) + "; axes = [np.linspace(0, 1.5, 100_000)] * 2",
            "jaxsps.grid_summary(jaxsps.sps(jaxsps.fir(u, y, 2), key=0), axes, onto=[0])",
            2,
        ),
        (
            "d = 1000, n = 20,000: intervals and outer ellipsoid",
            _RECORD.format(21_001),
            "r = jaxsps.sps(jaxsps.fir(u, y, 1000), key=0); "
            "jaxsps.intervals(r); jaxsps.outer_ellipsoid(r)",
            8,
        ),
    ]
    for name, setup, job, limit in jobs:
        time, peak = _measure(setup, job)
        row(name, seconds(time), f"{peak:.2f} GiB", f"{limit} GiB{', missed' * (peak > limit)}")


def growth() -> None:
    """The time for ten times the work."""
    header("Ten times", "Before", "After", "Ratio", "Limit")

    def intervals(n: int, m: int) -> float:
        x, y = regression(n, 10)
        return timed(lambda: jaxsps.intervals(jaxsps.sps(jaxsps.linear(x, y), key=0, m=m)))[1]

    def ranks(count: int) -> float:
        region = jaxsps.sps(jaxsps.linear(*regression(200, 4)), key=0)
        thetas = around(region, count)
        return timed(lambda: jaxsps.rank(region, thetas))[1]

    for name, before, after in [
        ("n, from 100,000", intervals(100_000, 100), intervals(1_000_000, 100)),
        ("m, from 1000", intervals(2000, 1000), intervals(2000, 10_000)),
        ("the candidates, from 1,000,000", ranks(10**6), ranks(10**7)),
    ]:
        row(
            name,
            seconds(before),
            seconds(after),
            f"{after / before:.1f}×",
            f"12×{', missed' * (after > 12 * before)}",
        )


def _without_cache(arguments: list[str]) -> None:
    shutil.rmtree(os.environ["JAXSPS_CACHE"], ignore_errors=True)
    in_new_process(*arguments)


def start() -> None:
    """What a new process waits for."""
    header("From a new process", "Time", "Against `import jax`", "Limit")
    reference = best_of_three(lambda: in_new_process("-c", "import jax"))

    def show(name: str, arguments: list[str], limit: float | None) -> None:
        time = best_of_three(lambda: in_new_process(*arguments))
        verdict = "" if limit is None else f"{limit}×{', missed' * (time > limit * reference)}"
        row(name, seconds(time), f"{time / reference:.2f}×", verdict)

    show("`import jaxsps`", ["-c", "import jaxsps"], 1.5)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["JAXSPS_CACHE"], file = str(Path(folder, "cache")), Path(folder, "record.dat")
        fit = ["-m", "jaxsps", "fit", str(file), "--input", "1", "--output", "2", "--order", "10"]
        for n, limit in [(1000, 3), (1_000_000, None)]:
            u, y = jaxsps.systems.paper_fir(0, n)
            np.savetxt(file, np.column_stack([u, y + np.convolve(u[::-1], [0.3, 0.3])[:n]]), "%.7e")
            show(f"repeated `jaxsps fit`, {n:,} rows", fit, limit)
        identify = ["-m", "jaxsps", "identify", *fit[3:-2]]
        for n, limit in [(1000, 4), (100_000, None)]:
            rng = np.random.default_rng(0)
            u = held(rng, 20, n)
            y = lag(u, 2, 0.9, 0.7, delay=4) + 0.1 * ar(rng, 0.8, n)
            np.savetxt(file, np.column_stack([u, y]), "%.7e")
            if limit:
                cold = best_of_three(lambda: _without_cache(identify))
                verdict = f"10×{', missed' * (cold > 10 * reference)}"
                row(
                    "first `jaxsps identify`, 1,000 rows",
                    seconds(cold),
                    f"{cold / reference:.2f}×",
                    verdict,
                )
            show(f"repeated `jaxsps identify`, {n:,} rows", identify, limit)
    for name, job in [
        ("first `intervals`", "jaxsps.intervals(jaxsps.sps(jaxsps.fir(u, y, 5), key=0))"),
        ("first `analyze`", "jaxsps.analyze(jaxsps.fir(u, y, 5, offset=True), key=0)"),
        ("first `analyze` for ARX", "jaxsps.analyze(jaxsps.arx(u, y, 1, 2, offset=True), key=0)"),
    ]:
        time = min(_measure(_RECORD.format(1000), job)[0] for _ in range(3))
        verdict = f"1.5×{', missed' * (time > 1.5 * reference)}"
        row(f"{name}, after the import", seconds(time), f"{time / reference:.2f}×", verdict)


JOBS = [memory, start, growth]
