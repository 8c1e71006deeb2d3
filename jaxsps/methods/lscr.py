"""Leave-out Sign-dominant Correlation Regions."""

from typing import Any

import jax.numpy as jnp

from jaxsps._backend.precision import public
from jaxsps._backend.pytree import pytree
from jaxsps._backend.types import Array, Thetas
from jaxsps.methods.draw import draw
from jaxsps.methods.products import ENERGY, Products, correlations, product_fields
from jaxsps.models.base import Model, require_model
from jaxsps.perturbations import Perturbation
from jaxsps.sets.region import Region


@pytree
class SeparateCorrelations(Products):
    """Each correlation is ranked alone, and the rank farthest from the middle stands for all."""

    def ranks(self, thetas: Thetas) -> Array:
        sums = self.sums(thetas)
        energy = sums.pop(ENERGY)[0]
        ranks = jnp.stack(
            [
                self.rank_values(
                    z[0], z[1:], jnp.abs(energy) ** (len(term.noise) / 2) / 100, energy
                )
                for term, z in sums.items()
            ]
        )
        lowest, highest = jnp.min(ranks, axis=0), jnp.max(ranks, axis=0)
        return jnp.where(lowest < self.m + 1 - highest, lowest, highest)


@public
def lscr(
    model: Model,
    *,
    noise_lags: int,
    input_lags: int,
    key: Any = None,
    perturbation: Perturbation | None = None,
    confidence: float = 0.95,
    m: int | None = None,
    block: int = 1,
) -> Region:
    """The θ for which no single correlation is extreme among its signed sums.

    Each of the K correlations keeps the ranks q < rank ≤ m − q, with q = (1 − confidence)·m/(2K).
    One correlation gives an exact region; with several, the probability is at least `confidence`.
    It is the cheapest general method, and the most conservative when K is large.

    The arguments are those of `spcr`. m defaults to the smallest from 100 up that makes q whole.

    Returns:
        A `Region`. See Campi and Weyer (2005).

    Examples:
        >>> jaxsps.lscr(jaxsps.fir(u, y, 2), noise_lags=0, input_lags=2, key=0)
        Region(LSCR, 95% at least, m=160, 197 rows; u[t-1], u[t-2])
    """
    require_model(model)
    terms = [term._replace(signs=(0,)) for term in correlations(model, noise_lags, input_lags)]
    drawn = draw(model, key, perturbation, confidence, m, block, tails=2 * len(terms))
    test = SeparateCorrelations(**product_fields(drawn, terms, input_lags))
    return drawn.region("LSCR", test, "exact" if len(terms) == 1 else "at least")
