"""The user's own model."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import checkify

from jaxsps._backend.checks import finite_array, whole_number
from jaxsps._backend.errors import InputError
from jaxsps._backend.kernels import kernel
from jaxsps._backend.linalg import safe_norm
from jaxsps._backend.precision import is_traced, public
from jaxsps._backend.pytree import pytree, static
from jaxsps._backend.snapshot import Snapshot, vector_function
from jaxsps._backend.types import Array, Scalar, Series
from jaxsps.data.record import read_record
from jaxsps.data.rows import Rows
from jaxsps.models.base import Guarantee, own_copy, parameter_names, record_fields
from jaxsps.models.equations import Invertible
from jaxsps.models.fitting import Search, minimise_squares
from jaxsps.models.nonlinear import Nonlinear, require_room_to_fit

_ROUND_TRIP_TOLERANCE = 1e-6


@pytree
class CustomEquations(Invertible):
    """The user's two functions. They are traced for one length, and so are never padded."""

    noise_map: Snapshot
    output_map: Snapshot

    def recover(self, theta: Array, outputs: Series) -> Series:
        return self.noise_map(theta, outputs)

    def simulate(self, theta: Array, noise: Series) -> Series:
        return self.output_map(theta, noise)

    # The user's functions run only compiled.
    linearised = kernel()(Invertible.linearised)
    noise_free = kernel()(Invertible.noise_free)


@pytree
class Custom(Nonlinear):
    """A model made of the user's two functions."""

    delay: int = static()

    def padded_size(self, tight: bool) -> int:
        return len(self.rows)

    def exogenous(self) -> tuple[Array | None, Sequence[int]]:
        return self.inputs, [self.delay] * (0 if self.inputs is None else self.inputs.shape[1])


@kernel()
def _fitted(model: CustomEquations) -> tuple[Search, Scalar, checkify.Error]:
    """The search's outcome, how far the maps are from inverses, and any stray index."""
    stray = checkify.checkify(model.noise, checkify.index_checks)(model.estimate)[0]
    found = minimise_squares(model.noise, jax.jacfwd(model.noise), model.estimate)
    rebuilt = model.simulate(found.point, model.recover(found.point, model.outputs))
    error = safe_norm(rebuilt - model.outputs) / jnp.maximum(safe_norm(model.outputs), 1e-300)
    return found, error, stray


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
    length: Any = None,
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
        length: test only the first rows. The functions still see all n.

    Returns:
        A model, with its `estimate` and whether the search for it `converged`.

    Examples:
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
    output = record.y
    if len(output.names) > 1 or len(output.lengths) > 1:
        raise InputError("A custom model takes one output of shape (n,): join experiments first.")
    guess = finite_array("initial_guess", initial_guess).reshape(-1)
    n, d = len(output.values), whole_number("The length of initial_guess", len(guess), 1)
    require_room_to_fit(n, d)
    count = (
        n
        if length is None
        else length
        if is_traced(length)
        else whole_number("length", length, d + 1)
    )
    equations = CustomEquations(
        outputs=own_copy(output.values[:, 0]),
        tested=np.arange(n) < count,
        ages=np.arange(n),
        precision=np.full(d + 1, output.precision),
        estimate=guess,
        noise_map=vector_function("noise(theta, y)", noise, (d, n), (n,)),
        output_map=vector_function("simulate(theta, w)", simulate, (d, n), (n,)),
    )
    (estimate, size, *_, converged), error, stray = _fitted(equations)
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
    return Custom(
        outputs=equations.outputs,
        precision=equations.precision,
        names=parameter_names(names, tuple(f"theta{number + 1}" for number in range(d))),
        dynamics=None,
        guarantee=Guarantee.EXACT,
        noise_map=dataclasses.replace(equations, estimate=estimate),
        converged=converged,
        delay=whole_number("delay", delay),
        **record_fields(record, Rows.after(0, output.lengths)),
    )
