"""A model put to the test: its noise treated, its halves fitted, and one verdict reached.

It needs no region, and so no program that is compiled for the model's size.
"""

import dataclasses
import math
from typing import Any, NamedTuple

import numpy as np

from jaxsps._backend.checks import one_of
from jaxsps._backend.least_squares import least_squares, orthonormalised
from jaxsps.data.dynamics import lag_name
from jaxsps.methods.halves import Halves, fit_halves
from jaxsps.methods.pair_test import pair_signs
from jaxsps.models.base import Model
from jaxsps.models.design import fit_on_host
from jaxsps.models.prefilter import (
    Weighting,
    free_columns,
    linearised,
    require_room,
    weighted,
    weighted_fit,
)
from jaxsps.models.regression import Regression
from jaxsps.models.transients import without_transients
from jaxsps.report.excitation import STUCK, explaining_excitation, is_stuck
from jaxsps.report.findings import Code, Finding, Verdict
from jaxsps.report.groups import column_groups
from jaxsps.report.sensor import coarse_step
from jaxsps.report.whiteness import looks_white, strongest_lag, whiteness

_FEWEST_PERTURBATIONS = 400
_SUSPECT = 0.3  # A group with a p-value below this is allowed for in the intervals.
_FAR_LAG_SHARE = 1
_COMPILE_ABOVE = 2e10

_NOT_REJECTED = "The data show nothing that the model lacks, which does not prove it adequate."
_ONLY_ROUNDING = "The residuals are only rounding errors."
_NOT_CONVERGED = Finding(
    "The search for the estimate did not converge. Use fewer parameters, or another initial guess.",
    Code.NOT_CONVERGED,
)


class Extension(NamedTuple):
    """The halves' fits of a model with a suspect group added, and what that adds to each gain."""

    code: Code
    thetas: np.ndarray
    gains: np.ndarray


@dataclasses.dataclass(frozen=True)
class Examination:
    """What the tests found.

    Attributes:
        source: the model in time, at the estimate that the weights give.
        linear: that model as a regression in time, and `tested` on the rows that were tested.
        whiteness: the p-value of the residuals before any weighting.
        residuals: the noise at each row in time, after any weighting.
        step: the sensor's step if it is coarse, and otherwise 0.
        p_values: each group's, for "it adds nothing".
        faults: the findings against the model, the strongest first.
    """

    source: Model
    linear: Regression
    tested: Regression
    halves: Halves
    whiteness: float
    residuals: np.ndarray
    step: float
    p_values: dict[Code, float]
    p_value: float | None
    faults: tuple[Finding, ...]
    notes: tuple[Finding, ...]
    extensions: tuple[Extension, ...]

    @property
    def weighted(self) -> bool:
        """Whether the noise was treated as correlated."""
        return self.tested.noise_spectrum is not None

    def verdict(self) -> tuple[Verdict, str]:
        """The verdict, and its reason."""
        if is_stuck(self.source):
            return Verdict.INCONCLUSIVE, STUCK
        if self.halves.slack >= 1:
            return Verdict.EXACT_FIT, _ONLY_ROUNDING
        if self.faults:
            return Verdict.UNDERMODELLED, self.faults[0]
        if not getattr(self.source, "converged", True):
            return Verdict.INCONCLUSIVE, _NOT_CONVERGED
        if self.p_value is None:
            return (
                Verdict.NOT_TESTED,
                "The model has neither an input nor extra columns to test with.",
            )
        return Verdict.NOT_REJECTED, _NOT_REJECTED

    @property
    def trusted(self) -> bool:
        """Whether the verdict leaves the model standing."""
        return self.verdict()[0] not in (Verdict.UNDERMODELLED, Verdict.INCONCLUSIVE)


def _surplus_as_extra(model: Model) -> Model:
    """Surplus instruments make a region deceptively narrow, so they serve the verdict alone."""
    linear, d = model.regression(), len(model.names)
    if linear is None or linear.instruments is None or linear.instruments.shape[1] == d:
        return model
    surplus = [f"instrument {j + 1}" for j in range(d, linear.instruments.shape[1])]
    return dataclasses.replace(
        linear,
        instruments=linear.instruments[:, :d],
        extra=np.hstack([linear.instruments[:, d:], linear.extra]),
        extra_names=(*surplus, *linear.extra_names),
    )


def _residuals(model: Regression) -> np.ndarray:
    model.require_identifiable(fit := fit_on_host(model.design(len(model.rows))))
    return np.asarray(model.outputs - model.regressors @ fit.estimate) * (fit.residual > fit.floor)


def treat_noise(model: Model, noise: str) -> tuple[Model, Weighting | None, float]:
    """Apply a report's `noise` rule: the model to test, its weights if any, and its whiteness."""
    one_of("noise", noise, ("auto", "independent"))
    source = _surplus_as_extra(model.in_time())
    if not _residuals(linear := linearised(source)).any():
        return source, None, 1.0
    white = whiteness(linear)
    if linear.past_outputs:
        # An over-parametrised ARX model has weak instruments, which colour its residuals alone.
        white = max(white, whiteness(dataclasses.replace(linear, instruments=None)))
    asked = getattr(model, "noise_spectrum", None) is not None
    if not asked and (noise == "independent" or looks_white(white, len(linear.rows))):
        return source, None, white
    return *weighted_fit(source), white


