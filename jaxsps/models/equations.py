"""What kernels see of a model: arrays and a row mask, with no names."""

import abc
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float

from jaxsps._backend.filters import Ages
from jaxsps._backend.padding import pad_rows
from jaxsps._backend.precision import namespace
from jaxsps._backend.pytree import pytree
from jaxsps._backend.types import Array, Columns, Series, Theta
from jaxsps.models.design import Design, Fit, fit_design
from jaxsps.models.fitting import Search, Weigh, minimise_squares
from jaxsps.models.offset_curve import OffsetCurve
from jaxsps.models.transients import Transients


@pytree
class Equations(abc.ABC):
    """The map from θ to the noise.

    Attributes:
        tested: whether each row is tested. The others are padding, or only start the filters.
        ages: for each row, how many rows of its run come before it.
    """

    outputs: Series
    tested: Bool[Array, " n"]
    ages: Ages
    precision: Float[Array, " d+1"]

    @abc.abstractmethod
    def noise(self, theta: Array) -> Series:
        """The noise that θ implies, with zeros in the rows that are not tested."""

    @abc.abstractmethod
    def fit(self) -> Fit:
        """The estimate, with the least-squares fit of the model's tangent there."""

    def slopes(self) -> Columns | None:
        """Φ, if the noise is y − Φθ."""
        return None

    def natural_range(self) -> tuple[Any, Any]:
        """The corners of the box in which θ has a meaning."""
        return np.full(len(self.precision) - 1, -np.inf), np.full(len(self.precision) - 1, np.inf)

    def offset_curve(self) -> OffsetCurve | None:
        """The curve that searches in θ must follow, if there is one."""
        return None


@pytree
class LinearEquations(Equations):
    """noise = y − Φθ. Rows that are not tested hold zeros."""

    regressors: Float[Array, "n d"]
    instruments: Columns | None

    def noise(self, theta: Array) -> Series:
        return self.outputs - self.regressors @ theta

    def fit(self) -> Fit:
        count = jnp.sum(self.tested)
        return fit_design(
            Design(self.regressors, self.outputs, self.precision, count, None, self.instruments)
        )

    def slopes(self) -> Columns:
        return self.regressors


@pytree
class Invertible(Equations):
    """Equations that need not be linear in θ, and from whose noise the output can be rebuilt.

    Attributes:
        estimate: the θ that minimises the squared noise, as found by a local search.
    """

    estimate: Theta

    by_row: ClassVar[tuple[str, ...]] = ("outputs", "tested", "ages")

    @abc.abstractmethod
    def recover(self, theta: Array, outputs: Series) -> Series:
        """The noise that θ implies for any output sequence."""

    @abc.abstractmethod
    def simulate(self, theta: Array, noise: Series) -> Series:
        """The inverse of `recover`."""

    def padded(self, size: int) -> Self:
        """The same equations on more rows, which are not tested."""
        return dataclasses.replace(
            self, **{k: pad_rows(getattr(self, k), size) for k in self.by_row}
        )

    def transients(self, theta: Array) -> Transients | None:
        """The free responses, if the initial state is unknown."""
        return None

    def linear_parameters(self) -> np.ndarray:
        """If the noise is y − g(θ): a mask of the parameters that enter g linearly. Else none."""
        return np.zeros(len(self.estimate), bool)

    def first_lags(self) -> Sequence[int]:
        """The first lag of each input, if that is estimated."""
        return ()

    def as_noise(self, theta: Array, columns: Columns) -> Columns:
        """Columns through the inverse of the noise model."""
        return columns

    def cleaned(self, theta: Array, values: Float[Array, "n ..."]) -> Array:
        """Recovered noise without the untested rows, and less its fit by the free responses."""
        kept = namespace(self.tested, values).where(self.tested, values.T, 0).T
        return kept if (free := self.transients(theta)) is None else free.removed(kept)

    def noise(self, theta: Array) -> Series:
        return self.cleaned(theta, self.recover(theta, self.outputs))

    def noise_free(self, theta: Array) -> Series:
        """The output from the input and the fitted initial state alone."""
        recovered = self.recover(theta, self.outputs)
        return self.simulate(theta, recovered - self.cleaned(theta, recovered))

    def linearised(self, theta: Array) -> tuple[Series, Columns]:
        """The noise, and minus its Jacobian."""
        return self.noise(theta), -jax.jacfwd(self.noise)(theta)

    def refitted(self, weigh: Weigh) -> Search:
        """On the host: the search from the estimate, with the noise weighted."""

        def part(which: int) -> Callable[[Any], Array]:
            return lambda theta: (1 - 2 * which) * weigh(np.asarray(self.linearised(theta)[which]))

        with np.errstate(all="ignore"):
            return minimise_squares(part(0), part(1), self.estimate, 1e-8)

    def fit(self) -> Fit:
        noise, slopes = self.linearised(self.estimate)
        design = Design(
            slopes, noise + slopes @ self.estimate, self.precision, jnp.sum(self.tested)
        )
        return fit_design(design)._replace(estimate=self.estimate)
