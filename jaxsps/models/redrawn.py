"""A model made ready for a test that redraws its input.

The first fifth of the record chooses the whitening filter and any instruments. It is neither
redrawn nor tested, so the redraws stay exchangeable with the real input whatever it chooses.
"""

import dataclasses
import functools
import itertools
from collections.abc import Callable
from typing import Any, cast

import numpy as np

from jaxsps._backend.checks import one_of
from jaxsps._backend.errors import InputError
from jaxsps._backend.filters import convolved, stabilised
from jaxsps._backend.least_squares import least_squares
from jaxsps._backend.loops import jacobian, map_batches
from jaxsps._backend.precision import is_traced, namespace
from jaxsps._backend.types import Array, Columns, Series, Theta
from jaxsps.data.dynamics import Dynamics
from jaxsps.data.rows import Rows
from jaxsps.models.base import Guarantee, Model, require_rows
from jaxsps.models.basis_system import basis_system, system_of
from jaxsps.models.fitting import minimise_squares
from jaxsps.models.input_checks import doubt, doubt_of_draws
from jaxsps.models.input_columns import LEAD, Filters, Whitener
from jaxsps.models.redraws import LAWS, Law, Redraws, Span, redraws
from jaxsps.models.regression import Regression
from jaxsps.models.transfer import LinearSystem
from jaxsps.perturbations import key_words

_PILOT_SHARE = 5
_ROWS_A_TAP, _MOST_TAPS = 25, 10
_ROUNDS = 3
_INSTRUMENT_LAGS = 20
_SLOW_INSTRUMENTS = 5


def impulse_responses(system: LinearSystem, inputs: int, length: int, theta: Array) -> Array:
    """From each input, shape (inputs, length), as `Filters` takes them."""
    pulses = np.eye(inputs)[:, None] * (np.arange(length) == LEAD)[:, None]
    return namespace(system, theta).stack([system.response(theta, x, False) for x in pulses])


def redrawn_signals(model: Model) -> tuple[Array, tuple[Span, ...], list[str]]:
    """The input, or a closed loop's reference, as (inputs, samples); its experiments; its names."""
    signal, form = cast(Array, model.exogenous()[0]), cast(Dynamics, model.dynamics)
    edges = [*sorted({run.origin for run in model.rows.runs} | {0}), model.samples]
    closed = model.reference is not None and not form.coupled
    names = [f"reference {j + 1}" if closed else form.inputs[j] for j in range(signal.shape[1])]
    return signal.T, tuple(itertools.pairwise(edges)), names


def refusal(model: Model) -> str:
    """Why a model's input cannot be redrawn, or "" if it can."""
    form, linear = model.dynamics, model.regression()
    if form is None:
        return "redraw needs a model of an input: use fir, laguerre, kautz, arx or process."
    if model.in_use is not None:
        return "redraw needs a fixed length: slice the record instead of tracing its length."
    if model.applied is not None:
        return "In closed loop, redraw needs a model that is linear in θ: use arx with reference."
    if linear is None and not cast(Any, model).noise_map.linear_parameters().any():
        return "With redraw the noise needs no model: use arx, or polynomial with nb and nf alone."
    if len(model.rows.runs) > model.rows.experiments and (linear is None or form.pole is not None):
        return "redraw cannot filter across gaps: pass the unbroken parts as a list of experiments."
    return ""


def _whitening(residuals: Callable[[Array], Series], order: int) -> Array:
    """Cochrane and Orcutt's rounds: fit the model under a filter, and an autoregression to that."""
    weights: Any = np.eye(order + 1)[0]
    for _ in range(_ROUNDS):
        errors = residuals(weights)
        xp, errors = namespace(errors), errors - errors.mean()
        past = xp.stack([errors[order - k : len(errors) - k] for k in range(1, order + 1)], axis=1)
        weights = xp.append(1.0, -xp.nan_to_num(least_squares(past, errors[order:], 1e-9)))
    return weights


