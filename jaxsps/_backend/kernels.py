"""Compile pure functions, and keep a bounded number of the compiled programs."""

import collections
import contextlib
import contextvars
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from jaxsps._backend.lapack import without_batched_lapack
from jaxsps._backend.precision import is_eager, marked, to_host, traceable

# A program holds up to 200 memory maps, and Linux kills a process that has 65,530.
_MOST_PROGRAMS = 150
_WORTH_COMPILING = 2e10  # NumPy makes this many multiplications while XLA compiles a kernel.

_ONE_OFF = contextvars.ContextVar("jaxsps_one_off", default=False)
_REFUSED_OPTIONS: set[str] = set()
_IN_USE: "collections.OrderedDict[Compiled, int]" = collections.OrderedDict()
_CHANGING = threading.RLock()


def compiler_options(thorough: bool = False) -> dict[str, Any]:
    """XLA's options for an outermost `jit`. Other backends than the CPU ignore them."""
    # XLA keeps to 256-bit vectors unless asked; the rank kernels gain up to 2x from 512.
    options: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512}
    if thorough:
        # The host's threads already share these batches, and XLA's own would only hinder them.
        options["xla_disable_hlo_passes"] = "cpu-parallel-task-assigner"
    return options


class Compiled:
    """An outermost `jit`, whose programs are dropped when it is the least recently used."""

    def __init__(self, function: Callable[..., Any], thorough: bool = False, **settings: Any):
        self._function, self._thorough, self._settings = function, thorough, settings
        self._reset()

    def _reset(self) -> None:
        # JAX's caches are keyed on the function, so a new wrapper releases all that the old held.
        @functools.wraps(self._function)
        def counted(*args: Any, **kwargs: Any) -> Any:
            with _CHANGING:
                while sum(_IN_USE.values()) >= _MOST_PROGRAMS:
                    _IN_USE.popitem(last=False)[0]._reset()
                _IN_USE[self] = _IN_USE.get(self, 0) + 1
            return self._function(*args, **kwargs)

        every = compiler_options(self._thorough)
        self._options = {name: every[name] for name in every.keys() - _REFUSED_OPTIONS}
        self._jitted = jax.jit(counted, compiler_options=self._options, **self._settings)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with _CHANGING:
            if self in _IN_USE:
                _IN_USE.move_to_end(self)
        jitted, options = self._jitted, self._options
        try:
            return jitted(*args, **kwargs)
        except Exception as error:
            # The options only tune the code, so one that this XLA refuses is left out.
            if not (refused := [name for name in options if name in str(error)]):
                raise
        _REFUSED_OPTIONS.update(refused)
        self._reset()
        return self(*args, **kwargs)


@contextlib.contextmanager
def one_off() -> Iterator[None]:
    """Mark work that is seldom repeated at the same size, so that compiling must pay at once."""
    with marked(_ONE_OFF, True):
        yield


def is_quicker_in_numpy(multiplications: float) -> bool:
    """Whether a job of this size should be left uncompiled."""
    return _ONE_OFF.get() and is_eager() and multiplications < _WORTH_COMPILING


def kernel[**P, R](
    *static: str, in_numpy: Callable[..., bool] | None = None, thorough: bool = False
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Compile a pure function of arrays, with the named arguments static.

    Args:
        in_numpy: for a function that also runs uncompiled, whether to do so on given arguments.
        thorough: whether the host's threads call it side by side.
    """

    def compiled(function: Callable[P, R]) -> Callable[P, R]:
        pure = traceable(without_batched_lapack(function))
        # Only an outermost jit may carry compiler options.
        nested = jax.jit(pure, static_argnames=static)
        outermost = Compiled(pure, thorough, static_argnames=static)

        @functools.wraps(function)
        def call(*args: P.args, **kwargs: P.kwargs) -> R:
            if in_numpy and is_eager() and in_numpy(*args, **kwargs):
                with np.errstate(all="ignore"):
                    return function(*to_host(args), **to_host(kwargs))
            return (outermost if is_eager() else nested)(*args, **kwargs)

        return call

    return compiled
