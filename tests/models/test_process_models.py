"""Process models, against SciPy's simulation in continuous time."""

import jax
import numpy as np
import pytest
from scipy.signal import lsim

import jaxsps
from jaxsps import InputError

# Options, θ without the offset, and the transfer function without the dead time.
PLANTS = [
    ({}, [2, 9, 3.3], ([2], [9, 1])),
    ({"poles": 2}, [-1.5, 6, 0.3, 1.7], ([-1.5], [36, 3.6, 1])),
    ({"poles": 2, "zero": True}, [2, 6, 1.5, -4, 2.5], ([-8, 2], [36, 18, 1])),
    ({"poles": 0, "integrating": True}, [0.1, 4.6], ([0.1], [1, 0])),
    ({"integrating": True}, [0.1, 5, 0.4], ([0.1], [5, 1, 0])),
]
DT = 0.5


def held_input(seed=0, n=300):
    return np.repeat(np.random.default_rng(seed).normal(size=n // 15), 15)


def response(system, dead_time, u):
    """From rest, on a grid five times as fine as the samples."""
    fine = np.pad(np.repeat(u, 5), (round(5 * dead_time / DT), 0))[: 5 * len(u)]
    return lsim(system, fine, np.arange(len(fine)) * DT / 5, interp=False)[1][::5]


@pytest.mark.parametrize("options, theta, system", PLANTS)
def test_the_plant_is_recovered_from_a_clean_record(options, theta, system):
    u = held_input()
    model = jaxsps.process(u, 7 + response(system, theta[-1], u), dt=DT, at_rest=True, **options)
    np.testing.assert_allclose(model.estimate, [*theta, 7], rtol=1e-4)
    assert model.converged


@pytest.mark.parametrize("options, theta, system", PLANTS)
@pytest.mark.slow
def test_both_exports_respond_as_the_plant_does(options, theta, system):
    import control

    u = held_input()
    y = response(system, theta[-1], u)
    noise = 1e-5 * np.random.default_rng(0).normal(size=len(u))
    report = jaxsps.analyze(jaxsps.process(u, y + noise, dt=DT, at_rest=True, **options), key=0)
    sampled = control.forced_response(report.to_control(), U=u).outputs
    np.testing.assert_allclose(sampled, y, atol=1e-3)
    expected = control.tf(*system)(0.2j) * np.exp(-0.2j * theta[-1])
    np.testing.assert_allclose(report.to_control(continuous=True)(0.2j), expected, rtol=1e-3)


def test_a_running_plant_with_two_inputs_is_recovered():
    u = np.column_stack([held_input(seed, 600) for seed in (1, 2)]) + 3
    y = response(([2], [9, 1]), 3.3, u[:, 0]) + response(([-1], [4, 1]), 0.7, u[:, 1])
    noise = 1e-3 * np.random.default_rng(0).normal(size=400)
    model = jaxsps.process(u[200:], y[200:] + noise, dt=DT)
    np.testing.assert_allclose(model.estimate[:6], [2, 9, 3.3, -1, 4, 0.7], rtol=0.01)


def noisy_model(u, y):
    return jaxsps.process(u, y, dt=DT, at_rest=True)


def noisy_record():
    u = held_input()
    return u, response(([2], [9, 1]), 3.3, u) + 0.1 * np.random.default_rng(1).normal(size=300)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["sps", "dp", "lscr", "spcr"])
def test_every_general_method_takes_it(method):
    lags = {"noise_lags": 1, "input_lags": 4} if method in ("lscr", "spcr") else {}
    region = getattr(jaxsps, method)(noisy_model(*noisy_record()), key=0, **lags)
    inside = jaxsps.contains(region, np.array([[2, 9, 3.3, 0], [1, 9, 3.3, 0]]))
    assert inside.tolist() == [True, False] and region.guarantee != "approximate"


@pytest.mark.slow
def test_it_is_fitted_under_jit():
    with jax.enable_x64():
        traced = jax.jit(lambda u, y: noisy_model(u, y).estimate)(*noisy_record())
    np.testing.assert_allclose(traced, noisy_model(*noisy_record()).estimate, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("options", [{"poles": 3}, {"poles": 0}, {"zero": True}])
def test_an_impossible_structure_is_refused(options):
    with pytest.raises(InputError, match="does not suit"):
        jaxsps.process(*noisy_record(), **options)
