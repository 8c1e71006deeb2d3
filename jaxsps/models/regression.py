"""Models that are linear in θ: y = Φθ + noise."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxsps._backend.checks import InputError
from jaxsps._backend.devices import shareable
from jaxsps._backend.precision import EPSILON, is_traced, namespace, public
from jaxsps._backend.pytree import pytree, static
from jaxsps._backend.types import Array
from jaxsps.data.dynamics import Dynamics
from jaxsps.data.record import Record, read_record
from jaxsps.data.rows import Rows
from jaxsps.data.signals import Signal
from jaxsps.models.base import Model, require_rows


@pytree
class Regression(Model):
    """A model with fixed columns.

    Attributes:
        regressors: Φ, shape (n, d).
        extra: Ψ, shape (n, s): the columns with which UD-SPS looks for what the model lacks.
        instruments: shape (n, at least d), independent of the noise; or None.
        noise_filter: after `prefilter`, the h of noise[t] = Σ hₖ noise[t−k] + white; else None.
        extra_names: the name of each extra column.
    """

    regressors: Array
    extra: Array
    instruments: Array | None
    noise_filter: Array | None
    extra_names: tuple[str, ...] = static()

    def noise(self, theta: Array) -> Array:
        return self.outputs - self.regressors @ theta

    @property
    def past_outputs(self) -> int:
        """How many leading regressors are lagged outputs."""
        return self.dynamics.na if self.dynamics else 0

    @property
    def regressors_hold_noise(self) -> bool:
        """Whether Φ depends on the noise, so that it cannot serve as its own instrument."""
        return self.past_outputs > 0 or self.reference is not None or self.instruments is not None


def parameter_names(names: Sequence[str] | None, default: tuple[str, ...]) -> tuple[str, ...]:
    """The user's names, or the default ones."""
    if names is None:
        return default
    if isinstance(names, str) or len(names) != len(default):
        raise InputError(f"names must list {len(default)} names, one a parameter, not {names!r}.")
    return tuple(map(str, names))


def own_copy(values: Array) -> Array:
    """A copy, which the user's later changes do not reach."""
    if is_traced(values):
        return values
    copy = shareable(values.shape)
    copy[...] = values
    return copy


def whole_record(signal: Signal | None) -> Array | None:
    """A copy of a signal with its gaps as zeros."""
    if signal is None or is_traced(signal.values):
        return signal and signal.values
    return np.where(np.isnan(signal.values), 0.0, signal.values)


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
    tables: Sequence[Array | None],
    names: tuple[str, ...],
    extra_names: tuple[str, ...],
    *,
    precision: float,
    dynamics: Dynamics | None = None,
    guarantee: str = "exact",
) -> Regression:
    """A regression from its tables (Φ, Ψ, instruments), without the rows that gaps touch."""
    output = record.y
    outputs = rows.lag(output.values[:, 0], 0)
    parts = [own_copy(outputs), *tables]
    if record.drop:
        present = (part.reshape(len(part), part[0].size) for part in parts if part is not None)
        keep = ~np.any([np.isnan(part).any(axis=1) for part in present], axis=0)
        rows, parts = rows.kept(keep), [part if part is None else part[keep] for part in parts]
    require_rows(len(rows), len(names))
    return Regression(
        outputs=parts[0],
        inputs=whole_record(record.get("u")),
        reference=whole_record(record.get("reference")),
        timebase=record.timebase,
        names=names,
        rows=rows,
        dynamics=dynamics,
        guarantee=guarantee,
        precision=_term_precision(
            parts[1], precision, output.precision, dynamics.na if dynamics else 0
        ),
        regressors=parts[1],
        extra=parts[2],
        instruments=parts[3],
        noise_filter=None,
        extra_names=extra_names,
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

    Example:
        >>> jaxsps.linear([[1, 0], [1, 1], [1, 2]], [0.9, 2.1, 2.9], names=["level", "slope"])
        Regression(3 rows; level, slope)
    """
    others = {"X": X, "extra": extra, "instruments": instruments}
    record = read_record(y, others, gaps, dt, order="none")
    regressors, psi, instrumental = record["X"], record.get("extra"), record.get("instruments")
    d, n = len(regressors.names), len(regressors.values)
    if instrumental and len(instrumental.names) < d:
        raise InputError(
            f"{len(instrumental.names)} instruments cannot identify {d} parameters: give {d}."
        )
    tables = [signal and own_copy(signal.values) for signal in (regressors, psi, instrumental)]
    if psi is None:
        tables[1] = np.zeros((n, 0))
    return record.for_each_output(
        lambda one: assemble(
            one,
            Rows.after(0, one.y.lengths),
            tables,
            parameter_names(names, regressors.names),
            psi.names if psi else (),
            precision=regressors.precision,
        )
    )
