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
from jaxsps.models.base import Model
from jaxsps.models.closed_loop import explained_input
from jaxsps.models.design import DependentColumns
from jaxsps.models.process import in_closed_loop, moving_inputs, require_input_change
from jaxsps.perturbations import key_words, rejected_ranks
from jaxsps.report.assembly import Allowance, report_of, singles_of
from jaxsps.report.candidates import Candidate, Shortlist, scores_of
from jaxsps.report.examination import Examination, examine
from jaxsps.report.excitation import STUCK
from jaxsps.report.findings import Code, Finding
from jaxsps.report.report import Report, Reports
from jaxsps.report.uncertainty import uncertainty_of

_FEWEST_ROWS = 12
_RIVAL = 6.0  # A candidate whose BIC is within this of the chosen one's could be the right one.
_FIT_POINTS = 2.5  # Fits that differ by more than this many points differ to the eye.
_MOST_EXAMINED = 8


class Assessed(NamedTuple):
    """A candidate with its examination, and its single intervals for the gains."""

    candidate: Candidate
    found: Examination
    gains: np.ndarray

    @property
    def passes(self) -> bool:
        """Whether it is trusted, and bounds its gains."""
        return self.found.trusted and bool(np.isfinite(self.gains).all())


@dataclasses.dataclass
class _Choice:
    """Examines the candidates of a shortlist as they are needed, each once."""

    shortlist: Shortlist
    key: Any
    confidence: float
    done: dict[int, Assessed | None] = dataclasses.field(default_factory=dict)

    def assessed(self, one: Candidate) -> Assessed | None:
        if id(one) not in self.done:
            self.shortlist.tell(f"testing {one.title}")
            pairs, self.done[id(one)] = rejected_ranks(self.confidence, None, 2, PAIRS), None
            with contextlib.suppress(DependentColumns):
                found = examine(one.model, self.key, self.confidence, "auto", pairs[0])
                single = singles_of(found, uncertainty_of(found, *pairs))
                self.done[id(one)] = Assessed(
                    one, found, np.array(single[:3])[:, len(one.model.names) :]
                )
        return self.done[id(one)]

    def ranked(self) -> list[tuple[float, Candidate]]:
        """The candidates by BIC. One whose weighted fit is far below the best comes last."""
        candidates = self.shortlist.candidates
        return sorted(
            zip(scores_of(candidates, self.shortlist.step), candidates), key=lambda x: x[0]
        )

    def first_passing(self) -> Assessed | None:
        """The best by BIC that passes, unless one that is about as likely fits clearly better."""
        ranked, chosen, least = self.ranked()[:_MOST_EXAMINED], None, np.inf
        for score, one in ranked:
            better = (
                chosen is None
                or one.fit(one.plain) > chosen.candidate.fit(chosen.candidate.plain) + _FIT_POINTS
            )
            if (
                better
                and (chosen is None or _disagrees(chosen))
                and (found := self.assessed(one))
                and found.passes
            ):
                chosen, least = found, min(least, score)
        return chosen

    def rivals(self, chosen: Assessed) -> list[Assessed]:
        """The others that pass, and that the data can hardly tell from the chosen one."""
        ranked = self.ranked()
        limit = next(score for score, one in ranked if one is chosen.candidate) + _RIVAL
        found = [
            self.assessed(one)
            for score, one in ranked[:_MOST_EXAMINED]
            if score <= limit and one is not chosen.candidate
        ]
        same = _integrates(chosen.candidate.model)
        return [
            one for one in found if one and one.passes and _integrates(one.candidate.model) == same
        ]


def _integrates(model: Model) -> bool:
    return any(path.integrating for path in getattr(model.dynamics, "paths", ()))


def _disagrees(one: Assessed) -> bool:
    """Whether the weights have pulled the estimate to a clearly worse simulation."""
    candidate = one.candidate
    return candidate.fit(one.found.halves.estimate) < candidate.fit(candidate.plain) - _FIT_POINTS


def _reconciled(one: Assessed) -> Array:
    """The point nearest to the weighted estimate, toward the plain one, that simulates about as well."""
    candidate, start = one.candidate, one.found.halves.estimate
    thetas = (start + share * (candidate.plain - start) for share in np.linspace(0, 1, 11))
    least = candidate.fit(candidate.plain) - _FIT_POINTS
    return next((theta for theta in thetas if candidate.fit(theta) >= least), candidate.plain)


