"""The randomness of a test: signs or permutations, and the order that breaks ties."""

import abc
import dataclasses
import numbers
from fractions import Fraction
from typing import Any, ClassVar, Self, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int, Integer, Shaped, UInt

from jaxsps._backend.checks import probability, real_array, whole_number
from jaxsps._backend.devices import require_memory
from jaxsps._backend.errors import InputError
from jaxsps._backend.kernels import is_quicker_in_numpy, kernel
from jaxsps._backend.least_squares import Window
from jaxsps._backend.moments import Moments, is_tallied, permuted_moments, signed_moments
from jaxsps._backend.padding import pad_rows, padded_size
from jaxsps._backend.precision import is_eager, is_traced, namespace, on_host_if_eager
from jaxsps._backend.pytree import pytree, static
from jaxsps._backend.selection import sorting_order
from jaxsps._backend.threefry import threefry
from jaxsps._backend.types import Array, Count

_LEAST_DEFAULT_M = 100
_LARGEST_DEFAULT_M = 100_000
_MOST_WORDS_SELECTED = 7  # Up to here, choosing among random words is faster than gathering them.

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

    signs: Integer[Array, "others n"]
    tie_break: Int[Array, " m"]


@pytree
class Permutations:
    """Given permutations, to pass to `dp` as `perturbation`.

    Attributes:
        indices: shape (m − 1, rows tested). Perturbed noise i is `noise[indices[i]]`.
        tie_break: the permutation π of 0 … m − 1.
    """

    indices: Int[Array, "others n"]
    tie_break: Int[Array, " m"]


Perturbation: TypeAlias = Signs | Permutations


@pytree
class Randomness:
    """The source of a test's m random draws and of its order of ties. Draw 0 is the real data.

    The draws depend on the key and the rows alone, never on chunks or padding.

    Attributes:
        count: the number of rows. From there to `size` they are padding.
    """

    seed: UInt[Array, "2"] | None
    given: Any
    count: Count
    m: int = static()
    size: int = static()

    def words(self, stream: Any, counter: Array) -> Array:
        """A random uint64 for each pair of counters, by the hash behind `jax.random`."""
        assert self.seed is not None
        xp = np if is_eager() else jnp
        counters = (xp.asarray(part).astype(np.uint32) for part in (stream, counter))
        words = threefry(xp.asarray(self.seed), *counters)
        # Fused into what reads it, a word would be hashed again for each of its bits.
        return words if is_eager() else jax.lax.optimization_barrier(words)

    def tie_keys(self) -> Integer[Array, " m"]:
        """Numbers in the order of π."""
        return self.given.tie_break if self.given else self.words(_TIE_STREAM, np.arange(self.m))

    def wins_ties(self) -> Bool[Array, " others"]:
        """For i = 1 … m − 1, whether π(i) < π(0), so that a tie counts against the candidate."""
        keys = self.tie_keys()
        return keys[1:] < keys[0]

    def suits_numpy(self, width: int) -> bool:
        """Whether the m Gram matrices of a table of this width are not worth compiling for."""
        return is_quicker_in_numpy(self.m * self.size * width**2)

    def suits_host(self, width: int) -> bool:
        """Whether the host, and not one compiled program, should sum a table of this width."""
        return self.suits_numpy(width)

    def explicit(self, rows: int) -> Perturbation:
        """The same randomness written out, for the first rows."""
        raise InputError("Redrawn inputs are no signs or permutations: keep the key instead.")


