"""A model put to the test: its noise treated, its halves fitted, and one verdict reached.

It needs no region, and so no program that is compiled for the model's size.
"""

import dataclasses
import math
from typing import Any

import numpy as np

from jaxsps._backend.checks import one_of
from jaxsps.data.dynamics import lag_name
from jaxsps.methods.halves import PairFits
from jaxsps.models.base import Model
from jaxsps.models.prefilter import require_room
from jaxsps.models.redraws import Law
from jaxsps.models.regression import Regression
from jaxsps.report.excitation import STUCK, explaining_excitation, is_stuck
from jaxsps.report.findings import Code, Finding, Verdict
from jaxsps.report.groups import Group
from jaxsps.report.scores import Extension, Score, score_groups
from jaxsps.report.sensor import coarse_step
from jaxsps.report.trials import Fitted, Trial, redrawn_trial, signed_trial
from jaxsps.report.whiteness import strongest_lag

_FEWEST_PERTURBATIONS = 400
_FAR_LAG_SHARE = 0.5

_NOT_REJECTED = "The data show nothing that the model lacks, which does not prove it adequate."
_ONLY_ROUNDING = "The residuals are only rounding errors."
_NOT_CONVERGED = Finding(
    "The search for the estimate did not converge. Use fewer parameters, or another initial guess.",
    Code.NOT_CONVERGED,
)


@dataclasses.dataclass(frozen=True)
class Examination(Fitted):
    """What the tests found.

    Attributes:
        step: the sensor's step if it is coarse, and otherwise 0.
        p_values: each group's, for "it adds nothing".
        faults: the findings against the model, the likeliest cause first.
    """

    redraw: Law | None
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
        if self.halves.slack >= 1 and not self.source.regression() and not _reproduces(self.source):
            return Verdict.INCONCLUSIVE, _NOT_CONVERGED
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


def _reproduces(model: Model) -> bool:
    """Whether the fit is exact. Huge terms that cancel can hide any residual in rounding."""
    measured, simulated = model.simulated(model.plain_estimate())
    return bool(np.nanstd(measured - simulated) <= 1e-4 * np.nanstd(measured))


def _far_lag(trial: Trial, tolerance: float) -> Score:
    """The test of the one lag that the residuals follow most, such as a long dead time."""
    source, errors = trial.source, trial.errors
    p_value, which, lag = strongest_lag(errors, np.asarray(trial.signals), trial.samples)
    names = source.dynamics.inputs if source.dynamics and source.reference is None else None
    name = lag_name(names[which] if names else "the input", lag)
    finding = Finding(f"The residuals follow {name}. Check the delay and the order.", Code.FAR_LAG)
    # −2 log p is about the number of rows times the share of the variance that the lag explains.
    small = -2 * np.log(max(p_value, 1e-300)) < min(tolerance * len(errors), 1000)
    return Score(finding, _FAR_LAG_SHARE, 1.0 if small else p_value)


def _effect(linear: Regression, halves: PairFits, group: Group, first: int) -> float:
    """The root mean square of what a group's columns would add to the model's output."""
    thetas, amounts = halves.extended(range(first, first + group.columns.shape[1]))
    change = np.median(thetas - halves.thetas, axis=(0, 1))
    return float(
        np.std(linear.regressors @ change + group.columns @ np.median(amounts, axis=(0, 1)))
    )


def examine(
    model: Model,
    key: Any,
    confidence: float,
    noise: str,
    m: int = 0,
    tolerance: float = 0.0,
    redraw: Law | None = None,
) -> Examination:
    """Test a model at this level, with at least m perturbations.

    Args:
        tolerance: pass a misfit below this share of the output's spread, as any real plant has.
    """
    inputs, level = 0 if model.inputs is None else model.inputs.shape[1], 1 - confidence + 1e-12
    # The least p-value, 2/m, must reach the least share of the level, which is a tenth.
    m = max(m, _FEWEST_PERTURBATIONS, 200 * math.ceil(0.1 / level))
    one_of("noise", noise, ("auto", "independent"))
    require_room("An analysis", model, 10 * inputs + 5, m)
    with explaining_excitation(model):
        trial = (
            signed_trial(model, key, m, noise)
            if redraw is None
            else redrawn_trial(model, key, m, redraw)
        )
    source, linear, halves, groups = trial.source, trial.linear, trial.halves, trial.groups
    measured = np.asarray(source.simulated(halves.estimate)[0])
    step = coarse_step(measured, trial.plain) if source.dynamics else 0.0
    scores, extensions = score_groups(halves, groups, trial.drifting)
    if inputs and trial.errors.any() and not step:
        scores.append(_far_lag(trial, tolerance))
    # A fault is excused if rounding could make it, or if it is within the tolerance.
    limit, excused = max(step / 12**0.5, tolerance * np.nanstd(measured)), []
    for k, first in enumerate(np.cumsum([0, *(group.columns.shape[1] for group in groups)])[:-1]):
        if (
            limit
            and groups[k].share
            and scores[k].p_value <= level
            and _effect(linear, halves, groups[k], first) < limit
        ):
            excused.append(scores[k].finding.code)
    p_values = {one.finding.code: one.p_value for one in scores}
    scores = [one._replace(p_value=1.0) if one.finding.code in excused else one for one in scores]
    text = f"A misfit can be detected ({', '.join(excused)}), but it is below {tolerance:.0%} of "
    small = [Finding(text + "the output's spread.", Code.SMALL_MISFIT)] * bool(
        excused and tolerance
    )
    total = sum(one.share for one in scores)
    adjusted = [(one.p_value * total / one.share, one.finding) for one in scores if one.share]
    # A missing constant makes every other group fail too, so it is named first.
    faults = sorted(
        (one for p, one in adjusted if p <= level), key=lambda one: one.code != Code.CONSTANTS
    )
    return Examination(
        **{field.name: getattr(trial, field.name) for field in dataclasses.fields(Fitted)},
        redraw=redraw,
        step=step,
        p_values=p_values,
        p_value=min(1.0, *(p for p, _ in adjusted)) if adjusted else None,
        faults=tuple(faults),
        notes=(*small, *(x.finding for x in scores if not x.share and x.p_value <= level)),
        extensions=tuple(extensions),
    )
