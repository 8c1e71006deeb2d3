"""Models as python-control systems."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from jaxsps._backend.checks import real_array, vectors
from jaxsps._backend.errors import InputError
from jaxsps._backend.precision import namespace, public
from jaxsps._backend.types import Array
from jaxsps.data.clock import Timebase
from jaxsps.data.labels import by_name, parameter_vectors
from jaxsps.methods.several import joint_names
from jaxsps.models.base import Model, require_model
from jaxsps.models.basis_system import system_of
from jaxsps.queries.bands.band import dynamics_of
from jaxsps.sets.region import Region


def coupled_matrices(models: Sequence[Model], thetas: Sequence[Array]) -> tuple[Any, Any]:
    """From each output's θ: A with shape (…, lags, outputs, outputs), and the sums of B."""
    xp, feedback, drive = namespace(thetas), [], []
    for own, (model, theta) in enumerate(zip(models, thetas)):
        form: Any = model.dynamics
        inputs = len(form.inputs) - form.coupled
        lags = [theta[..., form.b(inputs + j)] for j in range(form.coupled)]
        feedback.append(xp.stack([*lags[:own], theta[..., form.a], *lags[own:]], axis=-1))
        drive.append(xp.stack([theta[..., form.b(j)].sum(-1) for j in range(inputs)], axis=-1))
    return xp.stack(feedback, axis=-2), xp.stack(drive, axis=-2)


@public
def state_matrices(models: Sequence[Model], thetas: Any) -> tuple[Array, Array]:
    """A and B of x[t] = A x[t−1] + B u[t−1] + noise, for the models of `arx(u, x, 1, 1)`.

    Each entry is one parameter, so the ends of `intervals` give bounds on A and B.

    Args:
        thetas: the models' parameters in turn, shape (…, d), as in the region of them all.

    Returns:
        A, shape (…, states, states), and B, shape (…, states, inputs).

    Examples:
        >>> models = jaxsps.arx(u, np.column_stack([y, y**3]), 1, 1)
        >>> [part.shape for part in jaxsps.state_matrices(models, np.arange(6))]
        [(2, 2), (2, 1)]
    """
    each = list(models) if isinstance(models, Sequence) else [models]
    forms: Any = [require_model(one).dynamics for one in each]
    first_order = all(x and {x.na, *x.nb, *x.delay} == {1} and not any(x.nf) for x in forms)
    if not first_order or any(x.coupled != len(forms) - 1 or x.nc or x.nd for x in forms):
        raise InputError("A and B need all the models of arx(u, states, na=1, nb=1), with delay 1.")
    names, edges = joint_names(each), np.cumsum([len(one.names) for one in each])
    given = vectors("thetas", real_array("thetas", by_name("thetas", thetas, names)), len(names))
    feedback, drive = coupled_matrices(each, namespace(given).split(given, edges[:-1], axis=-1))
    return feedback[..., 0, :, :], drive


def _state_space(control: Any, models: Sequence[Model], theta: Any, dt: Any, smooth: bool) -> Any:
    if smooth:
        raise InputError("Several outputs export in discrete time only: leave continuous out.")
    a, b = map(np.asarray, state_matrices(models, theta))
    return control.ss(a, b, np.eye(len(a)), 0 * b, dt)


def to_control(
    region: Region,
    model: Model | Sequence[Model],
    thetas: Any = None,
    *,
    sample_time: float | None = None,
    continuous: bool = False,
) -> Any:
    """The estimate, or given parameters, as python-control systems from the inputs to the output.

    The offset and the noise model are left out. Laguerre and Kautz models become state-space
    systems, and the others transfer functions. It needs the `control` extra. The models of
    several outputs become the system of `state_matrices`.

    Args:
        thetas: shape (d,) for one system, or (count, d) for a list, as from `sample`.
        sample_time: in place of the model's own. The signals keep their names.
        continuous: export in continuous time: a process model as it is, with a Padé approximant
            of order 6 for its dead time, and any other by the inverse of Tustin's rule.

    Returns:
        A system, or a list of them.

    Examples:
        >>> model = jaxsps.fir(u, y, 2)
        >>> system = jaxsps.to_control(jaxsps.sps(model, key=0), model, [0.75, -0.3])
        >>> round(float(system.dcgain()), 6)
        0.45
    """
    models = list(model) if isinstance(model, Sequence) else [model]
    if len(models) == 1:
        dynamics_of(region, models[0])
    elif joint_names(list(map(require_model, models))) != region.names:
        raise InputError("The region was made from other models: pass those, in the same order.")
    forms: Any = [require_model(one).dynamics for one in models]
    try:
        import control
    except ModuleNotFoundError:
        raise ModuleNotFoundError("to_control needs python-control: pip install control") from None
    timebase = models[0].timebase.overridden(sample_time)
    dt = True if timebase == Timebase() and not continuous else timebase.dt
    given = parameter_vectors("thetas", region.estimate if thetas is None else thetas, region.names)

    def convert(theta: np.ndarray) -> Any:
        if len(models) > 1:
            return _state_space(control, models, theta, dt, continuous)
        system = system_of(forms[0])
        return (system.to_continuous if continuous else system.to_control)(
            control, theta, cast(float, dt)
        )

    systems = list(map(convert, np.reshape(given, (-1, given.shape[-1]))))
    for system in systems:
        # python-control keeps the dot for naming the signals of a subsystem.
        system.set_inputs([name.replace(".", "_") for name in forms[0].inputs[: system.ninputs]])
        system.set_outputs([form.output.replace(".", "_") for form in forms])
    return systems[0] if given.ndim == 1 else systems
