"""ARMAX, output-error and Box-Jenkins models."""

import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxsps._backend.checks import whole_number
from jaxsps._backend.filters import recurse, shifted, stabilised, taps
from jaxsps._backend.kernels import kernel
from jaxsps._backend.least_squares import least_squares
from jaxsps._backend.padding import padded_size
from jaxsps._backend.precision import namespace, on_host_if_eager, public
from jaxsps._backend.pytree import pytree, static
from jaxsps._backend.types import Array, Count, Series
from jaxsps.data.dynamics import Dynamics, Orders, per_input
from jaxsps.data.record import Record, read_record
from jaxsps.data.rows import Rows, Run
from jaxsps.models.base import Guarantee, record_fields
from jaxsps.models.equations import Invertible
from jaxsps.models.fitting import Search, minimise_squares
from jaxsps.models.nonlinear import Nonlinear, require_room_to_fit
from jaxsps.models.offset_curve import OffsetCurve

_FORGOTTEN = 1e-3
_LONGEST_TRANSIENT = 1 / 3


@pytree
class PolynomialEquations(Invertible):
    """A y = Σ (B/F) u + offset + (C/D) e.

    Attributes:
        before: the output and then the inputs before each row's run: zero, or steady.
    """

    inputs: Float[Array, "n inputs"]
    before: Float[Array, "n inputs+1"]
    orders: Orders = static()
    at_rest: bool = static()

    by_row: ClassVar[tuple[str, ...]] = (*Invertible.by_row, "inputs", "before")

    def offset_curve(self) -> OffsetCurve | None:
        if not (self.orders.offset and any(self.orders.nf)):
            return None
        return OffsetCurve(self.tested @ self.inputs / jnp.sum(self.tested), self.orders)

    def _drive(self, theta: Array) -> Array:
        """Σ (B/F) u + offset − A(1) y_before, which drives y − y_before."""
        form, ages = self.orders, self.ages
        drive = (jnp.sum(theta[form.a]) - 1) * self.before[:, 0] + form.offset * theta[-1]
        for which, signal in enumerate(self.inputs.T):
            b, f, before = theta[form.b(which)], theta[form.f(which)], self.before[:, 1 + which]
            drive += recurse(f, taps(b, signal - before, form.delay[which], ages), ages)
            if not self.at_rest:
                drive += before * jnp.sum(b) / (1 - jnp.sum(f))
        return drive

    def recover(self, theta: Array, outputs: Series) -> Series:
        form, ages = self.orders, self.ages
        change = outputs - self.before[:, 0]
        coloured = change - taps(theta[form.a], change, 1, ages) - self._drive(theta)
        return recurse(-theta[form.c], coloured - taps(theta[form.d], coloured, 1, ages), ages)

    def simulate(self, theta: Array, noise: Series) -> Series:
        form, ages = self.orders, self.ages
        coloured = recurse(theta[form.d], noise + taps(theta[form.c], noise, 1, ages), ages)
        change = recurse(theta[form.a], coloured + self._drive(theta), ages)
        return change + self.before[:, 0]


def _starting_points(model: PolynomialEquations) -> Array:
    """Least-squares ARX fits, with the poles given to A alone, or to each F."""
    form, ages = model.orders, model.ages
    driving = [
        shifted(model.inputs[:, which], delay + k, ages)
        for which, delay in enumerate(form.delay)
        for k in range(form.nb[which])
    ] + [jnp.ones(len(ages))] * form.offset
    starts = []
    for poles in sorted({form.na, max(form.na, *form.nf)}):
        past = [shifted(model.outputs, lag + 1, ages) for lag in range(poles)]
        columns = jnp.stack(past + driving, 1) * model.tested[:, None]
        fit = least_squares(columns, model.outputs * model.tested, 1e-13)
        theta = jnp.zeros_like(model.estimate)
        theta = theta.at[form.na : form.c.start].set(fit[poles : poles + sum(form.nb)])
        if poles == form.na:
            theta = theta.at[form.a].set(fit[:poles])
        else:
            for which, nf in enumerate(form.nf):
                theta = theta.at[form.f(which)].set(stabilised(fit[:nf]))
        # Along an offset curve the last entry is the joint effect of the offset and the inputs.
        steady = (1 - jnp.sum(theta[form.a])) * jnp.mean(model.outputs, where=model.tested)
        starts.append(theta.at[-1].add(form.offset * (steady if any(form.nf) else fit[-1])))
    return jnp.stack(starts)


def _transient(model: PolynomialEquations, theta: Array) -> Array:
    """How many samples the filters 1/C and 1/F take to forget their start."""
    form, time = model.orders, np.arange(len(model.ages))
    feedbacks = [-theta[form.c], *(theta[form.f(which)] for which in range(len(form.nf)))]
    pulse = jnp.asarray(time == 0, theta.dtype)
    echo = jnp.abs(jnp.stack([recurse(feedback, pulse, time) for feedback in feedbacks]))
    longest = jnp.floor(_LONGEST_TRANSIENT * (jnp.max(model.ages * model.tested) + 1))
    return jnp.max(jnp.where((echo <= _FORGOTTEN) | (time >= longest), 0, time))


