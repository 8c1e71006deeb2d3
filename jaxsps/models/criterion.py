"""Compare models of one record, whatever the spectrum of its noise."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np

from jaxsps._backend.types import Array
from jaxsps.models.base import Model
from jaxsps.models.cosine import CosineBasis, smooth_spectrum


@dataclasses.dataclass(frozen=True, eq=False)
class Likelihood:
    """A model at one θ, ready to be compared with others of the same record."""

    model: Model
    theta: Array
    _scores: dict[tuple[bytes, float], float] = dataclasses.field(default_factory=dict)

    @functools.cached_property
    def errors(self) -> np.ndarray:
        """y − ŷ at each sample of the record, with NaN where the model tests none."""
        errors = np.full(self.model.samples, np.nan)
        errors[self.model.rows.samples()] = np.subtract(*self.model.simulated(self.theta))
        return errors

    def information(self, shared: np.ndarray, step: float) -> float:
        """The BIC on these samples, by Whittle's likelihood with the errors' own spectrum."""
        if (key := (shared.tobytes(), step)) not in self._scores:
            rows, n = self.model.rows.kept(shared[self.model.rows.samples()]), int(shared.sum())
            basis = CosineBasis(rows.experiment_lengths())
            with np.errstate(all="ignore"):
                power = basis.coefficients(self.errors[shared]) ** 2 + step**2 / 12
                power += (1e-7 * np.ptp(self.model.outputs)) ** 2 + 1e-280
            finite = np.isfinite(power).all()
            spectrum = smooth_spectrum(basis.frequencies, power, np.ones(n)) if finite else np.inf
            self._scores[key] = np.sum(np.log(spectrum)) + np.log(n) * parameter_count(self.model)
        return self._scores[key]


def parameter_count(model: Model) -> int:
    """The parameters, with those of any fitted initial state."""
    free = model.free_states()
    return len(model.names) + (
        0 if free is None else free.basis.shape[1] * len(np.unique(free.run))
    )


def information(fits: Sequence[Likelihood], step: float = 0.0) -> np.ndarray:
    """Each fit's BIC, on the samples that all of them test.

    Args:
        step: a sensor's step. No model gains by following its rounding.
    """
    shared = ~np.any([np.isnan(one.errors) for one in fits], axis=0)
    return np.array([one.information(shared, step) for one in fits])
