"""What the methods share: their options, and the region that they hand back."""

from typing import Any, NamedTuple

from jaxsps.models.base import Model, require_model
from jaxsps.perturbations import Perturbation, Source, given_size, make_source, rejected_ranks
from jaxsps.sets.base import RankTest, Region


class Draw(NamedTuple):
    """The randomness of a test, and how many ranks each tail rejects."""

    source: Source
    q: int
    confidence: float

    @property
    def band(self) -> tuple[int, int]:
        """The ranks that a one-sided test accepts."""
        return 1, self.source.m - self.q


def draw(
    model: Model,
    key: Any,
    perturbation: Perturbation | None,
    confidence: float,
    m: int | None,
    block: int,
    *,
    permutes: bool = False,
    tails: int = 1,
) -> Draw:
    """Check a method's arguments, and draw its randomness."""
    require_model(model)
    m, q = rejected_ranks(confidence, given_size(perturbation, m), tails)
    source = make_source(key, perturbation, m, len(model.rows), block, permutes)
    return Draw(source, q, float(confidence))


def region(
    method: str, model: Model, test: RankTest, drawn: Draw, guarantee: str = "exact"
) -> Region:
    """The region of a test. Its guarantee is the weaker of the model's and the method's."""
    guarantee = guarantee if model.guarantee == "exact" else model.guarantee
    names = model.names[: test.d]
    return Region(test, drawn.source, names, drawn.confidence, guarantee, method, model.dynamics)
