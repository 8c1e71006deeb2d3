"""Try a model on data that it has not seen."""

from typing import Any, NamedTuple

import numpy as np

from jaxsps._backend.errors import InputError
from jaxsps._backend.precision import public, require_host
from jaxsps.data.dynamics import Dynamics
from jaxsps.data.record import matched_inputs, read_record
from jaxsps.models.simulation import simulate_record
from jaxsps.report.report import Report, Reports, percent_fit


class Validation(NamedTuple):
    """The outcome of `validate`.

    Attributes:
        simulated: the output from the input alone, with NaN where earlier inputs would be needed.
        fit: 100·(1 − ‖y − ŷ‖/‖y − ȳ‖) over the other samples.
    """

    simulated: np.ndarray
    fit: float


def require_dynamic_report(caller: str, report: Any) -> Dynamics:
    """The structure of one report's model, which must have a transfer function of its own."""
    require_host(caller)
    if not isinstance(report, Report):
        hint = ": pass one output's, as reports[0]" * isinstance(report, Reports)
        raise InputError(
            f"{caller} needs a report from analyze or identify, not {type(report).__name__}{hint}."
        )
    if report.model.dynamics is None or report.model.dynamics.coupled:
        raise InputError(f"{caller} needs a dynamic model of one output, such as fir or process.")
    return report.model.dynamics


@public
def validate(report: Report, u: Any, y: Any, *, gaps: str = "error") -> Validation:
    """Simulate a report's model on another record. It runs on the host.

    θ stays as it is, and only the initial state is fitted. So is the level, if the model has an
    offset for each experiment.

    Returns:
        A `Validation`.

    Examples:
        >>> report = jaxsps.analyze(jaxsps.fir(u[:100], y[:100], 2), key=0)
        >>> round(jaxsps.validate(report, u[100:], y[100:]).fit, -1)
        50.0
    """
    dynamics, record = require_dynamic_report("validate", report), read_record(y, {"u": u}, gaps)
    if len(record.y.names) > 1:
        raise InputError(f"y has {len(record.y.names)} outputs: pass that of this report alone.")
    inputs = matched_inputs("u", record, dynamics.inputs, report.model.timebase)
    outputs = np.asarray(record.y.values[:, 0])
    simulated = simulate_record(
        report.model, report.model_estimate, inputs, outputs, record.y.lengths
    )
    compared = np.where(np.isnan(simulated), np.nan, outputs)
    if not np.isfinite(compared).any():
        raise InputError(
            "The record is no longer than the model's delay and lags: use a longer one."
        )
    return Validation(simulated, percent_fit(compared, simulated))
