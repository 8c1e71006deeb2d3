"""Single intervals for what engineers read off a model: poles, time constants and rise times."""

from collections import OrderedDict
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from jaxsps._backend.precision import to_host
from jaxsps._backend.types import Array
from jaxsps.models.base import Model
from jaxsps.models.basis_system import system_of
from jaxsps.models.process_system import Channel, ProcessDynamics
from jaxsps.queries.bands.responses import settling_samples, unit_input
from jaxsps.report.joint import gain_names
from jaxsps.report.uncertainty import Single, Uncertainty

_RISE = 1 - np.exp(-1)
Triples: TypeAlias = OrderedDict[str, tuple[float, ...]]


def _triples(names: Sequence[str], found: Single, least: Any = -np.inf) -> Triples:
    lower = np.nan_to_num(np.minimum(found.lower, found.estimate), nan=-np.inf, neginf=-np.inf)
    upper = np.nan_to_num(np.maximum(found.upper, found.estimate), nan=np.inf, posinf=np.inf)
    ends = np.array([found.estimate, np.maximum(lower, least), upper]).T.tolist()
    return OrderedDict(zip(names, map(tuple, ends)))


def _poles(uncertainty: Uncertainty, model: Model, which: int, name: str) -> Triples:
    """Each real pole with its time constant, and each complex pair's frequency and damping."""
    system, dt = to_host(system_of(model.dynamics)), model.dt

    def rates(theta: np.ndarray) -> np.ndarray:
        poles = system.poles(theta, which) + 0j
        poles = poles[np.lexsort([poles.imag, -np.abs(poles).round(12)])]
        return (np.log(np.maximum(np.abs(poles), 1e-300)) + 1j * np.angle(poles)) / dt

    own = rates(np.asarray(uncertainty.halves.estimate))
    real = np.flatnonzero((np.abs(np.sin(own.imag * dt)) < 1e-9) & (own != 0))
    pairs = np.flatnonzero(np.sin(own.imag * dt) >= 1e-9)

    def quantities(thetas: np.ndarray) -> np.ndarray:
        s = np.array([rates(theta) for theta in thetas])
        times = np.where(s.real < 0, -1 / s.real, np.inf)
        return np.hstack(
            [
                np.exp(s * dt).real[:, real],
                times[:, real],
                np.abs(s[:, pairs]),
                (-s.real / np.abs(s))[:, pairs],
            ]
        )

    kinds = [
        ("pole", real),
        ("time constant", real),
        ("natural frequency", pairs),
        ("damping", pairs),
    ]
    names = [f"{kind} {k + 1} of {name}" for kind, among in kinds for k in range(len(among))]
    least = [0 if name.startswith(("time", "natural")) else -np.inf for name in names]
    if not names:
        return OrderedDict()
    found = uncertainty.single(quantities)
    if uncertainty.open_pole:
        found = found._replace(
            lower=np.full(len(names), -np.inf), upper=np.full(len(names), np.inf)
        )
    return _triples(names, found, least)


def _settling_step(model: Model, estimate: np.ndarray, which: int) -> Array:
    """A unit step on one input, for as long as the estimate's response takes to settle."""
    assert model.dynamics is not None
    samples = settling_samples(model, estimate, which)
    return unit_input("step", samples, len(model.dynamics.inputs), which)


def _rise_time(uncertainty: Uncertainty, model: Model, which: int, name: str) -> Triples:
    """When the step response first reaches 63% of the gain, between samples by interpolation."""
    system, estimate = to_host(system_of(model.dynamics)), np.asarray(uncertainty.halves.estimate)
    inputs = _settling_step(model, estimate, which)

    def times(thetas: np.ndarray) -> np.ndarray:
        curves = np.array([system.response(theta, inputs, False) for theta in thetas])
        shares = np.pad(curves / system.gains(thetas)[:, which, None], ((0, 0), (1, 0)))
        after, rows = np.argmax(shares >= _RISE, axis=1), np.arange(len(shares))
        low, high = shares[rows, after - 1], shares[rows, after]
        samples = np.maximum(after - 2 + (_RISE - low) / (high - low), 0)
        return model.dt * np.where(after > 0, samples, np.inf)[:, None]

    return _triples([f"time to 63% of {name}"], uncertainty.single(times), 0)


def derived_intervals(uncertainty: Uncertainty, model: Model) -> Triples:
    """For each input: the time to 63%, and the poles if they are estimated."""
    found: Triples = OrderedDict()
    form: Any = model.dynamics
    for which, name in enumerate(gain_names(model)):
        path = form.paths[which] if isinstance(form, ProcessDynamics) else Channel()
        if not path.integrating and not path.fixed:
            found.update(_rise_time(uncertainty, model, which, name))
        if (form.na or any(form.nf[which : which + 1])) and not path.fixed:
            found.update(_poles(uncertainty, model, which, name))
    return found


def beyond_parameters(derived: Triples) -> Triples:
    """Those that a process model's own parameters do not already give."""

    def is_new(name: str) -> bool:
        only_lag = name.startswith("time constant 1") and name.replace("1", "2", 1) not in derived
        return not only_lag and not name.startswith(("pole", "damping"))

    return OrderedDict((name, ends) for name, ends in derived.items() if is_new(name))


def acts_in_passing(uncertainty: Uncertainty, model: Model, which: int) -> bool:
    """Whether an input whose gain may be 0 has a step response that is clearly not, at its peak."""
    system, estimate = to_host(system_of(model.dynamics)), np.asarray(uncertainty.halves.estimate)
    inputs = _settling_step(model, estimate, which)
    inputs = inputs[: max(model.samples // 10, 10)]
    with np.errstate(all="ignore"):
        peak = np.argmax(np.abs(system.response(estimate, inputs, False))) + 1
    found = uncertainty.single(
        lambda thetas: np.array([system.response(x, inputs[:peak], False)[-1:] for x in thetas])
    )
    # The peak was chosen from the data, so it must stand well clear.
    return bool(abs(found.estimate[0]) > found.upper[0] - found.lower[0])
