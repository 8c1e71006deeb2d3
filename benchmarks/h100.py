"""Compile for an H100 where there is none, and count what the program would launch and move.

It needs JAX's CUDA plugin and compiler, but no driver. Nothing runs, so nothing here is a time.
"""

import math
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
from jax.experimental import topologies

# The published figures of an H100 SXM, under XLA's names for them.
_CARD = {
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "device_memory_size": 80 * 10**9,
    "memory_bandwidth": 3350 * 10**9,
    "l2_cache_size": 50 * 2**20,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "registers_per_block_limit": 2**16,
    "registers_per_core_limit": 2**16,
    "shared_memory_per_block": 48 * 2**10,
    "shared_memory_per_block_optin": 227 * 2**10,
    "shared_memory_per_core": 228 * 2**10,
    **{f"block_dim_limit_{k}": n for k, n in zip("xyz", (2**31 - 1, 2**16 - 1, 2**16 - 1))},
    **{f"thread_dim_limit_{k}": n for k, n in zip("xyz", (1024, 1024, 64))},
    "cuda_compute_capability": "{major: 9}",
    **{f"{part}_version": '"13.0.0"' for part in ("driver", "runtime", "compile_time_toolkit")},
}
_NO_LAUNCH = re.compile(r"parameter|constant|bitcast|tuple|get-tuple-element|.*-done")
_INSTRUCTION = re.compile(r"^ +(?:ROOT )?%(\S+) = (.*?) ([a-z][\w-]*)\((.*)$", re.M)


class Counts(NamedTuple):
    """Kernel launches, and the bytes that they write."""

    launches: int
    written: float


def _card() -> Any:
    fields = " ".join(f"{name}: {value}" for name, value in _CARD.items())
    text = f'gpu_device_info {{{fields}}} platform_name: "CUDA" dnn_version_info {{major: 9}}'
    return topologies.get_topology_desc("", "cuda", target_config=text, topology="1x1x1").devices[0]


def _bytes(shapes: str) -> int:
    # Arrays of one axis of bytes are the workspaces of library calls.
    arrays = re.findall(r"(?:pred|[a-z]+(\d+))\[([\d,]*)\]", re.sub(r", s8\[\d+\]", "", shapes))
    sizes = ((bits, map(int, filter(None, axes.split(",")))) for bits, axes in arrays)
    return sum(int(bits or 8) // 8 * math.prod(axes) for bits, axes in sizes)


def _count(computations: dict[str, str], name: str, trips: int = 1) -> Counts:
    """A loop of unknown length counts once, and a conditional as its cheaper branch."""
    found = []
    for result, shapes, operation, rest in _INSTRUCTION.findall(computations[name]):
        if operation == "while":
            known = re.search(r'known_trip_count":\{"n":"(\d+)', rest)
            body = re.findall(r"body=%([\w.-]+)", rest)[0]
            turns = int(known[1]) if known else 1
            found.append([turns * part for part in _count(computations, body, turns)])
        elif operation in ("call", "conditional"):
            called = set(re.findall(r"%([\w.-]+)", rest)) & computations.keys()
            found.append(min(_count(computations, one) for one in called))
        elif not _NO_LAUNCH.fullmatch(operation):
            # An update in place fills its array once in the course of its loop.
            in_place = "dynamic_update_slice" in result.replace("-", "_")
            found.append([1, _bytes(shapes) / (trips if in_place else 1)])
    return Counts(sum(one[0] for one in found), sum(one[1] for one in found))


def counts(function: Callable[..., Any], *arguments: Any) -> Counts:
    """What one call of `jax.jit(function)` would do."""
    device = _card()
    place = jax.sharding.SingleDeviceSharding(device)
    shapes = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=place), arguments
    )
    # The library's radix sort asks the device for its workspace.
    jitted = jax.jit(function, compiler_options={"xla_gpu_enable_cub_radix_sort": False})
    with jax.default_device(device):
        lowered = jitted.lower(*shapes)
    text = lowered.compile().as_text()
    computations = dict(re.findall(r"^(?:ENTRY )?%(\S+) [^\n]*\{\n(.*?)^\}", text, re.M | re.S))
    return _count(computations, re.findall(r"^ENTRY %(\S+)", text, re.M)[0])
