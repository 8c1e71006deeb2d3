"""Sign-Perturbed Sums: plain, with instruments, and with undermodelling detection."""

from collections.abc import Sequence
from typing import Any

from jaxsps._backend.errors import InputError
from jaxsps._backend.precision import public
from jaxsps.methods.draw import draw
from jaxsps.methods.rebuilt import rebuilt_region
from jaxsps.methods.redraw import redrawn_region
from jaxsps.methods.several import several_outputs
from jaxsps.models.base import Model, require_model
from jaxsps.models.instruments import with_instruments
from jaxsps.models.redraws import Law
from jaxsps.models.regression import Regression
from jaxsps.perturbations import Perturbation
from jaxsps.sets.region import Region


def _require_regression(method: str, model: Model) -> Regression:
    if (linear := require_model(model, stay=True).regression()) is None:
        raise InputError(
            f"{method} needs a model that is linear in θ (linear, fir, laguerre, kautz or arx): "
            "use sps on this one alone."
        )
    if method == "UD-SPS" and not linear.extra_names:
        raise InputError("ud_sps needs extra columns: build the model with extra=1, or a matrix.")
    return linear


def _region(
    method: str, model: Any, redraw: Law | None, key: Any, perturbation: Any, *level: Any
) -> Region:
    if isinstance(model, tuple | list) and model:
        if redraw is not None:
            raise InputError("redraw takes one output at a time: pass one model, as models[0].")
        models = [
            _require_regression(f"{method} of several outputs" if method == "SPS" else method, one)
            for one in model
        ]
        return several_outputs(method, models, key, perturbation, *level)
    if method != "SPS":
        model = _require_regression(method, model)
    if redraw is not None:
        return redrawn_region(method, model, redraw, None if perturbation else key, *level)
    drawn = draw(model, key, perturbation, *level)
    linear = drawn.model.regression()
    if method == "SPS":
        model.require_open_loop("sps")
    if linear is None or (method == "SPS" and linear.past_outputs):
        return rebuilt_region(method, drawn)
    return drawn.region(method, drawn.quadrics(with_instruments(linear), method == "UD-SPS"))


@public
def sps(
    model: Model | Sequence[Model],
    *,
    key: Any = None,
    perturbation: Perturbation | None = None,
    confidence: float = 0.95,
    m: int | None = None,
    block: int = 1,
    redraw: Law | None = None,
) -> Region:
    """The Sign-Perturbed Sums region, around the least-squares estimate.

    It holds the true θ with probability exactly `confidence`, for any n, if the model is right and
    the noise terms are independent, symmetric about zero, and independent of the input.

    For a regression Zᵢ(θ) = ‖R_n^(−1/2) Σ αᵢₜ φₜ (yₜ − φₜᵀθ)/n‖², and the region is quadric. For
    `arx`, `polynomial` and `custom` models the output is rebuilt from each perturbed noise, and
    the region is general.

    Args:
        model: a model; or regressions of several outputs, whose parameters θ then holds in turn.
            Their noises may be correlated within a row, and ARX models are tested as in `iv_sps`.
        key: an int or a JAX key, for the signs. Give this or `perturbation`.
        perturbation: given `Signs`.
        confidence: 1 − q/m, for a whole number q.
        m: how many sums are ranked; by default the smallest that fits from 100 up.
        block: use one sign for this many rows. It stays exact, and resists correlated noise.
        redraw: if the input was drawn at random, redraw it instead of flipping the noise. The
            region is then exact for any noise at all, and θ has no offset. Give "switches" for
            an input like `random_input`'s, "levels" for independent values that are each held
            for one tick, or a function from a key to a fresh input.

    Returns:
        A `Region`. See Csáji, Campi and Weyer (2015).

    Examples:
        >>> jaxsps.sps(jaxsps.fir(u, y, 2), key=0, confidence=0.9)
        Region(SPS, 90% exact, m=100, 197 rows; u[t-1], u[t-2])
    """
    return _region("SPS", model, redraw, key, perturbation, confidence, m, block)


@public
def ud_sps(
    model: Model | Sequence[Model],
    *,
    key: Any = None,
    perturbation: Perturbation | None = None,
    confidence: float = 0.95,
    m: int | None = None,
    block: int = 1,
    redraw: Law | None = None,
) -> Region:
    """SPS with undermodelling detection: the sums also take in the model's extra columns.

    If the model is right, the region is as exact as that of `sps`. If the extra columns explain
    part of the residual, it becomes empty as n grows: see `detect_undermodelling`. Take intervals
    from `sps` instead, since a nearly empty region looks like precision.

    An ARX model is tested with instruments, as in `iv_sps`. The arguments are those of `sps`.

    Returns:
        A `Region`. See Carè, Campi, Csáji and Weyer (2021).
    """
    return _region("UD-SPS", model, redraw, key, perturbation, confidence, m, block)


@public
def iv_sps(
    model: Model | Sequence[Model],
    *,
    key: Any = None,
    perturbation: Perturbation | None = None,
    confidence: float = 0.95,
    m: int | None = None,
    block: int = 1,
    redraw: Law | None = None,
) -> Region:
    """SPS with instruments: an exact quadric region where the regressors depend on the noise.

    For an ARX model the instruments come from a model fitted to the first rows and driven by the
    input alone, or in closed loop by the reference; those rows are then not tested. With weak
    instruments the region is unbounded. The arguments are those of `sps`.

    Returns:
        A `Region`. See Csáji, Campi and Weyer (2015) for the test.

    Examples:
        >>> jaxsps.iv_sps(jaxsps.arx(u, y, na=1, nb=2), key=0)
        Region(IV-SPS, 95% exact, m=100, 197 rows; y[t-1], u[t-1], u[t-2])
    """
    return _region("IV-SPS", model, redraw, key, perturbation, confidence, m, block)
