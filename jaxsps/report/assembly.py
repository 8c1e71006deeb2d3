"""From an examination to a report."""

import dataclasses
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxsps._backend.types import Array
from jaxsps.methods.pair_test import PAIRS
from jaxsps.models.base import Guarantee, Model
from jaxsps.models.basis_system import system_of
from jaxsps.models.process_system import ProcessDynamics
from jaxsps.models.simulation import simulate_record
from jaxsps.perturbations import rejected_ranks
from jaxsps.report.diagnostics import diagnose
from jaxsps.report.examination import Examination
from jaxsps.report.excitation import explaining_excitation
from jaxsps.report.findings import Code, Finding, Verdict
from jaxsps.report.joint import gain_names, joint_region
from jaxsps.report.report import Report
from jaxsps.report.scores import Extension
from jaxsps.report.uncertainty import Single, Uncertainty, uncertainty_of
from jaxsps.sets.base import Intervals

_UNBOUNDED = Finding(
    "An infinite end means that too few parts of the record bear on that parameter. Use more input "
    "changes, more rows or fewer parameters.",
    Code.UNBOUNDED,
)
_OPEN_POLE = Finding(
    "The input does not determine all the poles, so the coefficients have no intervals. Lower na, "
    "use a richer input, or, if the noise is the sensor's, fit an output-error model.",
    Code.OPEN_POLE,
)
_NO_POINT = Finding(
    "The search found no point of the region. Try other orders, or another start.",
    Code.NO_POINT_FOUND,
)


def singles_of(found: Examination, uncertainty: Uncertainty) -> Single:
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

    def extended(extension: Extension, values: np.ndarray) -> np.ndarray:
        d, added = len(estimate), extension.amounts @ extension.gains[:, :count]
        # An integrator's gain is a slope, to which a lag's static gain adds nothing.
        added = added * (not (model.dynamics and model.dynamics.integrates))
        # With other dynamics beside it, a pole or a dead time is no longer the same quantity.
        kept = extension.gains.any() and model.regression() is None
        gains = values[..., d:] + added / (1 - estimate[:na].sum())
        return np.concatenate(
            [estimate + 0 * extension.thetas if kept else values[..., :d], gains], axis=-1
        )

    places, offsets = (
        np.arange(len(estimate) + count),
        model.dynamics.offset if model.dynamics else 0,
    )
    levels = (places < len(estimate)) & (places >= len(estimate) - offsets)
    return uncertainty.single(quantities, extended, levels=levels)


class Allowance(NamedTuple):
    """What a report must allow for, where its model was chosen from the data.

    Attributes:
        estimate: the θ to report in place of the examination's, or None.
        thetas: other values of θ that the intervals must hold.
        gains: rival models' (estimates, lower ends, upper ends) of the gains.
    """

    estimate: Any
    thetas: Sequence[Array]
    gains: Sequence[np.ndarray]
    notes: Sequence[Finding]


def _allowing(single: Single, source: Model, allowance: Allowance) -> Single:
    system, count = system_of(source.dynamics), len(gain_names(source))
    estimate, *others = (
        single.estimate if theta is None else np.append(theta, system.gains(theta))
        for theta in (allowance.estimate, *allowance.thetas)
    )
    others += [np.append(estimate[:-count], end) for gains in allowance.gains for end in gains]
    lower, upper = (
        np.min([single.lower, estimate, *others], 0),
        np.max([single.upper, estimate, *others], 0),
    )
    return single._replace(estimate=estimate, lower=lower, upper=upper)


def _beside_rivals(single: Single, rivals: Intervals) -> Single:
    """Single intervals see only the estimate's own minimum, so any other as deep widens them."""
    clear = (single.upper - single.lower) / 2
    below, above = rivals.lower < single.lower - clear, rivals.upper > single.upper + clear
    return single._replace(
        lower=np.where(below, rivals.lower, single.lower),
        upper=np.where(above, rivals.upper, single.upper),
        widened=[
            x | {Code.OTHER_FIT} if far else x for x, far in zip(single.widened, below | above)
        ],
    )


