"""The cosine domain, where stationary or drifting noise has nearly independent coefficients."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

_FIRST_BAND = 16
_SECOND_KNOT = 12
_KNOT_SPACING = 0.9  # In log frequency: a little over an octave.
_BINS_A_UNIT = 50
_BEND_PENALTY = 2.0


@dataclasses.dataclass(frozen=True)
class CosineBasis:
    """The orthonormal DCT-II of each experiment, with all coefficients in order of frequency."""

    lengths: tuple[int, ...]

    @functools.cached_property
    def _unsorted(self) -> np.ndarray:
        return np.concatenate([np.arange(n) * max(self.lengths) / n for n in self.lengths])

    @functools.cached_property
    def _order(self) -> Any:
        return np.argsort(self._unsorted, kind="stable") if len(self.lengths) > 1 else slice(None)

    @property
    def frequencies(self) -> np.ndarray:
        """Each coefficient's frequency, in half cycles over the longest experiment."""
        return self._unsorted[self._order]

    def _each(self, transform: Callable[..., Any], columns: Any) -> np.ndarray:
        parts = np.split(columns, np.cumsum(self.lengths)[:-1])
        done = [
            transform(part, norm="ortho", axis=0, workers=-1 if part.size > 1e5 else 1)
            for part in parts
        ]
        return done[0] if len(done) == 1 else np.concatenate(done)

    def coefficients(self, columns: Any) -> np.ndarray:
        """The coefficients of columns."""
        from scipy.fft import dct

        return self._each(dct, columns)[self._order]

    def in_time(self, coefficients: np.ndarray) -> np.ndarray:
        """The inverse of `coefficients`."""
        from scipy.fft import idct

        unsorted = np.empty_like(coefficients)
        unsorted[self._order] = coefficients
        return self._each(idct, unsorted)


def smooth_spectrum(frequencies: np.ndarray, power: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The spectrum at each frequency, by Whittle's likelihood with each power counting `counts`.

    Its logarithm is piecewise linear in log frequency. A constant's power says nothing about the
    noise, and it takes the spectrum of the lowest frequency.
    """
    x, moving = np.log(np.maximum(frequencies, 1)), frequencies > 0
    bins = np.round(_BINS_A_UNIT * x[moving]).astype(int)
    power, counts = (np.bincount(bins, part[moving]) for part in (power, counts))
    second, last = np.log(_SECOND_KNOT), max(x[-1], 1)
    pieces = max(round((last - second) / _KNOT_SPACING), 1)
    knots = np.append(0, np.linspace(second, last, pieces + 1) if last > second + 0.3 else last)
    hats = np.stack(
        [np.interp(np.arange(len(power)) / _BINS_A_UNIT, knots, row) for row in np.eye(len(knots))],
        1,
    )
    bends = np.diff(np.diff(np.eye(len(knots)), axis=0) / np.diff(knots)[:, None], axis=0)
    penalty = _BEND_PENALTY * bends.T @ bends + 1e-9 * np.eye(len(knots))
    level, heights = power.sum() / max(counts.sum(), 1e-9), np.zeros(len(knots))
    for _ in range(60):
        ratio = power / level * np.exp(-hats @ heights)
        curvature = hats.T * np.maximum(ratio, counts / 2) @ hats + penalty
        step = np.linalg.solve(curvature, hats.T @ (ratio - counts) - penalty @ heights)
        heights = np.maximum(heights + step.clip(-2, 2), -40)
        if np.abs(step).max() < 1e-3:
            break
    # The lowest frequencies are few, and a dip among them is far more often chance than real.
    heights[0] = max(heights[:2])
    return level * np.exp(np.interp(x, knots, heights))


def rotated(table: np.ndarray) -> np.ndarray:
    """Rows mixed within bands of 16, 16, 32, 64, … by random signs and an inverse DCT.

    A step has all its information in a few low coefficients, which half of the rows could miss.
    """
    from scipy.fft import idct

    signs = np.random.default_rng(0).choice([-1.0, 1.0], (len(table), 1))
    edges = _FIRST_BAND << np.arange(40)
    bands = np.split(signs * table, edges[edges <= len(table) - _FIRST_BAND])
    return np.concatenate([idct(band, norm="ortho", axis=0) for band in bands])
