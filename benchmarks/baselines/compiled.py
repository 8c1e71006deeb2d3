"""Threaded Numba kernels written for d = 2."""

import numba
import numpy as np

_BLOCK = 1024


@numba.njit(fastmath=True, inline="always")
def _count(table, first, second, counts):
    counts[:] = 1
    for i in range(len(table)):
        xx, xy, yy, x, y, one = table[i]
        for k in range(_BLOCK):
            a, b = first[k], second[k]
            counts[k] += (xx * a + xy * b + x) * a + (yy * b + y) * b + one > 0


@numba.njit(parallel=True, fastmath=True)
def scattered_ranks(table, factor, estimate, thetas):
    """The ranks of a multiple of 1024 candidates."""
    ranks = np.empty(len(thetas), np.int8)
    for block in numba.prange(len(thetas) // _BLOCK):
        first, second, counts = np.empty(_BLOCK), np.empty(_BLOCK), np.empty(_BLOCK, np.int64)
        for k in range(_BLOCK):
            a, b = (
                thetas[block * _BLOCK + k, 0] - estimate[0],
                thetas[block * _BLOCK + k, 1] - estimate[1],
            )
            first[k], second[k] = factor[0, 0] * a + factor[0, 1] * b, factor[1, 1] * b
        _count(table, first, second, counts)
        ranks[block * _BLOCK : (block + 1) * _BLOCK] = counts
    return ranks


@numba.njit(parallel=True, fastmath=True)
def grid_ranks(table, factor, estimate, rows, columns):
    """The ranks on a grid whose second axis is a multiple of 1024 long."""
    ranks = np.empty((len(rows), len(columns)), np.int8)
    for row in numba.prange(len(rows)):
        counts = np.empty(_BLOCK, np.int64)
        for start in range(0, len(columns), _BLOCK):
            b = columns[start : start + _BLOCK] - estimate[1]
            _count(
                table,
                factor[0, 0] * (rows[row] - estimate[0]) + factor[0, 1] * b,
                factor[1, 1] * b,
                counts,
            )
            ranks[row, start : start + _BLOCK] = counts
    return ranks
