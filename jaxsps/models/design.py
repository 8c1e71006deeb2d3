"""The first pass over a regression: its estimate, by a column-scaled QR, and its health."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxsps._backend.errors import InputError
from jaxsps._backend.kernels import is_quicker_in_numpy, kernel
from jaxsps._backend.least_squares import Window, streamed_factor, triangular_factor
from jaxsps._backend.linalg import invert_triangle, qr_triangle, safe_norm
from jaxsps._backend.precision import EPSILON, is_eager, is_traced, namespace
from jaxsps._backend.types import Array, Columns, Count, Scalar, Series, Theta

WORST_CONDITION = 1e11


class DependentColumns(InputError):
    """A column is a combination of earlier ones."""


class Design(NamedTuple):
    """The columns of a regression, read as [tested columns, Φ if not among them, y].

    Attributes:
        precision: the rounding unit of each term, and then of y.
        rows: the number of rows that count. The others hold zeros.
    """

    regressors: Float[Array, "n d"]
    outputs: Series
    precision: Float[Array, " d+1"]
    rows: Count
    extra: Columns | None = None
    instruments: Columns | None = None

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

    @property
    def _parts(self) -> list[Array]:
        return [
            *self._tested,
            *[self.regressors] * (self.instruments is not None),
            self.outputs[:, None],
        ]

    def table(self) -> np.ndarray:
        """On the host: all the columns."""
        return np.hstack(self._parts)

    def window(self, start: Any, count: int) -> Array:
        """`count` rows from `start`, transposed."""
        if is_eager():
            return np.concatenate([x[start : start + count].T for x in self._parts])
        return jnp.concatenate(
            [jax.lax.dynamic_slice_in_dim(x, start, count).T for x in self._parts]
        )

    def whitened(self, fit: "Fit") -> Window:
        """`window`, with a fit's columns made orthonormal, and its residual last."""
        return jax.tree_util.Partial(Design._whitened_window, self, fit)

    def _whitened_window(self, fit: "Fit", start: Any, count: int) -> Array:
        rows = self.window(start, count)
        fitted, own = len(fit.to_basis), rows[self.own]
        apart = [] if self.instruments is None else [fit.to_theta.T @ own]
        error = (rows[-1] - fit.estimate @ own) / fit.noise_scale
        parts = [fit.to_basis.T @ rows[:fitted], rows[fitted : self.tested], *apart, error[None]]
        return namespace(parts).concatenate(parts)


class Fit(NamedTuple):
    """A least-squares or instrumental-variable fit.

    Attributes:
        factor: upper triangular, with factorᵀ factor = n R_n.
        to_theta: its inverse.
        to_basis: makes the tested columns orthonormal.
        scaled_inverse: the inverse triangles for unit columns; large where they are dependent.
        residual: the norm of the residual.
        size: the norm of the terms that cancel in the residual.
        floor: a residual below this is rounding.
        noise_scale: the residual's root mean square, or the floor if that is larger.
    """

    estimate: Theta
    factor: Float[Array, "d d"]
    to_theta: Float[Array, "d d"]
    to_basis: Array
    scaled_inverse: Array
    residual: Scalar
    size: Scalar
    floor: Scalar
    noise_scale: Scalar


def _safe_inverse(factor: Array, norms: Array) -> tuple[Array, Array]:
    """The inverse of a triangle, and the same for columns of unit norm, even with zero pivots."""
    xp = namespace(factor)
    norms = xp.where(norms > 0, norms, 1)
    scaled = factor / norms
    vanishing = np.eye(len(norms), dtype=bool) & (xp.abs(scaled) < EPSILON)
    inverse = invert_triangle(xp.where(vanishing, EPSILON, scaled))
    return inverse / norms[:, None], inverse


def rounding_floor(precision: Array, sizes: Array) -> Array:
    """A residual below this norm is rounding, given the norm of each term and then of y."""
    return (precision + 1024 * EPSILON) @ sizes


def _fit(table: Design, factor: Array) -> Fit:
    xp, d, p, own = namespace(factor), table.regressors.shape[1], table.tested, table.own
    norms = safe_norm(factor)
    to_basis, inverse = _safe_inverse(factor[:p, :p], norms[:p])
    if table.instruments is None:
        reduced, to_theta = factor[:d], to_basis[:d, :d]
    else:
        reduced = qr_triangle(factor[:p, p:].T)[:d]
        to_theta, own_inverse = _safe_inverse(reduced[:, :d], norms[own])
        inverse = xp.block([[inverse, np.zeros((p, d))], [np.zeros((d, p)), own_inverse]])
    estimate = to_theta @ reduced[:, -1]
    sizes = xp.append(norms[own] * xp.abs(estimate), norms[-1])
    size = xp.sum(sizes)
    residual = safe_norm(factor[:, -1] - factor[:, own] @ estimate)
    floor = xp.where(size > 0, rounding_floor(table.precision, sizes), EPSILON)
    scale = xp.maximum(residual / xp.sqrt(table.rows), floor)
    return Fit(estimate, reduced[:, :d], to_theta, to_basis, inverse, residual, size, floor, scale)


@kernel(in_numpy=lambda table: is_quicker_in_numpy(len(table.outputs) * table.width**2))
def fit_design(table: Design) -> Fit:
    """The least-squares or instrumental-variable fit."""
    return _fit(table, streamed_factor(table.window, len(table.outputs), table.width))


def fit_on_host(table: Design) -> Fit:
    """The same in NumPy, by Cholesky where that keeps half the digits."""
    with np.errstate(all="ignore"):
        return _fit(table, triangular_factor(table.table()))


def require_independent(
    inverse: Array, table: Design, names: Sequence[str], extra_names: Sequence[str] = ()
) -> None:
    """Name the first column that depends on earlier ones, if there is one."""
    if is_traced(inverse):
        return
    weights = np.abs(np.asarray(inverse))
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
