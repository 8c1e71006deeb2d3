"""A user's function, fixed as it is now.

JAX caches compiled code by function, so a function that reads a global would go on using the old
value after the user changed it. A snapshot traces the function anew, and is cached by what it does.
"""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Literal, jaxpr_as_fun

from jaxsps.runtime.checks import InputError
from jaxsps.runtime.precision import traceable
from jaxsps.runtime.pytree import Array, pytree, static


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
        leaves = jaxpr_as_fun(ClosedJaxpr(self.program.jaxpr, self.constants))(*arguments)
        return jax.tree.unflatten(self.program.results, leaves)

    def result_bytes(self) -> int:
        """The size of what one call returns."""
        return sum(_bytes(result) for result in self.program.jaxpr.outvars)

    def peak_bytes(self) -> int:
        """The size of the largest array that one call makes."""
        return max(_sizes(self.program.jaxpr), default=8)


def _bytes(variable: Any) -> int:
    return (
        variable.aval.size * variable.aval.dtype.itemsize if hasattr(variable.aval, "size") else 0
    )


def _sizes(jaxpr: Any) -> Iterator[int]:
    for equation in jaxpr.eqns:
        yield from map(_bytes, equation.outvars)
        for inner in jax.tree.leaves(equation.params):
            if hasattr(inner, "eqns"):
                yield from _sizes(inner)


def _operations(jaxpr: Any) -> tuple[Any, ...]:
    numbers: dict[Any, int] = {}

    def name(atom: Any) -> Any:
        if isinstance(atom, Literal):
            return atom.aval, np.asarray(atom.val).tobytes()
        return atom.aval, numbers.setdefault(atom, len(numbers))

    def setting(value: Any) -> Any:
        # The body of a loop is traced afresh each time, so it too is compared by what it does.
        if isinstance(value, ClosedJaxpr) and not value.consts:
            return _operations(value.jaxpr)
        return tuple(map(setting, value)) if type(value) is tuple else value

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
    program = Program(traced.jaxpr, _operations(traced.jaxpr), jax.tree.structure(shapes))
    return Snapshot(list(traced.consts), program), shapes


def vector_function(
    name: str, function: Callable[..., Any], sizes: tuple[int, ...], shape: tuple[int, ...]
) -> Snapshot:
    """A snapshot of a function of float64 vectors of the given sizes, which must return `shape`."""
    examples = [jax.ShapeDtypeStruct((size,), jnp.float64) for size in sizes]
    as_floats = (lambda *x: jnp.asarray(function(*x), float)) if callable(function) else function
    taken, result = snapshot(name, as_floats, *examples)
    if result.shape != shape:
        raise InputError(f"{name} must return shape {shape}, not {result.shape}.")
    return taken
