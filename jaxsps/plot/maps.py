"""Regions in the plane of two parameters."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch

import jaxsps
from jaxsps._backend.checks import probability
from jaxsps._backend.errors import InputError
from jaxsps.perturbations import rejected_ranks
from jaxsps.plot.plane import (
    Grid,
    draw_conic,
    draw_outline,
    given_grid,
    in_plane,
    label,
    mapped,
    mark,
    outline,
    say_unseen,
    window_around,
)
from jaxsps.plot.style import (
    ACCENT,
    DARK,
    FILL,
    MUTED,
    axes_or_new,
    legend_below,
    literal,
    percent,
    remark,
)
from jaxsps.sets.ellipsoid import Ellipsoid
from jaxsps.sets.quadric.answers import is_quadric
from jaxsps.sets.region import Region, coordinate_numbers, rank_test_of

Limits = Sequence[Sequence[float]]

_MOST_BLOCKS = 20
_MOST_CORNERS = 12
_EDGE, _THIN = ("-", DARK, 0.9), ("--", MUTED, 0.7)
_LINES = [
    ("-", DARK, 1.8),
    ("--", ACCENT, 1.6),
    (":", "black", 1.8),
    ("-.", MUTED, 1.6),
    ("-", "#2a7f62", 0.9),
]


def _key(ax: Axes, line: Sequence[Any], text: str) -> None:
    ax.plot([], [], linestyle=line[0], color=line[1], linewidth=line[2], label=text)


def _grid(
    region: Region, grid: Any, limits: Any, within: Any, resolution: Any, *points: Any
) -> Grid:
    if grid is not None:
        return given_grid(grid)
    window = window_around(region, within, *points) if limits is None else limits
    return mapped(region, window, resolution)


def region(
    region: Region,
    *,
    ax: Axes | None = None,
    coordinates: Sequence[int | str] | None = None,
    truth: Any = None,
    limits: Limits | None = None,
    blocks: bool | None = None,
    within: Any = None,
    resolution: int | None = None,
    grid: Any = None,
) -> Axes:
    """A region of two parameters with its estimate and, if it is quadric, its ellipsoids.

    Args:
        coordinates: two parameters of a larger quadric region, whose shadow is drawn.
        truth: a point of the plane to mark.
        limits: (low, high) for each axis; by default around every piece that is found.
        blocks: draw the ellipsoids Eᵢ; by default if there are at most 20.
        within: the box to search and show, as for `survey`.
        resolution: the grid's points on each axis; by default 512, or 128 where ranks are slow.
            The outline is 32 times finer than that.
        grid: your own (axes, ranks), as given to and by `rank_grid`.
    """
    region, ax = in_plane(region, coordinates), axes_or_new(ax)
    outer = jaxsps.outer_ellipsoid(region) if is_quadric(region) else None
    corners = () if outer is None else outer.bounding_box()
    found = _grid(region, grid, limits, within, resolution, truth, *corners)
    window = found.window if limits is None else limits
    if not draw_outline(ax, outline(region, found), FILL, _EDGE):
        say_unseen(ax, region)
    if outer is not None:
        if region.m <= _MOST_BLOCKS + 1 if blocks is None else blocks:
            for block in jaxsps.ellipsoids(region):
                draw_conic(ax, block, window, _THIN)
            _key(ax, _THIN, "ellipsoids $E_i$")
        if 0 <= outer.level < np.inf:
            draw_conic(ax, outer, window, line := ("-", ACCENT, 1.8))
            _key(ax, line, "outer ellipsoid")
    mark(ax, region.estimate, truth)
    label(ax, region.names, window)
    name = f"{region.method}, {percent(region.confidence)}"
    legend_below(ax, Patch(facecolor=FILL, edgecolor=DARK, label=name))
    return ax


def _default_label(one: Region | Ellipsoid) -> str:
    if isinstance(one, Region):
        return f"{one.method}, {percent(one.confidence)}"
    return "outer ellipsoid" if isinstance(one, jaxsps.OuterEllipsoid) else "ellipsoid"


def outlines(
    regions: Sequence[Region | Ellipsoid],
    *,
    ax: Axes | None = None,
    labels: Sequence[str] | None = None,
    truth: Any = None,
    limits: Limits | None = None,
    within: Any = None,
    resolution: int | None = None,
) -> Axes:
    """Regions and ellipsoids of the same two parameters, each in its own line style.

    Args:
        labels: one for each; by default a region's method and level.

    The other arguments are those of `region`.
    """
    planes = [in_plane(one, None) for one in regions if not isinstance(one, Ellipsoid)]
    ellipses = [one for one in regions if isinstance(one, Ellipsoid)]
    names = list(map(_default_label, regions)) if labels is None else labels
    if (
        not planes
        or len(names) != len(regions)
        or any(np.shape(x.center) != (2,) for x in ellipses)
    ):
        raise InputError(
            "outlines needs at least one region, a label for each shape if any has one, and single "
            "ellipsoids of two parameters: use Ellipsoid.project for a larger one."
        )
    ax, corners = axes_or_new(ax), [end for one in ellipses for end in one.bounding_box()]
    if limits is None:
        each = np.array([window_around(one, within, truth, *corners) for one in planes])
        limits = np.stack([each[..., 0].min(axis=0), each[..., 1].max(axis=0)], axis=1).tolist()
    for one, name, line in zip(regions, names, itertools.cycle(_LINES)):
        if isinstance(one, Ellipsoid):
            seen = draw_conic(ax, one, limits, line)
        else:
            seen = draw_outline(ax, outline(one, mapped(one, limits, resolution)), None, line)
        _key(ax, line, literal(name) + " (no point in view)" * (not seen))
    mark(ax, planes[0].estimate, truth)
    label(ax, planes[0].names, limits)
    legend_below(ax)
    return ax


def _image(ax: Axes, axes: Sequence[Any], values: np.ndarray, name: str, **style: Any) -> Any:
    image = ax.pcolormesh(*axes, values.T, shading="nearest", rasterized=True, **style)
    return ax.figure.colorbar(image, ax=ax, label=name)


def rank_map(
    region: Region,
    *,
    ax: Axes | None = None,
    coordinates: Sequence[int | str] | None = None,
    truth: Any = None,
    limits: Limits | None = None,
    levels: Sequence[float] | None = None,
    within: Any = None,
    resolution: int | None = None,
    grid: Any = None,
) -> Axes:
    """The rank of each candidate, which shows the regions of all levels.

    Args:
        levels: the confidences whose regions are outlined; by default the region's own.

    The other arguments are those of `region`.
    """
    region, ax = in_plane(region, coordinates), axes_or_new(ax)
    if levels is not None and region.ranks[0] > 1:
        raise InputError("A region with two tails has no nested levels: leave levels out.")
    levels = (
        None if levels is None else [probability("Each of levels", x) for x in np.ravel(levels)]
    )
    found = _grid(region, grid, limits, within, resolution, truth)
    bar = _image(ax, *found, "rank", cmap="Blues_r", vmin=1 - region.m / 2, vmax=region.m)
    bar.ax.set_ylim(1, region.m)
    seen = False
    for level, style in zip(
        sorted(levels or [region.confidence], reverse=True), itertools.cycle(["-", "--", ":", "-."])
    ):
        most = region.m - rejected_ranks(level, region.m)[1] if levels else None
        seen |= draw_outline(ax, outline(region, found, most), None, line := (style, "black", 1.1))
        _key(ax, line, f"{percent(level)} region")
    if not seen:
        say_unseen(ax, region)
    mark(ax, region.estimate, truth)
    label(ax, region.names, found.window if limits is None else limits)
    legend_below(ax)
    return ax


def share_map(
    share: Any, axes: Sequence[Any], names: Sequence[str], *, ax: Axes | None = None
) -> Axes:
    """The result of `inclusion_share` on two `axes`, with the parameters' `names`."""
    ax = axes_or_new(ax)
    _image(ax, axes, np.asarray(share), "share of sign realisations", cmap="Blues", vmin=0, vmax=1)
    label(ax, names, [(axis[0], axis[-1]) for axis in axes])
    return ax


