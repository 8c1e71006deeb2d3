"""The user's own model."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.experimental import checkify

from jaxsps._backend.checks import InputError, finite_array, whole_number
from jaxsps._backend.kernels import kernel
from jaxsps._backend.linalg import safe_norm
from jaxsps._backend.precision import is_traced, public
from jaxsps._backend.pytree import pytree, static
from jaxsps._backend.snapshot import Snapshot, vector_function
from jaxsps._backend.types import Array
from jaxsps.data.record import read_record
from jaxsps.data.rows import Rows
from jaxsps.models.base import require_rows
from jaxsps.models.invertible import Invertible, minimise_squares
from jaxsps.models.regression import own_copy, parameter_names, whole_record

_ROUND_TRIP_TOLERANCE = 1e-6


@pytree
class Custom(Invertible):
    """A model made of the user's two functions."""

    noise_map: Snapshot
    output_map: Snapshot
    delay: int = static()

    def recover(self, theta: Array, outputs: Array) -> Array:
        return self.noise_map(theta, outputs)

    def simulate(self, theta: Array, noise: Array) -> Array:
        return self.output_map(theta, noise)


@kernel()
def _fitted(model: Custom) -> tuple[Array, Array, Array, checkify.Error]:
    """The estimate, its noise's size, how far the maps are from inverses, and any stray index."""
    stray = checkify.checkify(model.noise, checkify.index_checks)(model.estimate)[0]
    estimate, size = minimise_squares(model.noise, model.estimate)
    rebuilt = model.simulate(estimate, model.noise(estimate))
    error = safe_norm(rebuilt - model.outputs) / jnp.maximum(safe_norm(model.outputs), 1e-300)
    return estimate, size, error, stray


@public
def custom(
    noise: Callable[[Array, Array], Array],
    simulate: Callable[[Array, Array], Array],
    y: Any,
    initial_guess: Any,
    *,
    names: Sequence[str] | None = None,
    u: Any = None,
    delay: int = 1,
    dt: float | None = None,
) -> Custom:
    """Any differentiable model whose noise can be recovered from its output.

    Gradients come from autodiff. The functions close over the input and the initial conditions,
    which must be independent of the noise; past outputs must come from their arguments.

    Args:
        noise: `noise(theta, y)`, in JAX, giving the noise of shape (n,).
        simulate: `simulate(theta, w)`, its inverse, giving the output of shape (n,).
        y: the measured output, shape (n,).
        initial_guess: where the search for the estimate starts, shape (d,).
        names: a name for each parameter.
        u: the input, needed only for the `input_lags` of `spcr` and `lscr`.
        delay: the first of those lags.
        dt: the sample time, as for `fir`.

    Example:
        >>> import jax.numpy as jnp
        >>> def response(theta):
        ...     return theta[0] * jnp.tanh(theta[1] * u)
        >>> measured = 2 * np.tanh(u) + 0.1 * y
        >>> model = jaxsps.custom(
        ...     lambda theta, y: y - response(theta), lambda theta, w: response(theta) + w,
        ...     measured, initial_guess=[1.0, 0.5])
        >>> model.estimate.round().tolist()
        [2.0, 1.0]
    """
    record = read_record(y, {"u": u}, dt=dt, order="fixed")
    output, inputs = record.y, record.get("u")
    if len(output.names) > 1 or len(output.lengths) > 1:
        raise InputError("A custom model takes one output of shape (n,): join experiments first.")
    guess = finite_array("initial_guess", initial_guess).reshape(-1)
    n, d = len(output.values), whole_number("The length of initial_guess", len(guess), 1)
    require_rows(n, d)
    model = Custom(
        outputs=own_copy(output.values[:, 0]),
        inputs=whole_record(inputs),
        reference=None,
        timebase=record.timebase,
        names=parameter_names(names, tuple(f"theta{number + 1}" for number in range(d))),
        rows=Rows.after(0, output.lengths),
        dynamics=None,
        guarantee="exact",
        precision=np.full(d + 1, output.precision),
        estimate=guess,
        tested=np.ones(n, bool),
        noise_map=vector_function("noise(theta, y)", noise, (d, n), (n,)),
        output_map=vector_function("simulate(theta, w)", simulate, (d, n), (n,)),
        delay=whole_number("delay", delay),
    )
    estimate, size, error, stray = _fitted(model)
    if not is_traced(estimate):
        # JAX clamps an index past the end, which would silently make another model.
        if f"shape ({d},)" in (stray.get() or ""):
            raise InputError(
                f"noise(theta, y) reads past the {d} entries of initial_guess: give one for each "
                "parameter."
            )
        if not np.isfinite(size):
            raise InputError(f"noise(theta, y) is not finite at {guess}: change initial_guess.")
        if not error <= _ROUND_TRIP_TOLERANCE:
            raise InputError(
                f"simulate(theta, noise(theta, y)) differs from y by a share of {error:.2g}. "
                "The guarantee needs each function to undo the other, initial conditions included."
            )
    return dataclasses.replace(model, estimate=estimate)
