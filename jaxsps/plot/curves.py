"""Responses with their bands."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from jaxsps.models.base import Model
from jaxsps.models.basis_system import system_of
from jaxsps.plot.style import (
    DARK,
    FILL,
    INNER,
    axes_or_new,
    legend_below,
    literal,
    remark,
    require_kind,
    time_label,
)
from jaxsps.queries.bands.band import Band, dynamics_of
from jaxsps.queries.bands.responses import response_band, settling_samples
from jaxsps.report.report import Report
from jaxsps.sets.region import Region

_MOST_POINTS = 200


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
    if not log and np.ptp(estimate[np.isfinite(estimate)]) > 0:
        # One fit that runs away must not flatten the estimate.
        reach = np.nanmax(np.abs(estimate)) * 4
        view = (max(view[0], -reach), min(view[1], reach))
    if np.any(lower > upper):
        remark(ax, "the region is empty")
    else:
        label = "joint bound" if band.guaranteed else "joint: spread of samples (not a bound)"
        label, colour = ("pointwise", INNER) if band.pointwise else (label, FILL)
        ax.fill_between(
            at, lower.clip(*view), upper.clip(*view), color=colour, label=label, zorder=0
        )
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


def _source(source: Region | Report, model: Model | None) -> tuple[Region, Any]:
    """The region and the model of a report, or those that were given."""
    return (source.region, source.model) if isinstance(source, Report) else (source, model)


def _bands(
    source: Region | Report,
    model: Model | None,
    kind: str,
    at: Any,
    ax: Axes,
    scale: float = 1.0,
    **options: Any,
) -> Axes:
    """The joint band, and for a report the pointwise one within it."""
    joint = response_band(*_source(source, model), kind, at, **options)
    if not isinstance(source, Report):
        return band(joint, ax=ax, scale=scale, log=kind == "magnitude")
    # The pointwise band sets the view, since the joint one can be far wider.
    band(source.single_band(kind, at, **options), ax=ax, scale=scale, log=kind == "magnitude")
    low, high = ax.get_ylim()
    view = (
        (low / 1.5, high * 1.5)
        if kind == "magnitude"
        else (1.1 * low - 0.1 * high, 1.1 * high - 0.1 * low)
    )
    label = "joint" + " (sampled)" * (not joint.guaranteed)
    lower, upper = (scale * np.array([joint.lower, joint.upper])).clip(*view)
    ax.fill_between(joint.at, lower, upper, lower <= upper, color=FILL, label=label, zorder=-1)
    ax.set_ylim(view)
    return ax


def _path(region: Region, model: Model, which: int | str | None) -> str:
    dynamics = dynamics_of(region, model)
    return literal(f"{dynamics.inputs[dynamics.input_number(which)]} to {dynamics.output}")


def step(
    region: Region | Report,
    model: Model | None = None,
    samples: int | None = None,
    *,
    ax: Axes | None = None,
    input: int | str | None = None,
    sample_time: float | None = None,
) -> Axes:
    """The step response with its band, in the model's time. A report has a pointwise band too.

    Args:
        samples: how many to draw; by default until the response has settled.
    """
    (joint, fitted), ax = _source(region, model), axes_or_new(ax)
    title, (dt, unit) = _path(joint, fitted, input), fitted.timebase.overridden(sample_time)
    samples = samples or settling_samples(
        fitted, joint.estimate, fitted.dynamics.input_number(input)
    )
    at = dt * np.unique(np.linspace(0, samples - 1, _MOST_POINTS).round())
    _bands(region, model, "step", at, ax, input=input, sample_time=dt)
    ax.set(xlabel=time_label(unit), ylabel="step response", title=title)
    legend_below(ax, columns=2)
    return ax


def bode(
    region: Region | Report,
    model: Model | None = None,
    at: Any = None,
    *,
    axes: Any = None,
    input: int | str | None = None,
    sample_time: float | None = None,
) -> np.ndarray:
    """Magnitude and phase with their bands, on two axes. A report has pointwise bands too.

    The axis is in the model's time. `at` is as for `response_band`: in radians a sample, unless
    `sample_time` is given.
    """
    (joint, fitted), pair = _source(region, model), axes_or_new(axes, (2,), sharex=True)
    title, (dt, unit) = _path(joint, fitted, input), fitted.timebase.overridden(sample_time)
    if at is None:
        which, estimate = fitted.dynamics.input_number(input), np.asarray(joint.estimate)
        lowest = min(0.01, 0.3 / settling_samples(fitted, estimate, which))
        # Past a full turn of delay the phase would squeeze out everything else.
        highest = min(
            np.pi, 2 * np.pi / max(float(system_of(fitted.dynamics).delay(estimate, which)), 1)
        )
        at, sample_time = np.geomspace(lowest, highest, _MOST_POINTS), None
    at = at if sample_time else np.divide(at, dt)
    _bands(region, model, "magnitude", at, pair[0], input=input, sample_time=dt)
    pair[0].set(xscale="log", ylabel="magnitude", title=title)
    legend_below(pair[1], of=pair[0], columns=2)
    _bands(region, model, "phase", at, pair[1], 180 / np.pi, input=input, sample_time=dt)
    pair[1].set(xscale="log", ylabel="phase (degrees)", xlabel=f"frequency (rad/{unit})")
    return pair
