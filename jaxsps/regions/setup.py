"""From the columns of a regression to its quadrics."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np

from jaxsps.models.base import require_rows
from jaxsps.perturbations import Source
from jaxsps.regions.fit import WORST_CONDITION, Table, fit_table, require_independent
from jaxsps.regions.moments import perturbed_moments
from jaxsps.regions.quadric import Quadrics
from jaxsps.runtime.devices import require_memory
from jaxsps.runtime.precision import EPSILON, kernel
from jaxsps.runtime.pytree import Array


@kernel("q")
def _build(table: Table, precision: Array, source: Source, q: int) -> tuple[Quadrics, Array]:
    (n, d), p, own = table.regressors.shape, table.tested, table.own
    fit = fit_table(table, precision)

    def whitened_window(start: Array, count: int) -> Array:
        rows = table.window(start, count)
        error = (rows[-1] - fit.estimate @ rows[own]) / fit.unit
        apart = [] if table.instruments is None else [fit.to_theta.T @ rows[own]]
        return jnp.concatenate([fit.to_basis.T @ rows[:p], *apart, error[None]])

    right = np.append(np.arange(own.start, own.stop), table.width - 1)
    moments = perturbed_moments(whitened_window, source, np.arange(p), right)
    # One step of refinement moves the origin to where Z₀ is least. Then n·Zᵢ = ‖sumsᵢ (z, 1)‖².
    step = moments[0, :, d] @ moments[0, :, :d]
    errors = moments[..., d] - moments[..., :d] @ step
    sums = jnp.concatenate([moments[..., :d], -errors[..., None]], axis=-1)
    # The basis is orthonormal only up to rounding, so Z₀ is computed as each Zᵢ is. Any fixed
    # basis gives a valid test, and equal values come out equal.
    squares = jnp.einsum("ipj,ipk->ijk", sums, sums)

    base = 8 * EPSILON * (np.sqrt(n) + p)
    delta = base + 8 * EPSILON * jnp.sqrt(jnp.sum(fit.spread**2))
    eta, peak = EPSILON * fit.size / fit.unit, jnp.max(squares[:, d, d])
    margin = delta * (squares[0, d, d] + peak) + 4 * eta * (jnp.sqrt(peak) + eta)
    side = jnp.where(source.wins_ties(), 1.0, -1.0)
    # With no noise every Zᵢ ties at the true θ, so π alone decides, within the rounding floor.
    exact_fit, last = fit.residual <= fit.floor, np.arange(d + 1) == d
    forms = jnp.where(exact_fit & np.logical_or.outer(last, last), 0, squares[0] - squares[1:])
    forms += (side * jnp.where(exact_fit, 1, margin))[:, None, None] * np.outer(last, last)
    usable = jnp.all(jnp.abs(fit.spread) < WORST_CONDITION)
    quadrics = Quadrics(
        estimate=fit.estimate + fit.unit * (fit.to_theta @ step),
        unwhiten=fit.unit * fit.to_theta,
        m=source.m,
        band=(1, source.m - q),
        whiten=fit.factor / fit.unit,
        forms=jnp.where(usable, forms, jnp.nan),
        ties=side * delta,
        rounding=jnp.stack([delta, base]),
        unit=fit.unit,
        exact_fit=exact_fit & usable,
        spare=p - d,
    )
    return quadrics, fit.spread


def make_quadrics(
    table: Table,
    precision: Array,
    source: Source,
    q: int,
    names: Sequence[str],
    extra_names: Sequence[str] = (),
) -> Quadrics:
    """Check the size and the columns of a regression, and compute its quadrics."""
    (n, d), p = table.regressors.shape, table.tested
    require_rows(n, p, "columns" + " (the extra ones included)" * bool(extra_names))
    require_memory(
        32 * source.m * (p + 1) * (d + 1) + 24 * n * p,
        f"A region with m = {source.m:,} and d = {d:,}",
        "lower m or the number of parameters",
    )
    quadrics, spread = _build(table, precision, source, q)
    require_independent(spread, table, names, extra_names)
    return quadrics
