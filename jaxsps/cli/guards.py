"""Errors as one line and an exit status, and files that are safe to write."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import typer

from jaxsps._backend.errors import InputError
from jaxsps.report.text import printable


@contextlib.contextmanager
def user_errors() -> Iterator[None]:
    try:
        yield
    except (InputError, OSError) as error:
        typer.echo(f"jaxsps: {printable(str(error))}", err=True)
        raise typer.Exit(2) from None


def check_target(
    option: str, path: Path | None, suffixes: tuple[str, ...], source: Path | None
) -> None:
    if path and source and path.exists() and source.exists() and path.samefile(source):
        raise InputError(f"{option} would overwrite the record {source}: choose another name.")
    if path and (path.suffix.lower() not in suffixes or not path.parent.is_dir() or path.is_dir()):
        raise InputError(
            f"{option} needs a {', '.join(suffixes)} file in an existing folder, not {path}."
        )