@pytree
class Randomisation(Randomness, abc.ABC):
    """The m transformations of the noise in a test, made as they are needed."""

    # Whether a constant added to the noise is left as it is, so that no offset can be tested.
    keeps_constants: ClassVar[bool] = False

    @abc.abstractmethod
    def table(self, tested: Bool[Array, " n"] | None = None) -> Shaped[Array, "m n"]:
        """All m transformations. They move no noise into or out of the `tested` rows."""

    @abc.abstractmethod
    def apply(self, drawn: Shaped[Array, "k n"], noise: Array) -> Array:
        """Transform noise, whose axis 0 is time, by rows of `table`."""

    def projections(self, drawn: Shaped[Array, "k n"], basis: Array, noise: Array) -> Array:
        """basisᵀ (transformed noise), for each row of `drawn`. Both have columns."""
        return jnp.einsum("tj,itl->ijl", basis, self.apply(drawn, noise))

    @abc.abstractmethod
    def moments(self, window: Window, left: np.ndarray, right: np.ndarray) -> Moments:
        """Σₜ (the `left` columns of a table) ⊗ (its `right` columns, transformed), m times."""

    @abc.abstractmethod
    def stored(self, table: Array, tie_break: Array) -> Perturbation:
        """Rows 1 … m − 1 of `table`, in the form that users keep."""

    def resized(self, size: int) -> Self:
        """The same transformations with less padding."""
        given = self.given and jax.tree.map(lambda x: x[:, :size] if x.ndim > 1 else x, self.given)
        return dataclasses.replace(self, given=given, size=size)

    def explicit(self, rows: int) -> Perturbation:
        """The same randomness written out, for the first rows."""
        require_memory(8 * self.m * self.size, "Writing out the perturbation", "replay the key")
        table, tie_break = on_host_if_eager(_written_out(self))
        return self.stored(table[1:, :rows], tie_break)


