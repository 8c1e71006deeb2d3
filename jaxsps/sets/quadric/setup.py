"""From the columns of a regression to its quadrics."""

from typing import Any

import numpy as np
from jaxtyping import Int

from jaxsps._backend.batching import map_chunks
from jaxsps._backend.devices import chunk_length
from jaxsps._backend.kernels import kernel
from jaxsps._backend.linalg import product
from jaxsps._backend.precision import EPSILON, namespace, on_host_if_eager
from jaxsps._backend.types import Array
from jaxsps.models.design import WORST_CONDITION, Design, fit_design
from jaxsps.sets.quadric.answers import QuadricSet


@kernel(in_numpy=lambda table, randomisation, *_: randomisation.suits_host(table.width))
def build_quadrics(
    table: Design, randomisation: Any, accepted: Int[Array, "2"], sums: Array | None
) -> tuple[QuadricSet, Array]:
    """The set, and the fit's `scaled_inverse`. The margins are derived in docs/maths.md.

    Args:
        sums: for redrawn inputs, Qᵢᵀ[Φ, y]. Otherwise the randomisation makes them.
    """
    xp = namespace(table)
    d, p, own = table.regressors.shape[1], table.tested, table.own
    fit = on_host_if_eager(fit_design(table))
    if sums is None:
        moments = randomisation.moments(
            table.whitened(fit), np.arange(p), np.r_[own, table.width - 1]
        )
    else:
        error = (sums[..., -1] - sums[..., :-1] @ fit.estimate) / fit.noise_scale
        moments = xp.concatenate([sums[..., :-1] @ fit.to_theta, error[..., None]], axis=-1)
    # One step of refinement moves the origin to where Z₀ is least. Then n·Zᵢ = ‖sumsᵢ (z, 1)‖².
    step = moments[0, :, d] @ moments[0, :, :d]
    errors = product(moments, xp.append(-step, 1)[:, None])
    energies = product(errors.mT, errors)[:, 0, 0]

    base = 8 * EPSILON * (xp.sqrt(table.rows) + p)
    delta = base + 8 * EPSILON * xp.sqrt(xp.sum(fit.scaled_inverse**2))
    eta, peak = EPSILON * fit.size / fit.noise_scale, xp.max(energies)
    margin = delta * (energies[0] + peak) + 4 * eta * (xp.sqrt(peak) + eta)
    side = xp.where(randomisation.wins_ties(), 1.0, -1.0)
    exact_fit, last = fit.residual <= fit.floor, np.arange(d + 1) == d
    usable = xp.all(xp.abs(fit.scaled_inverse) < WORST_CONDITION)

    def square(moment: Array, error: Array) -> Array:
        sums = xp.where(last, -error, moment)
        return product(sums.mT, sums)

    # The basis is orthonormal only up to rounding, so Z₀ is computed as each Zᵢ is. Any fixed
    # basis gives a valid test, and equal values come out equal.
    first = square(moments[0], errors[0])

    def forms(parts: tuple[Array, Array, Array]) -> Array:
        # With no noise every Zᵢ ties at the true θ, so π alone decides, within the rounding floor.
        plain = xp.where(exact_fit & (last | last[:, None]), 0, first - square(*parts[:2]))
        tie = parts[2][:, None, None] * xp.where(exact_fit, 1, margin)
        return xp.where(usable, plain + xp.where(last & last[:, None], tie, 0), xp.nan)

    quadrics = QuadricSet(
        estimate=fit.estimate + fit.noise_scale * (fit.to_theta @ step),
        unwhiten=fit.noise_scale * fit.to_theta,
        m=randomisation.m,
        accepted=accepted,
        whiten=fit.factor / fit.noise_scale,
        forms=map_chunks(forms, (moments, errors, xp.append(0, side)), chunk_length(64 * p * d), 1),
        ties=side * delta,
        rounding=xp.stack([delta, base]),
        rows=table.rows,
        noise_scale=fit.noise_scale,
        exact_fit=exact_fit & usable,
        overidentified=p > d,
    )
    return quadrics, fit.scaled_inverse
