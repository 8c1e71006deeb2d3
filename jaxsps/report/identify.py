"""From a record to a report, with the structure chosen from the data."""

import contextlib
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxsps._backend.blas import blas_threads_for
from jaxsps._backend.checks import probability
from jaxsps._backend.errors import InputError
from jaxsps._backend.precision import public, require_host
from jaxsps._backend.progress import working
from jaxsps._backend.types import Array
from jaxsps.data.record import Record, read_record
from jaxsps.methods.pair_test import PAIRS
from jaxsps.models.base import Guarantee
from jaxsps.models.closed_loop import explained_input
from jaxsps.models.design import DependentColumns
from jaxsps.models.process import in_closed_loop, moving_inputs, require_input_change
from jaxsps.models.redraws import Law
from jaxsps.perturbations import key_words, rejected_ranks
from jaxsps.report.assembly import Allowance, report_of, singles_of
from jaxsps.report.candidates import FIT_POINTS, Candidate, Shortlist
from jaxsps.report.examination import Examination, examine
from jaxsps.report.excitation import STUCK
from jaxsps.report.findings import Code, Finding, Verdict
from jaxsps.report.report import Report, Reports
from jaxsps.report.uncertainty import uncertainty_of

_FEWEST_ROWS = 12
_RIVAL = 6.0  # A candidate whose BIC is within this of the chosen one's could be the right one.
_TOLERANCE = 0.03  # No real plant has a simple model, so a misfit below this share is let pass.
_MOST_EXAMINED = 8
_POOR_FIT = 60
_FAR_BETTER = 10  # In points of fit.
_WILDEST = 20  # A gain that moves the output by this many times its range is extrapolation.

_OPEN_GAIN = Finding(
    "No stable model bounds the gains. Move each input by itself and record until the output "
    "settles; or, if the plant is unstable, fit an ARX model.",
    Code.UNBOUNDED,
)


class Assessed(NamedTuple):
    """A candidate with its examination, and its single intervals for the gains.

    Attributes:
        bounded: whether those are narrow enough to mean anything.
    """

    candidate: Candidate
    found: Examination
    gains: np.ndarray
    bounded: bool

    @property
    def passes(self) -> bool:
        """Whether it is trusted, and bounds its gains."""
        return self.found.trusted and self.bounded

    @property
    def disagrees(self) -> bool:
        """Whether the weights have pulled the estimate to a clearly worse simulation."""
        return self.candidate.fit_at(self.found.halves.estimate) < self.candidate.fit - FIT_POINTS


@dataclasses.dataclass
class _Choice:
    """Examines the candidates of a shortlist as they are needed, each once."""

    shortlist: Shortlist
    key: Any
    confidence: float
    redraw: Law | None
    done: dict[Candidate, Assessed | None] = dataclasses.field(default_factory=dict)

    def assessed(self, one: Candidate) -> Assessed | None:
        if one not in self.done:
            self.shortlist.tell(f"testing {one.title}")
            pairs, self.done[one] = rejected_ranks(self.confidence, None, 2, PAIRS), None
            with contextlib.suppress(DependentColumns, np.linalg.LinAlgError):
                found = examine(
                    one.model, self.key, self.confidence, "auto", pairs[0], _TOLERANCE, self.redraw
                )
                gains = np.array(singles_of(found, uncertainty_of(found, *pairs))[:3])
                self.done[one] = Assessed(
                    one, found, gains := gains[:, len(one.model.names) :], self._bounded(gains)
                )
        return self.done[one]

    def _bounded(self, gains: np.ndarray) -> bool:
        record, rest = self.shortlist.record, 0 if self.shortlist.at_rest else np.nan
        u, y = (
            np.nanmax(x, 0) - np.nanmin(x, 0)
            for x in (
                np.pad(record["u"].values, ((1, 0), (0, 0)), constant_values=rest),
                record.y.values,
            )
        )
        return bool(np.all(np.abs(gains) * u < _WILDEST * y))

    def first_passing(self) -> Assessed | None:
        """The best by BIC that passes, unless a later one simulates the record far better."""
        chosen, needed = None, -np.inf
        for _, one in self.shortlist.ranked()[: _MOST_EXAMINED * 2]:
            if one.fit > needed and (found := self.assessed(one)) and found.passes:
                chosen, needed = found, one.fit + (FIT_POINTS if found.disagrees else _FAR_BETTER)
        return chosen

    def best_fitting(self) -> Assessed | None:
        """Failing that, the simplest of those that fit best, with bounded gains if any has them."""
        by_fit = sorted(self.shortlist.candidates, key=lambda one: -round(one.fit / FIT_POINTS))
        found = [x for x in map(self.assessed, by_fit[:_MOST_EXAMINED]) if x]
        return next((one for one in found if one.bounded), next(iter(found), None))

    def rivals(self, chosen: Assessed) -> list[Assessed]:
        """The others that pass, and that the data can hardly tell from the chosen one."""
        ranked, own = self.shortlist.ranked()[:_MOST_EXAMINED], chosen.candidate
        limit = next((score for score, one in ranked if one is own), -np.inf) + _RIVAL
        close = (one for score, one in ranked if score <= limit and one is not own)
        found = (self.assessed(x) for x in close if x.integrates == own.integrates)
        return [one for one in found if one and one.passes]


