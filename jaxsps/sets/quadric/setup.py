"""From the columns of a regression to its quadrics."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np

from jaxsps._backend.batching import map_chunks
from jaxsps._backend.devices import chunk_length, require_memory
from jaxsps._backend.kernels import kernel
from jaxsps._backend.linalg import product
from jaxsps._backend.moments import perturbed_moments
from jaxsps._backend.precision import EPSILON
from jaxsps._backend.types import Array
from jaxsps.models.base import require_rows
from jaxsps.models.table import WORST_CONDITION, fit_table, require_independent
from jaxsps.perturbations import Source
from jaxsps.sets.quadric.forms import Quadrics


@kernel("q")
def _build(table: Table, precision: Array, source: Source, q: int) -> tuple[Quadrics, Array]:
    (n, d), p, own = table.regressors.shape, table.tested, table.own
    fit = fit_table(table, precision)

    def whitened_window(start: Array, count: int) -> Array:
        rows = table.window(start, count)
        error = (rows[-1] - fit.estimate @ rows[own]) / fit.unit
        apart = [] if table.instruments is None else [fit.to_theta.T @ rows[own]]
        return jnp.concatenate([fit.to_basis.T @ rows[:p], *apart, error[None]])

    moments = perturbed_moments(whitened_window, source, p, own, table.width)
    # One step of refinement moves the origin to where Z₀ is least. Then n·Zᵢ = ‖sumsᵢ (z, 1)‖².
    step = moments[0, :, d] @ moments[0, :, :d]
    errors = product(moments, jnp.append(-step, 1)[:, None])
    energies = product(errors.mT, errors)[:, 0, 0]

    base = 8 * EPSILON * (np.sqrt(n) + p)
    delta = base + 8 * EPSILON * jnp.sqrt(jnp.sum(fit.spread**2))
    eta, peak = EPSILON * fit.size / fit.unit, jnp.max(energies)
    margin = delta * (energies[0] + peak) + 4 * eta * (jnp.sqrt(peak) + eta)
    side = jnp.where(source.wins_ties(), 1.0, -1.0)
    exact_fit, last = fit.residual <= fit.floor, np.arange(d + 1) == d
    usable = jnp.all(jnp.abs(fit.spread) < WORST_CONDITION)

    def square(moment: Array, error: Array) -> Array:
        sums = jnp.where(last, -error, moment)
        return product(sums.mT, sums)

    # The basis is orthonormal only up to rounding, so Z₀ is computed as each Zᵢ is. Any fixed
    # basis gives a valid test, and equal values come out equal.
    first = square(moments[0], errors[0])

    def forms(parts: tuple[Array, Array, Array]) -> Array:
        # With no noise every Zᵢ ties at the true θ, so π alone decides, within the rounding floor.
        plain = jnp.where(exact_fit & (last | last[:, None]), 0, first - square(*parts[:2]))
        tie = parts[2][:, None, None] * jnp.where(exact_fit, 1, margin)
        return jnp.where(usable, plain + jnp.where(last & last[:, None], tie, 0), jnp.nan)

    quadrics = Quadrics(
        estimate=fit.estimate + fit.unit * (fit.to_theta @ step),
        unwhiten=fit.unit * fit.to_theta,
        m=source.m,
        band=(1, source.m - q),
        whiten=fit.factor / fit.unit,
        forms=map_chunks(
            forms, (moments, errors, jnp.append(0, side)), chunk_length(64 * p * d), 1
        ),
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
