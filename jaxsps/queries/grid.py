"""Ranks on a grid: as an array, as a file, or reduced on the fly."""

import errno
import functools
import math
import os
import uuid
from collections.abc import Sequence
from pathlib import Path
from shutil import disk_usage
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxsps._backend.batching import map_chunks
from jaxsps._backend.devices import require_memory
from jaxsps._backend.errors import InputError
from jaxsps._backend.kernels import kernel
from jaxsps._backend.precision import is_eager, on_host_if_eager, public, result_stays
from jaxsps._backend.pytree import pickled_as_numpy
from jaxsps._backend.selection import count_and_ends
from jaxsps._backend.types import Array
from jaxsps.queries.tiles import Segment, Tiling, line_axis, read_axes, tile_ranks
from jaxsps.sets.base import ConfidenceSet
from jaxsps.sets.quadric.lines import rank_dtype
from jaxsps.sets.region import Region, coordinate_numbers, rank_test_of

_MOST_POINTS = 10**13
_WRITE_BYTES = 2**22


@pickled_as_numpy
class GridSummary(NamedTuple):
    """What a grid shows of a region. These are facts about the grid's points, and not bounds.

    Attributes:
        inside: how many points are in the region.
        lower: the least value of each parameter among them, +inf if there are none.
        upper: the greatest, −inf if there are none.
        shadow: over the axes in `onto`, whether any point above that place is inside.
    """

    inside: Any
    lower: Array
    upper: Array
    shadow: Array


def _describe(shape: Sequence[int]) -> str:
    return f"A grid of {' x '.join(f'{size:,}' for size in shape)} points"


def _fill(table: np.ndarray, tiling: Tiling) -> None:
    for points, lines, ranks in tiling.map(tile_ranks):
        part = table[points, lines]
        part[...] = np.asarray(ranks)[: part.shape[0], : part.shape[1]]


