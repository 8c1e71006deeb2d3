"""Checks of a report's assumptions, and what they find in the user's terms."""

from typing import NamedTuple

import numpy as np

from jaxsps.report.examination import Examination
from jaxsps.report.excitation import excitation_notes
from jaxsps.report.findings import Code, Finding
from jaxsps.report.whiteness import portmanteau, symmetry

LEVEL = 0.01


class Diagnostics(NamedTuple):
    """What the residuals and the inputs say about the assumptions.

    Attributes:
        whiteness: a p-value for the residuals being white, before any weighting.
        whiteness_after: the same after it.
        symmetry: a p-value for the residuals being symmetric.
        skewness: their sample skewness.
        weighted: whether the noise was treated as correlated, in the cosine domain.
        sensor_step: the step of a sensor that is coarse beside the noise; otherwise 0.
        p_values: for each group of columns, that it adds nothing to the model.
        doubts: the findings against the model. Each is a string with a `code`.
        notes: other findings, likewise.
        residuals: the estimated noise at each row, after any weighting.
    """

    whiteness: float
    whiteness_after: float
    symmetry: float
    skewness: float
    weighted: bool
    sensor_step: float
    p_values: dict[Code, float]
    doubts: tuple[Finding, ...]
    notes: tuple[Finding, ...]
    residuals: np.ndarray


def diagnose(found: Examination) -> Diagnostics:
    """Sum up an examination."""
    errors, notes = found.residuals, [*found.notes, *excitation_notes(found.source)]
    after = portmanteau(errors, found.linear.rows.places()) if found.weighted else found.whiteness
    p_value, skewness = symmetry(errors)
    if after < LEVEL and not found.weighted:
        text = (
            f"The residuals are correlated (p = {after:.2g}), so the true confidence may be lower "
            'than stated: use noise="auto".'
        )
        notes.append(Finding(text, Code.CORRELATED_NOISE))
    if p_value < LEVEL and not found.weighted:
        text = (
            f"The residuals are skewed (skewness {skewness:.2f}, p = {p_value:.2g}), and sign "
            "tests assume symmetric noise: jaxsps.dp does not."
        )
        notes.append(Finding(text, Code.SKEWED_NOISE))
    if found.step:
        text = (
            f"The output moves in steps of {found.step:.3g}, which is coarse beside its noise. The "
            "intervals are widened by the most that this rounding can do."
        )
        notes.append(Finding(text, Code.COARSE_SENSOR))
    measures = found.whiteness, after, p_value, skewness, found.weighted, found.step, found.p_values
    return Diagnostics(*measures, found.faults, tuple(notes), errors)


def describe_noise(weighted: bool) -> str:
    """What was done about the noise."""
    return "weighted by its estimated spectrum." if weighted else "taken as independent."
