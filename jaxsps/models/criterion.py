"""Compare models of one record, whatever the spectrum of its noise."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxsps.models.base import Model
from jaxsps.models.cosine import CosineBasis, smooth_spectrum


def simulation_errors(model: Model, theta: Any = None) -> np.ndarray:
    """y − ŷ at each sample of the record, with NaN where the model tests none."""
    errors = np.full(model.samples, np.nan)
    errors[model.rows.samples()] = np.subtract(
        *model.simulated(model.plain_estimate() if theta is None else theta)
    )
    return errors


def parameter_count(model: Model) -> int:
    """The parameters, with those of any fitted initial state."""
    free = model.free_states()
    return len(model.names) + (
        0 if free is None else free.basis.shape[1] * len(np.unique(free.run))
    )


def information(
    models: Sequence[Model], thetas: Sequence[Any] | None = None, step: float = 0.0
) -> np.ndarray:
    """Each model's BIC on the rows that all test, by Whittle's likelihood with its own spectrum.

    Args:
        step: a sensor's step. No model gains by following its rounding.
    """
    errors = np.array(
        [simulation_errors(*pair) for pair in zip(models, thetas or [None] * len(models))]
    )
    whole = models[0].rows.samples()
    shared = ~np.isnan(errors).any(axis=0)
    basis, n = (
        CosineBasis(models[0].rows.kept(shared[whole]).experiment_lengths()),
        int(shared.sum()),
    )
    floor = step**2 / 12 + (1e-7 * np.ptp(models[0].outputs)) ** 2 + 1e-280
    scores = []
    for model, error in zip(models, errors[:, shared]):
        with np.errstate(all="ignore"):
            power = basis.coefficients(error) ** 2 + floor
        spectrum = (
            smooth_spectrum(basis.frequencies, power, np.ones(n))
            if np.isfinite(power).all()
            else np.inf
        )
        scores.append(np.sum(np.log(spectrum)) + np.log(n) * parameter_count(model))
    return np.array(scores)
