"""The structures that `identify` tries, from the simplest on, each fitted with and without weights."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxsps._backend.errors import InputError
from jaxsps._backend.types import Array
from jaxsps.data.record import Record
from jaxsps.models.base import Model
from jaxsps.models.bases import laguerre
from jaxsps.models.basis_system import system_of
from jaxsps.models.criterion import information, parameter_count, simulation_errors
from jaxsps.models.lags import fir
from jaxsps.models.polynomial import polynomial
from jaxsps.models.prefilter import is_exact_fit, weighted, weighted_fit
from jaxsps.models.process import as_running, process_from, shape_of
from jaxsps.models.process_system import Channel, ProcessDynamics
from jaxsps.report.report import percent_fit
from jaxsps.report.sensor import coarse_step

_OUTPUT_ERROR_ORDERS = (2, 3, 4, 6, 8)
_BASIS_ORDERS = (4, 8, 16)
_ROWS_A_PARAMETER = 4


class Candidate(NamedTuple):
    """A structure at its plain estimate, and at the one under its noise's weights."""

    title: str
    model: Model
    plain: Array
    weighted: Array
    fitted: Model

    def fit(self, theta: Array) -> float:
        """The percent fit of its simulation at θ."""
        return percent_fit(*self.model.simulated(theta))


def _candidate(title: str, model: Model) -> Candidate:
    if is_exact_fit(model.tangent()):
        return Candidate(title, model, model.plain_estimate(), model.plain_estimate(), model)
    fitted, weighting = weighted_fit(model)
    theta = (weighted(own, weighting) if (own := fitted.regression()) else fitted).plain_estimate()
    return Candidate(title, model, model.plain_estimate(), theta, fitted)


def scores_of(candidates: Sequence[Candidate], step: float) -> np.ndarray:
    """Each candidate's BIC, on the rows that they share."""
    return information(
        [one.model for one in candidates], [one.weighted for one in candidates], step
    )


