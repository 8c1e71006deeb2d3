"""Fits to the two halves of the rows that each perturbation's signs make: the pair test's parts.

The same code runs in NumPy on concrete values, and is traced otherwise.
"""

import abc
import dataclasses
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float

from jaxsps._backend.devices import is_on_accelerator, require_memory
from jaxsps._backend.kernels import kernel
from jaxsps._backend.least_squares import least_squares
from jaxsps._backend.linalg import safe_norm, solve
from jaxsps._backend.precision import EPSILON, is_eager, namespace, on_host_if_eager
from jaxsps._backend.pytree import pytree
from jaxsps._backend.selection import qth_largest
from jaxsps._backend.types import Array, Scalar, Theta, Thetas
from jaxsps.models.design import WORST_CONDITION, Design, Fit, fit_design, fit_on_host
from jaxsps.models.regression import Regression
from jaxsps.perturbations import SignFlips
from jaxsps.sets.base import Intervals

RIDGE = 1e-11
_SINGULAR = 1e5  # A half whose inverse Gram matrix stretches a direction by this lacks it.


@kernel(in_numpy=lambda design, signs, _: signs.suits_host(design.width))
def _signed_sums(design: Design, signs: SignFlips, fit: Fit) -> Array:
    return signs.moments(design.whitened(fit), np.arange(design.tested), np.arange(design.width))


def eliminate(grams: Any, count: int) -> tuple[Any, Any]:
    """Regress the later columns on the first `count`: the coefficients, and what is left."""
    coefficients = solve(
        grams[..., :count, :count] + RIDGE * np.eye(count), grams[..., :count, count:]
    )
    return coefficients, grams[..., count:, count:] - grams[..., count:, :count] @ coefficients


def between_halves(values: Float[Array, "2 others count"], q: Any) -> Intervals:
    """From the q-th smallest lower end to the q-th largest upper end. NaN stands for anything."""
    xp = namespace(values, q)
    ends = xp.stack([-xp.minimum(values[0], values[1]), xp.maximum(values[0], values[1])], axis=1)
    found = qth_largest(ends, q)
    return Intervals(-found[0], found[1])


def solve_halves(grams: Array, d: int) -> tuple[Array, Array, Array]:
    """As `eliminate`, for matrices that have their ridge; and which of them are singular."""
    xp = namespace(grams)
    # A fixed vector in general position shows that in the same solve.
    probe = xp.broadcast_to(
        np.cos(np.arange(d)[:, None] ** 2 + 0.5) + 0.1, (*grams.shape[:-2], d, 1)
    )
    fits = solve(grams[..., :d, :d], xp.concatenate([grams[..., :d, d:], probe], axis=-1))
    reduced = grams[..., d:, d:] - grams[..., d:, :d] @ fits[..., :-1]
    return fits[..., :-1], reduced, ~(xp.sum(fits[..., -1] ** 2, axis=-1) < _SINGULAR)


def rounding_slack(fit: Fit) -> Scalar:
    """How far rounding can move z. It is 1 or more after an exact fit."""
    return 1e-9 + 8 * EPSILON * fit.size / fit.noise_scale + (fit.residual <= fit.floor)


@pytree
class PairFits(abc.ABC):
    """Two fits for each perturbation. It favours the quantities that lie between them.

    Attributes:
        thetas: the fits.
        unwhiten: θ = θ̂ + unwhiten · z.
        slack: see `rounding_slack`.
    """

    estimate: Theta
    thetas: Float[Array, "2 others d"]
    unwhiten: Float[Array, "d d"]
    slack: Scalar

    @abc.abstractmethod
    def first(self, m: int) -> "PairFits":
        """Those of the first m − 1 perturbations."""

    @abc.abstractmethod
    def undetermined(self, directions: Thetas) -> Bool[Array, "2 others count"]:
        """Whether each fit leaves each direction · θ open."""

    @abc.abstractmethod
    def p_value(self, tested: Sequence[int], beside: Sequence[int] = ()) -> Scalar:
        """For "these extra columns add nothing" to the model with the extra columns `beside`."""

    @abc.abstractmethod
    def extended(self, added: Sequence[int]) -> tuple[Array, Array]:
        """The fits when these extra columns join the model: θ, and their coefficients."""

    def intervals(self, values: Array, slopes: Thetas, q: Any) -> Intervals:
        """The single intervals of functions of θ, from their slopes and values at `thetas`."""
        xp = namespace(values, slopes)
        lower, upper = between_halves(xp.where(self.undetermined(slopes), np.nan, values), q)
        slack = self.slack * safe_norm(slopes @ self.unwhiten, 1) + 4 * EPSILON * xp.abs(
            slopes
        ) @ xp.abs(self.estimate)
        slack = xp.nan_to_num(slack, nan=np.inf, posinf=np.inf)
        return Intervals(lower - slack, upper + slack)

    def doubled_share(self, favouring: Bool[Array, " others"]) -> Scalar:
        """The p-value, given which comparisons favour the perturbed side."""
        xp = namespace(favouring, self.slack)
        found = xp.minimum(2 * (1 + xp.sum(favouring)) / (len(favouring) + 1), 1.0)
        return xp.where(self.slack < 1, found, 1.0)


