import control
import jax
import numpy as np
import pandas as pd
import pytest
from scipy.signal import freqz, lfilter
from scipy.stats import f

import jaxsps
from tests.support import assert_rate, record

U, Y = record(n=200, a=(1, -0.5), b=(0, 0, 1, 0.5), noise=0.2)
OMEGA, TIMES = np.linspace(0.02, 3.1, 60), np.arange(12)


def responses(b, a):
    """The four kinds, from SciPy."""
    complex_ = freqz(b, a, OMEGA)[1]
    impulse = lfilter(b, a, TIMES == 0)
    return {
        "impulse": impulse,
        "step": np.cumsum(impulse),
        "magnitude": abs(complex_),
        "phase": np.unwrap(np.angle(complex_)),
        "complex": complex_,
    }


@pytest.mark.parametrize("na", [0, 1])
@pytest.mark.slow
def test_guaranteed_bands_hold_every_member_tightly(na):
    model = jaxsps.arx(U, Y, na, 3 - na, delay=2)
    region = jaxsps.iv_sps(model, key=0)
    members = np.vstack([jaxsps.sample(region, 500, key=0), jaxsps.boundary(region, count=500)])
    curves = [
        responses([0, 0, *theta[na:]], [1, *-theta[:na]]) for theta in (region.estimate, *members)
    ]
    for kind in ("impulse", "step", "magnitude", "phase"):
        band = jaxsps.response_band(
            region, model, kind, TIMES if kind in ("impulse", "step") else OMEGA
        )
        values = np.array([curve[kind] for curve in curves])
        np.testing.assert_allclose(band.estimate, values[0], atol=1e-12)
        assert band.guaranteed == (na == 0 or kind in ("magnitude", "phase"))
        slack = 0 if band.guaranteed else 0.05 * np.ptp(values, axis=0)
        assert (band.lower - slack <= values).all() and (values <= band.upper + slack).all()
        tight = band.upper - band.lower <= 1.5 * np.ptp(values, axis=0) + 1e-12
        # A ratio's bound is looser where the region's image is thin: the phase near frequency 0.
        assert tight[3 * na :].all()
    distances = np.abs([curve["complex"] - curves[0]["complex"] for curve in curves]).max(axis=0)
    assert (distances <= band.radius).all() and (band.radius < (2 if na else 1.5) * distances).all()
    gain, gains = (
        jaxsps.static_gain(region, model),
        members[:, na:].sum(1) / (1 - members[:, :na].sum(1)),
    )
    assert (
        gain.guaranteed
        and gain.lower <= gains.min()
        and gains.max() <= gain.upper < gain.lower + 1.2 * np.ptp(gains)
    )


@pytest.mark.slow
def test_the_true_response_is_wholly_inside_at_least_as_often_as_stated():
    truth = responses([0, *jaxsps.systems.PAPER_FIR_THETA], 1)

    def trial(key):
        model = jaxsps.fir(*jaxsps.systems.paper_fir(key, 50), 2)
        region = jaxsps.sps(model, key=key, confidence=0.8, m=10)
        kinds = {"step": TIMES, "magnitude": OMEGA, "phase": OMEGA}
        bands = {kind: jaxsps.response_band(region, model, kind, at) for kind, at in kinds.items()}
        held = [
            ((b.lower <= truth[k] + 1e-15) & (truth[k] <= b.upper + 1e-15)).all()
            for k, b in bands.items()
        ]
        return held, jaxsps.contains(region, jaxsps.systems.PAPER_FIR_THETA)

    held, inside = jaxsps.monte_carlo(trial, key=0, trials=2000)
    assert_rate(inside, 0.8)
    assert (np.array(held) >= inside).all() and np.all(held, axis=0).mean() < 0.9


