"""A model's output on any record, with the initial state fitted."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxsps._backend.filters import mode_responses, recurse, taps
from jaxsps._backend.least_squares import least_squares
from jaxsps._backend.precision import to_host
from jaxsps._backend.types import Array
from jaxsps.data.rows import Rows
from jaxsps.models.base import Model
from jaxsps.models.basis_system import system_of


def _modes(poles: np.ndarray, ages: np.ndarray) -> list[Array]:
    """The free responses of a cascade with these poles, which may repeat."""
    modes, response = [], 1.0 * (ages == 0)
    for pole in sorted(poles[(poles.imag >= 0) & (np.abs(poles) > 1e-6)], key=abs, reverse=True):
        feedback = -np.poly([pole, pole.conjugate()] if pole.imag else [pole]).real[1:]
        modes += mode_responses(feedback, response, ages)
        # An all-pass section between them keeps the modes of equal poles apart.
        response = (
            taps(np.append(-feedback[::-1], 1), recurse(feedback, response, ages), 0, ages)
            if abs(pole) < 1
            else recurse(feedback, response, ages)
        )
    return modes


def simulate_record(
    model: Model,
    theta: Array,
    inputs: Any,
    outputs: Any,
    lengths: Sequence[int],
    own_level: bool = False,
) -> np.ndarray:
    """The output at each sample, with NaN where it would need inputs from before the record.

    Args:
        own_level: fit each run's level too, in place of the model's offset.
    """
    form: Any = model.dynamics
    system, theta, count = to_host(system_of(form)), np.asarray(theta), len(form.inputs)
    poles = np.concatenate(
        [system.poles(theta, j) + 0j for j in range(count if any(form.nf) else 1)]
    )
    memory = max(
        math.ceil(system.delay(theta, j)) + (form.nb[j] - 1) * (not form.pole) for j in range(count)
    )
    integrating = bool(np.any(poles == 1))
    level = theta[-1] / (1 - theta[form.a].sum()) if form.offset == 1 and not integrating else 0.0
    simulated = np.full(len(outputs), np.nan)
    for _, start, stop in Rows.after(0, lengths).kept(np.isfinite(inputs).all(axis=1)).runs:
        u, first = inputs[start:stop], min(max(memory, 0), stop - start)
        with np.errstate(all="ignore"):
            forced = (
                system.response(theta, u - u[0], False)
                + level
                + (0 if integrating else system.gains(theta) @ u[0])
            )[first:]
            ages, left = np.arange(len(forced)), outputs[start + first : stop] - forced
            free = (
                _modes(poles, ages)
                + [1.0 * ages] * integrating
                + [np.ones(len(ages))] * (own_level or form.offset > 1)
            )
            known = np.isfinite(left)
            if free and known.sum() > len(free):
                table = np.column_stack(free)
                forced = forced + table @ least_squares(table[known], left[known], 1e-16)
        simulated[start + first : stop] = forced
    return simulated
