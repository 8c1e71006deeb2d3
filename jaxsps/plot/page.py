"""A report as one self-contained web page. Users' names stay text."""

import base64
import functools
import html
import io
from collections.abc import Callable, Iterator
from typing import Any

from matplotlib.figure import Figure

from jaxsps.models.process_system import ProcessDynamics
from jaxsps.plot.curves import bode, step
from jaxsps.plot.findings import poles, residuals, simulation
from jaxsps.report.findings import Verdict
from jaxsps.report.joint import gain_names
from jaxsps.report.report import Report, Reports
from jaxsps.report.text import printable, tag

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1b1f24; max-width: 62rem; margin: 2rem auto;
  padding: 0 1rem }
h1 { font-size: 1.6rem; margin-bottom: 0 } h2 { font-size: 1.15rem; margin: 1.8rem 0 .4rem }
h1, h2, p, td, pre { overflow-wrap: anywhere } img { width: 100% }
pre { background: #f3f5f8; padding: .8rem 1rem; white-space: pre-wrap }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .15rem .8rem; text-align: right; border-bottom: 1px solid #dde2e8 }
th:first-child, td:first-child { text-align: left; padding-left: 0 }
.verdict { padding: .6rem 1rem; border-left: 5px solid #2d6a3e; background: #eef6f0 }
.against { border-color: #a61c1c; background: #fbefef }
"""
_PLAIN = {
    Verdict.NOT_REJECTED: "The model is consistent with the record.",
    Verdict.UNDERMODELLED: "The model does not explain the record. Do not rely on its intervals.",
    Verdict.INCONCLUSIVE: "The record cannot confirm this model. Do not rely on its intervals.",
    Verdict.EXACT_FIT: "The model reproduces the record.",
    Verdict.NOT_TESTED: "The model has not been tested.",
}


def _picture(description: str, height: float, draw: Callable[[Figure], Any]) -> str:
    figure, stream = Figure(figsize=(11, height), layout="constrained"), io.BytesIO()
    draw(figure)
    figure.savefig(stream, format="png", dpi=130)
    data = base64.b64encode(stream.getvalue()).decode()
    return f'<img alt="{html.escape(printable(description))}" src="data:image/png;base64,{data}">'


def _responses(report: Report, which: int, figure: Figure) -> None:
    form: Any = report.model.dynamics
    fixed = isinstance(form, ProcessDynamics) and form.paths[which].fixed
    with_poles = bool(form.na or any(form.nf[which : which + 1])) and not fixed
    grid = figure.add_gridspec(2, 2 + with_poles)
    step(report, ax=figure.add_subplot(grid[:, 0]), input=which).set_title("")
    magnitude = figure.add_subplot(grid[0, 1])
    bode(report, axes=[magnitude, figure.add_subplot(grid[1, 1], sharex=magnitude)], input=which)
    magnitude.set_title("")
    magnitude.legend().remove()
    if with_poles:
        poles(report, ax=figure.add_subplot(grid[:, 2]), input=which)


def _section(report: Report) -> Iterator[str]:
    sheet, dynamics = report.sheet(), report.model.dynamics
    output = dynamics.output if dynamics else "y"
    yield tag("h1", f"A model of {output}") + tag("p", sheet.title)
    words = f"{tag('b', _PLAIN[report.verdict])} {tag('span', report.reason)}"
    yield f'<p class="verdict{" against" * (not report.trusted)}">{words}</p>'
    yield (
        tag("h2", "The model")
        + "<pre>"
        + "\n".join(map(html.escape, map(printable, report.equation.split("\n"))))
        + "</pre>"
    )
    yield _picture(
        "The simulated output over the measured one",
        3.4,
        lambda x: simulation(report, ax=x.subplots()),
    )
    remarks = [one for one in sheet.remarks if one[0] not in ("Verdict", "Model")]
    yield sheet._replace(title="Estimates and their intervals", remarks=remarks).html()
    for which, name in enumerate(gain_names(report.model)):
        yield tag("h2", f"From {name} to {output}")
        yield _picture(
            f"The responses to {name}", 3.8, functools.partial(_responses, report, which)
        )
    yield tag("h2", "Residuals")
    yield _picture(
        "The residuals",
        2.6,
        lambda x: residuals(report, axes=x.subplots(1, 2, width_ratios=[2, 1])),
    )


def report_page(found: Report | Reports) -> str:
    """The HTML of a page with each report's equation, table, verdict and pictures."""
    reports = found if isinstance(found, Reports) else [found]
    body = "\n".join(part for report in reports for part in _section(report))
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>jaxsps report</title><style>{_STYLE}</style></head>\n<body>{body}</body></html>\n"
    )
