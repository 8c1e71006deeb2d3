"""SPS and DP where the noise is y − g(θ), as in output-error and process models.

The Jacobian J of g holds no noise, so no output is rebuilt: Zᵢ = ‖Qᵀ Wᵢ‖², for an orthonormal basis
Q of J. Its span depends on the poles and dead times alone. With those fixed, g is linear in the
rest of θ, and that slice of the region is cut out by quadrics.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Shaped

from jaxsps._backend.batching import Batching
from jaxsps._backend.devices import chunk_length
from jaxsps._backend.linalg import inverse_cholesky, unit_columns
from jaxsps._backend.pytree import pytree
from jaxsps._backend.recursion import clip_overflow
from jaxsps._backend.types import Array, Columns, Ranks, Series, Theta, Thetas
from jaxsps.models.equations import Invertible
from jaxsps.perturbations import Randomisation
from jaxsps.sets.searched.base import SearchedSet

_RIDGE = 1e-13


@pytree
class OutputError(SearchedSet):
    """The test of a model whose `equations` have `linear_parameters`."""

    equations: Invertible
    randomisation: Randomisation
    drawn: Shaped[Array, "m n"]

    def batching(self) -> Batching:
        rows = len(self.equations.outputs)
        return Batching(chunk_length(32 * (rows + self.m) * (self.d + 1), least=4), 4)

    def _tangent(self, theta: Theta) -> tuple[Series, Columns, Columns]:
        """The noise, its slopes in the linear parameters, and a basis of the Jacobian."""
        model, linear = self.equations, self.equations.linear_parameters()
        # Any numerator without a common factor gives the same span, and zero would give none.
        generic = jnp.where(linear, self.estimate, theta)
        slopes = jax.jacfwd(model.recover)(generic, model.outputs)
        recovered = jnp.column_stack([model.recover(theta, model.outputs), slopes])
        table = model.cleaned(theta, recovered / self.noise_scale)
        basis = unit_columns(clip_overflow(jnp.nan_to_num(table[:, 1:])))
        gram = basis.T @ basis
        ridge = jnp.diag(_RIDGE * jnp.diag(gram) + 1e-300)
        basis = basis @ inverse_cholesky(gram + ridge).T
        return table[:, 0], table[:, 1 + np.flatnonzero(linear)], basis

    def _sums(self, basis: Columns, noise: Columns) -> Float[Array, "m d _"]:
        return self.randomisation.projections(self.drawn, basis, noise)

    def _ranked(self, values: Float[Array, "m count"], energy: Array) -> Array:
        return self.rank_values(values[0], values[1:], energy / self.randomisation.count, energy)

    def ranks(self, thetas: Thetas) -> Ranks:
        def values(theta: Theta) -> tuple[Array, Array]:
            noise, _, basis = self._tangent(theta)
            return jnp.sum(self._sums(basis, noise[:, None]) ** 2, axis=(1, 2)), noise @ noise

        return self._ranked(*jax.vmap(values, out_axes=(1, 0))(thetas))
