"""The noise-free response of a dynamic model, in time and in frequency."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxsps._backend.filters import recurse
from jaxsps._backend.linalg import solve
from jaxsps._backend.precision import namespace
from jaxsps._backend.types import Array
from jaxsps.data.dynamics import Dynamics
from jaxsps.data.rows import Rows
from jaxsps.models.bases import basis_states, realisation


class FrequencyRows(NamedTuple):
    """G = b·θ / ((1 − a·θ)(1 − f·θ)), with one complex row for each frequency."""

    b: Array
    a: Array
    f: Array

    def response(self, theta: Array) -> Array:
        """G at one θ."""
        return self.b @ theta / ((1 - self.a @ theta) * (1 - self.f @ theta))


def _placed(columns: Array, where: slice, d: int) -> Array:
    xp = namespace(columns)
    before, after = (np.zeros((len(columns), size)) for size in (where.start, d - where.stop))
    return xp.concatenate([before, columns, after], axis=1)


def frequency_rows(dynamics: Dynamics, which: int, omega: Array, d: int) -> FrequencyRows:
    """The rows for one input, at frequencies in radians a sample."""
    xp = namespace(omega)
    turn = xp.exp(-1j * omega)

    def lags(first: int, where: slice) -> Array:
        # Powers by repeated products cost a tenth of an exponential each.
        shifts = xp.broadcast_to(turn[:, None], (len(omega), where.stop - where.start))
        return xp.exp(-1j * omega * (first - 1))[:, None] * xp.cumprod(shifts, axis=1)

    b, f = dynamics.b(which), dynamics.f(which)
    terms = lags(dynamics.delay[which], b)
    if dynamics.pole is not None:
        transition, gain = realisation(dynamics.pole, dynamics.nb[which])
        pencil = np.eye(len(gain)) - turn[:, None, None] * transition
        states = (solve if xp is jnp else np.linalg.solve)(pencil, gain[:, None])
        terms = terms[:, :1] * states[:, : dynamics.nb[which], 0]
    parts = [(terms, b), (lags(1, dynamics.a), dynamics.a), (lags(1, f), f)]
    return FrequencyRows(*(_placed(columns, where, d) for columns, where in parts))


def driving_rows(dynamics: Dynamics, inputs: Array, d: int, offset: bool) -> Array:
    """Rows, shape (samples, d), whose product with θ is Σ B u, for inputs that start from rest."""
    rows, xp = Rows.after(0, [len(inputs)]), namespace(inputs)
    total = np.zeros((len(inputs), d))
    total[:, -1] = offset
    for which, (nb, delay) in enumerate(zip(dynamics.nb, dynamics.delay)):
        if dynamics.pole is None:
            columns = xp.stack([rows.lag(inputs[:, which], delay + k) for k in range(nb)], axis=1)
        else:
            never = np.zeros(len(inputs), bool)
            states = basis_states(realisation(dynamics.pole, nb), inputs[:, which], never, never)
            columns = rows.lag(states[:, :nb], delay)
        total = total + _placed(columns, dynamics.b(which), d)
    return total


def time_response(dynamics: Dynamics, driving: Array, theta: Array) -> Array:
    """The output from rest at one θ, given its `driving_rows`."""
    ages = np.arange(len(driving))
    drive = driving @ theta
    for which in range(len(dynamics.nf)):
        direct = driving[:, dynamics.b(which)] @ theta[dynamics.b(which)]
        drive += recurse(theta[dynamics.f(which)], direct, ages)[0] - direct
    return recurse(theta[dynamics.a], jnp.asarray(drive), ages)[0]
