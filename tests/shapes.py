"""Check each array argument and result against its jaxtyping shape, and nothing else."""

import importlib
import typing

import jaxtyping
import numpy as np
from beartype import beartype
from jaxtyping import AbstractArray


def _is_shape(annotation):
    if isinstance(annotation, type) and issubclass(annotation, AbstractArray):
        return True
    union = typing.get_origin(annotation) in (typing.Union, type(int | str))
    return union and any(map(_is_shape, typing.get_args(annotation)))


def _checked(function, jaxtyped=jaxtyping.jaxtyped):
    """A pytree's fields are left alone, since vmap gives them more axes."""
    hints = {} if isinstance(function, type) else function.__annotations__
    shapes = {name: hint for name, hint in hints.items() if _is_shape(hint)}
    if not shapes:
        return function
    function.__annotations__ = {name: hint | np.generic for name, hint in shapes.items()}
    return jaxtyped(function, typechecker=beartype)


def import_checked(package):
    """Import a package with its shapes checked. Other annotations allow for users' mistakes."""
    # The hook decorates every function, inner ones too, and most have no shape to check.
    jaxtyping.jaxtyped = lambda typechecker: _checked
    with jaxtyping.install_import_hook(package, None):
        return importlib.import_module(package)
