"""A model's pair fits with the verdict's groups of columns: by signs, or by redrawn inputs."""

import dataclasses
from typing import Any, cast

import numpy as np

from jaxsps._backend.kernels import one_off
from jaxsps._backend.least_squares import least_squares
from jaxsps._backend.types import Array
from jaxsps.data.rows import Rows
from jaxsps.methods.halves import PairFits, fit_halves
from jaxsps.methods.pair_test import PAIRS, pair_signs
from jaxsps.methods.redrawn_pairs import fit_pairs
from jaxsps.models.base import Model
from jaxsps.models.fitting import Search
from jaxsps.models.input_columns import LEAD
from jaxsps.models.prefilter import Weighting, free_columns, weighted
from jaxsps.models.redrawn import Redrawn, redrawn
from jaxsps.models.redraws import Law
from jaxsps.models.regression import Regression
from jaxsps.models.transients import without_transients
from jaxsps.report.findings import Code
from jaxsps.report.groups import Group, column_groups, input_groups
from jaxsps.report.noise import plain_residuals, treat_noise
from jaxsps.report.whiteness import may_hide_drift, portmanteau

_REDRAWN_GROUPS = (Code.NEXT_LAGS, Code.SLOW_TAIL, Code.EARLIER_LAGS)


@dataclasses.dataclass(frozen=True)
class Fitted:
    """A model with its pair fits.

    Attributes:
        source: the model in time, at the estimate that the weights give.
        linear: that model as a regression in time, and `tested` on the rows that were tested.
        whiteness: the p-value of the residuals before any weighting.
        residuals: the noise at each row in time, after any weighting.
        caveat: with `redraw`, why the input does not fit its law, or "".
        open_pole: whether the input leaves one of the poles of an ARX model undetermined.
    """

    source: Model
    linear: Regression
    tested: Regression
    halves: PairFits
    whiteness: float
    residuals: np.ndarray
    caveat: str
    open_pole: bool


@dataclasses.dataclass(frozen=True)
class Trial(Fitted):
    """With what a verdict needs besides.

    Attributes:
        plain: the residuals with no weighting.
        drifting: whether the noise could hide a trend.
        signals: the inputs to correlate with `errors`, which are at these `samples`.
    """

    groups: list[Group]
    plain: np.ndarray
    drifting: bool
    errors: np.ndarray
    signals: np.ndarray | None
    samples: np.ndarray


def _whitened_residuals(linear: Regression, theta: Array, weighting: Weighting) -> np.ndarray:
    errors = weighting(linear.outputs - linear.regressors @ theta)
    free = weighting(free_columns(linear))
    return weighting.basis.in_time(
        errors - free @ least_squares(free, errors, 1e-20) if free.size else errors
    )


def _rests_on_few_rows(linear: Regression, key: Any) -> bool:
    """Whether halves of the rows leave a parameter open, as with one row before a step."""
    with one_off():
        halves = fit_halves(linear, pair_signs(linear, key, PAIRS))
    unit = np.eye(len(linear.names))
    return not np.isfinite(np.array(halves.intervals(halves.thetas, unit, 1))).all()


def _on_rows_of(linear: Regression, source: Model, group: Group) -> Group:
    columns = without_transients(linear.transients, source.as_noise(group.columns))
    return group._replace(columns=columns)


