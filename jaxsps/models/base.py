"""What every model has."""

import abc
from collections.abc import Sequence
from enum import StrEnum
from typing import TYPE_CHECKING, Any, cast

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxsps._backend.checks import one_of
from jaxsps._backend.devices import is_on_accelerator, require_memory
from jaxsps._backend.errors import InputError
from jaxsps._backend.padding import empty_table, padded_size
from jaxsps._backend.precision import is_traced, on_host_if_eager
from jaxsps._backend.pytree import pytree, static
from jaxsps._backend.types import Array, Columns, Count, Series
from jaxsps.data.clock import Timebase
from jaxsps.data.dynamics import Dynamics
from jaxsps.data.record import Record
from jaxsps.data.rows import Rows
from jaxsps.data.signals import Signal
from jaxsps.models.design import Fit
from jaxsps.models.equations import Equations
from jaxsps.models.fitting import Weigh
from jaxsps.models.transients import Transients

if TYPE_CHECKING:
    from jaxsps.models.regression import Regression


class State(StrEnum):
    """A state that prints as its string, and equals it."""

    __repr__ = str.__repr__


class Guarantee(State):
    """How often a region holds the true θ, if the model and the noise assumptions are right."""

    EXACT = "exact"
    AT_LEAST = "at least"
    APPROXIMATE = "approximate"

    def weakened(self, other: "Guarantee") -> "Guarantee":
        """The weaker of the two."""
        return max(self, other, key=list(Guarantee).index)


@pytree
class Model(abc.ABC):
    """Data, and a way to recover the noise from them for any θ.

    Attributes:
        outputs: y at each row.
        inputs: the whole input record, with gaps as zeros; or None.
        reference: likewise the reference of a closed loop; or None.
        precision: from the dtypes that the data came in, the rounding unit of each parameter's
            term and then of y.
        in_use: with a traced `length`, how many rows count; otherwise None.
        applied: the real input, where `inputs` is the part of it that a reference explains.
        names: the name of each parameter.
        rows: which samples the rows are.
        dynamics: orders and delays; None for `linear` and `custom`.
        guarantee: "exact", or "approximate" with a fitted initial state or noise spectrum.
        timebase: the sample time `dt`, and its `unit`.
        samples: the length of the whole record.
    """

    outputs: Series
    inputs: Float[Array, "samples inputs"] | None
    reference: Float[Array, "samples references"] | None
    precision: Float[Array, " d+1"]
    in_use: Count | None
    applied: Float[Array, "samples inputs"] | None
    names: tuple[str, ...] = static()
    rows: Rows = static()
    dynamics: Dynamics | None = static()
    guarantee: Guarantee = static()
    timebase: Timebase = static()
    samples: int = static()

    @abc.abstractmethod
    def equations(self, size: int) -> Equations:
        """What kernels see of the model: arrays alone, padded to this many rows."""

    def padded_size(self, tight: bool) -> int:
        """The number of rows to pad to."""
        return padded_size(len(self.rows), tight)

    @property
    def count(self) -> Count:
        """How many rows count."""
        return cast(Count, np.int64(len(self.rows))) if self.in_use is None else self.in_use

    @property
    def dt(self) -> float:
        """The sample time: as given, or from the record's time stamps, or else 1."""
        return self.timebase.dt

    def noise(self, theta: Array) -> Series:
        """The noise that θ implies, with zeros in rows that are not tested."""
        return self.equations(len(self.rows)).noise(theta)

    def exogenous(self) -> tuple[Array | None, Sequence[int]]:
        """The signal that is independent of the noise, and the first lag of each of its columns."""
        assert self.dynamics is not None
        if self.reference is None:
            return self.inputs, self.dynamics.delay
        return self.reference, [min(self.dynamics.delay)] * self.reference.shape[1]

    def require_open_loop(self, method: str) -> None:
        """Refuse regressors that depend on the noise in a way that cannot be rebuilt."""
        if self.reference is not None:
            raise InputError(f"{method} would not be exact on closed-loop data: use iv_sps.")

    def require_identifiable(self, fit: Fit) -> None:
        """Refuse parameters that no data of this kind could tell apart. A search needs no check."""
        return

    def regression(self) -> "Regression | None":
        """The model itself, if it is linear in θ."""
        return None

    @abc.abstractmethod
    def tangent(self) -> "Regression":
        """The model as a regression: itself, or its linearisation at its estimate."""

    @abc.abstractmethod
    def simulated(self, theta: Array) -> tuple[Array, Array]:
        """On the host, at each row: the measured output, and that of θ from the input alone."""

    @abc.abstractmethod
    def plain_estimate(self) -> Array:
        """On the host: the θ with the least squared noise."""

    @abc.abstractmethod
    def free_states(self) -> Transients | None:
        """The free responses of a fitted initial state, if there is one."""

    def in_time(self) -> "Model":
        """The model whose rows are samples: itself, or the one that it was made from."""
        return self

    def refitted(self, weigh: Weigh) -> "Model":
        """The model at its estimate under weights. A regression holds no estimate."""
        return self

    def as_noise(self, columns: Columns) -> Float[Array, "tested _"]:
        """What columns that are added to the model's equation make on the rows of `tangent`."""
        return columns

    def __repr__(self) -> str:
        return f"{type(self).__name__}({len(self.rows)} rows; {', '.join(self.names)})"


