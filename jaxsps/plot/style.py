"""What the pictures share."""

from typing import Any

import numpy as np

from jaxsps._backend.errors import InputError
from jaxsps.data.stamps import SAMPLES, UNSTATED
from jaxsps.report.text import printable

FILL, INNER, DARK, MUTED, ACCENT = "#cfdcee", "#8fabd1", "#1f3b60", "#777777", "#a61c1c"


def literal(text: str) -> str:
    """Text that matplotlib will show as it is, and not as a formula."""
    return printable(text).replace("$", r"\$")


def axes_or_new(given: Any, shape: tuple[int, ...] = (), **options: Any) -> Any:
    """The caller's axes, which must have this shape, or else those of a new figure."""
    if given is not None:
        if np.shape(given) != shape:
            raise InputError(f"This picture needs axes of shape {shape}, not {np.shape(given)}.")
        return np.asarray(given) if shape else given
    from matplotlib import pyplot

    made = pyplot.subplots(*shape, layout="constrained", squeeze=False, **options)[1]
    return made.reshape(shape)[()]


def require_kind(value: Any, kind: type, maker: str) -> None:
    """Refuse what a picture cannot draw."""
    if not isinstance(value, kind):
        raise InputError(f"This picture needs the result of {maker}, not a {type(value).__name__}.")


def remark(ax: Any, text: str) -> None:
    """Say on the axes why something is missing."""
    box = {"facecolor": "white", "edgecolor": "none"}
    ax.text(
        0.5, 0.96, text, transform=ax.transAxes, ha="center", va="top", style="italic", bbox=box
    )


def time_label(unit: str) -> str:
    """The label of a time axis."""
    return {SAMPLES: "samples", UNSTATED: "time"}.get(unit, f"time ({unit})")


def percent(confidence: float) -> str:
    """A level such as 95%."""
    return f"{100 * confidence:.6g}%"


def legend_below(ax: Any, *first: Any, of: Any = None, columns: int = 3) -> None:
    """A legend under the axes, where it covers nothing. It may be that `of` other axes."""
    handles = [*first, *(of or ax).get_legend_handles_labels()[0]]
    rows = -(-len(handles) // columns)
    ax.legend(
        handles=handles,
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        borderaxespad=4,
        ncols=-(-len(handles) // max(rows, 1)),
        frameon=False,
        fontsize="small",
        columnspacing=1.2,
    )
