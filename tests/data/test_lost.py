import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat

import jaxsps
from tests.support import record

U, Y = np.round(record(n=200), 2)
ROWS = np.isin(np.arange(200), [30, 90])


def assert_gaps(u, y, expected_u, expected_y):
    model, expected = (
        jaxsps.fir(*one, 2, gaps="drop") for one in [(u, y), (expected_u, expected_y)]
    )
    assert model.rows == expected.rows
    np.testing.assert_allclose(model.regressors, expected.regressors, rtol=1e-6)


@pytest.mark.parametrize("code", [-9999, 999.9, -999.25, -32768, 65535, -127, 9.91e37])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_an_error_code_is_named_or_is_a_gap(code, dtype):
    for u in (U, 50.0 * (U > 0)):
        bad = np.where(ROWS, code, u).astype(dtype)
        with pytest.raises(jaxsps.InputError, match=r"u holds .* row 30.*row 90.*error code"):
            jaxsps.fir(bad, Y, 2)
        assert_gaps(bad, Y, np.where(ROWS, np.nan, u), Y)


def test_a_sensor_that_drops_to_zero_is_seen():
    with pytest.raises(jaxsps.InputError, match="y holds 0 at row 30"):
        jaxsps.fir(U, np.where(ROWS, 0, 101_325 + Y), 2)


@pytest.mark.parametrize("height", [1, 100, 999, 9999, 65535, 1e6])
def test_pulses_are_no_error_codes(height):
    for u in (height * ROWS, height * ROWS + 1e-3 * U * (height in (1, 100, 1e6)) * ~ROWS):
        for noise in (0, 1e-3):
            y = np.convolve(u, [0, 1, 0.5])[:200] + noise * Y
            assert len(jaxsps.fir(u, y, 2).outputs) == 197


def test_cauchy_noise_is_no_error_code():
    for seed in range(500):
        u, y = np.round(np.random.default_rng(seed).standard_cauchy((2, 200)), 1)
        assert len(jaxsps.fir(u, y, 2).outputs) == 197


@pytest.mark.parametrize("state", ["Bad", "I/O Timeout", "#DIV/0!", "---"])
@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
def test_text_is_quoted_or_is_a_gap_in_every_format(tmp_path, state, suffix):
    path, frame = tmp_path / f"a{suffix}", pd.DataFrame({"u": U, "y": Y.astype(object)})
    frame.loc[ROWS, "y"] = state
    (frame.to_csv if suffix == ".csv" else frame.to_excel)(path, index=False)
    found = jaxsps.read(path)
    with pytest.raises(jaxsps.InputError, match=f"y holds '{state}' at row 30"):
        jaxsps.fir(found.u, found.y, 2)
    assert_gaps(found.u, found.y, U, np.where(ROWS, np.nan, Y))
    assert np.array_equal(np.isnan(jaxsps.read(path, missing=state).y), ROWS)


def test_read_makes_gaps_of_the_users_own_codes(tmp_path):
    savemat(tmp_path / "a.mat", {"u": U, "y": np.float32(np.where(ROWS, 8.5e-3, Y))})
    assert np.array_equal(np.isnan(jaxsps.read(tmp_path / "a.mat", missing=[8.5e-3]).y), ROWS)
