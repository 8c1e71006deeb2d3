"""What the examples in the docstrings start from."""

import matplotlib
import numpy as np
import pytest

import jaxsps

matplotlib.use("Agg")


@pytest.fixture(autouse=True)
def _example_record(doctest_namespace):
    rng = np.random.default_rng(0)
    u = rng.normal(size=200)
    y = np.convolve(u, [0, 0.75, -0.3])[:200] + 0.3 * rng.laplace(size=200)
    doctest_namespace.update(jaxsps=jaxsps, np=np, u=u, y=y)
