import jax
import numpy as np
import pytest

from jaxsps._backend import linalg


@pytest.fixture(autouse=True)
def _x64():
    with jax.enable_x64(True):
        yield


@pytest.mark.parametrize("size", [1, 2, 4, 5, 7])
def test_factorisations_agree_with_numpy(size):
    tall = np.random.default_rng(size).normal(size=(6, 20, size))
    gram = tall.mT @ tall

    @jax.jit
    def factor(tall, gram):
        lower = linalg.cholesky(gram)
        inverse = linalg.invert_triangle(lower, lower=True)
        return lower, inverse, linalg.eigh(gram), jax.vmap(linalg.qr_triangle)(tall.mT)

    lower, inverse, (values, vectors), triangle = jax.device_get(factor(tall, gram))
    np.testing.assert_allclose(lower, np.linalg.cholesky(gram), atol=1e-12)
    np.testing.assert_allclose(inverse, np.linalg.inv(lower), atol=1e-12)
    np.testing.assert_allclose(vectors * values[:, None] @ vectors.mT, gram, atol=1e-12)
    np.testing.assert_allclose(np.abs(triangle), np.abs(np.linalg.qr(tall, "r")), atol=1e-12)


def test_lapack_never_gets_a_batch_on_the_cpu():
    if jax.default_backend() != "cpu":
        pytest.skip("only the CPU's thread pool can deadlock")
    text = jax.jit(jax.vmap(linalg.cholesky)).lower(np.ones((3, 9, 8, 8))).as_text()
    calls = [line for line in text.splitlines() if "lapack" in line]
    assert calls and all("(tensor<8x8xf64>)" in line for line in calls)
