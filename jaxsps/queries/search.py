"""The search of a box, behind the answers about a general region."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxsps._backend.checks import real_array
from jaxsps._backend.errors import InputError
from jaxsps._backend.gradients import refusing_gradients
from jaxsps._backend.kernels import kernel
from jaxsps._backend.precision import is_eager, is_traced, public
from jaxsps._backend.types import Array
from jaxsps.data.labels import by_name
from jaxsps.perturbations import key_words
from jaxsps.sets.quadric.answers import is_quadric
from jaxsps.sets.region import Region, rank_test_of
from jaxsps.sets.searched.base import SearchedSet
from jaxsps.sets.searched.explore import explore, space_of
from jaxsps.sets.searched.survey import Survey, limited, surveyed


def read_box(region: Region, within: Any) -> tuple[Array, Array] | None:
    """The corners of `within`, which may be infinite."""
    if within is None:
        return None
    names = region.names
    parts = (
        within
        if isinstance(within, list | tuple | np.ndarray | jax.Array) and len(within) == 2
        else ()
    )
    box = [real_array("within", by_name("within", x, names)).reshape(-1) for x in parts]
    if not box or any(len(x) != len(names) for x in box):
        raise InputError(f"within must be (lower, upper), each with a value for each of {names}.")
    if not is_traced(box) and (wrong := ~(box[0] < box[1])).any():
        raise InputError(
            f"within gives {names[np.argmax(wrong)]!r} no room: its lower corner comes first, and "
            "must be below the upper one."
        )
    return box[0], box[1]


def needs_search(region: Region, within: Any) -> bool:
    """Whether a question has no closed form."""
    return not is_quadric(region) or within is not None


def _run(
    test: SearchedSet, seed: Array, given: Any, question: Callable[..., Any], size: int
) -> Any:
    space = space_of(test, seed)
    return question(space, explore(space), given, size)


_compiled = kernel("question", "size")(_run)


def search(
    caller: str,
    region: Region,
    within: Any,
    question: Callable[..., Any],
    key: Any = 0,
    given: Any = None,
    size: int = 0,
) -> Any:
    """`question(space, population, given, size)`, after a search of the box."""
    test = limited(rank_test_of(region), read_box(region, within))
    test, given = refusing_gradients(caller, "the intervals of a quadric region", (test, given))
    with np.errstate(all="ignore"):
        return (_run if is_eager() else _compiled)(test, key_words(key), given, question, size)


def _survey(space: Any, found: Any, *_: Any) -> Survey:
    return surveyed(space, found)[0]


@public
def survey(region: Region, *, within: Any = None) -> Survey:
    """Search a box for the pieces of a region.

    `attained_intervals`, `volume`, `sample` and the plots make this search too. It starts from
    1024 points, near the estimate and all over the box, and moves each downhill until it is inside.
    For an output-error or process model it sweeps only the poles and dead times. A piece that is
    tiny and far from every start can be missed.

    Args:
        within: the (lower, upper) corners of the box. By default it is the model's natural range:
            the coefficients of stable filters, lags and dead times that fit the record, and no
            limit on the rest.

    Returns:
        A `Survey`.

    Examples:
        >>> region = jaxsps.sps(jaxsps.fir(u, y, 2), key=0)
        >>> jaxsps.survey(region, within=([0, -1], [0.75, 0]))
        Survey(1 piece in [0, 0.75] × [-1, 0], reaching its edge)
    """
    return search("survey", region, within, _survey)
