"""What all tests share, and what the examples in the docstrings start from."""

import atexit
import os
import shutil
import tempfile

# Workers, notebooks and modules share what they compile, for this run only.
if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
    os.environ["JAX_COMPILATION_CACHE_DIR"] = tempfile.mkdtemp()
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    atexit.register(shutil.rmtree, os.environ["JAX_COMPILATION_CACHE_DIR"], ignore_errors=True)
# Test workers share the cores, and idle BLAS threads would spin on them.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import matplotlib
import numpy as np
import pytest

from tests.shapes import import_checked

jaxsps = import_checked("jaxsps")

matplotlib.use("Agg")


def pytest_configure(config):
    # Compiling is most of the quick tests' time. The slow ones run the code that users get.
    if config.option.markexpr == "not slow":
        os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")


@pytest.fixture(autouse=True)
def _example_record(doctest_namespace):
    rng = np.random.default_rng(0)
    u = rng.normal(size=200)
    y = np.convolve(u, [0, 0.75, -0.3])[:200] + 0.3 * rng.laplace(size=200)
    doctest_namespace.update(jaxsps=jaxsps, np=np, u=u, y=y)
