"""Models as python-control systems."""

from typing import Any

import numpy as np

from jaxsps.data.clock import Timebase
from jaxsps.data.dynamics import Dynamics
from jaxsps.data.labels import parameter_vectors
from jaxsps.models.base import Model
from jaxsps.models.bases import realisation
from jaxsps.queries.bands.band import dynamics_of
from jaxsps.sets.base import Region


def _transfer_function(control: Any, dynamics: Dynamics, theta: np.ndarray, dt: Any) -> Any:
    numerators, denominators = [], []
    for which, delay in enumerate(dynamics.delay):
        numerator = np.append(np.zeros(delay), theta[dynamics.b(which)])
        denominator = np.convolve(
            np.append(1, -theta[dynamics.a]), np.append(1, -theta[dynamics.f(which)])
        )
        # python-control reads falling powers of z, so both sides need the same degree.
        length = max(len(numerator), len(denominator))
        numerators.append(np.pad(numerator, (0, length - len(numerator))))
        denominators.append(np.pad(denominator, (0, length - len(denominator))))
    return control.tf([numerators], [denominators], dt)


def _state_space(control: Any, dynamics: Dynamics, theta: np.ndarray, dt: Any) -> Any:
    assert dynamics.pole is not None
    parts = []
    for which, (nb, delay) in enumerate(zip(dynamics.nb, dynamics.delay)):
        transition, gain = realisation(dynamics.pole, nb)
        weights = np.pad(theta[dynamics.b(which)], (0, len(gain) - nb))[None]
        basis = control.ss(transition, gain[:, None], weights @ transition, weights @ gain, dt)
        parts.append(basis * control.ss(control.tf([1], np.eye(1, delay + 1)[0], dt)))
    return control.ss([], [], [], np.ones((1, len(parts))), dt) * control.append(*parts)


def to_control(
    region: Region, model: Model, thetas: Any = None, *, sample_time: float | None = None
) -> Any:
    """The estimate, or given parameters, as python-control systems from the inputs to the output.

    The offset and the noise model are left out. Laguerre and Kautz models become state-space
    systems, and the others transfer functions. It needs the `control` extra.

    Args:
        thetas: shape (d,) for one system, or (count, d) for a list, as from `sample`.
        sample_time: in place of the model's own. The signals keep their names.

    Example:
        >>> model = jaxsps.fir(u, y, 2)
        >>> system = jaxsps.to_control(jaxsps.sps(model, key=0), model, [0.75, -0.3])
        >>> round(float(system.dcgain()), 6)
        0.45
    """
    dynamics = dynamics_of(region, model)
    try:
        import control
    except ModuleNotFoundError:
        raise ModuleNotFoundError("to_control needs python-control: pip install control") from None
    timebase = model.timebase.overridden(sample_time)
    dt = True if timebase == Timebase() else timebase.dt
    given = parameter_vectors("thetas", region.estimate if thetas is None else thetas, region.names)
    convert = _transfer_function if dynamics.pole is None else _state_space
    systems = [
        convert(control, dynamics, theta, dt) for theta in given.reshape(-1, given.shape[-1])
    ]
    for system in systems:
        # python-control keeps the dot for naming the signals of a subsystem.
        system.set_inputs([name.replace(".", "_") for name in dynamics.inputs])
        system.set_outputs([dynamics.output.replace(".", "_")])
    return systems[0] if given.ndim == 1 else systems
