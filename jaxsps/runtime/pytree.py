"""Immutable records that JAX can trace."""

import dataclasses
from typing import Any, TypeAlias, TypeVar, dataclass_transform

import jax

# A NumPy array, a JAX array or a tracer: which one depends on the precision boundary.
Array: TypeAlias = Any

Record = TypeVar("Record")


def static(*, default: Any = dataclasses.MISSING) -> Any:
    """Mark a field as part of the pytree's structure, so that it is never traced."""
    return dataclasses.field(default=default, metadata={"static": True})


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(static,))
def pytree(cls: type[Record]) -> type[Record]:
    """Turn a class into a frozen dataclass that is registered as a pytree."""
    inherits_repr = cls.__repr__ is not object.__repr__
    record = dataclasses.dataclass(frozen=True, eq=False, repr=not inherits_repr)(cls)
    return jax.tree_util.register_dataclass(record)
