"""Models given by a noise map and its inverse, and their prediction-error estimate."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from jaxsps._backend.kernels import kernel
from jaxsps._backend.linalg import safe_norm, solve
from jaxsps._backend.pytree import pytree
from jaxsps._backend.types import Array
from jaxsps.models.base import Model
from jaxsps.models.valley import Valley

_MOST_STEPS = 200
_SETTLED = 1e-12
_LARGEST_DAMPING = 1e12


@pytree
class Invertible(Model):
    """A model that need not be linear in θ.

    Attributes:
        estimate: the θ that minimises the squared noise, as found by a local search.
        tested: whether each row is tested; the others only start the model's filters.
    """

    estimate: Array
    tested: Array

    def recover(self, theta: Array, outputs: Array) -> Array:
        """The noise that θ implies for any output sequence."""
        raise NotImplementedError

    def simulate(self, theta: Array, noise: Array) -> Array:
        """The inverse of `recover`."""
        raise NotImplementedError

    def valley(self) -> Valley | None:
        """The curve that searches in θ must follow, if there is one."""
        return None

    def noise(self, theta: Array) -> Array:
        return jnp.where(self.tested, self.recover(theta, self.outputs), 0)


@kernel()
def estimated_noise(model: Model) -> Array:
    """The noise of an invertible model at its estimate."""
    assert isinstance(model, Invertible)
    return model.noise(model.estimate)


def minimise_squares(noise: Callable[[Array], Array], start: Array) -> tuple[Array, Array]:
    """Levenberg-Marquardt from `start`: the θ reached, and the norm of its noise."""

    def size(theta: Array) -> Array:
        return jnp.nan_to_num(safe_norm(noise(theta)), nan=jnp.inf, posinf=jnp.inf)

    def step(state: tuple) -> tuple:
        theta, best, damping, count, _ = state
        jacobian = jax.jacfwd(noise)(theta)
        norms = safe_norm(jacobian)
        norms = jnp.where(norms > 0, norms, 1)
        scaled = jacobian / norms
        gram = scaled.T @ scaled + damping * jnp.eye(len(theta))
        trial = theta - solve(gram, scaled.T @ noise(theta)[:, None])[:, 0] / norms
        reached = size(trial)
        better = reached < best
        settled = jnp.abs(best - reached) <= _SETTLED * reached
        damping = jnp.where(better, damping / 10, damping * 10)
        theta, best = jnp.where(better, trial, theta), jnp.minimum(best, reached)
        return theta, best, damping, count + 1, settled | (damping > _LARGEST_DAMPING)

    state = (start, size(start), jnp.asarray(1e-3, start.dtype), 0, False)
    return jax.lax.while_loop(lambda s: (s[3] < _MOST_STEPS) & ~s[4], step, state)[:2]
