"""Models as python-control systems."""

from typing import Any

import numpy as np

from jaxsps.data.clock import Timebase
from jaxsps.data.labels import parameter_vectors
from jaxsps.models.base import Model
from jaxsps.models.basis_system import system_of
from jaxsps.queries.bands.band import dynamics_of
from jaxsps.sets.region import Region


def to_control(
    region: Region,
    model: Model,
    thetas: Any = None,
    *,
    sample_time: float | None = None,
    continuous: bool = False,
) -> Any:
    """The estimate, or given parameters, as python-control systems from the inputs to the output.

    The offset and the noise model are left out. Laguerre and Kautz models become state-space
    systems, and the others transfer functions. It needs the `control` extra.

    Args:
        thetas: shape (d,) for one system, or (count, d) for a list, as from `sample`.
        sample_time: in place of the model's own. The signals keep their names.
        continuous: export in continuous time: a process model as it is, with a Padé approximant
            of order 6 for its dead time, and any other by the inverse of Tustin's rule.

    Returns:
        A system, or a list of them.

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
    dt = True if timebase == Timebase() and not continuous else timebase.dt
    given = parameter_vectors("thetas", region.estimate if thetas is None else thetas, region.names)
    convert = getattr(system_of(dynamics), "to_continuous" if continuous else "to_control")
    systems = [convert(control, theta, dt) for theta in np.reshape(given, (-1, given.shape[-1]))]
    for system in systems:
        # python-control keeps the dot for naming the signals of a subsystem.
        system.set_inputs([name.replace(".", "_") for name in dynamics.inputs])
        system.set_outputs([dynamics.output.replace(".", "_")])
    return systems[0] if given.ndim == 1 else systems
