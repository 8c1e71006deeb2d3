"""Users' arrays, lists, frames and experiments, read into named float64 columns."""

import collections
import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence, Sized
from typing import Any, Concatenate, ParamSpec, TypeVar

import jax.numpy as jnp
import numpy as np

from jaxsps.runtime.checks import InputError, finite_array, in_named_order, one_of, real_array
from jaxsps.runtime.precision import is_traced, namespace
from jaxsps.runtime.pytree import Array

P = ParamSpec("P")
Built = TypeVar("Built")


@dataclasses.dataclass(frozen=True)
class Signal:
    """Columns of samples, with the experiments one after another."""

    values: Array
    names: tuple[str, ...]
    lengths: tuple[int, ...]
    precision: float  # The rounding unit of the dtype that the data came in.
    indexes: tuple[Any, ...]  # The pandas index of each experiment, or None.

    def column(self, which: int) -> "Signal":
        """One column alone."""
        return dataclasses.replace(
            self, values=self.values[:, which : which + 1], names=self.names[which : which + 1]
        )


def _is_pandas(data: Any) -> bool:
    return hasattr(data, "to_numpy") and hasattr(data, "index")


def _is_experiments(data: Any) -> bool:
    """Whether this is a list of records rather than a list of rows."""
    if not isinstance(data, list | tuple) or not data:
        return False
    first = data[0]
    if isinstance(first, Mapping) or (getattr(first, "ndim", 0) > 0 and len(first) > 1):
        return True
    if not isinstance(first, list | tuple) or len(first) < 2:
        return False
    # Nested lists are rows of a table, unless they are ragged or longer than they are many.
    lengths = {len(part) for part in data if isinstance(part, Sized)}
    return len(lengths) > 1 or len(data) < len(first)


def _precision(dtype: Any) -> float:
    dtype = getattr(dtype, "numpy_dtype", dtype)
    floating = isinstance(dtype, np.dtype) and jnp.issubdtype(dtype, jnp.floating)
    return float(jnp.finfo(dtype).eps) if floating else 0.0


def _read_mapping(label: str, data: Mapping[Any, Any], stem: str) -> Signal:
    parts = {
        f"{label}[{name!r}]": _read_one(f"{label}[{name!r}]", data[name], stem) for name in data
    }
    if not parts or any(len(part.names) != 1 for part in parts.values()):
        raise InputError(f"{label} must map each name to one signal of shape (n,).")
    _require_aligned(parts)
    columns = [part.values for part in parts.values()]
    index = next((part.indexes[0] for part in parts.values() if part.indexes[0] is not None), None)
    return Signal(
        namespace(columns).concatenate(columns, axis=1),
        tuple(map(str, data)),
        (len(columns[0]),),
        max(part.precision for part in parts.values()),
        (index,),
    )


def _read_one(label: str, data: Any, stem: str) -> Signal:
    if isinstance(data, Mapping):
        return _read_mapping(label, data, stem)
    given: Sequence[Any] = ()
    index = None
    if _is_pandas(data):
        frame = data if data.ndim == 2 else data.to_frame()
        given, index, dtypes = list(frame.columns), frame.index, list(frame.dtypes)
        numeric = all(dtype.kind in "biuf" for dtype in dtypes)
        data = frame.to_numpy(float, na_value=np.nan) if numeric else frame.to_numpy(object)
    elif isinstance(data, list | tuple) and data:
        dtypes = [getattr(data[0], "dtype", None)]
    else:
        dtypes = [getattr(data, "dtype", None)]
    values = real_array(label, data)
    if values.ndim not in (1, 2) or values.size == 0:
        raise InputError(
            f"{label} has shape {values.shape}: it must be (n,) or (n, columns), time on axis 0."
        )
    values = values.reshape(len(values), -1)
    count = values.shape[1]
    names = [stem] if count == 1 else [f"{stem}{number + 1}" for number in range(count)]
    if any(isinstance(name, str) for name in given):
        names = [str(name) for name in given]
    return Signal(values, tuple(names), (len(values),), max(map(_precision, dtypes)), (index,))


def _read(label: str, data: Any, stem: str, experiments: int | None) -> Signal:
    if isinstance(data, Signal):
        return data
    if experiments is None:
        return _read_one(label, data, stem)
    if not isinstance(data, list | tuple) or len(data) != experiments:
        raise InputError(f"y is a list of {experiments} experiments, so {label} must be one too.")
    parts = [_read_one(f"{label}[{number}]", part, stem) for number, part in enumerate(data)]
    for number, part in enumerate(parts):
        if part.names != parts[0].names:
            raise InputError(
                f"{label}[{number}] has the columns {part.names} and {label}[0] has "
                f"{parts[0].names}: give every experiment the same columns, in the same order."
            )
    values = [part.values for part in parts]
    return Signal(
        namespace(values).concatenate(values),
        parts[0].names,
        tuple(len(value) for value in values),
        max(part.precision for part in parts),
        tuple(part.indexes[0] for part in parts),
    )


