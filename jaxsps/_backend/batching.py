"""Run a kernel over a long batch in chunks of fixed size, on every device."""

import collections
import concurrent.futures
import functools
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxsps._backend import progress
from jaxsps._backend.devices import devices, on_cpu
from jaxsps._backend.kernels import kernel, tuned_jit
from jaxsps._backend.lapack import without_batched_lapack
from jaxsps._backend.precision import for_another_thread, is_eager, namespace, traceable
from jaxsps._backend.types import Array

# function(shared, batch): `shared` goes to every device whole, and `batch` is split among them.
Batched = Callable[[Any, Array], Any]

_WORKERS = min(os.cpu_count() or 1, 8)
_SMALL_CHUNK_SHARE = 64


def pad_rows(rows: Array, length: int) -> Array:
    """Repeat the last row until there are `length` of them."""
    missing = length - len(rows)
    if missing == 0:
        return rows
    xp = jnp if isinstance(rows, jax.Array) else np
    return xp.concatenate([rows, xp.broadcast_to(rows[-1:], (missing, *rows.shape[1:]))])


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
    def apply(index: Array) -> Any:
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


def padded_length(count: int, length: int) -> int:
    """The rows in one call. There are two sizes, so new counts compile nothing new."""
    spread = len(devices())
    small = max(length // _SMALL_CHUNK_SHARE, 1)
    return spread * (small if count <= 4 * small * spread else length)


@functools.cache
def _spread_over_devices(
    function: Batched, used: tuple[Any, ...], axis: int, thorough: bool
) -> Any:
    """Compile `function` so that the devices share the batch. Results are joined on `axis`."""
    pure = traceable(without_batched_lapack(function))
    if len(used) == 1:
        return tuned_jit(pure, thorough)
    mesh = Mesh(np.array(used), ("batch",))
    sharded = jax.shard_map(
        pure,
        mesh=mesh,
        in_specs=(PartitionSpec(), PartitionSpec("batch")),
        out_specs=PartitionSpec(*[None] * axis, "batch"),
        check_vma=False,
    )
    everywhere = NamedSharding(mesh, PartitionSpec())
    return tuned_jit(sharded, thorough, out_shardings=everywhere)


def place(tree: Any, *split: str) -> Any:
    """Copy a tree to every device or, given "batch", split its first axis among them."""
    used = devices()
    if len(used) == 1:
        return tree
    sharding = NamedSharding(Mesh(np.array(used), ("batch",)), PartitionSpec(*split))
    if jax.process_count() == 1:
        return jax.device_put(tree, sharding)
    return jax.tree.map(
        lambda x: jax.make_array_from_callback(np.shape(x), sharding, np.asarray(x).__getitem__),
        tree,
    )


def run(compiled: Batched, calls: Iterable[tuple[Any, Array]], count: int) -> Iterator[Any]:
    """The results of `count` calls of a compiled function, in order, a few in flight at a time."""

    def call(shared: Any, batch: Array) -> Any:
        result = compiled(place(shared), place(batch, "batch"))
        return jax.tree.map(lambda x: x.addressable_data(0), result) if len(used) > 1 else result

    @for_another_thread
    def call_in_thread(shared: Any, batch: Array) -> Any:
        return jax.block_until_ready(call(shared, batch))

    used, remaining = devices(), iter(calls)
    if count < 4 or len(used) > 1 or not on_cpu():
        yield from (call(*arguments) for arguments in remaining)
        return
    # The first call compiles; the threads then fill the gaps that one call leaves on the cores.
    yield call(*next(remaining))
    pending: collections.deque[concurrent.futures.Future] = collections.deque()
    with concurrent.futures.ThreadPoolExecutor(_WORKERS) as pool:
        for arguments in remaining:
            pending.append(pool.submit(call_in_thread, *arguments))
            if len(pending) > 2 * _WORKERS:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def stream(
    function: Batched,
    calls: Iterable[tuple[Any, Array]],
    count: int,
    label: str,
    show: bool | None = None,
    axis: int = 0,
    thorough: bool = False,
) -> Iterator[Any]:
    """On the host: compile `function` once, and `run` it with a progress bar."""
    compiled = _spread_over_devices(function, tuple(devices()), axis, thorough)
    return progress.progress(run(compiled, calls, count), count, label, show)


@kernel("function", "length")
def _traced_rows(function: Batched, shared: Any, rows: Array, length: int) -> Array:
    return map_chunks(functools.partial(function, shared), rows, length)


def map_rows(
    function: Batched, shared: Any, rows: Array, length: int, label: str, thorough: bool
) -> Array:
    """`function(shared, rows)` in bounded memory, for concrete or traced arguments."""
    count = len(rows)
    if count == 0:
        one = jax.ShapeDtypeStruct((1, *rows.shape[1:]), rows.dtype)
        result = jax.eval_shape(traceable(function), shared, one)
        return namespace(rows).zeros((0, *result.shape[1:]), result.dtype)
    if not is_eager():
        return _traced_rows(function, shared, rows, length)
    size = padded_length(count, length)
    starts = range(0, count, size)
    if len(starts) > 1:
        shared = jax.device_put(shared)
    calls = ((shared, pad_rows(rows[start : start + size], size)) for start in starts)
    results = stream(function, calls, len(starts), label, thorough=thorough)
    if not on_cpu():
        return jnp.concatenate(list(results))[:count]
    joined = np.empty(0)
    for start, result in zip(starts, results):
        if start == 0:
            joined = np.empty((count, *result.shape[1:]), result.dtype)
        joined[start : start + size] = np.asarray(result)[: count - start]
    return joined
