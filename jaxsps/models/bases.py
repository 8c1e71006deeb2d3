"""Laguerre and Kautz models: regressions on orthonormal filters of the input."""

import bisect
import numbers
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsps._backend.checks import InputError, whole_number
from jaxsps._backend.kernels import kernel
from jaxsps._backend.linalg import solve
from jaxsps._backend.precision import is_traced, public
from jaxsps._backend.types import Array
from jaxsps.data.dynamics import Dynamics, per_input
from jaxsps.data.record import Record, read_record
from jaxsps.data.rows import Rows
from jaxsps.models.base import require_rows
from jaxsps.models.lags import dynamic_regression, usable_rows
from jaxsps.models.regression import Regression

_FORGOTTEN = 1e-3  # What is left of an unknown initial state in the first row that is kept.


def realisation(pole: float | complex, order: int) -> tuple[np.ndarray, np.ndarray]:
    """(A, B) such that x[t] = A x[t−1] + B u[t] holds at least `order` basis functions of u.

    They are the states of a cascade of all-pass sections, each an orthogonal matrix.
    """
    if isinstance(pole, complex):
        b, c = 2 * pole.real / (1 + abs(pole) ** 2), -(abs(pole) ** 2)
        sb, sc = np.sqrt(1 - b * b), np.sqrt(1 - c * c)
        section = np.array([[-b * c, c * sb, sc], [sb, b, 0], [-b * sc, sb * sc, -c]])
    else:
        section = np.array([[pole, np.sqrt(1 - pole**2)], [np.sqrt(1 - pole**2), -pole]])
    width = len(section) - 1
    size = width * -(-order // width)
    system = np.zeros((size, size + 1))
    feed = np.eye(size + 1)[-1]
    for start in range(0, size, width):
        mapped = section @ np.vstack([np.eye(size + 1)[start : start + width], feed])
        system[start : start + width], feed = mapped[:-1], mapped[-1]
    return system[:, :-1], system[:, -1]


@kernel()
def basis_states(system: tuple[Array, Array], signal: Array, restarts: Array, held: Array) -> Array:
    """The basis functions of a signal. A restart is from zero, or where `held` from balance."""
    transition, gain = system
    balance = solve(jnp.eye(len(gain)) - transition, gain[:, None])[:, 0]

    def step(state: Array, sample: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        value, restart, hold = sample
        state = transition @ jnp.where(restart, hold * value * balance, state) + gain * value
        return state, state

    return jax.lax.scan(step, jnp.zeros_like(gain), (signal, restarts, held))[1]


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
    dynamics = Dynamics(y.names[0], inputs.names, nb, delays, bool(offset), pole=pole)
    columns = sum(nb) + dynamics.offset
    require_rows(len(usable_rows(y, 0, columns, extra)), columns + extra, "columns")
    system = realisation(pole, max(nb) + extra)
    transient = _transient(system[0], max(y.lengths))
    rows = usable_rows(y, 0 if at_rest else max(delays) + transient, columns, extra)

    values, starts = inputs.values, Rows.after(0, y.lengths).ages() == 0
    missing = np.zeros(len(starts), bool) if is_traced(values) else np.isnan(values).any(axis=1)
    # After a gap the filters restart, and their states are unknown for a transient.
    resumed = np.roll(missing, 1) & ~starts
    unknown = np.convolve(missing, np.ones(transient + 1))[: len(missing)] if missing.any() else 0
    states = []
    for which in range(len(nb)):
        signal = np.nan_to_num(values[:, which]) if missing.any() else values[:, which]
        state = basis_states(system, signal, starts | resumed, resumed | (not at_rest))
        if not is_traced(state):
            state = np.where(np.reshape(unknown, (-1, 1)) > 0, np.nan, state)
        states.append(state)

    def term(which: int, k: int) -> Array:
        if k < 0:
            return rows.lag(values[:, which], delays[which] + k)
        return rows.lag(states[which][:, k], delays[which])

    exact = pole == 0 or (at_rest and not missing.any())
    guarantee = "exact" if exact else "approximate"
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
) -> Regression:
    """y = Σ θₖ Lₖ(q) u + noise: few parameters for a slow, well-damped plant.

    Lₖ(q) = q^−delay · √(1 − p²)/(1 − p q⁻¹) · ((q⁻¹ − p)/(1 − p q⁻¹))^(k−1), so pole 0 is a FIR.
    Regions are exact with `at_rest=True`. Otherwise the rows in the filters' transient are
    dropped, and regions are approximate.

    Args:
        pole: p, real and inside (−1, 1); best near the plant's slowest pole.
        extra: how many further basis functions UD-SPS examines.

    The other arguments are those of `fir`.

    Example:
        >>> jaxsps.laguerre(u, y, order=2, pole=0.5, at_rest=True).names
        ('L1(u)', 'L2(u)')
    """
    if not isinstance(pole, numbers.Real) or not abs(float(pole)) < 1:
        raise InputError(f"pole must be real and inside (-1, 1), not {pole!r}; see also kautz.")
    return read_record(y, {"u": u}, gaps, dt).for_each_output(
        lambda one: _basis(one, order, float(pole), delay, extra, offset, at_rest)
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
) -> Regression:
    """y = Σ θₖ Kₖ(q) u + noise: few parameters for a resonant plant.

    The Kₖ are the orthonormal two-parameter Kautz functions, whose poles are `pole` and its
    conjugate, repeated. They come in pairs, and the first starts at u[t−delay].

    Args:
        pole: complex, inside the unit circle; best near the plant's resonant pole.

    The other arguments, and the guarantee, are those of `laguerre`.

    Example:
        >>> jaxsps.kautz(u, y, order=2, pole=0.6 + 0.5j, at_rest=True).names
        ('K1(u)', 'K2(u)')
    """
    if not isinstance(pole, numbers.Complex) or not abs(complex(pole)) < 1:
        raise InputError(f"pole must be a complex number inside the unit circle, not {pole!r}.")
    return read_record(y, {"u": u}, gaps, dt).for_each_output(
        lambda one: _basis(one, order, complex(pole), delay, extra, offset, at_rest)
    )
