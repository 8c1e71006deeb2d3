import jax
import numpy as np
import pytest

import jaxsps
from jaxsps.perturbations import randomise


@pytest.mark.parametrize(
    ("n", "tested", "own", "m", "block"),
    [
        (900, 6, slice(0, 5), 150, 1),
        (40_003, 3, slice(3, 5), 20, 7),
        (333, 80, slice(0, 78), 23, 1),
        (70_001, 72, slice(72, 144), 3, 3),
    ],
)
@pytest.mark.parametrize("lopsided", [False, True])
def test_each_way_of_summing_gives_the_signed_sums(n, tested, own, m, block, lopsided):
    rng, width = np.random.default_rng(n), max(tested, own.stop) + 1
    table = rng.normal(size=(width, n))
    # Given signs that are nearly all +1 overfill their buckets.
    drawn = np.repeat(rng.choice([-1, 1], (m - 1, n), p=[0.05, 0.95]), block, axis=1)[:, :n]
    given = jaxsps.Signs(drawn, np.arange(m)) if lopsided else None
    source = randomise(None if lopsided else 0, given, m, n, np.array(n), block, False)

    def sums(table, source):
        def window(start, count):
            return jax.lax.dynamic_slice_in_dim(table, start, count, axis=1)

        return source.moments(window, np.arange(tested), np.r_[own, width - 1]), source.table()

    with jax.enable_x64(True):
        found, signs = jax.device_get(jax.jit(sums)(table, source))
    right = np.vstack([table[own], table[-1]]).T
    np.testing.assert_allclose(found, [table[:tested] * row @ right for row in signs], atol=1e-8)
