"""Signed sums over time of products of noise and input lags: the parts of SPCR and LSCR."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxsps._backend.batching import Batching
from jaxsps._backend.checks import whole_number
from jaxsps._backend.devices import chunk_length
from jaxsps._backend.errors import InputError
from jaxsps._backend.filters import shifted
from jaxsps._backend.kernels import kernel
from jaxsps._backend.linalg import invert_triangle, safe_norm
from jaxsps._backend.padding import pad_rows
from jaxsps._backend.precision import namespace
from jaxsps._backend.pytree import pytree, static
from jaxsps._backend.types import Array, Columns, Thetas
from jaxsps.methods.draw import Draw
from jaxsps.models.base import Model
from jaxsps.models.equations import Equations
from jaxsps.perturbations import Randomisation
from jaxsps.sets.searched.base import SearchedSet

_MOST_MONOMIALS = 256
_MOST_CORRELATIONS = 40


class Term(NamedTuple):
    """Σₜ Π noise[t − lag] · Π inputs[t, column] · Π sign[t − lag]."""

    noise: tuple[int, ...]
    inputs: tuple[int, ...] = ()
    signs: tuple[int, ...] = ()


ENERGY = Term((0, 0))


def correlations(model: Model, noise_lags: int, input_lags: int) -> list[Term]:
    """WₜWₜ₋ᵣ for r = 1 … noise_lags, then WₜUₜ₋ₛ for `input_lags` lags of each input."""
    k, lags = whole_number("noise_lags", noise_lags), whole_number("input_lags", input_lags)
    signal, delays = model.exogenous()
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


def _summed(term: Term, inputs: Columns, signs: Array, noise: Any) -> Array:
    """A term's sums, given its noise part (n, k): shape (m, k), or (1, k) if no sign enters."""
    weighted = math.prod((inputs[:, column, None] for column in term.inputs), start=noise)
    rolled = (jnp.roll(signs, lag, axis=1) if lag else signs for lag in term.signs)
    return math.prod(rolled, start=jnp.ones((1, len(inputs)))) @ weighted


@pytree
class Products(SearchedSet):
    """A test built from `terms`.

    Where the noise is linear in θ, each sum is a polynomial in z. Its `coefficients` are then
    found once, and a candidate costs nothing that grows with n.
    """

    equations: Equations | None
    inputs: Any
    signs: Any
    whiten: Float[Array, "d d"]
    coefficients: list[Array] | None
    terms: tuple[Term, ...] = static()

    def batching(self) -> Batching:
        rows = 0 if self.equations is None else len(self.equations.outputs)
        # A product with the m × n signs needs enough columns to repay reading them.
        chunk = chunk_length(32 * (self.m * len(self.terms) + 4 * rows), least=32)
        return Batching(chunk, 4 if rows else 64)

    def sums(self, thetas: Thetas) -> dict[Term, Array]:
        """Each term for each candidate: shape (m, count), or (1, count) if no sign enters."""
        if self.coefficients is not None:
            z = self.whiten @ (thetas - self.estimate).T
            x = jnp.concatenate([z, jnp.ones_like(z[:1])])

            def monomials(degree: int) -> Any:
                return math.prod(x[j] for j in np.array(_monomials(len(x), degree)).T)

            return {
                term: part @ monomials(len(term.noise))
                for term, part in zip(self.terms, self.coefficients)
            }
        assert self.equations is not None
        noise, ages = jax.vmap(self.equations.noise, out_axes=1)(thetas), self.equations.ages
        lagged = functools.partial(shifted, noise / self.noise_scale, ages=ages)
        return {
            term: _summed(term, self.inputs, self.signs, math.prod(map(lagged, term.noise)))
            for term in self.terms
        }


@kernel("terms")
def _prepare(
    model: Equations,
    randomisation: Randomisation,
    inputs: Columns,
    fields: Any,
    terms: tuple[Term, ...],
) -> dict[str, Any]:
    estimate, unwhiten, signs = fields["estimate"], fields["unwhiten"], randomisation.table()
    inputs = inputs * (jnp.arange(len(inputs)) < randomisation.count)[:, None]
    if inputs.size:
        inputs /= jnp.maximum(safe_norm(inputs) / jnp.sqrt(randomisation.count), 1e-300)
    by_row = {"equations": model, "inputs": inputs, "signs": signs}
    own: dict[str, Any] = {**by_row, "whiten": invert_triangle(unwhiten), "coefficients": None}
    degree, slopes = max(len(term.noise) for term in terms), model.slopes()
    if slopes is None or math.comb(len(estimate) + degree, degree) > min(
        _MOST_MONOMIALS, len(slopes)
    ):
        return own
    forms = jnp.column_stack([-slopes @ unwhiten, model.noise(estimate)]) / fields["noise_scale"]
    coefficients = [
        _summed(term, inputs, signs, _expand([shifted(forms, k, model.ages) for k in term.noise]))
        for term in terms
    ]
    return {**own, **dict.fromkeys(by_row), "coefficients": coefficients}


def product_fields(drawn: Draw, terms: Sequence[Term], input_lags: int) -> dict[str, Any]:
    """The fields of `Products`. The noise's `ENERGY` is always among its terms."""
    model, fields, distinct = drawn.model, drawn.searched(), tuple(dict.fromkeys([ENERGY, *terms]))
    signal: Any
    signal, delays = model.exogenous()
    lags = itertools.product(enumerate(delays), range(input_lags))
    columns = [
        shifted(signal[:, j], first + lag, model.rows.ages())
        if signal is not model.inputs and signal is not model.reference
        else model.rows.lag(cast(Any, signal)[:, j], first + lag)
        for (j, first), lag in lags
    ]
    inputs = namespace(columns).column_stack([np.zeros((len(model.rows), 0)), *columns])
    padded = pad_rows(inputs, drawn.rowwise.size)
    own = _prepare(drawn.equations, drawn.rowwise, padded, fields, distinct)
    return {**fields, **own, "terms": distinct}
