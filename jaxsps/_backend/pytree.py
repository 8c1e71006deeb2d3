"""Immutable records that JAX can trace."""

import dataclasses
from typing import Any, dataclass_transform

import jax

from jaxsps._backend.precision import is_traced, to_host


def static(*, default: Any = dataclasses.MISSING, kw_only: bool = False) -> Any:
    """Mark a field as part of the pytree's structure, so that it is never traced."""
    return dataclasses.field(default=default, kw_only=kw_only, metadata={"static": True})


def stored(values: Any) -> Any:
    """What goes in a pickle. A JAX array would come back as float32 where x64 is off."""
    return values if is_traced(values) else to_host(values)


def pickled_as_numpy[Tree](cls: type[Tree]) -> type[Tree]:
    """Make a named tuple of results pickle as a `pytree` class does."""
    cls.__getnewargs__ = lambda self: stored(tuple(self))  # type: ignore[attr-defined]
    return cls


@dataclass_transform(
    frozen_default=True, eq_default=False, field_specifiers=(static, dataclasses.field)
)
def pytree[Tree](cls: type[Tree]) -> type[Tree]:
    """Turn a class into a frozen dataclass that is registered as a pytree."""
    inherits_repr = cls.__repr__ is not object.__repr__
    record = dataclasses.dataclass(frozen=True, eq=False, repr=not inherits_repr)(cls)
    fields = [field.name for field in dataclasses.fields(record)]  # type: ignore[arg-type]
    record.__getstate__ = lambda self: stored({k: getattr(self, k) for k in fields})  # type: ignore[method-assign]
    return jax.tree_util.register_dataclass(record)
