"""Models that are linear in θ: y = Φθ + noise."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxsps._backend.devices import is_on_accelerator
from jaxsps._backend.errors import InputError
from jaxsps._backend.filters import recurse
from jaxsps._backend.least_squares import least_squares
from jaxsps._backend.padding import pad_rows
from jaxsps._backend.precision import EPSILON, namespace, public
from jaxsps._backend.pytree import pytree, static
from jaxsps._backend.types import Array, Columns, Count, Series
from jaxsps.data.dynamics import Dynamics
from jaxsps.data.record import Record, read_record
from jaxsps.data.rows import Rows
from jaxsps.models.base import (
    Guarantee,
    Model,
    own_copy,
    parameter_names,
    record_fields,
    require_rows,
)
from jaxsps.models.design import Design, Fit, require_independent
from jaxsps.models.equations import LinearEquations
from jaxsps.models.transients import Transients, without_transients


@pytree
class Regression(Model):
    """A model with fixed columns.

    Attributes:
        regressors: Φ, shape (n, d).
        extra: Ψ, shape (n, s): the columns with which UD-SPS looks for what the model lacks.
        instruments: shape (n, at least d), independent of the noise; or None.
        transients: the free responses of an unknown initial state, or None. Their fit has been
            taken from every column, and `transient_outputs` is the part that was taken from y.
        noise_spectrum: after `prefilter`, the noise's variance at each cosine coefficient.
        source: the model that this one is a linearisation or a weighting of, or None.
        extra_names: the name of each extra column.
        extra_lags: how many further terms of each input they hold.
    """

    regressors: Float[Array, "n d"]
    extra: Float[Array, "n s"]
    instruments: Columns | None = None
    transients: Transients | None = None
    transient_outputs: Array | None = None
    noise_spectrum: Series | None = None
    source: Model | None = None
    extra_names: tuple[str, ...] = static(default=())
    extra_lags: int = static(default=0)

    def design(self, size: int, extra: bool = False) -> Design:
        """The columns that a quadric region is made from, padded to this many rows."""
        tables = (self.regressors, self.outputs, self.extra if extra else None, self.instruments)
        regressors, outputs, *tested = (pad_rows(table, size) for table in tables)
        return Design(regressors, outputs, self.precision, self.count, *tested)

    def equations(self, size: int) -> LinearEquations:
        design, ages = self.design(size), pad_rows(self.rows.ages(), size)
        tested = np.arange(size) < self.count
        return LinearEquations(
            design.outputs,
            tested,
            ages * tested,
            self.precision,
            design.regressors,
            design.instruments,
        )

    def regression(self) -> "Regression":
        return self

    def tangent(self) -> "Regression":
        return self

    def plain_estimate(self) -> Array:
        return least_squares(self.regressors, self.outputs)

    def free_states(self) -> Transients | None:
        return self.transients

    def in_time(self) -> Model:
        return self.source or self

    def simulated(self, theta: Array) -> tuple[Array, Array]:
        measured = self.outputs + (0 if self.transient_outputs is None else self.transient_outputs)
        with np.errstate(all="ignore"):
            errors = self.outputs - self.regressors @ theta
            return measured, measured - recurse(
                theta[: self.past_outputs], errors, self.rows.ages()
            )

    def exogenous(self) -> tuple[Array | None, Sequence[int]]:
        if self.dynamics is not None and self.noise_spectrum is None:
            return Model.exogenous(self)
        signal = self.regressors if self.instruments is None else self.instruments
        return signal, [0] * signal.shape[1]

    def require_open_loop(self, method: str) -> None:
        if self.dynamics and self.dynamics.coupled:
            raise InputError(f"{method} would not be exact on outputs that share lags: use iv_sps.")
        Model.require_open_loop(self, method)
        if self.instruments is not None:
            raise InputError(
                f"{method} would not be exact on a model with instruments: use iv_sps."
            )

    def require_identifiable(self, fit: Fit) -> None:
        require_rows(len(self.rows), len(self.names))
        require_independent(fit.scaled_inverse, self.design(len(self.rows)), self.names)

    def centred(self, columns: Array) -> Array:
        """Columns on the model's rows, less their means."""
        return only_first(
            columns - only_first(columns, self.in_use).sum(0) / self.count, self.in_use
        )

    @property
    def past_outputs(self) -> int:
        """How many leading regressors are lagged outputs."""
        return self.dynamics.na if self.dynamics else 0

    @property
    def regressors_hold_noise(self) -> bool:
        """Whether Φ depends on the noise, so that it cannot serve as its own instrument."""
        return self.past_outputs > 0 or self.reference is not None or self.instruments is not None


