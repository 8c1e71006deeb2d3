import json
import os
import subprocess
import sys

import numpy as np
import pytest
from scipy.signal import lfilter
from typer.testing import CliRunner

import jaxsps
from jaxsps.cli.app import app
from tests.support import data_file, record

U, Y = record(n=200)


def run(command, *arguments):
    words = [
        word
        for part in arguments
        for word in (part.split() if isinstance(part, str) else [str(part)])
    ]
    return CliRunner().invoke(app, [command, *words], catch_exceptions=False)


def as_json(*arguments):
    result = run(*arguments, "--json")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


@pytest.fixture
def file(tmp_path):
    path = tmp_path / "plant.csv"
    np.savetxt(
        path, np.column_stack([U, Y, U[::-1]]), delimiter=",", header="[red]$u$,y,v", comments=""
    )
    return path


def test_fit_prints_what_analyze_finds(file):
    found = as_json("fit", file, "--input 1 --output y --order 2 --seed 3")
    report = jaxsps.analyze(jaxsps.fir(U, Y, 2, offset=True), key=3)
    assert found["names"] == ["[red]$u$[t-1]", "[red]$u$[t-2]", "offset"]
    assert [found[name] for name in ("verdict", "guarantee", "rows")] == [
        "not rejected",
        "exact",
        197,
    ]
    np.testing.assert_allclose([found["lower"], found["upper"]], report.intervals)


@pytest.mark.slow
def test_fit_takes_arx_orders_several_columns_and_draws(file, tmp_path):
    found = as_json(
        "fit",
        file,
        "--input 1 --input v --output y --na 1 --order 2 --order 1 --delay 1 --delay 0 --no-offset",
    )
    assert found["names"] == ["y[t-1]", "[red]$u$[t-1]", "[red]$u$[t-2]", "v[t]"]
    result = run(
        "fit", file, "--input 1 --output y --output v --order 2 --plot", tmp_path / "a.png"
    )
    assert "[red]$u$[t-2]" in result.stdout and "joint level" in result.stdout
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


def test_order_prints_each_p_value(file, tmp_path):
    found = as_json(
        "order", file, "--input 1 --output 2 --max-order 4 --find-delay --plot", tmp_path / "a.svg"
    )
    assert (found["order"], found["delay"], len(found["p_values"])) == (2, 1, 4)
    assert "rejected" in run("order", file, "--input 1 --output 2 --max-order 4").stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--input w --output y --order 2", "The columns are 1: '[red]$u$', 2: 'y', 3: 'v'"),
        ("--input 2 --output y --order 2", "given twice"),
        ("--input 1 --output y --order 500", "too few"),
        ("--input 1 --output y --order 0", "--order"),
        ("--input 1 --output y --order 2 --confidence 95", "between 0 and 1"),
        ("--input 1 --output y --order 2 --noise white", "'auto', 'independent'"),
        ("--input 1 --output y --order 2 --plot nowhere/a.png", "existing folder"),
        ("--input 1 --order 2", "--output"),
    ],
)
def test_a_mistake_exits_with_2_and_a_message(file, arguments, message):
    result = run("fit", file, arguments)
    assert result.exit_code == 2 and message in result.stderr and not result.stdout


def test_a_picture_never_replaces_the_record(file):
    record_file = file.rename(file.with_suffix(".svg"))
    before = record_file.read_bytes()
    result = run("fit", record_file, "--input 1 --output 2 --order 2 --plot", record_file)
    assert "overwrite" in result.stderr and record_file.read_bytes() == before


def test_the_options_for_time_and_lost_samples(tmp_path):
    path, y = tmp_path / "log.csv", np.where(np.arange(200) == 50, 85, Y)
    table = np.column_stack([2 * np.arange(200), U, y])[::-1]
    np.savetxt(path, table, delimiter=",", header="clock,u,y", comments="")
    found = as_json("fit", path, "--input u --output y --order 2 --time clock --missing 85")
    assert (found["dt"], found["rows"]) == (2, 196)
    np.testing.assert_allclose(found["estimate"][:2], [0.75, -0.3], atol=0.07)
    found = as_json("fit", path, "--input u --output y --order 2 --dt 0.5 --at-rest")
    assert (found["dt"], found["rows"]) == (0.5, 200)


def test_a_missing_file(tmp_path):
    result = run("fit", tmp_path / "no.csv", "--input 1 --output 2 --order 2")
    assert result.exit_code == 2 and "cannot be read" in result.stderr


@pytest.mark.slow
def test_the_demo_counts_and_draws(tmp_path):
    result = run("demo", "--trials 1000 --plot", tmp_path / "demo.png")
    counts = [int(line[40:58]) for line in result.stdout.splitlines() if line.startswith("FIR")]
    assert abs(counts[0] - 800) < 50 and abs(counts[1] - 800) < 50 and counts[2] < 8
    assert (tmp_path / "demo.png").stat().st_size > 20_000


