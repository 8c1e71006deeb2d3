"""What an analysis needs in memory, so that it is refused before it starts.

The figures are measured peaks, rounded up: see `docs/scale.md`.
"""

from jaxsps._backend.devices import require_memory
from jaxsps.models.base import Model
from jaxsps.models.regression import Regression

_BYTES_A_CELL = 48
_BYTES_A_ROW = 224
_BYTES_AN_INPUT = 480  # In each row, for the search for a late response.
_BYTES_A_FORM_ENTRY = 64  # Two regions are made side by side.


def require_room(job: str, model: Model, *, m: int = 0, diagnosed: bool = True) -> None:
    """Refuse a model too large to filter, to diagnose, and to make regions of m sums from."""
    n, d = len(model.rows), len(model.names)
    if not isinstance(model, Regression):
        needed = n * (_BYTES_A_ROW + 32 * m * (d + 2))
    else:
        columns = d + len(model.extra_names)
        inputs = len(model.dynamics.inputs) if model.dynamics and diagnosed else 0
        needed = n * (_BYTES_A_ROW + _BYTES_A_CELL * columns + _BYTES_AN_INPUT * inputs)
        needed += _BYTES_A_FORM_ENTRY * m * (columns + 1) * (d + 1)
    require_memory(
        needed,
        f"{job} of {n:,} rows and {d:,} parameters",
        "use fewer rows or parameters" + ", or a lower m" * bool(m),
        on_host=True,
    )