def only_first(table: Any, count: Count | None) -> Any:
    """A table with zeros after its first `count` rows. None, for either, changes nothing."""
    if count is None or table is None:
        return table
    return jnp.where((np.arange(len(table)) < count).reshape(-1, *[1] * (table.ndim - 1)), table, 0)


def _term_precision(regressors: Array, own: float, output: float, past_outputs: int) -> Array:
    """The rounding unit of each term. Any term may have been summed in the output's dtype."""
    d = regressors.shape[1]
    if own <= output or own <= EPSILON:
        return np.full(d + 1, output)
    # A constant's rounding goes into its coefficient, and leaves no residual.
    xp = namespace(regressors)
    rounded = (xp.ptp(regressors, axis=0) > 0) & (np.arange(d) >= past_outputs)
    return xp.append(xp.where(rounded, own, output), output)


def assemble(
    record: Record,
    rows: Rows,
    tables: Sequence[Any],
    precision: float,
    dynamics: Dynamics | None,
    transients: Transients | None = None,
    **labels: Any,
) -> Regression:
    """A regression from its tables (Φ, Ψ, instruments), without the rows that gaps touch."""
    parts = [own_copy(rows.lag(record.y.values[:, 0], 0)), *tables]
    if record.drop:
        gaps = (np.isnan(np.asarray(part)) for part in parts if part is not None)
        keep = ~np.column_stack([x.reshape(len(x), x[0].size).any(1) for x in gaps]).any(1)
        rows, parts = rows.kept(keep), [part if part is None else part[keep] for part in parts]
        transients = transients and transients.kept(keep)
    # A regularised statistic needs no more rows than columns, so for `linear` the methods decide.
    require_rows(len(rows), parts[1].shape[1] if dynamics else 1)
    fields = record_fields(record, rows)
    transients = transients and dataclasses.replace(
        transients, basis=only_first(transients.basis, fields["in_use"])
    )
    whole = [only_first(part, fields["in_use"]) for part in parts]
    outputs, regressors, extra, instruments = (without_transients(transients, x) for x in whole)
    past_outputs = dynamics.na if dynamics else 0
    return Regression(
        outputs=outputs,
        regressors=regressors,
        extra=extra,
        instruments=instruments,
        dynamics=dynamics,
        precision=_term_precision(parts[1], precision, record.y.precision, past_outputs),
        transients=transients,
        transient_outputs=None if transients is None else whole[0] - outputs,
        **fields,
        **labels,
    )


@public
def linear(
    X: Any,
    y: Any,
    *,
    extra: Any = None,
    instruments: Any = None,
    names: Sequence[str] | None = None,
    gaps: str = "error",
    dt: float | None = None,
    length: Any = None,
) -> Regression:
    """Any regression y = Xθ + noise.

    X must be independent of the noise, unless `instruments` are given. So for lagged outputs
    use `arx`, which treats them rightly.

    Args:
        X: shape (n, d) or (n,). A frame's or a dict's names are kept.
        y: shape (n,). With (n, k) the result is a tuple of k models.
        extra: the matrix Ψ, shape (n, s), for `ud_sps`.
        instruments: shape (n, at least d), independent of the noise, for `iv_sps`.
        names: a name for each parameter.
        gaps: "error" refuses a lost sample; "drop" leaves out its row.
        dt: a sample time to record. The rows are taken as they stand, whatever their index.
        length: as for `fir`.

    Returns:
        A model, or a tuple with one for each output.

    Examples:
        >>> jaxsps.linear([[1, 0], [1, 1], [1, 2]], [0.9, 2.1, 2.9], names=["level", "slope"])
        Regression(3 rows; level, slope)
    """
    others = {"X": X, "extra": extra, "instruments": instruments}
    record = read_record(y, others, gaps, dt, order="none").first(length)
    regressors, psi, instrumental = record["X"], record.get("extra"), record.get("instruments")
    d, n = len(regressors.names), len(regressors.values)
    if instrumental and len(instrumental.names) < d:
        raise InputError(
            f"{len(instrumental.names)} instruments cannot identify {d} parameters: give {d}."
        )
    tables: list[Any] = [
        signal and own_copy(signal.values) for signal in (regressors, psi, instrumental)
    ]
    if is_on_accelerator(X) and X.shape == (n, d) and not record.drop:
        # The checks have read it, and it cannot change, so the model shares it.
        tables[0] = X.astype(float)
    if psi is None:
        tables[1] = np.zeros((n, 0))
    build = functools.partial(
        assemble,
        rows=Rows.after(0, record.y.lengths),
        tables=tables,
        precision=regressors.precision,
        dynamics=None,
        names=parameter_names(names, regressors.names),
        extra_names=psi.names if psi else (),
        guarantee=Guarantee.EXACT,
    )
    return record.for_each_output(build)
