"""Tests that redraw the input: their formulas, their coverage in any noise, and their checks."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.signal import lfilter, max_len_seq
from scipy.stats import binom, chisquare

import jaxsps
from jaxsps._backend.precision import eager_float64
from jaxsps.models.redrawn import redrawn
from tests.support import assert_rate, assert_rate_below, hair_dryer, near

THETA = np.array([1.0, 0.5])


def drifting(seed, n, b=(0, 1, 0.5), a=(1,), **design):
    u = np.asarray(jaxsps.random_input(seed, n, **design))
    rng = np.random.default_rng(seed)
    return u, lfilter(b, a, u) + 0.1 * np.cumsum(rng.normal(size=n)) + 0.2 * rng.exponential(size=n)


def inputs_and_filter(model, law, m):
    with eager_float64():
        plan = redrawn(model, law, 0, m)
        return plan.draws.inputs(np.arange(m))[:, 0], plan.whitener.weights, plan.whitener.rows


@pytest.mark.parametrize("n", [40, 400, 6000])
def test_ranks_and_single_intervals_are_the_formulas(n):
    u, y = drifting(1, n, switch=0.4)
    model = jaxsps.fir(u, y, 2, offset=True)
    inputs, weights, rows = inputs_and_filter(model, "switches", 40)
    assert np.array_equal(inputs[0], u) and (len(weights) > 1) == (n > 40)

    def white(x):
        kept = lfilter(weights, 1, x)[rows.samples()]
        return kept - kept.mean()

    designs = [np.column_stack([white(np.roll(x, k)) for k in (1, 2)]) for x in inputs]
    region = jaxsps.sps(model, key=0, m=40, redraw="switches")
    thetas = near(region, 300)
    errors = white(y)[:, None] - designs[0] @ thetas.T
    values = np.array([np.sum((np.linalg.qr(x)[0].T @ errors) ** 2, axis=0) for x in designs])
    assert region.names == ("u[t-1]", "u[t-2]") and region.guarantee == "exact"
    assert np.array_equal(jaxsps.rank(region, thetas), 1 + np.sum(values[1:] < values[0], axis=0))

    fits = np.array([np.linalg.lstsq(np.hstack([designs[0], x]), white(y))[0] for x in designs[1:]])
    ends = (fits[:, :2] - abs(fits[:, 2:])).min(0), (fits[:, :2] + abs(fits[:, 2:])).max(0)
    found = jaxsps.single_intervals(model, key=0, m=40, redraw="switches")
    np.testing.assert_allclose(found, ends, atol=1e-6)


@pytest.mark.parametrize("past_outputs", [0, 1])
def test_the_shortcut_for_long_records_gives_the_plain_sums(past_outputs, monkeypatch):
    (u, y), v = drifting(2, 500, switch=0.3), np.asarray(jaxsps.random_input(3, 500))
    inputs, options = np.column_stack([u, v + 5]), {"key": 0, "m": 40, "redraw": "switches"}
    model = jaxsps.arx(inputs, y, past_outputs, [3, 2], delay=[1, 2], extra=2, offset=True)

    def answers():
        methods = jaxsps.iv_sps if past_outputs else jaxsps.sps, jaxsps.ud_sps
        forms = [method(model, **options).test.forms for method in methods]
        return *forms, jaxsps.single_intervals(model, **options).upper

    plain = answers()
    monkeypatch.setattr("jaxsps.models.input_columns._LONG", 0)
    for found, expected in zip(answers(), plain):
        np.testing.assert_allclose(found, expected, rtol=1e-7, atol=1e-7)


def test_redraws_are_uniform_and_keep_the_clock_and_the_first_part():
    u = np.repeat([0.0, 1, 1, 0, 0, 0, 1], 1)
    inputs = inputs_and_filter(jaxsps.fir(u, u**2 + np.arange(7), 1), "switches", 2000)[0]
    counts = np.unique(inputs, axis=0, return_counts=True)[1]
    assert len(counts) == 20 and chisquare(counts).pvalue > 1e-3
    u = np.repeat(np.random.default_rng(0).normal(size=101), 4)[2:]
    inputs = inputs_and_filter(jaxsps.fir(u, np.sin(np.arange(402)), 1), "levels", 5)[0]
    assert np.array_equal(inputs[:, :80], [u[:80]] * 5) and (inputs[1] != u).mean() > 0.7
    assert np.array_equal(np.sort(inputs), [np.sort(u)] * 5)
    assert not np.ptp(inputs[:, 2:].reshape(5, -1, 4), axis=2).any()


def bad_noises(key, n):
    """A walk, load steps, a sinusoid, biased and skewed noise, and an unknown initial state."""
    white, loads, phase = jax.random.normal(key, (3, n))
    t = jnp.arange(n)
    return jnp.stack(
        [
            0.3 * jnp.cumsum(white),
            jnp.cumsum(loads * (jnp.abs(phase) < 4 / n)) + 0.05 * white,
            jnp.sin(0.15 * t + 9 * phase[0]) + 0.05 * white,
            3 + jnp.exp(white),
            10 * phase[0] * 0.95**t + 0.1 * white,
        ]
    )


@pytest.mark.slow
@pytest.mark.parametrize(("n", "trials"), [(30, 2000), (1000, 500)])
def test_coverage_is_exact_in_any_noise_where_signs_fail(n, trials):
    def trial(key):
        first, second = jax.random.split(key)
        u, options = jaxsps.random_input(first, n, switch=0.3), {"key": key, "m": 20}

        def holds(noise):
            model = jaxsps.fir(u, jnp.convolve(u, np.append(0, THETA))[:n] + noise, 2)
            region = jaxsps.sps(model, confidence=0.8, redraw="switches", **options)
            low, high = jaxsps.single_intervals(model, confidence=0.8, redraw="switches", **options)
            signs = jaxsps.contains(jaxsps.sps(model, confidence=0.8, **options), THETA)
            return jaxsps.contains(region, THETA), (low <= THETA) & (high >= THETA), signs

        return jax.vmap(holds)(bad_noises(second, n))

    region, single, signs = jaxsps.monte_carlo(trial, key=n, trials=trials)
    for kind in range(5):
        assert_rate(region[:, kind], 0.8)
        assert_rate_below(signs[:, kind], 0.8)
    assert single.sum(axis=0).min() >= binom.ppf(1e-4, trials, 0.8)


def closed_loop(seed, n):
    r, noise = drifting(seed, n, b=(0,))
    y = lfilter([0, 0.5], [1, -0.3], r) + lfilter([1], [1, -0.3], noise)
    return jaxsps.arx(r - y, y, 1, 1, reference=r), [0.8, 0.5], "switches"


def arx(seed, n):
    u, noise = drifting(seed, n, b=(0,), clock=2)
    y = lfilter([0, 0.5], [1, -0.8], u) + lfilter([1], [1, -0.8], noise)
    return jaxsps.arx(u, y, 1, 1, offset=True), [0.8, 0.5], "switches"


def laguerre(seed, n):
    u, y = drifting(seed, n + 50, (0, 0.6), (1, -0.8), levels=(20, 22))
    return jaxsps.laguerre(u[50:], y[50:], 1, 0.8), [1.0], "switches"


def output_error(seed, n):
    u, y = drifting(seed, n + 50, (0, 0.6), (1, -0.8))
    return jaxsps.polynomial(u[50:], y[50:], nb=1, nf=1, offset=True), [0.6, 0.8], "switches"


def two_inputs_and_experiments(seed, n):
    rng = np.random.default_rng(seed)
    inputs = [rng.normal(size=(n // 2, 2)) for _ in range(2)]
    outputs = [np.roll(u @ THETA, 1) + np.cumsum(rng.normal(size=n // 2)) for u in inputs]
    return jaxsps.fir(inputs, outputs, 1, offset="each"), THETA, "levels"


def own_law(seed, n):
    def draw(key):
        rng = np.random.default_rng(np.asarray(jax.random.key_data(key)))
        return lfilter([1], [1, -0.8], rng.normal(size=n))

    u = draw(jax.random.key(seed))
    return jaxsps.fir(u, lfilter([0, *THETA], 1, u) + drifting(seed, n, (0,))[1], 2), THETA, draw


@pytest.mark.slow
@pytest.mark.parametrize(
    "case", [arx, closed_loop, laguerre, output_error, two_inputs_and_experiments, own_law]
)
def test_every_kind_of_model_is_exact_and_rejects_a_wrong_parameter(case):
    found = []
    for seed in range(120):
        model, truth, law = case(seed, 200)
        region = jaxsps.sps(model, key=seed, m=10, confidence=0.5, redraw=law)
        found.append(jaxsps.contains(region, [truth, np.multiply(truth, 0.6)]))
    assert_rate(np.array(found)[:, 0], 0.5)
    assert np.mean(found, axis=0)[1] < 0.25


def test_in_white_noise_it_is_nearly_as_tight_as_signs_and_the_length_is_predicted():
    def model(seed, n):
        u = np.asarray(jaxsps.random_input(seed, n))
        noise = np.random.default_rng(seed).normal(size=n)
        return jaxsps.fir(u, lfilter([0, *THETA], 1, u) + noise, 2, offset=True)

    def width(n, **options):
        ends = (
            jaxsps.single_intervals(model(k, n), [1, 1, 0][: 3 - len(options)], key=k, **options)
            for k in range(8)
        )
        return np.mean([upper - lower for lower, upper in ends])

    assert width(1000, redraw="switches") < 1.25 * width(1000)
    length = jaxsps.analyze(model(9, 1000), key=0, redraw="switches").length_for(0.1)
    assert 0.7 < (width(length, redraw="switches") / 0.1) ** 2 < 1.3


def test_the_verdict_and_the_scans_find_the_structure_under_drift():
    u, y = drifting(0, 500, b=(0, 0, 0, 1, 0.5))
    options = {"key": 0, "redraw": "switches"}
    assert jaxsps.select_delay(u, y, max_order=4, max_delay=5, **options).delay == 3
    assert jaxsps.select_order(u, y, max_order=3, delay=3, **options).order == 2
    short = jaxsps.fir(u, y, 1, delay=3)
    assert jaxsps.extra_p_value(short, **options) == 0.01
    assert jaxsps.detect_undermodelling(jaxsps.ud_sps(short, **options)).detected
    late = jaxsps.analyze(jaxsps.fir(u, np.roll(y, 60), 2), **options)
    assert late.reason.code == "far lag"
    report = jaxsps.analyze(jaxsps.fir(u, y + 7, 2, delay=3, offset=True), **options)
    assert "offset" not in report.single and report.single_guarantee == "at least"
    assert abs(np.nanmean(jaxsps.validate(report, u, y + 7).simulated - y - 7)) < 0.05


RNG = np.random.default_rng(0)
NOT_RANDOM = {
    "step test": np.repeat([0.0, 1, 0], [100, 83, 217]),
    "periodic|repeats": 1.0 * (np.arange(400) % 17 < 6),
    "every tick": np.repeat([0.0, 1] * 20, 10),
    "shift register": np.repeat(1.0 * max_len_seq(9)[0][:200], 2),
    "not geometric": np.repeat(
        [0.0, 1] * 60, RNG.choice([1, 1, 1, 1, 3, 3, 3, 3, 12], 120) + RNG.integers(2, size=120)
    )[:400],
}


@pytest.mark.parametrize("reason", NOT_RANDOM)
def test_an_input_that_was_not_drawn_at_random_is_never_exact(reason):
    model = jaxsps.fir(u := NOT_RANDOM[reason], np.roll(u, 1) + np.sin(np.arange(400) ** 2), 1)
    region = jaxsps.sps(model, key=0, redraw="switches")
    assert region.guarantee == "approximate" and re.search(reason, repr(region))
    with pytest.warns(UserWarning, match=reason):
        jaxsps.single_intervals(model, key=0, redraw="switches")


def test_staircases_long_tails_and_unlike_draws_are_never_exact():
    def region(u, law):
        model = jaxsps.fir(u, np.roll(u, 1) + np.sin(np.arange(len(u)) ** 2), 1)
        return jaxsps.sps(model, key=0, redraw=law)

    u = drifting(0, 200)[0]
    assert "staircase" in region(np.repeat(np.arange(20.0), 10), "levels").caveat
    assert region(np.pad(u, (0, 90), "edge"), "switches").guarantee == "approximate"
    assert "roughness" in region(u, lambda key: jaxsps.random_input(key, 200, switch=0.8)).caveat
    with pytest.raises(jaxsps.InputError, match="every key"):
        region(u, lambda key: u[::-1])


@pytest.mark.slow
def test_process_models_end_in_a_report_that_can_be_drawn():
    for seed in (0, 3):
        u, noise = drifting(seed, 500, b=(0,))
        for integrating in (False, True):
            y = lfilter([0, 0.6], np.poly([0.7, 1][: 1 + integrating]), u) + noise
            model = jaxsps.process(u, y, integrating=integrating)
            lower, upper = jaxsps.single_intervals(model, key=0, redraw="switches", confidence=0.99)
            assert lower[0] < 2 < upper[0] < 3.5
    report = jaxsps.identify(u, lfilter([0, 0.6], [1, -0.7], u) + noise, key=0, redraw="switches")
    assert report.trusted and report.guarantee == "approximate"
    assert "input is redrawn" in jaxsps.plot.report_page(report)


def test_random_inputs_are_seldom_doubted():
    designs = [{}, {"switch": 0.5}, {"switch": 0.05}, {"clock": 3, "switch": 0.8}]
    records = (drifting(seed, 600, **designs[seed % 4]) for seed in range(300))
    with eager_float64():
        assert sum(bool(redrawn(jaxsps.fir(*x, 1), "switches", 0, 2).caveat) for x in records) <= 4


@pytest.mark.parametrize(
    ("build", "options", "message"),
    [
        (lambda u, y: jaxsps.fir(y, u, 1), {}, "two levels"),
        (jaxsps.linear, {}, "model of an input"),
        (lambda u, y: jaxsps.polynomial(u, y, nb=1, nc=1), {}, "needs no model"),
        (lambda u, y: jaxsps.fir(u, y, 1), {"block": 2}, "place of"),
        (lambda u, y: jaxsps.fir(u, y, 1), {"redraw": "prbs"}, "'switches', 'levels'"),
        (lambda u, y: jaxsps.fir(u, y, 1), {"redraw": lambda key: np.ones(3)}, "whole input"),
    ],
)
def test_what_cannot_be_redrawn_is_refused(build, options, message):
    with pytest.raises(jaxsps.InputError, match=message):
        jaxsps.sps(build(*drifting(0, 60)), **{"key": 0, "redraw": "switches", **options})


def test_the_hair_dryer_has_an_exact_report():
    model = jaxsps.fir(*hair_dryer(), 30, offset=True)
    assert "random input" in jaxsps.analyze(model, key=0).to_dict()["diagnostics"]["codes"]
    report = jaxsps.analyze(model, key=0, redraw="switches")
    assert report.trusted and report.guarantee == "exact"
    assert np.ptp(report.single["gain of u"]) <= 0.1
