import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat
from scipy.sparse import csc_matrix

import jaxsps
from jaxsps.data.files import read_table
from jaxsps.data.reading import Reader

U, Y = [0.5, -1.25, 2.0, 3.125, -4.5, 6.0], [10.0, 20.5, 30.25, -40.0, 50.75, 60.0]
BODY = "".join(f"{u},{y}\n" for u, y in zip(U, Y))
CLEAN = "flow,level\n" + BODY
NUMBERED = "t,flow,level\n" + "".join(f"{k},{line}\n" for k, line in enumerate(BODY.split()))


def read(path, names=("flow", "level"), decimal=None, gaps=False):
    wanted = {"y": names[:1], "u": names[1:]}
    record = Reader(read_table(path), decimal).record(wanted, gaps, None, None)
    return [signal.values[:, 0].tolist() for signal in record.signals.values()]


def saved(tmp_path, text):
    path = tmp_path / "data.csv"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "   "),
        CLEAN.replace(",", " , "),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t").replace(".", ","),
        CLEAN.replace(",", " ").replace(".", ","),
        '"' + CLEAN.replace(",", '","').replace(".", ",").replace("\n", '"\n"')[:-1],
        " FLOW , Level \n" + BODY,
        "\n\n" + CLEAN.replace("\n", "\n\n").replace("2.0,", ",\n2.0,"),
        "Tank test, run 4 of 2026\nSample time,0.5\n\n" + CLEAN,
        "Tank test\n" + CLEAN.replace(",", " "),
        "flow,level\nm3/s,m\n" + BODY,
        "# flow level\n" + BODY.replace(",", " "),
        CLEAN.replace("\n", ",,\n"),
        "flow,level,note\n" + BODY.replace("\n", ",\n").replace("20.5,", '20.5,"valve stuck, 2 s"'),
        "when,flow,level\n"
        + "".join(f"2026-01-0{k + 1} 10:00,{line}\n" for k, line in enumerate(BODY.split())),
        pd.DataFrame({"flow": U, "level": Y}).to_csv(),
        CLEAN.replace("-", "−"),
        CLEAN.rstrip(),
        CLEAN.replace("level", "level (°C)").encode("utf-16"),
        CLEAN.replace("level", "level [m³]").encode("cp1252"),
        "flow,level\n" + BODY.replace(",", "%,").replace("\n", " °C\n"),
        "".join(f"flow:{u},level:{y}\n" for u, y in zip(U, Y)),
        "".join(f"flow={u} level={y}\n" for u, y in zip(U, Y)),
        CLEAN.replace("2.0,", "flow,level\n2.0,"),
        CLEAN + "\nEnd of log\n",
        CLEAN.replace("2.0,", "# valve opened, by hand, at 10\n#9,9\n2.0,"),
        CLEAN.replace(",", " ").replace("0.5 ", "% 9 9\n0.5 "),
        '"flow","level","note\n[text]"\n' + BODY,
        "Channel,1,2\nRange,10,10\nTime,flow,level\n"
        + "".join(f"10:0{k},{line}\n" for k, line in enumerate(BODY.split())),
        "id,flow,level\n" + "".join(f"#{k},{line}\n" for k, line in enumerate(BODY.split())),
    ],
)
def test_untidy_text_reads_as_the_clean_file(tmp_path, text):
    assert read(saved(tmp_path, text)) == [U, Y]


@pytest.mark.parametrize(
    "text",
    [
        BODY,
        BODY.replace(",", " "),
        "A title\n" + BODY,
        "\n" + BODY.replace(",", "\t"),
        "# name: d\n# rows: 6\n# columns: 2\n" + BODY.replace(",", " "),
    ],
)
def test_a_first_row_of_numbers_is_data(tmp_path, text):
    assert read(saved(tmp_path, text), ("1", "2")) == [U, Y]


