"""The curve along which an offset cancels the steady response to the inputs' mean levels."""

import jax.numpy as jnp
from jaxtyping import Float

from jaxsps._backend.pytree import pytree
from jaxsps._backend.types import Array
from jaxsps.models.transfer import LinearSystem


@pytree
class OffsetCurve:
    """With an F, good fits lie along offset = constant − Σ level · B(1)/F(1).

    Far from zero input the good fits lie very close to that curve, so searches must follow it.
    """

    levels: Float[Array, "offsets inputs"]
    system: LinearSystem

    def shift(self, thetas: Array) -> Array:
        """For θ of shape (…, d), the change in θ that cancels the steady response."""
        steady = self.system.gains(thetas) @ self.levels.T
        return jnp.zeros_like(thetas).at[..., -len(self.levels) :].set(-steady)