@pytest.mark.slow
def test_the_cache_is_private_and_a_shared_folder_is_not_used(file, tmp_path):
    shared = tmp_path / "shared"
    shared.mkdir()
    shared.chmod(0o777)
    command = [
        sys.executable,
        "-m",
        "jaxsps",
        "fit",
        file,
        *["--input", "1", "--output", "2", "--order", "2"],
        *["--redraw", "levels"],  # Without this, so small a fit compiles nothing.
    ]
    results = [
        subprocess.run(
            command,
            env={**os.environ, "JAXSPS_CACHE": str(folder)},
            capture_output=True,
            check=True,
        )
        for folder in (tmp_path / "own", tmp_path / "own", shared)
    ]
    assert len({result.stdout for result in results}) == 1 and not results[1].stderr
    assert (tmp_path / "own").stat().st_mode & 0o077 == 0
    assert any((tmp_path / "own").iterdir()) and not any(shared.iterdir())


@pytest.mark.parametrize(
    ("name", "arguments", "verdicts"),
    [
        ("gas-furnace.csv", "--input 1 --output CO2 --order 3", {"undermodelled"}),
        ("gas-furnace.csv", "--input 1 --output CO2 --order 12", {"not rejected"}),
        ("dryer.dat", "--input 1 --output 2 --order 5", {"undermodelled"}),
        ("dryer.dat", "--input 1 --output 2 --order 5 --noise independent", {"undermodelled"}),
        ("dryer.dat", "--input 1 --output 2 --order 30", {"not rejected"}),
        ("tclab-step.csv", "--input 2 --output 3 --order 5", {"undermodelled"}),
        (
            "tclab-mimo.txt",
            "--input 2 --input 3 --output 4 --order 5",
            {"inconclusive", "undermodelled"},
        ),
        ("ballbeam.dat", "--input 1 --output 2 --order 10", {"inconclusive", "undermodelled"}),
        (
            "dryer2.dat",
            "--input 2 --input 3 --input 4 --output 5 --order 5",
            {"inconclusive", "undermodelled"},
        ),
    ],
)
@pytest.mark.slow
def test_published_records_get_sensible_reports(name, arguments, verdicts):
    found = as_json("fit", data_file(name), arguments)
    assert found["verdict"] in verdicts and found["trusted"] == (found["verdict"] == "not rejected")
    if found["trusted"]:
        lower, estimate, upper = (found[name][:-1] for name in ("lower", "estimate", "upper"))
        assert np.all(np.less(lower, estimate) & np.less(estimate, upper))


@pytest.fixture
def plant(tmp_path):
    rng = np.random.default_rng(0)
    u = np.repeat(rng.normal(size=30), 10)
    y = lfilter([0, 0, 0.4], [1, -0.8], u) + 0.05 * rng.normal(size=300)
    path = tmp_path / "plant.csv"
    np.savetxt(
        path, np.c_[3 * np.arange(300), u, y], delimiter=",", header="time,<b>,y", comments=""
    )
    return path


def test_identify_reads_the_time_and_writes_a_page_in_which_names_stay_text(plant):
    page = plant.with_suffix(".html")
    found = as_json("identify", plant, f"--input <b> --output y --html {page}")
    _, lower, upper = found["single"]["time constant of <b>"]
    assert found["trusted"] and lower < -3 / np.log(0.8) < upper
    text = page.read_text(encoding="utf-8")
    assert (
        "gain of &lt;b&gt;" in text and "of <b>" not in text and "http" not in text.split("<img")[0]
    )
    assert text.count('src="data:image/png') == 3


@pytest.mark.parametrize(
    "family",
    [
        "--model process",
        "--order 1 --nf 1 --delay 2",
        "--model laguerre --order 2 --pole 0.8",
        "--model kautz --order 12 --pole 0.5+0.1j",
    ],
)
def test_fit_reaches_every_family(plant, family):
    found = as_json("fit", plant, f"--input <b> --output y {family}")
    assert found["gains"]["<b>"][0] == pytest.approx(2, abs=0.15)


@pytest.mark.slow
def test_a_small_first_term_moves_the_delay_that_is_found():
    found = as_json(
        "order", data_file("dryer.dat"), "--input 1 --output 2 --max-order 30 --find-delay"
    )
    assert found["delay"] == 2 and found["trusted"] and found["order"] > 10


def test_a_designed_input_gives_an_exact_report_and_the_next_length(tmp_path):
    file, measured, report = (tmp_path / name for name in ("u.csv", "plant.csv", "report.json"))
    options = "--time-constant 20 --dt 2 --levels 30 40 --length 600 --seed 1"
    assert "clock of 2 samples" in run("design", file, options).output
    assert run("design", file, options).exit_code == 2
    time, u = np.loadtxt(file, delimiter=",", skiprows=1).T
    assert set(u) == {30, 40} and time[1] == 2 and 40 < np.count_nonzero(np.diff(u)) < 80
    y = np.roll(u, 1) + np.cumsum(np.random.default_rng(0).normal(size=600))
    np.savetxt(measured, np.transpose([u, y]), delimiter=",")
    found = as_json("fit", measured, "--input 1 --output 2 --order 1 --redraw switches")
    assert found["guarantee"] == "exact" and found["diagnostics"]["redrawn"]
    report.write_text(json.dumps(found))
    half = found["expected_widths"]["gain of u"] / 2
    assert "2,40" in run("design", "--report", report, f"--width {half}").output
    assert "no report" in run("design", "--report", file, "--width 1").output