def test_binary_formats(tmp_path):
    np.savez(tmp_path / "a.npz", flow=U, level=Y, step=0.5)
    savemat(tmp_path / "a.mat", {"flow": U, "level": np.array(Y)[:, None], "note": "tank"})
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        pd.DataFrame({"read me": ["A tank"]}).to_excel(book, sheet_name="notes", index=False)
        pd.DataFrame({"flow": U, "level": Y, "who": "x"}).to_excel(
            book, sheet_name="run", startrow=2, startcol=1, index=False
        )
    for name in ("a.npz", "a.mat", "a.xlsx"):
        assert read(tmp_path / name) == [U, Y]
    savemat(tmp_path / "b.mat", {"out": {"run": {"data": np.column_stack([U, Y])}}})
    assert read(tmp_path / "b.mat", ("out.run.data:1", "2")) == [U, Y]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("flow", "rate"), "no column 'flow'. The columns are 1: 'rate', 2: 'level'"),
        (BODY, "no header .* from 1 to 2"),
        (
            "flow,Flow ,level\n".replace("Flow", "flow") + BODY.replace(",", ",0,"),
            "Columns 1 and 2",
        ),
        (CLEAN.replace("30.25", ""), "Line 4 has nothing in 'level'.*--drop-gaps"),
        (CLEAN.replace("10.0", "1o.0"), "Line 2 has '1o.0' in 'level'"),
        (CLEAN + "Total,131.5\n", "Line 8 has 'Total'"),
        (CLEAN.replace(".", ","), "commas are also decimal marks"),
        (CLEAN.replace("30.25", "30,25"), "Line 4 has more numbers"),
        (CLEAN.replace(",", " ").replace("2.0 ", ""), "Line 4 has too few cells"),
        ("flow;level\n1,250;2\n3,500;4\n", "Line 2 has '1,250'.*--decimal"),
        ("flow;level\n1,25;2.5\n3,5;4\n", "Line 2 has '2.5'"),
        ("flow;level\n1,25;2.500\n3,5;4.125\n", "Line 2 has '2.500'"),
        (bytes(range(200)), "not plain text"),
        ("# Octave\n# name: a\n# type: matrix\n1\n2\n# name: b\n# type: matrix\n3\n4\n", "Octave"),
        ("flow,level\n1 V,2\n2 V,3\n3 mV,4\n", "Line 4 has '3 mV'.*one unit"),
        (CLEAN + "level,flow\n" + BODY, "Line 8 is a header with other columns"),
        ("", "No table of numbers"),
        ("flow,level\n" + BODY.replace("\n", "\n,\n") * 2, "Line 3 is empty, and 10 more"),
        (NUMBERED + "\nAverage,1.0,2.0\n", "Line 9 has 'Average'.*not a sample"),
        (NUMBERED.replace("level\n", "level\nGain,1,1\n"), "Line 2 has 'Gain'"),
        (NUMBERED.replace("t,", "", 1).replace(",", "\t"), "no header with a name for each"),
        (NUMBERED.replace("t,", "", 1), "no header with a name for each"),
        ("t;flow;;level\n" + NUMBERED.split("\n", 1)[1].replace(",", ";"), "no header"),
    ],
)
def test_doubtful_text_gets_a_message(tmp_path, text, message):
    with pytest.raises(jaxsps.InputError, match=message):
        read(saved(tmp_path, text))


def test_options_settle_marks_and_gaps(tmp_path):
    path = saved(tmp_path, "flow;level\n1,250;2\n3,500;n/a\n1;5\n")
    np.testing.assert_array_equal(
        read(path, decimal=",", gaps=True), [[1.25, 3.5, 1], [2, np.nan, 5]]
    )
    assert read(path, ("flow",), decimal=".") == [[1250, 3500, 1]]
    assert read(saved(tmp_path, "flow;level\n1.234,5;2\n3,5;4\n")) == [[1234.5, 3.5], [2, 4]]


def test_a_row_of_empty_cells_is_a_gap_on_request(tmp_path):
    path = saved(tmp_path, CLEAN.replace("2.0,", ",\n\n2.0,").replace("6.0,", "\n6.0,"))
    np.testing.assert_array_equal(read(path, gaps=True), np.insert([U, Y], 2, np.nan, axis=1))


