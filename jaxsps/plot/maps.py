"""Regions in the plane of two parameters."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch

import jaxsps
from jaxsps._backend.errors import InputError
from jaxsps.plot.style import ACCENT, DARK, FILL, MUTED, axes_or_new, literal, percent, remark
from jaxsps.sets.quadric.answers import is_quadric
from jaxsps.sets.region import Region, coordinate_numbers, rank_test_of

Limits = Sequence[Sequence[float]]

_MOST_BLOCKS = 20
_MOST_CORNERS = 12
_LINES = [("-", DARK, 1.8), ("--", ACCENT, 1.6), (":", "black", 1.8), ("-.", MUTED, 1.6)]


def _plane(region: Region, coordinates: Any) -> Region:
    if coordinates is not None:
        region = jaxsps.project(region, coordinates)
    if rank_test_of(region).d != 2:
        raise InputError(
            f"This picture needs two parameters, and the region has {len(region.names)}: pass "
            "coordinates=(i, j) for a shadow, or use plot.corner or plot.intervals."
        )
    return region


def _window(region: Region, *more: Any) -> np.ndarray:
    """(low, high) for each parameter: around the region, or 6 standard errors if it has no end."""
    quadric, estimate = is_quadric(region), np.asarray(region.estimate)
    ends = np.array((jaxsps.intervals if quadric else jaxsps.attained_intervals)(region))
    errors = np.linalg.norm(np.asarray(region.test.unwhiten), axis=1)
    usable = np.abs(ends - estimate) < (np.inf if quadric else 100 * errors)
    points = [*np.where(usable, ends, estimate + [[-6], [6]] * errors), estimate]
    for point in (point for point in more if point is not None):
        if np.shape(point) != estimate.shape:
            raise InputError(f"truth must hold one value for each of {region.names}.")
        points.append(np.where(np.isfinite(point), point, estimate))
    low, high = np.min(points, axis=0), np.max(points, axis=0)
    return np.stack([low - 0.15 * (high - low), high + 0.15 * (high - low)], axis=1)


def _ranks(region: Region, limits: Any) -> tuple[list[np.ndarray], np.ndarray]:
    points = 512 if is_quadric(region) else 128
    axes = [np.linspace(low, high, points) for low, high in limits]
    return axes, np.asarray(jaxsps.rank_grid(region, axes)).T


def _draw_set(ax: Axes, region: Region, limits: Any, fill: bool, line: tuple = _LINES[0]) -> bool:
    axes, ranks = _ranks(region, limits)
    inside = region.accepts(ranks).astype(float)
    if fill and inside.any():
        ax.contourf(*axes, inside, [0.5, 1.5], colors=[FILL])
    if 0 < inside.mean() < 1:
        ax.contour(
            *axes,
            inside,
            [0.5],
            linestyles=line[0],
            colors=line[1],
            linewidths=line[2] / (1 + fill),
        )
    return bool(inside.any())


def _say_unseen(ax: Axes, region: Region) -> None:
    empty = is_quadric(region) and np.any(np.greater(*jaxsps.intervals(region)))
    remark(ax, "the region is empty" if empty else "no point of the region is in view")


def _draw_conic(ax: Axes, one: jaxsps.Ellipsoid, limits: Any, **style: Any) -> None:
    """By contour, which also suits cylinders and hyperbolas."""
    axes = [np.linspace(low, high, 200) for low, high in limits]
    offsets = np.stack(np.meshgrid(*axes), axis=-1) - np.asarray(one.center)
    values = np.sum(offsets @ np.asarray(one.matrix) * offsets, axis=-1)
    if values.min() < one.level < values.max():
        ax.contour(*axes, values, [float(one.level)], **style)


def _mark(ax: Axes, estimate: Any, truth: Any) -> None:
    ax.plot(*estimate, "x", color="black", markersize=8, markeredgewidth=1.6, label="estimate")
    if truth is not None:
        ax.plot(
            *truth, "*", color="white", markeredgecolor="black", markersize=13, label="true value"
        )


def _label(ax: Axes, names: Sequence[str], limits: Any) -> None:
    ax.set(xlabel=literal(names[0]), ylabel=literal(names[1]), xlim=limits[0], ylim=limits[1])


def region(
    region: Region,
    *,
    ax: Axes | None = None,
    coordinates: Sequence[int | str] | None = None,
    truth: Any = None,
    limits: Limits | None = None,
    blocks: bool | None = None,
) -> Axes:
    """A region of two parameters with its estimate and, if it is quadric, its ellipsoids.

    Args:
        coordinates: two parameters of a larger quadric region, whose shadow is drawn.
        truth: a point of the plane to mark.
        limits: (low, high) for each axis; by default around the region.
        blocks: draw the ellipsoids Eᵢ; by default if there are at most 20.
    """
    region, ax = _plane(region, coordinates), axes_or_new(ax)
    outer = jaxsps.outer_ellipsoid(region) if is_quadric(region) else None
    corners = () if outer is None else outer.bounding_box()
    window = _window(region, truth, *corners) if limits is None else limits
    if not _draw_set(ax, region, window, fill=True):
        _say_unseen(ax, region)
    if outer is not None:
        if region.m <= _MOST_BLOCKS + 1 if blocks is None else blocks:
            for block in jaxsps.ellipsoids(region):
                _draw_conic(ax, block, window, colors=MUTED, linestyles="--", linewidths=0.7)
            ax.plot([], [], "--", color=MUTED, linewidth=0.7, label="ellipsoids $E_i$")
        if 0 <= outer.level < np.inf:
            _draw_conic(ax, outer, window, colors=ACCENT, linewidths=1.8)
            ax.plot([], [], color=ACCENT, linewidth=1.8, label="outer ellipsoid")
    _mark(ax, region.estimate, truth)
    _label(ax, region.names, window)
    area = Patch(
        facecolor=FILL, edgecolor=DARK, label=f"{region.method}, {percent(region.confidence)}"
    )
    ax.legend(handles=[area, *ax.get_legend_handles_labels()[0]], fontsize="small")
    return ax


def outlines(
    regions: Sequence[Region],
    *,
    ax: Axes | None = None,
    labels: Sequence[str] | None = None,
    truth: Any = None,
    limits: Limits | None = None,
) -> Axes:
    """The outlines of several regions of the same two parameters, each in its own line style."""
    planes, ax = [_plane(one, None) for one in regions], axes_or_new(ax)
    if limits is None:
        windows = np.array([_window(one, truth) for one in planes])
        limits = np.stack(
            [windows[..., 0].min(axis=0), windows[..., 1].max(axis=0)], axis=1
        ).tolist()
    names = [one.method for one in planes] if labels is None else labels
    for one, name, line in zip(planes, names, itertools.cycle(_LINES)):
        seen = _draw_set(ax, one, limits, fill=False, line=line)
        label = literal(name) + " (no point in view)" * (not seen)
        ax.plot([], [], linestyle=line[0], color=line[1], linewidth=line[2], label=label)
    _mark(ax, planes[0].estimate, truth)
    _label(ax, planes[0].names, limits)
    ax.legend(fontsize="small")
    return ax


def _image(ax: Axes, axes: Sequence[Any], values: np.ndarray, label: str, **style: Any) -> None:
    image = ax.pcolormesh(*axes, values, shading="nearest", rasterized=True, **style)
    ax.figure.colorbar(image, ax=ax, label=label)


def rank_map(
    region: Region,
    *,
    ax: Axes | None = None,
    coordinates: Sequence[int | str] | None = None,
    truth: Any = None,
    limits: Limits | None = None,
) -> Axes:
    """The rank of each candidate, which shows the regions of all levels. See `region`."""
    region, ax = _plane(region, coordinates), axes_or_new(ax)
    window = _window(region, truth) if limits is None else limits
    _image(
        ax, *_ranks(region, window), "rank", cmap="Blues_r", vmin=1 - region.m / 5, vmax=region.m
    )
    ax.collections[-1].colorbar.ax.set_ylim(1, region.m)
    if not _draw_set(ax, region, window, fill=False, line=("-", "black", 1.2)):
        _say_unseen(ax, region)
    ax.plot([], [], color="black", linewidth=1.2, label=f"{percent(region.confidence)} region")
    _mark(ax, region.estimate, truth)
    _label(ax, region.names, window)
    ax.legend(fontsize="small")
    return ax


def share_map(
    share: Any, axes: Sequence[Any], names: Sequence[str], *, ax: Axes | None = None
) -> Axes:
    """The result of `inclusion_share` on two `axes`, with the parameters' `names`."""
    ax = axes_or_new(ax)
    _image(
        ax, axes, np.asarray(share).T, "share of sign realisations", cmap="Blues", vmin=0, vmax=1
    )
    _label(ax, names, [(axis[0], axis[-1]) for axis in axes])
    return ax


