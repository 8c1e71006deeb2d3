"""The linear system that a dynamic model stands for: its responses, poles and export."""

import abc
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Complex, Float

from jaxsps._backend.filters import recurse, shifted
from jaxsps._backend.precision import namespace
from jaxsps._backend.pytree import pytree, static
from jaxsps._backend.types import Array, Columns, Series, Theta
from jaxsps.data.dynamics import Orders


class FrequencyRows(NamedTuple):
    """G = b·θ / (1 − a·θ), with one complex row for each frequency. `a` is None without poles."""

    b: Complex[Array, "k d"]
    a: Complex[Array, "k d"] | None


class LinearSystem(abc.ABC):
    """The noise-free map from the inputs to the output, for any θ. Time is in samples.

    It is a pytree of arrays, so kernels may take it. `which` numbers the inputs.
    """

    @abc.abstractmethod
    def frequency_fraction(self, theta: Theta, which: int, omega: Array) -> tuple[Array, Array]:
        """G's numerator and denominator, both stable, at frequencies in radians a sample."""

    @abc.abstractmethod
    def response(self, theta: Theta, inputs: Columns, offset: bool) -> Series:
        """The output for inputs that start from rest, with or without the offset."""

    @abc.abstractmethod
    def delay(self, theta: Theta, which: int) -> Any:
        """The delay, in samples."""

    @abc.abstractmethod
    def poles(self, theta: Theta, which: int) -> np.ndarray:
        """On the host: the poles in z, other than those of the delay."""

    @abc.abstractmethod
    def to_control(self, control: Any, theta: np.ndarray, dt: Any) -> Any:
        """The system in python-control."""

    @abc.abstractmethod
    def gains(self, thetas: Float[Array, "*batch d"]) -> Float[Array, "*batch inputs"]:
        """The static gain from each input."""

    @abc.abstractmethod
    def formula(self, theta: np.ndarray, which: int, name: str) -> str:
        """One input's part of the model's equation."""

    def to_continuous(self, control: Any, theta: np.ndarray, dt: float) -> Any:
        """The system in continuous time, by default through the inverse of Tustin's rule."""
        whole, parts = self.to_control(control, theta, dt), []
        for which in range(whole.ninputs):
            a, b, c, d = control.ssdata(control.ss(whole[0, which]))
            inverse, one = np.linalg.inv(a + np.eye(len(a))), np.eye(len(a))
            parts.append(
                control.ss(
                    2 / dt * inverse @ (a - one),
                    4 / dt * inverse @ b,
                    c @ inverse,
                    d - c @ inverse @ b,
                )
            )
        return control.ss([], [], [], np.ones((1, len(parts))), 0) * control.append(*parts)

    def frequency_response(self, theta: Theta, which: int, omega: Array) -> Array:
        """G at frequencies in radians a sample."""
        numerator, denominator = self.frequency_fraction(theta, which, omega)
        return numerator / denominator

    def gain_rows(self, which: int, d: int) -> FrequencyRows | None:
        """The static gain as a ratio of two forms that are linear in θ, if it is one."""
        return self.frequency_rows(which, np.zeros(1), d)

    def steady_denominator(self, theta: Array, which: int) -> Any:
        """A number whose sign changes where the static gain passes through infinity."""
        return 1.0

    def frequency_rows(self, which: int, omega: Array, d: int) -> FrequencyRows | None:
        """G as a ratio of two forms that are linear in θ, if it is one."""
        return None

    def response_rows(self, inputs: Columns, offset: bool, d: int) -> Columns | None:
        """The rows whose product with θ is the response, if that is linear in θ."""
        return None


def written_sum(weights: Array, term: Callable[[int], str]) -> str:
    """A weighted sum as text, with the middle of a long one left out."""
    parts = [f"{weight:.4g}{term(k)}" for k, weight in enumerate(weights)]
    return " + ".join([*parts[:3], "...", parts[-1]] if len(parts) > 9 else parts).replace(
        "+ -", "- "
    )


def _placed(columns: Array, where: slice, d: int) -> Array:
    before, after = (np.zeros((len(columns), size)) for size in (where.start, d - where.stop))
    return namespace(columns).concatenate([before, columns, after], axis=1)


def lag_responses(omega: Array, first: int, count: int) -> Array:
    """e^(−iωk) for `count` lags k. Repeated products cost a tenth of an exponential each."""
    xp = namespace(omega)
    shifts = xp.broadcast_to(xp.exp(-1j * omega)[:, None], (len(omega), count))
    return xp.exp(-1j * omega * (first - 1))[:, None] * xp.cumprod(shifts, axis=1)


