"""Count quadrics in float32, and again in float64 wherever a worst-case error bound leaves doubt.

The arguments are those of `counting`. The bounds are derived in docs/maths.md.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float

from jaxsps._backend.counting import (
    horner,
    is_fused,
    monomials,
    plain_depths,
    whitened,
)
from jaxsps._backend.devices import on_cpu
from jaxsps._backend.types import Array, Ranks, Theta, Thetas

ROUNDING_UNIT = 2.0**-24
LARGEST_SQUARE = 1e30  # Beyond this, float32 may overflow.
# As much as one fused loop handles before it slows.
_PRODUCTS_A_PASS, _FORMS_A_PASS = 135, 11
_FEWEST_REDONE, _SHARE_REDONE = 64, 512
_MOST_UNSCREENED = 4096  # So few coordinates do not repay compiling the screen.
_LARGEST_SCREENED = 64
_DOUBTFUL = np.uint32(2**31)


def float32_rows(whiten: Array, offsets: Float[Array, "d count"]) -> list[Array]:
    """Each coordinate of z. The triangle `whiten` is applied in float64, since digits cancel."""
    d = len(whiten)
    rows: Any = (sum(whiten[j, k] * offsets[k] for k in range(j, d)) for j in range(d))
    # Otherwise each loop that reads them would compute them again in float64.
    return jax.lax.optimization_barrier([row.astype(jnp.float32) for row in rows])


def bits(values: Array) -> jax.Array:
    """Those of float32 values. The top one is the sign, and positive values keep their order."""
    return jax.lax.bitcast_convert_type(values, jnp.uint32)


def fold_forms(
    step: Callable[[Array, Any], Any], start: Any, forms: Array, never: Array, first: Any
) -> Any:
    """Fold `step(group, state)` over the first forms in float32, and up to a few more.

    Args:
        never: a form that is positive everywhere, to stand for padding and for undefined forms.
    """
    count, size = forms.shape
    group = min(count, _FORMS_A_PASS, max(1, _PRODUCTS_A_PASS // size))
    forms = jnp.pad(forms, ((0, -count % group), (0, 0)), constant_values=np.nan)
    forms = jnp.where(jnp.all(jnp.isfinite(forms), axis=1, keepdims=True), forms, never)
    groups = forms.astype(jnp.float32).reshape(-1, group, size)
    return jax.lax.fori_loop(0, -(-first // group), lambda k, state: step(groups[k], state), start)


def _by_horner(
    coefficients: Array, z: list[Array], first: Any
) -> tuple[Ranks, Bool[Array, " count"]]:
    """The depths, and which are in doubt.

    Each form is raised by its error bound. A negative value is then surely so, and only a small
    positive one is in doubt.
    """
    d, (j, k) = len(z), np.triu_indices(len(z) + 1)
    sphere = (j == k) * np.where(j == d, d, 1.0)
    # |2xⱼxₖ| ≤ xⱼ² + xₖ², so after this scaling the terms' sizes sum to at most ‖z‖² + d.
    weights = d ** -((1.0 * (j == d) + (k == d)) / 2)
    shares = (np.eye(d + 1)[j] + np.eye(d + 1)[k]) * weights[:, None] / 2
    scaled = coefficients / jnp.max(jnp.abs(coefficients) @ shares, axis=1, keepdims=True)
    error = ROUNDING_UNIT * (2 * d + 8)

    square: Any = sum(x * x for x in z) + d
    limit = jnp.where(square < LARGEST_SQUARE, bits(square * (2.1 * error)), ~np.uint32(0))

    def count_group(group: Array, found: Array) -> Array:
        values = [bits(horner(form, z)) for form in group]
        doubt = jnp.where(functools.reduce(jnp.minimum, values) > limit, 0, _DOUBTFUL)
        return sum((value >> 31 for value in values), found) | doubt

    found = fold_forms(count_group, jnp.zeros_like(limit), scaled + error * sphere, sphere, first)
    return found.astype(jnp.int32), found >= _DOUBTFUL


def _by_product(
    coefficients: Array, z: Float[Array, "d count"]
) -> tuple[Ranks, Bool[Array, " count"]]:
    """The same by one matrix product."""
    d, (j, k) = len(z), np.triu_indices(len(z) + 1)
    # The part that all the forms share, α‖z‖² + γ, stays in float64. What is left is small.
    squares, constant = (j == k) & (k < d), j == d
    alpha, gamma = jnp.mean(coefficients[:, squares]), jnp.mean(coefficients[:, -1])
    rest = (coefficients - alpha * squares - gamma * constant) * d ** -(
        (1.0 * (j == d) + (k == d)) / 2
    )
    largest = jnp.sqrt(jnp.max(jnp.sum(rest**2, axis=1))) + 1e-300
    square = jnp.sum(z**2, axis=0)
    x = jnp.concatenate([z, jnp.full_like(z[:1], d**0.5)]) / jnp.sqrt(square + d)
    # Both factors now have norm at most 1, so the error is below a rounding unit for each term.
    values = (rest / largest).astype(jnp.float32) @ monomials(x.astype(jnp.float32))
    limit = -(alpha * square + gamma) / (square + d) / largest
    error = ROUNDING_UNIT * (1.01 * len(j) + 8 + 2 * jnp.abs(limit))
    surely, perhaps = (
        jnp.sum(values < (limit + side * error).astype(jnp.float32), axis=0, dtype=jnp.int32)
        for side in (-1, 1)
    )
    return surely, surely != perhaps


def _redone(
    exact: Callable[[Array], Ranks], found: Ranks, doubtful: Bool[Array, " count"]
) -> Ranks:
    """The depths, with `exact(positions)` in place of the doubtful ones."""
    count = len(found)
    width = max(_FEWEST_REDONE, count // _SHARE_REDONE)
    places = jnp.where(doubtful, jnp.arange(count, dtype=jnp.int32), -1)
    places = jnp.pad(places, (0, -count % width), constant_values=-1).reshape(-1, width)

    # Each round takes the last one left in each column, which is far cheaper than `nonzero`.
    def redo(state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        found, chosen = state
        again = exact(jnp.maximum(chosen, 0))
        found = found.at[chosen].set(again, mode="drop", wrap_negative_indices=False)
        return found, jnp.max(jnp.where(places < chosen, places, -1), axis=0)

    first = jnp.asarray(found), jnp.max(places, axis=0)
    return jax.lax.while_loop(lambda state: jnp.any(state[1] >= 0), redo, first)[0]


def depths(
    coefficients: Array, whiten: Array, estimate: Theta, thetas: Thetas, first: Any = None
) -> Ranks:
    """How many Eᵢ hold each candidate, in the way that is fastest here.

    Args:
        first: the Eᵢ after this many may be left out.
    """
    d = len(estimate)

    def exact(which: Any) -> Ranks:
        return plain_depths(coefficients, whitened(whiten, (thetas[which] - estimate).T))

    if not on_cpu() or thetas.size <= _MOST_UNSCREENED or d > _LARGEST_SCREENED:
        return exact(slice(None))
    offsets, first = (thetas - estimate).T, len(coefficients) if first is None else first
    if is_fused(d):
        return _redone(exact, *_by_horner(coefficients, float32_rows(whiten, offsets), first))
    return _redone(exact, *_by_product(coefficients, whitened(whiten, offsets)))
