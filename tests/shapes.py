"""Check each array argument and result against its jaxtyping shape, and nothing else."""

import typing

import numpy as np
from beartype import beartype
from jaxtyping import AbstractArray


def _is_shape(annotation):
    if isinstance(annotation, type) and issubclass(annotation, AbstractArray):
        return True
    union = typing.get_origin(annotation) in (typing.Union, type(int | str))
    return union and any(map(_is_shape, typing.get_args(annotation)))


def check_shapes(function):
    """A pytree's fields are left alone, since vmap gives them more axes."""
    if "__init__" in function.__qualname__:
        return function
    function.__annotations__ = {
        name: typing.Union[hint, np.generic]  # noqa: UP007
        for name, hint in function.__annotations__.items()
        if _is_shape(hint)
    }
    return beartype(function)
