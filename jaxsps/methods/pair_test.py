"""The pair test: intervals for one quantity at a time, and a test of extra columns."""

import dataclasses
import warnings
from typing import Any

import jax
import numpy as np

from jaxsps._backend.checks import whole_number
from jaxsps._backend.errors import InputError
from jaxsps._backend.precision import public
from jaxsps._backend.types import Scalar
from jaxsps.data.labels import parameter_vectors
from jaxsps.methods.halves import PairFits, fit_halves
from jaxsps.methods.redrawn_pairs import fit_pairs
from jaxsps.models.base import Model, require_model
from jaxsps.models.prefilter import linearised
from jaxsps.models.redrawn import redrawn
from jaxsps.models.redraws import Law
from jaxsps.models.regression import Regression
from jaxsps.perturbations import SignFlips, randomise, rejected_ranks
from jaxsps.sets.base import Intervals

PAIRS = 200


def pair_signs(model: Regression, key: Any, m: int, block: int = 1) -> SignFlips:
    """The signs that split a model's rows into halves."""
    signs = randomise(key, None, m, len(model.rows), model.count, block, permute=False)
    assert isinstance(signs, SignFlips)
    return signs


def _pair_fits(
    model: Model, key: Any, m: int, block: int, redraw: Law | None, extra: bool
) -> PairFits:
    if redraw is not None:
        plan = redrawn(require_model(model), redraw, key, m, block)
        if plan.caveat:
            warnings.warn(f"{plan.caveat} The result is only approximate.", stacklevel=4)
        return fit_pairs(plan, *plan.regression(extra, exact=False))
    linear = linearised(model)
    tested = linear if extra else dataclasses.replace(linear, extra=linear.extra[:, :0])
    return fit_halves(tested, pair_signs(linear, key, m, block))


@public
def single_intervals(
    model: Model,
    directions: Any = None,
    *,
    key: Any,
    confidence: float = 0.95,
    m: int | None = None,
    block: int = 1,
    redraw: Law | None = None,
) -> Intervals:
    """An interval for each parameter, or for each cᵀθ, that holds its own quantity.

    They are about a fifth wider than t intervals, whatever d is, while `intervals` hold all
    quantities at once and widen with d. Each perturbation's signs split the rows in two. The ends
    are the q-th most extreme of the two halves' estimates, with q/m = (1 − confidence)/2.

    For a regression on an open-loop input the probability is at least `confidence`, for any n and
    under the assumptions of `sps`. With instruments, or for a model that is linearised at its
    estimate, it is approximate. An end is infinite where too many halves leave the quantity open.

    Args:
        directions: the vectors c, shape (…, d).
        m: by default the smallest that fits from 200 up.
        redraw: as for `sps`. The level then holds for any noise. An input that does not fit the
            law gives a warning.

    Returns:
        `Intervals` of shape (…). The test is that of Guan's PALMRT (arXiv 2309.05482), with signs.

    Examples:
        >>> lower, upper = jaxsps.single_intervals(jaxsps.fir(u, y, 8), key=0)
        >>> bool(lower[0] < 0.75 < upper[0]), bool(upper[0] - lower[0] < 0.2)
        (True, True)
    """
    m, q = rejected_ranks(confidence, m, tails=2, least=PAIRS)
    halves = _pair_fits(require_model(model, stay=True), key, m, block, redraw, extra=False)
    names = model.names[: len(halves.estimate)]
    rows = (
        np.eye(len(names))
        if directions is None
        else parameter_vectors("directions", directions, names)
    )
    flat = rows.reshape(-1, len(names))
    found = halves.intervals(halves.thetas @ flat.T, flat, q)
    return jax.tree.map(lambda end: end.reshape(rows.shape[:-1]), found)


@public
def extra_p_value(
    model: Model, *, key: Any, m: int | None = None, block: int = 1, redraw: Law | None = None
) -> Scalar:
    """The p-value for "the model's extra columns add nothing", whatever its other parameters are.

    It counts the perturbations whose two halves disagree on the direction of what is missing. The
    count is already doubled, so compare the result with 0.05. Its guarantee is that of
    `single_intervals`, and unlike that of UD-SPS its power does not fall with d.

    Args:
        m: 200 by default. The least p-value is 2/m.
        redraw: as for `single_intervals`.

    Returns:
        A number in (0, 1].

    Examples:
        >>> [bool(jaxsps.extra_p_value(jaxsps.fir(u, y, d), key=0) <= 0.05) for d in (1, 2)]
        [True, False]
    """
    if not (linear := require_model(model).regression()) or not linear.extra_names:
        raise InputError(
            "extra_p_value needs extra columns: build a regression with extra=1, or a matrix. For "
            "any other model, use the verdict of analyze."
        )
    m = PAIRS if m is None else whole_number("m", m, 2)
    return _pair_fits(linear, key, m, block, redraw, extra=True).p_value(
        range(len(linear.extra_names))
    )
