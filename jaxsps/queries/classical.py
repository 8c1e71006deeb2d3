"""The classical confidence ellipsoid, for comparison."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxsps._backend.checks import probability
from jaxsps._backend.devices import require_memory
from jaxsps._backend.kernels import kernel
from jaxsps._backend.precision import EPSILON, is_traced, public
from jaxsps.models.base import Model, require_model, require_rows
from jaxsps.models.design import Fit
from jaxsps.models.equations import Equations
from jaxsps.sets.ellipsoid import Ellipsoid, Factored


@kernel()
def _classical(equations: Equations, quantile: Any) -> tuple[Ellipsoid, Fit]:
    fit, n = equations.fit(), jnp.sum(equations.tested)
    whiten, d = fit.factor / jnp.sqrt(n), len(fit.estimate)
    frame = Factored(whiten, fit.to_theta * jnp.sqrt(n), jnp.eye(d), jnp.full(2, EPSILON))
    level = d * quantile * fit.residual**2 / (n - d) / n
    return Ellipsoid(fit.estimate, whiten.T @ whiten, level, frame), fit


@public
def f_ellipsoid(model: Model, *, confidence: float = 0.95) -> Ellipsoid:
    """The textbook ellipsoid (θ − θ̂)ᵀ R_n (θ − θ̂) ≤ d σ̂² F(d, n − d) / n.

    It has the stated confidence only for fixed regressors and independent Gaussian noise of one
    variance. Elsewhere it is asymptotic at best, and has no guarantee. n counts the tested rows.

    Returns:
        An `Ellipsoid`.

    Examples:
        >>> bool(jaxsps.f_ellipsoid(jaxsps.fir(u, y, 2)).contains([0.75, -0.3]))
        True
    """
    from scipy.special import fdtri

    model, level = require_model(model), probability("confidence", confidence)
    n, d = len(model.rows), len(model.names)
    require_memory(
        (24 * (d + 1) if model.regression() else 96 * (d + 3)) * n + 64 * d**2,
        f"An F ellipsoid of {n:,} rows and {d:,} parameters",
        "use fewer rows or parameters",
    )
    equations = model.equations(model.padded_size(tight=False))
    if is_traced(rows := equations.tested.sum()):
        # JAX has no F quantile, so it is looked up among those of every possible count.
        quantile = jnp.asarray(fdtri(d, np.arange(n + 1) - d, level))[rows]
    else:
        require_rows(int(rows), d)
        quantile = fdtri(d, rows - d, level)
    ellipsoid, fit = _classical(equations, quantile)
    model.require_identifiable(fit)
    return ellipsoid