@kernel()
def _fitted(model: PolynomialEquations, lead: Count) -> tuple[Search, Array]:
    """The best search and the tested rows. A second round leaves out the first's transient."""
    curve = model.offset_curve()

    def bent(point: Array) -> Array:
        return point if curve is None else point + curve.shift(point)

    def fit(state: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], Search]:
        starts, tested = state
        noise = dataclasses.replace(model, tested=tested).noise
        found = jax.lax.map(lambda x: minimise_squares(lambda z: noise(bent(z)), x), starts)
        best = jax.tree.map(lambda x: x[jnp.argmin(found.size)], found)
        if not model.at_rest:
            tested = model.tested & (model.ages >= lead + _transient(model, bent(best.theta)))
        return (found.theta, tested), best._replace(theta=bent(best.theta))

    state = (_starting_points(model), model.tested)
    (_, tested), rounds = jax.lax.scan(fit, state, length=1 if model.at_rest else 2)
    return jax.tree.map(lambda x: x[-1], rounds), tested


def _polynomial(record: Record, form: Dynamics, at_rest: bool) -> Nonlinear:
    inputs, y = record["u"], record.y
    rows = whole = Rows.after(0, y.lengths)
    if record.drop:
        kept = rows.kept(np.isfinite(np.sum(inputs.values + y.values, axis=1)))
        rows = Rows(tuple(Run(run.start, run.start, run.stop) for run in kept.runs))
    at_rest = bool(at_rest) and rows == whole
    reach = max(form.na, *(first + count - 1 for first, count in zip(form.delay, form.nb)))
    lead = 0 if at_rest else reach + form.nd
    require_room_to_fit(len(rows.trimmed(lead)), len(form.names))
    exact = at_rest or (form.nc + sum(form.nf) == 0 and rows == whole)
    precision = np.full(len(form.names) + 1, y.precision)
    precision[form.a.stop : form.c.start] = max(inputs.precision, y.precision)
    fields, ages = record_fields(record, rows), rows.ages()
    signals = rows.lag(namespace(y.values, inputs.values).hstack([y.values, inputs.values]), 0)
    equations = PolynomialEquations(
        outputs=signals[:, 0],
        tested=(ages >= lead) & (record.length is None or rows.samples() < record.length),
        ages=ages,
        precision=precision,
        estimate=np.zeros(len(form.names)),
        inputs=signals[:, 1:],
        before=(not at_rest) * signals[np.arange(len(ages)) - ages],
        orders=form.orders,
        at_rest=at_rest,
    )
    padded = equations.padded(padded_size(len(ages), tight=True))
    found, tested = on_host_if_eager(_fitted(padded, np.array(lead)))
    return Nonlinear(
        outputs=equations.outputs,
        precision=precision,
        names=form.names,
        dynamics=form,
        guarantee=Guarantee.EXACT if exact else Guarantee.APPROXIMATE,
        noise_map=dataclasses.replace(equations, estimate=found.theta, tested=tested[: len(ages)]),
        converged=found.converged,
        **fields,
    )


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
    offset: bool = False,
    at_rest: bool = False,
    gaps: str = "error",
    dt: float | None = None,
    length: Any = None,
) -> Nonlinear:
    """A y = (B/F) u + offset + (C/D) e, with a prediction-error estimate. Open loop only.

    A = 1 − Σ aₖ q⁻ᵏ, and likewise D and F; C = 1 + Σ cₖ q⁻ᵏ; B starts at q^−delay. ARMAX is
    (na, nb, nc), output error is (nb, nf), and Box-Jenkins is (nb, nc, nd, nf). θ is ordered
    a, b, c, d, f, offset; each input has a B and an F of its own.

    With a C or an F, regions are exact only with `at_rest=True`. Otherwise the filters' transient
    is left untested, and regions are approximate. The other arguments are those of `fir`.

    Returns:
        A model, with its `estimate` and whether the search for it `converged`.

    Example:
        >>> jaxsps.polynomial(u, y, nb=1, nf=1, at_rest=True).names
        ('u[t-1]', 'f1')
    """
    record = read_record(y, {"u": u}, gaps, dt).first(length)
    inputs = record["u"].names
    form = Dynamics(
        per_input("nb", nb, inputs, 1),
        per_input("delay", delay, inputs, 0),
        bool(offset),
        whole_number("na", na),
        whole_number("nc", nc),
        whole_number("nd", nd),
        per_input("nf", nf, inputs, 0),
        output="y",
        inputs=inputs,
    )
    return record.for_each_output(
        lambda one: _polynomial(one, dataclasses.replace(form, output=one.y.names[0]), at_rest)
    )
