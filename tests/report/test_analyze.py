import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.signal import lfilter

import jaxsps
from tests.support import assert_rate, assert_rate_below, record, step_test

U, Y = record(n=300)


@pytest.mark.slow
@pytest.mark.parametrize("noise_pole", [0, 0.5, 0.9])
def test_the_default_report_covers_under_coloured_noise(noise_pole):
    inside, verdicts, plain = [], [], []
    for seed in range(400):
        model = jaxsps.fir(
            *record(seed, 1000, input_pole=0.8, noise_pole=noise_pole), 2, offset=True
        )
        report = jaxsps.analyze(model, key=seed)
        inside.append(jaxsps.contains(report.region, [0.75, -0.3, 0]))
        plain.append(jaxsps.contains(jaxsps.sps(model, key=seed), [0.75, -0.3, 0]))
        verdicts.append(report.verdict)
        assert noise_pole == 0 or report.guarantee == "approximate"
    assert_rate(inside, 0.95)
    assert verdicts.count("undermodelled") <= 0.05 * 400 and "inconclusive" not in verdicts
    if noise_pole:
        assert_rate_below(plain, 0.92)
    for seed in range(20):
        short = jaxsps.fir(
            *record(seed, 1000, input_pole=0.8, noise_pole=noise_pole), 1, offset=True
        )
        assert jaxsps.analyze(short, key=seed).verdict == "undermodelled"


@pytest.mark.parametrize("switches", [1, 3, 12])
@pytest.mark.parametrize(("pole", "noise"), [(0.9, 0.3), (0.97, 0.02), (0.97, 0.3), (0.99, 0.1)])
def test_a_short_fir_on_a_slow_plant_is_not_passed(switches, pole, noise):
    u, passed = np.arange(600) * (switches + 1) // 600 % 2 * 1.0, 0
    for seed in range(10):
        y = lfilter([0, 1 - pole], [1, -pole], u) + noise * np.random.default_rng(seed).normal(
            size=600
        )
        report = jaxsps.analyze(jaxsps.fir(u, y, 5, offset=True), key=seed)
        _, lower, upper = report.gains["u"]
        passed += report.trusted and not lower < 1 < upper
    assert passed <= 1


def test_a_right_model_in_heavy_noise_is_not_called_inconclusive():
    verdicts = [
        jaxsps.analyze(jaxsps.fir(*record(seed, 300, noise=3), 2), key=seed).verdict
        for seed in range(100)
    ]
    assert verdicts.count("not rejected") >= 95


def test_each_verdict():
    def verdict(*data, **options):
        return jaxsps.analyze(jaxsps.fir(*data, **options), key=0).verdict

    assert verdict(U, Y, 1) == "undermodelled" and verdict(U, Y, 2) == "not rejected"
    assert jaxsps.analyze(jaxsps.linear(np.roll(U, 1)[:, None], Y), key=0).verdict == "not tested"
    assert verdict(*record(n=300, b=(0, 1, 0, 0, 0, 0.5)), 1) == "undermodelled"


def test_an_exact_fit_always_has_its_tiny_intervals():
    for seed in range(60):
        report = jaxsps.analyze(jaxsps.fir(*record(n=300, noise=0), 2), key=seed)
        assert report.verdict == "exact fit" and jaxsps.contains(report.region, [0.75, -0.3])
        np.testing.assert_allclose(report.intervals, [[0.75, -0.3]] * 2, atol=1e-10)


def test_independent_is_the_papers_method_untouched():
    model = jaxsps.fir(*record(n=300, noise_pole=0.8), 2)
    report = jaxsps.analyze(model, key=4, noise="independent")
    np.testing.assert_allclose(
        jaxsps.intervals(report.region), jaxsps.intervals(jaxsps.sps(model, key=4)), rtol=1e-12
    )
    assert "residuals are correlated" in str(report) and "exact" not in str(report)


def test_prefilter_finds_the_noise_spectrum_and_keeps_every_row():
    model = jaxsps.fir(*record(n=3000, noise_pole=0.8), 2, offset=True)
    white = jaxsps.prefilter(model)
    omega = np.pi * np.arange(len(model.outputs)) / len(model.outputs)
    ratio = np.log(white.noise_spectrum * np.abs(1 - 0.8 * np.exp(1j * omega)) ** 2)
    assert np.std(ratio) < 0.15 and white.guarantee == "approximate"
    errors = white.noise(np.array([0.75, -0.3, 0]))
    assert (
        len(errors) == len(model.outputs) and abs(np.corrcoef(errors[1:], errors[:-1])[0, 1]) < 0.06
    )


def test_the_weights_do_not_cross_experiments():
    (u, y), (v, z) = (record(seed, n, noise_pole=0.8) for seed, n in [(0, 300), (1, 200)])
    near, far = (
        jaxsps.prefilter(jaxsps.fir([u, v], [y, z + jump], 2, offset="each")) for jump in (0, 100)
    )
    np.testing.assert_allclose(near.noise_spectrum, far.noise_spectrum, rtol=1e-6)


