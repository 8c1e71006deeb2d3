"""Laguerre and Kautz models: regressions on orthonormal filters of the input."""

import bisect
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
from jaxsps.models.base import Guarantee, require_rows
from jaxsps.models.basis_system import BasisSystem, system_of
from jaxsps.models.lags import dynamic_regression, usable_rows
from jaxsps.models.regression import Regression

_FORGOTTEN = 1e-3  # What is left of an unknown initial state in the first row that is kept.


def _transient(transition: np.ndarray, most: int) -> int:
    def forgotten(steps: int) -> bool:
        return bool(np.linalg.norm(np.linalg.matrix_power(transition, steps + 1), 2) <= _FORGOTTEN)

    return bisect.bisect_left(range(most), True, key=forgotten)


def _basis(
    record: Record,
    order: Any,
    pole: float | complex,
    delay: Any,
    extra: int,
    offset: bool,
    at_rest: bool,
) -> Regression:
    inputs, y, extra = record["u"], record.y, whole_number("extra", extra)
    nb, delays = (
        per_input("order", order, inputs.names, 1),
        per_input("delay", delay, inputs.names, 0),
    )
    dynamics = Dynamics(nb, delays, bool(offset), output=y.names[0], inputs=inputs.names, pole=pole)
    columns, count, system = sum(nb) + dynamics.offset, max(nb) + extra, system_of(dynamics)
    assert isinstance(system, BasisSystem)
    require_rows(len(usable_rows(y, 0, columns, extra)), columns + extra, "columns")
    transient = _transient(system.realisation(count)[0], max(y.lengths))
    rows = usable_rows(y, 0 if at_rest else max(delays) + transient, columns, extra)

    values, whole = inputs.values, Rows.after(0, y.lengths)
    missing: Any = (
        np.zeros(len(values), bool) if is_traced(values) else np.isnan(values).any(axis=1)
    )
    # After a gap the filters restart, and their states are unknown for a transient.
    starts = (whole.ages() == 0) | np.roll(missing, 1)
    first = np.maximum.accumulate(np.where(starts, np.arange(len(starts)), 0))
    held = (whole.ages()[first] > 0) | (not at_rest)
    steady, states = system.basis_in_frequency(count, np.zeros(1)).real, []
    for signal in (np.nan_to_num(values) if missing.any() else values).T:
        before = held * signal[first]
        state = system.basis(count, signal - before, np.arange(len(first)) - first)
        states.append(state if not held.any() else state + before[:, None] * steady)
    if missing.any():
        unknown: Any = np.convolve(missing, np.ones(transient + 1))[: len(missing), None] > 0
        states = [np.where(unknown, np.nan, state) for state in states]

    def term(which: int, k: int) -> Array:
        if k < 0:
            return rows.lag(values[:, which], delays[which] + k)
        return rows.lag(states[which][:, k], delays[which])

    exact = pole == 0 or (at_rest and not missing.any())
    guarantee = Guarantee.EXACT if exact else Guarantee.APPROXIMATE
    return dynamic_regression(dynamics, extra, term, record, rows, guarantee)


@public
def laguerre(
    u: Any,
    y: Any,
    order: int | Sequence[int],
    pole: float,
    *,
    delay: int | Sequence[int] = 1,
    extra: int = 1,
    offset: bool = False,
    at_rest: bool = False,
    gaps: str = "error",
    dt: float | None = None,
    length: Any = None,
) -> Regression:
    """y = Σ θₖ Lₖ(q) u + noise: few parameters for a slow, well-damped plant.

    Lₖ(q) = q^−delay · √(1 − p²)/(1 − p q⁻¹) · ((q⁻¹ − p)/(1 − p q⁻¹))^(k−1), so pole 0 is a FIR.
    Regions are exact with `at_rest=True`. Otherwise the rows in the filters' transient are
    dropped, and regions are approximate.

    Args:
        pole: p, real and inside (−1, 1); best near the plant's slowest pole.
        extra: how many further basis functions UD-SPS examines.

    The other arguments, and the result, are those of `fir`. See Heuberger, Van den Hof and
    Wahlberg (2005).

    Example:
        >>> jaxsps.laguerre(u, y, order=2, pole=0.5, at_rest=True).names
        ('L1(u)', 'L2(u)')
    """
    if not isinstance(pole, numbers.Real) or not abs(float(pole)) < 1:
        raise InputError(f"pole must be real and inside (-1, 1), not {pole!r}; see also kautz.")
    return (
        read_record(y, {"u": u}, gaps, dt)
        .first(length)
        .for_each_output(lambda one: _basis(one, order, float(pole), delay, extra, offset, at_rest))
    )


@public
def kautz(
    u: Any,
    y: Any,
    order: int | Sequence[int],
    pole: complex,
    *,
    delay: int | Sequence[int] = 1,
    extra: int = 1,
    offset: bool = False,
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

    Example:
        >>> jaxsps.kautz(u, y, order=2, pole=0.6 + 0.5j, at_rest=True).names
        ('K1(u)', 'K2(u)')
    """
    if not isinstance(pole, numbers.Complex) or not abs(complex(pole)) < 1:
        raise InputError(f"pole must be a complex number inside the unit circle, not {pole!r}.")
    return (
        read_record(y, {"u": u}, gaps, dt)
        .first(length)
        .for_each_output(
            lambda one: _basis(one, order, complex(pole), delay, extra, offset, at_rest)
        )
    )
