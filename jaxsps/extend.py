"""What a new method is built from. The manual's page on adding a method has a worked example."""

from jaxsps._backend.batching import Batching
from jaxsps._backend.precision import public
from jaxsps._backend.pytree import pytree, static
from jaxsps.methods.draw import Draw, draw
from jaxsps.sets.searched.base import SearchedSet
from jaxsps.sets.searched.statistic import StatisticSet

__all__ = ["Batching", "Draw", "SearchedSet", "StatisticSet", "draw", "public", "pytree", "static"]
