"""A coarse sensor: its rounding is not symmetric noise, unless the noise is as wide as a step."""

import numpy as np

_FEWEST_NEIGHBOURS = 4
_ROUND_STEPS = np.sort(
    np.append(np.outer([1, 2, 2.5, 5], 10.0 ** np.arange(-9, 4)), 0.5 ** np.arange(3, 12))
)


def _step(outputs: np.ndarray) -> float:
    """The spacing of the values that the output can take, or 0 if it shows none."""
    levels = np.unique(outputs)
    if len(levels) < 2:
        return 0.0
    gaps = np.diff(levels)
    near = gaps[gaps < 4.5 * gaps.min()] / np.mean(gaps[gaps < 1.3 * gaps.min()])
    neighbours = np.count_nonzero(near < 1.5)
    if neighbours >= _FEWEST_NEIGHBOURS and np.all(np.abs(near - np.round(near)) < 0.2):
        return float(np.mean(gaps[gaps < 1.3 * gaps.min()]))
    # With too few levels to show the spacing, it is the roundest number that divides them all.
    multiples = levels[:: -(-len(levels) // 200), None] / _ROUND_STEPS
    divides = np.all(
        (np.abs(multiples - np.round(multiples)) < 1e-6) & (np.abs(multiples) < 1e8), axis=0
    )
    return float(np.max(_ROUND_STEPS[divides & (1.5 * np.ptp(levels) > _ROUND_STEPS)], initial=0))


def coarse_step(outputs: np.ndarray, residuals: np.ndarray) -> float:
    """The sensor's step, if the noise before rounding is below half of it; otherwise 0."""
    step = _step(outputs[np.isfinite(outputs)])
    return step if np.mean(residuals**2) < step**2 / 4 + step**2 / 12 else 0.0
