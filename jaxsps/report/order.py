"""Choose the order of a model."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxsps._backend.blas import blas_threads_for
from jaxsps._backend.checks import one_of, whole_number
from jaxsps._backend.precision import public, require_host
from jaxsps.data.record import read_record
from jaxsps.methods.pair_test import PAIRS
from jaxsps.models.base import Guarantee
from jaxsps.models.redraws import Law
from jaxsps.models.regression import Regression
from jaxsps.perturbations import key_words, rejected_ranks
from jaxsps.report.diagnostics import describe_noise, diagnose
from jaxsps.report.examination import Examination, examine
from jaxsps.report.findings import Code
from jaxsps.report.scan import Scan, entry_steps, nested_factor, nested_tests, widest_model

_CLEAR = 6.0  # A term of this many standard errors stands clear of the noise.
_MOST_WORK = 1e8  # In orders times rows times columns squared: about a second of verdicts.


class OrderScan(Scan):
    """The result of `select_order`."""

    @property
    def order(self) -> int | None:
        """The recommended order; None when all are rejected."""
        return self.chosen


def _fades(found: Examination) -> bool:
    """Whether the response sinks into the noise at the model's last terms, and does not end."""
    form: Any = found.source.dynamics
    errors = np.std(found.halves.thetas, axis=(0, 1))
    ends = [form.b(j).stop - 1 for j, nb in enumerate(form.nb) if nb > 2]
    sizes = np.abs(found.halves.estimate) / np.maximum(errors, 1e-300)
    clear = [sizes[form.b(j)].max() > _CLEAR for j, nb in enumerate(form.nb) if nb > 2]
    return not form.na and any(seen and sizes[end] < _CLEAR for seen, end in zip(clear, ends))


def _steps(widest: Regression, top: int) -> np.ndarray:
    return entry_steps(widest, range(1, top + 1), range(1, top + 1))


def _identifiable_poles(widest: Regression, top: int) -> int:
    """The highest order with independent columns. Noise-free data end it at the true order."""
    steps = _steps(widest, top)
    factor = nested_factor(widest, steps)[: len(steps), :-1]
    dependent = np.abs(np.diag(factor)) < 1e-10 * np.linalg.norm(factor, axis=0)
    return max(1, int(np.min(np.sort(steps)[dependent], initial=top + 1)) - 1)


class _Outcome(NamedTuple):
    p_value: float
    trusted: bool
    faults: set[Code]


@dataclasses.dataclass
class _Verdicts:
    """Examines orders as they are needed. Only the last that passed is kept whole."""

    examine: Callable[[int], Examination]
    done: dict[int, _Outcome] = dataclasses.field(default_factory=dict)
    kept: tuple[int, Examination] | None = None

    def of(self, order: int) -> Examination:
        if self.kept and self.kept[0] == order:
            return self.kept[1]
        found = self.examine(order)
        codes = {fault.code for fault in found.faults}
        self.done[order] = _Outcome(
            1.0 if found.p_value is None else found.p_value, found.trusted, codes
        )
        if found.trusted or not (self.kept and self.kept[1].trusted):
            self.kept = order, found
        return found

    def passes(self, order: int) -> bool:
        return (self.done.get(order) or self.of(order)).trusted


def _recommended(
    verdicts: _Verdicts, shortest: int | None, top: int
) -> tuple[int | None, tuple[str, ...]]:
    """The order to use, given the shortest that passes, and any note on the choice."""
    if shortest is None:
        # A delay that is too long rejects every order, and is no fault of theirs.
        done = sorted(verdicts.done.items())
        late = (k for k, one in done if one.faults - {Code.NOISY_INPUT} == {Code.EARLIER_LAGS})
        chosen = next(late, None)
        return chosen, ("Raise the maximum order, or check the delay.",) * (chosen is None)
    if not _fades(verdicts.of(shortest)):
        return shortest, ()
    chosen = next(filter(verdicts.passes, range(min(2 * shortest, top), top + 1)), shortest)
    note = (
        f"Order {shortest} passes, but its terms fade into the noise, and it may cut the static "
        "gain short."
    )
    return chosen, (note,) * (chosen > shortest or chosen == top)


