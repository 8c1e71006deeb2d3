"""Models that need not be linear in θ."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxsps._backend.devices import require_memory
from jaxsps._backend.precision import is_traced, on_host_if_eager
from jaxsps._backend.pytree import pytree
from jaxsps._backend.types import Array, Columns, Series
from jaxsps.models.base import Guarantee, Model, require_rows
from jaxsps.models.equations import Invertible
from jaxsps.models.fitting import Search, Weigh
from jaxsps.models.regression import Regression
from jaxsps.models.transients import Transients


@pytree
class Nonlinear(Model):
    """A model given by a noise map and its inverse, with a prediction-error estimate.

    Attributes:
        converged: whether the search for the estimate settled within its limit of steps.
    """

    noise_map: Invertible
    converged: Any

    @property
    def estimate(self) -> Array:
        """The θ that minimises the squared noise, as found by a search."""
        return self.noise_map.estimate

    def simulate(self, theta: Array, noise: Series) -> Series:
        """The output that θ makes of a noise sequence."""
        return self.noise_map.simulate(theta, noise)

    def equations(self, size: int) -> Invertible:
        return self.noise_map.padded(size)

    def exogenous(self) -> tuple[Array | None, Sequence[int]]:
        signal, lags = Model.exogenous(self)
        return signal, self.noise_map.first_lags() or lags

    def tangent(self) -> Regression:
        noise, slopes = on_host_if_eager(self.noise_map.linearised(self.estimate))
        # Traced rows cannot be dropped, and hold zeros instead.
        keep = (
            np.ones(len(noise), bool)
            if is_traced(self.noise_map.tested)
            else np.asarray(self.noise_map.tested)
        )
        transients = self.noise_map.transients(self.estimate)
        shared = {field.name: getattr(self, field.name) for field in dataclasses.fields(Model)}
        shared.update(outputs=(noise + slopes @ self.estimate)[keep], rows=self.rows.kept(keep))
        shared.update(guarantee=Guarantee.APPROXIMATE)
        return Regression(
            **shared,
            regressors=slopes[keep],
            extra=np.zeros((int(keep.sum()), 0)),
            transients=transients and transients.kept(keep),
            source=self,
        )

    def at(self, found: Search) -> "Nonlinear":
        """The model at the end of another search."""
        noise_map = dataclasses.replace(self.noise_map, estimate=found.point)
        return dataclasses.replace(self, noise_map=noise_map, converged=found.converged)

    def refitted(self, weigh: Weigh) -> "Nonlinear":
        return self.at(self.noise_map.refitted(lambda table: weigh(table[self.noise_map.tested])))

    def free_states(self) -> Transients | None:
        return self.noise_map.transients(self.estimate)

    def plain_estimate(self) -> Array:
        return self.estimate

    def as_noise(self, columns: Columns) -> Float[Array, "tested _"]:
        return self.noise_map.as_noise(self.estimate, columns)[self.noise_map.tested]

    def simulated(self, theta: Array) -> tuple[Array, Array]:
        fitted, tested = np.asarray(self.noise_map.noise_free(theta)), self.noise_map.tested
        return np.where(tested, self.outputs, np.nan), np.where(tested, fitted, np.nan)


def require_room_to_fit(n: int, d: int) -> None:
    """Refuse a record that is too short to fit, or too long for memory."""
    require_rows(n, d)
    job = f"Fitting {d:,} parameters to {n:,} rows"
    require_memory(96 * n * (d + 3), job, "use fewer rows or parameters")
