"""Membership of many candidates, from the few ellipsoids that decide it.

Points within the q-th largest ball around θ̂ that an Eᵢ holds are inside. An Eᵢ that lies within
that ball can then decide nothing. Each of the others lies between two balls of its own, which
cost d products a point in place of d²/2, and settle most points.
"""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from jaxsps._backend.batching import map_rows
from jaxsps._backend.linalg import eigh
from jaxsps._backend.precision import is_eager, namespace, on_host_if_eager
from jaxsps._backend.pytree import pytree
from jaxsps._backend.screening import (
    LARGEST_SQUARE,
    ROUNDING_UNIT,
    bits,
    depths,
    float32_rows,
    fold_forms,
)
from jaxsps._backend.types import Array, Count, Scalar, Theta, Thetas
from jaxsps.sets.quadric.forms import Quadrics

_CLEARANCES = np.geomspace(1e-3, 3, 32)
_SAFETY = 1e-6
_FEWEST_BRACKETED = 7  # With fewer parameters, two balls cost as much as their ellipsoid.
_HALF_WORD = 16
_OUTSIDE, _INSIDE, _UNDECIDED = 0, 1, 2


@pytree
class Deciding:
    """The first `count` of these Eᵢ decide, outside the ball whose squared radius is `inner`.

    Attributes:
        balls: for each Eᵢ, (a, a′, c, e, b) such that, up to a positive factor and even in
            float32, a‖z‖² + bᵀz + c ≤ fᵢ(z) ≤ a′‖z‖² + bᵀz + c + e.
    """

    estimate: Theta
    whiten: Float[Array, "d d"]
    coefficients: Float[Array, "others monomials"]
    balls: Float[Array, "others d+4"]
    count: Count
    inner: Scalar
    q: Count

    def _within_inner(self, z: list[Array]) -> Array:
        return sum(x * x for x in z) < (self.inner * (1 - 64 * ROUNDING_UNIT)).astype(jnp.float32)

    def holds(self, thetas: Thetas) -> Bool[Array, " count"]:
        """Whether each candidate is inside."""
        found = depths(self.coefficients, self.whiten, self.estimate, thetas, self.count)
        z = float32_rows(self.whiten, (thetas - self.estimate).T)
        return (found >= self.q) | self._within_inner(z)

    def states(self, thetas: Thetas) -> Int[Array, " count"]:
        """Whether the balls show each candidate to be inside, or outside, or neither."""
        z = float32_rows(self.whiten, (thetas - self.estimate).T)
        square = sum(x * x for x in z)

        # Both counts share a word, since XLA fuses only one result into a loop.
        def count_group(group: Array, counts: Array) -> Array:
            slopes = [sum((b * x for b, x in zip(ball[4:], z)), ball[2]) for ball in group]
            perhaps = sum(bits(ball[0] * square + x) >> 31 for ball, x in zip(group, slopes))
            surely = sum(
                bits(ball[1] * square + x + ball[3]) >> 31 for ball, x in zip(group, slopes)
            )
            return counts + perhaps + (surely << _HALF_WORD)

        never, none = np.arange(self.balls.shape[1]) < 4, jnp.zeros(len(thetas), jnp.uint32)
        counts = fold_forms(count_group, none, self.balls, 1.0 * never, self.count)
        surely = (counts >> _HALF_WORD >= self.q) | self._within_inner(z)
        perhaps = counts % 2**_HALF_WORD >= self.q
        states = jnp.where(surely, _INSIDE, jnp.where(perhaps, _UNDECIDED, _OUTSIDE))
        return jnp.where(square < LARGEST_SQUARE, states, _UNDECIDED).astype(jnp.int8)

    def contains(self, thetas: Array, chunk: int) -> Array:
        """The same as `holds`, for any number of candidates."""
        d = len(self.estimate)
        if d < _FEWEST_BRACKETED or not is_eager() or self.count >= 2 ** (_HALF_WORD - 1):
            return map_rows(Deciding.holds, self, thetas, chunk, "testing", thorough=True)
        states = np.asarray(map_rows(Deciding.states, self, thetas, chunk, "testing", True))
        inside, undecided = states == _INSIDE, np.flatnonzero(states == _UNDECIDED)
        rest = np.take(np.reshape(thetas, (-1, d)), undecided, axis=0)
        np.put(inside, undecided, map_rows(Deciding.holds, self, rest, chunk, "testing", True))
        return inside


def _squared_radii(curvature: Array, squares: Array, constant: Array) -> tuple[Array, Array]:
    """For each Eᵢ in principal form: of a ball around θ̂ that it holds, and of one that holds it.

    Both are values of the dual function, at multipliers below and above its poles.
    """
    xp = namespace(curvature)
    least, most = xp.min(curvature, axis=1), xp.max(curvature, axis=1)

    def dual(multiplier: Array, side: int) -> Array:
        gain = multiplier * xp.sum(squares / (multiplier[..., None] * curvature - 1), axis=-1)
        return multiplier * (gain - constant + side * _SAFETY * (xp.abs(gain) + xp.abs(constant)))

    inner = xp.max(dual(1 / (1 + _CLEARANCES[:, None]) / xp.maximum(most, _SAFETY), -1), axis=0)
    outer = xp.min(dual((1 + _CLEARANCES[:, None]) / xp.maximum(least, 1e-3), 1), axis=0)
    return inner, xp.where(least > 1e-3, outer, np.inf)


def _balls(curvature: Array, slope: Array, constant: Array) -> Array:
    xp, error = namespace(curvature), ROUNDING_UNIT * (2 * slope.shape[1] + 12)
    # |2bᵀz| ≤ ‖b‖ (‖z‖² + 1).
    tilt = xp.linalg.norm(slope, axis=1)
    bend, lift = (error * (x + tilt) for x in (xp.max(xp.abs(curvature), 1), xp.abs(constant)))
    ends = xp.min(curvature, 1) - bend, xp.max(curvature, 1) + bend, constant - lift, 2 * lift
    balls = xp.column_stack([*ends, 2 * slope])
    return balls / xp.max(xp.abs(balls), axis=1, keepdims=True)


def deciding(quadrics: Quadrics) -> Deciding:
    """The ellipsoids that matter, the largest first."""
    quadrics = on_host_if_eager(quadrics)
    xp, forms = namespace(quadrics), quadrics.forms
    slope, constant = forms[:, -1, :-1], forms[:, -1, -1]
    known = xp.all(xp.isfinite(forms), axis=(1, 2))
    curvature, vectors = eigh(xp.nan_to_num(forms[:, :-1, :-1]))
    curvature = curvature + quadrics.ties[:, None]
    with np.errstate(all="ignore"):
        squares = xp.einsum("kj,kjl->kl", slope, vectors) ** 2
        inner, outer = _squared_radii(curvature, squares, constant)
        balls = _balls(curvature, slope, constant)
    ball = xp.maximum(xp.sort(xp.where(known, inner, 0))[-quadrics.q], 0)
    outer = xp.where(known, outer, np.inf)
    order, count = xp.argsort(-outer), xp.sum(~(outer < ball))
    fields = quadrics.coefficients()[order], balls[order], count, ball, quadrics.q
    return Deciding(quadrics.estimate, quadrics.whiten, *map(xp.asarray, fields))
