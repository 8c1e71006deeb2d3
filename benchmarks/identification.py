"""How often `identify` is trusted and misleads on simulated plants, beside SciPy's curve_fit."""

import itertools
import warnings
from typing import NamedTuple

import numpy as np
from scipy.optimize import curve_fit
from scipy.signal import fftconvolve, step

import jaxsps
from benchmarks.cases import Random, held
from benchmarks.harness import header, row

RECORDS = 20
_ROWS = 400
_NAMES = ("gain of u", "time constant of u", "dead time of u")

# A numerator and a denominator in s, for a slowest time constant of 1.
PLANTS = {
    "one lag": ([1], [1, 1]),
    "two lags": ([1], [0.3, 1.3, 1]),
    "underdamped": ([1], [0.25, 0.4, 1]),
    "four equal lags": ([1], np.poly([-2] * 4) / 16),
    "inverse response, three lags": ([-0.5, 1], np.poly([-1, -2, -5]) / 10),
}
DISTURBANCES = ("white", "drift", "rounding")


class Plant(NamedTuple):
    """A record, and the plant's gain, time constant and dead time."""

    u: np.ndarray
    y: np.ndarray
    truth: tuple[float, float, float]


def simulated(rng: Random, plant: str, signal: str, disturbance: str) -> Plant:
    """A record of a plant with a random gain, time scale and dead time, which starts in balance."""
    gain, lag, delay = rng.uniform(1, 3), rng.uniform(10, 30), rng.uniform(2, 12)
    u = 1.0 * (np.arange(_ROWS) >= 80) if signal == "step" else held(rng, 20, _ROWS)
    fine = np.linspace(0, 40, 8001)
    unit = np.interp((np.arange(_ROWS) - delay) / lag, fine, step(PLANTS[plant], T=fine)[1])
    y = 20 + gain * fftconvolve(np.diff(u, prepend=u[0]), unit)[:_ROWS]
    y += (0.01 if disturbance == "rounding" else 0.05) * rng.normal(size=_ROWS)
    if disturbance == "drift":
        y += 0.005 * np.cumsum(rng.normal(size=_ROWS))
    return Plant(u, 0.1 * np.round(y / 0.1) if disturbance == "rounding" else y, (gain, lag, delay))


def curve_fit_holds(record: Plant) -> np.ndarray:
    """Whether 1.96 standard errors of a one-lag fit hold the truth. It starts at the truth."""
    changes = np.diff(record.u, prepend=record.u[0])

    def curve(t: np.ndarray, gain: float, lag: float, delay: float, level: float) -> np.ndarray:
        return (
            level - gain * fftconvolve(changes, np.expm1(-np.maximum(t - delay, 0) / lag))[:_ROWS]
        )

    with warnings.catch_warnings(action="ignore"):
        theta, covariance = curve_fit(curve, np.arange(_ROWS), record.y, [*record.truth, 20])
    return np.abs(theta[:3] - record.truth) <= 1.96 * np.sqrt(np.diag(covariance))[:3]


def _holds(report: jaxsps.Report, name: str, truth: float) -> float:
    return report.single[name][1] <= truth <= report.single[name][2]


def identification() -> None:
    """One row for each plant and disturbance, from step tests and as many random inputs."""
    header(
        "Plant; noise",
        "Trusted",
        "Gain misleads",
        "curve_fit's gain misses",
        "One lag: K, τ, L held by `process`",
        "by curve_fit",
    )
    for case in itertools.product(PLANTS, DISTURBANCES):
        found, held_by_process = [], []
        for signal, seed in itertools.product(("step", "random"), range(10_000, 10_000 + RECORDS)):
            record = simulated(np.random.default_rng(seed), case[0], signal, case[1])
            report = jaxsps.identify(record.u, record.y, key=seed)
            wrong = report.trusted and not _holds(report, _NAMES[0], record.truth[0])
            found.append([report.trusted, wrong, *curve_fit_holds(record)])
            if case[0] == "one lag":
                report = jaxsps.analyze(jaxsps.process(record.u, record.y), key=seed)
                held_by_process.append([_holds(report, *x) for x in zip(_NAMES, record.truth)])
        trusted, wrong, *classical = np.mean(found, axis=0)
        both = [np.mean(held_by_process, axis=0), classical] if held_by_process else [[], []]
        cells = (", ".join(f"{share:.0%}" for share in shares) for shares in both)
        row("; ".join(case), f"{trusted:.0%}", f"{wrong:.0%}", f"{1 - classical[0]:.0%}", *cells)
