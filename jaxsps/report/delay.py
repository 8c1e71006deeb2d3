"""Choose the delay of a model."""

import dataclasses
from typing import Any

import numpy as np

from jaxsps._backend.checks import one_of, whole_number
from jaxsps._backend.precision import public, require_host
from jaxsps.models.base import Guarantee
from jaxsps.models.lags import fir
from jaxsps.models.redraws import Law
from jaxsps.models.regression import Regression
from jaxsps.models.transients import without_transients
from jaxsps.perturbations import key_words
from jaxsps.report.diagnostics import diagnose
from jaxsps.report.examination import examine
from jaxsps.report.scan import Scan, entry_steps, nested_factor, nested_tests, treated, widest_model

_SHORT_RESPONSE = 10


class DelayScan(Scan):
    """The result of `select_delay`."""

    @property
    def delay(self) -> int | None:
        """The longest delay that is not rejected."""
        return self.chosen


def _with_early_lags(late: Regression, early: Regression) -> Regression:
    """A basis model with plain lags before its delay, on the rows that both models have."""
    samples = late.rows.samples(), early.rows.samples()
    keep, also = np.isin(samples[0], samples[1]), np.isin(samples[1], samples[0])
    transients = late.transients and late.transients.kept(keep)
    return dataclasses.replace(
        late,
        regressors=without_transients(
            transients, np.hstack([late.regressors[keep], early.regressors[also]])
        ),
        outputs=without_transients(transients, late.outputs[keep]),
        transients=transients,
        extra=late.extra[keep],
        precision=np.append(late.precision[:-1], early.precision),
        names=late.names + early.names,
        rows=late.rows.kept(keep),
    )


def _needed_lags(model: Regression, noise: str) -> int:
    """How many lags from 0 the response needs: AIC's choice, and a margin for its fading tail."""
    assert model.dynamics is not None
    fitted, most = treated(model, noise), model.dynamics.nb[0]
    steps = entry_steps(model, [], range(1, most + 1))
    left = np.cumsum(nested_factor(fitted, steps)[::-1, -1] ** 2)[::-1]
    sizes = np.array([np.sum(steps <= lags) for lags in range(2, most + 1)])
    scores = len(fitted.rows) * np.log(left[sizes] + 1e-24 * left[0] + 1e-300) + 2 * sizes
    lags = 2 + int(np.argmin(scores))
    return min(lags + max(lags - _SHORT_RESPONSE, 0) // 3, most)


@public
def select_delay(
    u: Any,
    y: Any,
    *,
    key: Any,
    max_delay: int = 10,
    max_order: int | None = None,
    order: int | None = None,
    model: str = "fir",
    pole: float | None = None,
    offset: bool | str = True,
    at_rest: bool = False,
    reference: Any = None,
    gaps: str = "error",
    confidence: float = 0.95,
    m: int | None = None,
    noise: str = "auto",
    dt: float | None = None,
    redraw: Law | None = None,
) -> DelayScan:
    """The longest delay that UD-SPS does not reject, common to all inputs. It runs on the host.

    Delay k is tested against the lags 0 … k − 1, and delay 0 is never rejected. If the model is
    long enough, the choice falls short of the true delay with probability at most 1 − confidence.
    A first term too small to see makes it too long.

    Every needless term weakens the test. So unless `order` is given, AIC first trims the model
    to the length that the data need, and the guarantee is approximate.

    An ARX model has the delay of its impulse response, so "arx" is tested as "fir" is: with
    instruments, a long ARX model is so weakly identified that it passes delays far too long. With
    `redraw`, so is "laguerre".

    Args:
        max_delay: the longest delay to try.
        max_order: the most terms from `max_delay` on; by default 20, or 4 for "laguerre".
        order: keep exactly this many instead.

    The other arguments are those of `select_order`.

    Returns:
        A `DelayScan`.

    Examples:
        >>> jaxsps.select_delay(u[2:], y[:-2], key=0).delay
        3
    """
    require_host("select_delay")
    one_of("noise", noise, ("auto", "independent"))
    if redraw is not None and model == "laguerre":
        model, pole = "fir", None
    longest = whole_number("max_delay", max_delay, 1)
    most = (4 if model == "laguerre" else 20) if max_order is None else max_order
    kept = whole_number("max_order", most, 1) if order is None else whole_number("order", order, 1)
    options: dict[str, Any] = {"extra": 0, "at_rest": at_rest, "gaps": gaps, "dt": dt}

    def build(nb: int, delay: int) -> Regression:
        return widest_model(
            model, u, y, 0, nb, pole, reference, delay=delay, offset=offset, **options
        )

    if model == "laguerre":
        late = build(kept, longest)
        assert late.dynamics is not None
        early = list(range(longest + 1, 1, -1)) * len(late.dynamics.inputs)
        steps = np.append(entry_steps(late, [], [1] * kept), early)
        widest = _with_early_lags(late, fir(u, y, longest, delay=0, **options))
    else:
        nb = longest + kept if order is not None else _needed_lags(build(longest + kept, 0), noise)
        widest, longest = build(nb, 0), min(longest, nb - 1)
        steps = entry_steps(widest, [], [max(longest + 1 - lag, 1) for lag in range(nb)])
    found = nested_tests(widest, steps, key, confidence, m, noise, redraw)
    found["p_values"] = np.append(1.0, found["p_values"][-2::-1])
    found["rejected"] = np.append(False, found["rejected"][-2::-1])
    if order is None and model != "laguerre":
        found["guarantee"] = Guarantee.APPROXIMATE
    chosen = int(np.flatnonzero(~found["rejected"])[-1])
    longer = ("The delay may be longer still: raise the maximum delay.",) * (chosen == max_delay)
    whole = examine(
        build(kept if model == "laguerre" else nb, chosen * (model == "laguerre")),
        np.asarray(key_words(key)),
        confidence,
        noise,
        redraw=redraw,
    )
    notes = (*whole.faults, *diagnose(whole).notes, *longer)
    return DelayScan(
        "delay", np.arange(longest + 1), chosen=chosen, trusted=whole.trusted, notes=notes, **found
    )
