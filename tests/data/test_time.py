import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr

import jaxsps
from jaxsps.data.files import read_table
from jaxsps.data.reading import Reader
from tests.support import data_file, record

N = 120
U, Y = np.round(record(n=N), 3)
DATES = pd.date_range("2025-03-04 23:50", periods=N, freq="10s")
CLEAN = pd.DataFrame({"time": DATES, "u": U, "y": Y})
SECONDS = CLEAN.assign(time=10.0 * np.arange(N))
EXPECTED = jaxsps.fir(U, Y, 2)


def from_command_line(path, drop):
    found = Reader(read_table(path)).record({"u": ["u"], "y": ["y"]}, drop, None, None)
    return found["u"], found.y


def from_read(path, _):
    frame = jaxsps.read(path)
    return frame["u"], frame["y"]


def from_pandas(path, _):
    frame = pd.read_csv(path, index_col="time")
    return frame["u"], frame["y"]


@pytest.fixture(params=[from_command_line, from_read, from_pandas])
def fit(request, tmp_path):
    def through_a_file(frame, gaps="error"):
        frame.to_csv(tmp_path / "log.csv", index=False)
        return jaxsps.fir(*request.param(tmp_path / "log.csv", gaps == "drop"), 2, gaps=gaps)

    return through_a_file


def assert_same(model, expected=EXPECTED, dt=10):
    assert np.array_equal(model.regressors, expected.regressors)
    assert np.array_equal(model.outputs, expected.outputs)
    assert model.dt == pytest.approx(dt, rel=0.01)


def jittered(frame, seed=0):
    return frame.assign(time=frame.time + np.random.default_rng(seed).normal(size=len(frame)))


@pytest.mark.parametrize(
    "frame",
    [
        CLEAN,
        CLEAN[::-1],
        CLEAN.sample(frac=1, random_state=0),
        pd.concat([CLEAN[60:], CLEAN[:60]]),
        pd.concat([CLEAN[:70], CLEAN[50:]]),
        pd.concat([CLEAN, CLEAN[::5]]).sort_index(),
        pd.concat([CLEAN, CLEAN]),
        SECONDS.sort_values("time", key=lambda times: times.astype(str)),
        jittered(SECONDS),
        jittered(SECONDS)[::-1],
        *(
            CLEAN.assign(time=DATES.strftime(form))[::-1]
            for form in [
                "%d %b %Y %H:%M:%S",
                "%d-%b-%Y %H:%M:%S",
                "%b %d, %Y %I:%M:%S %p",
                "%d.%m.%Y %H:%M:%S",
                "%d/%m/%Y %H:%M:%S",
                "%m/%d/%y %I:%M:%S %p",
                "%Y-%m-%dT%H:%M:%S+01:00",
                "%Y/%m/%d %H:%M:%S,%f",
                "%H:%M:%S",
                "%y-%m-%d %H:%M:%S",
                "%d/%m/%y %H:%M:%S",
                "%Y%m%d_%H%M%S",
                "%Y-%m-%d %H.%M.%S",
                "%Y-%m-%d %H:%M:%S:000",
                "%m/%d/%Y %I:%M:%S %p EST",
                "%b %d %H:%M:%S",
            ]
        ),
        CLEAN.assign(time=DATES - DATES[0] + pd.Timedelta("23:50:00"))[::-1],
    ],
)
def test_what_is_unambiguous_gives_the_clean_model(fit, frame):
    assert_same(fit(frame))


@pytest.mark.parametrize("lost", [[7], [1, 118], [20, 21, 22, 24, 26], range(30, 80)])
@pytest.mark.parametrize("frame", [CLEAN, jittered(SECONDS)])
def test_missing_samples_are_named_or_are_gaps(fit, frame, lost):
    with pytest.raises(jaxsps.InputError, match=r"At (line|row) \d+.*samples are missing.*drop"):
        fit(frame.drop(lost))
    holed = CLEAN[["u", "y"]].drop(lost).reindex(range(N))
    assert_same(fit(frame.drop(lost), "drop"), jaxsps.fir(holed.u, holed.y, 2, gaps="drop"))


