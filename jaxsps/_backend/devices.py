"""The devices in use, and how much memory a job may take on them."""

import contextlib
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax

from jaxsps._backend.errors import InputError

_CPU_CHUNK_BYTES = 2**22  # Stays in cache, and is reused by the allocator without page faults.
_CHUNKS_IN_MEMORY = 16
_UNKNOWN_MEMORY = 2**34
_QUICKLY_COPIED = 2**20
_ALWAYS_FITS = 2**25
_WITH_FLOAT64 = ("cpu", "gpu", "cuda", "rocm")
_OWN_GROUPS = Path("/proc/self/cgroup")
_GROUPS = Path("/sys/fs/cgroup")


def devices() -> list[Any]:
    """Every device of every process, or the one chosen with `jax.default_device`."""
    chosen = jax.default_device.value
    if chosen is None:
        return jax.devices()
    return jax.devices(chosen) if isinstance(chosen, str) else [chosen]


def on_cpu() -> bool:
    """Whether kernels run on the CPU."""
    return devices()[0].platform == "cpu"


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""


def _group_limits() -> Iterator[int]:
    """The memory limits of this process's cgroup, v1 or v2, and of each one above it."""
    # A container may see its own group as the root, so the roots are read in any case.
    for line in ["0::/", "0:memory:/", *_read(_OWN_GROUPS).splitlines()]:
        _, controllers, name = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        group, file = Path(name.lstrip("/")), "limit_in_bytes" if controllers else "max"
        for folder in (group, *group.parents):
            if (limit := _read(_GROUPS / controllers / folder / f"memory.{file}")).isdigit():
                yield int(limit)


@functools.cache
def host_memory() -> int:
    """Bytes of memory that this machine, or this process's container or job, has."""
    import psutil

    return min([psutil.virtual_memory().total, *_group_limits()])


def device_memory() -> int:
    """Bytes of memory that the least of this process's devices in use has."""
    return host_memory() if on_cpu() else min(map(_accelerator_memory, devices()))


@functools.cache
def _accelerator_memory(device: Any) -> int:
    # A device of another process, or one that is only compiled for, keeps no statistics.
    with contextlib.suppress(jax.errors.JaxRuntimeError):
        return (device.memory_stats() or {}).get("bytes_limit", _UNKNOWN_MEMORY)
    return _UNKNOWN_MEMORY


def require_float64() -> None:
    """Refuse a device on which the rounding margins of the bounds would not hold."""
    if (device := devices()[0]).platform.lower() not in _WITH_FLOAT64:
        raise RuntimeError(
            f"jaxsps needs float64 arithmetic, which a {device.platform} device lacks: set "
            'JAX_PLATFORMS=cpu, or call it inside jax.default_device(jax.devices("cpu")[0]).'
        )


def chunk_length(bytes_each: float, least: int = 1) -> int:
    """How many items of this size to process at once: a power of two, or `least`."""
    budget = _CPU_CHUNK_BYTES if on_cpu() else device_memory() // _CHUNKS_IN_MEMORY
    return max(least, 1 << max(int(budget // bytes_each).bit_length() - 1, 0))


def worth_keeping_on_device(size: float) -> bool:
    """Whether to keep this many bytes from the host, at the cost of compiling for their shape."""
    return size > _QUICKLY_COPIED and not on_cpu()


def is_on_accelerator(values: Any) -> bool:
    """Whether these values are on a device from which a copy to the host would be slow."""
    concrete = isinstance(values, jax.Array) and not isinstance(values, jax.core.Tracer)
    return concrete and worth_keeping_on_device(values.nbytes)


def require_memory(needed: float, job: str, remedy: str, *, on_host: bool = False) -> None:
    """Refuse a job that cannot fit, before anything is allocated."""
    if needed < _ALWAYS_FITS:
        return
    available = 0.8 * (host_memory() if on_host else device_memory())
    if needed > available:
        raise InputError(
            f"{job} needs {needed / 2**30:,.1f} GiB of memory, and the limit here is "
            f"{available / 2**30:,.1f} GiB: {remedy}."
        )