def _beside(own: np.ndarray, rival: np.ndarray) -> np.ndarray:
    """A rival's gains, held as closely as the chosen model holds its own, or as it does itself."""
    return np.clip(rival, rival[0] + own[1] - own[0], rival[0] + own[2] - own[0])


def _reconciled(one: Assessed) -> Array:
    """The first point from the weighted estimate toward the plain one that fits about as well."""
    candidate, start = one.candidate, one.found.halves.estimate
    thetas = (start + share * (candidate.plain - start) for share in np.linspace(0, 1, 11))
    least = candidate.fit - FIT_POINTS
    return next((theta for theta in thetas if candidate.fit_at(theta) >= least), candidate.plain)


def _notes(
    chosen: Assessed, rivals: Sequence[Assessed], tried: int, idle: Sequence[str]
) -> list[Finding]:
    title = chosen.candidate.title
    text = f"Of {tried} structures, the best that passes is: {title}."
    if not chosen.passes:
        text = f"None of {tried} structures passes and bounds its gains. The best fit is: {title}."
    if rivals:
        text += f" The gains also allow for: {'; '.join(one.candidate.title for one in rivals)}."
    notes = [Finding(text, Code.CHOICE)]
    if chosen.disagrees:
        text = (
            "The slow and the fast parts of the record point to different parameters, as drift or "
            "a nonlinear plant would make them. The intervals hold both."
        )
        notes.append(Finding(text, Code.WIDENED))
    notes += [
        Finding(f"Input {name!r} never changes, and is left out.", Code.WEAK_INPUT) for name in idle
    ]
    return notes


