"""What the maps share: the window, a region's outline, ellipses and marks."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import contourpy
import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import PathPatch
from matplotlib.path import Path

import jaxsps
from jaxsps._backend.checks import whole_number
from jaxsps._backend.errors import InputError
from jaxsps.plot.style import literal, remark
from jaxsps.queries.search import needs_search, read_box
from jaxsps.queries.tiles import read_axes
from jaxsps.sets.quadric.answers import is_quadric
from jaxsps.sets.region import Region, rank_test_of

_BISECTIONS = 5
_FARTHEST = 1000  # In standard errors: an end beyond this, with no limit there, is taken for none.


class Grid(NamedTuple):
    """Two axes, and the rank at each of their points."""

    axes: Sequence[np.ndarray]
    ranks: np.ndarray

    @property
    def window(self) -> np.ndarray:
        """(low, high) for each axis."""
        return np.array([axis[[0, -1]] for axis in self.axes])


def in_plane(region: Region, coordinates: Any, size: int = 2) -> Region:
    """The region, or its shadow on some coordinates, which must have this many parameters."""
    if coordinates is not None:
        region = jaxsps.project(region, coordinates)
    if rank_test_of(region).d != size:
        raise InputError(
            f"This picture needs {['two', 'three'][size - 2]} parameters, and the region has "
            f"{len(region.names)}: pass coordinates for a shadow, or use plot.corner or "
            "plot.intervals."
        )
    return region


def window_around(region: Region, within: Any, *more: Any) -> np.ndarray:
    """(low, high) for each parameter: the box, or around every piece and these points."""
    box, estimate = read_box(region, within), np.asarray(region.estimate)
    if box is not None and np.isfinite(np.array(box)).all():
        return np.transpose(box)
    errors = np.linalg.norm(np.asarray(region.test.unwhiten), axis=1)
    if needs_search(region, within):
        seen = jaxsps.survey(region, within=within)
        ends, sides = np.array([seen.least, seen.greatest]), np.array([seen.lower, seen.upper])
        usable = np.abs(ends - estimate) < np.where(np.isinf(sides), _FARTHEST * errors, np.inf)
    else:
        usable = np.isfinite(ends := np.array(jaxsps.intervals(region)))
        sides = np.array([[-np.inf], [np.inf]])
    points = [*np.where(usable, ends, estimate + [[-6], [6]] * errors)]
    # A far estimate, as of least squares beside a robust region, would shrink that to a dot.
    points += [estimate] * bool(np.all(np.abs(estimate - points[0]) < 5 * np.ptp(points, axis=0)))
    for point in (point for point in more if point is not None):
        if np.shape(point) != estimate.shape:
            raise InputError(f"truth must hold one value for each of {region.names}.")
        points.append(np.where(np.isfinite(point), point, estimate))
    low, high = np.min(points, axis=0), np.max(points, axis=0)
    return np.clip([low - 0.15 * (high - low), high + 0.15 * (high - low)], *sides).T


def mapped(region: Region, window: Any, resolution: int | None) -> Grid:
    """The region's ranks on a square grid. By default it is as fine as is quick."""
    quick = 512 if rank_test_of(region).line_axes().any() else 128
    points = quick if resolution is None else whole_number("resolution", resolution, 2)
    axes = [np.linspace(low, high, points) for low, high in window]
    return Grid(axes, np.asarray(jaxsps.rank_grid(region, axes)))


def given_grid(grid: Any) -> Grid:
    """The user's own (axes, ranks)."""
    if not hasattr(grid, "__len__") or len(grid) != 2:
        raise InputError("grid must be (axes, ranks): the argument and the result of rank_grid.")
    axes, ranks = list(map(np.asarray, read_axes(grid[0], 2))), np.asarray(grid[1])
    if ranks.shape != tuple(map(len, axes)):
        raise InputError(
            f"grid has ranks of shape {ranks.shape} on axes of {tuple(map(len, axes))} points: "
            "pass the ranks as rank_grid gave them."
        )
    return Grid(axes, ranks)


def outline(region: Region, grid: Grid, most: int | None = None) -> Path | None:
    """The boundary of the ranks up to `most`. Each vertex is bisected on its edge of the grid."""
    least, most = region.ranks[0], region.ranks[1] if most is None else most
    inside = np.pad((grid.ranks >= least) & (grid.ranks <= most), 1)
    loops: Any = contourpy.contour_generator(z=1.0 * inside.T, line_type="Separate").lines(0.5)
    if not loops:
        return None
    places = np.concatenate(loops)
    low, high = np.floor(places).astype(int), np.ceil(places).astype(int)
    starts_inside = inside[tuple(low.T)][:, None]
    # The rim that closes the outlines lies just beyond the axes, where it is not drawn.
    axes = [np.pad(axis, 1, "reflect", reflect_type="odd") for axis in grid.axes]
    near, far = (
        np.column_stack([axis[at] for axis, at in zip(axes, ends.T)])
        for ends in (np.where(starts_inside, low, high), np.where(starts_inside, high, low))
    )
    for _ in range(_BISECTIONS):
        ranks = np.asarray(jaxsps.rank(region, middle := (near + far) / 2))[:, None]
        holds = (ranks >= least) & (ranks <= most)
        near, far = np.where(holds, middle, near), np.where(holds, far, middle)
    parts = np.split((near + far) / 2, np.cumsum([len(loop) for loop in loops])[:-1])
    return Path.make_compound_path(*(Path(part, closed=True) for part in parts))


def draw_outline(ax: Axes, path: Path | None, fill: Any, line: Sequence[Any]) -> bool:
    """Draw an outline in a (style, colour, width), and say whether there was one."""
    if path is not None:
        style = dict(zip(("linestyle", "edgecolor", "linewidth"), line))
        ax.add_patch(PathPatch(path, facecolor=fill or "none", joinstyle="round", **style))
    return path is not None


def say_unseen(ax: Axes, region: Region) -> None:
    """Explain an empty picture. Only a certificate makes a region empty."""
    empty = is_quadric(region) and np.any(np.greater(*np.array(jaxsps.intervals(region))))
    remark(ax, "the region is empty" if empty else "no point of the region was found in view")


def draw_conic(ax: Axes, one: jaxsps.Ellipsoid, window: Any, line: Sequence[Any]) -> bool:
    """By contour, which also suits cylinders and hyperbolas. It says whether any is in view."""
    axes = [np.linspace(low, high, 300) for low, high in window]
    offsets = np.stack(np.meshgrid(*axes), axis=-1) - np.asarray(one.center)
    values = np.sum(offsets @ np.asarray(one.matrix) * offsets, axis=-1)
    if values.min() < one.level < values.max():
        style = dict(zip(("linestyles", "colors", "linewidths"), line))
        ax.contour(*axes, values, [float(one.level)], **style)
    return bool(values.min() < one.level)


def mark(ax: Axes, estimate: Any, truth: Any) -> None:
    """The estimate, and any true value."""
    ax.plot(*estimate, "x", color="black", markersize=8, markeredgewidth=1.6, label="estimate")
    if truth is not None:
        ax.plot(
            *truth, "*", color="white", markeredgecolor="black", markersize=13, label="true value"
        )


def label(ax: Axes, names: Sequence[str], window: Any) -> None:
    """The names and the limits of the axes."""
    ax.set(xlabel=literal(names[0]), ylabel=literal(names[1]), xlim=window[0], ylim=window[1])
