"""max {‖z‖² : fᵢ(z) ≤ 0}, by projected gradient on its one-dimensional dual.

The dual of this problem has no gap, and takes the place of the paper's semidefinite program.
Every feasible multiplier λ gives an upper bound, so any iterate is safe to use.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Float

from jaxsps._backend.linalg import cholesky, solve_lower
from jaxsps._backend.types import Array, Count, Flag
from jaxsps.sets.quadric.principal import Spectrum

_NEAREST_TO_POLE = 1e-15


class DualSolution(NamedTuple):
    """Bounds on each maximum, the λ of the upper one, the steps taken, and λ·a_min − 1."""

    upper: Array
    lower: Array
    multiplier: Array
    steps: Array
    clearance: Array


class _Iterate(NamedTuple):
    """A multiplier x, the bounds that it gives, and h′ and h″ there."""

    x: Float[Array, " k"]
    upper: Float[Array, " k"]
    lower: Float[Array, " k"]
    gradient: Float[Array, " k"]
    curvature: Float[Array, " k"]
    steps: Count


def projected_step(lowest: Array, highest: Array) -> Any:
    """An optax transformation: x ← the point of [lowest, highest] nearest to x − h′(x)/h″(x).

    Its `update` takes h″ as the extra argument `curvature`.
    """
    # Importing optax takes time that most programs need not spend.
    import optax

    def update(gradient: Array, state: Any, x: Array, *, curvature: Array) -> tuple[Array, Any]:
        step = jnp.where(curvature > 0, gradient / curvature, 0)
        return optax.projections.projection_box(x - step, lowest, highest) - x, state

    return optax.GradientTransformationExtraArgs(lambda _: optax.EmptyState(), update)


def solve_dual(sets: Spectrum, max_steps: Any, tolerance: Any) -> DualSolution:
    """Minimise h(λ) = λν + Σ wⱼ λ/(λaⱼ − 1) for each set. Empty gives −inf, unbounded inf."""
    import optax

    bounded = (sets.level >= 0) & (sets.level < jnp.inf) & ~jnp.any(sets.flat, axis=1)
    level = jnp.where(bounded, jnp.maximum(sets.level, 1e-100), 1)
    weight = jnp.where(bounded[:, None], sets.slope**2 / sets.curvature, 0)
    least = jnp.min(sets.curvature, axis=1)
    # In x = λ·a_min − 1, the poles' distances λaⱼ − 1 are sums of positive terms, so stay exact.
    ratio = sets.curvature / least[:, None]
    spacing = (sets.curvature - least[:, None]) / least[:, None]
    lowest = jnp.max((jnp.sqrt(weight / level[:, None]) - spacing) / ratio, axis=1)
    lowest = jnp.maximum(lowest, _NEAREST_TO_POLE)
    highest = jnp.maximum(jnp.sqrt(jnp.sum(weight, axis=1) / level), lowest)

    def examine(x: Array, steps: Count) -> _Iterate:
        """h′ = 0 is the secular equation, secular(x) = ν."""
        reciprocals = 1 / (spacing + x[:, None] * ratio)
        secular = jnp.sum(weight * reciprocals**2, axis=1)
        second_derivative = 2 * jnp.sum(weight * ratio * reciprocals**3, axis=1)
        upper = (1 + x) / least * (level + jnp.sum(weight * reciprocals, axis=1))
        # The Lagrangian's maximiser, drawn into the set, and then pushed along the longest axis.
        share = jnp.minimum(1, jnp.sqrt(level / secular))[:, None]
        inner = jnp.sum(weight / sets.curvature * (1 + share * reciprocals) ** 2, axis=1)
        lower = inner + jnp.maximum(level - secular, 0) / least
        return _Iterate(x, upper, lower, level - secular, second_derivative, steps)

    solver = projected_step(lowest, highest)

    def unfinished(at: _Iterate) -> Flag:
        return (at.steps < max_steps) & jnp.any(
            bounded & (at.upper - at.lower > tolerance * at.upper)
        )

    def descend(at: _Iterate) -> _Iterate:
        change = solver.update(at.gradient, solver.init(at.x), at.x, curvature=at.curvature)[0]
        return examine(optax.apply_updates(at.x, change), at.steps + 1)

    first = examine(lowest, jnp.zeros((), jnp.int32))
    x, upper, lower, _, _, steps = jax.lax.while_loop(unfinished, descend, first)
    otherwise = jnp.where(sets.level < 0, -jnp.inf, jnp.inf)
    return DualSolution(
        jnp.where(bounded, upper, otherwise),
        jnp.where(bounded, lower, otherwise),
        jnp.where(bounded, (1 + x) / least, jnp.nan),
        steps,
        x,
    )


def maximiser(sets: Spectrum, solution: DualSolution) -> Array:
    """The z at which each bounded set reaches its maximum."""
    least = jnp.min(sets.curvature, axis=1, keepdims=True)
    reciprocals = least / (sets.curvature - least + solution.clearance[:, None] * sets.curvature)
    center = -sets.slope / sets.curvature
    offset = center * reciprocals
    # With no slope along the longest axis λ stays at its pole, and that axis takes up the slack.
    slack = sets.level[:, None] - jnp.sum(sets.curvature * offset**2, axis=1, keepdims=True)
    at_pole = (solution.clearance[:, None] <= _NEAREST_TO_POLE) & (slack > 0)
    longest = jax.nn.one_hot(jnp.argmin(sets.curvature, axis=1), center.shape[1], dtype=bool)
    reach = jnp.sqrt(jnp.where(at_pole, offset**2 + slack / least, 1))
    offset = jnp.where(at_pole & longest, reach, offset)
    return jnp.einsum("kjl,kl->kj", sets.vectors, center + offset)


def dual_values(forms: Array, multiplier: Array, delta: Array) -> Array:
    """h(λ) of each form at one λ, by Cholesky alone. It is inf where that λ is not feasible."""
    d = forms.shape[-1] - 1
    factor = cholesky(forms[:, :-1, :-1] - (4 * delta + 1 / multiplier) * jnp.eye(d))
    gain = jnp.sum(solve_lower(factor, forms[:, :-1, -1:]) ** 2, axis=(1, 2))
    constant = forms[:, -1, -1]
    value = multiplier * (gain - constant + 2 * delta * (gain + jnp.abs(constant)))
    return jnp.where(jnp.isnan(value), jnp.inf, value)