def test_columns_are_named_by_the_row_that_was_asked_for(tmp_path):
    table = read_table(saved(tmp_path, "Test run, step, lab B\n" + NUMBERED))
    assert table.headed_by("flow").name(2) == "level"
    assert read_table(saved(tmp_path, "Test run, step, lab B\n\n" + NUMBERED)).name(2) == "level"


def test_pickles_and_damaged_files_are_refused(tmp_path):
    np.savez(tmp_path / "a.npz", flow=np.array([{}], object))
    with pytest.raises(jaxsps.InputError, match="pickled objects"):
        read_table(tmp_path / "a.npz")
    for name in ("b.xlsx", "b.mat", "b.npz"):
        (tmp_path / name).write_bytes(b"PK\x03\x04" + bytes(200))
        with pytest.raises(jaxsps.InputError, match="damaged"):
            read_table(tmp_path / name)


def test_simulink_scopes_and_cell_arrays(tmp_path):
    signals = np.array([(U, "flow"), (Y, "level")], [("values", object), ("label", object)])
    savemat(tmp_path / "a.mat", {"Scope": {"time": 0.5 * np.arange(6), "signals": signals}})
    frame = jaxsps.read(tmp_path / "a.mat")
    assert frame.to_dict("list") == {"flow": U, "level": Y} and frame.index[-1] == 2.5
    cells = {"flow": np.array([U[:2], U[2:]], object), "level": np.array([Y[:2], Y[2:]], object)}
    savemat(tmp_path / "b.mat", cells)
    assert jaxsps.read(tmp_path / "b.mat").index.tolist() == [0, 1, 0, 1, 2, 3]


@pytest.mark.parametrize(
    ("odd", "message"),
    [(np.add(U, 1j), "complex"), (csc_matrix(np.ones((6, 1))), "sparse matrix")],
)
def test_a_variable_that_cannot_be_used_keeps_its_number(tmp_path, odd, message):
    savemat(tmp_path / "a.mat", {"odd": odd, "flow": U, "level": Y})
    assert read(tmp_path / "a.mat", ("2", "3")) == [U, Y]
    with pytest.raises(jaxsps.InputError, match=message):
        read(tmp_path / "a.mat", ("1", "3"), gaps=True)


@pytest.mark.parametrize(
    ("text", "message"), [("# Created by Octave\n", "Octave"), (" 1.0e+00 2.0e+00\n", "-ascii")]
)
def test_text_with_the_suffix_mat_is_named(tmp_path, text, message):
    (tmp_path / "a.mat").write_text(text)
    with pytest.raises(jaxsps.InputError, match=message):
        jaxsps.read(tmp_path / "a.mat")


@pytest.mark.parametrize("stamped", [True, False])
def test_labview_segments(tmp_path, stamped):
    head = "\t\nSamples\t3\t3\t\nDate\t2025/03/04\t2025/03/04\t\nDelta_X\t0.50\t0.50\t\n"
    head += "***End_of_Header***\t\t\t\nX_Value\tflow\tlevel\tComment\n"
    rows = [f"{k / 2 if stamped else ''}\t{k}\t{Y[k % 6]}\n" for k in range(36)]
    frame = jaxsps.read(saved(tmp_path, head + "".join(rows[:18]) + head + "".join(rows[18:])))
    model = jaxsps.fir(frame["flow"], frame["level"], 1)
    assert frame["level"].tolist() == 6 * Y
    assert (model.dt, model.rows.experiments) == (0.5, 1 if stamped else 2)


def test_settings_above_the_names_are_not_the_header(tmp_path):
    above = '"Points =",6,\n"Source","CH 1","CH 2"\n"Probe =",1,1\n"Coupling =","DC","AC"\n'
    frame = jaxsps.read(saved(tmp_path, above + NUMBERED.replace("t,", "Time (ms),", 1)))
    assert frame.to_dict("list") == {"flow": U, "level": Y}
    assert jaxsps.fir(frame["flow"], frame["level"], 1).timebase == (1, "ms")
