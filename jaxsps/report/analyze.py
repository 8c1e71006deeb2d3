"""From a model to a report, with safe defaults."""

import concurrent.futures
import contextlib
import dataclasses
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from typing import Any, overload

import numpy as np

from jaxsps._backend.checks import probability
from jaxsps._backend.precision import for_another_thread, public, require_host, to_host
from jaxsps.methods.sps import iv_sps, sps, ud_sps
from jaxsps.models.base import Guarantee, Model, require_model
from jaxsps.models.basis_system import system_of
from jaxsps.models.design import DependentColumns
from jaxsps.models.memory import require_room
from jaxsps.models.prefilter import treat_noise
from jaxsps.models.regression import Regression
from jaxsps.perturbations import key_words, rejected_ranks
from jaxsps.queries.bands.gain import static_gain
from jaxsps.queries.emptiness import detect_undermodelling
from jaxsps.queries.intervals import attained_intervals, intervals
from jaxsps.report.diagnostics import Diagnostics, diagnose
from jaxsps.report.excitation import STUCK, excitation_notes, is_stuck
from jaxsps.report.report import Report, Reports
from jaxsps.sets.base import Intervals
from jaxsps.sets.quadric.answers import quadrics_of
from jaxsps.sets.region import Region

_ONLY_ROUNDING = (
    "The residuals are only rounding errors. On measured data, the sensor may be too coarse."
)
_UNBOUNDED = (
    "An infinite end means that too few parts of the record bear on that parameter. Use more input "
    "changes, more rows or fewer parameters."
)
_NOT_REJECTED = (
    "The extra columns show nothing that the model lacks, which does not prove it adequate."
)


@contextlib.contextmanager
def explaining_excitation(model: Model) -> Iterator[None]:
    """Add to an error about dependent columns what is wrong with the inputs."""
    try:
        yield
    except DependentColumns as error:
        causes = [STUCK] if is_stuck(model) else [str(error), *excitation_notes(model)]
        raise DependentColumns(" ".join(causes)) from None


def _surplus_as_extra(model: Regression) -> Regression:
    """Surplus instruments make a region deceptively narrow, so they serve the verdict alone."""
    d = len(model.names)
    if model.instruments is None or model.instruments.shape[1] == d:
        return model
    surplus = [f"instrument {j + 1}" for j in range(d, model.instruments.shape[1])]
    return dataclasses.replace(
        model,
        instruments=model.instruments[:, :d],
        extra=np.hstack([model.instruments[:, d:], model.extra]),
        extra_names=(*surplus, *model.extra_names),
    )


def _verdict(
    model: Regression, found: Diagnostics, **options: Any
) -> tuple[str, str, float | None]:
    verdict, reason, p_value = "not tested", "The model has no extra columns to test with.", None
    if model.extra_names:
        try:
            detection = detect_undermodelling(ud_sps(model, **options))
        except DependentColumns as error:
            reason = str(error)
        else:
            verdict, reason, p_value = "not rejected", _NOT_REJECTED, float(detection.p_value)
            if detection.detected:
                reason = "No parameters explain the data. Raise the order, or check the delay."
                return "undermodelled", reason, p_value
            if not detection.decided:
                reason = "The search found neither a certificate nor a witness. Try another key."
                verdict = "inconclusive"
    if found.doubts:
        verdict, reason = "inconclusive", " ".join(found.doubts)
    return verdict, reason, p_value


def _intervals_and_gains(region: Region, model: Model) -> tuple[Intervals, dict[str, Any]]:
    d, dynamics = len(region.names), model.dynamics
    inputs = dynamics.inputs if dynamics else ()
    if dynamics and dynamics.na:
        bands = {name: static_gain(region, model, input=name) for name in inputs}
        return to_host(intervals(region)), {
            name: (float(band.estimate), float(band.lower), float(band.upper))
            for name, band in bands.items()
        }
    # A gain that is linear in θ is one more direction, and compiles nothing more.
    system: Any = dynamics and system_of(dynamics)
    rows = [system.frequency_rows(j, np.zeros(1), d).b.real for j in range(len(inputs))]
    directions = np.vstack([np.eye(d), *rows])
    lower, upper = to_host(intervals(region, directions))
    gains = np.stack([directions @ np.asarray(region.estimate), lower, upper], axis=1)[d:]
    return Intervals(lower[:d], upper[:d], True), dict(zip(inputs, map(tuple, gains.tolist())))


