import copy
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.signal import lfilter

import jaxsps
from jaxsps._backend.filters import stabilised
from tests.support import near, record

RNG = np.random.default_rng(0)
U, E = RNG.normal(size=1500), 0.2 * RNG.normal(size=1500)


@pytest.mark.parametrize(
    ("orders", "theta", "y"),
    [
        ({"nb": 1, "nf": 2}, [1, 1.2, -0.5], lfilter([0, 1], [1, -1.2, 0.5], U) + E),
        (
            {"na": 1, "nb": 2, "nc": 1, "offset": True},
            [0.8, 1, 0.5, 0.6, 3],
            lfilter([1], [1, -0.8], lfilter([0, 1, 0.5], 1, U) + lfilter([1, 0.6], 1, E) + 3),
        ),
        (
            {"nb": 1, "nc": 1, "nd": 1, "nf": 1, "delay": 3},
            [1, 0.4, 0.8, 0.6],
            lfilter([0, 0, 0, 1], [1, -0.6], U) + lfilter([1, 0.4], [1, -0.8], E),
        ),
    ],
)
def test_polynomial_models_recover_the_noise_and_find_the_truth(orders, theta, y):
    model = jaxsps.polynomial(U, y, at_rest=True, **orders)
    with jax.enable_x64(True):
        maps = jax.jit(lambda model, theta: (model.noise(theta), model.simulate(theta, E)))
        np.testing.assert_allclose(maps(model, np.array(theta, float)), [E, y], atol=1e-10)
    np.testing.assert_allclose(model.estimate, theta, atol=0.07)


def test_a_polynomial_arx_model_ranks_as_arx_does():
    u, y = record(n=60, a=(1, -0.6))
    direct = jaxsps.sps(jaxsps.arx(u, y + 9, 1, 2, extra=0, offset=True), key=0)
    signs, tie_break = direct.perturbation.signs, direct.perturbation.tie_break
    padded = jaxsps.Signs(np.hstack([np.ones((99, 2)), signs]), tie_break)
    generic = jaxsps.sps(jaxsps.polynomial(u, y + 9, na=1, nb=2, offset=True), perturbation=padded)
    assert generic.guarantee == "exact"
    assert np.array_equal(jaxsps.rank(generic, near(direct)), jaxsps.rank(direct, near(direct)))


def test_stabilising_changes_only_unstable_feedback():
    with jax.enable_x64(True):
        for feedback in RNG.normal(size=(30, 3)):
            found = np.asarray(jax.jit(stabilised)(feedback))
            assert np.abs(np.roots([1, *-found])).max() < 1
            assert np.allclose(found, feedback) == (np.abs(np.roots([1, *-feedback])).max() < 1)


def gain_model(u, y):
    return jaxsps.custom(lambda t, y: y - t[0] * u, lambda t, w: t[0] * u + w, y, [0.0])


def test_a_custom_regression_ranks_as_linear_does():
    u, y = U[:50], 2 * U[:50] + E[:50]
    own, plain = (jaxsps.sps(model, key=0) for model in (gain_model(u, y), jaxsps.linear(u, y)))
    assert np.array_equal(jaxsps.rank(own, near(plain)), jaxsps.rank(plain, near(plain)))


def test_a_function_that_reads_a_changed_variable_is_not_stale():
    gains = [1.0]

    def noise(theta, y):
        return y - gains[0] * theta[0] * U[:50]

    def estimate():
        return jaxsps.custom(noise, lambda t, w: w - noise(t, 0.0), U[:50] + E[:50], [0.0]).estimate

    first, gains[0] = estimate(), 2.0
    assert estimate() == pytest.approx(first / 2)


@pytest.mark.parametrize(
    ("noise", "simulate", "message"),
    [
        (lambda t, y: y - t[0], lambda t, w: w + t[0] + 1, "undo the other"),
        (lambda t, y: (y - t[0])[1:], lambda t, w: w, r"must return shape \(50,\)"),
        (lambda t, y: y - np.exp(t[0]), lambda t, w: w, "cannot be traced"),
        (lambda t, y: y - jnp.log(t[0] - 1), lambda t, w: w, "change initial_guess"),
    ],
)
def test_bad_custom_models_are_named(noise, simulate, message):
    with pytest.raises(jaxsps.InputError, match=message):
        jaxsps.custom(noise, simulate, U[:50], [0.0])


def test_a_guess_with_too_few_entries_is_refused():
    with pytest.raises(jaxsps.InputError, match="reads past the 1 entries"):
        jaxsps.custom(
            lambda t, y: y - t[0] * U - t[1], lambda t, w: w + t[0] * U + t[1], U + E, [1.0]
        )


def test_a_custom_model_copies_and_says_why_it_does_not_pickle():
    model = gain_model(U[:50], U[:50] + E[:50])
    assert copy.deepcopy(model).estimate == model.estimate
    with pytest.raises(TypeError, match="store the data and the key"):
        pickle.dumps(model)


def test_an_inputs_level_changes_nothing_but_the_offset():
    u, y = U[:400], lfilter([0, 1], [1, -0.7], U[:400]) + E[:400]
    centred, raised = (
        jaxsps.analyze(jaxsps.polynomial(u + level, y, nb=1, nf=1, offset=True), key=0)
        for level in (0, 1e4)
    )
    np.testing.assert_allclose(raised.estimate[:2], centred.estimate[:2], rtol=1e-6)
    np.testing.assert_allclose(
        np.array(raised.intervals)[:, :2], np.array(centred.intervals)[:, :2], rtol=2e-3
    )
    assert raised.intervals.lower[2] < -1e4 / 0.3 < raised.intervals.upper[2]
    assert jaxsps.contains(raised.region, jaxsps.sample(raised.region, 20, key=0)).all()
