"""Columns that are fixed linear filters of the input, so that they can be made for any redraw."""

import itertools
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxsps._backend.filters import convolved, taps
from jaxsps._backend.lag_sums import lag_sums
from jaxsps._backend.precision import is_traced, namespace
from jaxsps._backend.pytree import pytree, static
from jaxsps._backend.types import Array
from jaxsps.data.rows import Rows
from jaxsps.models.redraws import Span

LEAD = 1
_LONG = 4096  # From this many rows it pays not to write the lags out.


class Filters(NamedTuple):
    """First the plain `lags`, as (input, lag), and then sums of the inputs through `responses`.

    Attributes:
        responses: impulse responses, shape (columns, inputs, length), from the lag −`LEAD` on.
    """

    lags: tuple[tuple[int, int], ...] = ()
    responses: Any = None

    @property
    def width(self) -> int:
        """The number of columns."""
        return len(self.lags) + (0 if self.responses is None else len(self.responses))

    def extended(self, responses: Array) -> "Filters":
        """With more responses, of the same length."""
        parts = [x for x in (self.responses, responses) if x is not None]
        return self._replace(responses=namespace(parts).concatenate(parts))


@pytree
class Whitener:
    """The map to the tested rows: a fixed whitening filter, and then each experiment's centring.

    Attributes:
        weights: the filter's taps, from lag 0.
        source: the rows that it reads, and `rows` those that it gives.
        balanced: take each input as having held its first value before, and not zero.
        ramps: take out a straight line, and not only the mean, as an integrator's drift needs.
    """

    weights: Float[Array, " taps"]
    source: Rows = static()
    rows: Rows = static()
    spans: tuple[Span, ...] = static()
    balanced: bool = static()
    ramps: bool = static()

    @property
    def length(self) -> int:
        """How long an impulse response must be."""
        return LEAD + max(stop - start for start, stop in self.spans)

    def _centred(self, rows: Array) -> Array:
        centred = rows - rows.mean(axis=-1, keepdims=True)
        if not self.ramps or rows.shape[-1] < 2:
            return centred
        ramp = np.linspace(-1, 1, rows.shape[-1])
        return centred - (centred @ ramp)[..., None] * (ramp / (ramp @ ramp))

    def __call__(self, table: Float[Array, "n ..."]) -> Array:
        xp, edges = namespace(self, table), np.cumsum(self.rows.experiment_lengths())[:-1]
        filtered = taps(self.weights, xp.asarray(table), 0, self.source.ages())
        kept = filtered[np.searchsorted(self.source.samples(), self.rows.samples())]
        return xp.concatenate([self._centred(x.T).T for x in xp.split(kept, edges)])

    def columns(self, filters: Filters, signals: Float[Array, "k inputs samples"]) -> Array:
        """The same map of the columns that each of k inputs makes: shape (k, columns, rows)."""
        xp, stops, parts = namespace(self, filters.responses, signals), dict(self.spans), []
        for origin, runs in itertools.groupby(self.rows.runs, lambda run: run.origin):
            made = self._filtered(filters, signals[..., origin : stops[origin]])
            spans = [slice(run.start - origin, run.stop - origin) for run in runs]
            part = xp.concatenate([xp.stack([x[:, at] for x in made], 1) for at in spans], 2)
            parts.append(self._centred(part))
        return xp.concatenate(parts, axis=2) if len(parts) > 1 else parts[0]

    def sums(self, filters: Filters, signals: Array, table: Array, own: int) -> tuple[Array, Array]:
        """The Gram matrices of those columns, and their products with a table on the same rows.

        Args:
            own: this many first columns of the table are those that the real input makes.
        """
        (origin, start, stop), *others = self.rows.runs
        if (
            others
            or filters.responses is not None
            or stop - start < _LONG
            or is_traced(signals, table)
        ):
            columns = self.columns(filters, signals)
            return columns @ columns.mT, columns @ table
        made: Any = self._filtered(filters, signals[..., origin : dict(self.spans)[origin]])
        follows = [False, *(b == (j, lag + 1) for (j, lag), b in itertools.pairwise(filters.lags))]
        return lag_sums(
            [x[:, start - origin : stop - origin] for x in made], follows, np.asarray(table), own
        )

    def _filtered(self, filters: Filters, signals: Array) -> list[Array]:
        """In one experiment. Filters commute, so each input is whitened only once."""
        xp, n = namespace(self, filters.responses, signals), signals.shape[-1]
        longest = max((lag for _, lag in filters.lags), default=0)
        white = convolved(self.weights, signals, longest, self.balanced)
        made = [white[:, j, longest - lag :] for j, lag in filters.lags]
        if filters.responses is None:
            return made
        size = 1 << (2 * (n + LEAD) - 1).bit_length()
        spectra = xp.fft.rfft(white[..., longest:], size)
        for gains in xp.fft.rfft(filters.responses[..., : n + LEAD], size):
            made.append(xp.fft.irfft(xp.sum(gains * spectra, axis=1), size)[:, LEAD:])
        return made
