"""FIR and ARX models: regressions on lagged signals."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxsps._backend.checks import whole_number
from jaxsps._backend.devices import require_memory
from jaxsps._backend.padding import empty_table
from jaxsps._backend.precision import is_traced, namespace, public
from jaxsps._backend.types import Array
from jaxsps.data.dynamics import Dynamics, per_input
from jaxsps.data.record import Record, read_record
from jaxsps.data.rows import Rows
from jaxsps.data.signals import Signal
from jaxsps.models.base import Guarantee, count_offsets, offset_columns, require_rows
from jaxsps.models.placement import built
from jaxsps.models.regression import Regression, assemble
from jaxsps.models.transients import Transients

_ROWS_AT_ONCE = 4096


def usable_rows(output: Signal, lead: int, columns: int, extra: int) -> Rows:
    """The rows after the first `lead` samples, if there are enough and their table fits."""
    rows = Rows.after(lead, output.lengths)
    require_rows(len(rows), columns, "parameters" + f" (lags take {lead} samples)" * (lead > 0))
    require_memory(
        16 * len(rows) * (columns + extra),
        f"A table of {len(rows):,} rows and {columns + extra:,} columns",
        "lower the order or shorten the record",
        on_host=True,
    )
    return rows


def dynamic_regression(
    dynamics: Dynamics,
    extra: int,
    term: Callable[[int, int], Array],
    record: Record,
    rows: Rows,
    transients: Transients | None = None,
) -> Regression:
    """The regression whose column for one term of one input is `term(input, term)`."""

    def table(columns: list[Array]) -> Array:
        if is_traced(columns):
            return jnp.stack(columns, axis=1)
        stacked = empty_table((len(rows), len(columns)))
        # A few rows at a time, since writing whole columns would miss the cache at every entry.
        for start in range(0, len(rows) * bool(columns), _ROWS_AT_ONCE):
            some = slice(start, start + _ROWS_AT_ONCE)
            np.stack([column[some] for column in columns], axis=1, out=stacked[some])
        return stacked

    columns = [rows.lag(record.y.values[:, 0], lag + 1) for lag in range(dynamics.na)]
    columns += [term(which, k) for which, nb in enumerate(dynamics.nb) for k in range(nb)]
    columns += list(offset_columns(rows, record.y.lengths, dynamics.offset).T)
    terms = dynamics.extra_terms(extra)
    return assemble(
        record,
        rows,
        [table(columns), table([term(*which) for which in terms]), None],
        record["u"].precision,
        dynamics,
        names=dynamics.names,
        extra_names=tuple(dynamics.term_name(*which) for which in terms),
        extra_lags=extra,
        transients=transients,
        guarantee=Guarantee.APPROXIMATE if transients else Guarantee.EXACT,
    )


def _lagged(
    record: Record,
    na: int,
    argument: str,
    orders: Any,
    delay: Any,
    extra: int,
    offset: Any,
    at_rest: bool,
) -> Regression:
    inputs, y, extra = record["u"], record.y, whole_number("extra", extra)
    nb, delays = (
        per_input(argument, orders, inputs.names, 1),
        per_input("delay", delay, inputs.names, 0),
    )
    others = record.get("others")
    na, coupled = whole_number("na", na), len(others.names) if others and na else 0
    if others and coupled:
        # The other outputs hold noise, so the inputs serve as a closed loop's reference does.
        values = namespace(inputs.values, others.values).hstack([inputs.values, others.values])
        signals = {"reference": inputs, **record.signals}
        inputs = dataclasses.replace(inputs, values=values, names=inputs.names + others.names)
        record = dataclasses.replace(record, signals={**signals, "u": inputs})
        nb, delays = nb + (na,) * coupled, delays + (1,) * coupled
    offsets = count_offsets(offset, len(y.lengths))
    dynamics = Dynamics(
        nb,
        delays,
        offsets,
        na,
        output=y.names[0],
        inputs=inputs.names,
        at_rest=bool(at_rest),
        coupled=coupled,
    )
    lead = max(dynamics.na, *(first + count + extra - 1 for first, count in zip(delays, nb)))
    rows = usable_rows(y, 0 if at_rest else lead, dynamics.na + sum(nb) + dynamics.offset, extra)

    def term(which: int, k: int) -> Array:
        return rows.lag(inputs.values[:, which], delays[which] + k)

    return dynamic_regression(dynamics, extra, term, record, rows)


@public
def fir(
    u: Any,
    y: Any,
    order: int | Sequence[int],
    *,
    delay: int | Sequence[int] = 1,
    extra: int = 1,
    offset: bool | str = False,
    at_rest: bool = False,
    gaps: str = "error",
    dt: float | None = None,
    length: Any = None,
) -> Regression:
    """A finite impulse response: y[t] = b₁ u[t−delay] + … + b_order u[t−delay−order+1] + noise.

    Args:
        u: the input, shape (n,) or (n, inputs); a frame, a series or a dict keeps its names.
            For several experiments, a list of such records.
        y: the output, likewise. With several outputs the result is a tuple of models.
        order: the number of taps, for all inputs or for each.
        delay: the lag of the first tap (MATLAB's `nk`), for all inputs or for each. It may be 0.
        extra: how many further lags UD-SPS examines (the paper's s). With a delay above 1 it
            also examines the lag before the first.
        offset: add a constant term, as the last parameter. "each" gives each experiment its own.
        at_rest: the signals were zero before the record. Otherwise the rows whose lags fall
            before it are dropped.
        gaps: "error" names the first lost sample: a NaN, text, an error code, or a step that the
            time index skips. "drop" leaves out the rows that lost samples touch.
        dt: the sample time. By default it comes from a time index, and is otherwise 1 sample.
        length: use only the first samples. It may be traced, so that a sweep over the record's
            length is one `vmap`.

    Returns:
        A model, or a tuple with one for each output.

    Examples:
        >>> jaxsps.fir(u, y, order=2, delay=3, offset=True)
        Regression(195 rows; u[t-3], u[t-4], offset)
    """
    record = read_record(y, {"u": u}, gaps, dt).first(length)
    return built(record, _lagged, 0, "order", order, delay, extra, offset, at_rest)


@public
def arx(
    u: Any,
    y: Any,
    na: int,
    nb: int | Sequence[int],
    *,
    delay: int | Sequence[int] = 1,
    extra: int = 1,
    offset: bool | str = False,
    at_rest: bool = False,
    reference: Any = None,
    gaps: str = "error",
    dt: float | None = None,
    length: Any = None,
) -> Regression:
    """y[t] = a₁ y[t−1] + … + a_na y[t−na] + b₁ u[t−delay] + … + b_nb u[t−delay−nb+1] + noise.

    Args:
        na: the number of past outputs.
        nb: the number of input terms, for all inputs or for each.
        reference: the set point of a closed loop, independent of the noise. Always pass it when
            u came from feedback: it then replaces u in instruments and correlations.

    With several outputs, each model also takes `na` lags of the other outputs, after the inputs'
    terms. The other arguments, and the result, are those of `fir`.

    Examples:
        >>> jaxsps.arx(u, y, na=1, nb=2).names
        ('y[t-1]', 'u[t-1]', 'u[t-2]')
    """
    record = read_record(y, {"u": u, "reference": reference}, gaps, dt).first(length)
    return built(record, _lagged, na, "nb", nb, delay, extra, offset, at_rest)
