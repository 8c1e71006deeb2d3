import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr

import jaxsps
from tests.support import record

U, Y = record(n=40)
WHOLE = np.round(3 * U).astype(int)


@pytest.mark.parametrize(
    "convert",
    [
        list,
        tuple,
        jnp.asarray,
        pd.Series,
        pd.DataFrame,
        pl.Series,
        xr.DataArray,
        lambda x: pa.chunked_array([x]),
        lambda x: pl.LazyFrame({"u": x}),
        lambda x: pd.Series(x).astype(str),
        lambda x: x[:, None],
        lambda x: x[:, None].tolist(),
        lambda x: pd.Series(x, dtype="Int64"),
        lambda x: x.astype(np.int8),
        lambda x: {"u": x},
    ],
)
def test_every_form_of_a_signal_gives_the_same_model(convert):
    model = jaxsps.fir(convert(WHOLE), Y, 2)
    assert model.names == ("u[t-1]", "u[t-2]")
    assert np.array_equal(model.regressors, np.column_stack([WHOLE[2:-1], WHOLE[1:-2]]))


def test_booleans_count_as_zero_and_one():
    assert np.array_equal(jaxsps.fir(U > 0, Y, 1, extra=0).regressors[:, 0], (U[:-1] > 0) * 1.0)


def test_pandas_names_are_kept():
    frame = pd.DataFrame({"heater": U, "fan": U[::-1], "temp": Y})
    model = jaxsps.arx(
        frame[["heater", "fan"]], frame["temp"], 1, [2, 1], delay=[3, 0], offset=True
    )
    assert model.names == ("temp[t-1]", "heater[t-3]", "heater[t-4]", "fan[t]", "offset")


def test_a_model_does_not_change_with_the_callers_arrays():
    x, y = U[:, None].copy(), Y.copy()
    model = jaxsps.linear(x, y)
    x[:], y[:] = 0, 0
    assert np.array_equal(model.regressors[:, 0], U) and np.array_equal(model.outputs, Y)


def test_several_outputs_give_a_model_each():
    first, second = jaxsps.fir(U, pd.DataFrame({"a": Y, "b": -Y}), 2)
    assert np.array_equal(first.outputs, -second.outputs) and second.dynamics.output == "b"


def test_many_short_experiments_are_not_taken_for_a_table():
    model = jaxsps.fir(np.split(U, 10), np.split(Y, 10), 1, extra=0)
    assert (len(model.outputs), model.rows.experiments) == (30, 10)


def spoiled(values, row, value):
    return np.where(np.arange(len(values)) == row, value, values)


@pytest.mark.parametrize(
    ("u", "y", "message"),
    [
        (U, spoiled(Y, 17, np.nan), "y holds NaN at row 17"),
        (spoiled(U, 3, np.inf), Y, "u holds inf at row 3"),
        (pd.DataFrame({"a": U, "b": spoiled(U, 5, np.nan)}), Y, "row 5 .* column 'b'"),
        (np.ma.masked_array(U, np.arange(40) == 8), Y, "NaN at row 8"),
        ([U[:20], spoiled(U[20:], 2, np.nan)], [Y[:20], Y[20:]], "row 2 .* of experiment 1"),
        (U[:-1], Y, "u has 39 rows and y has 40"),
        (np.stack([U, U[::-1]]), Y, "transpose u"),
        ([U, U[::-1]], Y, "column_stack"),
        (U, Y[None], "transpose"),
        (U, [Y[:20], Y[20:]], "list of 2 experiments"),
        (pd.Series(U), pd.Series(Y, index=range(1, 41)), "different indexes"),
        (U + 1j, Y, "real numbers"),
        (pd.Series([*map(str, U[1:]), "Bad"]), Y, "'Bad' at row 39"),
        (pd.Series([*U[1:], pd.NA]), Y, "NaN at row 39"),
        (pd.Series(["open", "shut"] * 20), Y, "'open' at row 0: it must hold real numbers"),
        (xr.DataArray(U, {"t": range(40)}), xr.DataArray(Y, {"t": range(1, 41)}), "or times"),
        (np.zeros((40, 2, 2)), Y, r"shape \(40, 2, 2\)"),
        ([], [], "shape"),
        (None, Y, "u is None"),
        (U[:5], Y[:5], "n = 2 usable rows are too few"),
    ],
)
def test_bad_data_get_one_clear_error(u, y, message):
    with pytest.raises(jaxsps.InputError, match=message):
        jaxsps.fir(u, y, 2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"order": 0}, "order must be an integer of at least 1"),
        ({"order": 2.5}, "order must be an integer"),
        ({"order": [1, 2]}, "2 entries for 1 input"),
        ({"order": 10**9}, "too few"),
        ({"order": 2, "extra": 10**9, "at_rest": True}, "GiB"),
        ({"order": 2, "delay": -1}, "delay must be"),
        ({"order": 2, "gaps": "fill"}, "'error', 'drop'"),
    ],
)
def test_bad_structure_is_named(options, message):
    with pytest.raises(jaxsps.InputError, match=message):
        jaxsps.fir(U, Y, **options)


def dataset(columns):
    return xr.Dataset({name: ("row", values) for name, values in columns.items()})


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table, dataset, dict])
def test_columns_of_any_library_are_matched_by_name(frame):
    a, b = U, U[::-1].copy()
    inputs = [frame({"a": a[:20], "b": b[:20]}), frame({"b": b[20:], "a": a[20:]})]
    model = jaxsps.fir(inputs, [Y[:20], Y[20:]], 1, delay=0, extra=0)
    assert model.names == ("a[t]", "b[t]")
    assert np.array_equal(model.regressors, np.column_stack([a, b]))
    region = jaxsps.sps(model, key=0)
    band = jaxsps.prediction_band(region, model, frame({"b": np.zeros(3), "a": np.ones(3)}))
    np.testing.assert_allclose(band.estimate, region.estimate[0])
    if frame not in (dict, dataset):
        swapped = frame({"b[t]": region.estimate[1:], "a[t]": region.estimate[:1]})
        assert jaxsps.rank(region, swapped).tolist() == [1]
