"""The options that the commands share."""

from pathlib import Path
from typing import Annotated

import typer

RecordFile = Annotated[
    Path, typer.Argument(help="Delimited text, .xlsx, .mat or .npz.", metavar="FILE")
]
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
NoiseRule = Annotated[
    str, typer.Option(metavar="auto|independent", help="Whether to allow for correlated noise.")
]
Redraw = Annotated[
    str | None,
    typer.Option(
        metavar="switches|levels", help="The input was drawn at random: allow for any noise."
    ),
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
Page = Annotated[
    Path | None, typer.Option("--html", metavar="FILE", help="Write one self-contained web page.")
]
