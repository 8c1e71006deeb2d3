"""A region of three parameters."""

from collections.abc import Sequence
from typing import Any

import contourpy
import numpy as np
from matplotlib import colormaps

import jaxsps
from jaxsps._backend.checks import whole_number
from jaxsps._backend.errors import InputError
from jaxsps.plot.plane import in_plane, window_around
from jaxsps.plot.style import DARK, legend_below, literal, percent
from jaxsps.sets.region import Region

_SECTIONS = 28


def _sections(region: Region, window: np.ndarray, points: int) -> list[list[np.ndarray]]:
    """At each height, the closed outlines of the region, as rows of three coordinates."""
    axes = [np.linspace(a, b, k) for (a, b), k in zip(window, (points, points, _SECTIONS))]
    inside = np.pad(
        region.accepts(np.asarray(jaxsps.rank_grid(region, axes))), ((1, 1), (1, 1), (0, 0))
    )
    x, y = (np.pad(axis, 1, "edge") for axis in axes[:2])
    loops: Any = (
        contourpy.contour_generator(x, y, 1.0 * cut.T).lines(0.5)
        for cut in inside.transpose(2, 0, 1)
    )
    return [
        [np.insert(loop, 2, height, axis=1) for loop in cut] for cut, height in zip(loops, axes[2])
    ]


def region_3d(
    region: Region,
    *,
    ax: Any = None,
    coordinates: Sequence[int | str] | None = None,
    truth: Any = None,
    within: Any = None,
    resolution: int | None = None,
) -> Any:
    """A region of three parameters, as a stack of its sections. It shows separate pieces too.

    Args:
        ax: axes made with `projection="3d"`.
        coordinates: three parameters of a larger quadric region, whose shadow is drawn.
        resolution: the points across each section; by default 256, or 48 where ranks are slow.

    The other arguments are those of `region`.
    """
    from mpl_toolkits.mplot3d.art3d import Poly3DCollection

    region = in_plane(region, coordinates, 3)
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.figure(layout="constrained").add_subplot(projection="3d")
    if ax.name != "3d":
        raise InputError('This picture needs axes made with projection="3d".')
    quick, window = (
        256 if region.test.line_axes().any() else 48,
        window_around(region, within, truth),
    )
    cuts = _sections(
        region, window, quick if resolution is None else whole_number("resolution", resolution, 2)
    )
    # Seen from above, each section hides those below it, and the marks stay in front of all.
    ax.computed_zorder = False
    for shade, loops in zip(colormaps["Blues"](np.linspace(0.6, 0.1, _SECTIONS)), cuts):
        if loops:
            ax.add_collection3d(
                Poly3DCollection(loops, facecolor=shade, edgecolor=DARK, linewidth=0.4, alpha=0.8)
            )
    ax.plot(*np.asarray(region.estimate), "x", color="black", label="estimate")
    if truth is not None:
        ax.plot(
            *truth, "*", color="white", markeredgecolor="black", markersize=12, label="true value"
        )
    for axis, name, ends in zip("xyz", region.names, window):
        ax.set(**{f"{axis}label": literal(name), f"{axis}lim": ends})
    ax.locator_params(nbins=4)
    ax.set_box_aspect(None, zoom=0.9)
    unseen = ": no point was found in view" * (not any(cuts))
    ax.set_title(f"{region.method} at {percent(region.confidence)}{unseen}")
    legend_below(ax)
    return ax
