"""Laguerre and Kautz models: regressions on orthonormal filters of the input."""

import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxsps._backend.checks import whole_number
from jaxsps._backend.errors import InputError
from jaxsps._backend.precision import is_traced, public
from jaxsps._backend.types import Array
from jaxsps.data.dynamics import Dynamics, per_input
from jaxsps.data.record import Record, read_record
from jaxsps.data.rows import Rows
from jaxsps.models.base import count_offsets, require_rows
from jaxsps.models.basis_system import basis_system
from jaxsps.models.lags import dynamic_regression, usable_rows
from jaxsps.models.placement import built
from jaxsps.models.regression import Regression
from jaxsps.models.transients import Transients


def _basis(
    record: Record,
    order: Any,
    pole: float | complex,
    delay: Any,
    extra: int,
    offset: Any,
    at_rest: bool,
) -> Regression:
    inputs, y, extra = record["u"], record.y, whole_number("extra", extra)
    nb, delays = (
        per_input("order", order, inputs.names, 1),
        per_input("delay", delay, inputs.names, 0),
    )
    offsets, at_rest = count_offsets(offset, len(y.lengths)), bool(at_rest)
    dynamics = Dynamics(
        nb, delays, offsets, output=y.names[0], inputs=inputs.names, pole=pole, at_rest=at_rest
    )
    columns, count, system = sum(nb) + offsets, max(nb) + extra, basis_system(dynamics)
    lead = max(delays) + (count - 1) * (pole == 0)
    rows = usable_rows(y, 0 if at_rest else lead, columns, extra)
    require_rows(len(rows), columns + extra, "columns")

    values, ages = inputs.values, Rows.after(0, y.lengths).ages()
    missing: Any = (
        np.zeros(len(values), bool) if is_traced(values) else np.isnan(np.asarray(values)).any(1)
    )
    # After a gap in the input the filters restart, from a state that is unknown.
    starts = (ages == 0) | np.roll(missing, 1)
    first = np.maximum.accumulate(np.where(starts, np.arange(len(starts)), 0))
    unknown, ages = (ages[first] > 0) | (not at_rest), np.arange(len(first)) - first
    steady, states = system.basis_in_frequency(count, np.zeros(1)).real, []
    for signal in (np.nan_to_num(values) if missing.any() else values).T:
        before = unknown * signal[first]
        state = system.basis(count, signal - before, ages)
        states.append(state + before[:, None] * steady if unknown.any() else state)
    if missing.any():
        states = [
            np.where((missing | unknown & (ages < lead - max(delays)))[:, None], np.nan, x)
            for x in states
        ]
        rows = rows.kept(rows.lag(~missing & ~(unknown & (ages < max(delays))), 0))
    transients = None
    if unknown.any() and pole != 0:
        width = len(system.section) - 1
        free = system.basis(width * -(-max(nb) // width), 1.0 * (unknown & (ages == 0)), ages)
        run = np.unique(rows.lag(first, 0), return_inverse=True)[1]
        transients = Transients(rows.lag(free, min(delays)), run, int(run[-1]) + 1)

    def term(which: int, k: int) -> Array:
        if k < 0:
            return rows.lag(values[:, which], delays[which] + k)
        return rows.lag(states[which][:, k], delays[which])

    return dynamic_regression(dynamics, extra, term, record, rows, transients)


@public
def laguerre(
    u: Any,
    y: Any,
    order: int | Sequence[int],
    pole: float,
    *,
    delay: int | Sequence[int] = 1,
    extra: int = 1,
    offset: bool | str = False,
    at_rest: bool = False,
    gaps: str = "error",
    dt: float | None = None,
    length: Any = None,
) -> Regression:
    """y = Σ θₖ Lₖ(q) u + noise: few parameters for a slow, well-damped plant.

    Lₖ(q) = q^−delay · √(1 − p²)/(1 − p q⁻¹) · ((q⁻¹ − p)/(1 − p q⁻¹))^(k−1), so pole 0 is a FIR.
    Regions are exact with `at_rest=True`. Otherwise the filters' initial state is fitted, outside
    θ, and regions are approximate.

    Args:
        pole: p, real and inside (−1, 1); best near the plant's slowest pole.
        extra: how many further basis functions UD-SPS examines.

    The other arguments, and the result, are those of `fir`. See Heuberger, Van den Hof and
    Wahlberg (2005).

    Examples:
        >>> jaxsps.laguerre(u, y, order=2, pole=0.5, at_rest=True).names
        ('L1(u)', 'L2(u)')
    """
    if not isinstance(pole, numbers.Real) or not abs(float(pole)) < 1:
        raise InputError(f"pole must be real and inside (-1, 1), not {pole!r}; see also kautz.")
    record = read_record(y, {"u": u}, gaps, dt).first(length)
    return built(record, _basis, order, float(pole), delay, extra, offset, at_rest)


@public
def kautz(
    u: Any,
    y: Any,
    order: int | Sequence[int],
    pole: complex,
    *,
    delay: int | Sequence[int] = 1,
    extra: int = 1,
    offset: bool | str = False,
    at_rest: bool = False,
    gaps: str = "error",
    dt: float | None = None,
    length: Any = None,
) -> Regression:
    """y = Σ θₖ Kₖ(q) u + noise: few parameters for a resonant plant.

    The Kₖ are the orthonormal two-parameter Kautz functions, whose poles are `pole` and its
    conjugate, repeated. They come in pairs, and the first starts at u[t−delay].

    Args:
        pole: complex, inside the unit circle; best near the plant's resonant pole.

    The other arguments, the result and the guarantee are those of `laguerre`.

    Examples:
        >>> jaxsps.kautz(u, y, order=2, pole=0.6 + 0.5j, at_rest=True).names
        ('K1(u)', 'K2(u)')
    """
    if not isinstance(pole, numbers.Complex) or not abs(complex(pole)) < 1:
        raise InputError(f"pole must be a complex number inside the unit circle, not {pole!r}.")
    record = read_record(y, {"u": u}, gaps, dt).first(length)
    return built(record, _basis, order, complex(pole), delay, extra, offset, at_rest)
