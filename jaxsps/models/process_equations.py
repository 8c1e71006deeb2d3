"""The noise of a process model, and where the search for its lags and dead times starts."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxsps._backend.filters import mode_responses
from jaxsps._backend.least_squares import least_squares
from jaxsps._backend.loops import map_each
from jaxsps._backend.precision import is_traced, namespace
from jaxsps._backend.pytree import pytree
from jaxsps._backend.types import Array, Columns, Series, Theta
from jaxsps.models.process_system import (
    SHORTEST_LAG,
    Channel,
    ProcessSystem,
    Terms,
    lag_feedback,
    path_columns,
)
from jaxsps.models.separable import Separable

_TRIAL_LAGS = 9
_TRIAL_DAMPINGS = (0.25, 1.0, 2.5)
_TRIALS_KEPT = 5


@pytree
class ProcessEquations(Separable):
    """Its shape holds, for each input, the logarithms of the lag and damping, and the dead time.

    Attributes:
        before: the inputs before each row's run: zero, or steady.
        lead: how many rows of a run are not tested.
        longest: the length of the longest run, which limits the lags and dead times.
    """

    before: Float[Array, "n inputs"]
    lead: Any
    longest: Any
    system: ProcessSystem

    by_row: ClassVar[tuple[str, ...]] = (*Separable.by_row, "before")
    shape_step: ClassVar[float] = 1e-6

    @property
    def _kinds(self) -> list[str]:
        """What each entry of θ is."""
        kinds = [name for path in self.system.paths for name in path.parameters]
        return kinds + ["offset"] * self.constants.shape[1]

    def linear_parameters(self) -> np.ndarray:
        return np.isin(self._kinds, ["gain", "offset"])

    def natural_range(self) -> tuple[Any, Any]:
        xp, dt, span = namespace(self), self.system.dt, self.longest * self.system.dt
        ranges = {
            "time constant": (SHORTEST_LAG * dt, 30 * span),
            "damping": (np.exp(-7), np.exp(5)),
            "zero": (-30 * span, 30 * span),
            "dead time": (-dt, 0.9 * span),
        }
        lower, upper = xp.array([ranges.get(kind, (-np.inf, np.inf)) for kind in self._kinds]).T
        return xp.minimum(lower, self.estimate), xp.maximum(upper, self.estimate)

    def _drive(self, theta: Array) -> Series:
        drive, gains = (
            self.constants @ theta[len(theta) - self.constants.shape[1] :],
            self.system.gains(theta),
        )
        for j, path in enumerate(self.system.paths):
            moved = self.system.path_response(
                theta, j, self.inputs[:, j] - self.before[:, j], self.ages
            )
            drive = drive + moved + (not path.integrating) * gains[j] * self.before[:, j]
        return drive

    def recover(self, theta: Array, outputs: Series) -> Series:
        return outputs - self._drive(theta)

    def simulate(self, theta: Array, noise: Series) -> Series:
        return noise + self._drive(theta)

    def _each(self, shape: Array) -> Iterator[tuple[Channel, Terms]]:
        """Each path, with the terms that a shape gives it."""
        xp, rest = namespace(shape, self.longest), iter(shape)
        for path in self.system.paths:
            if path.fixed:
                yield path, Terms(1.0, path.fixed[0], 1.0, 0.0, path.fixed[1])
                continue
            logs = [next(rest) if k < path.poles else 0.0 for k in range(2)]
            lag = xp.exp(xp.clip(logs[0], np.log(SHORTEST_LAG), xp.log(30.0 * self.longest)))
            damping, delay = (
                xp.exp(xp.clip(logs[1], -7, 5)),
                xp.clip(next(rest), -0.999, 0.9 * self.longest),
            )
            yield path, Terms(1.0, lag, damping, 0.0, delay)

    def linear_part(self, shape: Array) -> Columns:
        columns: list[Array] = []
        for j, (path, terms) in enumerate(self._each(shape)):
            plain, *zero = path_columns(
                path, terms, self.inputs[:, j] - self.before[:, j], self.ages
            )
            columns += [plain + (not path.integrating) * self.before[:, j], *zero]
        return namespace(self, shape).stack([*columns, *self.constants.T, self.outputs]).T

    def theta_of(self, shape: Array, linear: Array) -> Theta:
        xp, dt, rest, theta = (
            namespace(shape, linear, self.longest),
            self.system.dt,
            iter(linear),
            [],
        )
        for path, terms in self._each(shape):
            gain = next(rest)
            zero = next(rest) / xp.where(gain == 0, 1, gain) if path.zero else 0.0
            values = {
                "time constant": terms.lag * dt,
                "damping": terms.damping,
                "zero": zero * dt,
                "dead time": terms.delay * dt,
            }
            theta += [gain / dt**path.integrating, *(values[name] for name in path.parameters[1:])]
        return xp.stack([*theta, *rest])

    def shape_of(self, theta: Theta) -> Array:
        shape: list[Any] = []
        for j, path in enumerate(self.system.paths):
            terms = self.system.terms(theta, j)
            logs = [np.log(terms.lag), np.log(terms.damping)][: path.poles]
            shape += [] if path.fixed else [*logs, terms.delay]
        return np.array(shape)

    def _best_delays(
        self, path: Channel, change: Series, target: Series
    ) -> tuple[Array, Array, Array]:
        """For each trial lag: the shape with the best whole dead time, its score, and its fit."""
        xp, n, size = namespace(self), len(change), 1 << (2 * len(change) - 1).bit_length()
        lags = xp.log(0.4) + np.linspace(0, 1, _TRIAL_LAGS) * xp.log(self.longest / 0.4)
        trials = [
            (lag, np.log(damping))
            for lag in lags[: _TRIAL_LAGS if path.poles else 1]
            for damping in _TRIAL_DAMPINGS[: 3 if path.poles == 2 else 1]
        ]
        spectra = xp.fft.rfft(xp.stack([target, 1.0 * self.tested]), size)

        def score(logs: Array) -> tuple[Array, Array, Array]:
            terms = Terms(
                1.0,
                xp.exp(logs[0]) / xp.maximum(2 * xp.exp(logs[1]), 1) ** (path.poles == 2),
                xp.exp(logs[1]),
                0.0,
                0.0,
            )
            column = path_columns(path, terms, change, self.ages)[0]
            own = xp.fft.rfft(xp.stack([column, column**2]), size).conj()
            # For every delay at once: the column's sum with the target, its sum, and its squares'.
            cross, total, squares = xp.fft.irfft(
                xp.stack([spectra[0] * own[0], spectra[1] * own[0], spectra[1] * own[1]]), size
            )[:, :n]
            variance = squares - total**2 / xp.sum(self.tested) + 1e-9 * squares[0] + 1e-300
            scores = xp.where(np.arange(n) <= self.longest / 2, cross**2 / variance, 0)
            delay = xp.argmax(scores)
            moved = xp.where(self.ages >= delay, xp.roll(column, delay), 0) - total[delay] / xp.sum(
                self.tested
            )
            shape = xp.stack([*[xp.log(terms.lag), logs[1]][: path.poles], delay + 0.1])
            return shape, scores[delay], self.tested * moved * cross[delay] / variance[delay]

        return map_each(score, xp.stack([xp.stack(one) for one in trials]), xp is jnp)

    def starts(self) -> Array:
        """The best lags on a grid, each with its best whole dead time. The inputs take turns."""
        xp, paths = namespace(self), self.system.paths
        known = xp.hstack([self.constants, self.outputs[:, None]]) * self.tested[:, None]
        left = known[:, -1] - known[:, :-1] @ least_squares(known[:, :-1], known[:, -1])
        fits, shapes = dict.fromkeys(range(len(paths)), 0 * left), dict[int, Array]()
        for j in list(fits) * min(len(paths), 2):
            left = left + fits[j]
            found, scores, fitted = self._best_delays(
                paths[j], self.inputs[:, j] - self.before[:, j], left
            )
            order = xp.argsort(-scores)[np.arange(_TRIALS_KEPT) % len(scores)]
            shapes[j], fits[j] = found[order], fitted[order[0]]
            left = left - fits[j]
        free = [shapes[j] for j, path in enumerate(paths) if not path.fixed]
        # A zero or an initial state can pass for dead time, so shorter ones are tried too.
        scales = [
            [np.append(np.ones(one.shape[1] - 1), share) for one in free]
            for share in (1, 0.5, 0.01)
        ]
        return xp.vstack(
            [
                xp.hstack([np.zeros((_TRIALS_KEPT, 0)), *(x * k for x, k in zip(free, scale))])
                for scale in scales
            ]
        )

    def _modes(self, path: Channel, terms: Terms) -> list[Array]:
        return mode_responses(lag_feedback(path, terms), 1.0 * (self.ages == self.lead), self.ages)

    def shape_slopes(self, shape: Array, linear: Array) -> Columns:
        """On the host only the path that a parameter belongs to is simulated again."""
        if is_traced(self):
            return super().shape_slopes(shape, linear)
        theta, paths = self.theta_of(shape, linear), self.system.paths
        free, amounts = self.transients(theta), iter(())
        if free is not None:
            left = self.tested * self.recover(theta, self.outputs)
            amounts = iter(free.amounts(left[:, None])[self.run, :, 0].T)
        moves, gains, slopes = iter(self.shape_step * np.eye(len(shape))), iter(linear), []

        def response(j: int, at: Array, weights: list[Any]) -> Any:
            path, terms = list(self._each(at))[j]
            columns = path_columns(path, terms, self.inputs[:, j] - self.before[:, j], self.ages)
            columns += [] if free is None else self._modes(path, terms)
            return sum(weight * column for weight, column in zip(weights, columns))

        for j, path in enumerate(paths):
            weights = [*islice(gains, 1 + path.zero), *islice(amounts, path.poles)]
            here, own = response(j, shape, weights), 0 if path.fixed else path.poles + 1
            slopes += [here - response(j, shape + move, weights) for move in islice(moves, own)]
        table = np.transpose(slopes) * self.tested[:, None] / self.shape_step
        return table if free is None else free.removed(table)

    def free_responses(self, theta: Theta) -> list[Array]:
        xp, responses, age = namespace(theta, self.ages), [], self.ages - self.lead
        for j, path in enumerate(self.system.paths):
            responses += self._modes(path, self.system.terms(theta, j))
        # An integrator drifts unless its input is at a balance, which is not known.
        return responses + [1.0 * xp.maximum(age, 0)] * any(
            path.integrating for path in self.system.paths
        )

    def steps(self, theta: Theta) -> Theta:
        xp, names = namespace(theta), self._kinds
        small = xp.where(
            np.isin(names, ["time constant", "damping"]),
            1e-4 * xp.abs(theta),
            xp.maximum(xp.abs(theta), 1),
        )
        return xp.where(np.equal(names, "dead time"), 1e-3 * self.system.dt, small)

    def first_lags(self) -> Sequence[int]:
        if is_traced(self.estimate):
            return ()
        return [
            int(np.floor(self.system.delay(self.estimate, j))) + 1
            for j in range(len(self.system.paths))
        ]
