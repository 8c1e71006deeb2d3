"""The ellipsoids of a region: its building blocks, and the one that holds it."""

import jax
import jax.numpy as jnp

from jaxsps._backend.batching import map_chunks
from jaxsps._backend.checks import whole_number
from jaxsps._backend.devices import chunk_length, require_memory
from jaxsps._backend.kernels import kernel
from jaxsps._backend.precision import public
from jaxsps._backend.pytree import pytree
from jaxsps._backend.selection import qth_largest
from jaxsps._backend.types import Array
from jaxsps.sets.base import Region
from jaxsps.sets.ellipsoid import Ellipsoid
from jaxsps.sets.quadric.dual import DualSolution, dual_values, maximiser, solve_dual
from jaxsps.sets.quadric.forms import Quadrics, quadrics_of
from jaxsps.sets.quadric.principal import spectrum

_SMALLEST_SCREENED = 8  # Below this dimension, solving every block costs less than choosing some.


@pytree
class OuterEllipsoid(Ellipsoid):
    """An `Ellipsoid` that holds a region, with the solver's state.

    Attributes:
        gap: the duality gap: how far `level` can lie above the optimum.
        steps: the most gradient steps that any block took.
    """

    gap: Array = 0.0
    steps: Array = 0


def _solve_needed(quadrics: Quadrics, max_steps: Array, tolerance: Array) -> tuple[Array, ...]:
    """Bounds on each block's maximum, tight for those that decide the q-th largest."""
    forms, q, count = quadrics.forms, quadrics.q, quadrics.m - 1
    length = chunk_length(8 * forms[0].size)

    def solve(some: Array) -> DualSolution:
        solution = solve_dual(spectrum(some, quadrics.rounding), max_steps, tolerance)
        return solution._replace(steps=jnp.full(len(some), solution.steps))

    if quadrics.d < _SMALLEST_SCREENED or 4 * q > count:
        found = map_chunks(solve, forms, length)
        return found.upper, found.lower, jnp.max(found.steps)

    # A Cholesky factor bounds a block at a twentieth of the cost of its eigenvectors. So solve
    # the likeliest blocks, bound the others at their multiplier, and go on only where needed.
    def unsettled(upper: Array, solved: Array) -> Array:
        return ~solved & (upper > qth_largest(jnp.where(solved, upper, -jnp.inf), q))

    def solve_more(state: tuple) -> tuple:
        upper, lower, solved, steps, screened = state
        promise = jnp.where(upper < jnp.inf, upper, 1e6 - forms[:, -1, -1])
        chosen = jnp.argsort(jnp.where(solved, jnp.inf, -promise))[:q]
        found = map_chunks(solve, forms[chosen], length)

        def screen() -> Array:
            multiplier = jnp.nanmean(found.multiplier)
            delta = quadrics.rounding[0]
            return map_chunks(lambda some: dual_values(some, multiplier, delta), forms, length)

        upper = jax.lax.cond(screened, lambda: upper, screen).at[chosen].set(found.upper)
        lower, solved = lower.at[chosen].set(found.lower), solved.at[chosen].set(True)
        return upper, lower, solved, jnp.maximum(steps, jnp.max(found.steps)), True

    unknown = jnp.full(count, jnp.inf)
    state = (unknown, -unknown, jnp.zeros(count, bool), jnp.zeros((), jnp.int32), False)
    upper, lower, _, steps, _ = jax.lax.while_loop(
        lambda state: jnp.any(unsettled(state[0], state[2])), solve_more, state
    )
    return upper, lower, steps


@jax.custom_jvp
def _with_envelope(level: Array, forms: Array, upper: Array, settings: tuple) -> Array:
    """The level, with the derivative that the envelope theorem gives it."""
    return level


@_with_envelope.defjvp
def _envelope(values: tuple, tangents: tuple) -> tuple[Array, Array]:
    """The deciding block's Lagrangian is ‖z‖² − λ f(z), so the level moves by −λ df(z)."""
    level, forms, upper, (rounding, max_steps, tolerance) = values
    deciding = jnp.argmax(upper == level)
    sets = spectrum(forms[deciding][None], rounding)
    solution = solve_dual(sets, max_steps, tolerance)
    point = jnp.append(maximiser(sets, solution)[0], 1)
    slope = jnp.where(jnp.isfinite(level), -solution.multiplier * jnp.outer(point, point), 0)
    return _with_envelope(*values), jnp.sum(slope * tangents[1][deciding])


