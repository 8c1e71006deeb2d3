"""What reports and scans found."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

import jaxsps
from jaxsps.plot.curves import step
from jaxsps.plot.style import (
    ACCENT,
    DARK,
    FILL,
    MUTED,
    axes_or_new,
    literal,
    percent,
    remark,
    require_kind,
    time_label,
)
from jaxsps.report.report import Report, Reports
from jaxsps.report.scan import Scan
from jaxsps.report.whiteness import autocorrelation
from jaxsps.sets.quadric.answers import is_quadric
from jaxsps.sets.region import Region

_MOST_LABELS = 25


def intervals(source: Region | Report, *, ax: Axes | None = None, offset: bool = False) -> Axes:
    """Each parameter's estimate and interval. An arrow marks an end that is infinite.

    Args:
        offset: also draw the offset, which is usually on another scale.
    """
    region, ax = source.region if isinstance(source, Report) else source, axes_or_new(ax)
    bounds = is_quadric(region)
    ask = jaxsps.intervals if bounds else jaxsps.attained_intervals
    ends = source.intervals if isinstance(source, Report) else ask(region)
    count = len(region.names) - (not offset and region.names[1:][-1:] == ("offset",))
    estimate, lower, upper = np.array([region.estimate, *ends])[:, :count]
    rows, finite = np.arange(count), np.concatenate([estimate, lower, upper])
    finite = finite[np.isfinite(finite)]
    margin = 0.1 * (np.ptp(finite) or abs(finite[0]) or 1)
    view = finite.min() - margin, finite.max() + margin
    if np.any(lower > upper):
        remark(ax, "the region is empty" if bounds else "no point of the region was found")
    else:
        ax.hlines(rows, lower.clip(*view), upper.clip(*view), color=DARK, linewidth=2)
        for edge, end, marker in [(view[0], lower, "<"), (view[1], upper, ">")]:
            for row in rows[np.isinf(end)]:
                ax.plot(edge, row, marker, color=DARK, clip_on=False)
    ax.plot(estimate, rows, "o", color="white", markeredgecolor="black", markersize=4)
    ax.axvline(0, color=MUTED, linewidth=0.6, zorder=0)
    labelled = rows[:: -(-count // _MOST_LABELS)]
    ax.set_yticks(labelled, [literal(region.names[row]) for row in labelled])
    kind = "simultaneous intervals" if bounds else "attained intervals (not bounds)"
    ax.set(xlim=view, ylim=(count - 0.5, -0.5), xlabel=f"{percent(region.confidence)} {kind}")
    ax.locator_params("x", nbins=5)
    if isinstance(source, Report):
        ax.set_title(source.verdict + ": not to be trusted" * (not source.trusted))
    return ax


def residuals(report: Report, *, axes: Any = None) -> np.ndarray:
    """A report's residuals, after any filter, and their autocorrelation, on two axes."""
    require_kind(report, Report, "analyze, for one output")
    pair, errors = axes_or_new(axes, (2,)), np.asarray(report.diagnostics.residuals)
    filtered = len(report.diagnostics.noise_filter) > 0
    (dt, unit), rows = report.model.timebase, report.model.rows
    pair[0].plot(dt * rows.lag(np.arange(rows.runs[-1].stop), 0), errors, color=DARK, linewidth=0.6)
    pair[0].set(xlabel=time_label(unit), ylabel="filtered residual" if filtered else "residual")
    lags = max(min(25, len(errors) // 4), 1)
    limit = 1.96 / np.sqrt(len(errors))
    pair[1].axhspan(-limit, limit, color=FILL, label="95% for white noise")
    correlation = autocorrelation(errors, report.model.rows.places(), lags)
    pair[1].bar(np.arange(1, lags + 1), correlation, width=0.35, color=DARK)
    pair[1].set(xlabel="lag", ylabel="autocorrelation")
    pair[1].legend(fontsize="small")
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
    ax.legend(fontsize="small")
    return ax


def scan_figure(found: Scan) -> Figure:
    """A figure of one scan, which needs no display."""
    figure = Figure(layout="constrained")
    scan(found, ax=figure.subplots())
    return figure


def report_figure(found: Report | Reports) -> Figure:
    """A figure with the intervals, the step responses and the residuals of each report."""
    reports = found if isinstance(found, Reports) else [found]
    figure = Figure(figsize=(13, 4.6 * len(reports)), layout="constrained")
    panels = figure.subfigures(len(reports), 3, squeeze=False)
    for report, (left, middle, right) in zip(reports, panels):
        intervals(report, ax=left.subplots())
        residuals(report, axes=right.subplots(2))
        if (dynamics := report.model.dynamics) is None:
            continue
        samples = max(dynamics.delay) + max(dynamics.nb) + (30 if dynamics.na else 5)
        for which, ax in enumerate(np.ravel(middle.subplots(len(dynamics.inputs)))):
            step(report.region, report.model, samples, ax=ax, input=which)
            if not report.trusted:
                ax.get_legend().set_title("not to be trusted")
    return figure
