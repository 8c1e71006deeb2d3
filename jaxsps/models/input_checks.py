"""Could an input have been drawn at random, by the law that the user states?"""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from jaxsps._backend.errors import InputError
from jaxsps.models.redraws import Span, find_clock

_LEVEL = 1e-3  # For each test, so that a random input is doubted about once in 300 times.
_SHARED_CLOCK = 8  # A slow clock makes chance correlations larger, so they must be far clearer.
_FEW_CHANGES = 10
_REGISTER_BITS, _MOST_SHUFFLED = 256, 300
_CHANGES_FOR_A_HINT = 30


def _linear_complexity(bits: np.ndarray) -> int:
    """The length of the shortest shift register that makes the bits, by Berlekamp and Massey."""
    taps, earlier, length, seen = 1, 1, 0, 0
    for count, bit in enumerate(bits.tolist()):
        seen, earlier = seen << 1 | bit, earlier << 1
        if (taps & seen).bit_count() % 2:
            taps, before = taps ^ earlier, taps
            if 2 * length <= count:
                length, earlier = count + 1 - length, before
    return length


def _dependence(one: np.ndarray, other: np.ndarray, first_lag: int) -> tuple[float, int]:
    """A p-value for the largest correlation at any lag, and that lag. It suits rare events too."""
    from scipy.fft import irfft, next_fast_len, rfft

    n, (a, b) = len(one), (x - x.mean() for x in (one, other))
    lags, size = np.arange(first_lag, n // 2 + 1), 2 * next_fast_len(n - n // 4 + 1, real=True)
    if not (a.any() and b.any() and len(lags)):
        return 1.0, 0
    spectrum = rfft(a, size)
    sums = np.abs(irfft(spectrum * (spectrum if other is one else rfft(b, size)).conj())[lags])
    # Bernstein's inequality.
    spread = (n - lags) * a.var() * b.var() + np.abs(a).max() * np.abs(b).max() * sums / 3
    scores = sums**2 / (2 * spread)
    return 2 * len(lags) * float(np.exp(-scores.max())), int(lags[np.argmax(scores)])


def _shuffled_memory(values: np.ndarray) -> float:
    """A permutation p-value for the first three autocorrelations, which has power in few ticks."""
    centred = values[:_MOST_SHUFFLED] - values[:_MOST_SHUFFLED].mean()
    shuffled = np.random.default_rng(0).permuted(np.tile(centred, (round(2 / _LEVEL), 1)), axis=1)
    shuffled[0] = centred
    scores = sum(np.vecdot(shuffled[:, k:], shuffled[:, :-k]) ** 2 / k for k in (1, 2, 3))
    return float(np.mean(scores >= np.asarray(scores)[0] * (1 - 1e-9)))


def _geometric(switches: np.ndarray) -> float:
    """A p-value for the runs between switches having a geometric law, by Pearson's test."""
    from scipy.special import chdtrc

    runs, stay = np.diff(np.flatnonzero(switches)), 1 - switches.mean()
    bins = min(len(runs) // 5, 8)
    edges = np.unique(np.round(np.log(np.arange(bins, 0, -1) / max(bins, 1)) / np.log(stay)))
    if len(edges) < 2:
        return 1.0
    expected = -np.diff(stay**edges, append=0) * len(runs)
    found = np.bincount(np.searchsorted(edges, runs) - 1, minlength=len(edges))
    return float(chdtrc(len(edges) - 1, np.sum((found - expected) ** 2 / expected)))


def _faults(signal: np.ndarray, law: str) -> Iterator[str]:
    ticks, changes, chance = map(np.asarray, find_clock(signal))
    switches, count = changes[ticks], int(changes.sum())
    if count < min(_FEW_CHANGES, len(signal) / 10):
        yield f"changes only {count} time{'s' * (count != 1)}, like a step test"
    if chance > 1e-6:
        yield "changes too seldom to show its clock"
    if switches.all() and (law == "switches" or len(np.unique(signal)) == 2):
        yield "switches at every tick, so it is periodic"
    bits = switches[:_REGISTER_BITS]
    if 0.35 < bits.mean() < 0.65 and 2 * (length := _linear_complexity(bits)) + 16 < len(bits):
        yield f"follows a shift register of {length} bits"
    values = 1.0 * switches if law == "switches" else signal[ticks]
    p_value, lag = _dependence(values, values, 1)
    if law == "switches" and _geometric(switches) < min(_LEVEL, p_value):
        yield "holds its levels for times that are not geometric, or repeats itself"
    if p_value < _LEVEL:
        yield f"depends on its own past at lag {lag}, as a periodic or smooth input does"
    if law == "levels" and _shuffled_memory(values) <= _LEVEL:
        yield "depends on its last few values, as a staircase or a smooth input does"
    longest = np.diff(np.flatnonzero(switches), prepend=-1, append=len(switches)).max() - 1
    if (count + 1) * (1 - longest / len(switches)) ** count < _LEVEL:
        yield "stays at one level for too long, as when the log runs on after the experiment"


def doubt(law: str, signals: np.ndarray, spans: Sequence[Span], names: Sequence[str]) -> str:
    """Why signals of shape (inputs, samples) do not fit a law, or "" if they do."""
    for (name, signal), (start, stop) in itertools.product(zip(names, signals), spans):
        part = signal[start:stop]
        if law == "switches" and np.any((part != part.min()) & (part != part.max())):
            raise InputError(
                f'redraw="switches" needs two levels, and {name!r} has {len(np.unique(part))}. '
                'Use the commanded input, with no gaps; or "levels", for independent values.'
            )
        if fault := stop - start > 2 and next(_faults(part, law), ""):
            return f"The input {name!r} {fault}, so it does not look drawn at random."
    for j, k in itertools.permutations(range(len(signals)), 2):
        # Inputs on one clock change together by design, so only their directions are compared.
        if _dependence(np.diff(signals[j]), np.diff(signals[k]), 0)[0] < _LEVEL**_SHARED_CLOCK:
            return f"The inputs {names[j]!r} and {names[k]!r} do not look drawn independently."
    return ""


def doubt_of_draws(inputs: np.ndarray, names: Sequence[str]) -> str:
    """Why the real inputs, which come first, are unlike the user's own draws; or ""."""
    if not np.ptp(inputs[1:], axis=0).any():
        raise InputError("redraw(key) gives the same input for every key: draw it from the key.")
    measures = {
        "mean": inputs.mean(2),
        "spread": inputs.std(2),
        "roughness": np.diff(inputs).std(2),
    }
    for measure, values in measures.items():
        (real, *drawn), slack = values, 1e-9 * np.abs(inputs).max()
        low, high = np.min(drawn, axis=0), np.max(drawn, axis=0)
        # So far beyond the range of the draws, chance is no cause, even with few of them.
        far = np.maximum(low - real, real - high) > (high - low) * (0.25 + 10 / len(drawn)) + slack
        if far.any():
            name = names[int(np.argmax(far))]
            return f"The {measure} of {name!r} is unlike that of any redraw(key)."
    return ""


def fitting_law(signals: np.ndarray, spans: Sequence[Span], names: Sequence[str]) -> str | None:
    """The law that these signals look drawn from, if there is one."""
    two = all(np.all((one == one.min()) | (one == one.max())) for one in signals)
    law = "switches" if two else "levels"
    few = np.count_nonzero(np.diff(signals), axis=1).min() < _CHANGES_FOR_A_HINT
    return None if few or doubt(law, signals, spans, names) else law
