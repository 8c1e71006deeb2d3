"""Several outputs as one region.

One sign for each row serves them all, so their noises may be correlated. Zᵢ is the sum of each
output's own Zᵢ, over the variance of its noise.
"""

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import block_diag

from jaxsps._backend.errors import InputError
from jaxsps._backend.kernels import kernel
from jaxsps._backend.least_squares import least_squares
from jaxsps._backend.linalg import safe_norm
from jaxsps._backend.precision import namespace
from jaxsps._backend.types import Array
from jaxsps.methods.draw import draw
from jaxsps.models.base import Guarantee
from jaxsps.models.instruments import has_full_rank, with_instruments
from jaxsps.models.regression import Regression
from jaxsps.sets.quadric.answers import QuadricSet
from jaxsps.sets.region import Region

_PILOT_SHARE = 0.15
_SPARE_ROWS = 6


def _tested_columns(model: Regression, extra: bool) -> Array:
    own = model.regressors if model.instruments is None else model.instruments
    return namespace(own, model.extra).hstack([own, model.extra]) if extra else own


def _split(models: Sequence[Regression], extra: bool) -> tuple[list[Regression], Array]:
    """The models without their first rows, and the size of each one's noise in those rows.

    A size from the tested rows would change with their signs, and the test would not be exact.
    Where the rest would not fix θ, or an output shows no noise, the outputs keep their own units.
    """
    xp, rows = namespace(models), np.arange(len(models[0].rows))
    tables = [_tested_columns(one, extra) for one in models]
    # Rows that trained one model's instruments hold the noise of every output.
    trained = [
        xp.argmax(xp.any(x != 0, 1)) for x, one in zip(tables, models) if one.regressors_hold_noise
    ]
    least = xp.max(xp.stack([0, *trained]))
    wanted = xp.maximum(
        _PILOT_SHARE * models[0].count, max(len(x.names) for x in models) + _SPARE_ROWS
    )
    first = rows < xp.maximum(wanted // 1, least)
    ranks = [has_full_rank(x * ~first[:, None]) for x in tables]
    usable = xp.all(xp.stack(ranks)) & (3 * wanted <= models[0].count)
    dropped = xp.where(usable, first, rows < least)

    def size(model: Regression) -> Array:
        x, y = model.regressors * first[:, None], model.outputs * first
        left = safe_norm(y - x @ least_squares(x, y, 1e-14))
        return xp.where(left > 1e-9 * safe_norm(y), left, 0)

    def later(model: Regression) -> Regression:
        names = ("outputs", "regressors", "extra", "instruments")
        parts: Any = {
            k: x if (x := getattr(model, k)) is None else (x.T * ~dropped).T for k in names
        }
        return dataclasses.replace(model, **parts)

    sizes = xp.stack(list(map(size, models)))
    return list(map(later, models)), xp.where(usable & xp.all(sizes > 0), sizes, 1.0)


@kernel()
def _summed(parts: list[QuadricSet], sizes: Array) -> QuadricSet:
    """The set of the weighted sum. Each z is scaled by the root of its weight, which keeps M."""
    exact = jnp.stack([one.exact_fit for one in parts])
    weights = jnp.stack([one.noise_scale for one in parts]) / sizes
    weights = jnp.where(exact, 1, weights / jnp.max(jnp.where(exact, 0, weights)))
    pairs = list(zip(parts, weights))
    slopes = jnp.concatenate([x * one.forms[:, -1:, :-1] for one, x in pairs], axis=2)
    # An output with no noise ties at the truth, and leaves the rank to the others.
    constant = sum(
        x**2 * one.forms[:, -1:, -1:] * (exact.all() | ~one.exact_fit) for one, x in pairs
    )
    edges = np.cumsum([0, *(one.d for one in parts)])
    pads = [(a, edges[-1] - b) for a, b in itertools.pairwise(edges)]
    matrix = sum(jnp.pad(x.forms[:, :-1, :-1], ((0, 0), pad, pad)) for x, pad in zip(parts, pads))
    rounding = jnp.max(jnp.stack([one.rounding for one in parts]), axis=0)
    return dataclasses.replace(
        parts[0],
        estimate=jnp.concatenate([one.estimate for one in parts]),
        unwhiten=block_diag(*(one.unwhiten / x for one, x in pairs)),
        whiten=block_diag(*(one.whiten * x for one, x in pairs)),
        forms=jnp.block([[matrix, slopes.mT], [slopes, constant]]),
        ties=jnp.sign(parts[0].ties) * rounding[0],
        rounding=rounding,
        exact_fit=exact.all(),
        overidentified=any(one.overidentified for one in parts),
    )


def joint_names(models: Sequence[Any]) -> tuple[str, ...]:
    """Each model's parameters in turn, after the name of its output."""
    outputs = [x.dynamics.output if x.dynamics else "" for x in models]
    if len(set(outputs) - {""}) < len(models):
        outputs = [f"y{number + 1}" for number in range(len(models))]
    return tuple(f"{output}: {name}" for output, x in zip(outputs, models) for name in x.names)


def several_outputs(method: str, models: Sequence[Regression], *options: Any) -> Region:
    """The region of regressions on the same rows. The options are those of `draw`."""
    if any(one.rows != models[0].rows for one in models):
        raise InputError(
            "The outputs' models have different rows, and one sign must serve a row of them all: "
            "give them the same lags, and mark a sample that one has lost as lost in all."
        )
    drawn, extra = draw(models[0], *options), method == "UD-SPS"
    with np.errstate(all="ignore"):
        tested, sizes = _split(list(map(with_instruments, models)), extra)
    test = _summed([drawn.quadrics(one, extra) for one in tested], sizes)
    method = (
        "IV-SPS" if method == "SPS" and any(x.regressors_hold_noise for x in models) else method
    )
    guarantee = functools.reduce(Guarantee.weakened, (one.guarantee for one in models))
    region = drawn.region(method, test, guarantee)
    return dataclasses.replace(region, names=joint_names(models), dynamics=None)
