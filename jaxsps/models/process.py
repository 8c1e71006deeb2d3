"""Process models: a gain, one or two lags and a dead time, in continuous time."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxsps._backend.checks import whole_number
from jaxsps._backend.errors import InputError
from jaxsps._backend.precision import is_traced, public
from jaxsps.data.record import Record, read_record
from jaxsps.data.rows import Rows
from jaxsps.models.base import Guarantee, own_copy, require_rows
from jaxsps.models.closed_loop import explained_input
from jaxsps.models.criterion import Likelihood, information
from jaxsps.models.fitting import residual_size
from jaxsps.models.nonlinear import Nonlinear
from jaxsps.models.prefilter import weighted_fit
from jaxsps.models.process_equations import ProcessEquations
from jaxsps.models.process_system import Channel, ProcessDynamics, ProcessSystem
from jaxsps.models.separable import fitted_model, separable_fields, unbroken_runs

_POLISHES = 3
_SETTLED = 1e-9
_ROUGH = 3e-3  # A step that gains less log-likelihood than this ends a first search.


def process_from(
    record: Record,
    paths: Sequence[Channel],
    at_rest: bool,
    running: bool,
    lead: int = 0,
    starts: Any = None,
) -> Nonlinear:
    """Fit these paths. A plant that is neither at rest nor `running` starts in balance."""
    rows, inputs, count = unbroken_runs(record, False), record["u"], len(paths)
    whole = rows == Rows.after(0, record.y.lengths)
    form = ProcessDynamics(
        (1,) * count,
        (0,) * count,
        len(record.y.lengths),
        nf=tuple(path.poles for path in paths),
        output=record.y.names[0],
        inputs=inputs.names,
        at_rest=at_rest,
        paths=tuple(paths),
        dt=record.timebase.dt,
    )
    require_rows(len(rows.trimmed(lead)), len(form.names))
    fields = separable_fields(record, rows, lead, form.offset)
    held = Rows.after(0, record.y.lengths).ages()[rows.samples() - fields["ages"]] > 0
    equations = ProcessEquations(
        **fields,
        precision=np.full(len(form.names) + 1, max(inputs.precision, record.y.precision, 1e-11)),
        estimate=np.zeros(len(form.names)),
        at_rest=whole and not running,
        before=(held | (not at_rest))[:, None]
        * fields["inputs"][np.arange(len(rows)) - fields["ages"]],
        lead=lead,
        longest=float(fields["ages"].max() + 1),
        system=ProcessSystem(form.dt, form.paths),
    )
    return fitted_model(
        record, rows, form, equations, at_rest and whole, starts, _ROUGH / len(rows)
    )


def shape_of(model: Nonlinear) -> np.ndarray:
    """A process model's lags and dead times, as a start for another search."""
    equations: Any = model.noise_map
    return equations.shape_of(model.estimate)[None]


def polished(model: Nonlinear) -> Nonlinear:
    """The fit, moved on while a neighbouring dead time is better: each sample has a minimum."""
    equations: Any = model.noise_map
    sizes = [path.poles + 1 for path in equations.system.paths if not path.fixed]
    moves = np.eye(sum(sizes))[np.cumsum(sizes, dtype=int) - 1]
    model = model.at(equations.fitted(None, shape_of(model), _SETTLED))
    for _ in range(_POLISHES if sizes else 0):
        found = equations.fitted(None, shape_of(model) + np.vstack([moves, -moves]), _SETTLED)
        if not found.size < (1 - 1e-6) * residual_size(model.noise(model.estimate)):
            break
        model = model.at(found)
    return model


