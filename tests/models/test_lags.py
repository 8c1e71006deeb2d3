import numpy as np
import pytest

import jaxsps

T = np.arange(1.0, 21)


def test_rows_hold_the_named_lags():
    model = jaxsps.arx(T, -T, 2, 2, delay=3, extra=2, offset=True)
    assert model.outputs[0] == -7
    assert model.regressors[0].tolist() == [-6, -5, 4, 3, 1]
    assert dict(zip(model.extra_names, model.extra[0])) == {"u[t-5]": 2, "u[t-6]": 1, "u[t-2]": 5}


def test_at_rest_keeps_every_row_with_zeros_before():
    model = jaxsps.fir(T, T, 2, delay=0, at_rest=True)
    assert model.regressors[:2].tolist() == [[1, 0], [2, 1]] and len(model.outputs) == 20


@pytest.mark.parametrize("at_rest", [False, True])
def test_no_lag_crosses_an_experiment(at_rest):
    parts = [T[:8], 100 + T[:12]]
    joint = jaxsps.arx(parts, parts, 1, 2, at_rest=at_rest)
    alone = [jaxsps.arx(part, part, 1, 2, at_rest=at_rest) for part in parts]
    for name in ("outputs", "regressors", "extra"):
        assert np.array_equal(
            getattr(joint, name), np.concatenate([getattr(m, name) for m in alone])
        )


def test_gaps_drop_just_the_rows_that_they_touch():
    u, y = np.where(T == 6, np.nan, T), np.where(T == 15, np.nan, T)
    model = jaxsps.fir(u, y, 2, gaps="drop")
    assert sorted(set(T[3:]) - set(model.outputs)) == [7, 8, 9, 15]
    assert np.array_equal(model.regressors, model.outputs[:, None] - [1, 2])
