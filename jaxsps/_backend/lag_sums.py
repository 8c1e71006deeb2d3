"""Products of the lags of long signals, on the host, without writing the lags out."""

from collections.abc import Sequence
from typing import Any

import numpy as np

_IN_CACHE = 4096


def _product(column: np.ndarray, table: np.ndarray) -> Any:
    """column @ table, a few rows at a time."""
    blocks = (slice(start, start + _IN_CACHE) for start in range(0, len(table), _IN_CACHE))
    return sum(column[:, at] @ table[at] for at in blocks)


def lag_sums(
    columns: Sequence[np.ndarray], follows: Sequence[bool], table: np.ndarray, alike: int
) -> tuple[np.ndarray, np.ndarray]:
    """For columns of shape (k, n): their centred Gram matrices, and their products with a table.

    Args:
        follows: whether each column is the one before it, a sample later. Its products then
            differ from that one's only at the two ends.
        alike: this many first columns of the table follow in the same way, but for a constant.
    """
    first, last = (np.stack([x[:, end] for x in columns], axis=1) for end in (0, -1))
    grams, totals = np.empty((*first.shape, len(columns))), np.empty(first.shape)
    later, sums = np.flatnonzero(follows), np.empty((*first.shape, table.shape[1]))
    lagged = later[later < alike]
    rest = np.delete(np.arange(table.shape[1]), lagged)
    narrow = table.T[rest]
    for j, column in enumerate(columns):
        for k in (k for k, late in enumerate(follows) if not (late and follows[j])):
            grams[:, j, k] = grams[:, k, j] if k < j else np.vecdot(column, columns[k])
        if not follows[j]:
            totals[:, j], sums[:, j] = column.sum(1), _product(column, table)
            continue
        gained, lost = first[:, j, None], last[:, j - 1, None]
        totals[:, j] = totals[:, j - 1] + (gained - lost)[:, 0]
        ends = gained * first[:, later] - lost * last[:, later - 1]
        grams[:, j, later] = grams[:, j - 1, later - 1] + ends
        ends = gained * table[0, lagged] - lost * table[-1, lagged - 1]
        shift = (totals[:, j, None] - gained) * (table[1, lagged] - table[0, lagged - 1])
        sums[:, j, lagged] = sums[:, j - 1, lagged - 1] + ends + shift
        sums[:, j, rest] = np.vecdot(column[:, None], narrow)
    return grams - totals[:, :, None] * totals[:, None] / len(table), sums