@pytree
class Halves(PairFits):
    """The least-squares or instrumental fit to each half, and what it leaves of extra columns Ψ.

    Attributes:
        grams: each half's Gram matrix in z, with a tiny ridge.
        singular: whether it may lack a direction.
        on_extra: the change in each fit for a unit of each extra column.
        reduced: Ψ̃ᵀ[Ψ, y], where Ψ̃ is Ψ less that half's fit of it on the model.
        metric: Ψ̃ᵀΨ̃, with the fit on the instruments if there are any.
        extra_scale: what each extra column was divided by.
    """

    grams: Float[Array, "2 others d d"]
    singular: Bool[Array, "2 others"]
    on_extra: Float[Array, "2 others d s"]
    reduced: Float[Array, "2 others s s+1"]
    metric: Float[Array, "2 others s s"]
    extra_scale: Float[Array, " s"]

    def first(self, m: int) -> "Halves":
        names = ("thetas", "grams", "singular", "on_extra", "reduced", "metric")
        return dataclasses.replace(self, **{k: getattr(self, k)[:, : m - 1] for k in names})

    def undetermined(self, directions: Thetas) -> Bool[Array, "2 others count"]:
        xp, along = namespace(self, directions), (directions @ self.unwhiten).T
        along = along / xp.maximum(safe_norm(along), 1e-300)

        def lacks(grams: Array) -> Array:
            inverse = solve(grams.mT, along)
            return ~(xp.sum(inverse**2, axis=-2) < _SINGULAR**2)

        if xp is jnp:
            return lacks(self.grams)
        found = np.zeros((*self.singular.shape, len(directions)), bool)
        found[self.singular] = lacks(self.grams[self.singular])
        return found

    def p_value(self, tested: Sequence[int], beside: Sequence[int] = ()) -> Scalar:
        xp, chosen, count = namespace(self), np.array([*beside, *tested]), len(beside)
        reduced, metric = (
            self.reduced[..., chosen[:, None], np.append(chosen, -1)],
            self.metric[..., chosen[:, None], chosen],
        )
        if count:
            reduced, metric = eliminate(reduced, count)[1], eliminate(metric, count)[1]
        scores = reduced[..., -1]
        weighted = solve(
            metric[0] + metric[1] + 10 * RIDGE * np.eye(len(tested)), xp.moveaxis(scores, 0, -1)
        )
        products = xp.einsum("hkj,kjg->hgk", scores, weighted)
        # A product that is only rounding, as where a half has nothing to test, counts as a tie.
        favouring = ~(products[0, 1] > 1e-9 * (products[0, 0] + products[1, 1]) + self.slack**2)
        return self.doubled_share(favouring)

    def extended(self, added: Sequence[int]) -> tuple[Array, Array]:
        chosen = np.array(added)
        amounts = eliminate(self.reduced[..., chosen[:, None], np.append(chosen, -1)], len(chosen))[
            0
        ]
        return self.thetas + (self.on_extra[..., chosen] @ amounts)[..., 0], amounts[
            ..., 0
        ] * self.extra_scale[chosen]


def _prepared_extra(model: Regression) -> tuple[Array, Array, Array]:
    """Ψ less its fit on Φ, at norm 1, which keeps digits; that fit; and the norms."""
    xp, d, extra = namespace(model), len(model.names), model.extra
    if extra.shape[1] == 0:
        return extra, np.zeros((d, 0)), np.ones(0)
    # With instruments only the offsets are free of noise.
    first = 0 if model.instruments is None else d - (model.dynamics.offset if model.dynamics else 0)
    fitted = (
        least_squares(model.regressors[:, first:], extra)
        if first < d
        else np.zeros((0, extra.shape[1]))
    )
    left = extra - model.regressors[:, first:] @ fitted
    norms = xp.where(safe_norm(left) > 1e-9 * safe_norm(extra), safe_norm(left), np.inf)
    return left / norms, xp.vstack([np.zeros((first, extra.shape[1])), fitted]), norms


def fit_halves(model: Regression, signs: SignFlips) -> Halves:
    """Fit every half."""
    (n, d), s = model.regressors.shape, model.extra.shape[1]
    job = f"Fitting {2 * signs.m:,} halves with {d + s:,} columns"
    require_memory(
        96 * signs.m * (d + s + 1) ** 2 + 24 * n * (d + s), job, "use fewer columns, or a lower m"
    )
    extra, extra_fit, norms = _prepared_extra(model)
    model = dataclasses.replace(model, extra=extra)
    if model.instruments is not None and model.instruments.shape[1] > d:
        projected = model.instruments @ least_squares(model.instruments, model.regressors)
        model = dataclasses.replace(model, instruments=projected)
    design = model.design(signs.size, extra=True)
    in_numpy = is_eager() and not is_on_accelerator(design.regressors)
    fit = on_host_if_eager((fit_on_host if in_numpy else fit_design)(design._replace(extra=None)))
    model.require_identifiable(fit)
    sums = on_host_if_eager(_signed_sums(design, signs, fit))

    xp, whiten = namespace(sums), fit.noise_scale * fit.to_theta
    ridge = RIDGE * np.pad(np.eye(d, design.width, design.own.start), ((0, s), (0, 0)))
    both = np.array([1.0, -1.0])[:, None, None, None] * sums[1:]
    both += sums[0] + ridge
    grams = both if model.instruments is None else both[..., np.r_[design.own, d : d + s, -1]]
    fits, reduced, singular = solve_halves(grams, d)
    usable = xp.all(xp.abs(fit.scaled_inverse) < WORST_CONDITION)
    return Halves(
        estimate=fit.estimate,
        thetas=xp.where(usable, fit.estimate + fits[..., s] @ whiten.T, np.nan),
        unwhiten=whiten,
        grams=grams[..., :d, :d],
        singular=singular,
        on_extra=-whiten @ fits[..., :s] - fit.noise_scale * extra_fit / norms,
        reduced=xp.where(usable, reduced, np.nan),
        metric=reduced[..., :s]
        if model.instruments is None or not s
        else eliminate(both[..., : d + s], d)[1],
        extra_scale=fit.noise_scale / norms,
        slack=rounding_slack(fit),
    )
