"""What every model has."""

from typing import Any

from jaxsps._backend.checks import InputError
from jaxsps._backend.precision import EPSILON
from jaxsps._backend.pytree import pytree, static
from jaxsps._backend.types import Array
from jaxsps.data.clock import Timebase
from jaxsps.data.dynamics import Dynamics
from jaxsps.data.rows import Rows


@pytree
class Model:
    """Data, and a way to recover the noise from them for any θ.

    Attributes:
        outputs: y at each row, shape (n,).
        inputs: the whole input record, shape (samples, inputs), with gaps as zeros; or None.
        reference: likewise the reference of a closed loop; or None.
        precision: from the dtypes that the data came in, the rounding unit of each parameter's
            term and then of y, shape (d + 1,).
        names: the name of each parameter.
        rows: which samples the rows are.
        dynamics: orders and delays; None for `linear` and `custom`.
        guarantee: "exact", or "approximate" after a dropped transient or a fitted noise filter.
        timebase: the sample time `dt`, and its `unit`.
    """

    outputs: Array
    inputs: Array | None
    reference: Array | None
    precision: Array
    names: tuple[str, ...] = static()
    rows: Rows = static()
    dynamics: Dynamics | None = static()
    guarantee: str = static()
    timebase: Timebase = static()

    @property
    def dt(self) -> float:
        """The sample time: as given, or from the record's time stamps, or else 1."""
        return self.timebase.dt

    def noise(self, theta: Array) -> Array:
        """The noise that θ implies, shape (n,), with zeros in rows that are not tested."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"{type(self).__name__}({len(self.rows)} rows; {', '.join(self.names)})"


def rounding_floor(precision: Array, sizes: Array) -> Array:
    """A residual below this norm is rounding, given the norm of each term and then of y."""
    return (precision + 1024 * EPSILON) @ sizes


def require_model(model: Any) -> None:
    """Refuse what is not one model."""
    if isinstance(model, tuple) and model and isinstance(model[0], Model):
        raise InputError(f"These are {len(model)} models, one an output: pass one, as models[0].")
    if not isinstance(model, Model):
        raise InputError(
            f"Expected a model, such as jaxsps.fir(u, y, order), not {type(model).__name__}."
        )


def require_rows(rows: int, columns: int, what: str = "parameters") -> None:
    """Refuse a record that leaves no more rows than there are columns."""
    if rows <= columns:
        raise InputError(
            f"n = {rows} usable rows are too few for {columns} {what}: at least {columns + 1} "
            "are needed. Use a longer record or a smaller model."
        )
