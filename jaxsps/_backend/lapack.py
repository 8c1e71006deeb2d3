"""Keep the LAPACK calls in a user's function from deadlocking.

`linalg.py` says why LAPACK must get one matrix at a time on the CPU. A user's function does not go
through it, so a kernel that holds such a function is rewritten, after its `vmap`s and derivatives.
"""

import functools
from collections.abc import Callable
from typing import Any, cast

import jax

from jaxsps._backend.jaxprs import equations, evaluate, rewritten

# For each primitive, how many axes of its first operand are not batch axes.
_OWN_AXES = {
    **dict.fromkeys(("cholesky", "lu", "triangular_solve", "svd", "eig", "eigh", "schur"), 2),
    **dict.fromkeys(("qr", "geqrf", "geqp3", "householder_product", "ormqr"), 2),
    **dict.fromkeys(("hessenberg", "tridiagonal"), 2),
    "tridiagonal_solve": 1,
}


def calls_lapack(jaxpr: Any) -> bool:
    """Whether a jaxpr calls LAPACK other than through `linalg.py`."""
    return any(step.primitive.name in _OWN_AXES for step in equations(jaxpr, "custom_vmap_call"))


def _looped(step: Any) -> Any:
    """A batched LAPACK equation as a loop over its matrices. Any other as it is."""
    if step.primitive.name not in _OWN_AXES:
        return step
    batch_axes = step.invars[0].aval.ndim - _OWN_AXES[step.primitive.name]
    if batch_axes == 0:
        return step

    def loop(operands: list[Any], depth: int = batch_axes) -> Any:
        if depth == 0:
            return step.primitive.bind(*operands, **step.params)
        return jax.lax.map(functools.partial(loop, depth=depth - 1), operands)

    shapes = [jax.ShapeDtypeStruct(atom.aval.shape, atom.aval.dtype) for atom in step.invars]
    (call,) = jax.make_jaxpr(jax.jit(loop))(shapes).eqns
    return call.replace(invars=step.invars, outvars=step.outvars)


def _is_marked(node: Any) -> bool:
    return getattr(node, "loops_lapack", False) is True


def without_batched_lapack[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """For `jit`: the function, rewritten if its arguments hold a snapshot that asks for it."""

    @functools.wraps(function)
    def traced(*args: P.args, **kwargs: P.kwargs) -> R:
        if not any(map(_is_marked, jax.tree.leaves((args, kwargs), _is_marked))):
            return function(*args, **kwargs)
        jaxpr, shapes = jax.make_jaxpr(lambda: function(*args, **kwargs), return_shape=True)()
        leaves = evaluate(rewritten(jaxpr, _looped), jaxpr.consts)
        return cast(R, jax.tree.unflatten(jax.tree.structure(shapes), leaves))

    return traced