def _regression_report(
    original: Model, model: Regression, found: Diagnostics, **options: Any
) -> Report:
    # The verdict and the intervals share no kernel, so they compile side by side.
    with concurrent.futures.ThreadPoolExecutor(1) as pool, explaining_excitation(original):
        tested = pool.submit(for_another_thread(_verdict), model, found, **options)
        region = (iv_sps if model.regressors_hold_noise else sps)(model, **options)
        quadrics = quadrics_of(region, "analyze")
        if quadrics.exact_fit:
            promise = region.guarantee.weakened(Guarantee.AT_LEAST)
            region = dataclasses.replace(
                region, test=quadrics.with_ties_inside(), guarantee=promise
            )
        ends, gains = _intervals_and_gains(region, model)
    verdict = ("exact fit", _ONLY_ROUNDING, 1.0) if quadrics.exact_fit else tested.result()
    if np.isinf(ends).any():
        found = found._replace(notes=(*found.notes, _UNBOUNDED))
    return Report(model, region, ends, OrderedDict(gains), found, *verdict)


def _general_report(model: Model, found: Diagnostics, **options: Any) -> Report:
    region = sps(model, **options)
    ends = attained_intervals(region)
    verdict, reason = "not tested", "UD-SPS needs a model that is linear in its parameters."
    if not found.residuals.any():
        verdict, reason = "exact fit", _ONLY_ROUNDING
    elif np.any(np.greater(*ends)):
        verdict = "inconclusive"
        reason = "The search found no point of the region. Try other orders, or another start."
    return Report(model, region, ends, OrderedDict(), found, verdict, reason, None)


def _report(original: Model, noise: str, **options: Any) -> Report:
    treated = treat_noise(original, noise)
    model, found, options["block"] = treated.model, diagnose(original, treated), treated.block
    if isinstance(model, Regression):
        report = _regression_report(original, _surplus_as_extra(model), found, **options)
    else:
        report = _general_report(model, found, **options)
    if STUCK in found.doubts:
        return dataclasses.replace(report, verdict="inconclusive", reason=STUCK)
    return report


@overload
def analyze(
    model: Model, *, key: Any, confidence: float = ..., noise: str = ..., m: int | None = ...
) -> Report: ...
@overload
def analyze(
    model: Sequence[Model],
    *,
    key: Any,
    confidence: float = ...,
    noise: str = ...,
    m: int | None = ...,
) -> Reports: ...
@public
def analyze(
    model: Model | Sequence[Model],
    *,
    key: Any,
    confidence: float = 0.95,
    noise: str = "auto",
    m: int | None = None,
) -> Report | Reports:
    """Estimate, intervals, diagnostics and a verdict on the model's order. It runs on the host.

    The intervals come from SPS (IV-SPS for an ARX model), and the verdict from UD-SPS. A
    `polynomial` or `custom` model gets attained intervals, which are not bounds, and no verdict.

    Args:
        model: a model, or one for each of several outputs. They then get a report each, at a
            level that makes `confidence` hold for all at once.
        key: an int or a JAX key, for the signs.
        noise: "auto" tests the residuals, filters correlated noise out (the guarantee is then
            approximate), and from 100 rows up uses block signs. "independent" is the papers'
            method untouched, and is far off if the noise is correlated.
        m: as for `sps`.

    Example:
        >>> jaxsps.analyze(jaxsps.fir(u, y, order=1), key=0).verdict
        'undermodelled'
        >>> jaxsps.analyze(jaxsps.fir(u, y, order=2), key=0).verdict
        'not rejected'
    """
    require_host("analyze")
    several = isinstance(model, Sequence) and len(model) > 0
    models: list[Any] = list(model) if several and isinstance(model, Sequence) else [model]
    for one in models:
        require_model(one)
    share = (1 - probability("confidence", confidence)) / len(models)
    level = 1 - share if several else confidence
    sums = rejected_ranks(level, m)[0]
    for one in models:
        require_room("An analysis", one, m=sums)
    reports = [_report(one, noise, key=key_words(key), confidence=level, m=m) for one in models]
    return Reports(reports) if several else reports[0]
