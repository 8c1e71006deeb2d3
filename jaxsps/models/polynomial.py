"""ARMAX, output-error and Box-Jenkins models."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsps._backend.checks import whole_number
from jaxsps._backend.filters import recurse, shifted, stabilised, taps
from jaxsps._backend.kernels import kernel
from jaxsps._backend.precision import public
from jaxsps._backend.pytree import pytree, static
from jaxsps._backend.types import Array
from jaxsps.data.dynamics import Dynamics, per_input
from jaxsps.data.record import Record, read_record
from jaxsps.data.rows import Rows, Run
from jaxsps.models.base import require_rows
from jaxsps.models.instruments import ridge_fit
from jaxsps.models.invertible import Invertible, minimise_squares
from jaxsps.models.regression import own_copy, whole_record
from jaxsps.models.valley import Valley

_FORGOTTEN = 1e-3
_LONGEST_TRANSIENT = 1 / 3


@pytree
class Polynomial(Invertible):
    """A y = Σ (B/F) u + offset + (C/D) e. Before each run the signals were zero, or steady."""

    at_rest: bool = static()

    @property
    def structure(self) -> Dynamics:
        """The orders and delays."""
        assert self.dynamics is not None
        return self.dynamics

    def valley(self) -> Valley | None:
        if not (self.structure.offset and any(self.structure.nf)):
            return None
        return Valley(jnp.mean(self.rows.lag(self.inputs, 0), axis=0), self.structure)

    def _before(self, signal: Array) -> Array:
        """The value that a signal had before each row's run."""
        ages = self.rows.ages()
        return jnp.zeros_like(signal) if self.at_rest else signal[np.arange(len(ages)) - ages]

    def _drive(self, theta: Array) -> Array:
        """Σ (B/F) u + offset − A(1) y_before, which drives y − y_before."""
        form, ages = self.structure, self.rows.ages()
        drive = (jnp.sum(theta[form.a]) - 1) * self._before(self.outputs) + form.offset * theta[-1]
        for which, signal in enumerate(self.rows.lag(self.inputs, 0).T):
            b, f, before = theta[form.b(which)], theta[form.f(which)], self._before(signal)
            drive += recurse(f, taps(b, signal - before, form.delay[which], ages), ages)[0]
            if not self.at_rest:
                drive += before * jnp.sum(b) / (1 - jnp.sum(f))
        return drive

    def recover(self, theta: Array, outputs: Array) -> Array:
        form, ages = self.structure, self.rows.ages()
        change = outputs - self._before(self.outputs)
        coloured = change - taps(theta[form.a], change, 1, ages) - self._drive(theta)
        return recurse(-theta[form.c], coloured - taps(theta[form.d], coloured, 1, ages), ages)[0]

    def simulate(self, theta: Array, noise: Array) -> Array:
        form, ages = self.structure, self.rows.ages()
        coloured = recurse(theta[form.d], noise + taps(theta[form.c], noise, 1, ages), ages)[0]
        change = recurse(theta[form.a], coloured + self._drive(theta), ages)[0]
        return change + self._before(self.outputs)


def _starting_points(model: Polynomial) -> Array:
    """Least-squares ARX fits, with the poles given to A alone, or to each F."""
    form, ages = model.structure, model.rows.ages()
    inputs = model.rows.lag(model.inputs, 0)
    driving = [
        shifted(inputs[:, which], delay + k, ages)
        for which, delay in enumerate(form.delay)
        for k in range(form.nb[which])
    ] + [jnp.ones(len(ages))] * form.offset
    starts = []
    for poles in sorted({form.na, max(form.na, *form.nf)}):
        past = [shifted(model.outputs, lag + 1, ages) for lag in range(poles)]
        fit = ridge_fit(jnp.stack(past + driving, 1), model.outputs[:, None], model.tested)[:, 0]
        theta = jnp.zeros_like(model.estimate)
        theta = theta.at[form.na : form.c.start].set(fit[poles : poles + sum(form.nb)])
        if poles == form.na:
            theta = theta.at[form.a].set(fit[:poles])
        else:
            for which, nf in enumerate(form.nf):
                theta = theta.at[form.f(which)].set(stabilised(fit[:nf]))
        # Along a valley the last entry is what the offset and the inputs' levels give together.
        steady = (1 - jnp.sum(theta[form.a])) * jnp.mean(model.outputs)
        starts.append(theta.at[-1].add(form.offset * (steady if any(form.nf) else fit[-1])))
    return jnp.stack(starts)