@pytree
class SignFlips(Randomisation):
    """Random signs, one for each `block` of rows."""

    block: int = static(default=1)

    def flips(self, rows: Int[Array, " k"]) -> UInt[Array, "words k"]:
        """From the key: bit i of a row's words says whether draw i flips it. Draw 0 never does."""
        numbers = np.arange(-(-self.m // 64), dtype=np.uint32)[:, None]
        words = self.words(_SIGN_STREAM + numbers, rows // self.block)
        return words & ~(numbers == 0).astype(np.uint64)

    def signs(self, rows: Int[Array, " k"]) -> Float[Array, "k m"]:
        """The signs of the numbered rows."""
        if self.given:
            xp = namespace(self, rows)
            drawn = xp.take(self.given.signs, rows, axis=1, mode="clip").T
            return xp.concatenate([xp.ones((len(rows), 1)), drawn], axis=1)
        which, words = np.arange(self.m, dtype=np.uint64), self.flips(rows)[..., None]
        if is_eager():
            octets = np.ascontiguousarray(words[..., 0].T, "<u8").view(np.uint8)
            bits = np.unpackbits(octets, axis=1, count=self.m, bitorder="little")
            return (1 - 2 * bits.view(np.int8)).astype(float)
        if len(words) <= _MOST_WORDS_SELECTED:
            repeated = words[0]
            for number in range(1, len(words)):
                repeated = jnp.where(which < 64 * number, repeated, words[number])
        else:
            repeated = jnp.repeat(words[..., 0].T, 64, axis=1)[:, : self.m]
        return jnp.where(repeated & (np.uint64(1) << which % 64) == 0, 1.0, -1.0)

    def signs_of(self, which: Array, rows: Int[Array, " k"]) -> Float[Array, " k"]:
        """Column `which` of `signs(rows)` alone."""
        if self.given:
            drawn = self.given.signs[which - 1, rows]
        else:
            words = self.words(_SIGN_STREAM + which // 64, rows // self.block)
            drawn = jnp.where((words >> jnp.uint64(which % 64)) & 1 == 0, 1.0, -1.0)
        return jnp.where(which == 0, 1.0, drawn)

    def suits_host(self, width: int) -> bool:
        return is_tallied(self, width) or self.suits_numpy(width)

    def table(self, tested: Array | None = None) -> Array:
        return self.signs(jnp.arange(self.size)).T

    def apply(self, drawn: Array, noise: Array) -> Array:
        return drawn.reshape(drawn.shape + (1,) * (noise.ndim - 1)) * noise

    def projections(self, drawn: Array, basis: Array, noise: Array) -> Array:
        return jnp.tensordot(drawn, basis[:, :, None] * noise[:, None], 1)

    def moments(self, window: Window, left: np.ndarray, right: np.ndarray) -> Moments:
        return signed_moments(window, self, left, right)

    def stored(self, table: Array, tie_break: Array) -> Signs:
        return Signs(table.astype(np.int8), tie_break)


@pytree
class Shuffles(Randomisation):
    """Random permutations of the rows."""

    keeps_constants: ClassVar[bool] = True

    def permutation(self, which: Array) -> Int[Array, " n"]:
        """Permutation `which`, as row indices. It leaves the padding where it is."""
        rows = jnp.arange(self.size)
        if self.given:
            drawn = self.given.indices[which - 1]
        else:
            padding = np.uint64(2**63) | rows.astype(jnp.uint64) << self.size.bit_length()
            keys = self.words(_PERMUTATION_STREAM + which, rows) >> 1
            drawn = sorting_order(jnp.where(rows < self.count, keys, padding))
        return jnp.where((which == 0) | (rows >= self.count), rows, drawn)

    def table(self, tested: Array | None = None) -> Array:
        table = jax.vmap(self.permutation)(jnp.arange(self.m))
        if tested is None:
            return table
        # Deleting the untested entries from a uniform permutation leaves a uniform one.
        chosen = jnp.asarray(tested)[table]
        places = jnp.where(chosen, jnp.cumsum(chosen, axis=1) - 1, self.size)
        kept = jax.vmap(lambda row, at: row.at[at].set(row, mode="drop"))(table, places)
        return jnp.where(tested, kept[:, jnp.cumsum(tested) - 1], jnp.arange(self.size))

    def apply(self, drawn: Array, noise: Array) -> Array:
        return noise[drawn]

    def moments(self, window: Window, left: np.ndarray, right: np.ndarray) -> Moments:
        return permuted_moments(window(0, self.size), self.permutation, self.m, left, right)

    def stored(self, table: Array, tie_break: Array) -> Permutations:
        return Permutations(table, tie_break)


@kernel()
def _written_out(randomisation: Randomisation) -> tuple[Array, Array]:
    return randomisation.table(), jnp.argsort(jnp.argsort(randomisation.tie_keys()))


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
    return jax.random.wrap_key_data(jnp.asarray(words), impl="threefry2x32")


def rejected_ranks(
    confidence: float, m: int | None, tails: int = 1, least: int = _LEAST_DEFAULT_M
) -> tuple[int, int]:
    """(m, q), such that `tails` tails of q ranks each have probability 1 − confidence."""
    share = (1 - probability("confidence", confidence)) / tails

    def fits(size: int) -> bool:
        q = round(share * size)
        return abs(share * size - q) <= max(1e-9, 1e-15 * size) and 0 < q < size

    least = least if m is None else whole_number("m", m, 2)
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


def randomise(
    key: Any, given: Any, m: int, rows: int, count: Any, block: int, permute: bool
) -> Randomisation:
    """Check a method's `key`, `perturbation` and `block`. Only `count` of the rows are in use."""
    block = whole_number("block", block, 1)
    if (key is None) == (given is None):
        raise InputError("Give exactly one of key (such as key=0) and perturbation.")
    if block > 1 and permute:
        raise InputError("block is for signs; permutations move single rows. Leave it at 1.")
    if block > 1 and block >= rows:
        raise InputError(f"block={block} puts all {rows} rows under one sign: shorten it.")
    if permute and given is not None and is_traced(count):
        raise InputError("Given permutations have a fixed length: with a traced length, use a key.")
    seed, size = key_words(key) if given is None else None, padded_size(rows, tight=permute)
    given = given and _checked(given, m, rows, block, permute, size)
    if permute:
        return Shuffles(seed, given, count, m, size)
    return SignFlips(seed, given, count, m, size, block)


def _checked(
    given: Perturbation, m: int, rows: int, block: int, permutes: bool, size: int
) -> Perturbation:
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
    return kind(
        pad_rows(table.astype(np.int64 if permutes else np.int8).T, size).T,
        tie_break.astype(np.int64),
    )
