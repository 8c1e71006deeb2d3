"""Read a table from the variables of a MATLAB or NumPy file."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxsps._backend.errors import InputError
from jaxsps.data.stamps import holds_dates
from jaxsps.data.table import Table

OCTAVE_TEXT = "This is Octave's text format, which is not read: save it again with -v7."
_MATLAB_OBJECT = (
    "MATLAB tables, timetables, timeseries and iddata objects are not read: save their signals as "
    "plain arrays, or use writetable to make a .csv file."
)


def _columns(name: str, value: Any) -> dict[str, np.ndarray]:
    """A vector is a column, and so is each column of a matrix, as `name:1`, `name:2`, …"""
    if hasattr(value, "nnz"):
        # It keeps its column numbers, and its cells say why they cannot be used.
        value = np.broadcast_to(
            np.array("a sparse matrix (save it with full)", object), value.shape
        )
    elif value.dtype.names:
        rows = np.squeeze(value)
        return {field: rows[field] for field in value.dtype.names if rows.ndim}
    elif value.dtype.kind not in "biufcmM" and not (value.ndim == 1 and holds_dates(value)):
        return {}
    array = np.squeeze(value)
    if array.ndim != 2:
        return {name: array} if array.ndim == 1 and len(array) else {}
    table = array if len(array) < array.shape[1] else array.T
    return {f"{name}:{j + 1}": row for j, row in enumerate(table)}


def _table(variables: Iterable[tuple[str, Any]], breaks: Iterable[int] = ()) -> Table:
    # Dates in text come last, so that the numbers of the other columns count only signals.
    variables = sorted(variables, key=lambda one: one[1].dtype.kind in "OU")
    columns = {name: column for one in variables for name, column in _columns(*one).items()}
    if not columns:
        raise InputError("The file holds no real vector or matrix: save the signals as such.")
    longest = max(map(len, columns.values()))
    return Table(list(columns.values()), [list(columns)], np.arange(longest) + 1, (), list(breaks))


def _variables(struct: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The arrays in nested structs, as `outer.inner`. A Simulink signal goes by its label."""
    for name, value in struct.items():
        if isinstance(value, dict) and isinstance(label := value.get("label"), str) and label:
            yield from _variables({label: value.get("values")})
        elif isinstance(value, dict):
            yield from _variables(value, f"{prefix}{name}.")
        elif isinstance(value, list):
            yield from _variables({f"{name}({k + 1})": one for k, one in enumerate(value)}, prefix)
        elif hasattr(value, "dtype") and not name.startswith("__"):
            yield prefix + name, value


def _cell_lengths(value: Any) -> tuple[int, ...] | None:
    """The length of each entry, for a cell array of signals."""
    cells = value.ravel() if isinstance(value, np.ndarray) and value.dtype == object else ()
    if len(cells) and all(isinstance(cell, np.ndarray) and cell.ndim for cell in cells):
        return tuple(map(len, cells))
    return None


def read_matlab(path: Path) -> Table:
    """Cell arrays that are all split alike are experiments. Other cells are `name{1}`, …"""
    from scipy.io import loadmat
    from scipy.io.matlab import MatlabObject, MatlabOpaque

    with path.open("rb") as file:
        start = file.read(128)
    if start.startswith(b"# "):
        raise InputError(OCTAVE_TEXT)
    if start.strip() and not start.translate(None, b"0123456789eE+-. \t\r\n"):
        raise InputError("This is text, as from save -ascii: give it the suffix .txt.")
    try:
        found = dict(_variables(loadmat(path, simplify_cells=True, spmatrix=False)))
    except NotImplementedError:
        raise InputError("MATLAB 7.3 files are not read: save it again with -v7.") from None
    objects = [value for value in found.values() if isinstance(value, MatlabOpaque | MatlabObject)]
    plain = {k: v for k, v in found.items() if not v.dtype.names and np.prod(v.shape) > 1}
    if objects and not plain:
        raise InputError(_MATLAB_OBJECT)
    splits = {_cell_lengths(value) for value in plain.values() if value.dtype.kind != "U"}
    if len(plain) > 1 and len(splits) == 1 and (lengths := splits.pop()):
        cells = ((k, np.concatenate(v.ravel())) for k, v in plain.items() if v.dtype == object)
        return _table(cells, np.cumsum(lengths)[:-1])
    variables: list[tuple[str, Any]] = []
    for name, value in plain.items():
        entries = enumerate(value.ravel(), 1) if _cell_lengths(value) else None
        variables += [(f"{name}{{{k}}}", one) for k, one in entries] if entries else [(name, value)]
    return _table(variables)


def read_numpy(path: Path) -> Table:
    """The arrays of an `.npz` or `.npy` file. A pickle is never loaded."""
    try:
        loaded = np.load(path, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return _table([("data", loaded)])
        with loaded:
            if {"indptr", "format"} <= set(loaded) or {"col", "format"} <= set(loaded):
                raise InputError("The file holds a sparse matrix: save it with .toarray().")
            return _table(loaded.items())
    except ValueError as error:
        if "pickle" not in str(error):
            raise
        raise InputError(
            "The file holds pickled objects, which can run code and are never loaded: save plain "
            "numeric arrays with numpy.savez."
        ) from None
