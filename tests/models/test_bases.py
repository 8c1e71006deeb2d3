import numpy as np
import pytest
from scipy.signal import lfilter

import jaxsps
from tests.support import record

U, Y = record(n=300)
PULSE = np.eye(300)[0]


def test_laguerre_columns_follow_the_formula():
    model = jaxsps.laguerre(U, Y, 3, 0.7, at_rest=True)
    column = lfilter([0, np.sqrt(1 - 0.49)], [1, -0.7], U)
    for found in np.hstack([model.regressors, model.extra]).T:
        np.testing.assert_allclose(found, column, atol=1e-12)
        column = lfilter([-0.7, 1], [1, -0.7], column)


def test_kautz_functions_are_orthonormal_and_have_the_pole():
    pole = 0.6 + 0.5j
    basis = jaxsps.kautz(PULSE, Y, 5, pole, at_rest=True).regressors
    np.testing.assert_allclose(basis.T @ basis, np.eye(5), atol=1e-12)
    cancelled = lfilter(np.poly([pole, pole.conjugate()]), 1, basis[:, :2], axis=0)
    assert np.abs(cancelled[3:]).max() < 1e-12 < abs(basis[1, 0])


def test_pole_zero_is_a_fir():
    basis, fir = jaxsps.laguerre(U, Y, 3, 0.0, delay=2), jaxsps.fir(U, Y, 3, delay=2)
    np.testing.assert_allclose(basis.regressors, fir.regressors, atol=1e-15)
    np.testing.assert_allclose(basis.extra, fir.extra, atol=1e-15)


THETA = np.array([1.0, -0.5])
CLEAN = jaxsps.laguerre(U, Y, 2, 0.9, at_rest=True).regressors @ THETA


def test_a_running_plant_has_its_state_fitted_and_loses_its_exactness():
    running = jaxsps.laguerre(U[100:], CLEAN[100:], 2, 0.9)
    assert running.guarantee == "approximate" and len(running.outputs) > 195
    np.testing.assert_allclose(running.noise(THETA), 0, atol=1e-10)


def test_after_a_gap_the_state_is_fitted_again():
    holed = jaxsps.laguerre(
        np.where(np.arange(300) == 99, np.nan, U), CLEAN, 2, 0.9, at_rest=True, gaps="drop"
    )
    assert holed.guarantee == "approximate" and len(holed.outputs) > 295
    np.testing.assert_allclose(holed.noise(THETA), 0, atol=1e-10)


@pytest.mark.parametrize(
    ("build", "pole"), [(jaxsps.laguerre, 1.0), (jaxsps.laguerre, 0.5j), (jaxsps.kautz, 1j)]
)
def test_bad_poles_are_refused(build, pole):
    with pytest.raises(jaxsps.InputError, match="pole must be"):
        build(U, Y, 2, pole)
