"""The examples run, the reference is complete, and the layout is as described."""

import ast
import os
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import jaxsps
from jaxsps.cli.app import app
from tests.support import data_file, record

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
LAYERS = [
    "_backend",
    "perturbations",
    "data",
    "models",
    "systems",
    "sets",
    "methods",
    "queries",
    "simulate",
    "report",
    "decide",
    "plot",
    "cli",
]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.S)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_and_links_lead_somewhere(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savetxt("plant.csv", np.transpose(record(n=200)), delimiter=",", header="heater,temp")
    for code in blocks(page, "python"):
        exec(code, {})
    for line in "".join(blocks(page, "console")).splitlines():
        assert CliRunner().invoke(app, shlex.split(line)[1:]).exit_code == 0, line
    for target in re.findall(r"\]\(([\w./-]+)\)", page.read_text(encoding="utf-8")):
        assert (page.parent / target).exists(), target


def test_the_reference_lists_every_public_name():
    listed = re.findall(r"^::: jaxsps\.(\S+)", (ROOT / "docs/api.md").read_text("utf-8"), re.M)
    public = {*jaxsps.__all__, *(f"plot.{name}" for name in jaxsps.plot.__all__)}
    assert public - set(listed) == {"extend", "systems"}


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_notebooks_run(path, monkeypatch):
    import nbformat
    from nbclient import NotebookClient

    notebook = nbformat.read(path, 4)
    if "dryer" in path.stem:
        monkeypatch.setenv("JAXSPS_DATA", os.path.abspath(data_file("")))
    assert any(
        "image/png" in out.get("data", {})
        for cell in notebook.cells
        for out in cell.get("outputs", [])
    )
    monkeypatch.setenv("JAXSPS_QUICK", "1")
    NotebookClient(notebook, timeout=300).execute()


def test_imports_point_one_way():
    for path in ROOT.glob("jaxsps/*/**/*.py"):
        own = LAYERS.index(path.relative_to(ROOT).parts[1])
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("jaxsps."):
                assert LAYERS.index(node.module.split(".")[1]) <= own, f"{path}: {node.module}"
