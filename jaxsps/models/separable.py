"""Models that are linear in θ once their poles and dead times are fixed, and their fit."""

import abc
import dataclasses
import functools
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import numpy as np
from jaxtyping import Float, Int

from jaxsps._backend.least_squares import least_squares
from jaxsps._backend.loops import jacobian, map_each
from jaxsps._backend.precision import is_traced, namespace
from jaxsps._backend.pytree import pytree, static
from jaxsps._backend.types import Array, Columns, Series, Theta
from jaxsps.data.dynamics import Dynamics
from jaxsps.data.record import Record
from jaxsps.data.rows import Rows
from jaxsps.models.base import Guarantee, offset_columns, own_copy, record_fields
from jaxsps.models.equations import Invertible
from jaxsps.models.fitting import Search, Weigh, minimise_squares, residual_size
from jaxsps.models.nonlinear import Nonlinear, require_room_to_fit
from jaxsps.models.transients import Transients

_STARTS_REFINED = 3


def _remembered(function: Callable[[Array], Any], traced: bool) -> Callable[[Array], Any]:
    """On the host, the last two results are kept: a search comes back to them."""
    recent = functools.lru_cache(2)(lambda key: function(np.frombuffer(key)))
    return function if traced else lambda shape: recent(np.asarray(shape, float).tobytes())


@pytree
class Separable(Invertible):
    """Equations whose search runs over the `shape` alone: the parameters that enter nonlinearly.

    Attributes:
        constants: the column of each offset.
        run: the number of each row's run, of which there are at most `runs`.
        at_rest: whether the state is known at the start of each run.
    """

    inputs: Float[Array, "n inputs"]
    constants: Float[Array, "n offsets"]
    run: Int[Array, " n"]
    runs: int = static()
    at_rest: bool = static()

    by_row: ClassVar[tuple[str, ...]] = (*Invertible.by_row, "inputs", "constants", "run")
    shape_step: ClassVar[float] = 1e-7

    @abc.abstractmethod
    def linear_part(self, shape: Array) -> Columns:
        """The linear parameters' columns, and last the target: noise = target − columns · b."""

    @abc.abstractmethod
    def theta_of(self, shape: Array, linear: Array) -> Theta:
        """θ from its two parts."""

    @abc.abstractmethod
    def shape_of(self, theta: Theta) -> Array:
        """The nonlinear part of θ."""

    @abc.abstractmethod
    def starts(self) -> Float[Array, "starts shape"]:
        """The shapes from which to search."""

    @abc.abstractmethod
    def free_responses(self, theta: Theta) -> list[Array]:
        """What an unknown state at the start of a run can add to the noise."""

    @abc.abstractmethod
    def steps(self, theta: Theta) -> Theta:
        """How far each parameter may move while the noise stays linear in it."""

    def transients(self, theta: Array) -> Transients | None:
        responses = [] if self.at_rest else self.free_responses(theta)
        if not responses:
            return None
        xp = namespace(responses)
        return Transients(xp.where(self.tested, xp.stack(responses), 0).T, self.run, self.runs)

    def linearised(self, theta: Array) -> tuple[Series, Columns]:
        return self.noise(theta), -jacobian(
            self.noise, theta, self.steps(theta), is_traced(self, theta)
        )

    def shape_slopes(self, shape: Array, linear: Array) -> Columns:
        """The Jacobian of the noise in the shape, with the linear parameters held."""
        return jacobian(
            lambda x: self.noise(self.theta_of(x, linear)), shape, self.shape_step, is_traced(self)
        )

    def _solved(
        self, shape: Array, weigh: Weigh | None
    ) -> tuple[Theta, Array, Callable[[Any], Any]]:
        """The best θ of a shape, its linear parameters, and the projection off their columns."""
        table = self.linear_part(shape)
        bare = self.theta_of(shape, np.ones(table.shape[1] - 1))
        table, count = self.cleaned(bare, table), table.shape[1] - 1
        if weigh is not None:
            # Weights change the best initial state, so its columns are fitted again.
            free = self.transients(bare)
            table = weigh(
                table if free is None else np.hstack([table[:, :-1], free.columns(), table[:, -1:]])
            )
        columns, linear = table[:, :-1], least_squares(table[:, :-1], table[:, -1], 1e-20)
        return (
            table[:, -1] - columns @ linear,
            linear[:count],
            lambda x: x - columns @ least_squares(columns, x, 1e-20),
        )

    def fitted(
        self, weigh: Weigh | None = None, starts: Any = None, settled: float = 1e-11
    ) -> Search:
        """The best θ that variable projection finds, from the most promising starts."""
        traced = is_traced(self)
        solved = _remembered(functools.partial(self._solved, weigh=weigh), traced)

        def slopes(shape: Array) -> Columns:
            _, linear, projected = solved(shape)
            found = self.shape_slopes(shape, linear)
            return projected(found if weigh is None else weigh(found))

        def refined(start: Array) -> Search:
            return minimise_squares(
                lambda shape: solved(shape)[0], _remembered(slopes, traced), start, settled
            )

        with np.errstate(all="ignore"):
            starts = self.starts() if starts is None else starts
            xp, sizes = (
                namespace(self),
                map_each(lambda x: residual_size(solved(x)[0]), starts, traced),
            )
            starts = xp.asarray(starts)[xp.argsort(sizes)[:_STARTS_REFINED]]
            best = Search(starts[0], sizes[0], 0.0, 0, np.True_)
            if starts.shape[1]:
                found = map_each(refined, starts, traced)
                best = jax.tree.map(lambda part: part[xp.argmin(found.size)], found)
            return best._replace(point=self.theta_of(best.point, solved(best.point)[1]))

    def refitted(self, weigh: Weigh) -> Search:
        return self.fitted(weigh, self.shape_of(self.estimate)[None], 1e-8)


