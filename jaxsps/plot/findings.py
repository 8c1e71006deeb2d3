"""What reports and scans found."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

import jaxsps
from jaxsps.models.basis_system import system_of
from jaxsps.plot.curves import step
from jaxsps.plot.style import (
    ACCENT,
    DARK,
    FILL,
    INNER,
    MUTED,
    axes_or_new,
    legend_below,
    literal,
    percent,
    remark,
    require_kind,
    time_label,
)
from jaxsps.queries.bands.band import dynamics_of
from jaxsps.report.joint import gain_names
from jaxsps.report.report import Report, Reports
from jaxsps.report.scan import Scan
from jaxsps.report.whiteness import autocorrelation
from jaxsps.sets.quadric.answers import is_quadric
from jaxsps.sets.region import Region

_MOST_LABELS = 25


def intervals(source: Region | Report, *, ax: Axes | None = None, offset: bool = False) -> Axes:
    """Each parameter's estimate and joint interval, and for a report its single interval too.

    An arrow marks an end that is infinite.

    Args:
        offset: also draw the offsets, which are usually on another scale.
    """
    report = source if isinstance(source, Report) else None
    region, ax = source.region if isinstance(source, Report) else source, axes_or_new(ax)
    ends = (
        report.intervals
        if report
        else (jaxsps.intervals if is_quadric(region) else jaxsps.attained_intervals)(region)
    )
    offsets = region.dynamics.offset_names if region.dynamics and not offset else []
    bounds, count = ends.certified, sum(name not in offsets for name in region.names)
    estimate, lower, upper = np.array([source.estimate, *ends])[:, :count]
    rows, finite = np.arange(count), np.concatenate([estimate, lower, upper])
    finite = finite[np.isfinite(finite)]
    margin = 0.1 * (np.ptp(finite) or abs(finite[0]) or 1)
    view = finite.min() - margin, finite.max() + margin
    if np.any(lower > upper):
        remark(ax, "the region is empty" if bounds else "no point of the region was found")
    else:
        ax.hlines(
            rows, lower.clip(*view), upper.clip(*view), color=DARK, linewidth=1, label="joint"
        )
        if report:
            single = np.array(list(report.single.values()))[:count, 1:].clip(*view)
            ax.hlines(rows, *single.T, color=DARK, linewidth=3.5, label="single")
        for edge, end, marker in [(view[0], lower, "<"), (view[1], upper, ">")]:
            for row in rows[np.isinf(end)]:
                ax.plot(edge, row, marker, color=DARK, clip_on=False)
    ax.plot(estimate, rows, "o", color="white", markeredgecolor="black", markersize=4)
    ax.axvline(0, color=MUTED, linewidth=0.6, zorder=0)
    labelled = rows[:: -(-count // _MOST_LABELS)]
    ax.set_yticks(labelled, [literal(region.names[row]) for row in labelled])
    kind = "joint intervals" if bounds else "attained intervals (not bounds)"
    kind = f"single intervals (thick), and {kind}" if report else kind
    ax.set(xlim=view, ylim=(count - 0.5, -0.5), xlabel=f"{percent(region.confidence)} {kind}")
    ax.locator_params("x", nbins=5)
    return ax


def simulation(report: Report, *, ax: Axes | None = None) -> Axes:
    """A report's simulated output, over the measured one."""
    require_kind(report, Report, "analyze, for one output")
    ax, (dt, unit), dynamics = axes_or_new(ax), report.model.timebase, report.model.dynamics
    measured, time = np.asarray(report.measured), dt * np.arange(len(report.measured))
    ax.plot(time, measured, color=INNER, linewidth=1.5, label="measured")
    # A simulation that runs away must not set the view.
    view = np.add(ax.get_ylim(), 0.1 * np.ptp(ax.get_ylim()) * np.array([-1, 1]))
    ax.plot(
        time, report.simulated, color=DARK, linewidth=1, label=f"simulated (fit {report.fit:.3g}%)"
    )
    ax.set(xlabel=time_label(unit), ylabel=literal(dynamics.output if dynamics else "y"), ylim=view)
    ax.legend(
        fontsize="small",
        ncols=2,
        loc="lower right",
        bbox_to_anchor=(1, 1),
        frameon=False,
        borderpad=0,
    )
    ax.set_title(report.verdict + ": not to be trusted" * (not report.trusted), loc="left")
    return ax