def _transient(model: Polynomial, theta: Array) -> Array:
    """How many samples the filters 1/C and 1/F take to forget their start."""
    form = model.structure
    time = np.arange(max(1, int(_LONGEST_TRANSIENT * (model.rows.ages().max() + 1))))
    feedbacks = [-theta[form.c], *(theta[form.f(which)] for which in range(len(form.nf)))]
    pulse = jnp.asarray(time == 0, theta.dtype)
    echo = jnp.abs(jnp.stack([recurse(feedback, pulse, time)[0] for feedback in feedbacks]))
    return jnp.max(jnp.where(echo <= _FORGOTTEN, 0, time))


@kernel("lead")
def _fitted(model: Polynomial, lead: int) -> tuple[Array, Array]:
    """The estimate and the tested rows. The second round leaves out the first's transient."""

    valley = model.valley()

    def bent(point: Array) -> Array:
        return point if valley is None else point + valley.shift(point)

    def fit(_: int, state: tuple) -> tuple:
        starts, estimate, tested = state
        trimmed = dataclasses.replace(model, tested=tested)
        thetas, sizes = jax.lax.map(
            lambda start: minimise_squares(lambda point: trimmed.noise(bent(point)), start), starts
        )
        estimate = bent(thetas[jnp.argmin(sizes)])
        if not model.at_rest:
            tested = model.rows.ages() >= lead + _transient(model, estimate)
        return thetas, estimate, tested

    state = (_starting_points(model), model.estimate, model.tested)
    return jax.lax.fori_loop(0, 1 if model.at_rest else 2, fit, state)[1:]


def _polynomial(record: Record, form: Dynamics, at_rest: bool) -> Polynomial:
    inputs, y = record["u"], record.y
    rows = whole = Rows.after(0, y.lengths)
    if record.drop:
        kept = rows.kept(~np.isnan(inputs.values + y.values).any(axis=1))
        rows = Rows(tuple(Run(run.start, run.start, run.stop) for run in kept.runs))
    at_rest = bool(at_rest) and rows == whole
    reach = max(form.na, *(first + count - 1 for first, count in zip(form.delay, form.nb)))
    lead = 0 if at_rest else reach + form.nd
    require_rows(len(rows.trimmed(lead)), len(form.names))
    exact = at_rest or (form.nc + sum(form.nf) == 0 and rows == whole)
    precision = np.full(len(form.names) + 1, y.precision)
    precision[form.a.stop : form.c.start] = max(inputs.precision, y.precision)
    model = Polynomial(
        outputs=own_copy(rows.lag(y.values[:, 0], 0)),
        inputs=whole_record(inputs),
        reference=None,
        timebase=record.timebase,
        names=form.names,
        rows=rows,
        dynamics=form,
        guarantee="exact" if exact else "approximate",
        precision=precision,
        estimate=np.zeros(len(form.names)),
        tested=rows.ages() >= lead,
        at_rest=at_rest,
    )
    estimate, tested = _fitted(model, lead)
    return dataclasses.replace(model, estimate=estimate, tested=tested)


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
) -> Polynomial:
    """A y = (B/F) u + offset + (C/D) e, with a prediction-error estimate. Open loop only.

    A = 1 − Σ aₖ q⁻ᵏ, and likewise D and F; C = 1 + Σ cₖ q⁻ᵏ; B starts at q^−delay. ARMAX is
    (na, nb, nc), output error is (nb, nf), and Box-Jenkins is (nb, nc, nd, nf). θ is ordered
    a, b, c, d, f, offset; each input has a B and an F of its own.

    With a C or an F, regions are exact only with `at_rest=True`. Otherwise the filters' transient
    is left untested, and regions are approximate. The other arguments are those of `fir`.

    Example:
        >>> jaxsps.polynomial(u, y, nb=1, nf=1, at_rest=True).names
        ('u[t-1]', 'f1')
    """
    record = read_record(y, {"u": u}, gaps, dt)
    inputs = record["u"].names
    form = Dynamics(
        "y",
        inputs,
        per_input("nb", nb, inputs, 1),
        per_input("delay", delay, inputs, 0),
        bool(offset),
        whole_number("na", na),
        whole_number("nc", nc),
        whole_number("nd", nd),
        per_input("nf", nf, inputs, 0),
    )
    return record.for_each_output(
        lambda one: _polynomial(one, dataclasses.replace(form, output=one.y.names[0]), at_rest)
    )
