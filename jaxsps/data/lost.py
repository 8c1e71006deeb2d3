"""Lost samples: NaN, text and error codes are named, or made gaps on request."""

import dataclasses

import numpy as np

from jaxsps._backend.errors import InputError
from jaxsps.data.codes import error_codes, may_hold_customary_codes
from jaxsps.data.signals import Signal
from jaxsps.data.wording import Wording


def _require_finite(label: str, signal: Signal, drop: bool, wording: Wording) -> None:
    values = np.asarray(signal.values)
    bad = np.isinf(values) if drop else ~np.isfinite(values)
    if not bad.any():
        return
    row, column = np.argwhere(bad)[0].tolist()
    held, remedy = str(signal.values[row, column]), "or else empty the cell and"
    if held == "nan":
        held, remedy = "NaN", "or"
    if signal.text and not drop:
        row, column, held, remedy = *signal.text[:2], repr(signal.text[2].strip()), "or"
    cell = wording.cell(label, signal.names[column], row, held)
    raise InputError(f"{cell}: correct it, {remedy} {wording.drop}.")


def mark_lost(
    label: str, signal: Signal, drop: bool, is_response: bool, wording: Wording
) -> Signal:
    """With `drop`, the signal with NaN for each lost sample. Otherwise the first is an error."""
    given = values = np.asarray(signal.values)
    low, high = float(values.min()), float(values.max())
    if not -np.inf < low <= high < np.inf:
        _require_finite(label, signal, drop, wording)
    if not is_response and not may_hold_customary_codes(low, high):
        return signal
    for j, column in enumerate(values.T):
        if len(codes := error_codes(column, is_response)) == 0:
            continue
        rows = np.flatnonzero(np.isin(column, codes)).tolist()
        if not drop:
            code = f"{column[rows[0]]:.10g}"
            more = ", ".join(
                wording.place(row).replace(" (counted from 0)", "") for row in rows[1:4]
            ) + " and more" * (len(rows) > 4)
            raise InputError(
                f"{wording.cell(label, signal.names[j], rows[0], code)}{more and f' (also {more})'}"
                ". That is far outside the other samples, and looks like an error code: "
                f"{wording.drop_code(code)}."
            )
        values = values.copy() if values is given else values
        values[rows, j] = np.nan
    return dataclasses.replace(signal, values=values, text=None)
