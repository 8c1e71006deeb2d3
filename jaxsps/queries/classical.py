"""The classical confidence ellipsoid, for comparison."""

import jax.numpy as jnp
import numpy as np

from jaxsps._backend.checks import probability
from jaxsps._backend.devices import require_memory
from jaxsps._backend.kernels import kernel
from jaxsps._backend.precision import EPSILON, is_traced, public
from jaxsps._backend.types import Array
from jaxsps.models.base import Model, require_model, require_rows
from jaxsps.models.invertible import Invertible
from jaxsps.sets.ellipsoid import Ellipsoid
from jaxsps.sets.searched.base import linearised_fit, require_identifiable


@kernel()
def _classical(model: Model, n: Array, quantile: Array) -> tuple[Ellipsoid, Array]:
    fit, d = linearised_fit(model), len(model.names)
    whiten = fit.factor / jnp.sqrt(n)
    frame = Frame(whiten, fit.to_theta * jnp.sqrt(n), jnp.eye(d), jnp.full(2, EPSILON))
    level = d * quantile * fit.residual**2 / (n - d) / n
    return Ellipsoid(fit.estimate, whiten.T @ whiten, level, frame), fit.spread


@public
def f_ellipsoid(model: Model, *, confidence: float = 0.95) -> Ellipsoid:
    """The textbook ellipsoid (θ − θ̂)ᵀ R_n (θ − θ̂) ≤ d σ̂² F(d, n − d) / n.

    It has the stated confidence only for fixed regressors and independent Gaussian noise of one
    variance. Elsewhere it is asymptotic at best, and has no guarantee. n counts the tested rows.

    Example:
        >>> bool(jaxsps.f_ellipsoid(jaxsps.fir(u, y, 2)).contains([0.75, -0.3]))
        True
    """
    from scipy.special import fdtri

    require_model(model)
    n, d = len(model.rows), len(model.names)
    level = probability("confidence", confidence)
    require_memory(
        (96 * (d + 3) if isinstance(model, Invertible) else 24 * (d + 1)) * n + 64 * d**2,
        f"An F ellipsoid of {n:,} rows and {d:,} parameters",
        "use fewer rows or parameters",
    )
    rows = model.tested.sum() if isinstance(model, Invertible) else n
    if is_traced(rows):
        # JAX has no F quantile, so it is looked up among those of every possible count.
        quantile: Array = jnp.asarray(fdtri(d, np.arange(n + 1) - d, level))[rows]
    else:
        rows = int(rows)
        require_rows(rows, d)
        quantile = np.float64(fdtri(d, rows - d, level))
    ellipsoid, spread = _classical(model, rows * np.float64(1), quantile)
    require_identifiable(model, spread)
    return ellipsoid
