"""Data Perturbation, with permutations."""

from typing import Any

from jaxsps._backend.precision import public
from jaxsps.methods.common import draw, region
from jaxsps.methods.rebuilt import rebuilt_region, require_open_loop
from jaxsps.models.base import Model
from jaxsps.models.regression import Regression
from jaxsps.perturbations import Perturbation
from jaxsps.sets.base import Region
from jaxsps.sets.quadric.setup import make_quadrics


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

    Example:
        >>> jaxsps.dp(jaxsps.fir(u, y, 2, offset=True), key=0)
        Region(DP, 95% exact, m=100, 197 rows; u[t-1], u[t-2])
    """
    drawn = draw(model, key, perturbation, confidence, m, block, permutes=True)
    require_open_loop("dp", model)
    if not isinstance(model, Regression) or model.past_outputs:
        return rebuilt_region("DP", model, drawn)
    regressors, outputs = model.regressors, model.outputs
    names, precision = model.names, model.precision
    if model.dynamics and model.dynamics.offset:
        regressors, names, precision = regressors[:, :-1], names[:-1], precision[:-1]
        table = Table(regressors - regressors.mean(axis=0), outputs - outputs.mean())
    else:
        table = Table(regressors, outputs)
    test = make_quadrics(table, precision, drawn.source, drawn.q, names)
    return region("DP", model, test, drawn)