def require_model(model: Any, stay: bool = False) -> Model:
    """Refuse what is not one model. A concrete one comes back with NumPy arrays.

    Args:
        stay: leave a large regression on its accelerator, unless it needs instruments.
    """
    if isinstance(model, tuple) and model and isinstance(model[0], Model):
        raise InputError(f"These are {len(model)} models, one an output: pass one, as models[0].")
    if not isinstance(model, Model):
        raise InputError(
            f"Expected a model, such as jaxsps.fir(u, y, order), not {type(model).__name__}."
        )
    linear = model.regression() if stay else None
    if linear and is_on_accelerator(linear.regressors) and not linear.regressors_hold_noise:
        return model
    return model if isinstance(model.outputs, np.ndarray) else on_host_if_eager(model)


def require_rows(rows: int, columns: int, what: str = "parameters") -> None:
    """Refuse a record that leaves no more rows than there are columns."""
    if rows <= columns:
        raise InputError(
            f"n = {rows} usable rows are too few for {columns} {what}: at least {columns + 1} "
            "are needed. Use a longer record or a smaller model."
        )


def own_copy(values: Array) -> Array:
    """A copy, which the user's later changes do not reach."""
    if is_traced(values):
        return values
    copy = empty_table(values.shape)
    copy[...] = values
    return copy


def _whole_record(signal: Signal | None) -> Array | None:
    if signal is None or is_traced(signal.values):
        return None if signal is None else signal.values
    return np.where(np.isnan(values := np.asarray(signal.values)), 0.0, values)


def record_fields(record: Record, rows: Rows) -> dict[str, Any]:
    """The fields that any model takes from its record."""
    samples = None if record.length is None else rows.samples()
    return {
        "inputs": _whole_record(record.get("u")),
        "reference": _whole_record(record.get("reference")),
        "in_use": None if samples is None else jnp.sum(samples < record.length),
        "applied": None,
        "rows": rows,
        "samples": len(record.y.values),
        "timebase": record.timebase,
    }


def parameter_names(names: Sequence[str] | None, default: tuple[str, ...]) -> tuple[str, ...]:
    """The user's names, or the default ones."""
    if names is None:
        return default
    if isinstance(names, str) or len(names) != len(default):
        raise InputError(f"names must list {len(default)} names, one a parameter, not {names!r}.")
    return tuple(map(str, names))


def count_offsets(offset: Any, experiments: int) -> int:
    """How many offsets a builder's `offset` asks for."""
    if isinstance(offset, str):
        one_of("offset", offset, ("each",))
        return experiments
    return int(bool(offset))


def offset_columns(rows: Rows, lengths: Sequence[int], offsets: int) -> np.ndarray:
    """The column of each offset: one for all the experiments, or one for each."""
    if offsets <= 1:
        return np.ones((len(rows), offsets))
    require_memory(
        8.0 * len(rows) * offsets, f"{offsets:,} offsets", "fit one for all", on_host=True
    )
    return 1.0 * (
        np.repeat(np.arange(offsets), lengths)[rows.samples(), None] == np.arange(offsets)
    )
