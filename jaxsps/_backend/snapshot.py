"""A user's function, fixed as it is now.

JAX caches compiled code by function, so a function that reads a global would go on using the old
value after the user changed it. A snapshot traces the function anew, and is cached by what it does.
"""

import dataclasses
import hashlib
from collections.abc import Callable
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal

from jaxsps._backend.devices import on_cpu
from jaxsps._backend.errors import InputError
from jaxsps._backend.jaxprs import equations, evaluate, is_jaxpr, rewritten, unwrapped
from jaxsps._backend.lapack import calls_lapack
from jaxsps._backend.precision import traceable
from jaxsps._backend.pytree import pytree, static
from jaxsps._backend.types import Array


@dataclasses.dataclass(frozen=True)
class Program:
    """A jaxpr that compares equal to another with the same operations."""

    jaxpr: Any = dataclasses.field(compare=False)
    operations: tuple[Any, ...]
    results: Any

    def __deepcopy__(self, _: Any) -> "Program":
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "A model or region made from your own function cannot be pickled: store the data and "
            "the key, which make it again."
        )


@pytree
class Snapshot:
    """A traced function, with the arrays that it closed over as leaves."""

    constants: list[Array]
    program: Program = static()

    def __call__(self, *arguments: Array) -> Any:
        leaves = evaluate(self.program.jaxpr, self.constants, *arguments)
        return jax.tree.unflatten(self.program.results, leaves)

    @property
    def loops_lapack(self) -> bool:
        """Whether a kernel that holds this function must give LAPACK one matrix at a time."""
        return on_cpu() and calls_lapack(self.program.jaxpr)

    def result_bytes(self) -> int:
        """The size of what one call returns."""
        return sum(_bytes(result) for result in self.program.jaxpr.outvars)

    def peak_bytes(self) -> int:
        """The size of the largest array that one call makes."""
        made = (result for step in equations(self.program.jaxpr) for result in step.outvars)
        return max(map(_bytes, made), default=8)


def _bytes(variable: Any) -> int:
    return (
        variable.aval.size * variable.aval.dtype.itemsize if hasattr(variable.aval, "size") else 0
    )


def _operations(jaxpr: Any) -> tuple[Any, ...]:
    numbers: dict[Any, int] = {}

    def name(atom: Any) -> Any:
        if isinstance(atom, Literal):
            return atom.aval, np.asarray(atom.val).tobytes()
        return atom.aval, numbers.setdefault(atom, len(numbers))

    def setting(value: Any) -> Any:
        # The body of a loop is traced afresh each time, so it too is compared by what it does.
        if is_jaxpr(value) and not getattr(value, "consts", None):
            return _operations(unwrapped(value))
        return tuple(map(setting, value)) if isinstance(value, tuple) else value

    def describe(step: Any) -> tuple[Any, ...]:
        settings = tuple(step.params.items())
        cached = step.primitive.name == "jit"
        atoms = tuple(map(name, [*step.invars, *step.outvars]))
        return step.primitive, settings if cached else setting(settings), atoms

    inputs = tuple(map(name, [*jaxpr.constvars, *jaxpr.invars]))
    return inputs, tuple(map(describe, jaxpr.eqns)), tuple(map(name, jaxpr.outvars))


def snapshot(name: str, function: Callable[..., Any], *examples: Any) -> tuple[Snapshot, Any]:
    """Trace a function of arrays like the examples. Also gives the shapes of its results."""
    if not callable(function):
        raise InputError(f"{name} must be a function, not {type(function).__name__}.")
    try:
        traced, shapes = jax.make_jaxpr(traceable(lambda *x: function(*x)), return_shape=True)(
            *examples
        )
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        raise InputError(
            f"{name} cannot be traced by JAX: write it with jax.numpy, and with jnp.where or "
            "lax.scan in place of Python's if and while on array values."
        ) from error
    jaxpr = unwrapped(traced)
    program = Program(jaxpr, _operations(jaxpr), jax.tree.structure(shapes))
    return Snapshot(list(traced.consts), program), shapes


def _with_own_arrays(taken: Snapshot) -> Snapshot:
    """A snapshot that shares no memory with the caller, who may go on to change an array."""
    contents = hashlib.sha256()

    def copy(value: Any) -> Any:
        mutable = hasattr(value, "__array__") and not isinstance(value, jax.Array)
        return np.array(value) if mutable else value

    # The arrays of an inner jit are part of the program, so they must tell programs apart.
    def copy_inner(value: Any) -> Any:
        own = copy(value)
        if own is not value:
            contents.update(own.tobytes())
        return own

    def copy_scalars(step: Any) -> Any:
        atoms = [Literal(copy(x.val), x.aval) if isinstance(x, Literal) else x for x in step.invars]
        return step.replace(invars=atoms)

    jaxpr = rewritten(taken.program.jaxpr, copy_scalars, copy_inner)
    program = Program(jaxpr, (taken.program.operations, contents.digest()), taken.program.results)
    return Snapshot(list(map(copy, taken.constants)), program)


def vector_function(
    name: str, function: Callable[..., Any], sizes: tuple[int, ...], shape: tuple[int, ...]
) -> Snapshot:
    """A snapshot of a function of float64 vectors of the given sizes, which must return `shape`."""
    examples = [jax.ShapeDtypeStruct((size,), jnp.float64) for size in sizes]
    as_floats = (lambda *x: jnp.asarray(function(*x), float)) if callable(function) else function
    taken, result = snapshot(name, as_floats, *examples)
    if result.shape != shape:
        raise InputError(f"{name} must return shape {shape}, not {result.shape}.")
    return _with_own_arrays(taken)
