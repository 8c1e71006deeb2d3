"""The Threefry-2x32 hash of Salmon and others (2011), with the bits that `jax.random` gives.

JAX's own is a loop on the CPU, which takes 0.4 s to compile. This one also runs in NumPy.
"""

from typing import Any

import numpy as np

from jaxsps._backend.types import Array

_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)
_PARITY = np.uint32(0x1BD11BDA)


def threefry(key: Array, low: Any, high: Any) -> Array:
    """A random uint64 for each pair of uint32 counters, under a key of two uint32."""
    keys = key[0], key[1], key[0] ^ key[1] ^ _PARITY
    with np.errstate(over="ignore"):
        low, high = low + keys[0], high + keys[1]
        for step in range(1, 6):
            for rotation in _ROTATIONS[1 - step % 2]:
                low = low + high
                high = (high << rotation | high >> 32 - rotation) ^ low
            low, high = low + keys[step % 3], high + (keys[(step + 1) % 3] + step)
    return high.astype(np.uint64) << 32 | low
