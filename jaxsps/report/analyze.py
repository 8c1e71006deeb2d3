"""From a model to a report, with safe defaults."""

from collections.abc import Sequence
from typing import Any, overload

import numpy as np

from jaxsps._backend.checks import probability
from jaxsps._backend.precision import public, require_host
from jaxsps.methods.pair_test import PAIRS
from jaxsps.models.base import Model, require_model
from jaxsps.models.redraws import Law
from jaxsps.perturbations import key_words, rejected_ranks
from jaxsps.report.assembly import report_of
from jaxsps.report.coupled import coupled_reports
from jaxsps.report.examination import examine
from jaxsps.report.report import Report, Reports


@overload
def analyze(
    model: Model,
    *,
    key: Any,
    confidence: float = ...,
    noise: str = ...,
    m: int | None = ...,
    redraw: Law | None = ...,
) -> Report: ...
@overload
def analyze(
    model: Sequence[Model],
    *,
    key: Any,
    confidence: float = ...,
    noise: str = ...,
    m: int | None = ...,
    redraw: Law | None = ...,
) -> Reports: ...
@public
def analyze(
    model: Model | Sequence[Model],
    *,
    key: Any,
    confidence: float = 0.95,
    noise: str = "auto",
    m: int | None = None,
    redraw: Law | None = None,
) -> Report | Reports:
    """Estimate, intervals, diagnostics and a verdict on the model. It runs on the host.

    The single intervals and the verdict come from the pair test (see `single_intervals`), and the
    joint intervals from SPS, or IV-SPS for an ARX model.

    Args:
        model: a model, or one for each of several outputs. They then get a report each, at a
            level that makes `confidence` hold for all at once.
        key: an int or a JAX key, for the signs.
        noise: "auto" tests the residuals, and weights correlated noise as `prefilter` does (the
            guarantee is then approximate). "independent" never does, and is far off if the noise
            is correlated.
        m: as for `sps`, for the joint region.
        redraw: as for `sps`. The report then holds for any noise, and `noise` is not used.

    Returns:
        A `Report`, or `Reports`.

    Examples:
        >>> jaxsps.analyze(jaxsps.fir(u, y, order=1), key=0).verdict
        'undermodelled'
        >>> jaxsps.analyze(jaxsps.fir(u, y, order=2), key=0).verdict
        'not rejected'
    """
    require_host("analyze")
    several = isinstance(model, Sequence) and len(model) > 0
    models: list[Any] = list(model) if several and isinstance(model, Sequence) else [model]
    models = list(map(require_model, models))
    share = (1 - probability("confidence", confidence)) / len(models)
    level, seed = 1 - share if several else confidence, np.asarray(key_words(key))
    rejected_ranks(level, m)
    pairs = rejected_ranks(level, None, 2, PAIRS)[0]
    found = (examine(one, seed, level, noise, pairs, redraw=redraw) for one in models)
    reports = [report_of(one, seed, level, m) for one in found]
    if all(one.dynamics and one.dynamics.coupled == len(models) - 1 > 0 for one in models):
        reports = coupled_reports(reports)
    return Reports(reports) if several else reports[0]
