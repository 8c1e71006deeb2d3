"""Is a controller stable for every plant in a region, and with what margins?"""

import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from jaxsps._backend.checks import finite_array
from jaxsps._backend.errors import InputError
from jaxsps._backend.precision import public, to_host
from jaxsps._backend.types import Array
from jaxsps.decide.certificate import Loop, certified_modulus, winds
from jaxsps.decide.validate import require_dynamic_report
from jaxsps.models.base import Model
from jaxsps.models.basis_system import system_of
from jaxsps.models.transfer import LinearSystem
from jaxsps.queries.bands.band import edge_members
from jaxsps.report.findings import Code
from jaxsps.report.report import Report
from jaxsps.report.text import Printed, Sheet, interval_cells

_FREQUENCIES = 1500


class Worst(NamedTuple):
    """Margins: min |1 + CG|, the factor by which the gain may rise, and the phase in degrees."""

    modulus: float
    gain_margin: float
    phase_margin: float


@dataclasses.dataclass(frozen=True, repr=False)
class Margins(Printed):
    """The outcome of `margins`. It prints as a table.

    Attributes:
        stable: True if every plant is stable, False if one is not, and None if that is open.
        guaranteed: whether `stable` and the next three are proved for the whole region. If not,
            they are those of `sampled`.
        modulus: a lower bound on min |1 + CG|.
        gain_margin: likewise on the factor by which the gain may rise.
        phase_margin: likewise on the phase margin, in degrees.
        sampled: the worst of those three over sampled plants, which is no bound.
        nominal: those of the estimate.
    """

    stable: bool | None
    guaranteed: bool
    modulus: float
    gain_margin: float
    phase_margin: float
    sampled: Worst
    nominal: Worst
    reason: str

    def sheet(self) -> Sheet:
        columns = [self.nominal, self.sampled, (self.modulus, self.gain_margin, self.phase_margin)]
        table = [["margin", "estimate", "worst sampled", "at least"][: 3 + self.guaranteed]]
        for name, values in zip(["modulus", "gain", "phase (degrees)"], zip(*columns)):
            cells = [f"{value:.3g}" for value in values[:2]]
            table.append(
                [name, *cells, *interval_cells(0, values[2], np.inf)[1:2] * self.guaranteed]
            )
        return Sheet(
            "The closed loop, over the confidence region", table, [("Stable", self.reason)]
        )


def _coefficients(controller: Any, model: Model) -> tuple[np.ndarray, np.ndarray]:
    if hasattr(controller, "isctime"):
        import control

        if not controller.issiso():
            raise InputError("The controller must have one input and one output: pass one loop's.")
        if controller.isctime(strict=True):
            if len(control.zeros(controller)) > len(control.poles(controller)):
                raise InputError("The controller is improper: add a filter to its derivative.")
            controller = control.tf(controller).sample(model.dt, "tustin")
        elif controller.dt not in (True, None) and abs(controller.dt / model.dt - 1) > 0.05:
            raise InputError(
                f"The controller's sample time is {controller.dt:g}, and the model's is "
                f"{model.dt:g}: resample the controller."
            )
        top, bottom = (np.ravel(side) for side in control.tfdata(controller))
        controller = (
            (np.pad(top, (len(bottom) - len(top), 0)), bottom)
            if len(top) <= len(bottom)
            else ([1], [0])
        )
    if not isinstance(controller, tuple | list) or len(controller) != 2:
        raise InputError("controller must be a python-control system, or (numerator, denominator).")
    top, bottom = (np.ravel(finite_array("The controller", side)) for side in controller)
    if len(top) == 0 or len(bottom) == 0 or bottom[0] == 0:
        raise InputError("The controller is not causal: its denominator must not start with 0.")
    return top, bottom


def _loop_gains(
    system: LinearSystem, loop: Loop, plants: list[Array], omega: np.ndarray
) -> Iterator[tuple[Any, Any]]:
    """The numerator and the denominator of CG at these frequencies, for each plant."""
    (top, bottom), rows = loop.at(omega), system.frequency_rows(loop.which, omega, len(plants[0]))
    for theta in plants:
        if rows is None:
            b, a = system.frequency_fraction(theta, loop.which, omega)
            yield top * b, bottom * a
        else:
            yield (
                top * (rows.b @ theta),
                bottom if rows.a is None else bottom * (1 - rows.a @ theta),
            )


