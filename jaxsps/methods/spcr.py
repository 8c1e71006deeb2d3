"""Sign-Perturbed Correlation Regions."""

from typing import Any

from jaxsps._backend.elimination import inverse_quadratic_form
from jaxsps._backend.precision import public
from jaxsps._backend.pytree import pytree, static
from jaxsps._backend.types import Array, Thetas
from jaxsps.methods.draw import draw
from jaxsps.methods.products import ENERGY, Products, Term, correlations, product_fields
from jaxsps.models.base import Model
from jaxsps.perturbations import Perturbation
from jaxsps.sets.region import Region


def _times(one: Term, other: Term) -> Term:
    """The product of two terms. A sign that enters twice cancels."""
    return Term(
        tuple(sorted(one.noise + other.noise)),
        tuple(sorted(one.inputs + other.inputs)),
        tuple(sorted(set(one.signs) ^ set(other.signs))),
    )


@pytree
class StackedCorrelations(Products):
    """Zᵢ = (Σ Cₜ)ᵀ (Σ CₜCₜᵀ)⁻¹ (Σ Cₜ), for the vector Cₜ of the `stacked` correlations."""

    stacked: tuple[Term, ...] = static()

    def ranks(self, thetas: Thetas) -> Array:
        sums = self.sums(thetas)
        gram = [[sums[_times(one, other)] for other in self.stacked] for one in self.stacked]
        values = inverse_quadratic_form(gram, [sums[term] for term in self.stacked])
        return self.rank_values(values[0], values[1:], 1.0, sums[ENERGY][0])


@public
def spcr(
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
    """The θ whose noise looks uncorrelated with its own past and with the input.

    It is exact under the assumptions of `sps`, for any model, and rebuilds no outputs. In closed
    loop it takes the reference in place of the input. The region is general, and need be neither
    bounded nor connected.

    Args:
        noise_lags: k: the correlations WₜWₜ₋₁ … WₜWₜ₋ₖ. Noise before the first row counts as zero.
        input_lags: l: that many correlations with each input, from u[t−delay] back. For a `linear`
            model the columns stand for the input. Take k + l ≥ d.
        block: above 1, the signs go on the products, which with noise lags is approximate.

    The other arguments are those of `sps`.

    Returns:
        A `Region`. See Carè, Csáji, Campi and Weyer (2018).

    Examples:
        >>> region = jaxsps.spcr(jaxsps.arx(u, y, 1, 2), noise_lags=1, input_lags=2, key=0)
        >>> jaxsps.contains(region, [[0, 0.75, -0.3], [0.5, 0.75, -0.3]]).tolist()
        [True, False]
    """
    drawn = draw(model, key, perturbation, confidence, m, block)
    # One sign for a block would cancel in WₜWₜ₋ᵣ, so there it goes on the product.
    stacked = tuple(
        term._replace(signs=term.noise if block == 1 else (0,))
        for term in correlations(model, noise_lags, input_lags)
    )
    terms = [*stacked, *(_times(one, other) for one in stacked for other in stacked)]
    fields = product_fields(drawn, terms, input_lags)
    exact = block == 1 or noise_lags == 0 or len(stacked) == 1
    test = StackedCorrelations(**fields, stacked=stacked)
    return drawn.region("SPCR", test, "exact" if exact else "approximate")