def report_of(
    found: Examination,
    key: Any,
    confidence: float,
    m: int | None,
    allowance: Allowance | None = None,
) -> Report:
    """The report on an examined model."""
    source, d, diagnostics = found.source, len(found.source.names), diagnose(found)
    with explaining_excitation(source):
        model, region, ends, rivals = joint_region(found, key=key, confidence=confidence, m=m)
    uncertainty = uncertainty_of(found, *rejected_ranks(confidence, None, 2, PAIRS))
    single, (verdict, reason) = singles_of(found, uncertainty), found.verdict()
    single = _beside_rivals(single, rivals) if rivals else single
    single = _allowing(single, source, allowance) if allowance else single
    if np.isnan(np.asarray(ends.lower)).any() and not ends.certified and found.trusted:
        verdict, reason = Verdict.INCONCLUSIVE, _NO_POINT

    kept = len(region.names)
    ends = jax.tree.map(lambda end: np.insert(end, [kept] * (d - kept), 0), ends)

    # Rows: the single interval's ends, and the joint one's. What widens the first widens both.
    table = np.array(
        [single.lower, single.upper, ends.lower - single.rounding, ends.upper + single.rounding]
    )
    wider = np.array([bool(codes or allowance or found.weighted) for codes in single.widened])
    wider[d - (source.dynamics.offset if source.dynamics else 0) : d] = True
    table[2:, wider] = np.array([table[::2].min(axis=0), table[1::2].max(axis=0)])[:, wider]
    # The offsets take in the mean of correlated noise, which the record cannot show.
    offsets = range(d - source.dynamics.offset if found.weighted and source.dynamics else kept, d)
    notes = [_UNBOUNDED] * bool(np.isinf(np.delete(table, offsets, axis=1)).any())
    if found.open_pole:
        notes = [_OPEN_POLE]
    table[:, range(d) if found.open_pole else offsets] = [[-np.inf], [np.inf]] * 2
    if found.trusted and (
        codes := set().union(*(x for j, x in enumerate(single.widened) if j not in offsets))
    ):
        text = f"The data hint at more than the model has ({', '.join(sorted(codes))}), so some "
        notes.append(Finding(text + "intervals are widened to allow for it.", Code.WIDENED))

    curves = np.full((2, source.samples), np.nan)
    curves[:, source.rows.samples()] = source.simulated(single.estimate[:d])
    if source.applied is not None:
        lengths = np.diff(
            [*sorted({run.origin for run in source.rows.runs} | {0}), source.samples]
        ).tolist()
        curves[1] = simulate_record(
            source, single.estimate[:d], source.applied, curves[0], lengths, True
        )
        curves[0, np.isnan(curves[1])] = np.nan
    # A process model's gains are among its parameters, and get one interval.
    for j, name in enumerate(gain_names(source)):
        if f"gain of {name}" in source.names:
            table[:, source.names.index(f"gain of {name}")] = table[:, d + j]
    if isinstance(source.dynamics, ProcessDynamics):
        positive = np.flatnonzero(
            [x.startswith(("time constant", "damping")) for x in source.names]
        )
        table[:, positive] = np.maximum(table[:, positive], 0)
    inputs, estimate = gain_names(source), single.estimate.tolist()
    names = [*source.names, *(f"gain of {name}" for name in inputs)]
    singles = list(zip(names, zip(estimate, *table[:2].tolist())))
    loosest = Guarantee.APPROXIMATE if found.step or allowance else Guarantee.EXACT
    proved = Guarantee.AT_LEAST if found.tested.instruments is None else Guarantee.APPROXIMATE
    return Report(
        model=model,
        region=dataclasses.replace(region, guarantee=region.guarantee.weakened(loosest)),
        intervals=Intervals(table[2, :kept], table[3, :kept], ends.certified),
        gains=OrderedDict(zip(inputs, zip(estimate[d:], *table[2:, d:].tolist()))),
        single=OrderedDict([*singles[:kept], *singles[d:]]),
        single_guarantee=found.tested.guarantee.weakened(proved).weakened(loosest),
        uncertainty=uncertainty,
        measured=curves[0],
        simulated=curves[1],
        diagnostics=diagnostics._replace(
            notes=(*(allowance.notes if allowance else ()), *diagnostics.notes, *notes)
        ),
        verdict=verdict,
        reason=reason,
        p_value=found.p_value,
    )
