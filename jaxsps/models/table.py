"""The first pass over a regression: its estimate, by a column-scaled QR, and its health."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxsps._backend.checks import InputError
from jaxsps._backend.kernels import kernel
from jaxsps._backend.linalg import invert_triangle, qr_triangle, safe_norm
from jaxsps._backend.moments import triangle
from jaxsps._backend.precision import EPSILON, is_traced
from jaxsps._backend.types import Array
from jaxsps.models.base import rounding_floor

WORST_CONDITION = 1e11


class DependentColumns(InputError):
    """A column is a combination of earlier ones."""


class Table(NamedTuple):
    """The columns of a regression, read as [tested columns, Φ if not among them, y]."""

    regressors: Array
    outputs: Array
    extra: Array | None = None
    instruments: Array | None = None

    @property
    def _tested(self) -> list[Array]:
        leading = self.regressors if self.instruments is None else self.instruments
        return [leading] if self.extra is None else [leading, self.extra]

    @property
    def tested(self) -> int:
        """How many columns the residual is tested against."""
        return sum(part.shape[1] for part in self._tested)

    @property
    def own(self) -> slice:
        """Where Φ is."""
        first = 0 if self.instruments is None else self.tested
        return slice(first, first + self.regressors.shape[1])

    @property
    def width(self) -> int:
        """The number of columns."""
        return max(self.tested, self.own.stop) + 1

    def window(self, start: Array, count: int) -> Array:
        """`count` rows from `start`, transposed."""
        parts = self._tested + [self.regressors] * (self.instruments is not None)
        parts.append(self.outputs[:, None])
        return jnp.concatenate([jax.lax.dynamic_slice_in_dim(x, start, count).T for x in parts])


class Fit(NamedTuple):
    """A least-squares or instrumental-variable fit.

    Attributes:
        factor: upper triangular, with factorᵀ factor = n R_n.
        to_theta: its inverse.
        to_basis: makes the tested columns orthonormal.
        spread: the inverse triangles for columns of unit norm; large where columns are dependent.
        residual: the norm of the residual.
        size: the norm of the terms that cancel in the residual.
        floor: a residual below this is rounding.
        unit: the residual's root mean square, or the floor if that is larger.
    """

    estimate: Array
    factor: Array
    to_theta: Array
    to_basis: Array
    spread: Array
    residual: Array
    size: Array
    floor: Array
    unit: Array


def _safe_inverse(factor: Array, norms: Array) -> tuple[Array, Array]:
    """The inverse of a triangle, and the same for columns of unit norm, even with zero pivots."""
    norms = jnp.where(norms > 0, norms, 1)
    scaled = factor / norms
    vanishing = np.eye(len(norms), dtype=bool) & (jnp.abs(scaled) < EPSILON)
    inverse = invert_triangle(jnp.where(vanishing, EPSILON, scaled))
    return inverse / norms[:, None], inverse


@kernel()
def fit_table(table: Table, precision: Array) -> Fit:
    """Fit a regression whose terms, and then y, have these rounding units."""
    (n, d), p, own = table.regressors.shape, table.tested, table.own
    factor = triangle(table.window, n, table.width)
    norms = safe_norm(factor)
    to_basis, spread = _safe_inverse(factor[:p, :p], norms[:p])
    if table.instruments is None:
        reduced, to_theta = factor[:d], to_basis[:d, :d]
    else:
        reduced = qr_triangle(factor[:p, p:].T)[:d]
        to_theta, own_spread = _safe_inverse(reduced[:, :d], norms[own])
        spread = jax.scipy.linalg.block_diag(spread, own_spread)
    estimate = to_theta @ reduced[:, -1]
    sizes = jnp.append(norms[own] * jnp.abs(estimate), norms[-1])
    size = jnp.sum(sizes)
    residual = safe_norm(factor[:, -1] - factor[:, own] @ estimate)
    floor = jnp.where(size > 0, rounding_floor(precision, sizes), EPSILON)
    unit = jnp.maximum(residual / np.sqrt(n), floor)
    return Fit(estimate, reduced[:, :d], to_theta, to_basis, spread, residual, size, floor, unit)


def require_independent(
    spread: Array, table: Table, names: Sequence[str], extra_names: Sequence[str] = ()
) -> None:
    """Name the first column that depends on earlier ones, if there is one."""
    if is_traced(spread):
        return
    weights = np.abs(np.asarray(spread))
    if weights.max() < WORST_CONDITION:
        return
    sound = np.max(np.triu(weights), axis=0) < WORST_CONDITION
    own = [f"column {name!r}" for name in names]
    extras = [f"extra column {name!r}" for name in extra_names]
    instruments = [f"instrument {j + 1}" for j in range(table.tested - len(extras))]
    labels = own + extras if table.instruments is None else instruments + extras + own
    column = int(np.argmin(sound))
    share = weights[:column, column] / weights[: column + 1, column].max()
    others = [labels[j] for j in np.flatnonzero(share > 1e-6)]
    shown = ", ".join(others[:5]) + f" and {len(others) - 5} more" * (len(others) > 5)
    fault = f"is linearly dependent on {shown}" if others else "is zero in every row tested"
    remedy = "drop it, lower the order, or excite the system with a richer input"
    if labels[column] in instruments:
        remedy = (
            "the instruments cannot tell the parameters apart. Lower the order, or use a richer "
            "input or reference"
        )
    if labels[column] in extras:
        remedy = "the data cannot test for it, so use fewer extra columns or a richer input"
    raise DependentColumns(f"The {labels[column]} {fault}: {remedy}.")
