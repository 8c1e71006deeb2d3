"""Before an experiment: a random input for which `redraw` is exact, and how long it must be."""

import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp

from jaxsps._backend.checks import finite_array, positive_number, probability, whole_number
from jaxsps._backend.devices import require_memory
from jaxsps._backend.errors import InputError
from jaxsps._backend.kernels import kernel
from jaxsps._backend.precision import is_traced, public
from jaxsps._backend.types import Array
from jaxsps.perturbations import key_words, random_key
from jaxsps.report.findings import Verdict

_ROWS_A_PARAMETER = 25


@kernel("n", "clock")
def _switching(seed: Array, levels: Array, switch: Any, n: int, clock: int) -> Array:
    ticks = jnp.arange(-(-n // clock))
    flips = jax.random.uniform(random_key(seed), ticks.shape) < jnp.where(ticks == 0, 0.5, switch)
    return levels[jnp.cumsum(flips) % 2][jnp.arange(n) // clock]


@public
def random_input(
    key: Any, n: int, *, levels: Any = (-1, 1), switch: float = 0.2, clock: int = 1
) -> Array:
    """A two-level input that switches at random, for which `redraw="switches"` is exact.

    A level lasts `clock / switch` samples on average. About one time constant of the plant is best.

    Args:
        levels: the two values.
        switch: the probability of a switch at each tick, independently of all others.
        clock: the samples from one tick to the next.

    Returns:
        Shape (n,).

    Examples:
        >>> sorted(set(jaxsps.random_input(0, 100, levels=(20, 40), clock=5).tolist()))
        [20.0, 40.0]
    """
    n, values = whole_number("n", n, 1), finite_array("levels", levels)
    if values.shape != (2,) or (not is_traced(values) and values[0] == values[1]):
        raise InputError(f"levels must be two different values, such as (-1, 1), not {levels!r}.")
    require_memory(40 * n, f"An input of {n:,} samples", "shorten it")
    chance, period = probability("switch", switch), whole_number("clock", clock, 1)
    return _switching(key_words(key), values, chance, n, period)


def needed_length(report: Mapping[str, Any], width: float, name: str | None = None) -> int:
    """The samples that a single interval of this width needs, from a report's plain values."""
    widths, width = report["expected_widths"], positive_number("width", width)
    name = name or next(
        (x for x in report["single"] if x.startswith("gain of ")), report["names"][0]
    )
    if name not in report["single"]:
        raise InputError(f"{name!r} is not in the report: choose one of {tuple(report['single'])}.")
    if not report["trusted"] or not widths.get(name) or report["verdict"] == Verdict.EXACT_FIT:
        raise InputError(
            f"The report gives no usable interval for {name!r}, so no length follows from it: "
            "start from a trusted report on a record with noise."
        )
    if widths[name] > 1e6 * width:
        raise InputError(f"A width of {width:g} would take over 10^12 times the samples: widen it.")
    # The width falls as the root of the length only while there are many rows for each parameter.
    least = _ROWS_A_PARAMETER * len(report["names"])
    return max(
        math.ceil(report["samples"] * (widths[name] / width) ** 2), min(least, report["samples"])
    )
