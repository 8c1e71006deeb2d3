"""Fresh inputs from the law that the real one was drawn from."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float

from jaxsps._backend.checks import finite_array
from jaxsps._backend.errors import InputError
from jaxsps._backend.kernels import kernel
from jaxsps._backend.padding import pad_rows, padded_size
from jaxsps._backend.precision import is_traced, namespace, on_host_if_eager
from jaxsps._backend.pytree import pytree, static
from jaxsps._backend.types import Array, Series
from jaxsps.perturbations import Randomness, random_key

Law: TypeAlias = str | Callable[[Array], Any]
Span: TypeAlias = tuple[int, int]

LAWS = ("switches", "levels")
_REDRAW_STREAM = 0xE000_0000
_LAST_KEY = np.uint64(2**64 - 1)
_CLOCK_BY_CHANCE = 1e-3


class Clock(NamedTuple):
    """The samples at which a signal may change.

    Attributes:
        chance: the probability that a signal with no clock shows a period this long.
    """

    ticks: Bool[Array, " n"]
    changes: Bool[Array, " n"]
    chance: Any


def find_clock(signal: Series) -> Clock:
    """The longest period on whose ticks all the changes fall, unless chance could explain it."""
    xp, times = namespace(signal), np.arange(len(signal))
    changes = xp.append(False, signal[1:] != signal[:-1])
    first = xp.argmax(changes)
    if xp is np:
        period = np.gcd.reduce(np.flatnonzero(changes) - first)
    else:
        period = jax.lax.associative_scan(jnp.gcd, jnp.where(changes, times - first, 0))[-1]
    chance = xp.where(period > 1, xp.maximum(period, 1.0) ** (1.0 - xp.sum(changes)), 0.0)
    period = xp.where((period > 1) & (chance < _CLOCK_BY_CHANCE), period, 1)
    return Clock(((times - first) % period == 0) & (times > 0), changes, chance)


@kernel()
def _sort_keys(randomness: Randomness, streams: Array, free: Array) -> Array:
    """For each stream, a random key at each free tick, and the greatest key elsewhere.

    They come from SplitMix64, which never repeats a key and is far cheaper than JAX's own hash.
    That hash seeds each stream.
    """
    seeds = randomness.words(_REDRAW_STREAM + streams[:, None], jnp.zeros(1, int))
    keys = seeds + jnp.arange(len(free), dtype=jnp.uint64) * np.uint64(0x9E37_79B9_7F4A_7C15)
    keys = (keys ^ keys >> 30) * np.uint64(0xBF58_476D_1CE4_E5B9)
    keys = (keys ^ keys >> 27) * np.uint64(0x94D0_49BB_1331_11EB)
    return jnp.where(free, keys ^ keys >> 31, _LAST_KEY)


def _permuted_switches(signal: Series, free: Array, keys: Array) -> Array:
    """The switches on the free ticks move to those with the least keys."""
    xp = namespace(signal, keys)
    high = signal > (xp.min(signal) + xp.max(signal)) / 2
    changes = xp.append(high[0], high[1:] != high[:-1])
    count = xp.sum(changes & free)
    if xp is np:
        limits: Array = np.array([np.partition(row, count)[count] for row in keys])
    else:
        limits = jnp.sort(keys, axis=1)[:, count]
    moved = ((keys < limits[:, None]) | (changes & ~free)).view(np.uint8)
    odd: Any = np.bitwise_xor.accumulate(moved, 1) if xp is np else jnp.cumsum(moved, 1) % 2
    levels = odd.astype(float)
    levels *= xp.ptp(signal)
    levels += xp.min(signal)
    return levels


def _permuted_levels(signal: Series, free: Array, keys: Array) -> Array:
    """Each free tick takes another's value, and holds it until the next."""
    xp = namespace(signal, keys)
    number = xp.cumsum(free) - 1
    return signal[xp.where(number < 0, np.arange(len(signal)), xp.argsort(keys)[:, number])]


@pytree
class Redraws(Randomness):
    """The m inputs of a test, made as they are needed. Number 0 is the real one.

    Attributes:
        free: the ticks at which each signal is redrawn, within each experiment of `spans`.
        drawn: the inputs from the user's own function, or None.
    """

    signals: Float[Array, "inputs samples"]
    free: Bool[Array, "inputs samples"] | None
    drawn: Float[Array, "_ inputs samples"] | None
    law: str = static()
    spans: tuple[Span, ...] = static()

    def ties(self) -> Randomness:
        """The order of ties alone, which is all that a kernel needs."""
        return Randomness(self.seed, None, self.count, self.m, 0)

    def inputs(self, which: Array) -> Float[Array, "k inputs samples"]:
        """The numbered inputs. Number m is a spare one, which is not ranked."""
        xp, (count, samples) = namespace(self, which), self.signals.shape
        if self.drawn is not None:
            return xp.asarray(self.drawn)[which]
        assert self.free is not None
        redraw = _permuted_switches if self.law == "switches" else _permuted_levels
        each = []
        for j, (signal, free) in enumerate(zip(xp.asarray(self.signals), self.free)):
            padded = pad_rows(free, padded_size(samples))
            keys = on_host_if_eager(_sort_keys(self.ties(), which * count + j, padded))
            parts = [redraw(signal[a:b], free[a:b], keys[:, a:b]) for a, b in self.spans]
            each.append(xp.concatenate(parts, axis=1) if len(parts) > 1 else parts[0])
        made = xp.stack(each, axis=1) if count > 1 else each[0][:, None]
        real = (which == 0)[:, None, None]
        return made if xp is np and not real.any() else xp.where(real, self.signals, made)


def _own_draws(function: Callable[[Array], Any], seed: Array, m: int, signals: Array) -> Array:
    def one(key: Array) -> Array:
        fresh = finite_array("redraw(key)", function(key))
        if fresh.shape not in (signals.T.shape, signals.T.shape[: 1 + (len(signals) > 1)]):
            raise InputError(
                f"redraw(key) has shape {fresh.shape}, but the input has {signals.T.shape}: "
                "return a whole input, with any experiments joined."
            )
        return fresh.reshape(signals.T.shape).T

    # A key that also made the real input must not make it again.
    keys = jax.random.split(jax.random.fold_in(random_key(seed), _REDRAW_STREAM), m)
    fresh = jax.vmap(one)(keys) if is_traced(keys) else np.stack([one(key) for key in keys])
    return namespace(signals, fresh).concatenate([signals[None], fresh])


def redraws(
    law: Law, signals: Array, spans: tuple[Span, ...], kept: int, seed: Array, m: int
) -> Redraws:
    """The redraws of signals of shape (inputs, samples), whose first `kept` samples stay."""
    xp, shared = namespace(signals), (seed, None, np.array(signals.shape[1]), m, 0, signals)
    if callable(law):
        return Redraws(*shared, None, _own_draws(law, seed, m, signals), "own", spans)
    ticks = [xp.concatenate([find_clock(one[a:b]).ticks for a, b in spans]) for one in signals]
    free = xp.stack(ticks) & (np.arange(signals.shape[1]) >= kept)
    return Redraws(*shared, free, None, law, spans)
