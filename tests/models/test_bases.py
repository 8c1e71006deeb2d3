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


def test_a_running_plant_loses_its_transient_and_its_exactness():
    rest = jaxsps.laguerre(U, Y, 2, 0.7, at_rest=True)
    running = jaxsps.laguerre(U[100:], Y[100:], 2, 0.7)
    assert (rest.guarantee, jaxsps.sps(running, key=0).guarantee) == ("exact", "approximate")
    np.testing.assert_allclose(
        running.regressors, rest.regressors[-len(running.outputs) :], atol=5e-3
    )


def test_after_a_gap_the_transient_is_dropped_again():
    whole = jaxsps.laguerre(U, Y, 2, 0.5, at_rest=True)
    holed = jaxsps.laguerre(
        np.where(np.arange(300) == 99, np.nan, U), Y, 2, 0.5, at_rest=True, gaps="drop"
    )
    assert holed.guarantee == "approximate" and 250 < len(holed.outputs) < 295
    np.testing.assert_allclose(
        holed.regressors, whole.regressors[np.isin(Y, holed.outputs)], atol=5e-3
    )


@pytest.mark.parametrize(
    ("build", "pole"), [(jaxsps.laguerre, 1.0), (jaxsps.laguerre, 0.5j), (jaxsps.kautz, 1j)]
)
def test_bad_poles_are_refused(build, pole):
    with pytest.raises(jaxsps.InputError, match="pole must be"):
        build(U, Y, 2, pole)
