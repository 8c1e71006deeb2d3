"""Run a kernel over a long batch in chunks of fixed size, on every device."""

import collections
import concurrent.futures
import dataclasses
import functools
import itertools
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
from jaxsps._backend.precision import for_another_thread, is_eager, is_traced, namespace, traceable
from jaxsps._backend.progress import progress
from jaxsps._backend.types import Array

# function(shared, batch): `shared` goes to every device whole, and `batch` is split among them.
Batched = Callable[[Any, Array], Any]

_WORKERS = min(os.cpu_count() or 1, 8)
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
    if count <= length:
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
    return len(devices()) * (small if count <= 4 * small * len(devices()) else length)


def repeat_last(rows: Array, length: int) -> Array:
    """Repeat the last row until there are `length` of them."""
    xp, missing = jnp if is_on_accelerator(rows) or is_traced(rows) else np, length - len(rows)
    filler = xp.broadcast_to(rows[-1:], (missing, *rows.shape[1:]))
    return xp.concatenate([rows, filler]) if missing else rows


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


def _overlapped(compiled: Batched, calls: Iterator[tuple[Any, Array]]) -> Iterator[Any]:
    """The first call compiles; threads then fill the gaps that one call leaves on the cores."""
    yield compiled(*next(calls))
    call = for_another_thread(lambda *arguments: jax.block_until_ready(compiled(*arguments)))
    pending: collections.deque[concurrent.futures.Future] = collections.deque()
    with concurrent.futures.ThreadPoolExecutor(_WORKERS) as pool:
        for arguments in calls:
            pending.append(pool.submit(call, *arguments))
            if len(pending) > 2 * _WORKERS:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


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
        threaded = total >= 4 and len(devices()) == 1 and on_cpu()
        results = _overlapped(compiled, calls) if threaded else itertools.starmap(compiled, calls)
        places = itertools.product(range(len(shared)), starts)
        for result, (which, start) in zip(progress(results, total, self.label, self.show), places):
            yield which, slice(start, min(start + self.size, self.count)), result

    def stacked(self, shared: Any) -> Any:
        """The results for all the items, on the host."""
        whole = None
        for _, items, result in self.run(shared):
            if whole is None:
                whole = jax.tree.map(
                    lambda x: np.empty((self.count, *x.shape[1:]), x.dtype), result
                )
            for target, part in zip(jax.tree.leaves(whole), jax.tree.leaves(result)):
                target[items] = np.asarray(part)[: items.stop - items.start]
        return whole


@kernel("function", "length")
def _traced_rows(function: Batched, shared: Any, rows: Array, length: int) -> Array:
    return map_chunks(functools.partial(function, shared), rows, length)


def map_rows(
    function: Batched, shared: Any, rows: Array, length: int, label: str, thorough: bool
) -> Array:
    """`function(shared, rows)` in bounded memory, for concrete or traced arguments."""
    if len(rows) == 0:
        one = jax.ShapeDtypeStruct((1, *rows.shape[1:]), rows.dtype)
        result = jax.eval_shape(traceable(function), shared, one)
        return namespace(rows).zeros((0, *result.shape[1:]), result.dtype)
    if not is_eager():
        return _traced_rows(function, shared, rows, length)
    size = batch_size(len(rows), length)

    def items(start: int) -> Array:
        return repeat_last(rows[start : start + size], size)

    batches = Batches(function, len(rows), size, items, label, thorough=thorough)
    if on_cpu():
        return batches.stacked(shared)
    return jnp.concatenate([result for _, _, result in batches.run(shared)])[: len(rows)]
