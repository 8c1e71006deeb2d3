"""Records padded with zeros to a few lengths, so that a new length compiles nothing."""

import math
import weakref
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxsps._backend.devices import is_on_accelerator
from jaxsps._backend.precision import is_eager

_SMALLEST_SHARED = 2**14
_WITH_SPARE_ROWS: weakref.WeakValueDictionary[tuple, np.ndarray] = weakref.WeakValueDictionary()


def padded_size(n: int, tight: bool = False) -> int:
    """The length that kernels see for n rows. Under the caller's own `jit` it is n.

    There are eight lengths to an octave. Short records have fewer, unless the fit must be `tight`
    because every candidate pays for every row.
    """
    octave = 1 << max(n - 1, 32).bit_length()
    step = max(octave // 16, 1 if tight else min(octave, 512))
    return -(-n // step) * step if is_eager() else n


def empty_table(shape: tuple[int, ...]) -> np.ndarray:
    """A float64 array that a kernel on the CPU can read, padded, without any copy."""
    if math.prod(shape) < _SMALLEST_SHARED:
        return np.empty(shape)
    padded = (padded_size(shape[0]), *shape[1:])
    memory = np.empty(math.prod(padded) + 7)
    start = -memory.ctypes.data % 64 // 8
    table = memory[start : start + math.prod(padded)].reshape(padded)
    table[shape[0] :] = 0
    _WITH_SPARE_ROWS[table.ctypes.data, shape, len(table)] = memory
    return table[: shape[0]]


def _has_spare_rows(rows: np.ndarray, size: int) -> bool:
    if rows.size < _SMALLEST_SHARED or not rows.flags.c_contiguous:
        return False
    room = padded_size(len(rows))
    return size <= room and (rows.ctypes.data, rows.shape, room) in _WITH_SPARE_ROWS


def pad_rows(rows: Any, size: int) -> Any:
    """An array with rows of zeros added, up to `size`. None stays None."""
    if rows is None or len(rows) == size:
        return rows
    if is_on_accelerator(rows):
        return jnp.pad(rows, [(0, size - len(rows))] + [(0, 0)] * (rows.ndim - 1))
    rows = np.asarray(rows)
    shape = (size, *rows.shape[1:])
    if _has_spare_rows(rows, size):
        return np.lib.stride_tricks.as_strided(rows, shape)
    padded = np.zeros(shape, rows.dtype)
    padded[: len(rows)] = rows
    return padded
