"""The search for a prediction-error estimate: on the host, or traced in a kernel."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from jaxsps._backend.least_squares import least_squares
from jaxsps._backend.linalg import safe_norm
from jaxsps._backend.loops import loop_while
from jaxsps._backend.precision import namespace
from jaxsps._backend.types import Array

# A linear map of the noise's rows that weights them, such as a `Weighting`.
Weigh: TypeAlias = Callable[[Any], Any]

_MOST_STEPS = 200
_SETTLED = 1e-11
_LARGEST_DAMPING = 1e9


class Search(NamedTuple):
    """The state of a search: the best point so far, and the norm of its residual."""

    point: Any
    size: Any
    damping: Any
    steps: Any
    converged: Any


def residual_size(residual: Array) -> Any:
    """The norm, and inf where it is not a number."""
    return namespace(residual).nan_to_num(safe_norm(residual), nan=np.inf, posinf=np.inf)


def minimise_squares(
    residual: Callable[[Any], Array],
    slopes: Callable[[Any], Array],
    start: Array,
    settled: float = _SETTLED,
) -> Search:
    """Levenberg-Marquardt from `start`, given the residual and its Jacobian."""
    size = residual_size(first := residual(start))
    xp = namespace(size)

    def step(state: tuple[Search, Array]) -> tuple[Search, Array]:
        at, errors = state
        trial = at.point - least_squares(slopes(at.point), errors, at.damping)
        reached = residual_size(others := residual(trial))
        better = reached < at.size
        damping = xp.where(better, xp.maximum(at.damping / 10, 1e-15), at.damping * 10)
        done = (xp.abs(at.size - reached) <= settled * reached) & (reached < np.inf)
        size = xp.minimum(at.size, reached)
        converged = done | (damping > _LARGEST_DAMPING)
        moved = Search(xp.where(better, trial, at.point), size, damping, at.steps + 1, converged)
        return moved, xp.where(better, others, errors)

    initial = Search(start, size, xp.float64(1e-3), xp.int32(0), xp.bool(False)), first
    return loop_while(lambda s: (s[0].steps < _MOST_STEPS) & ~s[0].converged, step, initial)[0]
