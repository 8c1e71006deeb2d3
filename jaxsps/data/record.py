"""The one way in for every record: its signals read, matched, checked and put on their clock."""

import collections
import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, Literal

import numpy as np

from jaxsps._backend.checks import one_of, positive_number, whole_number
from jaxsps._backend.errors import InputError
from jaxsps._backend.precision import is_traced
from jaxsps._backend.types import Array, Count
from jaxsps.data.clock import Timebase
from jaxsps.data.labels import in_named_order
from jaxsps.data.lost import mark_lost
from jaxsps.data.signals import Signal, is_experiments, read_signal, require_aligned
from jaxsps.data.timing import on_clock
from jaxsps.data.wording import Wording

# A model's rows are a time series, a time series that cannot be rearranged, or a set.
Order = Literal["time", "fixed", "none"]


@dataclasses.dataclass(frozen=True)
class Record:
    """Aligned signals by their labels, among them "y". With `drop`, a lost sample is NaN."""

    signals: Mapping[str, Signal]
    timebase: Timebase
    drop: bool
    length: Count | None = None

    @property
    def y(self) -> Signal:
        """The outputs."""
        return self.signals["y"]

    def __getitem__(self, label: str) -> Signal:
        if label not in self.signals:
            raise InputError(f"{label} is None: pass an array of samples.")
        return self.signals[label]

    def get(self, label: str) -> Signal | None:
        """A signal that may be absent."""
        return self.signals.get(label)

    def first(self, length: Any) -> "Record":
        """The first samples alone. A traced `length` is kept, for the models to mask the rest."""
        if length is None or is_traced(length):
            return dataclasses.replace(self, length=length)
        count = whole_number("length", np.asarray(length)[()], 1)
        lengths = np.diff(np.minimum(np.cumsum([0, *self.y.lengths]), count)).tolist()
        if sum(lengths) < count:
            raise InputError(
                f"length={count} is past the record's {sum(lengths)} samples: lower it."
            )
        kept = tuple(filter(None, lengths))
        signals = {
            label: dataclasses.replace(one, values=one.values[:count], lengths=kept)
            for label, one in self.signals.items()
        }
        return dataclasses.replace(self, signals=signals)

    def for_each_output[Built](self, build: Callable[["Record"], Built]) -> Built | Any:
        """The model of the one output, or a tuple with one for each, which sees the "others"."""

        def others(which: int) -> dict[str, Signal]:
            rest = [j for j in range(len(self.y.names)) if j != which]
            return {"others": self.y.columns(rest)} if rest else {}

        models = [
            build(
                dataclasses.replace(
                    self, signals={**self.signals, "y": self.y.columns([which]), **others(which)}
                )
            )
            for which in range(len(self.y.names))
        ]
        return models[0] if len(models) == 1 else tuple(models)


def _read_all(y: Any, others: Mapping[str, Any]) -> dict[str, Signal]:
    """The form of y says whether the data are one record or a list of experiments."""
    output = read_signal("y", y, len(y) if is_experiments(y) else None)
    if len(output.names) > len(output.values):
        raise InputError(f"y has shape {output.values.shape}: time is axis 0, so transpose it.")
    signals, count = {"y": output}, len(output.lengths)
    for label, data in others.items():
        if data is not None:
            several = count > 1 or (is_experiments(data) and len(data) == 1)
            signals[label] = read_signal(label, data, count if several else None)
            name, times = collections.Counter(signals[label].names).most_common(1)[0]
            if times > 1:
                raise InputError(f"{label} has {times} columns named {name!r}: rename or drop one.")
    require_aligned(signals)
    return signals


def read_record(
    y: Any,
    others: Mapping[str, Any],
    gaps: str = "error",
    dt: float | None = None,
    order: Order = "time",
    wording: Wording | None = None,
) -> Record:
    """Read and check the output and the other signals of a model. Those that are None are left out.

    The signals of a `Record` pass through unchanged.
    """
    one_of("gaps", gaps, ("error", "drop"))
    signals: Mapping[str, Signal] = _read_all(y, others)
    drop, dt = gaps == "drop", None if dt is None else positive_number("dt", dt)
    if (checked := signals["y"].timebase) is not None:
        return Record(signals, checked, drop)
    if drop and is_traced([signal.values for signal in signals.values()]):
        raise InputError('gaps="drop" changes shapes, so build the model outside jit or vmap.')
    wording = wording or Wording(signals["y"].lengths)
    signals = {
        label: signal
        if is_traced(signal.values)
        else mark_lost(label, signal, drop, label == "y" and order != "none", wording)
        for label, signal in signals.items()
    }
    timebase = Timebase()
    if order != "none":
        given, (signals, timebase) = signals["y"], on_clock(signals, drop, wording)
        moved = signals["y"].values is not given.values or signals["y"].lengths != given.lengths
        if order == "fixed" and moved:
            raise InputError(
                "The rows are not in order of time, each once, and here they cannot be rearranged: "
                "sort them and drop the repeats first."
            )
    timebase = timebase.overridden(dt)
    done = {
        label: dataclasses.replace(one, indexes=(None,) * len(one.lengths), timebase=timebase)
        for label, one in signals.items()
    }
    return Record(done, timebase, drop)


def matched_inputs(label: str, record: Record, names: tuple[str, ...], timebase: Timebase) -> Array:
    """A new record's inputs, in the order of a model's. Those that carry its names go by them."""
    signal = record[label]
    if len(signal.names) > len(names) and set(names) <= set(signal.names):
        signal = signal.columns([signal.names.index(name) for name in names])
    if len(signal.names) != len(names):
        raise InputError(
            f"{label} has shape {signal.values.shape}, but the model has the inputs {names}: "
            f"give shape (samples, {len(names)})."
        )
    if record.timebase.unit == timebase.unit and abs(record.timebase.dt / timebase.dt - 1) > 0.05:
        raise InputError(
            f"{label} has a sample every {record.timebase}, and the model every {timebase}: "
            "resample it."
        )
    return signal.values[:, in_named_order(label, signal.names, names) if len(names) > 1 else [0]]


def read_inputs(label: str, data: Any, names: tuple[str, ...], timebase: Timebase) -> Array:
    """New samples of a model's inputs, with no output."""
    signal = read_signal(label, data)
    blank = Signal(np.zeros((len(signal.values), 1)), ("y",), signal.lengths, 0.0, (None,))
    return matched_inputs(
        label, read_record(blank, {label: signal}, order="fixed"), names, timebase
    )
