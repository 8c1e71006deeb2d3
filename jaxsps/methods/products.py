"""Signed sums over time of products of noise and input lags: the parts of SPCR and LSCR."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxsps._backend.checks import InputError, whole_number
from jaxsps._backend.devices import chunk_length
from jaxsps._backend.filters import shifted
from jaxsps._backend.kernels import kernel
from jaxsps._backend.linalg import invert_triangle, safe_norm
from jaxsps._backend.pytree import pytree, static
from jaxsps._backend.types import Array
from jaxsps.models.base import Model
from jaxsps.models.custom import Custom
from jaxsps.models.regression import Regression
from jaxsps.perturbations import Source
from jaxsps.sets.searched.base import General, general_fields

_MOST_MONOMIALS = 256
_MOST_CORRELATIONS = 40


class Term(NamedTuple):
    """Σₜ Π noise[t − lag] · Π inputs[t, column] · Π sign[t − lag]."""

    noise: tuple[int, ...]
    inputs: tuple[int, ...] = ()
    signs: tuple[int, ...] = ()


ENERGY = Term((0, 0))


def _input_signal(model: Model) -> tuple[Array | None, Sequence[int]]:
    """The signal that is independent of the noise, and the first lag of each column."""
    if isinstance(model, Custom):
        return model.inputs, [model.delay] * (0 if model.inputs is None else model.inputs.shape[1])
    if model.dynamics is None:
        assert isinstance(model, Regression)
        signal = model.regressors if model.instruments is None else model.instruments
        return signal, [0] * signal.shape[1]
    if model.reference is not None:
        return model.reference, [min(model.dynamics.delay)] * model.reference.shape[1]
    return model.inputs, model.dynamics.delay


def correlations(model: Model, noise_lags: int, input_lags: int) -> list[Term]:
    """WₜWₜ₋ᵣ for r = 1 … noise_lags, then WₜUₜ₋ₛ for `input_lags` lags of each input."""
    k, lags = whole_number("noise_lags", noise_lags), whole_number("input_lags", input_lags)
    signal, delays = _input_signal(model)
    if lags and signal is None:
        raise InputError("input_lags needs the input: pass u to custom, or set input_lags=0.")
    if not 0 < k + lags * len(delays) <= _MOST_CORRELATIONS or max(k, lags) >= len(model.rows):
        raise InputError(
            f"noise_lags={k} and input_lags={lags} give {k + lags * len(delays)} correlations on "
            f"{len(model.rows)} rows: use 1 to {_MOST_CORRELATIONS}, with lags inside the record."
        )
    terms = [Term((0, lag + 1)) for lag in range(k)]
    return terms + [Term((0,), (column,)) for column in range(lags * len(delays))]


def _monomials(variables: int, degree: int) -> list[tuple[int, ...]]:
    return list(itertools.combinations_with_replacement(range(variables), degree))


def _expand(factors: Sequence[Array]) -> Array:
    """Row by row, the coefficients of a product of linear forms on `_monomials`."""
    product, variables = factors[0], factors[0].shape[1]
    for degree, factor in enumerate(factors[1:], 2):
        place = {monomial: j for j, monomial in enumerate(_monomials(variables, degree))}
        lower = _monomials(variables, degree - 1)
        target = [place[tuple(sorted((*old, new)))] for old in lower for new in range(variables)]
        outer = (product[:, :, None] * factor[:, None]).reshape(len(product), -1)
        product = jnp.zeros((len(product), len(place))).at[:, np.array(target)].add(outer)
    return product


def _summed(term: Term, inputs: Array, signs: Array, noise: Array) -> Array:
    """A term's sums, given its noise part (n, k): shape (m, k), or (1, k) if no sign enters."""
    weighted = math.prod((inputs[:, column, None] for column in term.inputs), start=noise)
    rolled = (jnp.roll(signs, lag, axis=1) if lag else signs for lag in term.signs)
    return math.prod(rolled, start=jnp.ones((1, len(inputs)))) @ weighted


@pytree
class Products(General):
    """A test built from `terms`.

    Where the noise is linear in θ, each sum is a polynomial in z. Its `coefficients` are then
    found once, and a candidate costs nothing that grows with n.
    """

    model: Model | None
    inputs: Array | None
    signs: Array | None
    whiten: Array
    coefficients: list[Array] | None
    terms: tuple[Term, ...] = static()

    def chunk(self) -> int:
        rows = 0 if self.model is None else len(self.model.rows)
        # A product with the m × n signs needs enough columns to repay reading them.
        return chunk_length(32 * (self.m * len(self.terms) + 4 * rows), least=32)

    def chunks_a_call(self) -> int:
        return 64 if self.model is None else 4

    def sums(self, thetas: Array) -> dict[Term, Array]:
        """Each term for each candidate: shape (m, count), or (1, count) if no sign enters."""
        if self.coefficients is not None:
            z = self.whiten @ (thetas - self.estimate).T
            x = jnp.concatenate([z, jnp.ones_like(z[:1])])
            return {
                term: part
                @ math.prod(x[j] for j in np.array(_monomials(len(x), len(term.noise))).T)
                for term, part in zip(self.terms, self.coefficients)
            }
        assert self.model is not None
        noise = jax.vmap(self.model.noise, out_axes=1)(thetas) / self.unit
        ages = self.model.rows.ages()
        return {
            term: _summed(
                term,
                self.inputs,
                self.signs,
                math.prod(shifted(noise, lag, ages) for lag in term.noise),
            )
            for term in self.terms
        }


@kernel("terms", "input_lags")
def _prepare(
    model: Model, source: Source, place: list[Array], terms: tuple[Term, ...], input_lags: int
) -> dict[str, Any]:
    estimate, unwhiten, unit = place
    (signal, delays), ages = _input_signal(model), model.rows.ages()

    def lagged(column: Array, lag: int) -> Array:
        on_rows = model.inputs is None
        return shifted(column, lag, ages) if on_rows else model.rows.lag(column, lag)

    inputs = jnp.zeros((len(ages), 0))
    if signal is not None and input_lags:
        lags = itertools.product(enumerate(delays), range(input_lags))
        inputs = jnp.stack([lagged(signal[:, j], first + lag) for (j, first), lag in lags], axis=1)
        inputs /= jnp.maximum(safe_norm(inputs) / len(ages) ** 0.5, 1e-300)
    signs, whiten = source.table(), invert_triangle(unwhiten)
    degree = max(len(term.noise) for term in terms)
    size = math.comb(len(estimate) + degree, degree)
    if not isinstance(model, Regression) or size > min(_MOST_MONOMIALS, len(ages)):
        return {
            "model": model,
            "inputs": inputs,
            "signs": signs,
            "whiten": whiten,
            "coefficients": None,
        }
    forms = jnp.column_stack([-model.regressors @ unwhiten, model.noise(estimate)]) / unit
    coefficients = [
        _summed(term, inputs, signs, _expand([shifted(forms, lag, ages) for lag in term.noise]))
        for term in terms
    ]
    return {
        "model": None,
        "inputs": None,
        "signs": None,
        "whiten": whiten,
        "coefficients": coefficients,
    }


def product_fields(
    model: Model, source: Source, band: tuple[int, int], terms: Sequence[Term], input_lags: int
) -> dict[str, Any]:
    """The fields of `Products`. The noise's `ENERGY` is always among its terms."""
    fields, distinct = general_fields(model, source, band), tuple(dict.fromkeys([ENERGY, *terms]))
    place = [fields["estimate"], fields["unwhiten"], fields["unit"]]
    return {**fields, **_prepare(model, source, place, distinct, input_lags), "terms": distinct}
