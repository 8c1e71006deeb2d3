"""The randomness of a test: signs or permutations, and the order that breaks ties."""

import numbers
from fractions import Fraction
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.random import threefry2x32_p

from jaxsps._backend.checks import InputError, probability, real_array, whole_number
from jaxsps._backend.devices import require_memory
from jaxsps._backend.kernels import kernel
from jaxsps._backend.precision import is_traced
from jaxsps._backend.pytree import pytree, static
from jaxsps._backend.selection import sorting_order
from jaxsps._backend.types import Array

_LEAST_DEFAULT_M = 100
_LARGEST_DEFAULT_M = 100_000

# Counters that `jax.random` never reaches: a key that also made the data gives independent signs.
_SIGN_STREAM, _PERMUTATION_STREAM, _TIE_STREAM = 0x8000_0000, 0xA000_0000, 0xC000_0000


@pytree
class Signs:
    """Given signs, to pass as `perturbation`.

    Attributes:
        signs: ±1, shape (m − 1, rows tested).
        tie_break: the permutation π of 0 … m − 1. Of two equal values, the one with the
            smaller π ranks first.
    """

    signs: Array
    tie_break: Array


@pytree
class Permutations:
    """Given permutations, to pass to `dp` as `perturbation`.

    Attributes:
        indices: shape (m − 1, rows tested). Perturbed noise i is `noise[indices[i]]`.
        tie_break: the permutation π of 0 … m − 1.
    """

    indices: Array
    tie_break: Array


Perturbation: TypeAlias = Signs | Permutations


