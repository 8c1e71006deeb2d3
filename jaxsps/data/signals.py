"""Users' arrays, lists, frames and experiments, read into named float64 columns."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence, Sized
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxsps._backend.checks import real_array
from jaxsps._backend.errors import InputError
from jaxsps._backend.precision import namespace
from jaxsps._backend.types import Array
from jaxsps.data.cells import CellError, parse_column
from jaxsps.data.clock import Timebase
from jaxsps.data.frames import as_frame


@dataclasses.dataclass(frozen=True)
class Signal:
    """Columns of samples, with the experiments one after another.

    Attributes:
        precision: the rounding unit of the dtype that the data came in.
        indexes: the pandas index of each experiment, or None.
        text: the row, the column and the words of the first cell of text, which reads as NaN.
        timebase: the sample time, once the record has been checked.
    """

    values: Array
    names: tuple[str, ...]
    lengths: tuple[int, ...]
    precision: float
    indexes: tuple[Any, ...]
    text: tuple[int, int, str] | None = None
    timebase: Timebase | None = None

    def columns(self, which: list[int]) -> "Signal":
        """Some columns alone."""
        if len(which) == len(self.names):
            return self
        names = tuple(self.names[j] for j in which)
        return dataclasses.replace(self, values=self.values[:, which], names=names)


def is_experiments(data: Any) -> bool:
    """Whether this is a list of records rather than a list of rows."""
    if not isinstance(data, list | tuple) or not data:
        return False
    first = data[0]
    if isinstance(first, list | tuple):
        # Nested lists are rows of a table, unless they are ragged or longer than they are many.
        lengths = {len(part) for part in data if isinstance(part, Sized)}
        return len(first) > 1 and (len(lengths) > 1 or len(data) < len(first))
    if isinstance(first, Mapping):
        return True
    sized = (
        isinstance(first, Sized) and not isinstance(first, str) and getattr(first, "ndim", 1) > 0
    )
    return sized and len(first) > 1


def _precision(dtype: Any) -> float:
    dtype = getattr(dtype, "numpy_dtype", dtype)
    floating = isinstance(dtype, np.dtype) and jnp.issubdtype(dtype, jnp.floating)
    return float(jnp.finfo(dtype).eps) if floating else 0.0


def _same_rows(one: Any, other: Any) -> bool:
    """Whether indexes are equal, or one is the row labels or the times of the other."""
    plain, full = sorted((one, other), key=lambda index: index.nlevels)
    if plain.nlevels == full.nlevels:
        return plain.equals(full)
    return plain.equals(full.droplevel(-1)) or plain.equals(full.get_level_values(-1))


def require_aligned(signals: Mapping[str, Signal]) -> None:
    """Refuse signals whose experiments differ in their lengths or their indexes."""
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
        for (earlier, one), (label, index) in itertools.combinations(indexed, 2):
            if not _same_rows(one, index):
                raise InputError(
                    f"{label} and {earlier} have different indexes or times{where}: align "
                    "them, or pass .to_numpy() to pair the rows by position."
                )


def shared_index(signals: Sequence[Signal], experiment: int) -> Any:
    """The index that aligned signals have in an experiment, or None: the one that says most."""
    found = [one.indexes[experiment] for one in signals if one.indexes[experiment] is not None]
    return min(found, key=lambda index: (-index.nlevels, index.name is None), default=None)


def _read_mapping(label: str, data: Mapping[Any, Any], stem: str) -> Signal:
    clocks = [name for name in data if getattr(getattr(data[name], "dtype", 0), "kind", "") == "M"]
    if len(clocks) == 1 < len(data):
        import pandas as pd

        rest = _read_mapping(label, {k: data[k] for k in data if k != clocks[0]}, stem)
        if rest.lengths == (len(data[clocks[0]]),):
            return dataclasses.replace(rest, indexes=(pd.Index(data[clocks[0]]),))
    parts = {f"{label}[{k!r}]": _read_one(f"{label}[{k!r}]", data[k], stem) for k in data}
    if not parts or any(len(part.names) != 1 for part in parts.values()):
        raise InputError(f"{label} must map each name to one signal of shape (n,).")
    require_aligned(parts)
    signals = list(parts.values())
    columns = [part.values for part in signals]
    return Signal(
        namespace(columns).concatenate(columns, axis=1),
        tuple(map(str, data)),
        signals[0].lengths,
        max(part.precision for part in signals),
        (shared_index(signals, 0),),
        next(((s.text[0], j, s.text[2]) for j, s in enumerate(signals) if s.text), None),
    )


def _parse_cells(label: str, cells: np.ndarray) -> tuple[np.ndarray, tuple[int, int, str] | None]:
    """The numbers in cells of any type, and the first cell of text."""
    table = cells.astype(object).reshape(len(cells), -1)
    values, text = np.empty(table.shape), None
    for j, column in enumerate(table.T):
        try:
            values[:, j], rows = parse_column(column)
            if rows and np.isnan(values[:, j]).all():
                raise CellError("it must hold real numbers", rows[0])
        except CellError as error:
            cell = str(column[error.row])
            raise InputError(f"{label} holds {cell!r} at row {error.row}: {error}.") from None
        text = text or ((rows[0], j, str(column[rows[0]])) if rows else None)
    return values, text


def _read_one(label: str, data: Any, stem: str) -> Signal:
    if isinstance(data, Mapping):
        return _read_mapping(label, data, stem)
    given: Sequence[Any] = ()
    index = text = None
    if (frame := as_frame(data)) is not None:
        data, given, index, dtypes = frame
    elif isinstance(data, list | tuple) and data:
        dtypes = [getattr(data[0], "dtype", None)]
        if any(isinstance(cell, str) for cell in data):
            data = np.array(data, object)
    else:
        dtypes = [getattr(data, "dtype", None)]
    if isinstance(data, np.ndarray) and data.dtype.kind in "OUT" and data.ndim and data.size:
        data, text = _parse_cells(label, data)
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
    precision = max(map(_precision, dtypes))
    return Signal(values, tuple(names), (len(values),), precision, (index,), text)


def read_signal(label: str, data: Any, experiments: int | None = None) -> Signal:
    """One record, or a list of this many, whose columns are matched by name."""
    if isinstance(data, Signal):
        return data
    if experiments is None:
        return _read_one(label, data, label.lower())
    if not isinstance(data, list | tuple) or len(data) != experiments:
        raise InputError(f"y is a list of {experiments} experiments, so {label} must be one too.")
    parts = [_read_one(f"{label}[{k}]", part, label.lower()) for k, part in enumerate(data)]
    names, values, text = parts[0].names, list[Array](), None
    for number, part in enumerate(parts):
        if sorted(part.names) != sorted(names):
            raise InputError(
                f"{label}[{number}] has the columns {part.names} and {label}[0] has {names}: give "
                "every experiment the same columns."
            )
        if part.text and not text:
            row, column, words = part.text
            text = row + sum(map(len, values)), names.index(part.names[column]), words
        order = slice(None) if part.names == names else [part.names.index(one) for one in names]
        values.append(part.values[:, order])
    return Signal(
        namespace(values).concatenate(values),
        names,
        tuple(map(len, values)),
        max(part.precision for part in parts),
        tuple(part.indexes[0] for part in parts),
        text,
    )
