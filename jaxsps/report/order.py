"""Choose the order of a model."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxsps._backend.checks import whole_number
from jaxsps._backend.precision import public, require_host
from jaxsps.models.regression import Regression
from jaxsps.report.scan import Scan, entry_steps, nested_factor, run_scan, widest_model


class OrderScan(Scan):
    """The result of `select_order`."""

    @property
    def order(self) -> int | None:
        """The shortest order that is not rejected; None when all are."""
        return self.chosen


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
    offset: bool = True,
    at_rest: bool = False,
    reference: Any = None,
    gaps: str = "error",
    confidence: float = 0.95,
    m: int | None = None,
    noise: str = "auto",
    dt: float | None = None,
) -> OrderScan:
    """The shortest order that UD-SPS does not reject. It runs on the host.

    Each order is tested against all the terms up to `max_order + extra`, on the same rows. The
    choice exceeds the true order with probability at most 1 − confidence. Nothing bounds the chance
    that it falls short: small terms go unseen, and can still add up in the static gain.

    Args:
        model: "fir", "laguerre" (give `pole`), or "arx", where the order is both na and nb.
        offset: on by default here, since a missing offset would reject every order.
        noise: as for `analyze`. A filter is fitted once: on the longest model, or for ARX on the
            order that an unfiltered scan finds.

    The other arguments are those of `arx` and `sps`.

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

    def nested(top: int) -> tuple[Regression, np.ndarray]:
        widest = widest_model(model, u, y, top, top, pole, reference, **options)
        return widest, entry_steps(widest, range(1, top + 1), range(1, top + 1))

    widest, steps = nested(top)
    if model == "arx" and (most := _identifiable_poles(widest, steps)) < top:
        widest, steps = nested(most)
    orders, pilot = np.arange(1, steps.max() + 1), None
    if model == "arx" and noise == "auto":
        # The widest model absorbs coloured noise that the true order would still have.
        rejected = run_scan(widest, steps, key, confidence, m, "independent")["rejected"]
        pilot = nested(next(map(int, orders[~rejected]), len(orders)))[0]
    found = run_scan(widest, steps, key, confidence, m, noise, pilot)
    chosen = next(map(int, orders[~found["rejected"]]), None)
    advice = (
        "The shortest order not rejected can still truncate the static gain: take the gain from a "
        "longer model."
    )
    found["notes"] += (advice if chosen else "Raise the maximum order, or check the delay.",)
    return OrderScan("order", orders, chosen=chosen, **found)
