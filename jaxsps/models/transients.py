"""Unknown initial states, fitted as free responses and kept out of θ."""

from typing import Any

import numpy as np
from jaxtyping import Float, Int

from jaxsps._backend.filters import run_sums
from jaxsps._backend.linalg import safe_norm, solve
from jaxsps._backend.precision import namespace
from jaxsps._backend.pytree import pytree, static
from jaxsps._backend.types import Array, Columns

_RIDGE = 1e-13
_MOST_WRITTEN_OUT = 16


@pytree
class Transients:
    """The free responses of a model. Each run of rows has its own amounts of them.

    Attributes:
        basis: the responses, from the start of each run; zero where the state is known.
        run: the number of each row's run. It never falls, but for padding.
    """

    basis: Float[Array, "n states"]
    run: Int[Array, " n"]
    runs: int = static()

    def amounts(self, table: Float[Array, "n k"]) -> Float[Array, "runs states k"]:
        """The least-squares amounts of the free responses in each column, run by run."""
        xp = namespace(self.basis, table)
        norms = xp.maximum(xp.sqrt(xp.sum(self.basis**2, axis=0)), 1e-150)
        basis = self.basis / norms
        if self.runs == 1:
            gram, sums = basis.T @ basis, basis.T @ table
        else:
            gram, sums = (
                run_sums(basis[:, :, None] * part[:, None], self.run, self.runs)
                for part in (basis, table)
            )
        found = solve(gram + _RIDGE * np.eye(basis.shape[1]), sums) / norms[:, None]
        return found.reshape(self.runs, len(norms), -1)

    def removed(self, columns: Float[Array, "n ..."]) -> Array:
        """What is left of columns after the least-squares fit of the free responses."""
        amounts = self.amounts(columns.reshape(len(columns), -1))
        if self.runs == 1:
            fitted = self.basis @ amounts[0]
        else:
            fitted = namespace(amounts).einsum("tk,tkj->tj", self.basis, amounts[self.run])
        return columns - fitted.reshape(columns.shape)

    def columns(self) -> Columns:
        """On the host: the free responses of the longest runs, a column each."""
        longest = np.argsort(-np.bincount(self.run), kind="stable")[:_MOST_WRITTEN_OUT]
        table = np.hstack([self.basis * (self.run == run)[:, None] for run in longest])
        return table[:, table.any(axis=0)]

    def kept(self, keep: Any) -> "Transients":
        """Only some rows."""
        return Transients(self.basis[keep], self.run[keep], self.runs)


def without_transients(transients: Transients | None, columns: Any) -> Any:
    """`removed`, with a column that is all transient as exact zeros. None changes nothing."""
    if transients is None or columns is None or columns.size == 0:
        return columns
    left = transients.removed(transients.removed(columns))
    return namespace(left).where(safe_norm(left) > 1e-9 * safe_norm(columns), left, 0)
