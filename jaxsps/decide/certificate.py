"""A lower bound on |1 + CG| over a whole quadric region, at every frequency.

With C = N/D and G = B/A, the characteristic function χ = DA + NB is linear in θ. The derivation is
in docs/maths.md.
"""

from typing import Any, NamedTuple, cast

import numpy as np

from jaxsps._backend.kernels import kernel
from jaxsps._backend.padding import pad_rows
from jaxsps._backend.precision import to_host
from jaxsps._backend.types import Array
from jaxsps.models.basis_system import system_of
from jaxsps.models.transfer import FrequencyRows
from jaxsps.queries.intervals import intervals
from jaxsps.sets.base import ConfidenceSet
from jaxsps.sets.quadric.answers import is_quadric
from jaxsps.sets.quadric.ratios import NORMALS, corners
from jaxsps.sets.region import Region

_FREQUENCIES_A_CALL = 512
_MOST_FREQUENCIES = 2**15
_TOLERANCE = 0.01


class Loop(NamedTuple):
    """A controller's numerator and denominator, in powers of q⁻¹, and the input that it drives."""

    numerator: np.ndarray
    denominator: np.ndarray
    which: int

    def at(self, omega: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """N and D at these frequencies."""
        shift = np.exp(-1j * omega)
        return np.polyval(self.numerator[::-1], shift), np.polyval(self.denominator[::-1], shift)


def winds(values: np.ndarray) -> np.ndarray:
    """Whether a characteristic function on 0 … π meets or circles the origin: an unstable loop."""
    turn = np.sum(np.angle(values[..., 1:] * values[..., :-1].conj()), axis=-1)
    return ~(np.abs(turn) < np.pi / 2) | np.any(
        np.abs(values) < 1e-14 * np.abs(values).max(axis=-1, keepdims=True), axis=-1
    )


@kernel()
def _supports(test: ConfidenceSet, rows: Array) -> Any:
    return test.complex_supports(rows)


def _polygons(test: ConfidenceSet, constant: np.ndarray, rows: Array) -> np.ndarray:
    """Bounds on constant + rows · θ along each of `NORMALS`, over the set and its estimate."""
    size, middle = _FREQUENCIES_A_CALL, constant + rows @ np.asarray(test.estimate)
    parts = [_supports(test, pad_rows(rows[k : k + size], size)) for k in range(0, len(rows), size)]
    return (
        np.maximum(np.hstack(parts)[:, : len(rows)], 0)
        + (middle * NORMALS.conj()).real
        + 1e-12 * np.abs(middle)
    )


def _curvature(region: Region, loop: Loop, edges: np.ndarray) -> tuple[np.ndarray, float]:
    """Bounds on |χ″| between the edges, and on |(DA)″|, by Bernstein's inequality."""
    form: Any = region.dynamics
    sizes, which = np.max(np.abs(to_host(tuple(intervals(region)))), axis=0), loop.which
    poles, pole = np.r_[form.a, form.f(which)], complex(form.pole or 0)
    degree = max(map(len, loop[:2])) + max(len(poles), form.delay[which] + form.nb[which])
    # A basis pole adds its Poisson kernel to the degree, once for each function.
    angle, radius, count = abs(np.angle(pole)), abs(pole), (form.nb[which] + 1) * (pole != 0)
    nearest = np.abs(1 - radius * np.exp(1j * (np.clip(angle, edges[:-1], edges[1:]) - angle)))
    local, peak = count * (1 - radius**2) / nearest**2, (1 + radius) / (1 - radius)
    denominator = np.abs(loop.denominator).sum() * (1 + sizes[poles].sum())
    whole = denominator + np.abs(loop.numerator).sum() * sizes[form.b(which)].sum() * (
        2 * peak
    ) ** (0.5 * (pole != 0))
    return 2 * (degree + local) * (degree + count * peak) * whole, degree**2 * denominator


def certified_modulus(region: Region, loop: Loop, omega: np.ndarray) -> float | None:
    """The bound, which is 0 unless every plant is stable; or None if the region allows no bound."""
    system, d, test = system_of(region.dynamics), len(region.names), region.test
    if not is_quadric(region) or system.frequency_rows(loop.which, omega[:1], d) is None:
        return None

    def examined(omega: np.ndarray) -> np.ndarray:
        """Rows: χ's clearance from 0 along each normal, the largest |DA|, and χ at the estimate."""
        (top, bottom), rows = (
            loop.at(omega),
            cast(FrequencyRows, system.frequency_rows(loop.which, omega, d)),
        )
        open_loop = 0 * rows.b if rows.a is None else -bottom[:, None] * rows.a
        closed = open_loop + top[:, None] * rows.b
        with np.errstate(invalid="ignore"):
            largest = (
                np.abs(bottom)
                if rows.a is None
                else np.abs(corners(_polygons(test, bottom, open_loop))).max(axis=0)
            )
        return np.vstack(
            [
                -_polygons(test, bottom, closed),
                np.nan_to_num(largest, nan=np.inf),
                bottom + closed @ np.asarray(test.estimate),
            ]
        )

    table = examined(omega)
    while True:
        clearances, largest, steps = table[:-2].real, table[-2].real, np.diff(omega)
        errors = [steps**2 / 8 * bound for bound in _curvature(region, loop, omega)]
        with np.errstate(all="ignore"):
            at_points = clearances.max(axis=0) / largest
            clear = np.minimum(clearances[:, :-1], clearances[:, 1:]).max(axis=0) - errors[0]
            between = np.nan_to_num(
                clear / (np.maximum(largest[:-1], largest[1:]) + errors[1]), nan=0
            )
        loose = np.flatnonzero(between < (1 - _TOLERANCE) * at_points.min())
        if (
            not at_points.min() > 0
            or len(loose) == 0
            or len(omega) > _MOST_FREQUENCIES
            or not np.isfinite(errors[0]).all()
        ):
            return 0.0 if winds(table[-1]) else max(float(between.min()), 0.0)
        added = (omega[loose, None] + steps[loose, None] * np.array([0.25, 0.5, 0.75])).ravel()
        order = np.argsort(omega := np.append(omega, added))
        omega, table = omega[order], np.hstack([table, examined(added)])[:, order]
