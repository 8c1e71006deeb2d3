"""The `jaxsps` command."""

import contextlib
import io
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

import jaxsps
from jaxsps._backend.errors import InputError
from jaxsps._backend.progress import working
from jaxsps.cli import demo as paper
from jaxsps.cli.cache import use_compilation_cache
from jaxsps.data.files import read_table
from jaxsps.data.reading import Reader
from jaxsps.report.text import printable

_PICTURES = (".png", ".pdf", ".svg", ".jpg", ".jpeg")

app = typer.Typer(
    help="Finite-sample confidence regions for identified systems.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

File = Annotated[Path, typer.Argument(help="Delimited text, .xlsx, .mat or .npz.", metavar="FILE")]
Inputs = Annotated[
    list[str],
    typer.Option("--input", metavar="COL", help="A name, or a number from 1. Repeat for several."),
]
Outputs = Annotated[
    list[str], typer.Option("--output", metavar="COL", help="A name, or a number from 1.")
]
Reference = Annotated[
    list[str] | None, typer.Option(metavar="COL", help="The set point, for closed-loop data.")
]
Delays = Annotated[
    list[int] | None,
    typer.Option(min=0, metavar="N", help="The first lag (1). Once, or for each input."),
]
Extra = Annotated[int, typer.Option(min=0, help="Further lags with which to test the model.")]
Confidence = Annotated[float, typer.Option(help="The level, between 0 and 1.")]
Seed = Annotated[int, typer.Option(help="For the random signs.")]
Noise = Annotated[
    str, typer.Option(metavar="auto|independent", help="Whether to allow for correlated noise.")
]
Offset = Annotated[bool, typer.Option(help="Fit a constant for each experiment.")]
Gaps = Annotated[
    bool, typer.Option("--drop-gaps", help="Leave out the rows that lost samples touch.")
]
AtRest = Annotated[
    bool, typer.Option("--at-rest", help="The signals were zero before the record began.")
]
Time = Annotated[
    str | None,
    typer.Option(metavar="COL", help="The time column. By default one named so, or with dates."),
]
SampleTime = Annotated[
    float | None,
    typer.Option(
        "--dt", metavar="X", help="The sample time. Without --time, rows stay as they are."
    ),
]
Missing = Annotated[
    list[str] | None,
    typer.Option(metavar="VALUE", help="A code or a word for a lost sample. Implies --drop-gaps."),
]
Decimal = Annotated[
    str | None, typer.Option(metavar=".|,", help="The decimal mark, if the file leaves it open.")
]
SheetName = Annotated[str | None, typer.Option(help="The sheet of a workbook.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Plot = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Draw to a .png, .pdf, .svg or .jpg.")
]


@contextlib.contextmanager
def _user_errors() -> Iterator[None]:
    try:
        yield
    except (InputError, OSError) as error:
        typer.echo(f"jaxsps: {printable(str(error))}", err=True)
        raise typer.Exit(2) from None


def _check_picture(path: Path | None, source: Path | None = None) -> None:
    if path and source and path.exists() and source.exists() and path.samefile(source):
        raise InputError(f"--plot would overwrite the record {source}: choose another name.")
    if path is not None and (
        path.suffix.lower() not in _PICTURES or not path.parent.is_dir() or path.is_dir()
    ):
        raise InputError(
            f"--plot needs a {', '.join(_PICTURES)} file in an existing folder, not {path}."
        )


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
def fit(
    file: File,
    inputs: Inputs,
    outputs: Outputs,
    order: Annotated[
        list[int],
        typer.Option(min=1, metavar="N", help="How many input lags (nb). Once, or for each input."),
    ],
    na: Annotated[int, typer.Option(min=0, help="Past outputs, for an ARX model.")] = 0,
    delay: Delays = None,
    extra: Extra = 1,
    reference: Reference = None,
    confidence: Confidence = 0.95,
    seed: Seed = 0,
    noise: Noise = "auto",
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
    """Fit a FIR or ARX model: intervals, and a verdict on its order."""
    with _user_errors():
        _check_picture(plot, file)
        with working("reading") as step:
            wanted = {"u": inputs, "y": outputs, "reference": reference or []}
            data = _signals(file, wanted, drop_gaps, decimal, sheet, missing, time, dt)
            step("testing")
            model = jaxsps.arx(
                **data,
                na=na,
                nb=_each("--order", order, inputs),
                delay=_each("--delay", delay, inputs),
                extra=extra,
                offset=offset and "each",
                at_rest=at_rest,
            )
            result = jaxsps.analyze(model, key=seed, confidence=confidence, noise=noise)
        typer.echo(json.dumps(result.to_dict()) if as_json else repr(result))
        if plot is not None:
            with working("drawing"):
                jaxsps.plot.report_figure(result).savefig(plot, dpi=130)


@app.command("order")
def choose_order(
    file: File,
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
    noise: Noise = "auto",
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
    with _user_errors():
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
                **data,
            )
            delays = jaxsps.select_delay(max_delay=max_delay, **options) if find_delay else None
            first: Any = _each("--delay", delay, inputs) if delays is None else delays.delay
            orders = jaxsps.select_order(max_order=max_order, delay=first, extra=extra, **options)
        if as_json:
            found = {"delay": first, **({"delay_scan": delays.to_dict()} if delays else {})}
            typer.echo(json.dumps({**orders.to_dict(), **found}))
        else:
            typer.echo("\n\n".join(repr(scan) for scan in (delays, orders) if scan))
        if plot is not None:
            jaxsps.plot.scan_figure(orders).savefig(plot, dpi=130)


@app.command()
def demo(
    plot: Plot = Path("jaxsps-demo.png"),
    seed: Seed = 0,
    trials: Annotated[int, typer.Option(min=1, help="How many times to repeat it.")] = 10_000,
) -> None:
    """Run the undermodelling paper's experiment, and draw its Figure 1."""
    with _user_errors():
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