def _require_aligned(signals: Mapping[str, Signal]) -> None:
    (first_label, first), *others = signals.items()
    for number, length in enumerate(first.lengths):
        where = f" in experiment {number}" * (len(first.lengths) > 1)
        for label, other in others:
            if other.lengths[number] != length:
                remedy = "trim them to the same samples"
                if len(other.names) == length:
                    remedy = f"time is axis 0, so transpose {label} (or use np.column_stack)"
                raise InputError(
                    f"{label} has {other.lengths[number]} rows and {first_label} has "
                    f"{length}{where}: {remedy}."
                )
        indexed = [(label, s.indexes[number]) for label, s in signals.items()]
        indexed = [(label, index) for label, index in indexed if index is not None]
        for label, index in indexed[1:]:
            if not index.equals(indexed[0][1]):
                raise InputError(
                    f"{label} and {indexed[0][0]} have different pandas indexes{where}: align "
                    "them, or pass .to_numpy() to pair the rows by position."
                )


def _require_finite(label: str, signal: Signal, gaps: str) -> None:
    if is_traced(signal.values):
        if gaps == "drop":
            raise InputError('gaps="drop" changes shapes, so build the model outside jit or vmap.')
        return
    bad = np.isinf(signal.values) if gaps == "drop" else ~np.isfinite(signal.values)
    if not bad.any():
        return
    row, column = np.argwhere(bad)[0]
    value, ends = signal.values[row, column], np.cumsum(signal.lengths)
    number = int(np.searchsorted(ends, row, side="right"))
    row -= ends[number] - signal.lengths[number]
    where = f"row {row} (counted from 0)" + f" of experiment {number}" * (len(ends) > 1)
    if signal.names[column] != label:
        where += f", column {signal.names[column]!r}"
    raise InputError(
        f"{label} holds {'NaN' if np.isnan(value) else value} at {where}: correct it, or mark "
        'the gap as NaN and pass gaps="drop" to leave out the rows that it touches.'
    )


def read_output(y: Any) -> Signal:
    """The outputs. Their form says whether the data are one record or a list of experiments."""
    output = _read("y", y, "y", len(y) if _is_experiments(y) else None)
    if len(output.names) > len(output.values):
        raise InputError(f"y has shape {output.values.shape}: time is axis 0, so transpose it.")
    return output


def read_beside(output: Signal, gaps: str, **data: Any) -> list[Signal | None]:
    """Read the other signals of a model, and check all of them together. None stays None."""
    one_of("gaps", gaps, ("error", "drop"))
    signals = {"y": output}
    for label, values in data.items():
        if values is None:
            continue
        several = len(output.lengths) > 1 or (_is_experiments(values) and len(values) == 1)
        signal = _read(label, values, label.lower(), len(output.lengths) if several else None)
        name, count = collections.Counter(signal.names).most_common(1)[0]
        if count > 1:
            raise InputError(f"{label} has {count} columns named {name!r}: rename or drop one.")
        signals[label] = signal
    _require_aligned(signals)
    for label, signal in signals.items():
        _require_finite(label, signal, gaps)
    return [signals.get(label) for label in data]


def required(label: str, signal: Signal | None) -> Signal:
    """Refuse a missing signal."""
    if signal is None:
        raise InputError(f"{label} is None: pass an array of samples.")
    return signal


def for_each_output(
    build: Callable[Concatenate[Any, Any, P], Built],
) -> Callable[Concatenate[Any, Any, P], Built | Any]:
    """Let a model factory take several outputs, and give a tuple of models for them."""

    @functools.wraps(build)
    def build_all(*args: Any, **kwargs: Any) -> Any:
        if len(args) < 2 and "y" not in kwargs:
            return build(*args, **kwargs)
        output = read_output(args[1] if len(args) > 1 else kwargs["y"])
        columns = [output.column(which) for which in range(len(output.names))]
        if len(args) > 1:
            models = [build(args[0], column, *args[2:], **kwargs) for column in columns]
        else:
            models = [build(*args, **{**kwargs, "y": column}) for column in columns]
        return models[0] if len(models) == 1 else tuple(models)

    return build_all


def read_record(label: str, data: Any, names: tuple[str, ...]) -> Array:
    """New samples of the named signals. Columns that carry those names may come in any order."""
    signal = _read_one(label, data, label)
    if len(signal.names) != len(names):
        raise InputError(
            f"{label} has shape {signal.values.shape}, but the model has the inputs {names}: "
            f"give shape (samples, {len(names)})."
        )
    order = in_named_order(label, signal.names, names) if len(names) > 1 else [0]
    return finite_array(label, signal.values)[:, order]
