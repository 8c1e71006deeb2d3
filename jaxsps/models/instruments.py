"""Instruments for ARX models: stand-ins for the regressors that do not depend on the noise."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxsps._backend.devices import require_memory
from jaxsps._backend.filters import recurse, shifted, stabilised
from jaxsps._backend.least_squares import least_squares, orthonormalised, triangular_factor
from jaxsps._backend.linalg import safe_norm, unit_columns
from jaxsps._backend.precision import namespace
from jaxsps._backend.types import Array, Columns
from jaxsps.models.base import Guarantee
from jaxsps.models.regression import Regression, only_first

_TRAINING_SHARES = (0.15, 0.25, 0.35, 0.5)
_REFERENCE_LAGS = 30
_RIDGE = 1e-13
_LEAST_PIVOT = 1e-6


def with_instruments(model: Regression, exact: bool = True) -> Regression:
    """The model, with instruments made for it if it needs some and has none.

    Those that keep a region `exact` are fitted to a first part of the rows. Otherwise all the rows
    serve, which makes them stronger, above all where the input switches seldom.
    """
    if model.instruments is not None or not model.regressors_hold_noise:
        return model
    (n, d), s = model.regressors.shape, model.extra.shape[1]
    job = f"Making instruments of {n:,} rows and {d + s:,} columns"
    require_memory(56 * n * (d + s + 2), job, "use fewer rows or parameters")
    with np.errstate(all="ignore"):
        both = (_in_open_loop if model.reference is None else _in_closed_loop)(model, exact)
    both = only_first(both, model.in_use)
    made = dataclasses.replace(model, instruments=both[:, :d], extra=both[:, d:])
    return (
        made
        if exact
        else dataclasses.replace(made, guarantee=Guarantee.APPROXIMATE, source=model.in_time())
    )


def _input_lags(model: Regression, first: int, count: int) -> Columns:
    """`count` columns of the reference, or else the input, at lags from `first` up."""
    signal = model.exogenous()[0]
    assert signal is not None
    lags = range(first, first + -(-count // signal.shape[1]))
    columns = [model.rows.lag(signal, lag, hold=True) for lag in lags]
    return only_first(namespace(columns).hstack(columns)[:, :count], model.in_use)


def has_full_rank(columns: Columns) -> Any:
    """Whether the columns are clearly independent."""
    xp, factor = namespace(columns), triangular_factor(columns)
    return xp.all(xp.abs(xp.diag(factor)) > _LEAST_PIVOT * safe_norm(factor))


def _smoothed(model: Regression, columns: Columns) -> Columns:
    """Each column through a low-pass filter about as slow as itself, and faster for each next one.

    The lags of a step differ in one row only, which is too few to tell poles apart.
    """
    xp, places = namespace(columns, model.in_use), model.rows.places()
    centred = unit_columns(model.centred(columns))
    memory = xp.sum(centred[1:] * centred[:-1], axis=0) / xp.maximum(xp.sum(centred**2, axis=0), 1)
    poles = xp.clip(memory, 0, 1) ** (4.0 * np.arange(1, columns.shape[1] + 1) ** 2)
    first = columns[np.arange(len(places)) - places]
    changes = ((1 - poles) * (columns - first)).T
    return first + xp.stack([recurse(p[None], x, places) for p, x in zip(poles, changes)], axis=1)


def _split_fit(
    model: Regression,
    exciting: Columns,
    least_rows: int,
    predict: Callable[[Array], Columns],
    fallback: Callable[[], Columns],
) -> Columns:
    """Columns predicted from a first part of the rows, and zero on that part.

    The split depends on the exciting signal alone, so the tested noise never shapes its own
    instruments. If no split leaves both parts excited, the fallback serves on all rows.
    """
    xp, rows, split = namespace(exciting, model.in_use), np.arange(len(exciting))[:, None], 0
    for share in _TRAINING_SHARES:
        size = xp.floor(share * model.count)
        parts = (xp.where(rows < size, exciting, 0), xp.where(rows < size, 0, exciting))
        usable = (size >= least_rows) & has_full_rank(parts[0]) & has_full_rank(parts[1])
        split = xp.where((split == 0) & usable, size, split)
        if xp is np and split:
            return namespace(model).where(rows < split, 0, predict(rows < split))
    if xp is np:
        return fallback()
    return jnp.where(split > 0, jnp.where(rows < split, 0, predict(rows < split)), fallback())


def _in_open_loop(model: Regression, exact: bool) -> Columns:
    """Past outputs simulated from the input alone, then the input's own columns and extra ones."""
    dynamics, xp = model.dynamics, namespace(model)
    assert dynamics is not None
    na, s, places = dynamics.na, model.extra.shape[1], model.rows.places()
    measured, driving = model.regressors[:, :na], model.regressors[:, na:]
    known = namespace(driving, model.extra).hstack([driving, model.extra])

    def simulate(training: Array, earlier: Array | None = None) -> Columns:
        table = xp.column_stack([model.regressors, model.outputs]) * training
        if earlier is not None:
            table = orthonormalised(earlier[:, : len(model.names)]).T @ table
        theta = least_squares(table[:, :-1], table[:, -1], _RIDGE)
        drive, feedback = driving @ theta[na:], stabilised(theta[:na])
        # An experiment that is not at rest starts in balance: from its measured output, a gain
        # fitted at another level would give a transient that swamps the instrument.
        balance = drive / xp.maximum(1 - xp.sum(feedback), _LEAST_PIVOT)
        start = xp.where(training | (measured == 0), measured, balance[:, None])
        back = np.arange(na) - places[:, None]
        before = start[(np.arange(len(places)) - places)[:, None], back.clip(0)] * (back >= 0)
        output = recurse(feedback, drive + before @ feedback, places)
        past = xp.stack([shifted(output, lag + 1, places) for lag in range(na)], axis=1)
        return xp.hstack([past + before, known])

    def smooth() -> Columns:
        # The earliest unused lags say most about past outputs, so the extra columns come after.
        next_lag = max(first + count for first, count in zip(dynamics.delay, dynamics.nb))
        lags = _input_lags(model, next_lag, na + s)
        early = np.array([term < 0 for _, term in dynamics.extra_terms(model.extra_lags)], bool)
        extra = xp.where(early, model.extra, lags[:, na:])
        return xp.hstack([_smoothed(model, lags[:, :na]), driving, extra])

    if not exact:
        # Noise on the output biases least squares, so the first instruments refit the model.
        every = np.ones((len(places), 1), bool)
        refined = only_first(
            simulate(every, only_first(simulate(every), model.in_use)), model.in_use
        )
        usable = has_full_rank(refined[:, : len(model.names)])
        return refined if xp is np and usable else xp.where(usable, refined, smooth())
    return _split_fit(model, known, 3 * (len(model.names) + s), simulate, smooth)


def _in_closed_loop(model: Regression, exact: bool) -> Columns:
    """The columns regressed on lags of the reference."""
    dynamics, xp = model.dynamics, namespace(model)
    assert dynamics is not None
    (n, d), s = model.regressors.shape, model.extra.shape[1]
    moving = d - dynamics.offset
    count = max(moving + s, min(_REFERENCE_LAGS, int(_TRAINING_SHARES[0] * n) // 4))
    lags, constant = _input_lags(model, min(dynamics.delay), count), model.regressors[:, moving:]
    design, targets = xp.hstack([lags, constant]), xp.hstack([model.regressors, model.extra])

    def regress(training: Any) -> Columns:
        return design @ least_squares(design * training, targets * training, _RIDGE)

    if not exact and n > 3 * design.shape[1]:
        return regress(1.0)
    return _split_fit(
        model,
        design,
        3 * design.shape[1],
        regress,
        lambda: xp.hstack([lags[:, :moving], constant, lags[:, moving : moving + s]]),
    )