@pytree
class PolynomialSystem(LinearSystem):
    """A y = Σ (B/F) u + offset."""

    orders: Orders = static()
    without_a: bool = static(default=False, kw_only=True)

    def terms_in_time(self, which: int, signal: Series) -> Columns:
        """What each coefficient of B multiplies."""
        first, ages = self.orders.delay[which], np.arange(len(signal))
        lags = [shifted(signal, first + k, ages) for k in range(self.orders.nb[which])]
        return namespace(signal).stack(lags, axis=1)

    def terms_in_frequency(self, which: int, omega: Array) -> Array:
        """The frequency response of each of those terms."""
        return lag_responses(omega, self.orders.delay[which], self.orders.nb[which])

    def frequency_fraction(self, theta: Theta, which: int, omega: Array) -> tuple[Array, Array]:
        parts = theta[self.orders.a], theta[self.orders.f(which)]
        a, f = (1 - lag_responses(omega, 1, len(part)) @ part for part in parts)
        return self.terms_in_frequency(which, omega) @ theta[self.orders.b(which)], a * f

    def formula(self, theta: np.ndarray, which: int, name: str) -> str:
        first, denominator = self.orders.delay[which], self._denominator(theta, which)
        top = written_sum(
            theta[self.orders.b(which)], lambda k: f" q^-{first + k}" * (first + k > 0)
        )
        bottom = written_sum(denominator, lambda k: f" q^-{k}" * (k > 0))
        return f"({top}){f' / ({bottom})' * (len(denominator) > 1)} * {name}"

    def frequency_rows(self, which: int, omega: Array, d: int) -> FrequencyRows | None:
        form = self.orders
        poles = [part for part in (form.a, form.f(which)) if part.stop > part.start]
        if len(poles) > 1:
            return None
        a = [_placed(lag_responses(omega, 1, part.stop - part.start), part, d) for part in poles]
        b = _placed(self.terms_in_frequency(which, omega), form.b(which), d)
        return FrequencyRows(b, a[0] if a else None)

    def response(self, theta: Theta, inputs: Columns, offset: bool) -> Series:
        form, ages = self.orders, np.arange(len(inputs))
        drive = offset * theta[-1]
        for which, signal in enumerate(inputs.T):
            direct = self.terms_in_time(which, signal) @ theta[form.b(which)]
            drive = drive + recurse(theta[form.f(which)], direct, ages)
        return recurse(theta[form.a], drive, ages)

    def response_rows(self, inputs: Columns, offset: bool, d: int) -> Columns | None:
        if self.orders.na or any(self.orders.nf):
            return None
        terms = enumerate(inputs.T)
        placed = (_placed(self.terms_in_time(j, u), self.orders.b(j), d) for j, u in terms)
        return sum(placed, offset * np.eye(d)[-1])

    def steady_denominator(self, theta: Array, which: int) -> Any:
        a, f = theta[..., self.orders.a], theta[..., self.orders.f(which)]
        return (1 - (not self.without_a) * a.sum(-1)) * (1 - f.sum(-1))

    def gains(self, thetas: Array) -> Array:
        each = [
            thetas[..., self.orders.b(j)]
            @ self.terms_in_frequency(j, np.zeros(1)).real[0]
            / self.steady_denominator(thetas, j)
            for j in range(len(self.orders.nb))
        ]
        return namespace(each).stack(each, axis=-1)

    def delay(self, theta: Theta, which: int) -> Any:
        return self.orders.delay[which]

    def _denominator(self, theta: Array, which: int) -> np.ndarray:
        a, f = theta[self.orders.a], theta[self.orders.f(which)]
        return np.convolve(np.append(1, -a), np.append(1, -f))

    def poles(self, theta: Theta, which: int) -> np.ndarray:
        return np.roots(self._denominator(theta, which))

    def to_control(self, control: Any, theta: np.ndarray, dt: Any) -> Any:
        pairs = [
            (np.append(np.zeros(delay), theta[self.orders.b(j)]), self._denominator(theta, j))
            for j, delay in enumerate(self.orders.delay)
        ]
        return transfer_function(control, pairs, dt)


def transfer_function(control: Any, pairs: Sequence[Sequence[Array]], dt: Any) -> Any:
    """A python-control system from each input's numerator and denominator, in powers of q⁻¹."""
    # python-control reads falling powers of z, so both sides need the same degree.
    padded = [
        [np.pad(side, (0, max(map(len, pair)) - len(side))) for side in pair] for pair in pairs
    ]
    return control.tf(*([list(side)] for side in zip(*padded)), dt)