def signed_trial(model: Model, key: Any, m: int, noise: str) -> Trial:
    """Treat the noise, and fit the halves that signs make."""
    source, linear, weighting, white, open_pole = treat_noise(model, noise)
    # A linearised model has no exact guarantee to lose, so cosines may share those rows out.
    free = noise == "auto" and weighting is None and source.regression() is None
    if (
        free
        and source.dynamics
        and plain_residuals(linear).any()
        and _rests_on_few_rows(linear, key)
    ):
        source, linear, weighting, white, open_pole = treat_noise(model, noise, mixed=True)
    groups = [_on_rows_of(linear, source, x) for x in column_groups(source, weighting is not None)]
    extra = np.hstack([linear.extra[:, :0], *(group.columns for group in groups)])
    wide, tested = dataclasses.replace(linear, extra=extra), linear
    errors = plain = plain_residuals(linear)
    if weighting is not None:
        both = dataclasses.replace(linear, extra=np.hstack([linear.extra, extra]))
        both = weighted(both, weighting)
        tested, wide = (
            dataclasses.replace(both, extra=part)
            for part in np.hsplit(both.extra, [linear.extra.shape[1]])
        )
    with one_off():
        halves = fit_halves(wide, pair_signs(wide, key, m))
    if source.regression() is None:
        # Where a search has stopped at a limit, its linearisation would step past it.
        shift = source.plain_estimate() - halves.estimate
        halves = dataclasses.replace(
            halves, estimate=halves.estimate + shift, thetas=halves.thetas + shift
        )
    signals: Any = None
    if source.inputs is not None:
        signals = linear.rows.lag(np.asarray(source.exogenous()[0]), 0)
    if weighting is not None:
        errors = _whitened_residuals(linear, halves.estimate, weighting)
        signals = None if signals is None else weighting.basis.in_time(weighting(signals))
    drifting = weighting is not None or (noise == "auto" and may_hide_drift(white, linear))
    own = groups, plain, drifting, errors, signals, linear.rows.samples()
    return Trial(source, linear, tested, halves, white, errors, "", open_pole, *own)


def _group_responses(plan: Redrawn) -> list[np.ndarray]:
    """The impulse responses of each group's columns, as `Filters` takes them."""
    inputs, length = len(plan.draws.signals), plan.whitener.length
    # One sample comes before the record, since a signal is taken to have held its first value.
    probe = dataclasses.replace(plan.model, rows=Rows.after(0, [length + 1]))
    pulses = np.eye(inputs)[:, None] * (np.arange(length + 1) == LEAD + 1)[:, None]
    each = (input_groups(probe, pulse, _REDRAWN_GROUPS) for pulse in pulses)
    return [np.stack([x.columns[1:].T for x in same], axis=1) for same in zip(*each)]


def _innovations(plan: Redrawn) -> np.ndarray:
    """What is new in each input at each of its ticks, which any noise is uncorrelated with."""
    signals = np.asarray(plan.draws.signals)
    free = np.ones(signals.shape, bool) if plan.draws.free is None else plan.draws.free
    found = np.zeros(signals.shape)
    for new, signal, ticks in zip(found, signals, free):
        before = np.column_stack([np.roll(signal, 1), np.ones(len(signal))])[ticks]
        new[ticks] = signal[ticks] - before @ least_squares(before, signal[ticks], 1e-12)
    return np.asarray(plan.whitener.rows.lag(found.T, 0))


def redrawn_trial(model: Model, key: Any, m: int, law: Law) -> Trial:
    """Fit the pairs that redraws make. A constant, a trend or a drift is only noise here."""
    plan = redrawn(model, law, key, m)
    tested, filters = plan.regression(extra=False, exact=False)
    pairs = fit_pairs(plan, tested, filters.extended(np.concatenate(_group_responses(plan))))
    source, d = plan.model, plan.d
    if source.regression() is None:
        theta = np.append(pairs.estimate, source.plain_estimate()[d:])
        source = cast(Any, source).at(Search(theta, 0, 0, 0, cast(Any, source).converged))
    linear = source.tangent()
    left = linear.outputs - linear.regressors[:, :d] @ pairs.estimate
    constants = linear.regressors[:, d:]
    offsets = np.asarray(least_squares(constants, left) if constants.size else [])
    plain = np.asarray(left - constants @ offsets)
    groups = input_groups(plan.model, np.asarray(plan.draws.signals).T, _REDRAWN_GROUPS)
    errors = np.asarray((tested.outputs - tested.regressors @ pairs.estimate) * (pairs.slack < 1))
    return Trial(
        source=source,
        linear=linear,
        tested=tested,
        halves=pairs.with_offsets(offsets),
        whiteness=portmanteau(plain, linear.rows.places()),
        residuals=plain,
        caveat=plan.caveat,
        open_pole=False,
        groups=[_on_rows_of(linear, source, group) for group in groups],
        plain=plain,
        drifting=False,
        errors=errors,
        signals=_innovations(plan),
        samples=tested.rows.samples(),
    )
