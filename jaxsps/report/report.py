"""The result of `analyze`, and how it reads."""

import functools
import math
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np

from jaxsps._backend.linalg import safe_norm
from jaxsps._backend.precision import eager_float64, public, to_host
from jaxsps._backend.pytree import pytree, static
from jaxsps._backend.types import Array
from jaxsps.data.clock import Timebase
from jaxsps.models.base import Guarantee, Model
from jaxsps.models.basis_system import system_of
from jaxsps.models.fitting import residual_size
from jaxsps.models.process_system import ProcessDynamics
from jaxsps.models.transfer import written_sum
from jaxsps.queries.bands.band import Band
from jaxsps.queries.export import to_control
from jaxsps.report.derived import acts_in_passing, beyond_parameters, derived_intervals
from jaxsps.report.design import needed_length
from jaxsps.report.diagnostics import LEVEL, Diagnostics, describe_noise
from jaxsps.report.findings import Verdict
from jaxsps.report.joint import gain_names
from jaxsps.report.pointwise import pointwise_band
from jaxsps.report.text import Printed, Sheet, interval_cells
from jaxsps.report.uncertainty import Uncertainty
from jaxsps.sets.base import Intervals
from jaxsps.sets.region import Region


def percent_fit(measured: Any, simulated: Any) -> float:
    """100·(1 − ‖y − ŷ‖/‖y − ȳ‖), over the samples that have a y."""
    known = np.isfinite(measured := np.asarray(measured))
    with np.errstate(all="ignore"):
        errors, spread = (
            measured[known] - np.asarray(simulated)[known],
            measured[known] - measured[known].mean(),
        )
        return float(100 * (1 - residual_size(errors) / safe_norm(spread)))


def json_numbers(values: Any) -> Any:
    """Floats for JSON, with null for what is not finite."""
    if np.ndim(values):
        return [json_numbers(value) for value in np.asarray(values)]
    return float(values) if values is not None and math.isfinite(values) else None


