"""Run a kernel over a long batch in chunks of fixed size, on every device."""

import collections
import concurrent.futures
import dataclasses
import functools
import itertools
import math
import os
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxsps._backend.devices import devices, is_on_accelerator, on_cpu
from jaxsps._backend.kernels import Compiled, kernel
from jaxsps._backend.lapack import without_batched_lapack
from jaxsps._backend.precision import (
    for_another_thread,
    is_eager,
    namespace,
    result_stays,
    traceable,
)
from jaxsps._backend.progress import progress
from jaxsps._backend.types import Array

# function(shared, batch): `shared` goes to every device whole, and `batch` is split among them.
Batched = Callable[[Any, Array], Any]

WORKERS = min(os.cpu_count() or 1, 8)
_SMALL_BATCH_SHARE = 64


class Batching(NamedTuple):
    """How to take many items.

    Attributes:
        chunk: how many fit the cache at once.
        chunks_a_call: how many chunks one compiled call takes, so that its own cost stays small.
        thorough: whether the work is one long arithmetic loop, which repays slower compiling.
    """

    chunk: int
    chunks_a_call: int = 1
    thorough: bool = False


def map_chunks(function: Callable[[Any], Any], rows: Any, length: int, skip: int = 0) -> Any:
    """Inside a kernel: apply a batched function to a tree of arrays, `length` rows at a time.

    The first `skip` rows are left out, without the copy that a slice would make.
    """
    count = len(jax.tree.leaves(rows)[0]) - skip
    if count <= length or is_eager():
        return function(jax.tree.map(lambda x: x[skip:], rows) if skip else rows)
    chunks = -(-count // length)
    length = -(-count // chunks)

    # The last chunk overlaps the one before, which saves a padded copy of the rows.
    def apply(index: Any) -> Any:
        start = skip + jnp.minimum(index * length, count - length)
        return function(
            jax.tree.map(lambda x: jax.lax.dynamic_slice_in_dim(x, start, length), rows)
        )

    def join(x: Array) -> Array:
        if chunks * length == count:
            return x.reshape(count, *x.shape[2:])
        whole = x[:-1].reshape((chunks - 1) * length, *x.shape[2:])
        return jnp.concatenate([whole, x[-1, chunks * length - count :]])

    return jax.tree.map(join, jax.lax.map(apply, jnp.arange(chunks)))


def batch_size(count: int, length: int) -> int:
    """The items in one call on all devices. There are two sizes, so new counts compile nothing."""
    small = max(length // _SMALL_BATCH_SHARE, 1)
    return len(devices()) * (small if count <= 8 * small * len(devices()) else length)


def repeat_last(rows: Array, length: int) -> Array:
    """Repeat the last row until there are `length` of them."""
    xp, missing = namespace(rows), length - len(rows)
    return xp.concatenate([rows, xp.repeat(rows[-1:], missing, axis=0)]) if missing else rows


@functools.cache
def _over_devices(function: Batched, used: tuple[Any, ...], axis: int, thorough: bool) -> Batched:
    """Compile `function` so that the devices share the batch. Results are joined on `axis`."""
    pure = traceable(without_batched_lapack(function))
    if len(used) == 1:
        return Compiled(pure, thorough)
    mesh = Mesh(np.array(used), ("batch",))
    splits, joined = (
        (PartitionSpec(), PartitionSpec("batch")),
        PartitionSpec(*[None] * axis, "batch"),
    )
    sharded = jax.shard_map(pure, mesh=mesh, in_specs=splits, out_specs=joined, check_vma=False)
    compiled = Compiled(sharded, thorough, out_shardings=NamedSharding(mesh, PartitionSpec()))

    def place(tree: Any, split: PartitionSpec) -> Any:
        sharding = NamedSharding(mesh, split)
        if jax.process_count() == 1:
            return jax.device_put(tree, sharding)
        make = jax.make_array_from_callback
        return jax.tree.map(lambda x: make(np.shape(x), sharding, np.asarray(x).__getitem__), tree)

    return lambda *arguments: jax.tree.map(
        lambda x: x.addressable_data(0), compiled(*map(place, arguments, splits))
    )


@functools.cache
def _pool() -> concurrent.futures.Executor:
    return concurrent.futures.ThreadPoolExecutor(WORKERS, "jaxsps")


def in_threads(function: Callable[..., Any], calls: Iterator[tuple]) -> Iterator[Any]:
    """The result of each call, in order. One call alone would leave gaps on the cores.

    The function must not call this again, or the pool could wait for itself.
    """
    call = for_another_thread(lambda *arguments: jax.block_until_ready(function(*arguments)))
    submitted = (_pool().submit(call, *arguments) for arguments in calls)
    pending = collections.deque(itertools.islice(submitted, 2 * WORKERS))
    while pending:
        result = pending.popleft().result()
        pending.extend(itertools.islice(submitted, 1))
        yield result


def _overlapped(compiled: Batched, calls: Iterator[tuple[Any, Array]]) -> Iterator[Any]:
    """The first call compiles, under this thread's settings, and the others run in threads."""
    first, rest = compiled(*next(calls)), in_threads(compiled, calls)
    second = next(rest)  # This starts the threads, before the first result is waited for.
    yield from (first, second)
    yield from rest


def _one_ahead(compiled: Batched, calls: Iterator[tuple[Any, Array]]) -> Iterator[Any]:
    """Each call is launched before the result of the last is read, so copies overlap with work."""
    last = compiled(*next(calls))
    for arguments in calls:
        result = compiled(*arguments)
        yield last
        last = result
    yield last


@dataclasses.dataclass(frozen=True)
class Batches:
    """The host's one loop over a compiled function, `size` of the `count` items at a time.

    Attributes:
        items: the batch of `size` items that starts at a given number.
        label, show: for the progress bar.
        axis: where the results hold the items.
        thorough: whether the function repays slower compiling.
    """

    function: Batched
    count: int
    size: int
    items: Callable[[int], Array]
    label: str
    show: bool | None = None
    axis: int = 0
    thorough: bool = False

    def run(self, *shared: Any) -> Iterator[tuple[int, slice, Any]]:
        """For each of `shared` and each batch: the number of the first, the items, the result."""
        compiled = _over_devices(self.function, tuple(devices()), self.axis, self.thorough)
        starts = range(0, self.count, self.size)
        total, placed = (
            len(shared) * len(starts),
            map(jax.device_put if len(starts) > 1 else lambda x: x, shared),
        )
        calls = ((one, self.items(start)) for one in placed for start in starts)
        threaded = total > 1 and len(devices()) == 1 and on_cpu()
        results = (_overlapped if threaded else _one_ahead)(compiled, calls)
        places = itertools.product(range(len(shared)), starts)
        for result, (which, start) in zip(progress(results, total, self.label, self.show), places):
            yield which, slice(start, min(start + self.size, self.count)), result

    def stacked(self, shared: Any, shape: tuple[int, ...] | None = None) -> Any:
        """The results for all the items, arranged in `shape`. Large ones may stay on the device."""
        results, shape = self.run(shared), (self.count,) if shape is None else shape
        first = next(results)
        results = itertools.chain([first], results)
        if result_stays(sum(x.nbytes for x in jax.tree.leaves(first[2])) / self.size * self.count):
            return _joined([result for _, _, result in results], shape)
        whole = jax.tree.map(lambda x: np.empty((self.count, *x.shape[1:]), x.dtype), first[2])
        for _, items, result in results:
            for target, part in zip(jax.tree.leaves(whole), jax.tree.leaves(result)):
                target[items] = np.asarray(part)[: items.stop - items.start]
        return jax.tree.map(lambda x: x.reshape((*shape, *x.shape[1:])), whole)


@kernel("shape")
def _joined(results: list[Any], shape: tuple[int, ...]) -> Any:
    def join(*parts: Array) -> Array:
        return jnp.concatenate(parts)[: math.prod(shape)].reshape((*shape, *parts[0].shape[1:]))

    return jax.tree.map(join, *results)


@kernel("function", "length")
def _traced_rows(function: Batched, shared: Any, rows: Array, length: int) -> Array:
    return map_chunks(functools.partial(function, shared), rows, length)


@kernel("size")
def _split(rows: Array, size: int) -> list[jax.Array]:
    flat = rows.reshape(-1, rows.shape[-1])
    return jnp.split(repeat_last(flat, -(-len(flat) // size) * size), -(-len(flat) // size))


def _aligned_start(rows: Array) -> int:
    """The first row from which a kernel on the CPU can read without a copy, or else 0."""
    if not isinstance(rows, np.ndarray) or not rows.flags.c_contiguous:
        return 0
    return next((k for k in range(8) if (rows.ctypes.data + k * rows.strides[0]) % 64 == 0), 0)


def map_rows(
    function: Batched, shared: Any, rows: Array, length: int, label: str, thorough: bool
) -> Array:
    """`function(shared, rows)` in bounded memory: a number for each row of shape (…, width)."""
    shape, count = rows.shape[:-1], math.prod(rows.shape[:-1])
    if count == 0:
        one = jax.ShapeDtypeStruct((1, rows.shape[-1]), rows.dtype)
        return namespace(rows).zeros(shape, jax.eval_shape(traceable(function), shared, one).dtype)
    if not is_eager():
        return _traced_rows(function, shared, rows.reshape(count, -1), length).reshape(shape)
    size, lead = batch_size(count, length), 0
    if is_on_accelerator(rows):
        parts = _split(rows, size)
        return Batches(
            function, count, size, lambda k: parts[k // size], label, thorough=thorough
        ).stacked(shared, shape)
    rows = np.asarray(rows).reshape(count, -1)
    if count > 8 * size:
        lead = -_aligned_start(rows) % size

    def items(start: int) -> Array:
        some = rows[max(start - lead, 0) : start - lead + size]
        return np.pad(some, ((lead, 0), (0, 0))) if start < lead else repeat_last(some, size)

    batches = Batches(function, lead + count, size, items, label, thorough=thorough)
    return batches.stacked(shared)[lead:].reshape(shape) if lead else batches.stacked(shared, shape)
