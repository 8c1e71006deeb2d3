"""The structure of a dynamic model: its orders and delays, and where each sits in θ."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxsps._backend.checks import whole_number
from jaxsps._backend.errors import InputError


def lag_name(signal: str, lag: int) -> str:
    """The name of a lagged signal, such as `heater[t-3]`."""
    return f"{signal}[t-{lag}]" if lag else f"{signal}[t]"


def per_input(name: str, value: Any, inputs: Sequence[str], least: int) -> tuple[int, ...]:
    """One whole number for each input, from a single number or a sequence."""
    if np.ndim(value) == 0:
        return (whole_number(name, value, least),) * len(inputs)
    if len(value) != len(inputs):
        raise InputError(
            f"{name} has {len(value)} entries for {len(inputs)} input(s): give one number, or "
            "one for each input."
        )
    return tuple(whole_number(name, entry, least) for entry in value)


@dataclasses.dataclass(frozen=True)
class Orders:
    """The orders and delays of A y = Σ (B/F) u + offset + (C/D) e, and where each sits in θ.

    Attributes:
        offset: how many offsets there are: none, one, or one for each experiment.
    """

    nb: tuple[int, ...]
    delay: tuple[int, ...]
    offset: int
    na: int = 0
    nc: int = 0
    nd: int = 0
    nf: tuple[int, ...] = ()

    def _part(self, which: int) -> slice:
        sizes = (self.na, *self.nb, self.nc, self.nd, *(self.nf or (0,) * len(self.nb)))
        ends = list(itertools.accumulate(sizes, initial=0))
        return slice(ends[which], ends[which + 1])

    @property
    def a(self) -> slice:
        """Where the coefficients of A are in θ."""
        return self._part(0)

    def b(self, which: int) -> slice:
        """Where the coefficients of one input's B are in θ."""
        return self._part(1 + which)

    @property
    def c(self) -> slice:
        """Where the coefficients of C are in θ."""
        return self._part(1 + len(self.nb))

    @property
    def d(self) -> slice:
        """Where the coefficients of D are in θ."""
        return self._part(2 + len(self.nb))

    @property
    def offsets(self) -> slice:
        """Where the offsets are in θ."""
        first = self.f(len(self.nb) - 1).stop
        return slice(first, first + self.offset)

    def f(self, which: int) -> slice:
        """Where the coefficients of one input's F are in θ."""
        return self._part(3 + len(self.nb) + which)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Dynamics(Orders):
    """The orders with the signals' names. With a `pole`, B is a sum of basis functions.

    Attributes:
        coupled: how many of the last inputs are the other outputs of an ARX model.
    """

    output: str
    inputs: tuple[str, ...]
    pole: float | complex | None = None
    at_rest: bool = False
    coupled: int = 0

    @property
    def offset_names(self) -> list[str]:
        """The name of each offset."""
        return ["offset" + f" {k + 1}" * (self.offset > 1) for k in range(self.offset)]

    @property
    def integrates(self) -> bool:
        """Whether a path has an integrator, so that its gain is a slope."""
        return False

    @property
    def orders(self) -> Orders:
        """The part that kernels are compiled for."""
        return Orders(self.nb, self.delay, self.offset, self.na, self.nc, self.nd, self.nf)

    def term_name(self, which: int, term: int) -> str:
        """The name of one input's term, counted from 0."""
        if self.pole is None or term < 0:
            return lag_name(self.inputs[which], self.delay[which] + term)
        return f"{'K' if isinstance(self.pole, complex) else 'L'}{term + 1}({self.inputs[which]})"

    @property
    def names(self) -> tuple[str, ...]:
        """The name of each parameter."""
        names = [lag_name(self.output, lag + 1) for lag in range(self.na)]
        names += [self.term_name(j, term) for j, nb in enumerate(self.nb) for term in range(nb)]
        names += [f"c{lag + 1}" for lag in range(self.nc)]
        names += [f"d{lag + 1}" for lag in range(self.nd)]
        for name, nf in zip(self.inputs, self.nf):
            names += [f"f{lag + 1}" + f"({name})" * (len(self.nf) > 1) for lag in range(nf)]
        return tuple(names + self.offset_names)

    def extra_terms(self, extra: int) -> list[tuple[int, int]]:
        """(input, term) of each extra column: the next terms, and the lag before a long delay."""
        terms = []
        for which, (nb, delay) in enumerate(
            zip(self.nb[: len(self.nb) - self.coupled], self.delay)
        ):
            terms += [(which, nb + term) for term in range(extra)]
            terms += [(which, -1)] * (extra > 0 and delay > 1)
        return terms

    def input_number(self, which: int | str | None) -> int:
        """The position of an input given by name or position; None suits a single input."""
        if which is None and len(self.inputs) == 1:
            return 0
        if isinstance(which, str) and which in self.inputs:
            return self.inputs.index(which)
        if isinstance(which, int | np.integer) and 0 <= which < len(self.inputs):
            return int(which)
        raise InputError(f"input must be one of {self.inputs} or its position, not {which!r}.")
