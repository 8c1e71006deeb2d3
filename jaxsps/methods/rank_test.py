"""The rank test with the user's own evaluation function."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxsps._backend.checks import whole_number
from jaxsps._backend.errors import InputError
from jaxsps._backend.precision import public
from jaxsps._backend.pytree import pytree, static
from jaxsps._backend.snapshot import Snapshot, vector_function
from jaxsps._backend.types import Array, Scalar, Series, Theta
from jaxsps.data.labels import parameter_vectors
from jaxsps.methods.draw import draw
from jaxsps.models.base import Model
from jaxsps.perturbations import Permutations, Perturbation, given_size, rejected_ranks
from jaxsps.sets.region import Region
from jaxsps.sets.searched.statistic import StatisticSet


@pytree
class OwnStatistic(StatisticSet):
    """The user's function, which is traced for the record's own length."""

    function: Snapshot
    rows: int = static()

    def statistic(self, noise: Series, theta: Theta) -> Scalar:
        return self.function(noise[: self.rows], theta)


def _accepted(ranks: Any, confidence: float | None, m: int | None) -> tuple[int, int, int]:
    if ranks is None:
        m, q = rejected_ranks(0.95 if confidence is None else confidence, m)
        return m, 1, m - q
    if confidence is not None:
        raise InputError("Give ranks or confidence, not both: the ranks set the confidence.")
    m = 100 if m is None else whole_number("m", m, 2)
    if np.shape(ranks) == (2,):
        h, k = (whole_number("Each of ranks", end, 1) for end in ranks)
        if h <= k <= m and k - h + 1 < m:
            return m, h, k
    raise InputError(
        f"ranks must be (h, k) with 1 <= h <= k <= m = {m}, and leave some rank out, not {ranks!r}."
    )


@public
def rank_test(
    model: Model,
    statistic: Callable[[Array, Array], Array],
    *,
    ranks: tuple[int, int] | None = None,
    key: Any = None,
    perturbation: Perturbation | None = None,
    confidence: float | None = None,
    m: int | None = None,
    block: int = 1,
    permute: bool = False,
    estimate: Any = None,
) -> Region:
    """The region h ≤ rank ≤ k of your own evaluation function, with probability (k − h + 1)/m.

    It is exact for any statistic that sees the noise only through its argument. So it may close
    over an open-loop input, but never over the measured output or a closed-loop input.

    Args:
        statistic: `statistic(w, theta)`, in JAX, from noise of shape (n,) to a number.
        ranks: the limits (h, k). By default it is (1, m − q), from `confidence`, which is 0.95.
        permute: permute the noise, as `dp` does, instead of flipping its signs.
        estimate: your statistic's own estimate, from which searches then start. By default it is
            that of least squares, with a ridge if the columns are dependent or outnumber the rows.

    The other arguments are those of `sps`.

    Returns:
        A `Region`. See Carè, Csáji, Campi and Weyer (2018).

    Examples:
        >>> import jax.numpy as jnp
        >>> level = jaxsps.linear(np.ones(200), y)
        >>> jaxsps.rank_test(level, lambda w, theta: jnp.median(w), ranks=(6, 95), key=0)
        Region(rank test, 90% exact, m=100, 200 rows; x)
    """
    m, h, k = _accepted(ranks, confidence, given_size(perturbation, m))
    permute = permute or isinstance(perturbation, Permutations)
    drawn = draw(model, key, perturbation, (k - h + 1) / m, m, block, permute=permute)
    drawn, sizes = dataclasses.replace(drawn, ranks=(h, k)), (len(model.rows), len(model.names))
    function = vector_function("statistic(w, theta)", statistic, sizes, ())
    test = drawn.evaluated_by(OwnStatistic, regularised=True, function=function, rows=sizes[0])
    if estimate is not None:
        start = parameter_vectors("estimate", estimate, model.names)
        if start.ndim != 1:
            raise InputError(f"estimate has shape {start.shape}: give one θ.")
        test = dataclasses.replace(test, estimate=start)
    return drawn.region("rank test", test)
