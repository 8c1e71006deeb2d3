"""The linear system of a process model: lags, a zero, an integrator and a dead time."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from jaxsps._backend.filters import Ages, recurse, taps
from jaxsps._backend.precision import namespace
from jaxsps._backend.pytree import pytree, static
from jaxsps._backend.types import Array, Columns, Series, Theta
from jaxsps.data.dynamics import Dynamics
from jaxsps.models.basis_system import system_of
from jaxsps.models.transfer import FrequencyRows, LinearSystem, lag_responses, transfer_function

_PADE_ORDER = 6
SHORTEST_LAG = 0.02  # In samples.


class Channel(NamedTuple):
    """The structure from one input.

    Attributes:
        fixed: a lag and a dead time in samples, for a path of which only the gain is fitted.
    """

    poles: int = 1
    zero: bool = False
    integrating: bool = False
    fixed: tuple[float, float] | None = None

    @property
    def parameters(self) -> tuple[str, ...]:
        """The names of its parameters, in their order in θ."""
        lags = ("time constant", "damping")[: self.poles]
        return ("gain",) if self.fixed else ("gain", *lags, *["zero"] * self.zero, "dead time")


class Terms(NamedTuple):
    """K (1 + zero s) e^(−delay s) / (1 + 2 damping lag s + lag² s²), with time in samples."""

    gain: Any
    lag: Any
    damping: Any
    zero: Any
    delay: Any


def _unit_responses(path: Channel, terms: Terms, t: Array) -> tuple[Any, Any]:
    """The step response at gain 1 without the zero, and its derivative, at times from 0."""
    xp, lag = namespace(terms, t), terms.lag
    if path.poles == 0:
        return t, 1.0 * (t > 0)
    if path.poles == 1:
        step, slope, total, square = -xp.expm1(-t / lag), xp.exp(-t / lag) / lag, lag, 0
    else:
        # The two poles are kept a little apart, where the formula has a removable singularity.
        gap = terms.damping**2 - 1
        root = xp.sqrt(xp.where(xp.abs(gap) < 1e-8, 1e-8, gap) + 0j)
        slow, fast = (
            xp.exp(-t / lag * rate) for rate in (1 / (terms.damping + root), terms.damping + root)
        )
        odd = ((slow - fast) / (2 * root)).real
        step, slope = 1 - (slow + fast).real / 2 - terms.damping * odd, odd / lag
        total, square = 2 * terms.damping * lag, lag**2
    return (t - total * step - square * slope, step) if path.integrating else (step, slope)


def lag_feedback(path: Channel, terms: Terms) -> Array:
    """The sampled lags, as `recurse` takes them."""
    xp = namespace(terms)
    if path.poles < 2:
        return xp.exp(-np.ones(path.poles) / terms.lag)
    root = xp.sqrt(xp.where(terms.damping == 1, 1e-30, terms.damping**2 - 1) + 0j)
    poles = xp.exp(-1 / (terms.damping + root) / terms.lag) + xp.exp(
        -(terms.damping + root) / terms.lag
    )
    return xp.stack([poles.real, -xp.exp(-2 * terms.damping / terms.lag)])


def sampled(path: Channel, terms: Terms) -> tuple[Any, Array, Array]:
    """For a held input, exactly: the first lag, and the numerators of K and of K · zero."""
    xp = namespace(terms)
    denominator = xp.append(1.0, -lag_feedback(path, terms))
    whole = xp.convolve(denominator, np.array([1.0, -1.0])) if path.integrating else denominator
    first = xp.floor(terms.delay)
    times = xp.maximum(np.arange(len(whole) + 1) - (terms.delay - first), 0)
    step, slope = _unit_responses(path, terms, times)
    plain, zero = (
        xp.convolve(whole, xp.diff(x))[: len(whole)] for x in (step, slope * (times > 0))
    )
    # For slow lags these are differences of nearly equal numbers, whose sums are known.
    plain = plain + (denominator.sum() - plain.sum()) / len(plain)
    return first.astype(int) + 1, plain, zero - zero.mean()


def path_columns(path: Channel, terms: Terms, change: Series, ages: Ages) -> list[Array]:
    """The responses from rest that K, and K · zero if there is one, multiply."""
    first, *numerators = sampled(path, terms)
    filtered = recurse(lag_feedback(path, terms), change, ages)
    filtered = recurse(np.ones(1), filtered, ages) if path.integrating else filtered
    delayed = namespace(filtered, first).where(
        ages >= first, namespace(filtered, first).roll(filtered, first), 0
    )
    return [taps(numerator, delayed, 0, ages) for numerator in numerators[: 1 + path.zero]]


@pytree
class ProcessSystem(LinearSystem):
    """y = Σ K (1 + T s) e^(−Ls) / (lags) u + offset, with θ in the record's unit of time."""

    dt: Any
    paths: tuple[Channel, ...] = static()

    def start(self, which: int) -> int:
        """Where an input's parameters begin in θ."""
        return sum(len(path.parameters) for path in self.paths[:which])

    def terms(self, theta: Array, which: int) -> Terms:
        """An input's parameters, with time in samples, clipped to values with a meaning."""
        path, xp = self.paths[which], namespace(theta)
        own = dict(zip(path.parameters, theta[self.start(which) :]))
        lag, delay = path.fixed or (
            own.get("time constant", self.dt) / self.dt,
            own["dead time"] / self.dt,
        )
        return Terms(
            own["gain"] * self.dt**path.integrating,
            xp.maximum(lag, SHORTEST_LAG / 2),
            xp.maximum(own.get("damping", 1.0), 1e-4),
            own.get("zero", 0.0) / self.dt,
            xp.maximum(delay, -1.0),
        )

    def path_response(self, theta: Array, which: int, change: Series, ages: Ages) -> Series:
        """The response from rest to one input."""
        terms = self.terms(theta, which)
        columns = path_columns(self.paths[which], terms, change, ages)
        return terms.gain * (columns[0] + terms.zero * columns[-1])

    def response(self, theta: Theta, inputs: Columns, offset: bool) -> Series:
        ages = np.arange(len(inputs))
        return sum(
            (self.path_response(theta, j, u, ages) for j, u in enumerate(inputs.T)),
            offset * theta[-1],
        )

    def _fraction(self, theta: Array, which: int) -> tuple[Any, Array, Array]:
        path, terms, xp = self.paths[which], self.terms(theta, which), namespace(theta)
        first, plain, zero = sampled(path, terms)
        denominator = xp.append(1.0, -lag_feedback(path, terms))
        denominator = xp.convolve(denominator, np.array([1.0, -1.0])[: 1 + path.integrating])
        return first, terms.gain * (plain + terms.zero * zero), denominator

    def frequency_fraction(self, theta: Theta, which: int, omega: Array) -> tuple[Array, Array]:
        first, top, bottom = self._fraction(theta, which)
        shifts = lag_responses(omega, 0, len(top))
        return namespace(first, omega).exp(-1j * omega * first) * (shifts @ top), shifts @ bottom

    def gains(self, thetas: Array) -> Array:
        return thetas[..., np.array([self.start(j) for j in range(len(self.paths))])]

    def gain_rows(self, which: int, d: int) -> FrequencyRows:
        return FrequencyRows(np.eye(1, d, self.start(which), dtype=complex), None)

    def delay(self, theta: Theta, which: int) -> Any:
        return self.terms(theta, which).delay

    def poles(self, theta: Theta, which: int) -> np.ndarray:
        path, terms = self.paths[which], self.terms(theta, which)
        rates = np.roots([1, 2 * terms.damping, 1]) if path.poles == 2 else -np.ones(path.poles)
        return np.append(np.exp(rates / terms.lag), [1.0] * path.integrating)

    def to_control(self, control: Any, theta: np.ndarray, dt: Any) -> Any:
        fractions = (self._fraction(theta, j) for j in range(len(self.paths)))
        return transfer_function(
            control, [(np.pad(top, (k, 0)), bottom) for k, top, bottom in fractions], dt
        )

    def _in_s(
        self, theta: np.ndarray, which: int, dt: float
    ) -> tuple[list[float], list[float], float]:
        """The numerator and the denominator in falling powers of s, and the dead time."""
        path, terms = self.paths[which], self.terms(theta, which)
        lag, gain = terms.lag * dt, terms.gain / dt**path.integrating
        lags = [[1], [lag, 1], [lag**2, 2 * terms.damping * lag, 1]][path.poles]
        top = [gain * terms.zero * dt] * path.zero + [gain]
        return top, lags + [0] * path.integrating, max(float(terms.delay), 0) * dt

    def to_continuous(self, control: Any, theta: np.ndarray, dt: float) -> Any:
        parts = [self._in_s(theta, j, dt) for j in range(len(self.paths))]
        delays: list[Any] = [control.pade(delay, _PADE_ORDER) for _, _, delay in parts]
        return control.tf(
            *(
                [[np.convolve(np.array(part[k]), pade[k]) for part, pade in zip(parts, delays)]]
                for k in (0, 1)
            )
        )

    def formula(self, theta: np.ndarray, which: int, name: str) -> str:
        path, terms = self.paths[which], self.terms(theta, which)
        top, lags, delay = self._in_s(theta, which, self.dt)
        if path.poles == 2 and terms.damping < 1:
            factors = [f"(1 + {lags[1]:.4g} s + {lags[0]:.4g} s^2)"]
        else:
            times = -1 / np.roots(lags[: path.poles + 1]).real
            factors = [f"(1 + {time:.4g} s)" for time in sorted(times, reverse=True)]
        factors = ["s"] * path.integrating + factors
        zero = (
            f" (1 {'-' if terms.zero < 0 else '+'} {abs(terms.zero) * self.dt:.4g} s)" * path.zero
        )
        bottom = factors[0] if len(factors) == 1 else f"({' '.join(factors)})"
        return f"{top[-1]:.4g}{zero} exp(-{delay:.4g} s) / {bottom} * {name}"


@dataclasses.dataclass(frozen=True, kw_only=True)
class ProcessDynamics(Dynamics):
    """The structure of a process model."""

    paths: tuple[Channel, ...]
    dt: float

    @property
    def integrates(self) -> bool:
        return any(path.integrating for path in self.paths)

    @property
    def names(self) -> tuple[str, ...]:
        each = zip(self.inputs, self.paths)
        return (
            *(f"{one} of {name}" for name, path in each for one in path.parameters),
            *self.offset_names,
        )


@system_of.register
def _process_system(dynamics: ProcessDynamics) -> ProcessSystem:
    return ProcessSystem(dynamics.dt, dynamics.paths)
