"""From a model to a report, with safe defaults."""

import dataclasses
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any, overload

import numpy as np

from jaxsps._backend.checks import probability
from jaxsps._backend.precision import public, require_host, to_host
from jaxsps.methods.pair_test import PAIRS
from jaxsps.methods.sps import iv_sps, sps
from jaxsps.models.base import Guarantee, Model, require_model
from jaxsps.models.basis_system import system_of
from jaxsps.models.cosine import CosineBasis
from jaxsps.models.design import DependentColumns
from jaxsps.models.instruments import with_instruments
from jaxsps.models.prefilter import Weighting, weighted
from jaxsps.perturbations import key_words, rejected_ranks
from jaxsps.queries.bands.gain import static_gain
from jaxsps.queries.intervals import bounds_along
from jaxsps.report.coupled import coupled_reports
from jaxsps.report.diagnostics import diagnose
from jaxsps.report.examination import Examination, Extension, examine
from jaxsps.report.excitation import explaining_excitation
from jaxsps.report.findings import Code, Finding, Verdict
from jaxsps.report.report import Report, Reports
from jaxsps.report.uncertainty import Single, Uncertainty, uncertainty_of
from jaxsps.sets.base import Intervals
from jaxsps.sets.quadric.answers import is_quadric, quadrics_of
from jaxsps.sets.region import Region

_UNBOUNDED = Finding(
    "An infinite end means that too few parts of the record bear on that parameter. Use more input "
    "changes, more rows or fewer parameters.",
    Code.UNBOUNDED,
)
_NO_POINT = Finding(
    "The search found no point of the region. Try other orders, or another start.",
    Code.NO_POINT_FOUND,
)


def _gain_names(model: Model) -> tuple[str, ...]:
    """The inputs that have a gain of their own in this model."""
    return model.dynamics.inputs if model.dynamics and not model.dynamics.coupled else ()


def _joint(region: Region, model: Model) -> tuple[Intervals, np.ndarray, np.ndarray]:
    """The joint intervals of θ, and the lower and upper ends of θ's and then the gains'."""
    d, inputs = len(region.names), _gain_names(model)
    system: Any = model.dynamics and system_of(model.dynamics)
    rows = [system.frequency_rows(j, np.zeros(1), d) for j in range(len(inputs))]
    # A gain that is linear in θ is one more direction, and compiles nothing more.
    linear = all(one and one.a is None for one in rows)
    directions = np.vstack([np.eye(d), *(one.b.real for one in rows if linear)])
    found = to_host(bounds_along(region.test, directions))
    bands = [to_host(static_gain(region, model, input=name)) for name in inputs if not linear]
    lower, upper = (
        np.append(getattr(found, end), [getattr(x, end) for x in bands]) for end in found._fields
    )
    return found, lower, upper


def _region(found: Examination, **options: Any) -> tuple[Model, Region, Intervals, Any, Any]:
    """The joint region: exact where the model allows it and the gains then have bounds."""
    source, linear = found.source, found.source.regression()
    exact = source.guarantee == Guarantee.EXACT and not found.weighted
    tried: list[Model] = [with_instruments(linear) if linear else source] * exact
    for model in (
        [*tried, found.tested] if not linear or linear.regressors_hold_noise or not exact else tried
    ):
        try:
            region = (iv_sps if (own := model.regression()) and own.regressors_hold_noise else sps)(
                model, **options
            )
        except DependentColumns:
            if model is found.tested:
                raise
            continue
        if is_quadric(region) and found.halves.slack >= 1:
            test = quadrics_of(region, "analyze").with_ties_inside()
            region = dataclasses.replace(
                region, test=test, guarantee=region.guarantee.weakened(Guarantee.AT_LEAST)
            )
        ends, lower, upper = _joint(region, model)
        if np.isfinite(lower[len(region.names) :]).all():
            break
    if (
        not found.weighted
        and model is found.tested
        and np.isinf(lower[len(region.names) :]).any()
        and model.regression()
        and found.tested.past_outputs
    ):
        # Where the input switches seldom, a few rows hold all that is known: mixing shares it out.
        flat = Weighting(
            CosineBasis(found.linear.rows.experiment_lengths()), np.ones(len(found.linear.rows))
        )
        region = iv_sps(
            model := dataclasses.replace(weighted(found.linear, flat), noise_spectrum=None),
            **options,
        )
        ends, lower, upper = _joint(region, model)
    if found.step:
        region = dataclasses.replace(region, guarantee=Guarantee.APPROXIMATE)
    return model, region, ends, lower, upper


