"""Time stamps: which column or index holds them, and their values as numbers."""

import re
import warnings
from typing import Any, NamedTuple

import numpy as np

from jaxsps._backend.errors import InputError
from jaxsps.data.cells import SAMPLE_ROWS, CellError, label_and_unit, parse_column

SAMPLES, UNSTATED = "sample", "time unit"

_UNITS = {
    "s": "s|secs?|seconds?",
    "ms": "ms|msec|millis|milliseconds?",
    "µs": "[uµμ]s|usec|micros|microseconds?",
    "ns": "ns|nanoseconds?",
    "min": "mins?|minutes?",
    "h": "h|hrs?|hours?",
    "d": "d|days?",
}
_UNIT = "|".join(_UNITS.values())
_TIME_NAME = re.compile(
    r"(?:\w+\.)*(?:(?-i:t)|tout|x_value|zeit|temps|tiempo|tempo|tijd|datum|elapsed"
    r"|date(?:[ _/&]*time)?"
    r"|(?:elapsed|relative|rel|log|test|sim|unix|epoch|local|utc)?[ _.]*time(?:[ _]?stamp)?"
    rf"|t(?=[ _]*[(\[/_] ?(?:{_UNIT})\b)|(?=secs?$|seconds|millis|micros|minutes)|sample(?=$))"
    rf"(?:[ _/,.]*(?:in )?[(\[]?(?P<unit>{_UNIT})[)\]]?| ?[(\[].*[)\]]|[ _]utc)?",
    re.I,
)
_DATE = re.compile(
    r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d\d|\d{4}-\d\d$|\d{8}[T _]\d\d|20\d{12}$"
    r"|(?!\d+ day)(\w{3,9},? )?"
    r"(\d\d?\.?[- /]?[^\W\d]{3,9}\.?[- /]?\d\d|[^\W\d]{3,9}\.? +\d\d?,? \d\d)"
)
_TIME_OF_DAY = re.compile(r"(?:(\d+) days?,? )?(\d+):(\d\d)(?::(\d\d))?([.,]\d+)? ?([AP]M)?$", re.I)
# Spellings that pandas does not read. A zone's letters are dropped, since they have many meanings.
_RESPELLINGS: list[tuple[re.Pattern[str], Any]] = [
    (
        re.compile(r"^(\d{4})-?(\d\d)-?(\d\d)(?:(T)|[ _-]?)(\d\d)[-:.]?(\d\d)[-:.]?(\d\d)"),
        lambda part: part.expand(rf"\1-\2-\3{part[4] or ' '}\5:\6:\7"),
    ),
    (re.compile(r"(:\d\d:\d\d)[,:]"), r"\1."),
    (re.compile(r" [A-Z]{3,4}$"), ""),
]
_DAY = 86_400.0


class Stamps(NamedTuple):
    """The time of each row in `unit`, with NaN where a row has none."""

    times: np.ndarray
    unit: str


def is_time_name(name: Any) -> bool:
    """Whether a name such as `time`, `t` or `Time (ms)` says that its column holds the time."""
    return isinstance(name, str) and _TIME_NAME.fullmatch(" ".join(name.split())) is not None


def may_name_another_quantity(name: str) -> bool:
    """Whether a name like a time's is also used for others, as `t` and `T_s` are for heat."""
    return re.match(r"t(?!ime|iem|ij|out)|sample", name.rpartition(".")[2], re.I) is not None


def _unit_of(name: Any, written: str = "") -> str:
    """The unit that the cells or the name of a time column state."""
    match = _TIME_NAME.fullmatch(" ".join(str(name).split()))
    word = written or (match and match["unit"]) or ""
    plain = SAMPLES if str(name).lower() == SAMPLES else UNSTATED
    return next((unit for unit, forms in _UNITS.items() if re.fullmatch(forms, word, re.I)), plain)


def _mostly(pattern: re.Pattern[str], cells: Any) -> bool:
    sample = [str(cell).strip() for cell in cells[:SAMPLE_ROWS]]
    return 2 * sum(pattern.match(cell) is not None for cell in sample) > len(sample)


def holds_dates(cells: Any) -> bool:
    """Whether most cells are dates, with or without a time of day."""
    return cells.dtype.kind in "MOUT" and _mostly(_DATE, cells)


def holds_times_of_day(cells: Any) -> bool:
    """Whether most cells are times such as 09:00:10."""
    return cells.dtype.kind in "OUT" and _mostly(_TIME_OF_DAY, cells)


class _Misfit(NamedTuple):
    """How badly one reading of some dates makes a clock, the weightiest sign first."""

    unread: int
    uneven: bool
    out_of_order: bool
    span: float


def _misfit(dates: Any) -> _Misfit:
    known = dates.dropna()
    steps = np.diff(np.unique(known.asi8))
    uneven = len(steps) > 0 and steps.max() > 1.2 * np.median(steps)
    ordered = known.is_monotonic_increasing or known.is_monotonic_decreasing
    return _Misfit(len(dates) - len(known), bool(uneven), not ordered, float(steps.sum()))


def _likeliest(readings: list[Any]) -> Any:
    """The reading that makes the best clock, unless another is as good or much more compact."""
    one, *others = sorted(readings, key=_misfit)
    best = _misfit(one)
    for other, rival in zip(others, map(_misfit, others)):
        close = 2 * rival.span < best.span if best.uneven else not rival.uneven
        if close and rival.unread == best.unread and np.any(np.diff(one) != np.diff(other)):
            raise CellError("the day, month or year could be first. Write the dates as 2025-03-04")
    return one


