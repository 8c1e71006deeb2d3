"""The papers' simulated systems and common noise laws, ready for `monte_carlo`."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsps._backend.checks import one_of, whole_number
from jaxsps._backend.filters import recurse, taps
from jaxsps._backend.kernels import kernel
from jaxsps._backend.precision import public
from jaxsps._backend.types import Array
from jaxsps.perturbations import key_words, random_key

PAPER_FIR_THETA = (0.75, -0.3)
BILINEAR_THETA = (0.7, 1.0)

_LAWS: dict[str, Callable[[Array, int], Array]] = {
    "gaussian": lambda key, n: jax.random.normal(key, (n,)),
    "laplace": lambda key, n: jax.random.laplace(key, (n,)) / 2**0.5,
    "uniform": lambda key, n: jax.random.uniform(key, (n,), minval=-(3**0.5), maxval=3**0.5),
    "cauchy": lambda key, n: jax.random.cauchy(key, (n,)),
    "two-valued": lambda key, n: jnp.where(jax.random.bernoulli(key, shape=(n,)), 1.0, -1.0),
    "heteroscedastic": lambda key, n: jax.random.normal(key, (n,)) * _rising_scale(n),
    "skewed": lambda key, n: jax.random.exponential(key, (n,)) - 1,
}
LAWS = tuple(_LAWS)


def _rising_scale(n: int) -> np.ndarray:
    scale = np.geomspace(1, 30, n)
    return scale / np.sqrt(np.mean(scale**2))


@kernel("n", "law")
def _noise(seed: Array, n: int, law: str) -> Array:
    return _LAWS[law](random_key(seed), n)


@public
def noise(key: Any, n: int, law: str = "laplace") -> Array:
    """n independent noise terms, of mean 0 and variance 1 where those exist.

    Args:
        law: "gaussian", "laplace", "uniform", "cauchy", "two-valued", "heteroscedastic" (Gaussian,
            with a spread that grows thirtyfold) or "skewed" (exponential, so not symmetric).
    """
    one_of("law", law, LAWS)
    return _noise(key_words(key), whole_number("n", n, 1), law)


def _input_and_noise(seed: Array, n: int, pole: float, law: str) -> tuple[Array, Array]:
    input_key, noise_key = jax.random.split(random_key(seed))
    u = recurse(np.array([pole]), noise(input_key, n, "gaussian"), np.arange(n))
    return u, noise(noise_key, n, law)


@kernel("n", "law")
def _paper_fir(seed: Array, n: int, law: str) -> tuple[Array, Array]:
    u, errors = _input_and_noise(seed, n, -0.5, law)
    return u, taps(PAPER_FIR_THETA, u, 1, np.arange(n)) + 0.1**0.5 * errors


@public
def paper_fir(key: Any, n: int = 50, law: str = "laplace") -> tuple[Array, Array]:
    """(u, y) of the undermodelling paper's experiment, from rest.

    y[t] = 0.75 u[t−1] − 0.3 u[t−2] + noise of variance 0.1, and u[t] = −0.5 u[t−1] + Gaussian.
    The true θ of `fir(u, y, 2, at_rest=True)` is `PAPER_FIR_THETA`.
    """
    return _paper_fir(key_words(key), whole_number("n", n, 1), law)


@kernel("n", "law")
def _bilinear(seed: Array, n: int, law: str) -> tuple[Array, Array]:
    (a, b), (u, errors) = BILINEAR_THETA, _input_and_noise(seed, n, 0.5, law)
    return u, recurse(np.array([a]), b * u + (u / 2 + 1) * errors, np.arange(n))


@public
def bilinear(key: Any, n: int = 100, law: str = "laplace") -> tuple[Array, Array]:
    """(u, y) of the overview's bilinear example, from rest.

    y[t] = 0.7 y[t−1] + u[t] + (u[t]/2 + 1) noise[t], and u[t] = 0.5 u[t−1] + Gaussian. The true θ
    of `arx(u, y, 1, 1, delay=0, at_rest=True)` is `BILINEAR_THETA`.
    """
    return _bilinear(key_words(key), whole_number("n", n, 1), law)