def _worst(numerator: np.ndarray, denominator: np.ndarray) -> Worst:
    """One plant's margins, from its loop gain. An unstable loop has none."""
    if winds(numerator + denominator):
        return Worst(0.0, 1.0, 0.0)
    gain = numerator[1:] / denominator[1:]

    def where_zero(level: np.ndarray) -> np.ndarray:
        k = np.flatnonzero(level[:-1] * level[1:] < 0)
        return gain[k] + (gain[k + 1] - gain[k]) * level[k] / (level[k] - level[k + 1])

    axis = np.append(where_zero(gain.imag), gain[-1]).real
    rise = np.min(-1 / axis[(axis < 0) & (axis > -1)], initial=np.inf)
    phase = np.min(np.abs(np.angle(-where_zero(np.abs(gain) - 1), deg=True)), initial=np.inf)
    return Worst(float(np.abs(1 + gain).min()), float(rise), float(phase))


@public
def margins(report: Report, controller: Any, *, input: int | str | None = None) -> Margins:
    """Whether u = C (r − y) is stable for every plant in a report's region, and the worst margins.

    For a quadric region of a model that is linear in θ, or a ratio of two such forms (FIR, bases,
    ARX, output error), the answer is guaranteed, between the frequencies of the grid too. For any
    other, such as a process model's, it comes from sampled plants. It runs on the host.

    Args:
        controller: a python-control system, or (numerator, denominator) in powers of q⁻¹. One in
            continuous time is sampled by Tustin's rule.
        input: the input that it drives, if there are several.

    Returns:
        `Margins`.

    Examples:
        >>> report = jaxsps.analyze(jaxsps.fir(u, y, 2), key=0)
        >>> found = jaxsps.margins(report, ([0.3], [1, -1]))
        >>> found.stable, found.guaranteed
        (True, True)
    """
    dynamics = require_dynamic_report("margins", report)
    report = to_host(report)
    loop, region = (
        Loop(*_coefficients(controller, report.model), dynamics.input_number(input)),
        report.region,
    )
    system, lowest = to_host(system_of(dynamics)), 0.01 / max(report.model.samples, 100)
    turns = 8 * int(system.delay(report.estimate, loop.which) + max(dynamics.nb) + 64)
    omega = np.unique(
        np.r_[np.geomspace(lowest, np.pi, _FREQUENCIES)[:-1], np.linspace(0, np.pi, turns)]
    )
    edge, unbounded = to_host(edge_members(region))
    plants = [report.estimate, *edge[np.isfinite(edge).all(axis=1)]]
    with np.errstate(all="ignore"):
        each = np.array([_worst(*gain) for gain in _loop_gains(system, loop, plants, omega)])
    nominal, sampled = Worst(*each[0].tolist()), Worst(*each.min(axis=0).tolist())

    def outcome(stable: bool | None, reason: str, bound: float | None = None) -> Margins:
        worst = sampled
        if bound is not None:
            worst = Worst(
                bound,
                1 / (1 - bound) if bound < 1 else np.inf,
                float(np.degrees(2 * np.arcsin(min(bound / 2, 1)))),
            )
        return Margins(stable, bound is not None, *worst, sampled, nominal, reason)

    if not report.trusted:
        return outcome(
            None, f"not known. The model is {report.verdict}, so its region may miss the plant."
        )
    if sampled.modulus == 0:
        where = "the estimate" if nominal.modulus == 0 else "some plants of the region"
        return outcome(False, f"no. The loop is unstable for {where}.")
    bound = certified_modulus(region, loop, np.append(omega[:-1:8], np.pi))
    widened = any(
        note.code in (Code.WIDENED, Code.COARSE_SENSOR) for note in report.diagnostics.notes
    )
    caution = (
        " The report's intervals are wider than the region, so keep some margin in hand." * widened
    )
    if bound:
        return outcome(
            True, f"yes, for every plant of the region and at every frequency.{caution}", bound
        )
    if unbounded or bound is not None:
        return outcome(
            None,
            "not proved, though no sampled plant is unstable. Lower the controller's gain, or "
            "record more data.",
        )
    return outcome(
        True, f"yes, for {len(plants):,} plants from the region's edge. That is no proof.{caution}"
    )
