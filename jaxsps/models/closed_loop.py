"""The part of a closed loop's input that its reference explains, and so is free of the noise."""

import dataclasses
from typing import Any

import numpy as np

from jaxsps._backend.errors import InputError
from jaxsps._backend.filters import recurse, shifted
from jaxsps._backend.least_squares import least_squares
from jaxsps._backend.precision import is_traced
from jaxsps.data.record import Record
from jaxsps.data.rows import Rows
from jaxsps.models.base import offset_columns

_MOST_LAGS = 40
_SCALES = 7


def explained_input(record: Record) -> Record:
    """The record with its inputs regressed on filters of the reference: the two-stage method."""
    inputs, reference = record["u"], record["reference"].values
    if is_traced(inputs.values, reference):
        raise InputError("A model with a reference is fitted on the host: build it outside jit.")
    rows, known = (
        Rows.after(0, record.y.lengths),
        np.isfinite(np.asarray(inputs.values) + reference.sum(1, keepdims=True)).all(1),
    )
    reference = np.column_stack(
        [np.interp(np.arange(len(x)), np.flatnonzero(known), x[known]) for x in reference.T]
    )
    ages, n = rows.ages(), int(known.sum())
    before = reference[np.arange(len(ages)) - ages]
    columns: list[Any] = [offset_columns(rows, record.y.lengths, rows.experiments)]
    change = reference - before
    lags = min(_MOST_LAGS, n // (20 * reference.shape[1]) + 1)
    columns += [before + shifted(change, lag, ages) for lag in range(lags)]
    for pole in np.exp(
        -1 / np.geomspace(max(lags / 4, 1), max(max(record.y.lengths) / 5, 2), min(_SCALES, lags))
    ):
        slow: Any = np.column_stack([change, ages == 0])
        for _ in range(2):
            columns.append(slow := recurse(np.array([pole]), (1 - pole) * slow, ages))
    table = np.hstack(columns)
    fitted = table @ least_squares(table[known], inputs.values[known], 1e-14)
    explained = dataclasses.replace(inputs, values=np.where(np.c_[known], fitted, np.nan))
    return dataclasses.replace(record, signals={"y": record.y, "u": explained})
