"""Single intervals for any function of θ, widened for what the tests could not rule out."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from jaxtyping import Float

from jaxsps._backend.least_squares import least_squares, orthonormalised
from jaxsps._backend.linalg import safe_norm
from jaxsps._backend.precision import to_host
from jaxsps._backend.pytree import pytree, static
from jaxsps._backend.types import Array
from jaxsps.methods.halves import PairFits, between_halves
from jaxsps.report.examination import Examination
from jaxsps.report.findings import Code
from jaxsps.report.scores import Extension

Function: TypeAlias = Callable[[np.ndarray], np.ndarray]

_STEP = 1e-5


class Single(NamedTuple):
    """Estimates with their single intervals.

    Attributes:
        rounding: by how much a coarse sensor has moved each end.
        widened: for each quantity, the groups that its interval allows for.
    """

    estimate: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    rounding: np.ndarray
    widened: list[set[Code]]


@pytree
class Uncertainty:
    """The half-sample fits behind a report.

    Attributes:
        extensions: the same fits with each suspect group of columns added.
        influence: with a coarse sensor, what the worst rounding of each row does to θ̂.
        open_pole: whether the fits hold for the response alone, and not for θ or the poles.
    """

    halves: PairFits
    extensions: tuple[Extension, ...]
    influence: Float[Array, "n d"] | None
    q: int = static()
    open_pole: bool = static(default=False)

    @property
    def thetas(self) -> np.ndarray:
        """All the half-sample fits, shape (count, d)."""
        return np.reshape(self.halves.thetas, (-1, len(self.halves.estimate)))

    def single(
        self,
        function: Function,
        extended: Callable[[Extension, Any], Any] | None = None,
        together: bool = False,
        levels: Any = False,
    ) -> Single:
        """The intervals of a function from θ, shape (count, d), to quantities, shape (count, k).

        Args:
            extended: the quantities with an extension's own columns, given them without. By
                default only a trend, drift or constants widen the intervals.
            together: widen all the quantities if any needs it, as for the points of a curve.
            levels: which quantities are offsets. Drift too weak to move the rest still widens them.
        """
        halves = to_host(self.halves)
        theta, d = halves.estimate, len(halves.estimate)

        def at(thetas: Any) -> np.ndarray:
            return function(np.reshape(thetas, (-1, d))).reshape(*np.shape(thetas)[:-1], -1)

        with np.errstate(all="ignore"):
            steps = _STEP * np.maximum(np.abs(theta), safe_norm(halves.unwhiten, 1))
            slopes = (
                (at(theta + np.diag(steps)) - at(theta - np.diag(steps))) / (2 * steps[:, None])
            ).T
            estimate, (lower, upper) = (
                at(theta),
                halves.intervals(at(halves.thetas), slopes, self.q),
            )
            near, widened = (upper - lower) / 4, [set[Code]() for _ in estimate]
            for extension in to_host(self.extensions):
                if extended is None and extension.gains.any():
                    continue
                # The model's own terms can trade against the new ones, and only to first order.
                values = (
                    estimate + (extension.thetas - theta) @ slopes.T
                    if extension.gains.any()
                    else at(extension.thetas)
                )
                values = extended(extension, values) if extended else values
                # A group that leaves the estimate where it was is no reason to widen.
                moved = ~(np.abs(np.median(values, axis=(0, 1)) - estimate) <= near)
                moved |= together and moved.mean() > 0.2
                ends = between_halves(values, self.q)
                wide = moved | extension.always | (levels & (not extension.gains.any()))
                lower = np.where(wide, np.minimum(lower, ends.lower), lower)
                upper = np.where(wide, np.maximum(upper, ends.upper), upper)
                for which in np.flatnonzero(moved):
                    widened[which].add(extension.code)
        rounding = (
            np.zeros(len(estimate))
            if self.influence is None
            else np.sum(np.abs(np.asarray(self.influence) @ np.nan_to_num(slopes.T)), 0)
        )
        return Single(estimate, lower - rounding, upper + rounding, rounding, widened)


def uncertainty_of(found: Examination, m: int, q: int) -> Uncertainty:
    """The fits of an examination's first m perturbations."""
    influence, linear = None, found.linear
    if found.step:
        tested = orthonormalised(
            linear.regressors if linear.instruments is None else linear.instruments
        )
        # In an ARX model each rounding error enters again with every past output.
        worst = found.step / 2 * (1 + np.sum(np.abs(found.halves.estimate[: linear.past_outputs])))
        influence = (
            worst * tested @ least_squares(tested.T @ linear.regressors, np.eye(tested.shape[1])).T
        )
    extensions = (
        one._replace(thetas=one.thetas[:, : m - 1], amounts=one.amounts[:, : m - 1])
        for one in found.extensions
    )
    return Uncertainty(found.halves.first(m), tuple(extensions), influence, q, found.open_pole)