def test_arx_reports_use_instruments_and_resist_output_error():
    u, clean = record(n=1000, a=(1, -0.8), b=(0, 1), noise=0)
    model = jaxsps.arx(u, clean + 0.5 * np.random.default_rng(5).normal(size=1000), 1, 1)
    report = jaxsps.analyze(model, key=0)
    assert (report.region.method, report.verdict) == ("IV-SPS", "not rejected")
    assert jaxsps.contains(report.region, [0.8, 1]) and not jaxsps.f_ellipsoid(model).contains(
        [0.8, 1]
    )


def test_general_models_get_intervals():
    own = jaxsps.custom(
        lambda t, y: y - jnp.exp(t[0]) * U, lambda t, w: w + jnp.exp(t[0]) * U, U + Y, [0.0]
    )
    for model in (jaxsps.polynomial(U[:90], Y[:90], nb=2, nf=1), own):
        report = jaxsps.analyze(model, key=0, noise="independent")
        assert report.verdict == ("not tested" if model is own else "not rejected")
        assert model is not own or "not bounds" in " ".join(str(report).split())
        assert (report.intervals.lower < report.estimate).all() and (
            report.estimate < report.intervals.upper
        ).all()


def test_several_outputs_share_the_level():
    reports = jaxsps.analyze(jaxsps.fir(U, np.column_stack([Y, U, -Y]), 2, delay=0), key=0)
    assert [(r.region.m, r.region.q) for r in reports] == [
        (120, 2)
    ] * 3 and reports.confidence == 0.95
    assert "joint level of 95%" in str(reports)


T = np.arange(300)


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (step_test(), "switches only 3 times"),
        ((np.sin(0.4 * T), Y), "one sinusoid"),
        ((np.column_stack([U, U + 0.05 * U[::-1]]), Y), "'u1' and 'u2' move together"),
        ((U, Y + np.random.default_rng(0).exponential(3, 300)), "skewed"),
    ],
)
def test_diagnostics_speak_the_users_terms(data, words):
    assert words in " ".join(
        jaxsps.analyze(jaxsps.fir(*data, 2, offset=True), key=0).diagnostics.notes
    )


def test_clean_data_get_no_warning_and_dependent_columns_get_their_cause():
    notes = jaxsps.analyze(jaxsps.fir(U, Y, 2), key=0).diagnostics.notes
    assert {note.code for note in notes} <= {"widened"}
    with pytest.raises(jaxsps.InputError, match=r"dependent.*one sinusoid"):
        jaxsps.analyze(jaxsps.fir(np.sin(0.4 * T), Y, 4), key=0)


def test_names_stay_text_and_distrust_is_marked():
    report = jaxsps.analyze(jaxsps.fir({"<b>\x1b[31m": U}, Y, 1), key=0)
    assert "&lt;b&gt;" in report._repr_html_() and "\x1b" not in str(report)
    assert (
        "not to be trusted" in str(report) and "exact" not in str(report) and "   !" in str(report)
    )


def test_json_has_null_for_infinite_ends_and_printed_ends_round_outward():
    found = json.loads(
        json.dumps(
            jaxsps.analyze(jaxsps.fir(*step_test(), 5), key=0, noise="independent").to_dict(),
            allow_nan=False,
        )
    )
    assert found["lower"] == [None] * 5 and found["gains"]["u"][1] > 1.5
    report = jaxsps.analyze(jaxsps.fir(U, Y + 1e6, 2, offset=True), key=0)
    printed = np.array([row[4:6] for row in report.sheet().table[1:3]], float).T
    lower, upper = np.array(tuple(report.intervals))[:, :2]
    assert (printed[0] <= lower).all() and (printed[1] >= upper).all()
    np.testing.assert_allclose(np.ptp(printed, axis=0), upper - lower, rtol=0.2)


def test_analyze_refuses_to_be_traced_and_works_with_x64():
    with jax.enable_x64(True):
        assert "not rejected" in str(jaxsps.analyze(jaxsps.fir(U, Y, 2), key=0))
        assert "Order: 2" in str(jaxsps.select_order(U, Y, max_order=4, key=0))
        with pytest.raises(jaxsps.InputError, match="runs on the host"):
            jax.jit(lambda y: jaxsps.analyze(jaxsps.fir(U, y, 2), key=0))(Y)


def test_a_float32_input_does_not_blur_a_float64_output():
    u, y = record(n=400)
    coarse = u.astype(np.float32)
    for model in (
        jaxsps.fir(coarse, y + 1e7, 1, offset=True),
        jaxsps.arx(coarse, np.roll(y, 2) + 1e7, 1, 2, offset=True),
        jaxsps.linear(np.float32([np.roll(u, 1), 0 * u + 1]).T, y + 1e7, extra=np.roll(u, 2)),
    ):
        assert jaxsps.analyze(model, key=0).verdict == "undermodelled"
    assert jaxsps.select_order(coarse, y + 1e7, max_order=5, key=0).order == 2


