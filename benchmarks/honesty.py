"""How often a report is trusted, and how often it then misleads, beside Newey-West errors."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.stats import t as student

import jaxsps
from benchmarks.cases import RIGHT, WRONG, Random, Trial
from benchmarks.harness import header, row

RECORDS, RECORDS_NEAR_GOAL = 200, 1500


class Outcome(NamedTuple):
    """Shares of records. A report misleads when it is trusted and an interval misses the truth.

    Attributes:
        single: the share for the quantity whose single interval misleads most often.
        unbounded: the share with an infinite joint interval for the gain.
        width: the median width of the gain's single interval.
    """

    trusted: float
    single: float
    joint: float
    unbounded: float
    width: float
    classical: float
    classical_width: float


def newey_west(model: jaxsps.Model) -> tuple[float, float]:
    """The 95% interval for the gain from least squares, with Bartlett weights on the usual lags."""
    linear = model.tangent()
    x, y, form = np.asarray(linear.regressors), np.asarray(linear.outputs), model.dynamics
    n, inverse = len(y), np.linalg.pinv(x)
    theta = inverse @ y
    poles = np.r_[form.a, form.f(0)]
    top = np.zeros(len(theta))
    top[form.b(0)] = 1 if form.pole is None else ((1 + form.pole) / (1 - form.pole)) ** 0.5
    gain = top @ theta / (1 - theta[poles].sum())
    top[poles] = gain
    scores = top @ inverse * (y - x @ theta) / (1 - theta[poles].sum())
    lags = int(4 * (n / 100) ** (2 / 9))
    terms = (
        (1 - abs(k) / (lags + 1)) * scores[abs(k) :] @ scores[: n - abs(k)]
        for k in range(-lags, lags + 1)
    )
    half = student.ppf(0.975, n - len(theta)) * np.sqrt(sum(terms) * n / (n - len(theta)))
    return gain - half, gain + half


def outcome(
    case: Callable[[Random], Trial], records: int = RECORDS, first_seed: int = 0
) -> Outcome:
    """Analyse many records of one case."""
    found = []
    for seed in range(first_seed, first_seed + records):
        model, truth = case(np.random.default_rng(seed))
        report = jaxsps.analyze(model, key=seed)
        report, model = (report[0], model[0]) if isinstance(model, tuple) else (report, model)
        joint = {
            **dict(zip(report.names, zip(*report.intervals))),
            **{f"gain of {k}": v[1:] for k, v in report.gains.items()},
        }
        names = [name for name in truth if name in report.single]
        single = [not report.single[k][1] <= truth[k] <= report.single[k][2] for k in names]
        missed = any(not joint[k][0] <= truth[k] <= joint[k][1] for k in names if k in joint)
        lower, upper = newey_west(model)
        unbounded = np.isinf(joint.get("gain of u", 0)).any()
        width, wrong = np.ptp(report.single["gain of u"]), not lower <= truth["gain of u"] <= upper
        found.append([report.trusted, missed, unbounded, wrong, width, upper - lower, *single])
    table = np.array(found, float)
    (trusted, _, unbounded, classical), widths = (
        table[:, :4].mean(axis=0),
        np.median(table[:, 4:6], axis=0),
    )
    misleading = (table[:, :1] * (table > 0)).mean(axis=0)
    return Outcome(
        trusted, misleading[6:].max(), misleading[1], unbounded, widths[0], classical, widths[1]
    )


def honesty() -> None:
    """The table, for right models and then for wrong ones."""
    for title, cases, goal in [("A right model", RIGHT, 0.06), ("A wrong model", WRONG, 0.1)]:
        header(
            title,
            "Trusted",
            "Misleading: single",
            "joint",
            "Gain's width",
            "Newey-West: misses",
            "width",
        )
        for name, case in cases.items():
            found = outcome(case, first_seed=10_000)
            if max(found.single, found.joint) > goal - 0.01:
                found, name = outcome(case, RECORDS_NEAR_GOAL, 10_000), name + " †"
            shares = (f"{share:.1%}" for share in (found.trusted, found.single, found.joint))
            row(
                name,
                *shares,
                f"{found.width:.2g}",
                f"{found.classical:.0%}",
                f"{found.classical_width:.2g}",
            )
