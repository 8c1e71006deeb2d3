"""The result of `analyze`, and how it reads."""

import math
from collections import OrderedDict
from typing import Any

import jax
import numpy as np

from jaxsps._backend.pytree import pytree, static
from jaxsps._backend.types import Array
from jaxsps.data.clock import Timebase
from jaxsps.models.base import Model
from jaxsps.models.prefilter import WHITENESS_LEVEL
from jaxsps.report.diagnostics import Diagnostics
from jaxsps.report.text import Printed, Sheet, interval_cells
from jaxsps.sets.base import Intervals
from jaxsps.sets.region import Region


def describe_noise(diagnostics: Diagnostics) -> str:
    """What was done about the noise."""
    taps, block = diagnostics.noise_filter, diagnostics.block
    treatment = "no filter"
    if len(taps):
        treatment = f"AR({len(taps)}) filter [{', '.join(f'{tap:.3g}' for tap in taps)}]"
    signs = f"one sign for each block of {block} rows" if block > 1 else "one sign for each row"
    return f"{treatment}; {signs}."


def json_numbers(values: Any) -> Any:
    """Floats for JSON, with null for what is not finite."""
    if np.ndim(values):
        return [json_numbers(value) for value in np.asarray(values)]
    return float(values) if values is not None and math.isfinite(values) else None


@pytree
class Report(Printed):
    """The findings on one output. It prints as a table.

    Attributes:
        model: the model that was tested: after any filter, and with any instruments.
        region: the SPS region; for an ARX model, the IV-SPS region.
        intervals: bounds on the region if it is quadric, and otherwise attained intervals.
        gains: (estimate, lower, upper) of each input's static gain, for a quadric region.
        verdict: "undermodelled", "not rejected", "inconclusive", "exact fit" or "not tested".
        reason: why.
        p_value: for "the model matches", never below the true one; None if it was not tested.
    """

    model: Model
    region: Region
    intervals: Intervals
    gains: OrderedDict[str, tuple[float, float, float]]
    diagnostics: Diagnostics
    verdict: str = static()
    reason: str = static()
    p_value: float | None = static()

    @property
    def names(self) -> tuple[str, ...]:
        """The name of each parameter."""
        return self.region.names

    @property
    def estimate(self) -> Array:
        """The point estimate."""
        return self.region.estimate

    @property
    def guarantee(self) -> str:
        """The region's guarantee, which holds only if the model is right."""
        return self.region.guarantee

    @property
    def trusted(self) -> bool:
        """False when the verdict is against the model, and so against its intervals."""
        return self.verdict not in ("undermodelled", "inconclusive")

    @property
    def bounds(self) -> bool:
        """Whether the intervals are certain to hold the region."""
        return self.intervals.certified

    def _promise(self) -> str:
        level = f"{100 * self.region.confidence:.6g}%"
        if not self.trusted:
            return "none. These intervals (marked !) are not to be trusted."
        if self.guarantee == "approximate":
            cause = (
                "the noise is correlated"
                if self.diagnostics.whiteness < WHITENESS_LEVEL
                else "a filter was fitted, or a start-up transient dropped"
            )
            promise = f"approximate, about {level} for the region, since {cause}."
        elif self.diagnostics.whiteness_after < WHITENESS_LEVEL:
            promise = (
                f"in doubt: {level} needs independent noise, and the residuals are correlated."
            )
        else:
            promise = (
                f"{self.guarantee} {level} for the region, if the model is right and the noise is "
                "independent and symmetric."
            )
        if self.bounds:
            return f"{promise} The intervals hold the whole region."
        return f"{promise} The intervals are attained by points of the region: they are not bounds."

    def sheet(self) -> Sheet:
        rows = list(zip(self.names, *map(np.asarray, (self.estimate, *self.intervals))))
        rows += [(f"gain of {name}", *gain) for name, gain in self.gains.items()]
        mark = "" if self.trusted else "!"
        table = [["parameter", "estimate", "lower", "upper", ""]]
        table += [[name, *interval_cells(*map(float, numbers)), mark] for name, *numbers in rows]
        found, region, dynamics = self.diagnostics, self.region, self.model.dynamics
        tested = "" if self.p_value is None else f" (p <= {self.p_value:.3g})"
        after = f" ({found.whiteness_after:.2g} after the filter)" * bool(len(found.noise_filter))
        remarks = [
            ("Verdict", f"{self.verdict}{tested}. {self.reason}"),
            ("Guarantee", self._promise()),
            ("Noise", describe_noise(found)),
            (
                "Residuals",
                f"whiteness p = {found.whiteness:.2g}{after}; symmetry p = {found.symmetry:.2g}.",
            ),
            *(("Note", note) for note in (*found.doubts, *found.notes) if note not in self.reason),
        ]
        experiments = self.model.rows.experiments
        title = (
            f"{dynamics.output + ': ' if dynamics else ''}{region.method} at "
            f"{100 * region.confidence:.6g}%, m = {region.m}, {region.rows} rows"
            f"{f' from {experiments} experiments' * (experiments > 1)}"
            f"{f', one every {self.model.timebase}' * (self.model.timebase != Timebase())}"
        )
        return Sheet(title, table, remarks)

    def to_dict(self) -> dict[str, Any]:
        """The report in plain values, ready for JSON. An infinite end is None."""
        found, dynamics = self.diagnostics, self.model.dynamics
        measures = (
            "whiteness",
            "whiteness_after",
            "symmetry",
            "skewness",
            "late_response",
            "noise_filter",
        )
        return {
            "output": dynamics.output if dynamics else None,
            "names": list(self.names),
            "estimate": json_numbers(self.estimate),
            "lower": json_numbers(self.intervals.lower),
            "upper": json_numbers(self.intervals.upper),
            "empty": bool(np.any(np.greater(*self.intervals))),
            "bounds": self.bounds,
            "gains": {name: json_numbers(gain) for name, gain in self.gains.items()},
            "verdict": self.verdict,
            "reason": self.reason,
            "p_value": self.p_value,
            "trusted": self.trusted,
            "guarantee": self.guarantee,
            "method": self.region.method,
            "confidence": self.region.confidence,
            "m": self.region.m,
            "rows": self.region.rows,
            "dt": self.model.dt,
            "time_unit": self.model.timebase.unit,
            "diagnostics": {
                **{name: json_numbers(getattr(found, name)) for name in measures},
                "block": found.block,
                "notes": [*found.doubts, *found.notes],
            },
        }


@jax.tree_util.register_pytree_node_class
class Reports(tuple[Report, ...]):
    """One report for each output. Their regions hold the truth all at once, by the union bound."""

    def tree_flatten(self) -> tuple[tuple[Report, ...], None]:
        """For JAX."""
        return tuple(self), None

    @classmethod
    def tree_unflatten(cls, _: None, reports: Any) -> "Reports":
        """For JAX."""
        return cls(reports)

    @property
    def confidence(self) -> float:
        """The joint level."""
        return round(1 - sum(1 - report.region.confidence for report in self), 12)

    def _heading(self) -> str:
        return f"{len(self)} outputs, at a joint level of {100 * self.confidence:.6g}%."

    def __repr__(self) -> str:
        return "\n\n".join([self._heading(), *map(repr, self)])

    def _repr_html_(self) -> str:
        return f"<p>{self._heading()}</p>" + "".join(report._repr_html_() for report in self)

    def to_dict(self) -> dict[str, Any]:
        """The reports in plain values, ready for JSON."""
        return {"confidence": self.confidence, "outputs": [report.to_dict() for report in self]}
