"""Bracket the largest depth: the most ellipsoids Eᵢ that share a point.

A point gives a lower bound. An upper bound needs a certificate: ellipsoids that are empty, or
whose projections miss each other, or weights λ ≥ 0 with Σ λᵢfᵢ > 0 everywhere.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxsps._backend.batching import map_chunks
from jaxsps._backend.devices import chunk_length
from jaxsps._backend.kernels import kernel
from jaxsps._backend.linalg import inverse_cholesky
from jaxsps._backend.precision import is_eager
from jaxsps._backend.types import Array, Count, Theta
from jaxsps.sets.quadric.forms import Quadrics
from jaxsps.sets.quadric.principal import Principal, components, extents
from jaxsps.sets.quadric.supports import map_ellipsoids

_MOST_PROJECTIONS = 8
_STEPS_A_NODE = 60
_UNDECIDED = 2**30
_SEARCH_WORK = 4e9  # Multiply-adds; a few seconds on a CPU.


class Bracket(NamedTuple):
    """lower ≤ largest depth ≤ upper, and a point z whose depth is `lower`."""

    lower: Count
    upper: Count
    point: Theta


def _most_overlapping(low: Array, high: Array) -> tuple[Array, Array]:
    """How many intervals can share a point, and the middle of a stretch where they do."""

    def overlap(start: Array) -> Array:
        return jnp.sum((low <= start) & (start <= high) & (low <= high), dtype=jnp.int32)

    counts = map_chunks(jax.vmap(overlap), low, chunk_length(len(low)))
    start = low[jnp.argmax(counts)]
    stop = jnp.min(jnp.where((low <= start) & (start <= high), high, jnp.inf))
    return jnp.max(counts), jnp.nan_to_num((start + stop) / 2, posinf=0, neginf=0)


@kernel()
def _first_bracket(quadrics: Quadrics) -> Bracket:
    """From projections on some axes of z, which for d = 1 is exact."""
    axes = jnp.eye(quadrics.d)[:_MOST_PROJECTIONS]
    middle, half = map_ellipsoids(lambda sets: extents(sets, axes), quadrics)
    counts, places = jax.vmap(_most_overlapping, 1)(middle - half, middle + half)
    points = jnp.stack([jnp.zeros(quadrics.d), places @ axes])
    depths = jax.vmap(quadrics.depth)(points)
    best = jnp.argmax(depths)
    return Bracket(depths[best], jnp.maximum(jnp.min(counts), depths[best]), points[best])


class _Node(NamedTuple):
    """A node of the search: some Eᵢ are chosen to hold the point, and some are ruled out."""

    bracket: Bracket
    chosen: Array
    decided_at: Array  # How many ellipsoids were chosen when each was decided.
    weights: Array
    z: Array
    age: Array
    complete: Array  # Whether every branch left behind was refuted.
    steps: Array


def _target(bracket: Bracket, q: Count) -> Array:
    """The depth to prove or refute next: q, and for an empty region its largest depth."""
    return jnp.minimum(bracket.upper, q)


def _advance(quadrics: Quadrics, sets: Principal, root: _Node, node: _Node) -> _Node:
    """One step: refute the node and back up, improve its weights, or choose one more ellipsoid."""
    chosen, decided_at, weights = node.chosen, node.decided_at, node.weights
    level, target = jnp.sum(chosen, dtype=jnp.int32), _target(node.bracket, quadrics.q)

    # The ellipsoid Σ λᵢfᵢ ≤ 0 holds every point that the chosen ellipsoids share.
    mixed = jnp.tensordot(weights, quadrics.forms, 1)
    delta = quadrics.rounding[0]
    inverse = inverse_cholesky(mixed[:-1, :-1] - 2 * delta * jnp.eye(quadrics.d))
    slope, inverse_trace = inverse @ mixed[-1, :-1], jnp.sum(inverse**2)
    definite = inverse_trace < 1e6
    mixed_level = slope @ slope - mixed[-1, -1]
    mixed_level += (
        delta * inverse_trace * (slope @ slope + weights @ jnp.abs(quadrics.forms[:, -1, -1]))
    )
    z = jnp.where(definite, -slope @ inverse, node.z)
    values, gradients = quadrics.values(z)
    depth = jnp.sum(values < 0, dtype=jnp.int32)
    bracket = node.bracket._replace(
        lower=jnp.maximum(node.bracket.lower, depth),
        point=jnp.where(depth > node.bracket.lower, z, node.bracket.point),
    )

    # Rule out each ellipsoid that a plane, normal to its gradient, separates from that ellipsoid.
    own, bounded = jax.vmap(
        lambda one, normal: components(jax.tree.map(lambda x: x[None], one), normal[None])
    )(sets, gradients)
    reach = jnp.sqrt(jnp.maximum(sets.level, 0) * jnp.sum(own**2, axis=(1, 2, 3)))
    reach += jnp.sqrt(jnp.maximum(mixed_level, 0) * jnp.sum((gradients @ inverse.T) ** 2, axis=1))
    apart = jnp.sum(gradients * (z - sets.center), axis=1) > reach * (1 + 1e-9)
    open_ = decided_at == _UNDECIDED
    decided_at = jnp.where(open_ & definite & bounded[:, 0, 0] & apart, level, decided_at)
    open_ = decided_at == _UNDECIDED
    refuted = (definite & (mixed_level < 0)) | (level + jnp.sum(open_) < target)

    # Newton's step on the dual, from the chosen ellipsoid with most slack to the most violated.
    worst = jnp.argmax(jnp.where(chosen, values, -jnp.inf))
    slackest = jnp.argmin(jnp.where(weights > 0, values, jnp.inf))
    curvature = 2 * jnp.sum((inverse @ (gradients[worst] - gradients[slackest])) ** 2)
    shift = (values[worst] - values[slackest]) / curvature
    shift = jnp.minimum(
        jnp.where(definite & (shift >= 0), shift, 0.5),
        weights[slackest] * jnp.where(definite, 1, 0.5),
    )
    index = jnp.arange(len(values))
    improved = weights + shift * ((index == worst) * 1.0 - (index == slackest))
    improving = (level > 1) & (values[worst] >= 0) & (node.age < _STEPS_A_NODE)

    missed = open_ & ~(values < 0)
    next_ = index == jnp.argmax(jnp.where(missed, values - 1e6 * (sets.level == jnp.inf), -jnp.inf))
    stuck = ~refuted & ~improving & ~jnp.any(missed)
    backing = refuted | stuck
    choosing = ~backing & ~improving

    # Backing up rules out the ellipsoid chosen last, and reopens all that was decided after it.
    last = chosen & (decided_at == level)
    kept = chosen & ~last
    reopened = jnp.where(last, level - 1, jnp.where(decided_at >= level, _UNDECIDED, decided_at))
    rest = jnp.where(kept, weights + 1e-3, 0)
    rest /= jnp.maximum(jnp.sum(rest), 1e-300)
    complete = node.complete & ~(stuck & (depth < target))
    moved = _Node(
        bracket,
        jnp.where(backing, kept, chosen | (choosing & next_)),
        jnp.where(backing, reopened, jnp.where(choosing & next_, level + 1, decided_at)),
        jnp.where(
            backing, rest, jnp.where(choosing, jnp.where(level == 0, next_, weights), improved)
        ),
        z,
        jnp.where(backing | choosing, 0, node.age + 1),
        complete,
        node.steps + 1,
    )

    # With the whole tree refuted, the target was too deep: start again with a lower one.
    exhausted = backing & (level == 0)
    upper = jnp.where(complete & (bracket.lower < target), target - 1, bracket.upper)
    steps = jnp.where(complete, moved.steps, _UNDECIDED)
    again = root._replace(bracket=bracket._replace(upper=upper), steps=steps)
    return jax.tree.map(lambda a, b: jnp.where(exhausted, a, b), again, moved)


@kernel()
def _search(quadrics: Quadrics, bracket: Bracket, max_steps: Any) -> Bracket:
    """Branch and bound over which ellipsoids hold the point."""
    sets = map_ellipsoids(lambda sets: sets, quadrics)
    count, zero = quadrics.m - 1, jnp.zeros((), jnp.int32)
    decided_at = jnp.where(sets.level < 0, -1, _UNDECIDED).astype(jnp.int32)
    nothing = jnp.zeros(count)
    root = _Node(bracket, nothing > 0, decided_at, nothing, bracket.point, zero, zero == 0, zero)

    def unfinished(node: _Node) -> Array:
        return (node.bracket.lower < _target(node.bracket, quadrics.q)) & (node.steps < max_steps)

    return jax.lax.while_loop(unfinished, lambda n: _advance(quadrics, sets, root, n), root).bracket


def largest_depth(quadrics: Quadrics, max_steps: int | None = None) -> Bracket:
    """A bracket that, within the step limit, settles whether the largest depth reaches q."""
    bracket = _first_bracket(quadrics)
    if is_eager() and int(bracket.lower) >= min(
        int(bracket.upper), quadrics.m - int(np.asarray(quadrics.accepted)[1])
    ):
        return bracket
    if max_steps is None:
        max_steps = min(max(int(_SEARCH_WORK / (4 * quadrics.forms.size)), 20), 50_000)
    return _search(quadrics, bracket, max_steps)
