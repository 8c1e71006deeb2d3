"""The coverage table: every valid pair of method and model, under each law of noise.

The plants are simulated here with plain recursions, so that a model's own maps are under test too.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxsps
from tests.support import assert_rate, assert_rate_below

LAWS = ["laplace", "cauchy", "heteroscedastic", "two-valued", "skewed"]
VALID = {"dp": ["laplace", "cauchy", "two-valued", "skewed"]}
OPTIONS = {"confidence": 0.8, "m": 20}
TRIALS = 2500
METHODS = {
    "sps": jaxsps.sps,
    "ud_sps": jaxsps.ud_sps,
    "iv_sps": jaxsps.iv_sps,
    "dp": jaxsps.dp,
    "spcr": lambda model, **options: jaxsps.spcr(model, noise_lags=1, input_lags=1, **options),
    "lscr": lambda model, **options: jaxsps.lscr(model, noise_lags=1, input_lags=0, **options),
    "rank_test": lambda model, key, **_: jaxsps.rank_test(
        model, lambda w, theta: jnp.sum(jnp.cbrt(w)), ranks=(2, 17), m=20, key=key
    ),
}


def lag(x, k=1):
    return jnp.concatenate([jnp.zeros(k), x[:-k]])


def pole(a, x, start=0.0, bend=lambda past: past):
    return jax.lax.scan(
        lambda past, now: (a * bend(past) + now,) * 2, jnp.asarray(start, float), x
    )[1]


def fir(u, w):
    return jaxsps.fir(u, lag(u, 3) - lag(u, 4) / 2 + 2 + w, 2, delay=3, offset=True), [1, -0.5, 2]


def laguerre(u, w):
    return jaxsps.laguerre(u, pole(0.6, 0.8 * lag(u)) + w, 2, 0.6, at_rest=True), [1, 0]


def kautz(u, w):
    # The second Kautz function of the pole 0.5j is 15^0.5/4 / (z² + 1/4).
    y = 15**0.5 / 4 * sum((-0.25) ** k * lag(u, 2 + 2 * k) for k in range(len(u) // 2 - 1))
    return jaxsps.kautz(u, y + w, 2, 0.5j, at_rest=True), [0, 1]


def slow_arx(u, w):
    return jaxsps.arx(u, pole(0.98, lag(u) + 0.5 + w, 25.0), 1, 1, offset=True), [0.98, 1, 0.5]


def delayed_arx(u, w):
    return jaxsps.arx(u, pole(0.7, lag(u, 3) + w), 1, 1, delay=3), [0.7, 1]


def closed_loop(r, w):
    y = pole(0.9 - 0.7, lag(r) + w)
    return jaxsps.arx(r - 0.7 * y, y, 1, 1, reference=r), [0.9, 1]


def armax(u, w):
    y = pole(0.7, lag(u) + w + 0.5 * lag(w))
    return jaxsps.polynomial(u, y, na=1, nb=1, nc=1, at_rest=True), [0.7, 1, 0.5]


def output_error(u, w):
    return jaxsps.polynomial(u, pole(0.8, lag(u)) + w, nb=1, nf=1, at_rest=True), [1, 0.8]


def box_jenkins(u, w):
    y = pole(0.8, lag(u)) + pole(0.5, w + 0.3 * lag(w))
    return jaxsps.polynomial(u, y, nb=1, nc=1, nd=1, nf=1, at_rest=True), [1, 0.3, 0.5, 0.8]


def nonlinear(u, w):
    def simulate(theta, w):
        return pole(theta[0], theta[1] * u + w, bend=jnp.sin)

    def noise(theta, y):
        return y - theta[0] * jnp.sin(lag(y)) - theta[1] * u

    return jaxsps.custom(noise, simulate, simulate([0.9, 1], w), [0.5, 0.5], u=u, delay=0), [0.9, 1]


GENERAL = ["sps", "dp", "spcr", "lscr"]
TABLE = [
    (fir, 30, [*GENERAL, "ud_sps", "rank_test"]),
    (laguerre, 30, [*GENERAL, "ud_sps"]),
    (kautz, 30, [*GENERAL, "ud_sps"]),
    (slow_arx, 25, list(METHODS)),
    (delayed_arx, 120, [*GENERAL, "ud_sps", "iv_sps"]),
    (closed_loop, 120, ["iv_sps", "ud_sps", "spcr", "lscr"]),
    (armax, 30, GENERAL),
    (output_error, 30, GENERAL),
    (box_jenkins, 30, GENERAL),
    (nonlinear, 30, [*GENERAL, "rank_test"]),
]


def under_each_law(n, trial, laws=LAWS):
    """Results of shape (trials, laws), for trial(u, noise, key)."""

    def all_laws(key):
        input_key, noise_key = jax.random.split(key)
        u = pole(0.5, jax.random.normal(input_key, (n,)))
        noises = jnp.stack([jaxsps.systems.noise(noise_key, n, law) for law in laws])
        return jax.vmap(lambda w: trial(u, w, key))(noises)

    return jaxsps.monte_carlo(all_laws, key=n, trials=TRIALS)


@pytest.mark.parametrize(("plant", "n", "methods"), TABLE, ids=[row[0].__name__ for row in TABLE])
@pytest.mark.slow
def test_coverage_table(plant, n, methods):
    def trial(u, w, key):
        model, theta = plant(u, w)
        regions = {name: METHODS[name](model, key=key, **OPTIONS) for name in methods}
        assert {region.guarantee for region in regions.values()} == {"exact"}
        return {name: jaxsps.contains(r, theta[: len(r.names)]) for name, r in regions.items()}

    for name, inside in under_each_law(n, trial).items():
        for law in VALID.get(name, LAWS[:4]):
            try:
                assert_rate(inside[:, LAWS.index(law)], 0.8)
            except AssertionError as error:
                pytest.fail(f"{name} under {law} noise: {error}")


@pytest.mark.slow
def test_the_negative_controls_fail():
    def trial(u, w, key):
        def holds(method, model, theta):
            return jaxsps.contains(METHODS[method](model, key=key, **OPTIONS), theta)

        arx, theta = slow_arx(u, 3 * w)
        y = (u + w) / 1.7  # y = input + w, under the feedback input = u - 0.7 y.
        unaware, aware = (jaxsps.arx(u - 0.7 * y, y, 0, 1, delay=0, reference=r) for r in (None, u))
        return {
            "fixed outputs": holds("sps", jaxsps.linear(arx.regressors, arx.outputs), theta),
            "no reference": holds("sps", unaware, [1]),
            "reference": holds("iv_sps", aware, [1]),
            "signs": holds("sps", jaxsps.linear(jnp.ones(len(w)), w**3 - 2), [0]),
            "permutations": holds("dp", jaxsps.linear(np.arange(len(w)) > len(w) - 4, w), [0]),
        }

    found = under_each_law(25, trial, ["laplace", "skewed", "heteroscedastic"])
    assert_rate_below(found["fixed outputs"][:, 0], 0.8)
    assert_rate_below(found["no reference"][:, 0], 0.8)
    assert_rate(found["reference"][:, 0], 0.8)
    assert_rate_below(found["signs"][:, 1], 0.8)
    assert_rate_below(found["permutations"][:, 2], 0.8)


@pytest.mark.slow
def test_the_papers_section_6():
    def experiment(n):
        def trial(key):
            u, y = jaxsps.systems.paper_fir(key, n)
            right, short = (jaxsps.fir(u, y, order, at_rest=True) for order in (2, 1))
            options, theta = (
                {"key": key, "confidence": 0.8, "m": 10},
                jaxsps.systems.PAPER_FIR_THETA,
            )
            found = jaxsps.detect_undermodelling(jaxsps.ud_sps(short, **options))
            inside = [
                jaxsps.contains(method(right, **options), theta)
                for method in (jaxsps.sps, jaxsps.ud_sps)
            ]
            return inside, found

        return jaxsps.monte_carlo(trial, key=0, trials=100_000)

    for n, least, most in [(50, 80, 165), (70, 1, 25)]:
        (sps, ud), found = experiment(n)
        assert_rate(sps, 0.8)
        assert_rate(ud, 0.8)
        assert found.decided.all() and least <= np.sum(~found.detected) <= most


@pytest.mark.slow
def test_the_bilinear_example():
    def trial(key):
        model = jaxsps.arx(*jaxsps.systems.bilinear(key, 50), 1, 1, delay=0, at_rest=True)
        regions = [
            method(model, noise_lags=2, input_lags=2, key=key)
            for method in (jaxsps.spcr, jaxsps.lscr)
        ]
        return [jaxsps.contains(region, jaxsps.systems.BILINEAR_THETA) for region in regions]

    spcr, lscr = jaxsps.monte_carlo(trial, key=0, trials=10_000)
    assert_rate(spcr, 0.95)
    assert 0.945 < lscr.mean() < 0.97


@pytest.mark.parametrize("scale", [0.1, 0.0], ids=["two-valued", "noise-free"])
def test_three_rows_are_covered_exactly_through_the_tie_break(scale):
    def trial(key):
        x = jnp.array([0.3, 0.7, 0.3])
        model = jaxsps.linear(x, 1.1 * x + scale * jaxsps.systems.noise(key, 3, "two-valued"))
        regions = [
            METHODS[name](model, key=key, **OPTIONS) for name in ("sps", "dp", "spcr", "lscr")
        ]
        drawn = regions[0].perturbation
        losing = jaxsps.sps(
            model, perturbation=jaxsps.Signs(drawn.signs, np.arange(20)[::-1]), confidence=0.8
        )
        return [jaxsps.contains(region, [1.1]) for region in (losing, *regions)]

    without_tie_break, *inside = jaxsps.monte_carlo(trial, key=0, trials=20_000)
    assert_rate_below(without_tie_break, 0.8)
    for hits in inside:
        assert_rate(hits, 0.8)


@pytest.mark.slow
def test_a_running_plant_is_covered_roughly_and_labelled_so():
    def trial(u, w, key):
        y = (pole(0.8, lag(u + 3)) + 0.1 * w)[40:]
        models = [
            jaxsps.polynomial(u[40:] + 3, y, nb=1, nf=1, at_rest=rest) for rest in (False, True)
        ]
        regions = [jaxsps.sps(model, key=key, **OPTIONS) for model in models]
        assert regions[0].guarantee == "approximate"
        return [jaxsps.contains(region, [1, 0.8]) for region in regions]

    dropped, wrongly_at_rest = under_each_law(140, trial, ["laplace"])
    assert_rate(dropped[:, 0], 0.8)
    assert_rate_below(wrongly_at_rest[:, 0], 0.8)