@pytree
class Source:
    """The m noise transformations of a test, made as they are needed. Number 0 changes nothing.

    A seeded sign depends only on the key, its perturbation and its block, never on how the rows
    are chunked.
    """

    seed: Array | None
    given: Perturbation | None
    m: int = static()
    rows: int = static()
    block: int = static()
    permutes: bool = static()

    def _words(self, stream: Array, counter: Array) -> Array:
        """A random uint64 for each pair of counters, by the hash behind `jax.random`."""
        assert self.seed is not None
        operands = (self.seed[0], self.seed[1], jnp.uint32(stream), jnp.uint32(counter))
        # The primitive needs its operands alike, also under vmap: adding a common zero does both.
        zero = (operands[0] ^ operands[2] ^ operands[3]) & 0
        low, high = threefry2x32_p.bind(*(operand + zero for operand in operands))
        return (high.astype(jnp.uint64) << 32) | low

    def _sort_keys(self, stream: Array, count: int) -> Array:
        words = self._words(stream, jnp.arange(count))
        return (words << 32) | (words >> 32)

    def signs(self, rows: Array) -> Array:
        """The signs of the numbered rows, shape (rows, m)."""
        if isinstance(self.given, Signs):
            drawn = jnp.take(self.given.signs, rows, axis=1, mode="clip").T
            return jnp.concatenate([jnp.ones((len(rows), 1)), drawn], axis=1)
        which = np.arange(self.m, dtype=np.uint64)
        streams = _SIGN_STREAM + np.arange(-(-self.m // 64), dtype=np.uint32)[:, None]
        words = self._words(streams, rows // self.block)[..., None]
        if len(words) <= 2:
            spread = jnp.where(which < 64, words[0], words[-1])
        else:
            spread = jnp.repeat(words[..., 0].T, 64, axis=1)[:, : self.m]
        masks = (which > 0).astype(np.uint64) << which % 64
        return jnp.where(spread & masks == 0, 1.0, -1.0)

    def signs_of(self, which: Array, rows: Array) -> Array:
        """Column `which` of `signs(rows)` alone."""
        if isinstance(self.given, Signs):
            drawn = self.given.signs[which - 1, rows]
        else:
            words = self._words(_SIGN_STREAM + which // 64, rows // self.block)
            drawn = jnp.where((words >> jnp.uint64(which % 64)) & 1 == 0, 1.0, -1.0)
        return jnp.where(which == 0, 1.0, drawn)

    def permutation(self, which: Array) -> Array:
        """Permutation `which`, as row indices."""
        if isinstance(self.given, Permutations):
            drawn = self.given.indices[which - 1]
        else:
            drawn = sorting_order(self._sort_keys(_PERMUTATION_STREAM + which, self.rows))
        return jnp.where(which == 0, jnp.arange(self.rows), drawn)

    def table(self) -> Array:
        """All m perturbations, shape (m, rows)."""
        if self.permutes:
            return jax.vmap(self.permutation)(jnp.arange(self.m))
        return self.signs(jnp.arange(self.rows)).T

    def apply(self, drawn: Array, noise: Array) -> Array:
        """Perturb noise, whose axis 0 is time, by rows of `table`."""
        if self.permutes:
            return noise[drawn]
        return drawn.reshape(drawn.shape + (1,) * (noise.ndim - 1)) * noise

    def _tie_keys(self) -> Array:
        if self.given is not None:
            return self.given.tie_break
        return self._sort_keys(_TIE_STREAM, self.m)

    def wins_ties(self) -> Array:
        """For i = 1 … m − 1, whether π(i) < π(0), so that a tie counts against the candidate."""
        keys = self._tie_keys()
        return keys[1:] < keys[0]

    def explicit(self) -> Perturbation:
        """The same randomness written out."""
        if self.given is not None:
            return self.given
        require_memory(8 * self.m * self.rows, "Writing out the perturbation", "replay the key")
        return _written_out(self)


@kernel()
def _written_out(source: Source) -> Perturbation:
    tie_break = jnp.argsort(jnp.argsort(source._tie_keys()))
    if source.permutes:
        return Permutations(source.table()[1:], tie_break)
    return Signs(source.table()[1:].astype(jnp.int8), tie_break)


def key_words(key: Any) -> Array:
    """The two uint32 words of an int seed or a JAX key. Seed s and `jax.random.key(s)` agree."""
    if getattr(key, "shape", None) == () and jnp.issubdtype(key.dtype, jnp.integer):
        if is_traced(key):
            seed = key.astype(jnp.int64)
            return jnp.stack([seed >> 32, seed]).astype(jnp.uint32)
        key = int(key)
    if isinstance(key, numbers.Integral) and not isinstance(key, bool):
        return np.array(divmod(int(key) % 2**64, 2**32), np.uint32)
    if isinstance(key, jax.Array) and jnp.issubdtype(key.dtype, jax.dtypes.prng_key):
        if key.shape == ():
            words = jax.random.key_data(key)
            return words if words.shape == (2,) else jax.random.bits(key, (2,), jnp.uint32)
    elif getattr(key, "shape", None) == (2,) and key.dtype == np.uint32:
        return key
    raise InputError(f"key must be an int or one JAX key, not {key!r}; for many keys use vmap.")


def random_key(words: Array) -> Array:
    """The JAX key with these words."""
    return jax.random.wrap_key_data(words, impl="threefry2x32")


def rejected_ranks(confidence: float, m: int | None, tails: int = 1) -> tuple[int, int]:
    """(m, q), such that `tails` tails of q ranks each have probability 1 − confidence."""
    share = (1 - probability("confidence", confidence)) / tails

    def fits(size: int) -> bool:
        q = round(share * size)
        return abs(share * size - q) <= max(1e-9, 1e-15 * size) and 0 < q < size

    least = _LEAST_DEFAULT_M if m is None else whole_number("m", m, 2)
    if fits(least):
        return least, round(share * least)
    step = Fraction(share).limit_denominator(_LARGEST_DEFAULT_M).denominator
    fitting = step * -(-least // step)
    if not fits(fitting):
        raise InputError(
            f"confidence={confidence} fits no m up to {_LARGEST_DEFAULT_M:,}: round it to a few "
            "digits, such as 0.95, or pass an m that makes (1 - confidence) * m whole."
        )
    if m is not None:
        raise InputError(
            f"confidence={confidence} does not fit m={m}: it would reject {share * m:.6g} ranks, "
            f"which is not a whole number. m={fitting} fits."
        )
    return fitting, round(share * fitting)


def given_size(perturbation: Any, m: int | None) -> int | None:
    """The m that a given perturbation implies, or else the m asked for."""
    if perturbation is None:
        return m
    if not isinstance(perturbation, Signs | Permutations):
        raise InputError("perturbation must be jaxsps.Signs or jaxsps.Permutations.")
    size = len(perturbation.tie_break)
    if m not in (None, size):
        raise InputError(f"m={m}, but the perturbation's tie_break has {size} entries: omit m.")
    return size


def make_source(
    key: Any, perturbation: Perturbation | None, m: int, rows: int, block: int, permutes: bool
) -> Source:
    """Check a method's `key`, `perturbation` and `block`, and make its source of randomness."""
    block = whole_number("block", block, 1)
    if (key is None) == (perturbation is None):
        raise InputError("Give exactly one of key (such as key=0) and perturbation.")
    if block > 1 and permutes:
        raise InputError("block is for signs; permutations move single rows. Leave it at 1.")
    if block > 1 and block >= rows:
        raise InputError(f"block={block} puts all {rows} rows under one sign: shorten it.")
    if perturbation is None:
        return Source(key_words(key), None, m, rows, block, permutes)
    return Source(None, _checked(perturbation, m, rows, block, permutes), m, rows, block, permutes)


def _checked(given: Perturbation, m: int, rows: int, block: int, permutes: bool) -> Perturbation:
    kind = Permutations if permutes else Signs
    if not isinstance(given, kind):
        raise InputError(f"This method takes jaxsps.{kind.__name__}, not {type(given).__name__}.")
    name = "indices" if permutes else "signs"
    table, tie_break = real_array(name, getattr(given, name)), real_array("π", given.tie_break)
    if table.shape != (m - 1, rows):
        raise InputError(
            f"{name} has shape {table.shape}, but needs (m - 1, rows tested) = {(m - 1, rows)}."
        )
    if not is_traced(tie_break) and not np.array_equal(np.sort(tie_break), np.arange(m)):
        raise InputError(f"tie_break must be a permutation of 0 to {m - 1}.")
    if not is_traced(table):
        if permutes:
            wrong, rule = np.sort(table) != np.arange(rows), f"a permutation of 0 to {rows - 1}"
        else:
            wrong = (np.abs(table) != 1) | (table != table[:, np.arange(rows) // block * block])
            rule = "+1 or -1 throughout" + f", and constant in each block of {block}" * (block > 1)
        if wrong.any():
            raise InputError(f"Row {np.argwhere(wrong)[0, 0]} of {name} must be {rule}.")
    return kind(table.astype(np.int64 if permutes else np.int8), tie_break.astype(np.int64))
