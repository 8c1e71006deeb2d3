"""Error codes: numbers that a logger writes in place of a lost sample."""

import numpy as np

_NINES = [99.9, 99.99, 999, 999.25, 999.9, 999.99, 9999.9, 9999.99, 99999.9, 99999.99]
_INTEGER_LIMITS = [32767, 32768, 65535, 3276.7, 3276.8, 6553.5, 2**31 - 1, 2**31, 2**32 - 1]
_EITHER_SIGN = np.array([*_NINES, *(10.0 ** np.arange(4, 11) - 1), 8888, *_INTEGER_LIMITS])
_KNOWN = np.concatenate([_EITHER_SIGN, -_EITHER_SIGN, [-99, -127]])
_OVERFLOW = 1e30  # Instruments report an overflow as 9.9e37, or as the largest float32.
_SMALLEST = 99
_FEWEST_LEVELS = 10


def _is_known(values: np.ndarray) -> np.ndarray:
    stored = np.abs(values[:, None] - _KNOWN) <= 1e-7 * np.abs(_KNOWN)
    return stored.any(axis=1) | (np.abs(values) >= _OVERFLOW)


def _are_apart(codes: np.ndarray, rest: np.ndarray, ranges: float) -> np.ndarray:
    """Whether each code lies this many times the range of the other samples outside it."""
    low, high = np.nanmin(rest), np.nanmax(rest)
    return (high > low) & (np.maximum(low - codes, codes - high) > ranges * (high - low))


def _customary(column: np.ndarray, ends: np.ndarray) -> np.ndarray:
    if not may_hold_customary_codes(*ends) or not _is_known(ends).any():
        return ends[:0]
    levels = np.unique(column[np.isfinite(column)])
    known = _is_known(levels)
    return (
        ends[:0] if known.all() else levels[known][_are_apart(levels[known], levels[~known], 1.5)]
    )


def _repeated(column: np.ndarray, ends: np.ndarray) -> np.ndarray:
    for end in ends:
        same = column == end
        if 1 < np.count_nonzero(same) < len(column) / 4:
            rest = column[~same]
            if _are_apart(end, rest, 20) and len(np.unique(rest)) >= _FEWEST_LEVELS:
                return np.array([end])
    return ends[:0]


def error_codes(column: np.ndarray, is_response: bool) -> np.ndarray:
    """The values in a column that are codes and not samples.

    A code is a customary one, such as −9999, far outside the other samples, which must vary: so a
    pulse of that height is none. A plant's noisy response never repeats one far value exactly, so
    there any such value is a code. Heavy-tailed noise is neither customary nor repeated.
    """
    ends = np.array([np.fmin.reduce(column), np.fmax.reduce(column)])
    found = _customary(column, ends)
    return _repeated(column, ends) if is_response and len(found) == 0 else found


def may_hold_customary_codes(low: float, high: float) -> bool:
    """Whether values in this range need a closer look."""
    return not -_SMALLEST < low <= high < _SMALLEST
