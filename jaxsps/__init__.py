"""Exact, finite-sample confidence regions for identified systems.

One flow: data → model → region → answers. `analyze` runs all of it with safe defaults.
"""

import importlib
from types import ModuleType

from jaxsps import extend, systems
from jaxsps._backend.errors import InputError
from jaxsps.data.reading import read
from jaxsps.decide.change import Change, detect_change
from jaxsps.decide.margins import Margins, margins
from jaxsps.decide.validate import Validation, validate
from jaxsps.methods.dp import dp
from jaxsps.methods.lscr import lscr
from jaxsps.methods.pair_test import extra_p_value, single_intervals
from jaxsps.methods.rank_test import rank_test
from jaxsps.methods.spcr import spcr
from jaxsps.methods.sps import iv_sps, sps, ud_sps
from jaxsps.models.base import Guarantee, Model
from jaxsps.models.bases import kautz, laguerre
from jaxsps.models.custom import custom
from jaxsps.models.lags import arx, fir
from jaxsps.models.polynomial import polynomial
from jaxsps.models.prefilter import prefilter
from jaxsps.models.process import process
from jaxsps.models.regression import linear
from jaxsps.perturbations import Permutations, Signs
from jaxsps.queries.bands.band import Band
from jaxsps.queries.bands.gain import static_gain
from jaxsps.queries.bands.responses import prediction_band, response_band
from jaxsps.queries.classical import f_ellipsoid
from jaxsps.queries.emptiness import Detection, detect_undermodelling
from jaxsps.queries.export import state_matrices, to_control
from jaxsps.queries.grid import GridSummary, grid_summary, rank_grid
from jaxsps.queries.intervals import attained_intervals, intervals
from jaxsps.queries.outer import OuterEllipsoid, ellipsoids, outer_ellipsoid
from jaxsps.queries.rank import contains, p_value, rank
from jaxsps.queries.sampling import Volume, sample, volume
from jaxsps.queries.search import survey
from jaxsps.queries.shape import boundary, project
from jaxsps.report.analyze import analyze
from jaxsps.report.delay import DelayScan, select_delay
from jaxsps.report.design import random_input
from jaxsps.report.diagnostics import Diagnostics
from jaxsps.report.findings import Code, Finding, Verdict
from jaxsps.report.identify import identify
from jaxsps.report.order import OrderScan, select_order
from jaxsps.report.report import Report, Reports
from jaxsps.sets.base import Intervals
from jaxsps.sets.ellipsoid import Ellipsoid
from jaxsps.sets.region import Region
from jaxsps.sets.searched.survey import Survey
from jaxsps.simulate.monte_carlo import Coverage, coverage, monte_carlo
from jaxsps.simulate.share import inclusion_share

__version__ = "0.1.0"

__all__ = [
    "Band",
    "Change",
    "Code",
    "Coverage",
    "DelayScan",
    "Detection",
    "Diagnostics",
    "Ellipsoid",
    "Finding",
    "GridSummary",
    "Guarantee",
    "InputError",
    "Intervals",
    "Margins",
    "Model",
    "OrderScan",
    "OuterEllipsoid",
    "Permutations",
    "Region",
    "Report",
    "Reports",
    "Signs",
    "Survey",
    "Validation",
    "Verdict",
    "Volume",
    "analyze",
    "arx",
    "attained_intervals",
    "boundary",
    "contains",
    "coverage",
    "custom",
    "detect_change",
    "detect_undermodelling",
    "dp",
    "ellipsoids",
    "extend",
    "extra_p_value",
    "f_ellipsoid",
    "fir",
    "grid_summary",
    "identify",
    "inclusion_share",
    "intervals",
    "iv_sps",
    "kautz",
    "laguerre",
    "linear",
    "lscr",
    "margins",
    "monte_carlo",
    "outer_ellipsoid",
    "p_value",
    "polynomial",
    "prediction_band",
    "prefilter",
    "process",
    "project",
    "random_input",
    "rank",
    "rank_grid",
    "rank_test",
    "read",
    "response_band",
    "sample",
    "select_delay",
    "select_order",
    "single_intervals",
    "spcr",
    "sps",
    "state_matrices",
    "static_gain",
    "survey",
    "systems",
    "to_control",
    "ud_sps",
    "validate",
    "volume",
]


def __getattr__(name: str) -> ModuleType:
    """`jaxsps.plot` imports matplotlib, so it is loaded on first use."""
    if name == "plot":
        return importlib.import_module("jaxsps.plot")
    raise AttributeError(f"module 'jaxsps' has no attribute {name!r}")