def _regression_residuals(table: Columns, weights: Array) -> Series:
    filtered = convolved(weights, table.T, 0).T[len(weights) - 1 :]
    filtered = filtered - filtered.mean(axis=0)
    return table[:, -1] - table[:, :-1] @ least_squares(filtered[:, :-1], filtered[:, -1], 1e-12)


@dataclasses.dataclass(frozen=True)
class Redrawn:
    """A model with its redraws and its whitening.

    Attributes:
        outputs: y on the rows that the whitener reads, with any transient left in the noise.
        pilot: the first of those rows, which are not tested.
        caveat: why the result is only approximate, or "".
    """

    model: Model
    draws: Redraws
    whitener: Whitener
    outputs: Series
    pilot: Rows
    caveat: str

    @property
    def form(self) -> Dynamics:
        """The model's structure."""
        return cast(Dynamics, self.model.dynamics)

    @property
    def d(self) -> int:
        """The number of parameters. Centring takes out the offsets."""
        return len(self.model.names) - self.form.offset

    @property
    def guarantee(self) -> Guarantee:
        """Exact, whatever the noise and the initial state, unless there is a `caveat`."""
        return Guarantee.APPROXIMATE if self.caveat else Guarantee.EXACT

    def real_columns(self, filters: Filters, whitener: Whitener | None = None) -> Columns:
        """The columns that the real input makes."""
        return (whitener or self.whitener).columns(filters, self.draws.signals[None])[0].T

    def map(
        self, function: Callable[..., Array], filters: Filters, table: Array, own: int, first: int
    ) -> Any:
        """A function of the `Whitener.sums` of each input from number `first` on."""

        def apply(which: Array) -> Array:
            return function(*self.whitener.sums(filters, self.draws.inputs(which), table, own))

        size = self.model.samples * 8 * (1 if filters.responses is None else filters.width)
        return map_batches(apply, np.arange(first, self.draws.m), size)

    def input_terms(self, extra: bool) -> Filters:
        """The filters of a FIR, Laguerre or Kautz model, and of its extra columns."""
        form, length = self.form, self.whitener.length
        terms = [(j, k) for j, nb in enumerate(form.nb) for k in range(nb)]
        terms += form.extra_terms(cast(Regression, self.model).extra_lags) * extra
        if form.pole is None:
            return Filters(tuple((j, form.delay[j] + k) for j, k in terms))
        times, responses = np.arange(length), np.zeros((len(terms), len(form.nb), length))
        for response, (j, k) in zip(responses, terms):
            pulse = 1.0 * (times == LEAD + form.delay[j] + min(k, 0))
            response[j] = pulse if k < 0 else basis_system(form).basis(k + 1, pulse, times)[:, k]
        return Filters(responses=responses)

    def _simulated_outputs(self, regressors: Columns, outputs: Series, extra: bool) -> Filters:
        """An ARX model's input terms, and its past outputs as these rows' fit simulates them."""
        theta, na, length = (
            least_squares(regressors, outputs, 1e-12),
            self.form.na,
            self.whitener.length,
        )
        xp = namespace(theta)
        stable = xp.concatenate([stabilised(theta[:na]), theta[na:]])
        now = impulse_responses(system_of(self.form), len(self.form.nb), length, stable)
        past = [xp.pad(now, ((0, 0), (lag + 1, 0)))[:, :length] for lag in range(na)]
        return self.input_terms(extra).extended(xp.stack(past))

    def _instruments(self, targets: Columns, fitted: Whitener | None) -> Filters:
        """The targets regressed on lags and slow filters of the input; or, unfitted, plain lags."""
        inputs, first = len(self.draws.signals), min(self.form.delay)
        needed = max(-(-targets.shape[1] // inputs), 1)
        if self.model.reference is None:
            reach = max(a + b for a, b in zip(self.form.delay, self.form.nb)) - first
            needed = max(needed, reach + targets.shape[1] - sum(self.form.nb))
        if fitted is None:
            lags = [(j, k) for k in range(needed + 1) for j in range(inputs)]
            own = self.model.exogenous()[1]
            return Filters(tuple((j, own[j] + k) for j, k in lags[: targets.shape[1]]))
        count = max(needed, min(_INSTRUMENT_LAGS, len(fitted.rows) // (6 * inputs)))
        ages = np.arange(self.whitener.length) - LEAD - first
        scales = np.geomspace(2, max(len(fitted.rows) / 4, 4), _SLOW_INSTRUMENTS)[:, None]
        slow = (ages >= count) * np.exp(-np.maximum(ages, 0) / scales)
        shapes = np.vstack([ages == np.arange(count)[:, None], slow])
        responses = (np.eye(inputs)[:, None, :, None] * shapes[:, None]).reshape(
            -1, inputs, len(ages)
        )
        table = self.real_columns(Filters(responses=responses), fitted)
        weights = least_squares(table, fitted(targets), 1e-8)
        return Filters(responses=namespace(weights).tensordot(weights, responses, (0, 0)))

    def _tangent(self) -> tuple[Filters, Series]:
        """An output-error model's Jacobian at its estimate under the whitening, and its target."""
        model: Any = self.model
        system, target = system_of(self.form), self.whitener(self.outputs)
        traced, steps = is_traced(target, model.estimate), model.noise_map.steps(model.estimate)
        respond = functools.partial(impulse_responses, system, len(self.form.nb))

        def errors(theta: Theta) -> Series:
            filters = Filters(responses=respond(self.whitener.length, theta)[None])
            return self.real_columns(filters)[:, 0] - target

        def slopes(theta: Theta) -> Filters:
            found = jacobian(
                lambda x: respond(self.whitener.length, x), theta, steps[: self.d], traced
            )
            return Filters(responses=namespace(found).moveaxis(found, -1, 0))

        with np.errstate(all="ignore"):
            start = model.estimate[: self.d]
            theta = minimise_squares(
                errors, lambda x: self.real_columns(slopes(x)), start, 1e-7
            ).point
        # A search that has left the range where θ has a meaning goes back to its edge.
        lower, upper = (side[: self.d] for side in model.noise_map.natural_range())
        theta = namespace(theta, lower).clip(theta, lower, upper)
        return (filters := slopes(theta)), self.real_columns(filters) @ theta - errors(theta)

    def regression(self, extra: bool, exact: bool = True) -> tuple[Regression, Filters]:
        """The model on the tested rows, and the filters of the columns that it is tested against.

        Args:
            exact: fit any instruments to the pilot rows alone. Otherwise the tested rows serve.
        """
        linear, d, instruments = self.model.regression(), self.d, None
        if linear is None:
            filters, outputs = self._tangent()
            table = self.real_columns(filters)
        elif linear.regressors_hold_noise:
            parts = [linear.regressors[:, :d], *[linear.extra] * extra]
            targets, outputs = namespace(parts).hstack(parts), self.whitener(self.outputs)
            pilot = self.pilot.trimmed(len(self.whitener.weights) - 1)
            fitted = dataclasses.replace(self.whitener, rows=pilot) if len(pilot) else None
            if exact and fitted and linear.reference is None:
                filters = self._simulated_outputs(
                    fitted(targets[:, :d]), fitted(self.outputs), extra
                )
            else:
                filters = self._instruments(targets, fitted if exact else self.whitener)
            table = self.real_columns(filters)
            table, instruments = self.whitener(targets[:, :d]), table
        else:
            filters, outputs = self.input_terms(extra), self.whitener(self.outputs)
            table = self.real_columns(filters)
        shared = {
            field.name: getattr(self.model, field.name) for field in dataclasses.fields(Model)
        }
        shared.update(
            outputs=outputs,
            names=self.model.names[:d],
            rows=self.whitener.rows,
            precision=self.model.precision[np.r_[:d, -1]],
            guarantee=self.guarantee if linear else Guarantee.APPROXIMATE,
        )
        return Regression(
            **shared,
            regressors=table[:, :d],
            extra=(table if instruments is None else instruments)[:, d:],
            instruments=None if instruments is None else instruments[:, :d],
            extra_names=linear.extra_names * extra if linear else (),
        ), filters


def _pilot_residuals(plan: Redrawn) -> Callable[[Array], Series]:
    """From whitening weights to the residuals of the model fitted to the pilot rows alone."""
    model, count = plan.model, len(plan.pilot)
    if (linear := model.regression()) is None:
        equations: Any = cast(Any, model).noise_map
        first = np.isin(model.rows.samples(), plan.pilot.samples())
        # Whether the plant was running was decided from the whole record, so it is not used.
        start: Any = {"at_rest": False, "lead": 0} if plan.form.integrates else {"at_rest": True}
        alone = dataclasses.replace(equations, tested=first, **start)
        errors = alone.noise(alone.fitted(None, None, 1e-5).point)[np.flatnonzero(first)]
        return lambda _: errors
    regressors = linear.regressors[:count, : plan.d]
    if linear.transients:
        # Its own columns have lost their fit by the free responses, which used every row.
        plain = dataclasses.replace(plan.whitener, rows=plan.pilot)
        regressors = plan.real_columns(plan.input_terms(False), plain)
    table = namespace(regressors, plan.outputs).column_stack([regressors, plan.outputs[:count]])
    return functools.partial(_regression_residuals, table)


def _measured(model: Model) -> tuple[Rows, Series]:
    """The rows that have an output, and that output."""
    if linear := model.regression():
        taken = linear.transient_outputs
        return model.rows, model.outputs + (0 if taken is None else taken)
    equations: Any = cast(Any, model).noise_map
    if is_traced(equations):
        return model.rows, model.outputs
    # The rows that only start the filters were chosen from the data, so they come back.
    keep = equations.tested | ((equations.ages < equations.lead) & (model.outputs != 0))
    return model.rows.kept(keep), model.outputs[keep]


def redrawn(model: Model, law: Law, key: Any, m: int, block: int = 1) -> Redrawn:
    """Check a method's `redraw`, and prepare the model for it."""
    if not callable(law):
        one_of("redraw, unless it is a function of a key,", law, LAWS)
    if key is None or block != 1:
        raise InputError("redraw needs a key, and takes the place of perturbation and block.")
    if reason := refusal(model := model.in_time()):
        raise InputError(reason)
    (signals, spans, names), (rows, outputs) = redrawn_signals(model), _measured(model)
    caveat = (
        "" if callable(law) or is_traced(signals) else doubt(law, np.asarray(signals), spans, names)
    )
    if len(model.rows.runs) > model.rows.experiments:
        caveat = caveat or "The record has gaps, in which the input may not be known."
    # A function may draw inputs with a memory, which cannot be joined to the real first part.
    d, count = len(model.names), 0 if callable(law) else len(rows) // _PILOT_SHARE
    count *= count >= 2 * d + _ROWS_A_TAP
    order, first = min(count // _ROWS_A_TAP, _MOST_TAPS), np.arange(len(rows)) < count
    tested = rows.kept(~first & (rows.ages() >= order))
    require_rows(len(tested), d)
    kept = int(rows.samples()[count - 1]) + 1 if count else 0
    balanced = not (callable(law) or cast(Dynamics, model.dynamics).at_rest)
    whitener = Whitener(
        np.ones(1), rows, tested, spans, balanced, cast(Dynamics, model.dynamics).integrates
    )
    draws = redraws(law, signals, spans, kept, key_words(key), m)
    if draws.drawn is not None and not is_traced(draws.drawn):
        caveat = doubt_of_draws(np.asarray(draws.drawn), names) or caveat
    plan = Redrawn(model, draws, whitener, outputs, rows.kept(first), caveat)
    if not count:
        return plan
    with np.errstate(all="ignore"):
        weights = _whitening(_pilot_residuals(plan), order)
    return dataclasses.replace(plan, whitener=dataclasses.replace(whitener, weights=weights))
