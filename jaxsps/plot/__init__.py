"""Pictures. Each function takes and returns matplotlib axes, and reads in greyscale."""

from jaxsps.plot.curves import band, bode, step
from jaxsps.plot.findings import (
    intervals,
    poles,
    report_figure,
    residuals,
    scan,
    scan_figure,
    simulation,
)
from jaxsps.plot.maps import corner, outlines, rank_map, region, share_map
from jaxsps.plot.page import report_page
from jaxsps.plot.solid import region_3d

__all__ = [
    "band",
    "bode",
    "corner",
    "intervals",
    "outlines",
    "poles",
    "rank_map",
    "region",
    "region_3d",
    "report_figure",
    "report_page",
    "residuals",
    "scan",
    "scan_figure",
    "share_map",
    "simulation",
    "step",
]
