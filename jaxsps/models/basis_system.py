"""The linear system of a Laguerre or Kautz model."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxsps._backend.filters import Ages, recurse, shifted
from jaxsps._backend.precision import namespace
from jaxsps._backend.pytree import pytree
from jaxsps._backend.types import Array, Columns, Series, Theta
from jaxsps.data.dynamics import Dynamics
from jaxsps.models.transfer import LinearSystem, PolynomialSystem, lag_responses, written_sum


def _section(pole: float | complex) -> np.ndarray:
    """[[A, B], [C, D]] of the all-pass filter with this pole. It is an orthogonal matrix."""
    if isinstance(pole, complex):
        b, c = 2 * pole.real / (1 + abs(pole) ** 2), -(abs(pole) ** 2)
        sb, sc = np.sqrt(1 - b * b), np.sqrt(1 - c * c)
        return np.array([[-b * c, c * sb, sc], [sb, b, 0], [-b * sc, sb * sc, -c]])
    return np.array([[pole, np.sqrt(1 - pole**2)], [np.sqrt(1 - pole**2), -pole]])


@pytree
class BasisSystem(PolynomialSystem):
    """B is a sum of orthonormal functions: the states of a cascade of one all-pass `section`."""

    section: Array = dataclasses.field(kw_only=True)

    def _cascade(self, count: int, feed: Array, lag: Callable, feedback: Callable) -> Array:
        """The first states, given how to delay a signal and how to pass it through 1/(1 − Σ)."""
        xp, states = namespace(self.section, feed), list[Array]()
        a, b, c, d = (
            self.section[:-1, :-1],
            self.section[:-1, -1],
            self.section[-1, :-1],
            self.section[-1, -1],
        )
        # (I − A q⁻¹)⁻¹ is (I + (A − tr A) q⁻¹)/det(I − A q⁻¹) for matrices of size 1 and 2.
        trace, later = xp.trace(a), a @ b - xp.trace(a) * b
        poles = xp.stack([trace, (xp.trace(a @ a) - trace**2) / 2])[: len(a)]
        while len(states) < count:
            filtered = feedback(poles, feed)
            new = [now * filtered + then * lag(filtered) for now, then in zip(b, later)]
            states, feed = (
                states + new,
                d * feed + lag(sum(x * weight for x, weight in zip(new, c))),
            )
        return xp.stack(states[:count]).T

    def basis(self, count: int, signal: Series, ages: Ages) -> Columns:
        """The first basis functions of a signal, from rest in each run, with no delay."""
        return self._cascade(
            count, signal, lambda x: shifted(x, 1, ages), lambda f, x: recurse(f, x, ages)
        )

    def basis_in_frequency(self, count: int, omega: Array) -> Array:
        """Their frequency responses."""
        shifts = lag_responses(omega, 1, len(self.section) - 1)
        return self._cascade(
            count, 1 + 0j * omega, lambda x: x * shifts[:, 0], lambda f, x: x / (1 - shifts @ f)
        )

    def terms_in_time(self, which: int, signal: Series) -> Columns:
        ages = np.arange(len(signal))
        return shifted(
            self.basis(self.orders.nb[which], signal, ages), self.orders.delay[which], ages
        )

    def terms_in_frequency(self, which: int, omega: Array) -> Array:
        delay = lag_responses(omega, self.orders.delay[which], 1)
        return delay * self.basis_in_frequency(self.orders.nb[which], omega)

    def formula(self, theta: np.ndarray, which: int, name: str) -> str:
        pole, kind = self.poles(theta, which)[0], "LK"[len(self.section) - 2]
        terms = written_sum(theta[self.orders.b(which)], lambda k: f" {kind}{k + 1}")
        return f"({terms}; pole {pole:.4g}, delay {self.orders.delay[which]}) * {name}"

    def realisation(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """(A, B) such that x[t] = A x[t−1] + B u[t] holds at least `count` basis functions."""
        width = len(self.section) - 1
        size = width * -(-count // width)
        system, feed = np.zeros((size, size + 1)), np.eye(size + 1)[-1]
        for start in range(0, size, width):
            mapped = self.section @ np.vstack([np.eye(size + 1)[start : start + width], feed])
            system[start : start + width], feed = mapped[:-1], np.asarray(mapped[-1])
        return system[:, :-1], system[:, -1]

    def poles(self, theta: Theta, which: int) -> np.ndarray:
        return np.resize(np.linalg.eigvals(self.section[:-1, :-1]), self.orders.nb[which])

    def to_control(self, control: Any, theta: np.ndarray, dt: Any) -> Any:
        parts = []
        for which, (nb, delay) in enumerate(zip(self.orders.nb, self.orders.delay)):
            transition, gain = self.realisation(nb)
            weights = np.pad(theta[self.orders.b(which)], (0, len(gain) - nb))[None]
            basis = control.ss(transition, gain[:, None], weights @ transition, weights @ gain, dt)
            parts.append(basis * control.ss(control.tf([1], np.eye(1, delay + 1)[0], dt)))
        return control.ss([], [], [], np.ones((1, len(parts))), dt) * control.append(*parts)


def basis_system(dynamics: Dynamics) -> BasisSystem:
    """The linear system of a model with a basis pole."""
    assert dynamics.pole is not None
    return BasisSystem(dynamics.orders, section=_section(dynamics.pole))


@functools.singledispatch
def system_of(dynamics: Dynamics | None) -> LinearSystem:
    """The linear system of a model's structure, which it must have."""
    assert dynamics is not None
    return PolynomialSystem(dynamics.orders) if dynamics.pole is None else basis_system(dynamics)
