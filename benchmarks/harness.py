"""Timing, and the printed table."""

import math
import subprocess
import sys
import time
import timeit
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
from threadpoolctl import threadpool_limits

_SECONDS_A_TURN = 0.6
_IDLE_SECONDS = 0.2  # BLAS threads spin for a while after a call, and would slow the next one.


class Baseline(NamedTuple):
    """Another way to do a job. Its time is multiplied by `scale`, if it does only a share."""

    name: str
    run: Callable[[], Any]
    target: float | None = None
    scale: float = 1.0


def timed(run: Callable[[], Any], duration: float = 1.0) -> tuple[float, float, Any]:
    """The first call's time, the best of the later ones, and the result."""

    def once() -> tuple[float, Any]:
        start = time.perf_counter()
        result = jax.block_until_ready(run())
        return time.perf_counter() - start, result

    time.sleep(_IDLE_SECONDS)
    first, result = once()
    times: list[float] = []
    while len(times) < 2 or sum(times) < duration:
        times.append(once()[0])
    return first, min(times), result


def seconds(value: float) -> str:
    """A time with its unit."""
    return f"{value:.3g} s" if value >= 0.9995 else f"{1000 * value:.3g} ms"


def row(*cells: str) -> None:
    """Print one row of a Markdown table."""
    print(f"| {' | '.join(cells)} |", flush=True)


def header(*cells: str) -> None:
    """Start a Markdown table."""
    print()
    row(*cells)
    row(*["---"] * len(cells))


def compare(
    job: str, ours: Callable[[], Any], *baselines: Baseline, agree: Callable[[Any, Any], bool]
) -> None:
    """Time a job beside its baselines, each of which must give the same answer.

    They take turns, so that a busy spell of the machine hits all alike. A baseline gets one turn
    with all of BLAS's threads and one with a single thread, and keeps the better time.
    """
    jax.clear_caches()
    first, warm, result = timed(ours, _SECONDS_A_TURN)
    times, missing = dict.fromkeys(baselines, math.inf), {}
    for threads in (None, 1):
        for baseline in baselines:
            try:
                with threadpool_limits(threads, "blas"):
                    _, other, answer = timed(baseline.run, _SECONDS_A_TURN)
            except ModuleNotFoundError as error:
                missing[baseline] = f"skipped: {error.name} is not installed"
                continue
            if not agree(result, answer):
                raise AssertionError(f"{job}: {baseline.name} gives another answer")
            times[baseline] = min(times[baseline], other * baseline.scale)
        if threads is None:
            warm = min(warm, timed(ours, _SECONDS_A_TURN)[1])
    lead = [job, seconds(warm), f"{max(first - warm, 0):.1f} s"]
    for baseline, other in times.items():
        ratio, target = other / warm, baseline.target
        verdict = "" if target is None else f"{target:g}×{', missed' * (ratio < target)}"
        cells = [seconds(other), f"{ratio:.1f}×", verdict]
        row(*lead, baseline.name, *([missing[baseline], "", ""] if baseline in missing else cells))
        lead = [""] * 3


def in_new_process(*arguments: str) -> str:
    """Run Python with these arguments, and give what it printed."""
    return subprocess.run(
        [sys.executable, *arguments], check=True, capture_output=True, text=True
    ).stdout


def best_of_three(run: Callable[[], Any]) -> float:
    """A quick timing, for choosing among a baseline's settings."""
    return min(timeit.repeat(run, number=1, repeat=3))
