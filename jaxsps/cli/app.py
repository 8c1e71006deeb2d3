"""The `jaxsps` command."""

import io
import json
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

import jaxsps
from jaxsps._backend.errors import InputError
from jaxsps._backend.progress import working
from jaxsps.cli import demo as paper
from jaxsps.cli.cache import use_compilation_cache
from jaxsps.cli.design import design
from jaxsps.cli.families import FAMILIES, builder
from jaxsps.cli.guards import check_target, user_errors
from jaxsps.cli.options import (
    AtRest,
    Confidence,
    Decimal,
    Delays,
    Extra,
    Gaps,
    Inputs,
    Json,
    Missing,
    NoiseRule,
    Offset,
    Outputs,
    Page,
    Plot,
    RecordFile,
    Redraw,
    Reference,
    SampleTime,
    Seed,
    SheetName,
    Time,
)
from jaxsps.data.files import read_table
from jaxsps.data.reading import Reader
from jaxsps.report.findings import Code

_PICTURES = (".png", ".pdf", ".svg", ".jpg", ".jpeg")

app = typer.Typer(
    help="Finite-sample confidence regions for identified systems.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _check_picture(path: Path | None, source: Path | None = None, page: Path | None = None) -> None:
    check_target("--plot", path, _PICTURES, source)
    check_target("--html", page, (".html", ".htm"), source)


def _show(result: Any, as_json: bool, plot: Path | None, page: Path | None) -> None:
    typer.echo(json.dumps(result.to_dict()) if as_json else repr(result))
    with working("drawing"):
        if plot is not None:
            jaxsps.plot.report_figure(result).savefig(plot, dpi=130)
        if page is not None:
            page.write_text(jaxsps.plot.report_page(result), encoding="utf-8")


def _signals(
    file: Path,
    wanted: dict[str, list[str]],
    drop_gaps: bool,
    decimal: str | None,
    sheet: str | None,
    missing: list[str] | None,
    time: str | None,
    dt: float | None,
) -> dict[str, Any]:
    """The arguments that give a model the chosen columns of a file."""
    reader = Reader(read_table(file, sheet).headed_by(wanted["u"][0]), decimal, missing or ())
    record = reader.record(wanted, drop_gaps or bool(missing), time, dt)
    return {**record.signals, "gaps": "drop" if record.drop else "error"}


def _each(option: str, values: list[int] | None, inputs: list[str]) -> Any:
    if values and len(values) not in (1, len(inputs)):
        raise InputError(f"Give {option} once, or once for each of the {len(inputs)} input(s).")
    return 1 if not values else values[0] if len(values) == 1 else values


@app.command()
def identify(
    file: RecordFile,
    inputs: Inputs,
    outputs: Outputs,
    reference: Reference = None,
    confidence: Confidence = 0.95,
    seed: Seed = 0,
    redraw: Redraw = None,
    at_rest: AtRest = False,
    time: Time = None,
    dt: SampleTime = None,
    missing: Missing = None,
    drop_gaps: Gaps = False,
    decimal: Decimal = None,
    sheet: SheetName = None,
    as_json: Json = False,
    plot: Plot = None,
    page: Page = None,
) -> None:
    """Choose a model: gains, time constants and dead times, with intervals."""
    with user_errors():
        _check_picture(plot, file, page)
        with working("reading"):
            wanted = {"u": inputs, "y": outputs, "reference": reference or []}
            data = _signals(file, wanted, drop_gaps, decimal, sheet, missing, time, dt)
        _show(
            jaxsps.identify(
                **data, key=seed, confidence=confidence, at_rest=at_rest, redraw=redraw
            ),
            as_json,
            plot,
            page,
        )


@app.command()
def fit(
    file: RecordFile,
    inputs: Inputs,
    outputs: Outputs,
    model: Annotated[
        str | None,
        typer.Option(
            metavar="FAMILY",
            help=f"{', '.join(FAMILIES)}. By default what the other options imply.",
        ),
    ] = None,
    order: Annotated[
        list[int] | None,
        typer.Option(
            min=1, metavar="N", help="How many input terms (nb). Once, or for each input."
        ),
    ] = None,
    na: Annotated[int, typer.Option(min=0, help="Past outputs, for an ARX model.")] = 0,
    nc: Annotated[int, typer.Option(min=0, help="The order of C, for a polynomial model.")] = 0,
    nd: Annotated[int, typer.Option(min=0, help="Likewise of D.")] = 0,
    nf: Annotated[int, typer.Option(min=0, help="Likewise of each F.")] = 0,
    pole: Annotated[
        str | None, typer.Option(help="The basis pole: 0.9 for laguerre, or 0.6+0.5j for kautz.")
    ] = None,
    poles: Annotated[
        int | None, typer.Option(min=0, max=2, help="The lags of a process model.")
    ] = None,
    zero: Annotated[bool, typer.Option("--zero", help="Give a process model a zero.")] = False,
    integrating: Annotated[
        bool, typer.Option("--integrating", help="Give it an integrator.")
    ] = False,
    delay: Delays = None,
    extra: Extra = 1,
    reference: Reference = None,
    confidence: Confidence = 0.95,
    seed: Seed = 0,
    noise: NoiseRule = "auto",
    redraw: Redraw = None,
    offset: Offset = True,
    at_rest: AtRest = False,
    time: Time = None,
    dt: SampleTime = None,
    missing: Missing = None,
    drop_gaps: Gaps = False,
    decimal: Decimal = None,
    sheet: SheetName = None,
    as_json: Json = False,
    plot: Plot = None,
    page: Page = None,
) -> None:
    """Fit a model of your choice: intervals, and a verdict on it."""
    with user_errors():
        _check_picture(plot, file, page)
        given = {
            "order": order and _each("--order", order, inputs),
            "delay": _each("--delay", delay, inputs) if delay else None,
            "extra": None if extra == 1 else extra,
            "no-offset": not offset or None,
            "reference": reference or None,
            **{
                "pole": pole,
                "poles": poles,
                "zero": zero or None,
                "integrating": integrating or None,
            },
            **{
                name: value or None
                for name, value in {"na": na, "nc": nc, "nd": nd, "nf": nf}.items()
            },
        }
        build = builder(model, {name: value for name, value in given.items() if value is not None})
        with working("reading") as step:
            wanted = {"u": inputs, "y": outputs, "reference": reference or []}
            data = _signals(file, wanted, drop_gaps, decimal, sheet, missing, time, dt)
            step("testing")
            result = jaxsps.analyze(
                build(**data, at_rest=at_rest),
                key=seed,
                confidence=confidence,
                noise=noise,
                redraw=redraw,
            )
        _show(result, as_json, plot, page)


@app.command("order")
def choose_order(
    file: RecordFile,
    inputs: Inputs,
    outputs: Outputs,
    max_order: Annotated[int, typer.Option(min=1, help="The longest model to test.")] = 20,
    model: Annotated[
        str, typer.Option(metavar="fir|laguerre|arx", help="The model family.")
    ] = "fir",
    pole: Annotated[float | None, typer.Option(help="The pole of a Laguerre model.")] = None,
    delay: Delays = None,
    find_delay: Annotated[
        bool, typer.Option("--find-delay", help="Test the delays first, and use the one found.")
    ] = False,
    max_delay: Annotated[int, typer.Option(min=1, help="The longest delay to test.")] = 10,
    extra: Extra = 1,
    reference: Reference = None,
    confidence: Confidence = 0.95,
    seed: Seed = 0,
    noise: NoiseRule = "auto",
    redraw: Redraw = None,
    offset: Offset = True,
    at_rest: AtRest = False,
    time: Time = None,
    dt: SampleTime = None,
    missing: Missing = None,
    drop_gaps: Gaps = False,
    decimal: Decimal = None,
    sheet: SheetName = None,
    as_json: Json = False,
    plot: Plot = None,
) -> None:
    """Test each order, and print its p-value."""
    with user_errors():
        _check_picture(plot, file)
        if len(outputs) > 1 or (find_delay and delay):
            raise InputError("Give one --output, and either --delay or --find-delay.")
        with working("reading") as step:
            wanted = {"u": inputs, "y": outputs, "reference": reference or []}
            data = _signals(file, wanted, drop_gaps, decimal, sheet, missing, time, dt)
            step("testing")
            options: dict[str, Any] = dict(
                key=seed,
                model=model,
                pole=pole,
                offset=offset and "each",
                at_rest=at_rest,
                confidence=confidence,
                noise=noise,
                redraw=redraw,
                **data,
            )
            delays = jaxsps.select_delay(max_delay=max_delay, **options) if find_delay else None
            first: Any = _each("--delay", delay, inputs) if delays is None else delays.delay
            orders = jaxsps.select_order(max_order=max_order, delay=first, extra=extra, **options)
            codes = [getattr(note, "code", None) for note in orders.notes]
            if delays and first and not orders.trusted and Code.EARLIER_LAGS in codes:
                # The verdict sees a smaller first term than the scan of delays does.
                first -= 1
                orders = jaxsps.select_order(
                    max_order=max_order, delay=first, extra=extra, **options
                )
        if as_json:
            found = {"delay": first, **({"delay_scan": delays.to_dict()} if delays else {})}
            typer.echo(json.dumps({**orders.to_dict(), **found}))
        else:
            typer.echo("\n\n".join(repr(scan) for scan in (delays, orders) if scan))
        if plot is not None:
            jaxsps.plot.scan_figure(orders).savefig(plot, dpi=130)


app.command()(design)


@app.command()
def demo(
    plot: Plot = Path("jaxsps-demo.png"),
    seed: Seed = 0,
    trials: Annotated[int, typer.Option(min=1, help="How many times to repeat it.")] = 10_000,
) -> None:
    """Run the undermodelling paper's experiment, and draw its Figure 1."""
    with user_errors():
        _check_picture(plot)
        with working("simulating"):
            table = paper.counts(seed, trials)
        typer.echo(table)
        with working("drawing"):
            paper.figure(seed).savefig(plot, dpi=130)
        typer.echo(f"\nOne run is drawn in {plot}.")


def _version(asked: bool) -> None:
    if asked:
        typer.echo(jaxsps.__version__)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    """The entry point."""
    use_compilation_cache()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    app(prog_name="jaxsps")
