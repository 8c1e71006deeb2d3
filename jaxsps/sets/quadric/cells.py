"""Membership in the plane from a table of cells, each certified inside or outside, or undecided."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from jaxsps._backend.batching import map_rows
from jaxsps._backend.counting import fused_depths
from jaxsps._backend.kernels import kernel
from jaxsps._backend.pytree import pytree
from jaxsps._backend.types import Array, Theta, Thetas
from jaxsps.sets.quadric.deciding import Deciding

_SIDE = 256
_OUTSIDE, _INSIDE, _UNDECIDED = 0, 1, 2
_CANDIDATES_A_CALL = 2**17


@pytree
class _Cells:
    """A square of cells around the region. Its rim is outside, and stands for all beyond."""

    estimate: Theta
    to_cells: Float[Array, "2 2"]
    states: Int[Array, " cells"]

    def look_up(self, thetas: Thetas) -> Array:
        offsets = [thetas[:, j] - self.estimate[j] for j in range(2)]
        places = (a * offsets[0] + b * offsets[1] + _SIDE / 2 for a, b in self.to_cells)
        # A NaN fails the first comparison, and so goes to the rim.
        row, column = (
            jnp.where(x > 0, jnp.where(x < _SIDE - 1, x, _SIDE - 1), 0).astype(jnp.int32)
            for x in places
        )
        cells = jnp.asarray(self.states).at[row * _SIDE + column]
        return cells.get(mode="promise_in_bounds", wrap_negative_indices=False)


@kernel()
def _cells(test: Deciding) -> _Cells:
    width = 2 * jnp.sqrt(test.outer) / (_SIDE - 4)
    z = width * (jnp.indices((_SIDE, _SIDE)).reshape(2, -1) + 0.5 - _SIDE / 2)
    # Within a cell, each fᵢ moves by at most its steepest slope times half the diagonal.
    xx, xy, x, yy, y, _ = test.coefficients.T
    curvature = jnp.maximum(jnp.abs(xx), jnp.abs(yy)) + jnp.abs(xy) / 2
    change = 0.71 * width * (2 * curvature * (jnp.sqrt(test.outer) + 3 * width) + jnp.hypot(x, y))
    surely, perhaps = (
        fused_depths(jnp.asarray(test.coefficients).at[:, -1].add(side * change), z, test.count)
        >= test.q
        for side in (1, -1)
    )
    radius = jnp.hypot(*z)
    surely |= radius + width < jnp.sqrt(test.inner)
    perhaps = (perhaps | (radius - width < jnp.sqrt(test.inner))) & (
        radius - width < jnp.sqrt(test.outer)
    )
    states = jnp.where(perhaps, jnp.where(surely, _INSIDE, _UNDECIDED), _OUTSIDE).astype(jnp.int8)
    return _Cells(test.estimate, test.whiten / width, states)


def contains_by_cells(test: Deciding, thetas: Array) -> np.ndarray:
    """On the host, for a bounded region of two parameters. Few candidates are left to count."""
    states = np.asarray(
        map_rows(_Cells.look_up, _cells(test), thetas, _CANDIDATES_A_CALL, "testing", True)
    )
    inside, undecided = states == _INSIDE, np.flatnonzero(states == _UNDECIDED)
    rest = np.take(np.reshape(thetas, (-1, 2)), undecided, axis=0)
    np.put(inside, undecided, map_rows(Deciding.holds, test, rest, 2**16, "testing", True))
    return inside