def test_noise_a_few_float32_steps_wide_is_noise():
    u, y = record(n=400, b=(0, 0.2, 0.15), noise=0.05)
    pressure = (101_325 + y).astype(np.float32)
    assert jaxsps.analyze(jaxsps.fir(u, pressure, 1, offset=True), key=0).verdict == "undermodelled"


@pytest.mark.slow
def test_correlated_noise_is_seen_across_gaps():
    inside, passed, every = [], [], 12
    for seed in range(150):
        u, y = record(seed, 500 * every, input_pole=0.9, noise_pole=0.8 ** (1 / every))
        y[np.arange(len(y)) % every > 0] = np.nan
        model = jaxsps.fir(u, y, 2, offset=True, gaps="drop")
        report = jaxsps.analyze(model, key=seed)
        assert report.diagnostics.weighted and "never changes" not in repr(report)
        inside.append(jaxsps.contains(report.region, [0.75, -0.3, 0]))
        passed.append(report.trusted)
    assert_rate(inside, 0.95)
    assert np.mean(passed) > 0.9


def test_arx_experiments_at_far_apart_levels_give_finite_intervals():
    rng = np.random.default_rng(0)
    for seed in range(10):
        inputs = [level + rng.normal(size=360) for level in (0, 50, -30, 80)]
        outputs = [
            lfilter([1], [1, -0.9], np.roll(u, 1) + 0.3 * rng.normal(size=360)) for u in inputs
        ]
        model = jaxsps.arx([u[300:] for u in inputs], [y[300:] for y in outputs], 1, 1, offset=True)
        lower, upper = jaxsps.analyze(model, key=seed).intervals
        assert 0.8 < lower[0] < upper[0] < 1


@pytest.mark.parametrize(("lag", "name"), [(0, "earlier than"), (40, "u[t-40]"), (150, "u[t-150]")])
def test_one_lag_that_the_model_lacks_is_named(lag, name):
    for seed in range(10):
        u, y = record(seed, 500, b=np.eye(lag + 1)[lag], noise=0.5)
        report = jaxsps.analyze(jaxsps.fir(u, y, 2, offset=True), key=seed)
        assert not report.trusted and name in " ".join(report.diagnostics.doubts)


def test_a_stuck_sensor_is_not_an_exact_fit():
    report = jaxsps.analyze(jaxsps.fir(U, 0 * Y + 20, 2, offset=True), key=0)
    assert report.verdict == "inconclusive" and "never changes" in report.reason
    with pytest.raises(jaxsps.InputError, match="output never changes"):
        jaxsps.analyze(jaxsps.arx(U, 0 * Y + 20, 1, 2, offset=True), key=0)


def test_arx_bounds_a_slow_plant_from_one_step():
    u, held = 1.0 * (np.arange(600) > 100), []
    for seed in range(100):
        y = lfilter([1], [1, -0.98], 0.04 * u + record(seed, 600, b=(0,), noise=0.01)[1])
        report = jaxsps.analyze(jaxsps.arx(u, y, 1, 1, delay=0, offset=True), key=seed)
        _, lower, upper = report.gains["u"]
        held.append([lower < 2 < upper, upper - lower])
    assert np.mean(held, axis=0)[0] > 0.9 and np.median(held, axis=0)[1] < 0.6


@pytest.mark.slow
def test_needless_poles_leave_the_gain_bounded():
    reports = [
        jaxsps.analyze(jaxsps.arx(*record(seed, 500, (0, 1), (1, -0.8)), 2, 2), key=seed)
        for seed in range(200)
    ]
    assert sum(not report.diagnostics.weighted for report in reports) >= 170
    assert sum(np.isfinite(report.gains["u"]).all() for report in reports) >= 190
    assert_rate([jaxsps.contains(report.region, [0.8, 0, 1, 0]) for report in reports], 0.95)


def test_a_pole_that_the_input_leaves_open_has_no_interval_but_the_gain_has():
    u, y = record(1, 500, (0, 1), (1, -0.8))
    lean, ample = (jaxsps.analyze(jaxsps.arx(u, y, k, k), key=0) for k in (1, 2))
    assert np.isfinite(lean.single["y[t-1]"]).all()
    assert np.isinf(ample.single["y[t-1]"][1:]).all() and np.isinf(ample.intervals.upper).all()
    assert ample.derived["pole 1 of u"][2] == np.inf and "Lower na" in str(ample)
    assert 4 < ample.single["gain of u"][1] < 5 < ample.single["gain of u"][2] < 6


@pytest.mark.parametrize("scale", [1e-3, 1e-9])
def test_a_small_output_is_not_taken_for_a_coarse_sensor(scale):
    u, y = record(n=200)
    plain, small = (jaxsps.analyze(jaxsps.fir(u, k * y, 2), key=0) for k in (1, scale))
    np.testing.assert_allclose(
        small.single["gain of u"], scale * np.array(plain.single["gain of u"])
    )