def poles(report: Report, *, ax: Axes | None = None, input: int | str | None = None) -> Axes:
    """A report's poles in the s-plane, among those of its half-sample fits."""
    require_kind(report, Report, "analyze, for one output")
    dynamics, ax, (dt, unit) = (
        dynamics_of(report.region, report.model),
        axes_or_new(ax),
        report.model.timebase,
    )
    system, which = system_of(dynamics), dynamics.input_number(input)
    thetas = [
        np.asarray(report.estimate),
        *(x for x in report.uncertainty.thetas if np.isfinite(x).all()),
    ]
    own, *fits = (np.log(system.poles(theta, which) + 1e-9 + 0j) / dt for theta in thetas)
    cloud = np.concatenate([own, *fits])
    ax.plot(cloud.real, cloud.imag, ".", color=INNER, markersize=4, label="half-sample fits")
    ax.plot(own.real, own.imag, "x", color="black", markersize=8, label="estimate")
    ax.axvline(0, color=MUTED, linewidth=0.8)
    reach = 1.6 * np.max(np.abs(own), initial=0.01 / dt / report.model.samples)
    height = max(1.4 * np.max(own.imag, initial=0), reach / 3)
    ax.set(
        xlim=(-reach, 0.15 * reach),
        ylim=(-height, height),
        xlabel=f"real part (1/{unit})",
        ylabel="imaginary part of the poles",
    )
    ax.locator_params(nbins=4)
    legend_below(ax, columns=2)
    return ax


def residuals(report: Report, *, axes: Any = None) -> np.ndarray:
    """A report's residuals, after any weighting, and their autocorrelation, on two axes."""
    require_kind(report, Report, "analyze, for one output")
    pair, errors = axes_or_new(axes, (2,)), np.asarray(report.diagnostics.residuals)
    (dt, unit), rows = report.model.timebase, report.model.in_time().tangent().rows
    pair[0].plot(dt * rows.samples(), errors, color=DARK, linewidth=0.6)
    pair[0].set(
        xlabel=time_label(unit),
        ylabel="weighted residual" if report.diagnostics.weighted else "residual",
    )
    lags = max(min(25, len(errors) // 4), 1)
    limit = 1.96 / np.sqrt(len(errors))
    pair[1].axhspan(-limit, limit, color=FILL, label="95% for white noise")
    correlation = autocorrelation(errors, rows.places(), lags)
    pair[1].bar(np.arange(1, lags + 1), correlation, width=0.35, color=DARK)
    pair[1].set(xlabel="lag", ylabel="autocorrelation")
    legend_below(pair[1])
    return pair


def scan(scan: Scan, *, ax: Axes | None = None) -> Axes:
    """The p-value of each order or delay, from `select_order` or `select_delay`."""
    require_kind(scan, Scan, "select_order or select_delay")
    ax = axes_or_new(ax)
    ax.plot(scan.candidates, scan.p_values, color=MUTED, linewidth=0.7)
    for shown, marker, label in [
        (scan.rejected, "x", "rejected"),
        (~scan.rejected, "o", "not rejected"),
    ]:
        ax.plot(scan.candidates[shown], scan.p_values[shown], marker, color=DARK, label=label)
    level = 1 - scan.confidence
    ax.axhline(level, color=ACCENT, linestyle="--", label=f"level {level:.3g}")
    if scan.chosen is not None:
        ax.axvline(scan.chosen, color="black", linestyle=":", label=f"{scan.subject} {scan.chosen}")
    ax.set(xlabel=scan.subject, ylabel="p-value", yscale="log")
    ax.set_title("inconclusive: not to be trusted" * (not scan.trusted))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    legend_below(ax)
    return ax


def scan_figure(found: Scan) -> Figure:
    """A figure of one scan, which needs no display."""
    figure = Figure(layout="constrained")
    scan(found, ax=figure.subplots())
    return figure


def report_figure(found: Report | Reports) -> Figure:
    """A figure with each report's simulation, intervals, residuals and step responses."""
    reports = found if isinstance(found, Reports) else [found]
    inputs = len(gain_names(reports[0].model))
    step_rows = -(-inputs // 3) * (inputs > 1)
    figure = Figure(figsize=(13, (6.6 + 2.8 * step_rows) * len(reports)), layout="constrained")
    for report, part in zip(reports, figure.subfigures(len(reports), squeeze=False)[:, 0]):
        grid = part.add_gridspec(3 + step_rows, 3, height_ratios=[3, 1.5, 1.5] + [2.4] * step_rows)
        simulation(report, ax=part.add_subplot(grid[0, :]))
        intervals(report, ax=part.add_subplot(grid[1:3, : 1 if inputs == 1 else 2]))
        residuals(report, axes=[part.add_subplot(grid[row, 2]) for row in (1, 2)])
        for which in range(inputs):
            place = grid[3 + which // 3, which % 3] if inputs > 1 else grid[1:3, 1]
            step(report, ax=part.add_subplot(place), input=which)
    return figure
