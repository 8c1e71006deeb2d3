"""From a model to a report, with safe defaults."""

import dataclasses
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any, overload

import numpy as np

from jaxsps._backend.checks import probability
from jaxsps._backend.precision import public, require_host
from jaxsps.methods.pair_test import PAIRS
from jaxsps.models.base import Guarantee, Model, require_model
from jaxsps.models.basis_system import system_of
from jaxsps.perturbations import key_words, rejected_ranks
from jaxsps.report.coupled import coupled_reports
from jaxsps.report.diagnostics import diagnose
from jaxsps.report.examination import Examination, examine
from jaxsps.report.excitation import explaining_excitation
from jaxsps.report.findings import Code, Finding, Verdict
from jaxsps.report.joint import gain_names, joint_region
from jaxsps.report.report import Report, Reports
from jaxsps.report.scores import Extension
from jaxsps.report.uncertainty import Single, Uncertainty, uncertainty_of
from jaxsps.sets.base import Intervals

_UNBOUNDED = Finding(
    "An infinite end means that too few parts of the record bear on that parameter. Use more input "
    "changes, more rows or fewer parameters.",
    Code.UNBOUNDED,
)
_NO_POINT = Finding(
    "The search found no point of the region. Try other orders, or another start.",
    Code.NO_POINT_FOUND,
)


def _singles(found: Examination, uncertainty: Uncertainty) -> Single:
    """The single intervals of θ and then of the gains."""
    model, count = found.source, len(gain_names(found.source))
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
        model, region, ends = joint_region(found, key=key, confidence=confidence, m=m)
    uncertainty = uncertainty_of(found, *rejected_ranks(confidence, None, 2, PAIRS))
    single, (verdict, reason) = _singles(found, uncertainty), found.verdict()
    if np.any(ends.lower > ends.upper) and not ends.certified and found.trusted:
        verdict, reason = Verdict.INCONCLUSIVE, _NO_POINT

    # Rows: the single interval's ends, and the joint one's. What widens the first widens both.
    table = np.array(
        [single.lower, single.upper, ends.lower - single.rounding, ends.upper + single.rounding]
    )
    wider = np.array([bool(codes) or found.weighted for codes in single.widened])
    table[2:, wider] = np.array([table[::2].min(axis=0), table[1::2].max(axis=0)])[:, wider]
    # The offsets take in the mean of correlated noise, which the record cannot show.
    offsets = (
        range(d - source.dynamics.offset, d) if found.weighted and source.dynamics else range(0)
    )
    notes = [_UNBOUNDED] * bool(np.isinf(np.delete(table, offsets, axis=1)).any())
    table[:, offsets] = [[-np.inf], [np.inf]] * 2
    if found.trusted and (
        codes := set().union(*(x for j, x in enumerate(single.widened) if j not in offsets))
    ):
        text = f"The data hint at more than the model has ({', '.join(sorted(codes))}), so some "
        notes.append(Finding(text + "intervals are widened to allow for it.", Code.WIDENED))

    curves = np.full((2, source.samples), np.nan)
    curves[:, source.rows.samples()] = source.simulated(single.estimate[:d])
    inputs, estimate = gain_names(source), single.estimate.tolist()
    names = [*source.names, *(f"gain of {name}" for name in inputs)]
    loosest = Guarantee.APPROXIMATE if found.step else Guarantee.EXACT
    proved = Guarantee.AT_LEAST if found.tested.instruments is None else Guarantee.APPROXIMATE
    return Report(
        model=model,
        region=dataclasses.replace(region, guarantee=region.guarantee.weakened(loosest)),
        intervals=Intervals(table[2, :d], table[3, :d], ends.certified),
        gains=OrderedDict(zip(inputs, zip(estimate[d:], *table[2:, d:].tolist()))),
        single=OrderedDict(zip(names, zip(estimate, *table[:2].tolist()))),
        single_guarantee=found.tested.guarantee.weakened(proved).weakened(loosest),
        uncertainty=uncertainty,
        measured=curves[0],
        simulated=curves[1],
        diagnostics=diagnostics._replace(notes=(*diagnostics.notes, *notes)),
        verdict=verdict,
        reason=reason,
        p_value=found.p_value,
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
