"""The curve along which an offset cancels the steady response to the inputs' mean levels."""

import jax.numpy as jnp
from jaxtyping import Float

from jaxsps._backend.pytree import pytree, static
from jaxsps._backend.types import Array
from jaxsps.data.dynamics import Orders


@pytree
class OffsetCurve:
    """With an F, good fits lie along offset = constant − Σ level · B(1)/F(1).

    Far from zero input the good fits lie very close to that curve, so searches must follow it.
    """

    levels: Float[Array, " inputs"]
    orders: Orders = static()

    def shift(self, thetas: Array) -> Array:
        """For θ of shape (…, d), the change in θ that cancels the steady response."""
        form = self.orders
        steady = sum(
            level * thetas[..., form.b(j)].sum(-1) / (1 - thetas[..., form.f(j)].sum(-1))
            for j, level in enumerate(self.levels)
        )
        return jnp.zeros_like(thetas).at[..., -1].set(-steady)
