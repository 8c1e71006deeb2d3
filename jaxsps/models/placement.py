"""Build a large model where it will be used, so that only its signals cross to an accelerator."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxsps._backend.kernels import kernel
from jaxsps._backend.precision import is_eager, result_stays
from jaxsps._backend.types import Array
from jaxsps.data.clock import Timebase
from jaxsps.data.record import Record


@kernel("build", "options", "labels", "timebase")
def _compiled(
    values: list[Array], build: Callable[..., Any], options: Any, labels: Any, timebase: Timebase
) -> Any:
    signals = {k: dataclasses.replace(one, values=x) for (k, one), x in zip(labels, values)}
    return Record(signals, timebase, False).for_each_output(lambda one: build(one, *options))


def built(record: Record, build: Callable[..., Any], *options: Any) -> Any:
    """`build(record, *options)` for each output of a record that has been checked."""
    if record.drop or not is_eager() or not result_stays(8 * len(record.y.values)):
        return record.for_each_output(lambda one: build(one, *options))
    blank: Any = None
    labels = tuple((k, dataclasses.replace(x, values=blank)) for k, x in record.signals.items())
    hashable = tuple(tuple(x) if np.ndim(x) else x for x in options)
    values = [one.values for one in record.signals.values()]
    return _compiled(values, build, hashable, labels, record.timebase)
