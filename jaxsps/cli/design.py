"""`jaxsps design`: the input of the next experiment."""

import json
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

import jaxsps
from jaxsps._backend.checks import positive_number
from jaxsps._backend.errors import InputError
from jaxsps.cli.guards import check_target, user_errors
from jaxsps.report.design import needed_length

_TICKS_A_TIME_CONSTANT = 5
_ENOUGH_SWITCHES = 30


def _length_from(report: Path, width: float | None, quantity: str | None) -> int:
    if width is None:
        raise InputError("--report needs --width: how wide the single interval should be.")
    try:
        found = json.loads(report.read_bytes())
        return max(needed_length(one, width, quantity) for one in found.get("outputs") or [found])
    except (json.JSONDecodeError, UnicodeError, KeyError, AttributeError, TypeError):
        raise InputError(f"{report} is no report: save one with jaxsps fit --json.") from None


def design(
    file: Annotated[
        Path | None, typer.Argument(metavar="[FILE]", help="The new .csv file for the input.")
    ] = None,
    time_constant: Annotated[
        float | None, typer.Option(metavar="X", help="The plant's, roughly, in the unit of --dt.")
    ] = None,
    levels: Annotated[
        tuple[float, float], typer.Option(metavar="LOW HIGH", help="The input's two values.")
    ] = (-1.0, 1.0),
    length: Annotated[int | None, typer.Option(min=2, metavar="N", help="In samples.")] = None,
    dt: Annotated[float, typer.Option("--dt", metavar="X", help="The sample time.")] = 1.0,
    report: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="An earlier --json report, to take the length from."),
    ] = None,
    width: Annotated[
        float | None, typer.Option(metavar="X", help="The width wanted of its single interval.")
    ] = None,
    quantity: Annotated[
        str | None, typer.Option(metavar="NAME", help="Whose interval; by default the first gain.")
    ] = None,
    seed: Annotated[
        int | None, typer.Option(help="To repeat an input. By default each one is new.")
    ] = None,
) -> None:
    """Write a random input to play into a plant, or find the length that an interval needs."""
    with user_errors():
        if (report is None) == (length is None):
            raise InputError("Give either --length, or --report with --width.")
        samples = length or _length_from(report or Path(), width, quantity)
        if report:
            typer.echo(f"An interval {width:g} wide needs about {samples:,} samples of that input.")
            if file is None:
                return
        if file is None or time_constant is None:
            raise InputError("To write an input, give a new .csv file and --time-constant.")
        check_target("design", file, (".csv",), None)
        if file.exists():
            raise InputError(f"{file} exists, and may be an input in use: choose another name.")
        lag = positive_number("--time-constant", time_constant) / positive_number("--dt", dt)
        clock = max(round(min(lag, samples) / _TICKS_A_TIME_CONSTANT), 1)
        switch = min(clock / lag, 0.5)
        key = int(np.random.default_rng().integers(2**31)) if seed is None else seed
        u = jaxsps.random_input(key, samples, levels=levels, switch=switch, clock=clock)
        table = np.column_stack([dt * np.arange(samples), u])
        np.savetxt(file, table, "%.12g", ",", header="time,input", comments="")
        count = np.count_nonzero(np.diff(u))
        typer.echo(
            f"{file}: {samples:,} samples, with {count:,} switches on a clock of {clock} "
            f"sample{'s' * (clock > 1)} (seed {key}).\n"
            "Play it into the plant, and analyse the record with --redraw switches."
        )
        if count < _ENOUGH_SWITCHES:
            wanted = round(_ENOUGH_SWITCHES * clock / switch)
            typer.echo(
                "So few switches give wide intervals, and under 10 cannot be told from a step "
                f"test: {wanted:,} samples would be better."
            )
