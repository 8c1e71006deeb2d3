import sys

import jax
import pytest

from jaxsps._backend import devices


@pytest.fixture
def as_if_on_a_gpu(monkeypatch):
    """Take the accelerator's branches on whatever device there is, with small limits."""
    jax.clear_caches()
    real = devices.on_cpu
    for module in [m for name, m in sys.modules.items() if name.startswith("jaxsps.")]:
        if getattr(module, "on_cpu", None) is real:
            monkeypatch.setattr(module, "on_cpu", lambda: False)
    monkeypatch.setattr(devices, "_accelerator_memory", lambda device: 2**28)
    monkeypatch.setattr(devices, "_QUICKLY_COPIED", 2**10)
    yield
    jax.clear_caches()