@public
def select_order(
    u: Any,
    y: Any,
    *,
    max_order: int,
    key: Any,
    model: str = "fir",
    pole: float | None = None,
    delay: int | Sequence[int] = 1,
    extra: int = 1,
    offset: bool | str = True,
    at_rest: bool = False,
    reference: Any = None,
    gaps: str = "error",
    confidence: float = 0.95,
    m: int | None = None,
    noise: str = "auto",
    dt: float | None = None,
    redraw: Law | None = None,
) -> OrderScan:
    """The shortest order that is not rejected, and that holds the whole gain. It runs on the host.

    Each order gets the verdict that `analyze` gives it with the same key, so the two agree. On a
    long record one pass of UD-SPS tests all the orders, and only those near the answer get that
    verdict. Each test rejects the true order with probability at most 1 − confidence. Where the
    response fades into the noise, its unseen terms still add up in the static gain, so the order
    chosen is then twice the shortest that passes.

    Args:
        model: "fir", "laguerre" (give `pole`), or "arx", where the order is both na and nb.
        offset: on by default here, since a missing offset would reject every order.
        noise: as for `analyze`. With "independent", the tests are the paper's: UD-SPS for each
            order against all the terms up to `max_order + extra`, on the same rows. Each p-value
            is then an upper bound.

    The other arguments are those of `arx` and `sps`.

    Returns:
        An `OrderScan`.

    Examples:
        >>> jaxsps.select_order(u, y, max_order=6, key=0).order
        2
    """
    require_host("select_order")
    top, extra = whole_number("max_order", max_order, 1), whole_number("extra", extra, 1)
    one_of("noise", noise, ("auto", "independent"))
    record, seed = read_record(y, {"u": u, "reference": reference}, gaps, dt), key_words(key)
    options = {"delay": delay, "extra": extra, "offset": offset, "at_rest": at_rest, "gaps": gaps}

    def build(order: int) -> Regression:
        signals = record["u"], record.y
        return widest_model(
            model, *signals, order, order, pole, record.get("reference"), dt=dt, **options
        )

    widest = build(top)
    if model == "arx" and (fewer := _identifiable_poles(widest, top)) < top:
        widest, top = build(fewer), fewer
    pairs, orders = rejected_ranks(confidence, None, 2, PAIRS)[0], np.arange(1, top + 1)

    def examined_at(order: int) -> Examination:
        candidate = build(order)
        with blas_threads_for(len(candidate.names)):
            return examine(candidate, np.asarray(seed), confidence, noise, pairs, redraw=redraw)

    verdicts = _Verdicts(examined_at)
    facts: dict[str, Any] = {"p_values": np.ones(top), "rejected": np.zeros(top, bool)}
    if noise == "independent" or top * len(widest.rows) * len(widest.names) ** 2 > _MOST_WORK:
        facts = nested_tests(widest, _steps(widest, top), key, confidence, m, noise, redraw)
    else:
        facts["rejected"] = np.array([not verdicts.passes(k) for k in orders.tolist()])

    shortest = next(filter(verdicts.passes, orders[~facts["rejected"]].tolist()), None)
    if noise == "auto":
        # UD-SPS only says where to look: the verdicts settle the first order that passes.
        while (below := shortest - 1 if shortest else top) and verdicts.passes(below):
            shortest = below
    chosen, notes = _recommended(verdicts, shortest, top)
    found = verdicts.of(chosen or top)
    if noise == "auto":
        for order, examined in verdicts.done.items():
            facts["p_values"][order - 1] = examined.p_value
            facts["rejected"][order - 1] = not examined.trusted
        facts.update(
            confidence=float(confidence),
            guarantee=found.tested.guarantee.weakened(Guarantee.AT_LEAST),
            rows=len(found.tested.rows),
            noise=describe_noise(found.weighted, redraw is not None),
        )
    notes = (*found.faults, *diagnose(found).notes, *notes)
    return OrderScan("order", orders, chosen=chosen, trusted=found.trusted, notes=notes, **facts)
