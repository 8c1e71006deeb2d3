"""Choose the order of a model."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxsps._backend.checks import one_of, whole_number
from jaxsps._backend.precision import public, require_host
from jaxsps.data.record import read_record
from jaxsps.methods.pair_test import PAIRS
from jaxsps.models.base import Guarantee
from jaxsps.models.instruments import with_instruments
from jaxsps.models.regression import Regression
from jaxsps.perturbations import key_words, rejected_ranks
from jaxsps.report.diagnostics import describe_noise, diagnose
from jaxsps.report.examination import Examination, examine
from jaxsps.report.findings import Code
from jaxsps.report.scan import Scan, entry_steps, nested_factor, nested_tests, widest_model

_CLEAR = 6.0  # A term of this many standard errors stands clear of the noise.
_MOST_WORK = 1e8  # Past this many rows times columns squared, a scan stops at its answer.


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


def _identifiable_poles(model: Regression, steps: np.ndarray) -> int:
    """The highest step with independent columns. Noise-free data end it at the true order."""
    factor = nested_factor(model, steps)[: len(steps), :-1]
    dependent = np.abs(np.diag(factor)) < 1e-10 * np.linalg.norm(factor, axis=0)
    return max(1, int(np.min(np.sort(steps)[dependent], initial=steps.max() + 1)) - 1)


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
) -> OrderScan:
    """The shortest order that is not rejected, and that holds the whole gain. It runs on the host.

    Each order gets the verdict that `analyze` gives it with the same key, so the two never
    disagree. The shortest that passes exceeds the true order with probability at most
    1 − confidence. Where the response fades into the noise, its unseen terms still add up in the
    static gain, so the order chosen is then twice as long.

    Args:
        model: "fir", "laguerre" (give `pole`), or "arx", where the order is both na and nb.
        offset: on by default here, since a missing offset would reject every order.
        noise: as for `analyze`. With "independent", the tests are the paper's: UD-SPS for each
            order against all the terms up to `max_order + extra`, on the same rows. Each p-value
            is then an upper bound.

    The other arguments are those of `arx` and `sps`.

    Returns:
        An `OrderScan`.

    Example:
        >>> jaxsps.select_order(u, y, max_order=6, key=0).order
        2
    """
    require_host("select_order")
    top, extra = whole_number("max_order", max_order, 1), whole_number("extra", extra, 1)
    options = {
        "delay": delay,
        "extra": extra,
        "offset": offset,
        "at_rest": at_rest,
        "gaps": gaps,
        "dt": dt,
    }

    record = read_record(y, {"u": u, "reference": reference}, gaps, dt)
    u, y, reference, seed = (
        record["u"],
        record.y,
        record.get("reference"),
        np.asarray(key_words(key)),
    )

    def build(order: int) -> Regression:
        return widest_model(model, u, y, order, order, pole, reference, **options)

    def steps_of(widest: Regression, order: int) -> np.ndarray:
        return entry_steps(widest, range(1, order + 1), range(1, order + 1))

    one_of("noise", noise, ("auto", "independent"))
    if model == "arx":
        top = _identifiable_poles(widest := build(top), steps_of(widest, top))
    widest, orders, pairs = (
        build(top),
        np.arange(1, top + 1),
        rejected_ranks(confidence, None, 2, PAIRS)[0],
    )
    verdicts: dict[int, tuple[float, bool]] = {}
    codes: dict[int, set[Code]] = {}

    @functools.lru_cache(2)
    def examined(order: int) -> Examination:
        found = examine(build(order), seed, confidence, noise, pairs)
        verdicts[order] = found.p_value or 1.0, found.trusted
        codes[order] = {fault.code for fault in found.faults}
        return found

    def first_passing(among: Any) -> int | None:
        return next((int(order) for order in among if examined(int(order)).trusted), None)

    facts: dict[str, Any] = {}
    if noise == "independent":
        facts = nested_tests(with_instruments(widest), steps_of(widest, top), key, confidence, m)
    shortest = chosen = first_passing(orders[~facts["rejected"]] if facts else orders)
    notes: tuple[str, ...] = ("Raise the maximum order, or check the delay.",)
    if shortest and _fades(examined(shortest)):
        chosen = first_passing(range(min(2 * shortest, top), top + 1)) or shortest
    if not shortest:
        # A delay that is too long rejects every order, and is no fault of theirs.
        late = (k for k in codes if codes[k] - {Code.NOISY_INPUT} == {Code.EARLIER_LAGS})
        chosen = next(late, None)
        notes = () if chosen else notes
    found = examined(chosen or top)
    if shortest and chosen:
        notes = (
            f"Order {shortest} passes, but its terms fade into the noise, and it may cut the "
            "static gain short.",
        ) * (chosen > shortest or (_fades(found) and chosen == top))
    diagnostics = diagnose(found)
    if not facts:
        if len(widest.rows) * len(widest.names) ** 2 > _MOST_WORK:
            orders = orders[: chosen or top]
        for order in set(orders.tolist()) - set(verdicts):
            examined(order)
        p_values, passed = np.transpose([verdicts[order] for order in orders.tolist()])
        facts = {
            "p_values": p_values,
            "rejected": passed == 0,
            "confidence": float(confidence),
            "guarantee": found.tested.guarantee.weakened(Guarantee.AT_LEAST),
            "rows": len(found.tested.rows),
            "noise": describe_noise(found.weighted),
        }
    notes = (*diagnostics.doubts, *diagnostics.notes, *notes)
    return OrderScan("order", orders, chosen=chosen, trusted=found.trusted, notes=notes, **facts)
