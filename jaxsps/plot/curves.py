"""Responses with their bands."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from jaxsps.models.base import Model
from jaxsps.plot.style import DARK, FILL, axes_or_new, literal, remark, require_kind, time_label
from jaxsps.queries.bands.band import Band, dynamics_of
from jaxsps.queries.bands.responses import response_band
from jaxsps.sets.region import Region


def band(band: Band, *, ax: Axes | None = None, scale: float = 1.0, log: bool = False) -> Axes:
    """Any `Band`, times `scale`. Where it is unbounded it runs off the picture."""
    require_kind(band, Band, "response_band")
    ax = axes_or_new(ax)
    at = np.asarray(band.at)
    estimate, lower, upper = scale * np.array([band.estimate, band.lower, band.upper])
    if log:
        ax.set_yscale("log")
    ax.plot(at, estimate, color=DARK, label="estimate")
    for edge in (lower, upper):
        shown = np.isfinite(edge) & (edge > np.min(estimate) / 30 if log else True)
        ax.plot(at, np.where(shown, edge, np.nan), color=DARK, linewidth=0.5, linestyle="--")
    view = ax.get_ylim()
    if np.any(lower > upper):
        remark(ax, "the region is empty")
    else:
        label = "bound over the region" if band.guaranteed else "spread of samples (not a bound)"
        ax.fill_between(at, lower.clip(*view), upper.clip(*view), color=FILL, label=label, zorder=0)
        endless = np.isinf(lower) | np.isinf(upper)
        if endless.any():
            ax.plot(
                at[endless],
                0 * at[endless] + view[1],
                "^",
                color=DARK,
                markersize=4,
                clip_on=False,
                label="unbounded",
            )
    ax.set_ylim(view)
    return ax


def _path(region: Region, model: Model, which: int | str | None) -> str:
    dynamics = dynamics_of(region, model)
    return literal(f"{dynamics.inputs[dynamics.input_number(which)]} to {dynamics.output}")


def step(
    region: Region,
    model: Model,
    samples: int = 40,
    *,
    ax: Axes | None = None,
    input: int | str | None = None,
    sample_time: float | None = None,
) -> Axes:
    """The step response over `samples` samples, with its band, in the model's time."""
    title, (dt, unit) = _path(region, model, input), model.timebase.overridden(sample_time)
    at = dt * np.arange(samples)
    ax = band(response_band(region, model, "step", at, input=input, sample_time=dt), ax=ax)
    ax.set(xlabel=time_label(unit), ylabel="step response", title=title)
    ax.legend(fontsize="small")
    return ax


def bode(
    region: Region,
    model: Model,
    at: Any = None,
    *,
    axes: Any = None,
    input: int | str | None = None,
    sample_time: float | None = None,
) -> np.ndarray:
    """Magnitude and phase with their bands, on two axes, in the model's time.

    `at` is as for `response_band`: in radians a sample, unless `sample_time` is given.
    """
    pair = axes_or_new(axes, (2,), sharex=True)
    title, (dt, unit) = _path(region, model, input), model.timebase.overridden(sample_time)
    if at is None or sample_time is None:
        at = np.divide(np.geomspace(0.01, np.pi, 200) if at is None else at, dt)
    magnitude, phase = (
        response_band(region, model, kind, at, input=input, sample_time=dt)
        for kind in ("magnitude", "phase")
    )
    band(magnitude, ax=pair[0], log=True).set(xscale="log", ylabel="magnitude")
    pair[0].set_title(title)
    pair[0].legend(fontsize="small")
    band(phase, ax=pair[1], scale=180 / np.pi)
    pair[1].set(xscale="log", ylabel="phase (degrees)", xlabel=f"frequency (rad/{unit})")
    return pair
