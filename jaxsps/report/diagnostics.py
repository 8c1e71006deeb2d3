"""Checks of a report's assumptions, and what they find in the user's terms."""

from typing import NamedTuple

import numpy as np

from jaxsps.models.base import Model
from jaxsps.models.input_checks import fitting_law
from jaxsps.models.redrawn import redrawn_signals, refusal
from jaxsps.report.examination import Examination
from jaxsps.report.excitation import excitation_notes
from jaxsps.report.findings import Code, Finding
from jaxsps.report.whiteness import portmanteau, symmetry

LEVEL = 0.01
_MOST_CHECKED = 20_000


class Diagnostics(NamedTuple):
    """What the residuals and the inputs say about the assumptions.

    Attributes:
        whiteness: a p-value for the residuals being white, before any weighting.
        whiteness_after: the same after it.
        symmetry: a p-value for the residuals being symmetric.
        skewness: their sample skewness.
        weighted: whether the noise was treated as correlated, in the cosine domain.
        redrawn: whether the input was redrawn, so that nothing is assumed of the noise.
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
    redrawn: bool
    sensor_step: float
    p_values: dict[Code, float]
    doubts: tuple[Finding, ...]
    notes: tuple[Finding, ...]
    residuals: np.ndarray


def _law_to_redraw(model: Model) -> str | None:
    if refusal(model):
        return None
    signals, spans, names = redrawn_signals(model)
    return fitting_law(
        np.asarray(signals)[:, :_MOST_CHECKED],
        [(a, min(b, _MOST_CHECKED)) for a, b in spans if a < _MOST_CHECKED],
        names,
    )


def diagnose(found: Examination) -> Diagnostics:
    """Sum up an examination."""
    errors, notes = found.residuals, [*found.notes, *excitation_notes(found.source)]
    after = portmanteau(errors, found.linear.rows.places()) if found.weighted else found.whiteness
    p_value, skewness = symmetry(errors)
    assumed = not found.weighted and found.redraw is None
    if found.caveat:
        notes.append(Finding(f"{found.caveat} The result is approximate.", Code.NOT_RANDOM))
    if (found.weighted or (assumed and p_value < LEVEL)) and (law := _law_to_redraw(found.source)):
        text = (
            "The input looks drawn at random. If it was, a result that holds for any noise is one "
            f'option away: redraw="{law}", or --redraw {law}.'
        )
        notes.append(Finding(text, Code.RANDOM_INPUT))
    if found.redraw is not None and abs(errors.mean()) > 2 * errors.std():
        text = "The residuals have a constant part. It moves no interval, but spoils the fit: "
        notes.append(Finding(text + "add an offset.", Code.CONSTANTS))
    if after < LEVEL and assumed:
        text = (
            f"The residuals are correlated (p = {after:.2g}), so the true confidence may be lower "
            'than stated: use noise="auto".'
        )
        notes.append(Finding(text, Code.CORRELATED_NOISE))
    if p_value < LEVEL and assumed:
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
    measures = found.whiteness, after, p_value, skewness, found.weighted, found.redraw is not None
    return Diagnostics(*measures, found.step, found.p_values, found.faults, tuple(notes), errors)


def describe_noise(weighted: bool, redrawn: bool = False) -> str:
    """What was done about the noise."""
    if redrawn:
        return "may be of any kind, since the input is redrawn."
    return "weighted by its estimated spectrum." if weighted else "taken as independent."
