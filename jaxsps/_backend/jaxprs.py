"""Read and rewrite traced programs. Older versions of JAX wrap a jaxpr to hold its constants."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
from jax.extend.core import Jaxpr


def is_jaxpr(value: Any) -> bool:
    """Whether this is a jaxpr, wrapped or not."""
    return hasattr(value, "eqns")


def unwrapped(jaxpr: Any) -> Any:
    """The jaxpr itself."""
    return jaxpr if isinstance(jaxpr, Jaxpr) else jaxpr.jaxpr


def evaluate(jaxpr: Any, constants: list[Any], *arguments: Any) -> list[Any]:
    """Run a jaxpr with these constants."""
    # Some of JAX's own functions make a NaN on purpose.
    with jax.debug_nans(False):
        return jax.core.eval_jaxpr(unwrapped(jaxpr), constants, *arguments)


def equations(jaxpr: Any, skip: str = "") -> Iterator[Any]:
    """Every equation at every depth, except those inside the primitive named `skip`."""
    for equation in jaxpr.eqns:
        yield equation
        if equation.primitive.name != skip:
            for inner in filter(is_jaxpr, jax.tree.leaves(list(equation.params.values()))):
                yield from equations(inner, skip)


def rewritten(
    jaxpr: Any, change: Callable[[Any], Any], constant: Callable[[Any], Any] = lambda value: value
) -> Any:
    """The jaxpr, with `change` applied to each equation and `constant` to each inner constant."""

    def inner(value: Any) -> Any:
        if not is_jaxpr(value):
            return value
        new = rewritten(value, change, constant)
        held = getattr(new, "consts", None)
        return new.replace(consts=list(map(constant, held))) if held else new

    def setting(value: Any) -> Any:
        return jax.tree.map(inner, value) if any(map(is_jaxpr, jax.tree.leaves(value))) else value

    steps = [
        change(step.replace(params={name: setting(value) for name, value in step.params.items()}))
        for step in jaxpr.eqns
    ]
    new = unwrapped(jaxpr).replace(eqns=steps)
    return new if isinstance(jaxpr, Jaxpr) else jaxpr.replace(jaxpr=new)
