"""The pair test with redrawn inputs.

The residual is regressed on the real columns and one redraw's together, with coefficients α and γ.
The pair favours the redraw when |cᵀ(θ̂ + α − θ)| ≤ |cᵀγ|. So θ̂ + α ± γ are the pair's two fits, and
with signs in place of redraws they are the fits to the two halves.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from jaxsps._backend.devices import require_memory
from jaxsps._backend.least_squares import least_squares
from jaxsps._backend.linalg import safe_norm
from jaxsps._backend.precision import is_traced, namespace
from jaxsps._backend.pytree import pytree
from jaxsps._backend.types import Array, Scalar, Thetas
from jaxsps.methods.halves import RIDGE, PairFits, eliminate, rounding_slack, solve_halves
from jaxsps.models.design import fit_design, fit_on_host
from jaxsps.models.input_columns import Filters
from jaxsps.models.redrawn import Redrawn
from jaxsps.models.regression import Regression


def _both(coefficients: Array, axis: int) -> Array:
    """α + γ and α − γ, from an axis that holds α and then γ."""
    xp = namespace(coefficients)
    real, redrawn = xp.split(coefficients, 2, axis)
    return xp.stack([real + redrawn, real - redrawn])


@pytree
class RedrawnPairs(PairFits):
    """The fits of each pair.

    Attributes:
        singular: whether the pair's columns are dependent, so that it bounds nothing.
        on_extra: the change in each fit for a unit of each real, and then redrawn, extra column.
        reduced: the Gram matrix of those columns and y, less their fit on the pair's own.
    """

    singular: Bool[Array, " others"]
    on_extra: Float[Array, "2 others d both"]
    reduced: Float[Array, "others both both+1"]
    extra_scale: Float[Array, " s"]

    def first(self, m: int) -> "RedrawnPairs":
        fields: Any = {k: getattr(self, k)[:, : m - 1] for k in ("thetas", "on_extra")}
        fields.update({k: getattr(self, k)[: m - 1] for k in ("singular", "reduced")})
        return dataclasses.replace(self, **fields)

    def undetermined(self, directions: Thetas) -> Array:
        return self.singular[None, :, None] & np.ones((2, 1, len(directions)), bool)

    def _among(self, columns: np.ndarray) -> Array:
        return self.reduced[:, columns[:, None], np.append(columns, -1)]

    def p_value(self, tested: Sequence[int], beside: Sequence[int] = ()) -> Scalar:
        def explained(columns: np.ndarray) -> Array:
            grams = self._among(columns)
            return (eliminate(grams, len(columns))[0][..., 0] * grams[..., -1]).sum(axis=-1)

        real, redrawn = (explained(np.add(tested, k)) for k in (0, len(self.extra_scale)))
        return self.doubled_share(~(real > (1 + 1e-9) * redrawn + self.slack**2))

    def extended(self, added: Sequence[int]) -> tuple[Array, Array]:
        chosen = np.concatenate([added, np.add(added, len(self.extra_scale))])
        amounts = eliminate(self._among(chosen), len(chosen))[0]
        thetas = self.thetas + (self.on_extra[..., chosen] @ amounts)[..., 0]
        return thetas, _both(amounts[..., 0], 1) * self.extra_scale[np.array(added)]

    def with_offsets(self, offsets: np.ndarray) -> "RedrawnPairs":
        """With the offsets of a model added to θ, the same in every fit."""
        more, d = (0, len(offsets)), len(self.estimate)
        return dataclasses.replace(
            self,
            estimate=np.append(self.estimate, offsets),
            thetas=np.pad(self.thetas, ((0, 0), (0, 0), more)) + np.pad(offsets, (d, 0)),
            unwhiten=np.pad(self.unwhiten, more) + np.diag(np.arange(d + len(offsets)) >= d),
            on_extra=np.pad(self.on_extra, ((0, 0), (0, 0), more, (0, 0))),
        )


def fit_pairs(plan: Redrawn, tested: Regression, filters: Filters) -> RedrawnPairs:
    """Fit every pair. The filters after the model's own make the extra columns."""
    (n, d), width = tested.regressors.shape, filters.width
    job = f"Fitting {plan.draws.m:,} pairs with {width:,} columns"
    require_memory(160 * plan.draws.m * width**2, job, "use fewer columns, or a lower m")
    design = tested.design(n)
    fit = fit_design(design) if is_traced(design) else fit_on_host(design)
    tested.require_identifiable(fit)
    real = plan.real_columns(filters)
    xp, norms = namespace(real, fit), safe_norm(real[:, d:]) + 1e-300
    # The real columns become orthonormal stand-ins for the regressors, and the redrawn ones follow.
    own = fit.to_theta
    if tested.instruments is not None:
        own = least_squares(tested.instruments, tested.regressors) @ own
    change = xp.block(
        [[own, np.zeros((d, width - d))], [np.zeros((width - d, d)), xp.diag(1 / norms)]]
    )
    errors = (tested.outputs - tested.regressors @ fit.estimate) / fit.noise_scale
    fixed = (table := xp.column_stack([real @ change, errors])).T @ table

    def grams(square: Array, cross: Array) -> Array:
        cross = change.T @ xp.concatenate([cross[..., :-1] @ change, cross[..., -1:]], axis=-1)
        square = change.T @ square @ change
        known = xp.broadcast_to(fixed[:-1], cross.shape)
        return xp.block(
            [
                [known[..., :-1], cross[..., :-1].mT, known[..., -1:]],
                [cross[..., :-1], square, cross[..., -1:]],
            ]
        )

    order = np.r_[:d, width : width + d, d:width, width + d : 2 * width]
    joint = plan.map(grams, filters, xp.vstack([real.T, errors]).T, width, 1)
    joint = joint[:, order[:, None], np.append(order, -1)]
    ridge = RIDGE * np.pad(np.eye(2 * d), ((0, 2 * (width - d)), (0, 2 * (width - d) + 1)))
    fits, reduced, singular = solve_halves(joint + ridge, 2 * d)
    unwhiten = fit.noise_scale * fit.to_theta
    changes = unwhiten @ _both(fits, 1)
    return RedrawnPairs(
        estimate=fit.estimate,
        thetas=fit.estimate + changes[..., -1],
        unwhiten=unwhiten,
        slack=rounding_slack(fit),
        singular=singular,
        on_extra=-changes[..., :-1],
        reduced=reduced,
        extra_scale=fit.noise_scale / norms,
    )
