"""Pointwise bands on a response, from a report's half-sample fits."""

from typing import Any

import numpy as np

from jaxsps._backend.precision import to_host
from jaxsps._backend.types import Array
from jaxsps.models.base import Model
from jaxsps.models.basis_system import system_of
from jaxsps.models.transfer import lag_responses
from jaxsps.queries.bands.band import Band, dynamics_of, read_sample_time
from jaxsps.queries.bands.in_frequency import unwrapped_phase
from jaxsps.queries.bands.in_time import whole_samples
from jaxsps.queries.bands.responses import read_points, unit_input
from jaxsps.report.scores import Extension
from jaxsps.report.uncertainty import Uncertainty
from jaxsps.sets.region import Region


def pointwise_band(
    uncertainty: Uncertainty,
    region: Region,
    model: Model,
    kind: str,
    at: Any,
    which: Any,
    sample_time: Any,
) -> Band:
    """The single interval of a response at each time or frequency."""
    dynamics, step = dynamics_of(region, model), read_sample_time(sample_time)
    system, which, points = (
        to_host(system_of(dynamics)),
        dynamics.input_number(which),
        read_points(kind, at),
    )
    estimate = np.asarray(uncertainty.halves.estimate)
    if kind in ("magnitude", "phase"):
        middle = np.asarray(system.frequency_response(estimate, which, points * step))
        phase = unwrapped_phase(middle, points * step, system.delay(estimate, which))

        def respond(theta: Array) -> Array:
            response = system.frequency_response(theta, which, points * step)
            # The part along the estimate's response can pass through zero, as the truth's may.
            along = (response * np.exp(-1j * np.angle(middle))).real
            return (
                np.copysign(np.abs(response), along)
                if kind == "magnitude"
                else phase + np.angle(response / middle)
            )
    else:
        samples = whole_samples(points, step)
        inputs = unit_input(kind, samples.max() + 1, len(dynamics.inputs), which)

        def respond(theta: Array) -> Array:
            return system.response(theta, inputs, False)[samples]

    def extended(extension: Extension, values: Any) -> Any:
        delays, poles = extension.dynamics.T[..., None]
        scale = 1 / (1 - estimate[dynamics.a].sum())
        if kind in ("step", "impulse"):
            steps = [1 - poles ** np.maximum(t + 1 - delays, 0) for t in (samples, samples - 1)]
            return values + scale * extension.added(
                steps[0] - (kind == "impulse") * steps[1], which
            )
        shift = np.exp(-1j * points * step)
        scale = 1 / (1 - lag_responses(points * step, 1, dynamics.na) @ estimate[dynamics.a])
        share = (
            scale
            * extension.added(shift**delays * (1 - poles) / (1 - poles * shift), which)
            / middle
        )
        return values + (share.real * np.abs(middle) if kind == "magnitude" else share.imag)

    found = uncertainty.single(lambda thetas: np.array(list(map(respond, thetas))), extended, True)
    lower = np.maximum(found.lower, 0) if kind == "magnitude" else found.lower
    return Band(points, found.estimate, lower, found.upper, None, False, pointwise=True)