def test_general_regions_give_sampled_bands():
    model = jaxsps.polynomial(
        U[:80], lfilter([0, 1], [1, -0.5], U[:80]) + 0.05 * U[80:160], nb=1, nf=1, at_rest=True
    )
    region, truth = jaxsps.sps(model, key=0), responses([0, 1], [1, -0.5])
    for kind, at in [("step", TIMES), ("phase", OMEGA)]:
        band = jaxsps.response_band(region, model, kind, at)
        assert (
            not band.guaranteed
            and (band.lower <= truth[kind]).all()
            and (truth[kind] <= band.upper).all()
        )
    gain = jaxsps.static_gain(region, model)
    assert not gain.guaranteed and 1.9 < gain.lower < 2 < gain.upper < 2.1


@pytest.mark.slow
def test_empty_and_unbounded_regions():
    short, weak = jaxsps.fir(U, Y, 1, delay=2), jaxsps.arx(U[:20], Y[100:120], 2, 2)
    for kind in ("step", "magnitude", "phase"):
        band = jaxsps.response_band(jaxsps.ud_sps(short, key=0), short, kind, [2, 3])
        assert (band.lower == np.inf).all() and (band.upper == -np.inf).all()
    region = jaxsps.iv_sps(weak, key=0)
    band, phase = (
        jaxsps.response_band(region, weak, kind, [1.0]) for kind in ("magnitude", "phase")
    )
    assert (band.lower, band.upper, band.radius) == (0, np.inf, np.inf)
    assert phase.upper - phase.lower == pytest.approx(2 * np.pi)
    assert (
        jaxsps.static_gain(region, weak).upper
        == jaxsps.response_band(region, weak, "step", [3]).upper
        == np.inf
    )


def test_sample_time_and_prediction():
    model = jaxsps.fir({"a": U, "b": U[::-1]}, Y + 3, [2, 3], offset=True)
    region = jaxsps.sps(model, key=0)
    for kind, at, scaled in [("step", TIMES, 0.08 * TIMES), ("magnitude", OMEGA, OMEGA / 0.08)]:
        physical = jaxsps.response_band(region, model, kind, scaled, input="b", sample_time=0.08)
        np.testing.assert_allclose(
            physical.upper, jaxsps.response_band(region, model, kind, at, input=1).upper
        )
    band, theta = jaxsps.prediction_band(region, model, {"b": U[:30], "a": Y[:30]}), region.estimate
    expected = lfilter([0, *theta[:2]], 1, Y[:30]) + lfilter([0, *theta[2:5]], 1, U[:30]) + theta[5]
    np.testing.assert_allclose(band.estimate, expected)
    assert band.guaranteed and (band.lower < expected).all() and (expected < band.upper).all()
    for call, message in [
        (lambda: jaxsps.static_gain(region, model), "input must be one of"),
        (lambda: jaxsps.response_band(region, model, "step", [0.5], input=0), "multiples of 1"),
        (lambda: jaxsps.static_gain(region, jaxsps.fir(U, Y, 2)), "the region was made from"),
    ]:
        with pytest.raises(jaxsps.InputError, match=message):
            call()


TWO = np.column_stack([U, U[::-1]])


@pytest.mark.parametrize(
    "make",
    [
        lambda: jaxsps.arx(U, Y, 3, 1, at_rest=True),
        lambda: jaxsps.arx(U, Y, 1, 4, delay=0, at_rest=True),
        lambda: jaxsps.fir(U, Y, 2, delay=25, at_rest=True),
        lambda: jaxsps.arx(TWO, Y, 2, [1, 2], delay=[9, 0], at_rest=True),
        lambda: jaxsps.laguerre(TWO, Y, [3, 1], 0.6, delay=[0, 4], at_rest=True),
        lambda: jaxsps.kautz(U, Y, 3, 0.5 + 0.4j, delay=2, at_rest=True),
        lambda: jaxsps.polynomial(U, Y, na=1, nb=2, nf=1, delay=2, at_rest=True),
    ],
)
def test_exported_models_simulate_as_ours_do(make):
    model = make()
    region, inputs = jaxsps.sps(model, key=0), model.inputs
    system = jaxsps.to_control(region, model, sample_time=0.5)
    outputs = sum(
        control.forced_response(system[0, j], U=u).outputs for j, u in enumerate(inputs.T)
    )
    # The model's own noise map must find no noise in that output.
    if model.dynamics.na and not model.dynamics.nf:
        d = model.dynamics
        noise = jaxsps.arx(inputs, outputs, d.na, d.nb, delay=d.delay, at_rest=True).noise(
            region.estimate
        )
    elif model.dynamics.nf:
        with jax.enable_x64(True):
            noise = jax.jit(model.noise_map.recover)(region.estimate, outputs)
    else:
        noise = outputs - model.regressors @ region.estimate
    assert system.dt == 0.5 and np.abs(np.asarray(noise)).max() < 1e-8
    if model.dynamics.pole:
        np.testing.assert_allclose(
            jaxsps.prediction_band(region, model, inputs).estimate, outputs, atol=1e-9
        )
        band = jaxsps.response_band(region, model, "magnitude", OMEGA, input=0)
        np.testing.assert_allclose(band.estimate, abs(system[0, 0](np.exp(1j * OMEGA))), rtol=1e-9)
    assert len(jaxsps.to_control(region, model, [region.estimate] * 3)) == 3