def corner(
    region: Region,
    *,
    axes: Any = None,
    coordinates: Sequence[int | str] | None = None,
    truth: Any = None,
    within: Any = None,
    resolution: int | None = None,
) -> np.ndarray:
    """Each pair of parameters: its shadow for a quadric region, or samples for a general one.

    Args:
        axes: shape (k − 1, k − 1) for k parameters; those above the diagonal are hidden.
        coordinates: the parameters to show; by default all, up to 12.
        truth: a θ to mark.

    The other arguments are those of `region`.
    """
    every = range(rank_test_of(region).d)
    chosen = coordinate_numbers(region, every if coordinates is None else coordinates)
    if not 2 <= len(chosen) <= _MOST_CORNERS:
        raise InputError(f"A corner plot shows 2 to {_MOST_CORNERS} parameters: pass coordinates.")
    size = len(chosen) - 1
    grid = axes_or_new(axes, (size, size), figsize=(1.2 + 2.1 * size,) * 2)
    window, estimate = window_around(region, within, truth), np.asarray(region.estimate)
    members = None
    if not is_quadric(region):
        members = np.asarray(jaxsps.sample(region, 1000, key=0, within=within))
    for (row, column), ax in np.ndenumerate(grid):
        pair = [chosen[column], chosen[row + 1]]
        if column > row:
            ax.set_axis_off()
            continue
        if members is not None:
            ax.plot(*members[:, pair].T, ".", color=MUTED, markersize=2)
        else:
            shadow = jaxsps.project(region, pair)
            path = outline(shadow, mapped(shadow, window[pair], resolution))
            if not draw_outline(ax, path, FILL, _EDGE):
                remark(ax, "no point in view")
        mark(ax, estimate[pair], None if truth is None else np.asarray(truth)[pair])
        label(ax, [region.names[j] for j in pair], window[pair])
        ax.locator_params(nbins=4)
        ax.label_outer()
    shown = "shadows" if members is None else "samples"
    grid[0, 0].set_title(f"{region.method} at {percent(region.confidence)}: {shown}", loc="left")
    return grid
