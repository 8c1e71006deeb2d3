"""The rank test on any number of candidates."""

from typing import Any

from jaxsps._backend.checks import real_array, vectors
from jaxsps._backend.precision import namespace, public
from jaxsps._backend.types import Array
from jaxsps.data.labels import by_name
from jaxsps.sets.region import Region, rank_test_of


def _candidates(region: Region, thetas: Any) -> Array:
    return vectors(
        "thetas", real_array("thetas", by_name("thetas", thetas, region.names), True), region.test.d
    )


@public
def rank(region: Region, thetas: Any) -> Array:
    """The rank of Z₀(θ) among the m values, from 1 to m. At the true θ it is uniform.

    A candidate that is not finite, or whose Z₀ is not, has rank m. For an LSCR region with several
    correlations it is the rank farthest from the middle.

    Args:
        thetas: candidates, shape (…, d). Labels of a frame that name the parameters are followed.

    Returns:
        int32, shape (…).

    Examples:
        >>> region = jaxsps.sps(jaxsps.fir(u, y, 2), key=0)
        >>> jaxsps.rank(region, [region.estimate, [0.0, 0.0]]).tolist()
        [1, 100]
    """
    return rank_test_of(region).ranks_of(_candidates(region, thetas))


@public
def contains(region: Region, thetas: Any) -> Array:
    """Whether each candidate of shape (…, d) lies in the region. The result has shape (…).

    Examples:
        >>> region = jaxsps.sps(jaxsps.fir(u, y, 2), key=0)
        >>> jaxsps.contains(region, [[0.75, -0.3], [0.75, 0.0]]).tolist()
        [True, False]
    """
    return rank_test_of(region).contains(_candidates(region, thetas))


@public
def p_value(region: Region, thetas: Any) -> Array:
    """The p-value of "θ is the true parameter", for each candidate of shape (…, d).

    It is (m + 1 − rank)/m, or with two tails the smaller tail weighted by its share of
    1 − confidence. A candidate is in the region when its p-value exceeds 1 − confidence.

    Returns:
        Shape (…).
    """
    ranks, (h, k), m = rank(region, thetas), region.ranks, region.m
    xp, outside = namespace(ranks), round((1 - region.confidence) * m)
    tails = [(ranks, h - 1), (m + 1 - ranks, m - k)]
    shares = [outside / width * depth / m for depth, width in tails if width]
    return xp.minimum(xp.minimum(shares[0], shares[-1]), 1.0)