def _frame(quadrics: Quadrics, rows: int, inner: Array) -> tuple[Array, Frame, Array]:
    """The matrix in θ of a matrix in z, its frame, and the factor on levels."""
    scale = quadrics.unit / rows**0.5
    whiten = scale * quadrics.whiten
    frame = Frame(whiten, quadrics.unwhiten / scale, inner, quadrics.rounding)
    return whiten.T @ inner @ whiten, frame, scale**2


@kernel("rows")
def _outer(quadrics: Quadrics, rows: int, max_steps: Array, tolerance: Array) -> OuterEllipsoid:
    upper, lower, steps = _solve_needed(jax.lax.stop_gradient(quadrics), max_steps, tolerance)
    level, attained = qth_largest(jnp.stack([upper, lower], axis=1), quadrics.q)
    gap = jnp.where(jnp.isfinite(level), jnp.maximum(level - attained, 0), 0)
    level = _with_envelope(level, quadrics.forms, upper, (quadrics.rounding, max_steps, tolerance))
    matrix, frame, scale = _frame(quadrics, rows, jnp.eye(quadrics.d))
    # An infinite level stays out of the product, whose gradient it would make NaN.
    finite = jnp.isfinite(level)
    scaled = jnp.where(finite, level, 0) * scale * (1 + 4 * quadrics.rounding[0])
    level = jnp.where(finite, scaled, level)
    gap = jnp.where(finite, gap * scale, 0)
    level = jnp.where(jnp.isnan(level), jnp.inf, level)
    return OuterEllipsoid(quadrics.estimate, matrix, level, frame, gap, steps)


@public
def outer_ellipsoid(
    region: Region, *, max_steps: int = 50, tolerance: float = 1e-12
) -> OuterEllipsoid:
    """The ellipsoid (θ − θ̂)ᵀ R_n (θ − θ̂) ≤ level of the papers, which holds the region.

    Its level is the q-th largest of the maxima over the building blocks, each found by projected
    gradient on the dual. It is below 0 when fewer than q blocks have a point, and inf when q of
    them are unbounded. `intervals` are tighter than this ellipsoid's bounding box.

    Args:
        max_steps: the most gradient steps. Stopping early only makes the ellipsoid larger.
        tolerance: stop at this relative duality gap.

    Example:
        >>> outer = jaxsps.outer_ellipsoid(jaxsps.sps(jaxsps.fir(u, y, 2), key=0))
        >>> bool(outer.contains([0.75, -0.3])), bool(outer.gap < 1e-9 * outer.level)
        (True, True)
    """
    quadrics = quadrics_of(region, "outer_ellipsoid", "attained_intervals")
    return _outer(quadrics, region.rows, whole_number("max_steps", max_steps), float(tolerance))


@kernel("rows")
def _blocks(quadrics: Quadrics, rows: int) -> Ellipsoid:
    def block(form: Array) -> Ellipsoid:
        inner, slope = form[:-1, :-1], form[-1, :-1]
        sets = jax.tree.map(lambda x: x[0], spectrum(form[None], quadrics.rounding))
        curvature = jnp.einsum("jk,jl,lk->k", sets.vectors, inner, sets.vectors)
        center = -sets.vectors @ jnp.where(sets.flat, 0, sets.slope / curvature)
        # An indefinite block still has a centre; one that slides along a flat axis has none.
        centred = (sets.level < jnp.inf) | ~jnp.any(sets.flat)
        level = jnp.where(centred, -form[-1, -1] - slope @ center, jnp.inf)
        matrix, frame, scale = _frame(quadrics, rows, inner)
        return Ellipsoid(
            quadrics.estimate + quadrics.unwhiten @ center, matrix, level * scale, frame
        )

    return jax.vmap(block)(quadrics.forms)


@public
def ellipsoids(region: Region) -> Ellipsoid:
    """The m − 1 building blocks Eᵢ, as a batch. The region is the θ that lie in q or more.

    Example:
        >>> blocks = jaxsps.ellipsoids(jaxsps.sps(jaxsps.fir(u, y, 2), key=0, confidence=0.8, m=10))
        >>> len(blocks), blocks[0].center.shape, blocks.volume().shape
        (9, (2,), (9,))
    """
    quadrics = quadrics_of(region, "ellipsoids")
    require_memory(64 * quadrics.forms.size, "Listing the blocks", "use intervals, or a lower m")
    return _blocks(quadrics, region.rows)
