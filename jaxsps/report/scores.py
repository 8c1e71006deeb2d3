"""The pair test of each group of columns, and the wider fits that the suspect ones call for."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxsps.methods.halves import PairFits
from jaxsps.report.findings import Code, Finding
from jaxsps.report.groups import Group

_SUSPECT = 0.2  # A group with a p-value below this is allowed for in the intervals.
_SUSPECT_DRIFT = 0.5


class Score(NamedTuple):
    """A test's p-value, its share of the false alarms, and what it means to fail it."""

    finding: Finding
    share: float
    p_value: float


class Extension(NamedTuple):
    """The halves' fits with a suspect group added, and the coefficients of its columns.

    Attributes:
        gains, dynamics: those of the columns, as in `Group`.
        always: whether it widens the intervals even where it leaves the estimate as it was.
    """

    code: Code
    thetas: Any
    amounts: Any
    gains: Any
    dynamics: Any
    always: bool

    def added(self, responses: Any, which: int) -> Any:
        """What the columns add to an input's response, given each one's own at a gain of 1."""
        return self.amounts * self.gains[:, which] @ responses


def score_groups(
    halves: PairFits, groups: Sequence[Group], drifting: bool
) -> tuple[list[Score], list[Extension]]:
    """Test the groups whose columns, in turn, are the extra columns of the halves.

    Args:
        drifting: always allow for a trend, since this record's noise could hide one.
    """
    if not groups:
        return [], []
    edges = np.cumsum([0, *(group.columns.shape[1] for group in groups)])
    places = {group.finding.code: list(range(*edges[k : k + 2])) for k, group in enumerate(groups)}
    alone = {code: float(halves.p_value(where)) for code, where in places.items()}
    gains, dynamics = np.vstack([x.gains for x in groups]), np.vstack([x.dynamics for x in groups])
    trend = places[Code.TREND] if alone.get(Code.TREND, 1) <= _SUSPECT else []
    scores, extensions = [], []
    for group, (code, where) in zip(groups, places.items()):
        tests = [(where, alone[code])]
        if trend and group.share:
            # A trend can pass for a slow response, and the reverse: a fault must show beside it.
            tests.append((trend + where, float(halves.p_value(where, trend))))
        scores.append(Score(group.finding, group.share, max(p_value for _, p_value in tests)))
        always = drifting and code == Code.TREND
        # The columns for a noisy input can be close to the model's own, and mend nothing.
        suspect = 0 if code == Code.NOISY_INPUT else _SUSPECT if group.share else _SUSPECT_DRIFT
        suspects = [added for added, p_value in tests if always or p_value <= suspect]
        if suspects and code == Code.SLOW_TAIL:
            # Several slow columns would leave the gain to extrapolation, so each joins alone.
            singly = {column: float(halves.p_value([column])) for column in where}
            suspects = [[k] for k in where if singly[k] <= max(suspect, min(singly.values()))]
        for added in suspects:
            thetas, amounts = halves.extended(added)
            extensions.append(
                Extension(code, thetas, amounts, gains[added], dynamics[added], always)
            )
    return scores, extensions