def corner(
    region: Region,
    *,
    axes: Any = None,
    coordinates: Sequence[int | str] | None = None,
    truth: Any = None,
) -> np.ndarray:
    """Each pair of parameters: its shadow for a quadric region, or samples for a general one.

    Args:
        axes: shape (k − 1, k − 1) for k parameters; those above the diagonal are hidden.
        coordinates: the parameters to show; by default all, up to 12.
        truth: a θ to mark.
    """
    every = range(rank_test_of(region).d)
    chosen = coordinate_numbers(region, every if coordinates is None else coordinates)
    if not 2 <= len(chosen) <= _MOST_CORNERS:
        raise InputError(f"A corner plot shows 2 to {_MOST_CORNERS} parameters: pass coordinates.")
    size = len(chosen) - 1
    grid = axes_or_new(axes, (size, size), figsize=(1.2 + 2.1 * size,) * 2)
    window, estimate = _window(region, truth), np.asarray(region.estimate)
    members = None if is_quadric(region) else np.asarray(jaxsps.sample(region, 1000, key=0))
    for (row, column), ax in np.ndenumerate(grid):
        pair = [chosen[column], chosen[row + 1]]
        if column > row:
            ax.set_axis_off()
            continue
        if members is not None:
            ax.plot(*members[:, pair].T, ".", color=MUTED, markersize=2)
        elif not _draw_set(ax, jaxsps.project(region, pair), window[pair], fill=True):
            remark(ax, "empty")
        _mark(ax, estimate[pair], None if truth is None else np.asarray(truth)[pair])
        _label(ax, [region.names[j] for j in pair], window[pair])
        ax.locator_params(nbins=4)
        ax.label_outer()
    shown = "shadows" if members is None else "samples"
    grid[0, 0].set_title(f"{region.method} at {percent(region.confidence)}: {shown}", loc="left")
    return grid