def _singles(found: Examination, uncertainty: Uncertainty) -> Single:
    """The single intervals of θ and then of the gains."""
    model, count = found.source, len(_gain_names(found.source))
    system: Any = count and system_of(model.dynamics)
    na, estimate = found.linear.past_outputs if model.regression() else 0, found.halves.estimate

    def quantities(thetas: np.ndarray) -> np.ndarray:
        if not count:
            return thetas
        # A fit on the other side of an integrator says nothing about the gain.
        sides = [
            system.steady_denominator(thetas, j)
            * system.steady_denominator(estimate, j)
            * np.ones(len(thetas))
            for j in range(count)
        ]
        return np.hstack([thetas, np.where(np.transpose(sides) > 0, system.gains(thetas), np.nan)])

    def added(extension: Extension) -> np.ndarray:
        gains = extension.gains[..., :count] / (
            1 - extension.thetas[..., :na].sum(-1, keepdims=True)
        )
        return np.concatenate([0 * extension.thetas, gains], axis=-1)

    return uncertainty.single(quantities, added)


def report_of(found: Examination, key: Any, confidence: float, m: int | None) -> Report:
    """The report on an examined model."""
    source, d, diagnostics = found.source, len(found.source.names), diagnose(found)
    with explaining_excitation(source):
        model, region, ends, lower, upper = _region(found, key=key, confidence=confidence, m=m)
    uncertainty = uncertainty_of(found, *rejected_ranks(confidence, None, 2, PAIRS))
    single, (verdict, reason) = _singles(found, uncertainty), found.verdict()
    if np.any(lower > upper) and not ends.certified and found.trusted:
        verdict, reason = Verdict.INCONCLUSIVE, _NO_POINT
    widened = np.array([bool(codes) for codes in single.widened])
    lower = np.where(
        widened, np.minimum(lower - single.rounding, single.lower), lower - single.rounding
    )
    upper = np.where(
        widened, np.maximum(upper + single.rounding, single.upper), upper + single.rounding
    )
    # The offsets take in the mean of correlated noise, which the record cannot show.
    open_ = (
        np.isin(np.arange(len(lower)), range(d - source.dynamics.offset, d))
        if found.weighted and source.dynamics
        else np.zeros(len(lower), bool)
    )
    notes = [_UNBOUNDED] * bool(
        np.isinf([single.lower, single.upper, lower, upper])[:, ~open_].any()
    )
    table = np.where(
        open_, np.array([[-np.inf], [np.inf]] * 2), [single.lower, single.upper, lower, upper]
    )
    names = [*source.names, *(f"gain of {name}" for name in _gain_names(source))]
    if found.trusted and widened.any():
        codes = sorted(set().union(*single.widened))
        text = f"The data hint at more than the model has ({', '.join(codes)}), so some intervals are widened to hold that too."
        notes.append(Finding(text, Code.WIDENED))
    measured, simulated = np.full((2, source.samples), np.nan)
    measured[source.rows.samples()], simulated[source.rows.samples()] = source.simulated(
        single.estimate[:d]
    )
    gains = zip(single.estimate[d:].tolist(), *table[2:, d:].tolist())
    return Report(
        model=model,
        region=region,
        intervals=Intervals(table[2, :d], table[3, :d], ends.certified),
        gains=OrderedDict(zip(_gain_names(source), gains)),
        single=OrderedDict(zip(names, zip(single.estimate.tolist(), *table[:2].tolist()))),
        uncertainty=uncertainty,
        measured=measured,
        simulated=simulated,
        diagnostics=diagnostics._replace(notes=(*diagnostics.notes, *notes)),
        verdict=verdict,
        reason=reason,
        p_value=found.p_value,
        single_guarantee=found.tested.guarantee.weakened(
            Guarantee.APPROXIMATE
            if found.step or found.tested.instruments is not None
            else Guarantee.AT_LEAST
        ),
    )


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

    Returns:
        A `Report`, or `Reports`.

    Example:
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
    reports = [report_of(examine(one, seed, level, noise, pairs), seed, level, m) for one in models]
    if all(one.dynamics and one.dynamics.coupled == len(models) - 1 > 0 for one in models):
        reports = coupled_reports(reports)
    return Reports(reports) if several else reports[0]
