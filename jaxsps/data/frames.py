"""Frames and series of any library, as cells with names and an index."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np


class Frame(NamedTuple):
    """The cells of a series, shape (n,), or of a frame, with its labels.

    Attributes:
        index: a pandas index, or None if the library has none.
        dtypes: the type that each column came in.
    """

    cells: np.ndarray
    names: Sequence[Any]
    index: Any
    dtypes: Sequence[Any]


def _from_pandas(data: Any) -> Frame:
    if data.ndim == 2 and data.shape[1] > 1:
        clocks = np.flatnonzero([dtype.kind in "mM" for dtype in data.dtypes])
        if len(clocks) == 1:
            data = data.set_index(data.columns[clocks[0]], append=True)
    names, dtypes = (data.columns, data.dtypes) if data.ndim == 2 else ([data.name], [data.dtype])
    if all(dtype.kind in "biuf" for dtype in dtypes):
        cells = data.to_numpy(float, na_value=np.nan)
    else:
        cells = data.to_numpy(None if any(dtype.kind in "cmM" for dtype in dtypes) else object)
    return Frame(cells, list(names), data.index, list(dtypes))


def _from_columns(columns: Any) -> Frame:
    """A table with no labels for its rows."""
    import pandas as pd

    frame = _from_pandas(pd.DataFrame(columns))
    return frame._replace(index=frame.index.droplevel(0) if frame.index.nlevels > 1 else None)


def _from_narwhals(data: Any) -> Frame | None:
    import narwhals as nw

    wrapped = nw.from_native(data, allow_series=True, pass_through=True)
    if isinstance(wrapped, nw.Series):
        cells = wrapped.to_numpy()
        return Frame(cells, [wrapped.name or None], None, [cells.dtype])
    if isinstance(wrapped, nw.LazyFrame):
        wrapped = wrapped.collect()
    if not isinstance(wrapped, nw.DataFrame):
        return None
    return _from_columns({column.name: column.to_numpy() for column in wrapped.iter_columns()})


def as_frame(data: Any) -> Frame | None:
    """A pandas, xarray, polars or Arrow object, or a structured array. None for anything else.

    A frame's one column of dates becomes the last level of its index.
    """
    if isinstance(data, np.ndarray) and data.dtype.names:
        return _from_columns(data)
    if data is None or isinstance(data, np.ndarray | jax.Array | list | tuple | int | float):
        return None
    if hasattr(data, "coords") and getattr(data, "ndim", 0) in (1, 2):
        frame = _from_pandas(data.to_pandas())
        frame = frame._replace(names=[data.name]) if data.ndim == 1 else frame
        return frame if data.dims[0] in data.coords else frame._replace(index=None)
    return _from_pandas(data) if hasattr(data, "iloc") else _from_narwhals(data)
