"""The precision boundary: float64 inside, and JAX's global settings untouched."""

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsps._backend.blas import blas_threads_for
from jaxsps._backend.devices import require_float64, worth_keeping_on_device
from jaxsps._backend.errors import InputError
from jaxsps._backend.fork import require_own_threads

EPSILON = float(np.finfo(np.float64).eps)

_EAGER = contextvars.ContextVar("jaxsps_eager", default=False)
_CALLER_X64 = contextvars.ContextVar("jaxsps_caller_x64", default=False)


def is_traced(*trees: Any) -> bool:
    """Whether any leaf is under a JAX transformation."""
    if _EAGER.get():
        return False
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def is_eager() -> bool:
    """Whether the running public function was called on concrete values."""
    return _EAGER.get()


def result_stays(size: float) -> bool:
    """Whether a result of this many bytes should stay on an accelerator, for a caller with x64."""
    return _CALLER_X64.get() and worth_keeping_on_device(size)


def require_host(caller: str) -> None:
    """Refuse to trace a function that decides things from the data."""
    if not is_eager():
        raise InputError(f"{caller} runs on the host: call it outside jit, vmap and monte_carlo.")


def namespace(*trees: Any) -> Any:
    """NumPy for concrete values, since it compiles nothing, and `jax.numpy` for traced ones."""
    return jnp if is_traced(*trees) else np


@contextlib.contextmanager
def marked(flag: contextvars.ContextVar[bool], value: bool) -> Iterator[None]:
    """Give a flag this value within a block."""
    token = flag.set(value)
    try:
        yield
    finally:
        flag.reset(token)


@contextlib.contextmanager
def eager_float64() -> Iterator[None]:
    """Compute at once and in float64, even inside a caller's `jit`. Holds for one thread."""
    with jax.enable_x64(True), jax.core.eval_context(), marked(_EAGER, True):
        yield


def for_another_thread[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """The function, set to compute at once in float64, with this thread's device and warnings."""
    chosen, warnings = jax.default_device.value, np.geterr()

    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        with eager_float64(), jax.default_device(chosen), np.errstate(**warnings):
            return function(*args, **kwargs)

    return call


def to_host(tree: Any) -> Any:
    """The same tree with NumPy leaves."""
    leaves, structure = jax.tree_util.tree_flatten(tree)
    if all(map(_is_on_host, leaves)):
        return tree
    moved = [np.asarray(x)[()] if _is_numbers(x) else x for x in leaves]
    return jax.tree.unflatten(structure, moved)


def _is_on_host(leaf: Any) -> bool:
    return leaf.ndim > 0 if type(leaf) is np.ndarray else isinstance(leaf, np.generic)


def on_host_if_eager(tree: Any) -> Any:
    """NumPy leaves for concrete values, since slicing a JAX array compiles for each shape."""
    return to_host(tree) if is_eager() else tree


def _to_device(tree: Any) -> Any:
    return jax.tree.map(lambda x: jax.device_put(x) if _is_numbers(x) else x, tree)


def _is_numbers(leaf: Any) -> bool:
    if isinstance(leaf, np.ndarray | np.generic):
        return not isinstance(leaf, np.memmap)
    # A key's dtype is not NumPy's.
    return isinstance(leaf, jax.Array) and isinstance(leaf.dtype, np.dtype)


def public[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Put a function behind the boundary.

    On concrete values it computes in float64, and hands back NumPy arrays with x64 off and JAX
    arrays with x64 on. On traced values it needs x64 on.
    """

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        if is_eager():
            return function(*args, **kwargs)
        require_own_threads()
        require_float64()
        x64 = jax.enable_x64.value
        if is_traced(args, list(kwargs.values())):
            if not x64:
                raise RuntimeError(
                    f"jaxsps.{function.__qualname__} needs float64 under jit, vmap or grad: "
                    'call jax.config.update("jax_enable_x64", True) first.'
                )
            return traceable(function)(*args, **kwargs)
        size = len(getattr(args[0], "names", None) or ()) if args else 0
        with eager_float64(), marked(_CALLER_X64, x64), blas_threads_for(size):
            return (_to_device if x64 else to_host)(function(*args, **kwargs))

    return call


def traceable[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Trace a function under the same numerical settings, whatever the caller's are."""

    @functools.wraps(function)
    def traced(*args: P.args, **kwargs: P.kwargs) -> R:
        with (
            marked(_EAGER, False),
            jax.default_matmul_precision("highest"),
            jax.numpy_rank_promotion("allow"),
            jax.numpy_dtype_promotion("standard"),
        ):
            return function(*args, **kwargs)

    return traced
