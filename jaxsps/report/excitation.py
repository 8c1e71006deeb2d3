"""Weak excitation, told in the user's terms."""

import contextlib
import itertools
from collections.abc import Iterator

import numpy as np

from jaxsps._backend.linalg import unit_columns
from jaxsps.models.base import Model
from jaxsps.models.design import DependentColumns
from jaxsps.report.findings import Code, Finding

STUCK = Finding(
    "The output never changes: check the sensor, or move the input further.", Code.STUCK_OUTPUT
)
_FEW_SWITCHES = 10
_ONE_PEAK = 0.98
_TOGETHER = 0.98


def _is_one_sinusoid(signal: np.ndarray) -> bool:
    power = np.abs(np.fft.rfft((signal - signal.mean()) * np.hanning(len(signal)))) ** 2
    peak = int(np.argmax(power))
    return len(power) > 10 and power[max(peak - 2, 0) : peak + 3].sum() > _ONE_PEAK * power.sum()


def is_stuck(model: Model) -> bool:
    """Whether the output never changes."""
    return bool(np.ptp(np.asarray(model.outputs)) == 0)


def excitation_notes(model: Model) -> list[Finding]:
    """What in the inputs limits what the data can tell."""
    if model.dynamics is None or model.inputs is None:
        return []
    inputs = unit_columns(np.asarray(model.rows.lag(model.inputs, 0)))
    names, unbroken = model.dynamics.inputs, model.rows.places()[1:] > 0
    notes, moving = [], []
    for which, (name, signal) in enumerate(zip(names, inputs.T)):
        switches = int(np.count_nonzero(np.diff(signal)[unbroken]))
        if np.ptp(signal) > 0:
            moving.append(which)
        switches += bool(model.dynamics.at_rest and signal[0])
        if switches == 0:
            notes.append(f"Input {name!r} never changes in the rows used, so it shows no dynamics.")
        elif model.regression() and switches < min(_FEW_SWITCHES, len(signal) // 4):
            notes.append(
                f"Input {name!r} switches only {switches} time{'s' * (switches > 1)}: that can "
                "fix a static gain, but says little about single terms. Switch it more often."
            )
        elif model.dynamics.na + model.dynamics.nb[which] > 1 and _is_one_sinusoid(
            np.asarray(signal)
        ):
            notes.append(
                f"Input {name!r} is close to one sinusoid, which fixes only two parameters. "
                "Add other frequencies."
            )
    for first, second in itertools.combinations(moving, 2):
        correlation = np.corrcoef(inputs[:, first], inputs[:, second])[0, 1]
        if abs(correlation) > _TOGETHER:
            notes.append(
                f"Inputs {names[first]!r} and {names[second]!r} move together (correlation "
                f"{correlation:.3f}), so their effects are hard to part. Vary them separately."
            )
    return [Finding(note, Code.WEAK_INPUT) for note in notes]


@contextlib.contextmanager
def explaining_excitation(model: Model) -> Iterator[None]:
    """Add to an error about dependent columns what is wrong with the inputs."""
    try:
        yield
    except DependentColumns as error:
        causes = [STUCK] if is_stuck(model) else [str(error), *excitation_notes(model)]
        raise DependentColumns(" ".join(causes)) from None