def _identified(
    record: Record,
    key: Any,
    confidence: float,
    at_rest: bool,
    redraw: Law | None,
    tell: Callable[[str], None],
) -> Report:
    inputs, moving, closed = (
        record["u"],
        moving_inputs(record, at_rest),
        "reference" in record.signals,
    )
    record = dataclasses.replace(record, signals={**record.signals, "u": inputs.columns(moving)})
    shortlist = Shortlist(explained_input(record) if closed else record, at_rest, tell)
    choice = _Choice(shortlist, key, confidence, redraw)
    shortlist.process_models()
    shortlist.gain_models()
    shortlist.output_error_models(patience=1)
    chosen = choice.first_passing()
    wanted = max([_POOR_FIT, *(one.fit - FIT_POINTS for one in shortlist.candidates)])
    if not chosen or chosen.disagrees or chosen.candidate.fit < wanted:
        shortlist.output_error_models(patience=3)
        shortlist.basis_models()
        chosen = choice.first_passing() or choice.best_fitting()
    if chosen is None:
        raise InputError(
            "No model can be fitted: the inputs move together, or too few rows follow their "
            "changes. Vary each input by itself, and record for longer."
        )
    tell("intervals")
    rivals, found = choice.rivals(chosen) if chosen.passes else [], chosen.found
    if closed:
        found = dataclasses.replace(found, source=in_closed_loop(found.source, record))
    elif found.source.regression() is None:
        # After a choice no region is exact, so the linearised one serves, and needs no search.
        found = dataclasses.replace(
            found, source=dataclasses.replace(found.source, guarantee=Guarantee.APPROXIMATE)
        )
    idle = [name for j, name in enumerate(inputs.names) if j not in moving]
    allowance = Allowance(
        _reconciled(chosen) if chosen.disagrees else None,
        [chosen.candidate.plain] * chosen.disagrees,
        [_beside(chosen.gains, one.gains) for one in rivals],
        _notes(chosen, rivals, len(shortlist.candidates), idle),
    )
    report = report_of(found, key, confidence, None, allowance)
    if report.trusted and not chosen.bounded:
        return dataclasses.replace(report, verdict=Verdict.INCONCLUSIVE, reason=_OPEN_GAIN)
    return report


@public
def identify(
    u: Any,
    y: Any,
    *,
    key: Any,
    dt: float | None = None,
    confidence: float = 0.95,
    at_rest: bool = False,
    reference: Any = None,
    gaps: str = "error",
    redraw: Law | None = None,
) -> Report | Reports:
    """Choose a model of a record, and report on it. It runs on the host.

    It tries process models with one and two lags, a zero or an integrator, then output-error
    models, and then long bases. Of those that pass the verdict it takes the best by BIC, and its
    gains also hold those of any close rival. If none passes it reports on the one that fits best,
    and says what is left unexplained. The choice is from the data, so the result is approximate.

    Args:
        at_rest: the inputs were zero before the record, as for a step in the very first row.
        reference: the set point, if the record is from a closed loop.
        redraw: as for `sps`, in open loop. For an exact result, pass the chosen structure and
            another record to `analyze`.

    The other arguments are those of `fir` and `analyze`.

    Returns:
        A `Report`, or `Reports` for several outputs. `paths` says which inputs matter.

    Examples:
        >>> step = 1.0 * (np.arange(200) >= 20)
        >>> level = 2 * (1 - np.exp(-np.maximum(np.arange(200) - 25.5, 0) / 30)) + 0.01 * u
        >>> report = jaxsps.identify(step, level, key=0, dt=10)
        >>> report.names
        ('gain of u', 'time constant of u', 'dead time of u', 'offset')
    """
    require_host("identify")
    record, seed = (
        read_record(y, {"u": u, "reference": reference}, gaps, dt),
        np.asarray(key_words(key)),
    )
    count, at_rest = len(record.y.names), bool(at_rest)
    level = 1 - (1 - probability("confidence", confidence)) / count if count > 1 else confidence
    rejected_ranks(level, None, 2)
    needed = _FEWEST_ROWS + 3 * (len(record["u"].names) - 1) + len(record.y.lengths) - 1
    if (rows := int(np.isfinite(np.asarray(record.y.values)).all(axis=1).sum())) < needed:
        raise InputError(f"{rows} rows are too few for any model: record at least {needed}.")
    if redraw is not None and reference is not None:
        raise InputError("In closed loop, use redraw with analyze, on an arx model with reference.")
    require_input_change(record, at_rest, every=False)
    for name, values in zip(record.y.names, record.y.values.T):
        if np.fmax.reduce(values) == np.fmin.reduce(values):
            raise InputError(f"{name!r}: {STUCK}")
    with working("fitting") as tell, blas_threads_for(9):
        found: Any = record.for_each_output(
            lambda one: _identified(one, seed, level, at_rest, redraw, tell)
        )
    return Reports(found) if count > 1 else found