def _far_lag(
    source: Model, linear: Regression, errors: np.ndarray, weighting: Any
) -> tuple[float, Finding]:
    signals = linear.rows.lag(np.asarray(source.exogenous()[0]), 0)
    if weighting is not None:
        signals = weighting.basis.in_time(weighting(signals))
    p_value, which, lag = strongest_lag(errors, np.asarray(signals), linear.rows.samples())
    named = source.dynamics is not None and source.reference is None
    name = lag_name(
        source.dynamics.inputs[which] if source.dynamics and named else "the input", lag
    )
    return p_value, Finding(
        f"The residuals follow {name}. Check the delay and the order.", Code.FAR_LAG
    )


def _could_be_rounding(
    linear: Regression, columns: np.ndarray, errors: np.ndarray, step: float
) -> bool:
    """Whether a sensor with this step could make all that some columns explain."""
    basis = orthonormalised(np.hstack([linear.regressors, columns]))
    return bool(np.sum((errors @ basis) ** 2) < len(errors) * step**2 / 12)


def examine(model: Model, key: Any, confidence: float, noise: str, m: int = 0) -> Examination:
    """Test a model at this level, with at least m perturbations."""
    inputs = 0 if model.inputs is None else model.inputs.shape[1]
    require_room("An analysis", model, 8 * inputs + 2, max(m, _FEWEST_PERTURBATIONS))
    with explaining_excitation(model):
        source, weighting, white = treat_noise(model, noise)
        linear, groups = linearised(source), column_groups(source)
        plain = _residuals(linear)
    blocks = [
        without_transients(linear.transients, source.as_noise(group.columns)) for group in groups
    ]
    wide = dataclasses.replace(linear, extra=np.hstack([linear.extra[:, :0], *blocks]))
    wide = wide if weighting is None else weighted(wide, weighting)
    far = source.inputs is not None and len(linear.rows) > 20
    shares = sum(group.share for group in groups) + far * _FAR_LAG_SHARE
    # The least p-value, 2/m, must reach the least share of the level.
    m = max(m, _FEWEST_PERTURBATIONS, 200 * math.ceil(shares / (1 - confidence) / 100 - 1e-9))
    halves = fit_halves(wide, pair_signs(wide, key, m), _COMPILE_ABOVE)
    errors = plain
    if weighting is not None:
        table = np.column_stack(
            [linear.outputs - linear.regressors @ halves.estimate, free_columns(linear)]
        )
        left, free = np.split(weighting(table), [1], axis=1)
        errors = weighting.basis.in_time(
            (left - free @ least_squares(free, left, 1e-20) if free.size else left)[:, 0]
        )
    step = coarse_step(source.simulated(halves.estimate)[0], plain) if source.dynamics else 0.0

    edges = np.cumsum([0, *(block.shape[1] for block in blocks)])
    places = {group.finding.code: range(*edges[k : k + 2]) for k, group in enumerate(groups)}
    p_values = {code: float(halves.p_value(where)) for code, where in places.items()}
    gains = np.vstack([np.zeros((0, inputs)), *(group.gains for group in groups)])
    trend = list(places[Code.TREND]) if p_values.get(Code.TREND, 1) <= _SUSPECT else []
    extensions, notes, scored = [], [], []
    for group, block in zip(groups, blocks):
        code, where = group.finding.code, list(places[group.finding.code])
        # A trend can pass for a slow response, and the reverse: a fault must show beside it too.
        beside = float(halves.p_value(where, trend)) if trend and where != trend else 1.0
        for added, p_value in [(where, p_values[code]), (trend + where, beside)]:
            if p_value <= _SUSPECT:
                thetas, amounts = halves.extended(added)
                extensions.append(Extension(code, np.asarray(thetas), amounts @ gains[added]))
        p_values[code] = max(p_values[code], beside if trend and where != trend else 0)
        if step and _could_be_rounding(linear, block, plain, step):
            p_values[code] = 1.0
        if group.share:
            scored.append((p_values[code] * shares / group.share, group.finding))
        elif p_values[code] <= 1 - confidence:
            notes.append(group.finding)
    if far and errors.any() and not step:
        p_values[Code.FAR_LAG], finding = _far_lag(source, linear, errors, weighting)
        scored.append((p_values[Code.FAR_LAG] * shares / _FAR_LAG_SHARE, finding))
    # Of the groups that fail, the nearest cause comes first.
    faults = tuple(
        finding for p_value, finding in scored if p_value <= (1 - confidence) * (1 + 1e-9)
    )
    faults = tuple(sorted(faults, key=lambda finding: finding.code != Code.CONSTANTS))
    overall = min(1.0, *(p_value for p_value, _ in scored)) if scored else None
    tested = linear if weighting is None else weighted(linear, weighting)
    return Examination(
        source,
        linear,
        tested,
        halves,
        white,
        errors,
        step,
        p_values,
        overall,
        faults,
        tuple(notes),
        tuple(extensions),
    )
