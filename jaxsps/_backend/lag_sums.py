"""Products of the lags of long signals, on the host, without writing the lags out."""

from collections.abc import Sequence
from typing import Any

import numpy as np

_IN_CACHE = 4096


def lag_sums(
    columns: Sequence[np.ndarray], follows: Sequence[bool], table: np.ndarray
) -> tuple[np.ndarray, Any]:
    """For columns of shape (k, n): their centred Gram matrices, and their products with a table.

    Args:
        follows: whether each column is the one before it, a sample later. Its products then
            differ from that one's only at the two ends.
    """
    first, last = (np.stack([x[:, end] for x in columns], axis=1) for end in (0, -1))
    grams, totals = np.empty((*first.shape, len(columns))), np.empty(first.shape)
    later = np.flatnonzero(follows)
    for j, column in enumerate(columns):
        fresh = [k for k, late in enumerate(follows) if not (late and follows[j])]
        for k in fresh:
            grams[:, j, k] = grams[:, k, j] if k < j else np.vecdot(column, columns[k])
        if follows[j]:
            ends = first[:, j, None] * first[:, later] - last[:, j - 1, None] * last[:, later - 1]
            grams[:, j, later] = grams[:, j - 1, later - 1] + ends
        totals[:, j] = (
            totals[:, j - 1] + first[:, j] - last[:, j - 1] if follows[j] else column.sum(1)
        )
    grams -= totals[:, :, None] * totals[:, None] / len(table)
    blocks = (slice(start, start + _IN_CACHE) for start in range(0, len(table), _IN_CACHE))
    return grams, sum(np.stack([x[:, at] @ table[at] for x in columns], axis=1) for at in blocks)