def separable_fields(record: Record, rows: Rows, lead: int, offsets: int) -> dict[str, Any]:
    """The fields of `Separable` that come from a record. The first rows of a run are not tested."""
    ages, outputs = rows.ages(), rows.lag(record.y.values[:, 0], 0)
    tested = (ages >= lead) & (record.length is None or rows.samples() < record.length)
    if record.drop:
        tested, outputs = tested & ~np.isnan(np.asarray(outputs)), np.nan_to_num(outputs)
    return {
        "outputs": own_copy(outputs),
        "tested": tested,
        "ages": ages,
        "inputs": own_copy(rows.lag(record["u"].values, 0)),
        "constants": offset_columns(rows, record.y.lengths, offsets),
        "run": np.cumsum(ages == 0) - 1,
        "runs": 1 << (len(rows.runs) - 1).bit_length(),
    }


def unbroken_runs(record: Record, whole_output: bool) -> Rows:
    """The runs of samples that have every input, and if need be the output too."""
    rows = Rows.after(0, record.y.lengths)
    if not record.drop:
        return rows
    needed = record["u"].values + (record.y.values if whole_output else 0)
    return rows.kept(np.isfinite(np.sum(needed, axis=1)))


def fitted_model(
    record: Record, rows: Rows, dynamics: Dynamics, equations: Separable, exact: bool, *search: Any
) -> Nonlinear:
    """The model of these equations, at their estimate. `search` goes to `Separable.fitted`."""
    tested = len(rows) if is_traced(equations.tested) else int(np.sum(equations.tested))
    require_room_to_fit(tested, len(dynamics.names))
    found = equations.fitted(None, *search)
    return Nonlinear(
        outputs=equations.outputs,
        precision=equations.precision,
        names=dynamics.names,
        dynamics=dynamics,
        guarantee=Guarantee.EXACT if exact else Guarantee.APPROXIMATE,
        noise_map=dataclasses.replace(equations, estimate=found.point),
        converged=found.converged,
        **record_fields(record, rows),
    )
