"""What the methods share: their checked arguments, and the region that they hand back."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Shaped

from jaxsps._backend.devices import require_memory
from jaxsps._backend.kernels import kernel
from jaxsps._backend.linalg import safe_norm
from jaxsps._backend.types import Array
from jaxsps.models.base import Guarantee, Model, require_model, require_rows
from jaxsps.models.design import WORST_CONDITION, require_independent
from jaxsps.models.equations import Equations
from jaxsps.models.regression import Regression
from jaxsps.perturbations import (
    Perturbation,
    Randomisation,
    Randomness,
    given_size,
    randomise,
    rejected_ranks,
)
from jaxsps.sets.base import ConfidenceSet
from jaxsps.sets.quadric.answers import QuadricSet
from jaxsps.sets.quadric.setup import build_quadrics
from jaxsps.sets.region import Region
from jaxsps.sets.searched.base import SearchedSet, locate


@kernel()
def _table(randomisation: Randomisation, tested: Array) -> Array:
    return randomisation.table(tested)


@kernel()
def _with_ridge(equations: Any) -> Equations:
    """With a row more for each parameter, which shrinks it if the columns do not fix θ."""
    d, norms = equations.regressors.shape[1], safe_norm(equations.regressors)
    sound = jnp.all(jnp.abs(equations.fit().scaled_inverse) < WORST_CONDITION)
    ridge = jnp.diag(jnp.where(sound & (jnp.sum(equations.tested) > d), 0, norms + (norms == 0)))
    rows = {k: jnp.pad(getattr(equations, k), (0, d)) for k in ("outputs", "tested", "ages")}
    return dataclasses.replace(
        equations, regressors=jnp.vstack([equations.regressors, ridge]), **rows
    )


def quadric_set(
    model: Regression, randomness: Randomness, ranks: tuple[int, int], extra: bool, sums: Any = None
) -> QuadricSet:
    """Check a regression's size and columns, and build its quadrics."""
    design = model.design(randomness.size or model.padded_size(tight=False), extra)
    (n, d), p, m = model.regressors.shape, design.tested, randomness.m
    require_rows(n, p, "columns" + " (the extra ones included)" * extra)
    job, remedy = f"A region with m = {m:,} and d = {d:,}", "lower m or the number of parameters"
    require_memory(32 * m * (p + 1) * (d + 1) + 24 * n * p, job, remedy)
    quadrics, inverse = build_quadrics(design, randomness, np.array(ranks), sums)
    require_independent(inverse, design, model.names, model.extra_names * extra)
    return quadrics


@dataclasses.dataclass(frozen=True)
class Draw:
    """A model with its randomness drawn, and the least and greatest rank that are accepted."""

    model: Model
    randomisation: Randomisation
    ranks: tuple[int, int]
    confidence: float

    def quadrics(self, model: Regression, extra: bool = False) -> QuadricSet:
        """The quadric set of a regression on these rows, with or without its extra columns."""
        return quadric_set(model, self.randomisation, self.ranks, extra)

    @functools.cached_property
    def rowwise(self) -> Randomisation:
        """The randomisation on few rows of padding, for sets that visit every row."""
        return self.randomisation.resized(self.model.padded_size(tight=True))

    @functools.cached_property
    def equations(self) -> Equations:
        """The model's arrays, on those rows."""
        return self.model.equations(self.rowwise.size)

    def table(self) -> Shaped[Array, "m n"]:
        """All m transformations of those rows."""
        return _table(self.rowwise, self.equations.tested)

    def searched(self, tables: int = 2, regularised: bool = False) -> dict[str, Any]:
        """The fields of a `SearchedSet`, for a method that holds this many m × n arrays.

        Args:
            regularised: accept a regression whose columns do not fix θ.
        """
        m, n = self.randomisation.m, len(self.model.rows)
        job = f"A general region with m = {m:,} and {n:,} rows"
        remedy = "lower m, shorten the record, or use a quadric method (iv_sps)"
        require_memory(32 * m * n * tables, job, remedy)
        ridge = regularised and (linear := self.model.regression()) and linear.instruments is None
        fields, fit = locate(_with_ridge(self.equations) if ridge else self.equations, self.rowwise)
        if not ridge:
            self.model.require_identifiable(fit)
        return {**fields, "m": m, "accepted": np.array(self.ranks)}

    def evaluated_by[Searched: SearchedSet](
        self, kind: Callable[..., Searched], tables: int = 2, regularised: bool = False, **own: Any
    ) -> Searched:
        """A set of a `StatisticSet`'s subclass, with its own fields."""
        fields = {
            **self.searched(tables, regularised),
            "equations": self.equations,
            "randomisation": self.rowwise,
        }
        return kind(**fields, drawn=self.table(), **own)

    def region(self, method: str, test: ConfidenceSet, guarantee: str = "exact") -> Region:
        """The region of a set. Its guarantee is the weaker of the model's and the method's."""
        model, promise = self.model, self.model.guarantee.weakened(Guarantee(guarantee))
        labels = model.names[: test.d], self.confidence, promise, method, model.dynamics
        return Region(test, self.randomisation, *labels, self.ranks, len(model.rows))


def draw(
    model: Model,
    key: Any = None,
    perturbation: Perturbation | None = None,
    confidence: float = 0.95,
    m: int | None = None,
    block: int = 1,
    *,
    permute: bool = False,
    tails: int = 1,
) -> Draw:
    """Check a method's arguments, which are those of `sps`, and draw its randomness.

    Args:
        permute: permute the noise instead of flipping its signs.
        tails: how many tails share 1 − confidence. With more than one, low ranks are rejected too.
    """
    model = require_model(model, stay=True)
    m, q = rejected_ranks(confidence, given_size(perturbation, m), tails)
    randomisation = randomise(key, perturbation, m, len(model.rows), model.count, block, permute)
    return Draw(model, randomisation, (1 + q * (tails > 1), m - q), float(confidence))