@pytest.mark.parametrize("first", [60, 20, 100])
@pytest.mark.parametrize("blur", [lambda frame: frame, jittered, lambda frame: frame[::-1]])
def test_a_clock_that_restarts_begins_an_experiment(fit, blur, first):
    frame = SECONDS.assign(time=10.0 * np.append(np.arange(first), np.arange(N - first)))
    assert_same(fit(blur(frame)), jaxsps.fir(np.split(U, [first]), np.split(Y, [first]), 2))


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (np.cumsum(np.resize([0.2, 0.4, 0.8, 1.6, 3, 3, 3], N)), "steps are uneven"),
        (np.cumsum(np.repeat([1, 1.35], N // 2)), "steps are uneven"),
        (np.cumsum(np.random.default_rng(0).exponential(size=N)), "steps are uneven"),
        (np.where(np.arange(N) == 50, 49.5, np.arange(N) - (np.arange(N) > 50)), "uneven"),
        (np.where(np.arange(N) == 50, 49, np.arange(N)), "comes again, with other values"),
        (np.arange(N) // 4, "too coarse.*read from 'time'"),
        (np.arange(N) % (N - 1), "comes again, with other values"),
        (pd.bdate_range("2025-01-01", periods=N), "If none are.*as they stand"),
        (["1601-01-01 00:00:00", *DATES[1:].astype(str)], "the time jumps"),
        ([*range(N - 1), None], "time cannot be read"),
    ],
)
def test_any_other_clock_stops_with_its_place_and_cause(fit, times, message):
    with pytest.raises(jaxsps.InputError, match=rf"At (line|row) \d+.*{message}"):
        fit(CLEAN.assign(time=times))


@pytest.mark.parametrize("form", ["%y-%m-%d", "%d/%m/%y", "%m/%d/%y"])
@pytest.mark.parametrize("start", ["2025-01-01", "2011-03-20"])
def test_days_with_a_year_of_two_digits(fit, form, start):
    frame = CLEAN.assign(time=pd.date_range(start, periods=N).strftime(form))
    assert_same(fit(frame), dt=86400)
    assert_same(fit(frame.sort_values("time")), dt=86400)
    holed = CLEAN[["u", "y"]].drop(range(30, 80)).reindex(range(N))
    expected = jaxsps.fir(holed.u, holed.y, 2, gaps="drop")
    assert_same(fit(frame.drop(range(30, 80)), "drop"), expected, dt=86400)


def test_dates_whose_order_and_span_disagree_are_refused(fit):
    frame = CLEAN.assign(time=pd.date_range("2025-01-01", periods=N).strftime("%d/%m/%y"))
    with pytest.raises(jaxsps.InputError, match="could be first"):
        fit(frame.drop(range(30, 50)).sort_values("time"), "drop")


@pytest.mark.parametrize("step", [1.1, 2])
@pytest.mark.parametrize("gaps", ["error", "drop"])
def test_experiments_must_share_their_sample_time(fit, step, gaps):
    with pytest.raises(jaxsps.InputError, match="resample them to one sample time"):
        fit(CLEAN.assign(time=np.append(np.arange(60), step * np.arange(60))), gaps)


@pytest.mark.parametrize("source", [from_command_line, from_read])
@pytest.mark.parametrize("name", ["t", "t (°C)", "T_h", "tmin", "Temps"])
@pytest.mark.parametrize("digits", [1, 2, 3])
def test_a_temperature_named_like_a_time_is_a_signal(tmp_path, source, name, digits):
    frame = pd.DataFrame({name: np.round(20 + Y, digits)}).join(SECONDS)
    for columns, dt in [(frame, 10), (frame.drop(columns="time"), 1)]:
        columns.to_csv(tmp_path / "a.csv", index=False)
        assert_same(jaxsps.fir(*source(tmp_path / "a.csv", False), 2), dt=dt)


@pytest.mark.parametrize("frame", [CLEAN, SECONDS, jittered(SECONDS)])
def test_a_shuffled_clock_named_t_is_the_time(tmp_path, frame):
    shuffled = frame.rename(columns={"time": "t"}).sample(frac=1, random_state=0)
    shuffled.to_csv(tmp_path / "a.csv", index=False)
    assert_same(jaxsps.fir(*from_command_line(tmp_path / "a.csv", False), 2))


@pytest.mark.parametrize("times", [np.arange(N) // 10, np.round(Y, 2)])
def test_read_leaves_the_rows_as_they_stand_unless_they_make_a_clock(tmp_path, times):
    pd.DataFrame({"time": times, "y": U.round()}).to_csv(tmp_path / "a.csv", index=False)
    assert np.array_equal(jaxsps.read(tmp_path / "a.csv")["y"].to_numpy(), U.round())


def test_dates_in_text_among_vectors_of_other_lengths(tmp_path):
    times = np.array(DATES.astype(str), str)
    np.savez(tmp_path / "a.npz", time=times[::-1], u=U[::-1], y=Y[::-1], other=np.ones(500))
    assert read_table(tmp_path / "a.npz").name(0) == "u"
    for source in (from_command_line, from_read):
        assert_same(jaxsps.fir(*source(tmp_path / "a.npz", False), 2))


def test_the_line_is_the_files_own(tmp_path):
    (tmp_path / "a.csv").write_text("A title\n" + CLEAN.drop(7).to_csv(index=False))
    with pytest.raises(jaxsps.InputError, match="At line 10 the time jumps by 20 s"):
        from_command_line(tmp_path / "a.csv", False)


def test_a_step_logged_as_two_rows(fit):
    assert_same(fit(SECONDS.assign(time=np.maximum(SECONDS.time - 10, 0))))
    before = SECONDS[50:51].assign(u=U[49])
    assert_same(fit(pd.concat([SECONDS[:50], before, SECONDS[50:]])))


@pytest.mark.parametrize("seed", range(20))
def test_random_damage_is_undone(seed):
    rng = np.random.default_rng(seed)
    frame = CLEAN.set_axis(10 * (np.arange(N) + rng.uniform(-0.1, 0.1, N)))[["u", "y"]]
    lost = rng.choice(np.arange(1, N - 1), rng.integers(25), replace=False)
    kept = np.delete(np.arange(N), lost)
    damaged = frame.iloc[rng.permutation(np.append(kept, rng.choice(kept, 10)))]
    holed = frame.iloc[kept].reindex(frame.index).to_numpy()
    assert_same(
        jaxsps.fir(damaged.u, damaged.y, 2, gaps="drop"), jaxsps.fir(*holed.T, 2, gaps="drop")
    )


def test_dates_in_any_library_are_the_clock():
    back = CLEAN[::-1]
    data, table = xr.Dataset.from_dataframe(back.set_index("time")), pl.from_pandas(back)
    assert_same(jaxsps.fir(data["u"], data["y"], 2))
    assert_same(jaxsps.fir(table.select("time", "u"), table["y"], 2))
    assert_same(jaxsps.fir(back[["time", "u"]], back["y"].to_numpy(), 2))
    assert_same(jaxsps.fir(back[["time", "u"]], back["y"], 2))
    assert_same(jaxsps.fir(back[["time", "u"]], data["y"], 2))
    assert_same(jaxsps.fir(back[["time", "u"]].to_records(index=False), back["y"].to_numpy(), 2))
    arrow = back.astype({"time": "timestamp[ns][pyarrow]"}).set_index("time")
    assert_same(jaxsps.fir(arrow.u, arrow.y, 2))
    with pytest.raises(jaxsps.InputError, match="different indexes"):
        jaxsps.fir(back[["time", "u"]], CLEAN["y"], 2)


def test_a_date_and_a_time_in_two_columns(tmp_path):
    frame = CLEAN.assign(date=DATES.strftime("%d.%m.%Y"), time=DATES.strftime("%H:%M:%S"))
    frame.sample(frac=1, random_state=0).to_csv(tmp_path / "a.csv", index=False)
    assert_same(jaxsps.fir(*from_read(tmp_path / "a.csv", False), 2))


def test_row_labels_are_no_clock_and_a_static_regression_needs_none():
    frame = CLEAN.set_axis(np.random.default_rng(0).permutation(N))
    assert_same(jaxsps.fir(frame.u, frame.y, 2), dt=1)
    frame = CLEAN.set_axis(pd.bdate_range("2025-01-01", periods=N))
    assert np.array_equal(jaxsps.linear(frame.u, frame.y).outputs, Y)


def test_a_custom_model_is_never_rearranged_behind_its_functions():
    with pytest.raises(jaxsps.InputError, match="sort them"):
        jaxsps.custom(lambda t, y: y - t, lambda t, w: w + t, CLEAN.set_index("time").y[::-1], [0])


def test_reports_plots_and_exports_use_the_sample_time():
    frame = CLEAN.set_index("time").rename(columns={"u": "heater", "y": "temp"})
    report = jaxsps.analyze(jaxsps.fir(frame.heater, frame.temp, 2), key=0)
    assert "one every 10 s" in str(report) and report.to_dict()["dt"] == 10
    system = jaxsps.to_control(report.region, report.model)
    assert (system.dt, system.input_labels, system.output_labels) == (10, ["heater"], ["temp"])
    ax = jaxsps.plot.step(report.region, report.model, 5)
    assert ax.get_xlabel() == "time (s)" and ax.lines[0].get_xdata().tolist() == [0, 10, 20, 30, 40]
    phase = jaxsps.plot.bode(report.region, report.model)[1]
    assert "rad/s)" in phase.get_xlabel()
    assert phase.lines[0].get_xdata()[-1] == pytest.approx(np.pi / 10)
    assert jaxsps.polynomial(U, Y, nb=1, dt=0.5).dt == 0.5
    with pytest.raises(jaxsps.InputError, match="resample"):
        jaxsps.prediction_band(report.region, report.model, frame.heater[::2])


@pytest.mark.parametrize(
    ("name", "rows", "dt"),
    [
        ("ballbeam.dat", 1000, 1),
        ("dryer.dat", 1000, 1),
        ("dryer2.dat", 867, 1),
        ("flutter.dat", 1024, 1),
        ("gas-furnace.csv", 296, 1),
        ("glass-furnace.dat", 1247, 1),
        ("heating-system.dat", 801, 1),
        ("tclab-closed-loop.csv", 5100, 1),
        ("tclab-mimo.txt", 201, 3),
        ("tclab-prbs.csv", 5100, 1),
        ("tclab-step-from-rest-1.csv", 901, 1),
        ("tclab-step-from-rest-3.csv", 901, 1),
        ("tclab-step.csv", 571, 1),
        ("Longley.dat", 16, 1),
        ("Filip.dat", 82, 1),
        ("Wampler1.dat", 21, 1),
    ],
)
def test_published_records_raise_no_false_alarm(name, rows, dt):
    frame = jaxsps.read(data_file(name))
    if name == "tclab-step.csv":
        frame = frame.set_index("column 1")
    for column in frame:
        model = jaxsps.fir(frame[column], frame[column], 1, at_rest=True)
        assert len(model.outputs) == rows and model.dt == pytest.approx(dt, rel=0.01)