@dataclasses.dataclass
class Shortlist:
    """The candidates for one output so far.

    Attributes:
        step: the sensor's step, if it is coarse.
        paths: for each input, a path with fixed dynamics if it shows no effect, and else None.
    """

    record: Record
    at_rest: bool
    tell: Callable[[str], None]
    candidates: list[Candidate] = dataclasses.field(default_factory=list)
    step: float = 0.0
    paths: list[Channel | None] = dataclasses.field(default_factory=list)

    def _tried(self, title: str, build: Callable[[], Model]) -> Candidate | None:
        """A candidate, unless this record is too short or too poor for it."""
        self.tell(f"{self.record.y.names[0]}: {title}")
        try:
            model = build()
            enough = (
                len(model.rows) >= _ROWS_A_PARAMETER * parameter_count(model) or not self.candidates
            )
            return _candidate(title, model) if enough else None
        except (InputError, np.linalg.LinAlgError):
            return None

    def _add(self, title: str, build: Callable[[], Model]) -> bool:
        """Add a candidate, and say whether it is the best so far."""
        found = self._tried(title, build)
        self.candidates += [found] if found else []
        return found is not None and self.best() is found

    def best(self) -> Candidate:
        """The candidate with the least BIC."""
        return self.candidates[int(np.argmin(scores_of(self.candidates, self.step)))]

    def _process(self, title: str, path: Channel, both_starts: bool = True) -> None:
        paths = [own or path for own in self.paths]
        running = bool(self.candidates) and self.best().title.endswith("running")
        steady = self._tried(title, lambda: process_from(self.record, paths, self.at_rest, False))
        self.candidates += [steady] if steady else []
        if steady and not self.at_rest and (both_starts or running):
            model: Any = steady.model
            self._add(
                f"{title}, running",
                lambda: as_running(
                    self.record,
                    model,
                    None if running or len(self.candidates) == 1 else shape_of(model),
                ),
            )

    def _fix_idle_paths(self) -> None:
        """Keep only the gain of each path that the data do not need, with the main path's lag."""
        for _ in self.paths[1:]:
            model: Any = (full := self.best()).model
            system, equations, free = (
                model.noise_map.system,
                model.noise_map,
                [j for j, own in enumerate(self.paths) if not own],
            )
            effects = [
                np.std(
                    system.path_response(
                        full.weighted,
                        j,
                        equations.inputs[:, j] - equations.before[:, j],
                        equations.ages,
                    )
                )
                for j in free
            ]
            main, weakest = (
                system.terms(full.weighted, free[np.argmax(effects)]),
                int(np.argmin(effects)),
            )
            paths = [
                Channel(fixed=(float(main.lag), float(main.delay))) if j == free[weakest] else own
                for j, own in enumerate(self.paths)
            ]
            start = np.delete(shape_of(model), [2 * weakest, 2 * weakest + 1], axis=1)
            build = functools.partial(
                process_from,
                self.record,
                [own or Channel() for own in paths],
                self.at_rest,
                not equations.at_rest,
                equations.lead,
                start,
            )
            if not self._add(full.title, build):
                return
            self.paths, self.candidates = paths, self.candidates[-1:]

    def process_models(self) -> None:
        """Add one lag, two, two with a zero, and where the lag is longer than the record an integrator."""
        self.paths = [None] * len(self.record["u"].names)
        self._process("one lag", Channel())
        if not self.candidates:
            return
        first = self.best()
        self.step = coarse_step(
            self.record.y.values[:, 0], np.nan_to_num(simulation_errors(first.model))
        )
        self._fix_idle_paths()
        self._process("two lags", Channel(2))
        self._process("two lags and a zero", Channel(2, True), False)
        if self.slowest() > np.exp(-3 / max(self.record.y.lengths)):
            self._process("an integrator", Channel(0, False, True))
            self._process("an integrator and a lag", Channel(1, False, True))

    def slowest(self) -> float:
        """The size of the slowest pole of the first fit."""
        first, count = self.candidates[0], len(self.paths)
        system = system_of(first.model.dynamics)
        return max(float(np.abs(system.poles(first.plain, j)).max()) for j in range(count))

    def _delays(self) -> list[int]:
        """The shortest first lag that any process model found, for each input."""
        lags = [
            one.fitted.exogenous()[1]
            for one in self.candidates
            if isinstance(one.model.dynamics, ProcessDynamics)
        ]
        return np.min(lags or [[1] * len(self.paths)], axis=0).tolist()

    def _options(self, delays: Any) -> dict[str, Any]:
        gaps = "drop" if self.record.drop else "error"
        return {
            "u": self.record["u"],
            "y": self.record.y,
            "delay": delays,
            "offset": "each",
            "at_rest": self.at_rest,
            "gaps": gaps,
        }

    def output_error_models(self, patience: int) -> None:
        """Add output-error models of rising order, until `patience` in turn have gained nothing."""
        delays, idle = self._delays(), 0
        for order in _OUTPUT_ERROR_ORDERS[: 5 if self.paths.count(None) == 1 else 1]:
            # A resonant plant's phase lag can pass for a dead time, so a short one is tried too.
            gained = False
            for first in sorted({tuple(delays), tuple(min(delay, 1) for delay in delays)})[
                -1 - (patience > 1) :
            ]:
                title = f"output error of order {order}, delay {', '.join(map(str, first))}"
                if title not in (one.title for one in self.candidates):
                    orders = [1 if own else order for own in self.paths]
                    gained |= self._add(
                        title,
                        functools.partial(polynomial, nb=orders, nf=orders, **self._options(first)),
                    )
            if (idle := 0 if gained else idle + 1) >= patience:
                return

    def basis_models(self) -> None:
        """Add Laguerre models around the first fit's pole, and a long FIR."""
        options, pole = (
            self._options(np.maximum(np.subtract(self._delays(), 1), 0).tolist()),
            self.slowest() if self.candidates else 0.5,
        )
        for order in _BASIS_ORDERS:
            # More functions reach further, so their pole can be faster.
            own = min(pole, np.exp(-10 / max(self.record.y.lengths))) ** (order / 4)
            self._add(
                f"{order} Laguerre functions",
                functools.partial(laguerre, order=order, pole=float(own), **options),
            )
        for order in (2, 30):
            self._add(f"{order} taps", functools.partial(fir, order=order, **options))
