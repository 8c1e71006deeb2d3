"""From a record to a chosen model."""

import json

import numpy as np
import pytest
from scipy.signal import lfilter

import jaxsps
from benchmarks.cases import held, lag
from benchmarks.identification import simulated
from jaxsps import InputError
from tests.support import gas_furnace, hair_dryer


def holds(report, name, truth):
    return report.single[name][1] <= truth <= report.single[name][2]


def test_a_step_test_gives_gain_time_constant_and_dead_time_in_seconds():
    u, y, (gain, tau, dead) = simulated(np.random.default_rng(1), "one lag", "step", "white")
    report = jaxsps.identify(u, y, key=0, dt=2)
    assert report.trusted and report.guarantee == report.single_guarantee == "approximate"
    for name, truth in {"gain": gain, "time constant": 2 * tau, "dead time": 2 * dead}.items():
        assert holds(report, f"{name} of u", truth)
    _, lower, upper = report.derived["time to 63% of u"]
    assert lower < 2 * (tau + dead) < upper < 1.3 * lower
    assert json.loads(json.dumps(report.to_dict()))["paths"] == {"u": True}
    assert "exact" not in repr(report) and "at least" not in repr(report)


@pytest.mark.parametrize("first", [0, 1])
def test_a_step_in_the_first_or_second_row(first):
    u = 1.0 * (np.arange(200) >= first)
    y = 5 + lfilter([0, 0, 0.1], [1, -0.95], u) + 0.02 * np.random.default_rng(0).normal(size=200)
    report = jaxsps.identify(u, y, key=0, at_rest=first == 0)
    assert (
        report.trusted
        and holds(report, "gain of u", 2)
        and np.ptp(report.single["gain of u"]) < 0.5
    )


@pytest.mark.slow
def test_two_resonances_need_more_than_a_process_model():
    rng = np.random.default_rng(0)
    u, poles = rng.normal(size=600), 0.96 * np.exp(1j * np.array([0.3, -0.3, 1.1, -1.1]))
    y = lfilter([0, 0.2, 0.1], np.poly(poles).real, u) + 0.05 * rng.normal(size=600)
    report = jaxsps.identify(u, y, key=0)
    assert report.trusted and holds(report, "gain of u", 0.3 / np.prod(1 - poles).real)
    found = sorted(v[0] for k, v in report.derived.items() if k.startswith("natural frequency"))
    np.testing.assert_allclose(found, np.abs(np.log(poles[::2])), rtol=0.01)


def test_an_input_without_effect_is_named():
    rng = np.random.default_rng(0)
    u = np.column_stack([held(rng, 10, 300), held(rng, 15, 300)])
    report = jaxsps.identify(u, lag(u[:, 0], 2, 0.9) + 0.1 * rng.normal(size=300), key=0)
    assert report.trusted and report.paths == {"u1": True, "u2": False}


def test_experiments_at_different_levels_share_one_gain():
    rng = np.random.default_rng(0)
    inputs = [level + held(rng, 20, 150) for level in (0, 5)]
    outputs = [lag(u, 2, 0.9) + k + 0.1 * rng.normal(size=150) for k, u in enumerate(inputs)]
    report = jaxsps.identify(inputs, outputs, key=0)
    assert report.trusted and holds(report, "gain of u", 2)


def test_a_closed_loop_with_its_reference():
    rng = np.random.default_rng(0)
    r, noise = held(rng, 60, 900), lfilter([0.1], [1, -0.9], rng.normal(size=900))
    # The plant is 0.2 q⁻²/(1 − 0.9 q⁻¹), and the controller (0.8 − 0.7 q⁻¹)/(1 − q⁻¹).
    closed = np.polynomial.polynomial.polyadd(np.convolve([1, -0.9], [1, -1]), [0, 0, 0.16, -0.14])
    u = lfilter(np.convolve([0.8, -0.7], [1, -0.9]), closed, r - noise)
    report = jaxsps.identify(u, lfilter([0, 0, 0.2], [1, -0.9], u) + noise, key=0, reference=r)
    assert report.trusted and holds(report, "gain of u", 2)


@pytest.mark.parametrize(
    "u, message", [(np.ones(100), "never changes"), (np.arange(6.0), "too few for any model")]
)
def test_a_useless_record_gets_one_clear_error(u, message):
    with pytest.raises(InputError, match=message):
        jaxsps.identify(u, np.random.default_rng(0).normal(size=len(u)), key=0)


@pytest.mark.slow
@pytest.mark.parametrize("record, least_fit", [(gas_furnace, 70), (hair_dryer, 87)])
def test_published_records(record, least_fit):
    report = jaxsps.identify(*record(), key=0)
    assert (
        report.trusted and report.fit > least_fit and np.isfinite(report.single["gain of u"]).all()
    )


def awkward():
    rng = np.random.default_rng(7)
    return np.repeat(rng.choice([-1.0, 1.0], 21), 20)[:400], rng.normal(size=400)


def test_a_step_test_that_ends_too_soon_keeps_the_sign_of_the_gain():
    u = 1.0 * (np.arange(400) >= 30)
    report = jaxsps.identify(u, lfilter([0, 0.001], [1, -0.999], u) + 0.02 * awkward()[1], key=0)
    assert report.single["gain of u"][0] > 0


@pytest.mark.slow
def test_a_long_dead_time_does_not_turn_pure_noise_into_a_path():
    rng = np.random.default_rng(100)
    u = np.repeat(rng.choice([-1.0, 1.0], 27), 15)[:400]
    assert jaxsps.identify(u, rng.normal(size=400), key=0).paths == {"u": False}


@pytest.mark.parametrize("noise", [0, 0.1])
def test_a_plain_gain_is_reported_as_one(noise):
    u, errors = awkward()
    report = jaxsps.identify(u, -3 * u + noise * errors, key=0)
    assert report.trusted and report.names == ("u[t]", "offset")
    assert holds(report, "gain of u", -3) and report.estimate[0] == pytest.approx(-3, abs=0.02)


@pytest.mark.slow
def test_an_unstable_plant_is_not_trusted():
    u, errors = awkward()
    report = jaxsps.identify(u, lfilter([0, 0.1], [1, -1.01], u) + 0.05 * errors, key=0)
    assert not report.trusted
