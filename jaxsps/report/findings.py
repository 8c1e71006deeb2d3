"""The states and findings of a report. Each is a string, which programs can tell by its code."""

from typing import Self

from jaxsps.models.base import State


class Verdict(State):
    """What the data say about a model."""

    UNDERMODELLED = "undermodelled"
    NOT_REJECTED = "not rejected"
    INCONCLUSIVE = "inconclusive"
    EXACT_FIT = "exact fit"
    NOT_TESTED = "not tested"


class Code(State):
    """The kinds of finding."""

    NEXT_LAGS = "next lags"
    SLOW_TAIL = "slow tail"
    EARLIER_LAGS = "earlier lags"
    NOISY_INPUT = "noisy input"
    FAR_LAG = "far lag"
    CONSTANTS = "constants"
    TREND = "trend"
    DRIFT = "drift"
    EXTRA_COLUMNS = "extra columns"
    STUCK_OUTPUT = "stuck output"
    NOT_CONVERGED = "not converged"
    NO_POINT_FOUND = "no point found"
    WEAK_INPUT = "weak input"
    OPEN_POLE = "undetermined pole"
    RANDOM_INPUT = "random input"
    NOT_RANDOM = "input not random"
    COARSE_SENSOR = "coarse sensor"
    CORRELATED_NOISE = "correlated noise"
    SKEWED_NOISE = "skewed noise"
    OTHER_FIT = "another fit as good"
    CHOICE = "choice"
    SMALL_MISFIT = "small misfit"
    WIDENED = "widened"
    UNBOUNDED = "unbounded"


class Finding(str):
    """A sentence or two, with a cause and a remedy, and its `code`."""

    code: Code

    def __new__(cls, text: str, code: Code = Code.WIDENED) -> Self:
        finding = super().__new__(cls, text)
        finding.code = code
        return finding
