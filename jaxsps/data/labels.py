"""Labelled values, put in the order of the names that a model has."""

from collections.abc import Sequence
from typing import Any

from jaxsps._backend.checks import finite_array, vectors
from jaxsps._backend.errors import InputError
from jaxsps._backend.types import Array
from jaxsps.data.frames import as_frame


def in_named_order(name: str, labels: Sequence[Any], names: Sequence[str]) -> list[int]:
    """Where each of `names` is among the labels. Labels that share none of them go by position."""
    given = list(map(str, labels))
    if sorted(given) == sorted(names) and len(set(names)) == len(names):
        return [given.index(one) for one in names]
    if given != list(names) and set(map(str.casefold, given)) & set(map(str.casefold, names)):
        raise InputError(f"{name} has the labels {tuple(given)}: they must be {tuple(names)}.")
    return list(range(len(given)))


def by_name(name: str, values: Any, names: Sequence[str]) -> Any:
    """Labelled values with their last axis in the order of the parameters. Others as they are."""
    frame = as_frame(values)
    if frame is None:
        return values
    labels = frame.names if frame.cells.ndim == 2 else frame.index
    return frame.cells if labels is None else frame.cells[..., in_named_order(name, labels, names)]


def parameter_vectors(name: str, values: Any, names: Sequence[str]) -> Array:
    """Finite vectors of shape (…, d), in the order of the parameters."""
    return vectors(name, finite_array(name, by_name(name, values, names)), len(names))