def test_the_classical_ellipsoid_follows_the_textbook():
    model = jaxsps.fir(U, Y, 3)
    theta, (squares,), *_ = np.linalg.lstsq(model.regressors, model.outputs)
    found, n = jaxsps.f_ellipsoid(model, confidence=0.9), 196
    np.testing.assert_allclose(found.center, theta)
    np.testing.assert_allclose(found.matrix, model.regressors.T @ model.regressors / n)
    assert found.level == pytest.approx(3 * squares / (n - 3) * f.ppf(0.9, 3, n - 3) / n)


def test_labels_are_followed_or_refused():
    u, y = record()
    model = jaxsps.fir({"heater": u, "fan": u[::-1]}, y, 1)
    region, new = jaxsps.sps(model, key=0), {"fan": np.zeros(3), "heater": np.ones(3)}
    assert jaxsps.prediction_band(region, model, new).estimate[-1] == region.estimate[0]
    with pytest.raises(jaxsps.InputError, match="they must be"):
        jaxsps.prediction_band(region, model, {"fan": np.zeros(3), "Heater": np.ones(3)})
    backward = pd.Series(region.estimate, region.names)[::-1]
    assert jaxsps.rank(region, backward) == jaxsps.rank(region, backward.to_frame().T) == 1
    assert jaxsps.intervals(region, backward) == jaxsps.intervals(region, region.estimate)
    assert jaxsps.static_gain(region, model, input=np.int64(1)).estimate == region.estimate[1]


def test_a_model_with_another_pole_is_refused():
    slow, fast = (jaxsps.laguerre(*record(n=200), 2, pole) for pole in (0.5, 0.1))
    with pytest.raises(jaxsps.InputError, match="another pole"):
        jaxsps.static_gain(jaxsps.sps(fast, key=0), slow)


@pytest.mark.slow
def test_a_step_band_has_the_gradient_of_finite_differences():
    u, y = record()

    def top(y):
        model = jaxsps.fir(u, y, 2)
        return jaxsps.response_band(jaxsps.sps(model, key=0), model, "step", [0, 2]).upper.sum()

    with jax.enable_x64(True):
        slope = jax.jit(jax.grad(top))(y) @ u
        np.testing.assert_allclose(slope, (top(y + 1e-6 * u) - top(y - 1e-6 * u)) / 2e-6, rtol=1e-5)


@pytest.mark.parametrize("count", [3, 400])
def test_an_unbounded_region_has_an_unbounded_band_at_any_number_of_frequencies(count):
    u = 1.0 * (np.arange(100) > 50)
    model = jaxsps.fir(u, np.roll(u, 1) + record(b=(0,), noise=0.1)[1], 2)
    region, omega = jaxsps.sps(model, key=0), np.geomspace(0.01, 3, count)
    size, phase = (jaxsps.response_band(region, model, k, omega) for k in ("magnitude", "phase"))
    assert (
        (size.lower == 0).all() and (size.upper == np.inf).all() and (size.radius == np.inf).all()
    )
    np.testing.assert_allclose(phase.upper - phase.lower, 2 * np.pi)