@kernel("line")
def _traced_table(test: Any, axes: list[Array], line: int) -> Array:
    tiling = Tiling(test, axes, line)
    segment = tiling.segment(axes[line], len(axes[line]))
    tile = test.tile if tiling.solved else functools.partial(ConfidenceSet.tile, test)
    points, lines = tile(len(axes[line]))
    length = max(1, lines // -(-len(axes[line]) // points))
    table = map_chunks(
        lambda numbers: tile_ranks(segment, tiling.bases(numbers)).T,
        jnp.arange(tiling.lines),
        length,
    )
    return table.T


def _reserve(path: Path, start: int) -> None:
    """Claim a sparse file's blocks. Through a memory map, a full disk would kill the process."""
    size = path.stat().st_size
    with path.open("r+b") as file:
        if hasattr(os, "posix_fallocate"):
            try:
                return os.posix_fallocate(file.fileno(), 0, size)
            except OSError as error:
                if error.errno not in (errno.EINVAL, errno.EOPNOTSUPP):
                    raise
        for offset in range(file.seek(start), size, _WRITE_BYTES):
            file.write(bytes(min(_WRITE_BYTES, size - offset)))


def _write(path: Path, tiling: Tiling, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    if path.suffix != ".npy" or not path.parent.is_dir():
        raise InputError(f"out must be a .npy file in an existing folder, not {str(path)!r}.")
    needed, free = math.prod(shape) * dtype.itemsize, disk_usage(path.parent).free
    if needed > free:
        raise InputError(
            f"{_describe(shape)} needs {needed / 2**30:,.1f} GiB of disk, and {free / 2**30:,.1f} "
            "GiB are free: use fewer points, or grid_summary."
        )
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}.partial")
    try:
        table = np.lib.format.open_memmap(partial, "w+", dtype, shape)
        _reserve(partial, table.offset)
        _fill(table.reshape(shape[tiling.line], -1), tiling)
        table.flush()
        del table
        os.replace(partial, path)
    except OSError as error:
        raise InputError(
            f"{str(path)!r} could not be written ({error.strerror or error}): free some space, "
            "choose another place, or use grid_summary."
        ) from error
    finally:
        partial.unlink(missing_ok=True)
    return np.load(path, mmap_mode="r")


@public
def rank_grid(
    region: Region, axes: Sequence[Any], *, out: str | os.PathLike[str] | None = None
) -> Array:
    """The rank at every point of a grid. For a quadric region its cost hardly depends on m.

    Args:
        axes: d increasing arrays. A single number holds a parameter fixed, which gives a slice.
        out: a `.npy` file to write, for a map too large for memory. The file appears under this
            name only when it is complete, and the result is a read-only memory map of it.

    Returns:
        An array of the axes' lengths, indexed in their order. Its type is the narrowest signed
        integer that holds m + 1: int8 for m = 100.

    Examples:
        >>> region = jaxsps.sps(jaxsps.fir(u, y, 2), key=0)
        >>> ranks = jaxsps.rank_grid(region, [np.linspace(0, 1, 500), np.linspace(-1, 0, 400)])
        >>> ranks.shape, int(ranks.min()), int(ranks.max())
        ((500, 400), 1, 100)
    """
    test = rank_test_of(region)
    values = read_axes(axes, test.d)
    shape, dtype = tuple(map(len, values)), rank_dtype(test.m)
    if out is not None:
        if not is_eager():
            raise InputError("out writes a file, which cannot be done under jit or vmap.")
        first = next((j for j, size in enumerate(shape) if size > 1), 0)
        return _write(Path(out), Tiling(test, values, first), shape, dtype)
    require_memory(
        math.prod(shape) * dtype.itemsize,
        _describe(shape),
        "use fewer points, write it to a file with out=, or reduce it with grid_summary",
        on_host=is_eager(),
    )
    tiling = Tiling(test, values, line_axis(test, shape, range(test.d)))
    table: Any
    if is_eager() and not result_stays(math.prod(shape) * dtype.itemsize):
        table = np.empty((shape[tiling.line], tiling.lines), dtype)
        _fill(table, tiling)
    else:
        table = _traced_table(test, values, tiling.line)
    return table.reshape(-1, *tiling.across).swapaxes(0, tiling.line + 1)[0]


def _line_summaries(segment: Segment, bases: Array) -> Array:
    """For each line of a tile: how many points are inside, the first of them, and the last."""
    least, most = on_host_if_eager(segment.test.accepted).astype(rank_dtype(segment.test.m))

    def inside(ranks: Array, index: Array) -> Array:
        return (ranks >= least) & (ranks <= most) & (index < segment.count)

    return count_and_ends(inside, tile_ranks(segment, bases))


@public
def grid_summary(
    region: Region, axes: Sequence[Any], *, onto: Sequence[int | str] = ()
) -> GridSummary:
    """Count, locate and project the grid points that are inside, without holding the grid.

    It runs on the host, in memory that does not grow with the grid.

    Args:
        axes: as for `rank_grid`, with at most 10¹³ points in all.
        onto: the parameters, by name or position, that `shadow` keeps. Not all of them.

    Returns:
        A `GridSummary`.
    """
    test = rank_test_of(region)
    if not is_eager():
        raise InputError("grid_summary cannot be traced: under jit or vmap, reduce rank_grid.")
    values, kept = read_axes(axes, test.d), coordinate_numbers(region, onto)
    shape = tuple(map(len, values))
    if len(kept) == test.d:
        raise InputError("onto names every parameter, which is the whole map: use rank_grid.")
    if math.prod(shape) > _MOST_POINTS:
        raise InputError(f"{_describe(shape)} is past the limit of 10^13: use fewer, or sample.")
    shadow_shape = [shape[j] for j in kept]
    require_memory(math.prod(shadow_shape), "The shadow", "keep fewer axes", on_host=True)
    line = line_axis(test, shape, [j for j in range(test.d) if j not in kept])
    tiling = Tiling(test, values, line)

    total, shadow = 0, np.zeros(shadow_shape, bool)
    lower, upper = np.full(test.d, np.inf), np.full(test.d, -np.inf)
    for points, lines, result in tiling.map(_line_summaries):
        count, first, last = np.asarray(result, int)[:, : lines.stop - lines.start]
        hit = np.flatnonzero(count)
        if len(hit) == 0:
            continue
        total += int(count.sum())
        low = tiling.bases(lines.start + hit)
        high = low.copy()
        low[:, line], high[:, line] = (values[line][points.start + at[hit]] for at in (first, last))
        lower, upper = np.minimum(lower, low.min(axis=0)), np.maximum(upper, high.max(axis=0))
        places = np.unravel_index(lines.start + hit, tiling.across)
        shadow[tuple(places[j] for j in kept)] = True
    return GridSummary(np.int64(total), lower, upper, shadow)
