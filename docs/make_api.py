"""Write api.md from the docstrings."""

import inspect
from pathlib import Path
from typing import Any

import jaxsps

PAGE = Path(__file__).with_name("api.md")
_SECTIONS = {
    "Records and models": ("data", "models"),
    "Methods": ("methods", "perturbations"),
    "Regions and their answers": ("sets", "queries"),
    "Analysis": ("report", "decide", "simulate", "_backend"),
}
_INTRODUCTION = """# API reference

Made from the docstrings by `docs/make_api.py`. In the examples, `u` and `y` are 200 samples of
y[t] = 0.75 u[t−1] − 0.3 u[t−2] + noise, and `np` is NumPy."""


def _signature(function: Any) -> str:
    parameters = inspect.signature(function).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    return str(inspect.Signature(bare)).replace(repr(jaxsps.sps), "sps")


def _entry(name: str, value: Any) -> str:
    lines = [
        name if inspect.isclass(value) else name + _signature(value),
        "",
        inspect.getdoc(value) or "",
    ]
    if value in (
        jaxsps.Ellipsoid,
        jaxsps.Region,
        jaxsps.extend.Draw,
        jaxsps.Report,
        jaxsps.OrderScan,
        jaxsps.DelayScan,
    ):
        for member, part in vars(value).items():
            if not member.startswith("_") and member != "sheet" and part is not None:
                call = _signature(part) if inspect.isfunction(part) else ""
                lines += ["", f".{member}{call}: {inspect.getdoc(part)}"]
    return f"### {name}\n\n```text\n" + "\n".join(lines) + "\n```"


def page() -> str:
    """The text of the reference."""
    parts, public = [_INTRODUCTION], {name: getattr(jaxsps, name) for name in jaxsps.__all__}
    for title, packages in _SECTIONS.items():
        chosen = [
            n
            for n, v in public.items()
            if not inspect.ismodule(v) and v.__module__.split(".")[1] in packages
        ]
        parts += [
            f"## {title}",
            *(_entry(name, public[name]) for name in sorted(chosen, key=str.swapcase)),
        ]
    for module, names in [
        ("systems", ["bilinear", "noise", "paper_fir"]),
        ("plot", jaxsps.plot.__all__),
        ("extend", ["draw", "Draw", "StatisticSet", "SearchedSet"]),
    ]:
        entries = (
            _entry(f"{module}.{name}", getattr(getattr(jaxsps, module), name)) for name in names
        )
        parts += [f"## jaxsps.{module}", *entries]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
