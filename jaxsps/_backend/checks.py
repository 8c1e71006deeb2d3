"""Checks of arguments. Each error names the cause and the remedy."""

import numbers
from collections.abc import Collection
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxsps._backend.devices import is_on_accelerator
from jaxsps._backend.errors import InputError
from jaxsps._backend.precision import is_traced
from jaxsps._backend.types import Array


def whole_number(name: str, value: Any, least: int = 0) -> int:
    """The value as an int, if it is a whole number of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise InputError(f"{name} must be an integer of at least {least}, not {value!r}.")
    return int(value)


def probability(name: str, value: Any) -> float:
    """The value as a float, if it lies strictly between 0 and 1."""
    if not isinstance(value, numbers.Real) or not 0 < float(value) < 1:
        raise InputError(f"{name} must lie between 0 and 1, such as 0.95, not {value!r}.")
    return float(value)


def positive_number(name: str, value: Any) -> float:
    """The value as a float, if it is positive and finite."""
    if not isinstance(value, numbers.Real) or not 0 < float(value) < np.inf:
        raise InputError(f"{name} must be a positive number, not {value!r}.")
    return float(value)


def one_of(name: str, value: Any, choices: Collection[str]) -> None:
    """Refuse a value that is not among the choices."""
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def real_array(name: str, values: Any, stay: bool = False) -> Array:
    """The values in float64. Text, dates and complex numbers are refused; a masked cell is NaN.

    Args:
        stay: leave a large array on its accelerator.
    """
    array: Array
    if is_traced(values) or (stay and is_on_accelerator(values)):
        array = jnp.asarray(values)
    else:
        try:
            array = np.asarray(values)
        except ValueError:
            raise InputError(f"{name} has rows of unequal length: make them equal.") from None
    if array.dtype.kind in "cmM":
        raise InputError(f"{name} must hold real numbers, not {array.dtype}: convert it first.")
    if array.dtype.kind in "OUS":
        for index, cell in np.ndenumerate(array):
            if cell is not None and not isinstance(cell, numbers.Number | np.bool_):
                where = f" at row {index[0]}" if index else ""
                raise InputError(f"{name} holds {str(cell)!r}{where}: it must hold numbers only.")
    if np.ma.isMaskedArray(values):
        return np.ma.filled(values.astype(np.float64), np.nan)
    return array.astype(np.float64, copy=False)


def finite_array(name: str, values: Any) -> Array:
    """As `real_array`, and a NaN or an infinity is refused too."""
    array = real_array(name, values)
    if not is_traced(array) and not np.isfinite(np.asarray(array)).all():
        index = np.argwhere(~np.isfinite(np.atleast_1d(array)))[0]
        value = np.atleast_1d(array)[tuple(index)]
        raise InputError(f"{name} holds {value} at row {index[0]}: it must be finite.")
    return array


def vectors(name: str, array: Array, size: int) -> Array:
    """Refuse an array whose last axis is not as long as θ."""
    if array.ndim == 0 or array.shape[-1] != size:
        hint = "transpose it" if array.ndim == 2 and array.shape[0] == size else "reshape it"
        raise InputError(
            f"{name} has shape {array.shape}, but its last axis must hold the {size} "
            f"parameter{'s' * (size > 1)}: {hint} to (..., {size})."
        )
    return array
