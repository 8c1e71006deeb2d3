"""Data Perturbation, with permutations."""

import dataclasses
from typing import Any

from jaxsps._backend.precision import public
from jaxsps.methods.draw import draw
from jaxsps.methods.rebuilt import rebuilt_region
from jaxsps.models.base import Model
from jaxsps.perturbations import Perturbation
from jaxsps.sets.region import Region


@public
def dp(
    model: Model,
    *,
    key: Any = None,
    perturbation: Perturbation | None = None,
    confidence: float = 0.95,
    m: int | None = None,
    block: int = 1,
) -> Region:
    """The Data Perturbation region: permute the noise, and estimate again on each data set.

    It is exact if the noise terms are exchangeable, such as independent with one law. They may be
    skewed, but their spread may not vary. The region is quadric for a regression, and general for
    a model with past outputs.

    Permutations say nothing about a constant. So the `offset` of `fir`, `laguerre`, `kautz` and
    `arx` is left out of θ, and any other constant term is unbounded.

    The arguments are those of `sps`; `perturbation` takes `Permutations`, and `block` must be 1.

    Returns:
        A `Region`. See Kolumbán, Vajk and Schoukens (2015).

    Examples:
        >>> jaxsps.dp(jaxsps.fir(u, y, 2, offset=True), key=0)
        Region(DP, 95% exact, m=100, 197 rows; u[t-1], u[t-2])
    """
    drawn = draw(model, key, perturbation, confidence, m, block, permute=True)
    model.require_open_loop("dp")
    if (linear := drawn.model.regression()) is None or linear.past_outputs:
        return rebuilt_region("DP", drawn)
    if linear.dynamics and linear.dynamics.offset == 1:
        linear = dataclasses.replace(
            linear,
            regressors=linear.centred(linear.regressors[:, :-1]),
            outputs=linear.centred(linear.outputs),
            names=linear.names[:-1],
            precision=linear.precision[:-1],
        )
    return drawn.region("DP", drawn.quadrics(linear))