def as_running(record: Record, steady: Nonlinear, starts: Any = None) -> Nonlinear:
    """The same structure with a free initial state. Earlier inputs act for one more dead time."""
    form: Any = steady.dynamics
    lead = min(max(*steady.exogenous()[1], 1) - 1, min(record.y.lengths) // 4)
    moving = np.ptp(np.nan_to_num(record["u"].values[: 2 * lead + 2]), axis=0).any()
    return process_from(record, form.paths, False, True, lead * int(moving), starts)


def best_start(record: Record, paths: Sequence[Channel], at_rest: bool) -> Nonlinear:
    """The fit from balance, unless the data show by BIC that the plant was running."""
    steady = process_from(record, paths, at_rest, False)
    if at_rest:
        return steady
    models = [steady, as_running(record, steady)]
    fits = (weighted_fit(one)[0] for one in models)
    return models[int(np.argmin(information([Likelihood(x, x.plain_estimate()) for x in fits])))]


@public
def process(
    u: Any,
    y: Any,
    *,
    poles: int = 1,
    zero: bool = False,
    integrating: bool = False,
    dt: float | None = None,
    at_rest: bool = False,
    reference: Any = None,
    gaps: str = "error",
    length: Any = None,
) -> Nonlinear:
    """y = Σ K (1 + T s) e^(−Ls) / (1 + τ s) u + offset + noise, for inputs held between samples.

    With two poles the denominator is 1 + 2ζτ s + τ² s², which is two real lags for ζ ≥ 1. Each
    input has a "gain" K, a "time constant" τ, a "damping" ζ, a "zero" T and a "dead time" L, in the
    record's unit of time. L need not be whole samples, and may fall up to one sample below 0 if
    the output responds within a sample. Each experiment has its own offset.

    Regions are exact with `at_rest=True`. Otherwise the plant starts in balance, or, where the data
    show that it was running, from a fitted state, and regions are approximate.

    Args:
        poles: 1 or 2; or 0 with an integrator.
        zero: add the zero. It needs two poles, or one and an integrator.
        integrating: divide by s. The gain is then a slope.
        at_rest: the inputs were zero before the record, and the output had settled.
        reference: the set point of a closed loop. The model is then fitted to the part of the
            input that the reference explains (Van den Hof and Schrama's two-stage method).

    The other arguments are those of `fir`.

    Returns:
        A model, with its `estimate` and whether the search for it `converged`.

    Examples:
        >>> step = 1.0 * (np.arange(200) >= 20)
        >>> level = 2 * (1 - np.exp(-np.maximum(np.arange(200) - 25.5, 0) / 30)) + 0.001 * y
        >>> model = jaxsps.process(step, level, dt=10)
        >>> dict(zip(model.names, model.estimate.round().tolist()[:3]))
        {'gain of u': 2.0, 'time constant of u': 300.0, 'dead time of u': 55.0}
    """
    path = Channel(whole_number("poles", poles), bool(zero), bool(integrating))
    if path.poles > 2 or path.poles + path.integrating < 1 + path.zero:
        raise InputError(
            f"poles={poles} does not suit this model: give 1 or 2 (or 0 with integrating=True), "
            "and with a zero at least two of poles and integrator. For more, use polynomial."
        )

    def build(record: Record) -> Nonlinear:
        paths, closed = [path] * len(record["u"].names), "reference" in record.signals
        if is_traced([one.values for one in record.signals.values()], record.length) and not closed:
            return process_from(record, paths, bool(at_rest), not at_rest)
        require_input_change(record, bool(at_rest), every=True)
        model = polished(
            best_start(explained_input(record) if closed else record, paths, bool(at_rest))
        )
        return in_closed_loop(model, record) if closed else model

    signals = {"u": u, "reference": reference}
    return read_record(y, signals, gaps, dt).first(length).for_each_output(build)


def in_closed_loop(model: Any, record: Record) -> Any:
    """A model of the explained input, which keeps the real one for its simulation."""
    return dataclasses.replace(
        model, guarantee=Guarantee.APPROXIMATE, applied=own_copy(record["u"].values)
    )


def moving_inputs(record: Record, at_rest: bool) -> list[int]:
    """The inputs that change within an experiment, or from rest."""
    values, ages = record["u"].values, Rows.after(0, record.y.lengths).ages()
    parts = np.split(values, np.flatnonzero(ages == 0)[1:])
    parts = [np.vstack([part, 0 * values[:1]]) if at_rest else part for part in parts]
    return [
        j
        for j in range(values.shape[1])
        if any(np.fmax.reduce(x[:, j]) > np.fmin.reduce(x[:, j]) for x in parts)
    ]


def require_input_change(record: Record, at_rest: bool, every: bool) -> None:
    """Refuse a record in which an input, or with `every` false all inputs, never change."""
    moving, names = moving_inputs(record, at_rest), record["u"].names
    if still := [name for j, name in enumerate(names) if j not in moving] * (every or not moving):
        hint = " If it was stepped from zero as the record began, pass at_rest=True or --at-rest."
        raise InputError(
            f"The input {still[0]!r} never changes, so the record shows nothing of its effect: "
            f"move it, or leave it out.{hint * (not at_rest)}"
        )