def _notes(
    chosen: Assessed, rivals: Sequence[Assessed], tried: int, idle: Sequence[str]
) -> list[Finding]:
    text = f"Of {tried} structures, the simplest that passes is: {chosen.candidate.title}."
    if not chosen.passes:
        text = f"None of {tried} structures passes with finite gains. The best is: {chosen.candidate.title}."
    if rivals:
        text += f" The gains also allow for: {'; '.join(one.candidate.title for one in rivals)}."
    notes = [Finding(text, Code.CHOICE)]
    if _disagrees(chosen):
        text = (
            "The slow and the fast parts of the record point to different parameters, as drift or a "
            "nonlinear plant would make them. The intervals hold both."
        )
        notes.append(Finding(text, Code.WIDENED))
    notes += [
        Finding(f"Input {name!r} never changes, and is left out.", Code.WEAK_INPUT) for name in idle
    ]
    return notes


def _identified(
    record: Record, key: Any, confidence: float, at_rest: bool, tell: Callable[[str], None]
) -> Report:
    inputs, moving, closed = (
        record["u"],
        moving_inputs(record, at_rest),
        "reference" in record.signals,
    )
    record = dataclasses.replace(record, signals={**record.signals, "u": inputs.columns(moving)})
    shortlist = Shortlist(explained_input(record) if closed else record, at_rest, tell)
    choice = _Choice(shortlist, key, confidence)
    shortlist.process_models()
    shortlist.output_error_models(patience=1)
    if (
        not shortlist.candidates
        or not (chosen := choice.first_passing())
        or _disagrees(chosen)
        or chosen.candidate.fit(chosen.candidate.plain) < 60
    ):
        shortlist.output_error_models(patience=3)
        shortlist.basis_models()
        chosen = choice.first_passing()
    if chosen is None:
        by_fit = sorted(
            shortlist.candidates, key=lambda one: -round(one.fit(one.plain) / _FIT_POINTS)
        )
        if (chosen := next(filter(None, map(choice.assessed, by_fit)), None)) is None:
            raise InputError(
                "No model can be fitted: the inputs move together, or too few rows follow their "
                "changes. Vary each input by itself, and record for longer."
            )
    tell("intervals")
    rivals, found = choice.rivals(chosen) if chosen.passes else [], chosen.found
    if closed:
        found = dataclasses.replace(found, source=in_closed_loop(found.source, record))
    idle = [name for j, name in enumerate(inputs.names) if j not in moving]
    allowance = Allowance(
        _reconciled(chosen) if _disagrees(chosen) else None,
        [chosen.candidate.plain] * _disagrees(chosen),
        [one.gains for one in rivals],
        _notes(chosen, rivals, len(shortlist.candidates), idle),
    )
    return report_of(found, key, confidence, None, allowance)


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
) -> Report | Reports:
    """Choose a model of a record, and report on it. It runs on the host.

    It tries process models with one and two lags, a zero or an integrator, then output-error
    models, and then long bases. Of those that pass the verdict it takes the best by BIC, and its
    gains also hold those of any close rival. If none passes it reports on the one that fits best,
    and says what is left unexplained. The choice is from the data, so the result is approximate.

    Args:
        at_rest: the inputs were zero before the record, as for a step in the very first row.
        reference: the set point, if the record is from a closed loop.

    The other arguments are those of `fir` and `analyze`.

    Returns:
        A `Report`, or `Reports` for several outputs. `paths` says which inputs matter.

    Example:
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
    if (rows := int(np.isfinite(record.y.values).all(axis=1).sum())) < needed:
        raise InputError(f"{rows} rows are too few for any model: record at least {needed}.")
    require_input_change(record, at_rest, every=False)
    for name, values in zip(record.y.names, record.y.values.T):
        if np.fmax.reduce(values) == np.fmin.reduce(values):
            raise InputError(f"{name!r}: {STUCK}")
    with working("fitting") as tell, blas_threads_for(9):
        found = record.for_each_output(lambda one: _identified(one, seed, level, at_rest, tell))
    return Reports(found) if count > 1 else found
