"""The model families of `jaxsps fit`, and the options that each takes."""

import functools
from collections.abc import Callable
from typing import Any

import jaxsps
from jaxsps._backend.checks import one_of
from jaxsps._backend.errors import InputError

_SHARED = ("order", "delay", "no-offset")
FAMILIES = {
    "fir": (*_SHARED, "extra", "reference"),
    "arx": (*_SHARED, "extra", "reference", "na"),
    "laguerre": (*_SHARED, "extra", "pole"),
    "kautz": (*_SHARED, "extra", "pole"),
    "polynomial": (*_SHARED, "na", "nc", "nd", "nf"),
    "process": ("poles", "zero", "integrating", "reference"),
}


def _pole(text: str) -> float | complex:
    try:
        pole = complex(text.replace(" ", "").replace("i", "j"))
    except ValueError:
        raise InputError(
            f"--pole must be a number such as 0.9 or 0.6+0.5j, not {text!r}."
        ) from None
    return pole if pole.imag else pole.real


def builder(family: str | None, given: dict[str, Any]) -> Callable[..., Any]:
    """The function from signals to a model, for a family and the options that were given."""
    options = {
        name: value for name, value in given.items() if name not in ("no-offset", "reference")
    }
    if "pole" in options:
        options["pole"] = _pole(options["pole"])
    fitting = [name for name, known in FAMILIES.items() if set(given) <= set(known)]
    implied = "kautz" if isinstance(options.get("pole"), complex) else next(iter(fitting), "arx")
    one_of("--model", family := family or implied, FAMILIES)
    if unknown := [name for name in given if name not in FAMILIES[family]]:
        raise InputError(
            f"--{unknown[0]} is no option of a {family} model: leave it out, or change --model."
        )
    if family == "process":
        return functools.partial(jaxsps.process, **options)
    if family == "arx" and not {"na", "reference"} & set(given):
        raise InputError("An arx model needs --na. Without past outputs, use --model fir.")
    for needed in ("order", "pole"):
        if needed in FAMILIES[family] and needed not in options:
            raise InputError(
                f"A {family} model needs --{needed}. To have a model chosen, use jaxsps identify."
            )
    options["offset"] = "no-offset" not in given and "each"
    if family in ("laguerre", "kautz"):
        return functools.partial(getattr(jaxsps, family), **options)
    options["nb"] = options.pop("order")
    return functools.partial(
        jaxsps.polynomial if family == "polynomial" else jaxsps.arx, **{"na": 0, **options}
    )
