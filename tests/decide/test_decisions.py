"""Validation, margins and changes, against python-control and the roots of closed loops."""

import control
import numpy as np
import pytest
from scipy.signal import lfilter

import jaxsps
from jaxsps import InputError
from tests.support import record

PI = ([0.5, -0.3], [1, -1])
MODELS = {
    "fir": ({"b": (0, 0.75, 0.3)}, lambda u, y: jaxsps.fir(u, y, 2)),
    "arx": ({"b": (0, 0.5), "a": (1, -0.7)}, lambda u, y: jaxsps.arx(u, y, 1, 1)),
}


def report_on(kind, seed=0):
    plant, build = MODELS[kind]
    return jaxsps.analyze(build(*record(seed, 300, **plant)), key=0)


def test_validation_simulates_the_estimate():
    report, (u, y) = report_on("fir"), record(1, 150, b=(0, 0.75, 0.3))
    found, expected = jaxsps.validate(report, u, y), lfilter([0, *report.estimate], 1, u)[2:]
    np.testing.assert_allclose(found.simulated[2:], expected)
    ratio = np.linalg.norm(y[2:] - expected) / np.linalg.norm(y[2:] - y[2:].mean())
    assert found.fit == pytest.approx(100 * (1 - ratio))


@pytest.mark.slow
def test_validation_fits_the_state_of_a_running_plant():
    u = np.random.default_rng(0).normal(size=900)
    y = lfilter([0, 0.1], [1, -0.97], u) + 1e-3 * np.random.default_rng(1).normal(size=900)
    report = jaxsps.analyze(jaxsps.process(u[:500], y[:500], at_rest=True), key=0)
    assert jaxsps.validate(report, u[700:], y[700:]).fit > 99


@pytest.mark.parametrize("kind", MODELS)
def test_certified_margins_bound_every_sampled_plant_closely(kind):
    report = report_on(kind)
    found, moduli = jaxsps.margins(report, PI), []
    shift = np.exp(-1j * np.linspace(1e-4, np.pi, 2000))
    for theta in jaxsps.sample(report.region, 300, key=0):
        b, a = ([0, *theta], [1, 0, 0]) if kind == "fir" else ([0, theta[1]], [1, -theta[0]])
        closed = np.convolve(PI[1], a) + np.convolve(PI[0], b)
        assert np.abs(np.roots(closed)).max() < 1
        inverse = np.polyval(closed[::-1], shift) / np.polyval(np.convolve(PI[1], a)[::-1], shift)
        moduli.append(np.abs(inverse).min())
    assert found.stable and found.guaranteed
    assert 0.9 * min(moduli) <= found.modulus <= min(*moduli, found.sampled.modulus)


def test_nominal_margins_are_those_of_python_control():
    report = report_on("arx")
    controller = control.tf(*PI, True)
    phase = control.stability_margins(controller * report.to_control())[1]
    found = jaxsps.margins(report, controller).nominal
    assert found.phase_margin == pytest.approx(phase, rel=1e-3)
    response = (controller * report.to_control())(np.exp(1j * np.linspace(0.01, np.pi, 999)))
    assert found.modulus == pytest.approx(np.abs(1 + response).min(), rel=1e-3)
    assert found.gain_margin == pytest.approx(-1 / response[-1].real)


def test_a_controller_that_suits_only_the_estimate_is_not_certified():
    report = report_on("fir")
    limit = jaxsps.margins(report, PI).nominal.gain_margin
    found = jaxsps.margins(report, (0.99 * limit * np.array(PI[0]), PI[1]))
    assert found.nominal.modulus > 0 and found.stable is False


def test_margins_of_a_process_model_are_labelled_as_sampled():
    u = np.random.default_rng(0).normal(size=300)
    y = lfilter([0, 0, 0.1], [1, -0.9], u) + 0.05 * np.random.default_rng(1).normal(size=300)
    found = jaxsps.margins(jaxsps.identify(u, y, key=0), control.tf([10, 1], [10, 0]))
    assert found.stable and not found.guaranteed and "no proof" in repr(found)


def test_an_untrusted_model_certifies_nothing():
    report = jaxsps.analyze(jaxsps.fir(*record(0, 300), 1), key=0)
    assert jaxsps.margins(report, PI).stable is None


def test_changes_are_found_and_false_alarms_are_rare():
    def change(seed, tap):
        taps = [(0, 0.75, -0.3), (0, tap, -0.3)]
        models = [jaxsps.fir(*record(2 * seed + k, 100, b), 2) for k, b in enumerate(taps)]
        return jaxsps.detect_change(*models, key=seed)

    assert sum(change(seed, 0.75).detected for seed in range(100)) <= 12
    assert sum(change(seed, 1.0).detected for seed in range(20)) >= 18
    _, lower, upper = change(0, 1.0).differences["gain of u"]
    assert 0 < lower < 0.25 < upper


def test_models_of_different_structure_are_refused():
    with pytest.raises(InputError, match="same structure"):
        jaxsps.detect_change(jaxsps.fir(*record(), 1), jaxsps.fir(*record(), 2), key=0)


def test_a_gain_is_not_compared_with_a_slope_or_a_stuck_sensor():
    u, y = record(b=(0, 0.2), a=(1, -0.8), noise=0.02)
    with pytest.raises(InputError, match="any integrator"):
        jaxsps.detect_change(jaxsps.process(u, y), jaxsps.process(u, y, integrating=True), key=0)
    with pytest.raises(InputError, match="never changes"):
        jaxsps.detect_change(jaxsps.fir(u, y, 2), jaxsps.fir(u, 0 * y, 2), key=0)


def test_an_improper_controller_is_refused():
    with pytest.raises(InputError, match="add a filter"):
        jaxsps.margins(report_on("fir"), control.tf([1, 1, 0.1], [1, 0]))
