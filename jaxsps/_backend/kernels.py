"""Compile pure functions, and keep a bounded number of the compiled programs."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, cast

import jax

from jaxsps._backend.lapack import without_batched_lapack
from jaxsps._backend.precision import is_eager, traceable

P = ParamSpec("P")
R = TypeVar("R")

_REFUSED_OPTIONS: set[str] = set()


def compiler_options(thorough: bool = False) -> dict[str, Any]:
    """XLA's options for an outermost `jit`. Other backends than the CPU ignore them."""
    # XLA keeps to 256-bit vectors unless asked; the rank kernels gain up to 2x from 512.
    options: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512}
    if not thorough and jax.__version_info__ < (0, 11):
        # The older code generator compiles in half the time, and loses only on long formulas.
        options["xla_cpu_use_fusion_emitters"] = False
    return options


def tuned_jit(function: Callable[P, R], thorough: bool = False, **settings: Any) -> Callable[P, R]:
    """An outermost `jit`. The options only tune it, so any that XLA refuses is left out."""

    @functools.cache
    def jitted(refused: frozenset[str]) -> Any:
        options = {k: v for k, v in compiler_options(thorough).items() if k not in refused}
        return jax.jit(function, compiler_options=options, **settings)

    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        refused = frozenset(_REFUSED_OPTIONS)
        try:
            return jitted(refused)(*args, **kwargs)
        except Exception as error:
            named = {name for name in compiler_options(thorough) if name in str(error)} - refused
            if not named:
                raise
        _REFUSED_OPTIONS.update(named)
        return call(*args, **kwargs)

    return call


def kernel(*static: str) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Compile a pure function, with the named arguments static."""

    def compiled(function: Callable[P, R]) -> Callable[P, R]:
        pure = traceable(without_batched_lapack(function))
        nested = jax.jit(pure, static_argnames=static)
        # Only an outermost jit may carry compiler options.
        outermost = tuned_jit(pure, static_argnames=static)

        @functools.wraps(function)
        def call(*args: P.args, **kwargs: P.kwargs) -> R:
            return cast(R, (outermost if is_eager() else nested)(*args, **kwargs))

        return call

    return compiled
