"""SPS and DP where the noise is y − g(θ), as in output-error and process models.

The Jacobian J of g holds no noise, so no output is rebuilt: Zᵢ = ‖Qᵀ Wᵢ‖², for an orthonormal basis
Q of J. Its span depends on the poles and dead times alone. With those fixed, g is linear in the
rest of θ, and that slice of the region is cut out by quadrics.
"""

import dataclasses
import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logsumexp
from jaxtyping import Float, Shaped

from jaxsps._backend.batching import Batching
from jaxsps._backend.devices import chunk_length
from jaxsps._backend.linalg import inverse_cholesky, unit_columns
from jaxsps._backend.pytree import pytree
from jaxsps._backend.recursion import clip_overflow
from jaxsps._backend.types import Array, Columns, Series, Theta, Thetas
from jaxsps.models.equations import Invertible
from jaxsps.perturbations import Randomisation
from jaxsps.sets.rays import normalised
from jaxsps.sets.searched.base import Probe, SearchedSet

_RIDGE = 1e-13
_CANCELLED = 1e-15  # A sum of squares from a Gram matrix is unknown below this share of it.
_TRIES = 48


class _Slice(NamedTuple):
    """For the noise and then its slopes: their sums under each perturbation, and their Gram."""

    sums: Float[Array, "m d columns"]
    gram: Float[Array, "columns columns"]


def _student_draws(key: Array, size: int) -> tuple[Array, Array, Array]:
    """Draws of a t law with 4 degrees of freedom, the log of its density, and Gumbel noise.

    The first draw is the centre, which has no weight.
    """
    normal = jax.random.normal(key, (_TRIES, size + 6), jnp.float32).astype(float)
    z = normal[:, :size] / jnp.sqrt(jnp.mean(normal[:, -4:] ** 2, axis=1, keepdims=True))
    height = math.lgamma(2 + size / 2) - size / 2 * math.log(4 * math.pi)
    density = height - (2 + size / 2) * jnp.log1p(jnp.sum(z**2, axis=1) / 4)
    gumbel = -jnp.log(jnp.sum(normal[:, size : size + 2] ** 2, axis=1))
    return z.at[0].set(0), density.at[0].set(jnp.inf), gumbel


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

    def ranks(self, thetas: Thetas) -> Array:
        def values(theta: Theta) -> tuple[Array, Array]:
            noise, _, basis = self._tangent(theta)
            return jnp.sum(self._sums(basis, noise[:, None]) ** 2, axis=(1, 2)), noise @ noise

        return self._ranked(*jax.vmap(values, out_axes=(1, 0))(thetas))

    def _slice(self, theta: Theta) -> _Slice:
        noise, slopes, basis = self._tangent(theta)
        table = jnp.column_stack([noise, slopes])
        return _Slice(self._sums(basis, table), table.T @ table)

    def _slice_ranks(self, found: _Slice, changes: Float[Array, "linear count"]) -> Array:
        """The ranks where the linear parameters have changed by these amounts."""
        x = jnp.vstack([jnp.ones(changes.shape[1]), changes])
        mapped = (
            sum(a[:, None] * b for a, b in zip(row, x)) for row in found.sums.transpose(1, 2, 0)
        )
        energy = jnp.maximum(jnp.sum(x * (found.gram @ x), axis=0), _CANCELLED * found.gram[0, 0])
        return self._ranked(functools.reduce(jnp.add, map(jnp.square, mapped)), energy)

    def line_axes(self) -> np.ndarray:
        return self.equations.linear_parameters()

    def line_ranks(self, along: Theta, points: Array, bases: Thetas) -> Array:
        def on_line(base: Theta) -> Array:
            noise, slopes, basis = self._tangent(jnp.where(along > 0, self.estimate, base))
            table = jnp.column_stack([noise, slopes @ along[np.flatnonzero(self.line_axes())]])
            found = _Slice(self._sums(basis, table), table.T @ table)
            return self._slice_ranks(found, (points - along @ self.estimate)[None])

        return jax.vmap(on_line, out_axes=1)(bases)

    def tile(self, points: int) -> tuple[int, int]:
        return 4096, min(self.batching().chunk, chunk_length(self.m * min(points, 4096)))

    def swept(self) -> np.ndarray:
        return np.flatnonzero(~self.line_axes())

    def probe(self, points: Array, goals: Thetas, keys: Array) -> Probe:
        linear = np.flatnonzero(self.line_axes())
        size, graded = len(linear), dataclasses.replace(self, graded=True)

        def one(point: Array, goal: Theta, key: Array) -> tuple[Theta, Array, Array]:
            base = jnp.asarray(self.estimate).at[self.swept()].set(point)
            found = self._slice(base)
            # The slice lies around the least Z₀, and reaches as far as the other Zᵢ are large.
            gram = found.gram[1:, 1:]
            whiten = inverse_cholesky(gram + jnp.diag(_RIDGE * jnp.diag(gram) + 1e-300))
            centre = -found.gram[0, 1:] @ whiten.T @ whiten
            spread = jnp.sqrt(jnp.mean((found.sums[1:] @ jnp.append(1, centre)) ** 2))
            scale = spread * (self.d**0.5 + 1.1) / (size + 1) ** 0.5
            z, log_density, chance = _student_draws(key, size)
            heading = normalised(whiten @ goal[linear])
            aimed = jnp.linalg.norm(z, axis=1, keepdims=True) * normalised(heading + 0.1 * z[::-1])
            z = jnp.where(jnp.any(goal[linear] != 0), aimed, z)
            changes = centre + scale * z @ whiten
            thetas = jnp.broadcast_to(base, (len(z), self.d)).at[:, linear].add(changes)
            grades = self.grades(graded._slice_ranks(found, changes.T), thetas)
            logs = size * jnp.log(scale) + jnp.sum(jnp.log(jnp.diag(whiten))) - log_density
            logs = jnp.where(grades <= 0, logs, -jnp.inf)
            # Choosing by weight makes the point uniform in the slice.
            merit = jnp.where(jnp.any(goal != 0), thetas @ goal, jnp.maximum(logs, -1e300) + chance)
            chosen = jnp.argmax(jnp.where(grades <= 0, merit, -jnp.inf))
            return thetas[chosen], jnp.min(grades), logsumexp(logs) - np.log(_TRIES - 1)

        return Probe(*jax.vmap(one)(points, goals, keys))
