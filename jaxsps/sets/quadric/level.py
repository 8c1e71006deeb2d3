"""The level of the outer ellipsoid: the q-th largest of the maxima of ‖z‖² over the Eᵢ."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Bool, Float

from jaxsps._backend.batching import map_chunks
from jaxsps._backend.devices import chunk_length
from jaxsps._backend.selection import qth_largest
from jaxsps._backend.types import Array, Count, Flag, Scalar
from jaxsps.sets.quadric.dual import DualSolution, dual_values, maximiser, solve_dual
from jaxsps.sets.quadric.forms import Quadrics
from jaxsps.sets.quadric.principal import spectrum

_SMALLEST_SCREENED = 8  # Below this dimension, solving every Eᵢ costs less than choosing some.
_SHARE_A_ROUND = 20


class _Screening(NamedTuple):
    """Bounds on each maximum, and which of them the dual has been solved for."""

    upper: Float[Array, " others"]
    lower: Float[Array, " others"]
    solved: Bool[Array, " others"]
    steps: Count


def _solve_needed(quadrics: Quadrics, max_steps: Any, tolerance: Any) -> _Screening:
    """Bounds on each maximum, tight for those that decide the q-th largest."""
    forms, count, length = quadrics.forms, quadrics.m - 1, chunk_length(8 * quadrics.forms[0].size)

    def solve(some: Array) -> DualSolution:
        solution = solve_dual(spectrum(some, quadrics.rounding), max_steps, tolerance)
        return solution._replace(steps=jnp.full(len(some), solution.steps))

    if quadrics.d < _SMALLEST_SCREENED or count < _SHARE_A_ROUND:
        found = map_chunks(solve, forms, length)
        return _Screening(found.upper, found.lower, jnp.ones(count, bool), jnp.max(found.steps))

    # A Cholesky factor bounds a maximum at a twentieth of the cost of eigenvectors. So solve the
    # likeliest, bound the others at their multiplier, and go on only where needed.
    def unsettled(state: _Screening) -> Flag:
        reached = qth_largest(jnp.where(state.solved, state.upper, -jnp.inf), quadrics.q)
        return jnp.any(~state.solved & (state.upper > reached))

    def solve_more(state: _Screening) -> _Screening:
        promise = jnp.where(state.upper < jnp.inf, state.upper, 1e6 - forms[:, -1, -1])
        chosen = jnp.argsort(jnp.where(state.solved, jnp.inf, -promise))
        chosen = chosen[: quadrics.m // _SHARE_A_ROUND]
        found = map_chunks(solve, forms[chosen], length)

        def screen() -> Array:
            multiplier, delta = jnp.nanmean(found.multiplier), quadrics.rounding[0]
            return map_chunks(lambda some: dual_values(some, multiplier, delta), forms, length)

        upper = jax.lax.cond(jnp.any(state.solved), lambda: state.upper, screen)
        return _Screening(
            upper.at[chosen].set(found.upper),
            jnp.asarray(state.lower).at[chosen].set(found.lower),
            jnp.asarray(state.solved).at[chosen].set(True),
            jnp.maximum(state.steps, jnp.max(found.steps)),
        )

    unknown = jnp.full(count, jnp.inf)
    first = _Screening(unknown, -unknown, jnp.zeros(count, bool), jnp.zeros((), jnp.int32))
    return jax.lax.while_loop(unsettled, solve_more, first)


@jax.custom_jvp
def _with_envelope(level: Array, forms: Array, upper: Array, settings: tuple) -> Array:
    """The level, with the derivative that the envelope theorem gives it."""
    return level


@_with_envelope.defjvp
def _envelope(values: tuple, tangents: tuple) -> tuple[Array, Array]:
    """The deciding ellipsoid's Lagrangian is ‖z‖² − λ f(z), so the level moves by −λ df(z)."""
    level, forms, upper, (rounding, max_steps, tolerance) = values
    deciding = jnp.argmax(upper == level)
    sets = spectrum(forms[deciding][None], rounding)
    solution = solve_dual(sets, max_steps, tolerance)
    point = jnp.append(maximiser(sets, solution)[0], 1)
    slope = jnp.where(jnp.isfinite(level), -solution.multiplier * jnp.outer(point, point), 0)
    return _with_envelope(*values), jnp.sum(slope * tangents[1][deciding])


def outer_level(quadrics: Quadrics, max_steps: Any, tolerance: Any) -> tuple[Scalar, Scalar, Count]:
    """An upper bound on the level in z, its duality gap, and the most steps that any solve took."""
    upper, lower, _, steps = _solve_needed(jax.lax.stop_gradient(quadrics), max_steps, tolerance)
    level, attained = qth_largest(jnp.stack([upper, lower], axis=1), quadrics.q)
    gap = jnp.where(jnp.isfinite(level), jnp.maximum(level - attained, 0), 0)
    settings = (quadrics.rounding, max_steps, tolerance)
    return _with_envelope(level, quadrics.forms, upper, settings), gap, steps