def _respelled(cell: Any) -> str:
    text = str(cell).strip()
    for pattern, spelling in _RESPELLINGS:
        text = pattern.sub(spelling, text)
    return text


def _dates(cells: np.ndarray) -> Any:
    """A DatetimeIndex. Of day, month and year first, the most regular clock is taken."""
    import pandas as pd
    from pandas.tseries.api import guess_datetime_format

    given = next(cell for cell in cells if _DATE.match(str(cell).strip()))
    first = _respelled(given)
    if first != given:
        cells = np.array([_respelled(cell) for cell in cells], object)

    def parse(form: str, day_first: bool = False) -> Any:
        # pandas warns whenever it has to guess, and here each guess is checked.
        with warnings.catch_warnings(action="ignore"):
            options: dict[str, Any] = {"errors": "coerce", "dayfirst": day_first, "utc": True}
            form = form or guess_datetime_format(first, dayfirst=day_first) or "mixed"
            dates = pd.to_datetime(cells, format=form, **options).tz_localize(None).as_unit("us")
            # Loggers leave out a fraction or a time of day that is zero.
            values, failed = dates.to_numpy(copy=True), np.flatnonzero(dates.isna())
            if 0 < len(failed) < 0.9 * len(cells):
                again = pd.to_datetime(cells[failed], format="mixed", **options)
                values[failed] = again.tz_localize(None).as_unit("us")
            return pd.DatetimeIndex(values)

    if re.match(r"\d{4}", first):
        return parse("ISO8601" if re.match(r"\d{4}-[-\d T:.+Z]*$", first) else "")
    parts = re.match(r"(\d\d?)[-/.](\d\d?)[-/.](\d+)", first)
    if parts is None:
        return parse("")
    if max(int(parts[1]), int(parts[2])) > 12:
        readings = [parse("", int(parts[1]) > 12)]
    else:
        readings = [parse("", "." in parts[0]), parse("", "." not in parts[0])]
    if len(parts[1]) == len(parts[3]) == 2 and int(parts[2]) <= 12:
        readings.append(_dates(np.array([f"20{str(cell).strip()}" for cell in cells], object)))
    return _likeliest(readings)


def _times_of_day(cells: np.ndarray) -> Any:
    """A TimedeltaIndex that runs on past midnight. `12:30` is hours, and `12:30.5` is minutes."""
    import pandas as pd

    seconds = np.full(len(cells), np.nan)
    for row, cell in enumerate(cells):
        if match := _TIME_OF_DAY.match(str(cell).strip()):
            days, first, second, third, fraction, half = match.groups()
            hours = int(first) % 12 + 12 * (half.upper() == "PM") if half else int(first)
            hours += 24 * int(days or 0)
            whole = (60 * hours + int(second)) * (1 if fraction and not third else 60)
            seconds[row] = whole + int(third or 0) + float("0." + (fraction or ".")[1:])
    known = ~np.isnan(seconds)
    steps = np.diff(seconds[known])
    # Only rows in order pass midnight: in shuffled ones a long step is no such thing.
    if np.nanmax(seconds) < _DAY and abs(np.sum(np.sign(steps))) > 0.8 * len(steps):
        seconds[known] = np.unwrap(seconds[known], period=_DAY)
    return pd.to_timedelta(seconds.round(9), unit="s")


def time_index(cells: np.ndarray, name: Any, mark: str = ".") -> Any:
    """A pandas index of dates, durations or numbers. A cell that is none of these is NaN."""
    import pandas as pd

    if cells.dtype.kind in "mM":
        return pd.Index(cells, name=name)
    if holds_dates(cells):
        return _dates(cells).rename(name)
    if holds_times_of_day(cells):
        return _times_of_day(cells).rename(name)
    unit = _unit_of(name, label_and_unit(list(cells[:SAMPLE_ROWS]))[1])
    if unit != _unit_of(name) or not is_time_name(name):
        name = "time" if unit == UNSTATED else f"time ({unit})"
    return pd.Index(parse_column(cells, mark).values, name=name)


def stamps_of(index: Any) -> Stamps | None:
    """The stamps of an index of dates, of floats, or named like a time. Row labels have none."""
    import pandas as pd

    # Experiments that were joined under a MultiIndex have the time on its last level.
    index = index.get_level_values(index.nlevels - 1)
    if hasattr(index, "to_timestamp"):
        index = index.to_timestamp()
    if index.dtype.kind not in "mMf":
        cells = index[:SAMPLE_ROWS].to_numpy()
        if not (is_time_name(index.name) or holds_dates(cells) or holds_times_of_day(cells)):
            return None
        try:
            index = time_index(index.to_numpy(), index.name)
        except CellError as error:
            raise InputError(f"The time index holds {index[error.row]!r}: {error}.") from None
    if index.dtype.kind == "f":
        return Stamps(index.to_numpy(float, na_value=np.nan), _unit_of(index.name))
    # Counting from the first stamp keeps the digits that a date in float64 would lose.
    elapsed = pd.TimedeltaIndex(index - index.min())
    return Stamps(elapsed.total_seconds().to_numpy(float, na_value=np.nan), "s")