@pytree
class Report(Printed):
    """The findings on one output. It prints as a table.

    Attributes:
        model: the model of the region: after any weighting, and with any instruments.
        region: the SPS region; for an ARX model, the IV-SPS region.
        single: (estimate, lower, upper) of each parameter and each "gain of <input>". Each of
            these intervals holds its own quantity.
        single_guarantee: "at least" or "approximate", for those.
        intervals: joint intervals, which hold all the parameters at once. They are bounds on the
            region if it is quadric, and otherwise attained by its points.
        gains: (estimate, lower, upper) of each input's static gain, jointly with them.
        measured: the output at each sample of the record, with NaN where it was not tested.
        simulated: likewise the model's output from the input alone.
        verdict: "undermodelled", "not rejected", "inconclusive", "exact fit" or "not tested".
        reason: why. For a fault it is a finding, whose `code` names the group that failed.
        p_value: for "the model matches", over all the groups; None if it was not tested.
    """

    model: Model
    region: Region
    single: OrderedDict[str, tuple[float, ...]]
    intervals: Intervals
    gains: OrderedDict[str, tuple[float, ...]]
    uncertainty: Uncertainty
    measured: np.ndarray
    simulated: np.ndarray
    diagnostics: Diagnostics
    verdict: Verdict = static()
    reason: str = static()
    p_value: float | None = static()
    single_guarantee: Guarantee = static()

    @property
    def fit(self) -> float:
        """100·(1 − ‖y − ŷ‖/‖y − ȳ‖) for the simulated output."""
        return percent_fit(self.measured, self.simulated)

    @functools.cached_property
    @public
    def derived(self) -> OrderedDict[str, tuple[float, ...]]:
        """Like `single`, for each input's time to 63%, and any poles with their time constants.

        A complex pair gives a natural frequency and a damping. These are approximate.
        """
        return derived_intervals(self.uncertainty, self.model)

    @functools.cached_property
    @public
    def paths(self) -> OrderedDict[str, bool]:
        """For each input, whether the data show that it acts on the output."""
        found = OrderedDict[str, bool]()
        for which, name in enumerate(gain_names(self.model)):
            _, lower, upper = self.single[f"gain of {name}"]
            found[name] = not lower <= 0 <= upper or acts_in_passing(
                self.uncertainty, self.model, which
            )
        return found

    @property
    def equation(self) -> str:
        """The estimated model, with a line for each input, in Laplace's s or the delay q^-1."""
        form, theta = self.model.dynamics, self.model_estimate
        if form is None:
            return (
                "y = " + written_sum(theta, lambda k: f" * {self.names[k]}")
                if self.model.regression()
                else "your own functions"
            )
        with eager_float64():
            terms = [system_of(form).formula(theta, j, name) for j, name in enumerate(form.inputs)]
        terms += [
            f"{theta[-1] / (1 - theta[form.a].sum()):.6g}" if form.offset == 1 else "offset"
        ] * bool(form.offset)
        return f"{form.output} = " + "\n + ".join(terms).replace("+ -", "- ")

    def _expected_widths(self) -> dict[str, float]:
        """Each single interval's width, from all the pair fits and not from the extreme few."""
        from scipy.special import ndtri

        fits, inputs = self.uncertainty.thetas, gain_names(self.model)
        names = [*self.model.names, *(f"gain of {name}" for name in inputs)]
        with eager_float64(), np.errstate(all="ignore"):
            fits = np.hstack([fits, system_of(self.model.dynamics).gains(fits)]) if inputs else fits
            spreads = np.subtract(*np.quantile(fits, [0.9, 0.1], axis=0)) / ndtri(0.9)
        widths = dict(zip(names, spreads * -ndtri((1 - self.region.confidence) / 4)))
        finite = (name for name, (_, low, high) in self.single.items() if high - low < np.inf)
        return {name: widths[name] for name in finite if name in widths}

    def length_for(self, width: float, name: str | None = None) -> int:
        """How many samples of the same experiment would make a single interval this wide.

        Args:
            name: the quantity, as in `single`; by default the first gain.
        """
        return needed_length(self.to_dict(), width, name)

    def to_control(self, *, continuous: bool = False, fits: bool = False) -> Any:
        """The estimate as a python-control system; or, with `fits`, the list of half-sample fits.

        Those show the uncertainty in any design calculation. See `jaxsps.to_control`.
        """
        thetas = self.uncertainty.thetas[:, : len(self.names)] if fits else self.estimate
        return to_control(self.region, self.model, thetas, continuous=continuous)

    def single_band(
        self,
        kind: str,
        at: Any,
        *,
        input: int | str | None = None,
        sample_time: float | None = None,
    ) -> Band:
        """A pointwise band: at each time or frequency, the single interval of the response.

        The arguments are those of `response_band`, whose band holds everywhere at once.
        """
        return pointwise_band(
            self.uncertainty, self.region, self.model, kind, at, input, sample_time
        )

    @property
    def names(self) -> tuple[str, ...]:
        """The name of each parameter."""
        return self.region.names

    @property
    def estimate(self) -> Array:
        """The point estimate."""
        return (
            np.array([self.single[name][0] for name in self.names])
            if len(set(self.names)) == len(self.names)
            else self.uncertainty.halves.estimate
        )

    @property
    def model_estimate(self) -> np.ndarray:
        """The model's whole θ: `estimate`, and then any offsets that a redraw leaves out."""
        return np.append(self.estimate, self.uncertainty.halves.estimate[len(self.names) :])

    @property
    def guarantee(self) -> str:
        """The region's guarantee, which holds only if the model is right."""
        return self.region.guarantee

    @property
    def trusted(self) -> bool:
        """False when the verdict is against the model, and so against its intervals."""
        return self.verdict not in (Verdict.UNDERMODELLED, Verdict.INCONCLUSIVE)

    @property
    def bounds(self) -> bool:
        """Whether the intervals are certain to hold the region."""
        return self.intervals.certified

    def _promise(self) -> str:
        level = f"{100 * self.region.confidence:.6g}%"
        if not self.trusted:
            return "none. These intervals (marked !) are not to be trusted."
        independent = not self.diagnostics.weighted and not self.diagnostics.redrawn
        if self.diagnostics.whiteness_after < LEVEL and independent:
            doubt = f"in doubt: {level} needs independent noise, and the residuals are correlated."
            return doubt + " The joint intervals are not bounds." * (not self.bounds)
        single, joint = (
            f"{'about' if one == Guarantee.APPROXIMATE else one} {level}"
            for one in (self.single_guarantee, self.guarantee)
        )
        held = "The joint intervals hold all of them at once, from a region of"
        if not self.bounds:
            held = (
                "The joint intervals are not bounds, but are attained by points that fit about as "
                "well as the estimate, in a region of"
            )
        assumed = " and the noise is independent and symmetric" * independent
        assumed += " and the input was drawn at random" * self.diagnostics.redrawn
        lead = "approximate. " * (self.guarantee == self.single_guarantee == Guarantee.APPROXIMATE)
        return (
            f"{lead}If the model is right{assumed}, each single interval holds its own quantity "
            f"with {single}. {held} {joint}."
        )

    def _table(self, without_interval: Sequence[str]) -> list[list[str]]:
        joint = dict(zip(self.names, zip(*to_host(tuple(self.intervals)))))
        joint.update({f"gain of {name}": gain[1:] for name, gain in self.gains.items()})
        rows = dict(self.single)
        if isinstance(self.model.dynamics, ProcessDynamics):
            rows.update(beyond_parameters(self.derived))
        table = [["", "estimate", "single: from", "to", "joint: from", "to", ""]]
        for name, (estimate, *ends) in rows.items():
            cells = interval_cells(estimate, *ends)
            if name in joint:
                cells += interval_cells(estimate, *map(float, joint[name]))[1:]
            cells = cells[:1] if name in without_interval else cells
            table.append([name, *cells, *[""] * (5 - len(cells)), "!" * (not self.trusted)])
        return table

    def _structure(self) -> Iterator[tuple[str, str]]:
        """Remarks on what a table of numbers does not show."""
        if self.model.dynamics and self.model.in_time().regression() is None:
            yield "Model", " ".join(self.equation.split())
        if len(self.gains) > 1:
            acting, idle = (
                ", ".join(name for name, acts in self.paths.items() if acts == wanted)
                for wanted in (True, False)
            )
            unseen = f" None is seen from: {idle}." * bool(idle)
            yield "Paths", f"an effect is seen from: {acting or 'no input'}.{unseen}"

    def sheet(self) -> Sheet:
        found, region, dynamics = self.diagnostics, self.region, self.model.dynamics
        without = dynamics.offset_names if dynamics and found.weighted else []
        tested = "" if self.p_value is None else f" (p = {self.p_value:.2g})"
        noise = describe_noise(
            found.weighted, found.redrawn
        ) + " An offset then has no interval." * bool(without)
        tests = f"Whiteness p = {found.whiteness:.2g}; symmetry p = {found.symmetry:.2g}."
        remarks = [
            *self._structure(),
            ("Verdict", f"{self.verdict}{tested}. {self.reason}"),
            ("Fit", f"{self.fit:.1f}%, simulated from the input alone."),
            ("Guarantee", self._promise()),
            ("Noise", f"{noise} {tests}"),
            *(("Note", note) for note in (*found.doubts, *found.notes) if note != self.reason),
        ]
        experiments = self.model.rows.experiments
        title = (
            f"{dynamics.output + ': ' if dynamics else ''}{region.method} at "
            f"{100 * region.confidence:.6g}%, m = {region.m}, {region.rows} rows"
            f"{f' from {experiments} experiments' * (experiments > 1)}"
            f"{f', one every {self.model.timebase}' * (self.model.timebase != Timebase())}"
        )
        return Sheet(title, self._table(without), remarks)

    def to_dict(self) -> dict[str, Any]:
        """The report in plain values, ready for JSON. An infinite end is None."""
        found, dynamics = self.diagnostics, self.model.dynamics
        measures = ("whiteness", "whiteness_after", "symmetry", "skewness", "sensor_step")
        return {
            "output": dynamics.output if dynamics else None,
            "names": list(self.names),
            "estimate": json_numbers(self.estimate),
            "lower": json_numbers(self.intervals.lower),
            "upper": json_numbers(self.intervals.upper),
            "empty": bool(np.any(self.intervals.lower > self.intervals.upper)),
            "bounds": self.bounds,
            "gains": {name: json_numbers(gain) for name, gain in self.gains.items()},
            "single": {name: json_numbers(one) for name, one in self.single.items()},
            "single_guarantee": self.single_guarantee,
            "derived": {name: json_numbers(one) for name, one in self.derived.items()},
            "paths": self.paths,
            "equation": self.equation,
            "fit": json_numbers(self.fit),
            "verdict": self.verdict,
            "reason": self.reason,
            "p_value": self.p_value,
            "trusted": self.trusted,
            "guarantee": self.guarantee,
            "method": self.region.method,
            "confidence": self.region.confidence,
            "m": self.region.m,
            "rows": self.region.rows,
            "samples": self.model.samples,
            "expected_widths": {k: json_numbers(x) for k, x in self._expected_widths().items()},
            "dt": self.model.dt,
            "time_unit": self.model.timebase.unit,
            "diagnostics": {
                **{name: json_numbers(getattr(found, name)) for name in measures},
                "weighted": found.weighted,
                "redrawn": found.redrawn,
                "p_values": {str(code): float(p) for code, p in found.p_values.items()},
                "codes": [note.code for note in (*found.doubts, *found.notes)],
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
