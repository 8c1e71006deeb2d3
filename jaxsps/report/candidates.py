"""The structures that `identify` tries, from the simplest on."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, cast

import numpy as np

from jaxsps._backend.errors import InputError
from jaxsps._backend.types import Array
from jaxsps.data.record import Record
from jaxsps.models.base import Model
from jaxsps.models.bases import laguerre
from jaxsps.models.basis_system import system_of
from jaxsps.models.criterion import Likelihood, information, parameter_count
from jaxsps.models.lags import fir
from jaxsps.models.polynomial import polynomial
from jaxsps.models.prefilter import is_exact_fit, weighted, weighted_fit
from jaxsps.models.process import as_running, process_from, shape_of
from jaxsps.models.process_system import Channel, ProcessDynamics
from jaxsps.report.report import percent_fit
from jaxsps.report.sensor import coarse_step
from jaxsps.report.whiteness import looks_white, whiteness

_OUTPUT_ERROR_ORDERS = (2, 3, 4, 6, 8)
_BASIS_ORDERS = (4, 8, 16)
_ROWS_A_PARAMETER = 4
_HANDICAP = 6.0  # A gain with lags is the easiest to use, so any other model must beat it clearly.
FIT_POINTS = 2.5  # Fits that differ by more than this many points differ to the eye.


@dataclasses.dataclass(frozen=True, eq=False)
class Candidate:
    """A structure at its plain estimate, and `weighted`: at the one under its noise's weights."""

    title: str
    model: Model
    weighted: Likelihood

    def fit_at(self, theta: Array) -> float:
        """The percent fit of its simulation at θ."""
        return percent_fit(*self.model.simulated(theta))

    @functools.cached_property
    def plain(self) -> Array:
        """The least-squares estimate."""
        return self.model.plain_estimate()

    @functools.cached_property
    def fit(self) -> float:
        """The percent fit there."""
        return self.fit_at(self.plain)

    @property
    def integrates(self) -> bool:
        """Whether it has an integrator, so that its gains are slopes."""
        return bool(self.model.dynamics and self.model.dynamics.integrates)

    @functools.cached_property
    def handicap(self) -> float:
        """What is added to its BIC. Among many dead times one fits by chance, so long ones pay."""
        form: Any = self.model.dynamics
        simple = isinstance(form, ProcessDynamics) or max(form.nb) == 1
        delays = np.maximum(self.weighted.model.exogenous()[1], 1)
        return _HANDICAP * (self.integrates or not simple) + 2 * float(np.log(delays).sum())


def _candidate(title: str, model: Model) -> Candidate:
    fitted, tested = model, model.tangent()
    if not is_exact_fit(tested) and not looks_white(whiteness(tested), tested):
        fitted, weighting = weighted_fit(model)
        tested = weighted(tested, weighting) if model.regression() else tested
    return Candidate(
        title,
        model,
        Likelihood(fitted, (tested if model.regression() else fitted).plain_estimate()),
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
        """Add a candidate, and say whether it gains on all the others, by BIC or clearly in fit."""
        if (found := self._tried(title, build)) is None:
            return False
        best_fit = max((one.fit for one in self.candidates), default=-np.inf)
        self.candidates.append(found)
        return self.ranked()[0][1] is found or found.fit > best_fit + FIT_POINTS / 2

    def ranked(self) -> list[tuple[float, Candidate]]:
        """The candidates with their BIC, the best first."""
        if not self.candidates:
            return []
        scores = information([one.weighted for one in self.candidates], self.step)
        scores = np.add(scores, [one.handicap for one in self.candidates])
        return sorted(zip(scores, self.candidates), key=lambda pair: pair[0])

    def _process(self, title: str, path: Channel) -> bool:
        paths, count = [path] * len(self.paths), len(self.candidates)
        gained = self._add(title, lambda: process_from(self.record, paths, self.at_rest, False))
        if len(self.candidates) > count and not self.at_rest:
            steady: Any = self.candidates[-1].model
            gained |= self._add(f"{title}, running", lambda: as_running(self.record, steady))
        return gained

    def _fix_idle_paths(self, full: Candidate) -> None:
        """Try each weakest path with only a gain, and the lag and dead time of the strongest."""
        for _ in self.paths[1:]:
            model, theta = cast(Any, full.weighted.model), full.weighted.theta
            equations, system = model.noise_map, model.noise_map.system
            free, changes = (
                [j for j, one in enumerate(system.paths) if not one.fixed],
                equations.inputs - equations.before,
            )
            effects = [
                np.std(system.path_response(theta, j, changes[:, j], equations.ages)) for j in free
            ]
            main, weakest = system.terms(theta, free[np.argmax(effects)]), int(np.argmin(effects))
            lag = float(main.lag * max(2 * main.damping, 1) ** (system.paths[free[0]].poles - 1))
            paths, size = list(system.paths), system.paths[free[0]].poles + 1
            paths[free[weakest]] = Channel(fixed=(lag, float(main.delay)))
            start = np.delete(shape_of(model), np.s_[size * weakest : size * (weakest + 1)], axis=1)
            fit = functools.partial(
                process_from,
                self.record,
                paths,
                self.at_rest,
                not equations.at_rest,
                equations.lead,
                start,
            )
            if (
                found := self._tried(
                    f"{full.title}, only a gain from {self.record['u'].names[free[weakest]]}", fit
                )
            ) is None:
                return
            self.candidates.append(found)
            if np.argmin(information([full.weighted, found.weighted], self.step)) == 0:
                return
            self.paths[free[weakest]], full = paths[free[weakest]], found

    def process_models(self) -> None:
        """Add one lag, two, a zero, and an integrator if the lag is as long as the record."""
        self.paths = [None] * len(self.record["u"].names)
        self._process("one lag", Channel())
        if not self.candidates:
            return
        errors = self.ranked()[0][1].weighted.errors
        self.step = coarse_step(np.asarray(self.record.y.values[:, 0]), errors[np.isfinite(errors)])
        self._process("two lags", Channel(2))
        self._process("two lags and a zero", Channel(2, True))
        self._fix_idle_paths(self.ranked()[0][1])
        if self.slowest() > np.exp(-1 / max(self.record.y.lengths)):
            self._process("an integrator", Channel(0, False, True))
            self._process("an integrator and a lag", Channel(1, False, True))

    def slowest(self) -> float:
        """Over the inputs, the least size of the pole of the better one-lag fit."""
        first = max((one for one in self.candidates[:2]), key=lambda one: one.fit)
        system = system_of(first.model.dynamics)
        return min(
            float(np.abs(system.poles(first.plain, j)).max()) for j in range(len(self.paths))
        )

    def _delays(self) -> list[int]:
        """The shortest first lag that any process model found, for each input."""
        fits = (one.weighted.model for one in self.candidates)
        lags = [one.exogenous()[1] for one in fits if isinstance(one.dynamics, ProcessDynamics)]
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

    def gain_models(self) -> None:
        """Add a gain with no lag, which also stands for an input that has no effect."""
        for delays in sorted(
            {tuple(self._delays()), tuple(np.minimum(self._delays(), 1).tolist())}
        ):
            title = f"only a gain, delay {', '.join(map(str, delays))}"
            self._add(title, functools.partial(fir, order=1, **self._options(delays)))

    def output_error_models(self, patience: int) -> None:
        """Add output-error models of rising order, until `patience` in turn have gained nothing."""
        delays, idle = self._delays(), 0
        for order in _OUTPUT_ERROR_ORDERS[: 5 if len(self.paths) == 1 else 1]:
            gained = False
            # A resonant plant's phase lag can pass for a dead time, so a short one is tried too.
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
