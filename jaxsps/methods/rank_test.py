"""The rank test with the user's own evaluation function."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsps._backend.checks import InputError, whole_number
from jaxsps._backend.devices import chunk_length
from jaxsps._backend.precision import public
from jaxsps._backend.pytree import pytree
from jaxsps._backend.snapshot import Snapshot, vector_function
from jaxsps._backend.types import Array
from jaxsps.methods.common import Draw, region
from jaxsps.methods.rebuilt import perturbations_among
from jaxsps.models.base import Model, require_model
from jaxsps.models.invertible import Invertible
from jaxsps.perturbations import (
    Permutations,
    Perturbation,
    Source,
    given_size,
    make_source,
    rejected_ranks,
)
from jaxsps.sets.base import Region
from jaxsps.sets.searched.base import General, general_fields

_SCALE_SAMPLE = 16


@pytree
class OwnStatistic(General):
    """Zᵢ = statistic(perturbed noise, θ)."""

    model: Model
    source: Source
    drawn: Array
    statistic: Snapshot

    def chunk(self) -> int:
        return chunk_length(8 * self.m * self.source.rows)

    def ranks(self, thetas: Array) -> Array:
        def values(theta: Array) -> tuple[Array, Array]:
            noise = self.model.noise(theta)
            copies = jnp.concatenate([noise[None], self.source.apply(self.drawn, noise)])
            energy = jnp.sum((noise / self.unit) ** 2)
            return jax.vmap(self.statistic, (0, None))(copies, theta), energy

        z, energy = jax.vmap(values, out_axes=(1, 0))(thetas)
        # The statistic's scale is unknown. A quartile is neither a zero nor an overflow.
        sizes = jnp.sort(jnp.nan_to_num(jnp.abs(z[:_SCALE_SAMPLE]), posinf=0), axis=0)
        return self.rank_values(z[0], z[1:], sizes[3 * len(sizes) // 4] / 100, energy)


def _band(ranks: Any, confidence: float | None, m: int | None) -> tuple[int, int, int]:
    if ranks is None:
        m, q = rejected_ranks(0.95 if confidence is None else confidence, m)
        return m, 1, m - q
    if confidence is not None:
        raise InputError("Give ranks or confidence, not both: the band sets the confidence.")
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
) -> Region:
    """The region h ≤ rank ≤ k of your own evaluation function, with probability (k − h + 1)/m.

    It is exact for any statistic that sees the noise only through its argument. So it may close
    over an open-loop input, but never over the measured output or a closed-loop input.

    Args:
        statistic: `statistic(w, theta)`, in JAX, from noise of shape (n,) to a number.
        ranks: the band (h, k). By default it is (1, m − q), from `confidence`, which is 0.95.
        permute: permute the noise, as `dp` does, instead of flipping its signs.

    The other arguments are those of `sps`.

    Example:
        >>> import jax.numpy as jnp
        >>> level = jaxsps.linear(np.ones(200), y)
        >>> jaxsps.rank_test(level, lambda w, theta: jnp.median(w), ranks=(6, 95), key=0)
        Region(rank test, 90% exact, m=100, 200 rows; x)
    """
    require_model(model)
    m, h, k = _band(ranks, confidence, given_size(perturbation, m))
    n, permutes = len(model.rows), permute or isinstance(perturbation, Permutations)
    source = make_source(key, perturbation, m, n, block, permutes)
    tested = model.tested if isinstance(model, Invertible) else None
    test = OwnStatistic(
        **general_fields(model, source, (h, k)),
        model=model,
        source=source,
        drawn=perturbations_among(source, tested),
        statistic=vector_function("statistic(w, theta)", statistic, (n, len(model.names)), ()),
    )
    return region("rank test", model, test, Draw(source, m - k, (k - h + 1) / m))
