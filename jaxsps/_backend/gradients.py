"""An error in place of a gradient that would be wrong."""

from typing import Any, NoReturn

import jax

from jaxsps._backend.errors import InputError
from jaxsps._backend.precision import is_eager, is_traced


def refusing_gradients(caller: str, instead: str, tree: Any) -> Any:
    """The same tree, which raises if it is differentiated."""
    if is_eager():
        return tree

    def refuse(*_: Any) -> NoReturn:
        raise InputError(
            f"{caller} comes from a search, and has no gradient: differentiate {instead}, or pass "
            "its arguments through jax.lax.stop_gradient."
        )

    same = jax.custom_jvp(lambda leaf: leaf)
    same.defjvp(refuse)
    return jax.tree.map(lambda leaf: same(leaf) if is_traced(leaf) else leaf, tree)
