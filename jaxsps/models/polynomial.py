"""ARMAX, output-error and Box-Jenkins models."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxsps._backend.checks import whole_number
from jaxsps._backend.errors import InputError
from jaxsps._backend.filters import mode_responses, recurse, shifted, stabilised, taps
from jaxsps._backend.least_squares import least_squares
from jaxsps._backend.precision import namespace, public
from jaxsps._backend.pytree import pytree, static
from jaxsps._backend.types import Array, Columns, Count, Series, Theta
from jaxsps.data.dynamics import Dynamics, Orders, per_input
from jaxsps.data.labels import parameter_vectors
from jaxsps.data.record import Record, read_record
from jaxsps.data.rows import Rows
from jaxsps.models.base import count_offsets, require_rows
from jaxsps.models.nonlinear import Nonlinear
from jaxsps.models.offset_curve import OffsetCurve
from jaxsps.models.separable import Separable, fitted_model, separable_fields, unbroken_runs
from jaxsps.models.transfer import PolynomialSystem

_TRIAL_POLES = (0.0, 0.5, 0.8, 0.95, 0.99, 0.998)
_REWEIGHTINGS = 4


@pytree
class PolynomialEquations(Separable):
    """A y = Σ (B/F) u + offset + (C/D) e. Its shape is (c, d, f).

    Attributes:
        before: the output and then the inputs before each row's run: zero, or steady.
        lead: how many rows of a run have lags that fall before it.
    """

    before: Float[Array, "n inputs+1"]
    lead: Count
    orders: Orders = static()

    by_row: ClassVar[tuple[str, ...]] = (*Separable.by_row, "before")

    def offset_curve(self) -> OffsetCurve | None:
        if not (self.orders.offset and any(self.orders.nf)):
            return None
        rows = self.constants.T * self.tested
        # The offsets enter before A does, so the gains here are those of B/F alone.
        system = PolynomialSystem(self.orders, without_a=True)
        return OffsetCurve(
            rows @ self.inputs / jnp.maximum(jnp.sum(rows, 1, keepdims=True), 1), system
        )

    def linear_parameters(self) -> np.ndarray:
        form, places = self.orders, np.arange(len(self.estimate))
        output_error = form.na + form.nc + form.nd == 0 < sum(form.nf)
        return output_error & ((places < form.c.start) | (places >= form.offsets.start))

    def natural_range(self) -> tuple[Any, Any]:
        """A stable filter's coefficients are no larger than the binomial ones."""
        form, upper = self.orders, np.full(len(self.estimate), np.inf)
        for part in (form.c, *map(form.f, range(len(form.nf)))):
            order = part.stop - part.start
            upper[part] = [math.comb(order, k + 1) for k in range(order)]
        return -upper, upper

    def _lags(self, signal: Series, before: Series, first: int, count: int) -> list[Array]:
        return [before + shifted(signal - before, first + k, self.ages) for k in range(count)]

    def _through_f(self, theta: Array, which: int) -> tuple[Series, Series]:
        """An input through its 1/F, and the value that this had before the run."""
        f, before = theta[self.orders.f(which)], self.before[:, 1 + which]
        steady = before if self.at_rest else before / (1 - f.sum())
        return steady + recurse(f, self.inputs[:, which] - before, self.ages), steady

    def _drive(self, theta: Array) -> Series:
        """Σ (B/F) u + offset − A(1) y_before, which drives y − y_before."""
        form = self.orders
        drive = (theta[form.a].sum() - 1) * self.before[:, 0] + self.constants @ theta[form.offsets]
        for which, delay in enumerate(form.delay):
            b, (signal, steady) = theta[form.b(which)], self._through_f(theta, which)
            drive = drive + taps(b, signal - steady, delay, self.ages) + b.sum() * steady
        return drive

    def as_noise(self, theta: Array, columns: Any) -> Any:
        coloured = columns - taps(theta[self.orders.d], columns, 1, self.ages)
        return recurse(-theta[self.orders.c], coloured, self.ages)

    def recover(self, theta: Array, outputs: Series) -> Series:
        change = outputs - self.before[:, 0]
        return self.as_noise(
            theta, change - taps(theta[self.orders.a], change, 1, self.ages) - self._drive(theta)
        )

    def simulate(self, theta: Array, noise: Series) -> Series:
        form, ages = self.orders, self.ages
        coloured = recurse(theta[form.d], noise + taps(theta[form.c], noise, 1, ages), ages)
        return recurse(theta[form.a], coloured + self._drive(theta), ages) + self.before[:, 0]

    def _feedbacks(self, theta: Array) -> list[Array]:
        """The coefficients of 1/C and of each 1/F, as `recurse` takes them."""
        return [
            -theta[self.orders.c],
            *(theta[self.orders.f(j)] for j in range(len(self.orders.nf))),
        ]

    def linear_part(self, shape: Array) -> Columns:
        form = self.orders
        theta = self.theta_of(shape, np.zeros(form.c.start + form.offset))
        columns = self._lags(self.outputs, self.before[:, 0], 1, form.na)
        for which, (nb, delay) in enumerate(zip(form.nb, form.delay)):
            columns += self._lags(*self._through_f(theta, which), delay, nb)
        table = namespace(self, shape).stack([*columns, *self.constants.T, self.outputs])
        return self.as_noise(theta, table.T)

    def theta_of(self, shape: Array, linear: Array) -> Theta:
        xp, first = namespace(shape, linear), self.orders.c.start
        c, *each_f = map(
            stabilised, self._feedbacks(theta := xp.concatenate([linear[:first], shape]))
        )
        return xp.concatenate([linear[:first], -c, theta[self.orders.d], *each_f, linear[first:]])

    def shape_of(self, theta: Theta) -> Array:
        return theta[self.orders.c.start : self.orders.offsets.start]

    def starts(self) -> Array:
        """Real poles from fast to slow; an ARX fit; and the fit of Steiglitz and McBride."""
        form, xp, order = self.orders, namespace(self), max(self.orders.nf)
        noise_model = np.zeros(form.nc + form.nd)
        if order == 0:
            return noise_model[None]
        trials = [
            [-np.poly(p**2.0 ** np.arange(nf))[1:] for nf in form.nf if nf] for p in _TRIAL_POLES
        ]
        columns = self._lags(self.outputs, self.before[:, 0], 1, order)
        for which, (nb, delay) in enumerate(zip(form.nb, form.delay)):
            columns += self._lags(self.inputs[:, which], self.before[:, 1 + which], delay, nb)
        table = xp.stack([*columns, *self.constants.T, self.outputs]).T
        f: Any = np.zeros(order)
        for done in range(_REWEIGHTINGS + 1):
            filtered = recurse(f, table * self.tested[:, None], self.ages) * self.tested[:, None]
            f = stabilised(least_squares(filtered[:, :-1], filtered[:, -1], 1e-13)[:order])
            trials += [[f[:nf] for nf in form.nf]] * (done in (0, _REWEIGHTINGS))
        return xp.stack([xp.concatenate([noise_model, *each_f]) for each_f in trials])

    def free_responses(self, theta: Theta) -> list[Array]:
        pulse = 1.0 * (self.ages == self.lead)
        return [x for one in self._feedbacks(theta) for x in mode_responses(one, pulse, self.ages)]

    def steps(self, theta: Theta) -> Theta:
        xp, shape = namespace(theta), self.shape_of(np.arange(len(theta), dtype=float))
        nearest = xp.min(xp.abs(xp.stack([1 - f.sum() for f in self._feedbacks(theta)])))
        small = 1e-4 * xp.clip(nearest, 1e-6, 0.1)
        return xp.where(np.isin(np.arange(len(theta)), shape), small, xp.maximum(xp.abs(theta), 1))


def _polynomial(record: Record, form: Dynamics, guess: Any) -> Nonlinear:
    # An output-error model runs on through a gap in the output.
    rows = unbroken_runs(record, form.na + form.nc + form.nd > 0)
    whole = rows == Rows.after(0, record.y.lengths)
    at_rest = form.at_rest and whole
    reach = max(form.na, *(first + count - 1 for first, count in zip(form.delay, form.nb)))
    lead, d = 0 if at_rest else reach + form.nd, len(form.names)
    precision = np.full(d + 1, record.y.precision)
    precision[form.a.stop : form.c.start] = max(record["u"].precision, record.y.precision)
    require_rows(len(rows.trimmed(lead)), d)
    fields = separable_fields(record, rows, lead, form.offset)
    signals = namespace(fields).column_stack([fields["outputs"], fields["inputs"]])
    equations = PolynomialEquations(
        **fields,
        precision=precision,
        estimate=np.zeros(d),
        at_rest=at_rest,
        before=(not at_rest) * signals[np.arange(len(rows)) - fields["ages"]],
        lead=np.array(lead),
        orders=form.orders,
    )
    exact = at_rest or (form.nc + sum(form.nf) == 0 and whole)
    starts = None
    if guess is not None:
        theta = parameter_vectors("initial_guess", guess, form.names).reshape(-1, d)
        if len(theta) == 0:
            raise InputError("initial_guess is empty: give at least one θ, or leave it out.")
        # A pole on the unit circle would leave the search no slope to follow.
        starts = 0.999 * theta[:, form.c.start : form.offsets.start]
    return fitted_model(record, rows, form, equations, exact, starts)


@public
def polynomial(
    u: Any,
    y: Any,
    *,
    na: int = 0,
    nb: int | Sequence[int],
    nc: int = 0,
    nd: int = 0,
    nf: int | Sequence[int] = 0,
    delay: int | Sequence[int] = 1,
    offset: bool | str = False,
    at_rest: bool = False,
    gaps: str = "error",
    dt: float | None = None,
    length: Any = None,
    initial_guess: Any = None,
) -> Nonlinear:
    """A y = (B/F) u + offset + (C/D) e, with a prediction-error estimate. Open loop only.

    A = 1 − Σ aₖ q⁻ᵏ, and likewise D and F; C = 1 + Σ cₖ q⁻ᵏ; B starts at q^−delay. ARMAX is
    (na, nb, nc), output error is (nb, nf), and Box-Jenkins is (nb, nc, nd, nf). θ is ordered
    a, b, c, d, f, offset; each input has a B and an F of its own.

    With a C or an F, regions are exact only with `at_rest=True`. Otherwise the initial state
    is fitted, outside θ, and regions are approximate. C and F are kept stable.

    Args:
        initial_guess: a θ, or several, from whose C, D and F the search for the estimate starts,
            in place of its own starts.

    The other arguments are those of `fir`.

    Returns:
        A model, with its `estimate` and whether the search for it `converged`.

    Examples:
        >>> jaxsps.polynomial(u, y, nb=1, nf=1, at_rest=True).names
        ('u[t-1]', 'f1')
    """
    record = read_record(y, {"u": u}, gaps, dt).first(length)
    inputs = record["u"].names
    form = Dynamics(
        per_input("nb", nb, inputs, 1),
        per_input("delay", delay, inputs, 0),
        count_offsets(offset, len(record.y.lengths)),
        whole_number("na", na),
        whole_number("nc", nc),
        whole_number("nd", nd),
        per_input("nf", nf, inputs, 0),
        output="y",
        inputs=inputs,
        at_rest=bool(at_rest),
    )
    return record.for_each_output(
        lambda one: _polynomial(
            one, dataclasses.replace(form, output=one.y.names[0]), initial_guess
        )
    )
