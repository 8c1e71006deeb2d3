import jax
import numpy as np
import pytest
from scipy.stats import binomtest

import jaxsps
from tests.support import record


def draw(key):
    return {"bits": jax.random.bits(key, (2,), "uint32"), "value": jax.random.normal(key)}


def test_results_depend_on_the_key_alone():
    whole = jaxsps.monte_carlo(draw, key=5, trials=1000)
    assert np.array_equal(
        whole["bits"][777], draw(jax.random.fold_in(jax.random.key(5), 777))["bits"]
    )
    assert whole["value"].dtype == np.float64
    with jax.enable_x64(True):
        traced = jax.jit(lambda key: jaxsps.monte_carlo(draw, key=key, trials=1000, chunk=300))(5)
    for other in (jaxsps.monte_carlo(draw, key=5, trials=1000, chunk=7), traced):
        assert np.array_equal(whole["bits"], other["bits"])


def test_a_trial_compiles_once_and_never_goes_stale(caplog):
    scale = [1.0]

    def trial(key):
        return jax.lax.fori_loop(0, 3, lambda _, x: x + scale[0], jax.random.normal(key))

    with jax.log_compiles():
        first, again = (jaxsps.monte_carlo(trial, key=0, trials=1000, chunk=64) for _ in range(2))
    assert sum(r.message.startswith("Compiling") for r in caplog.records) == 1
    scale[0] = 2.0
    np.testing.assert_allclose(
        [again, jaxsps.monte_carlo(trial, key=0, trials=1000, chunk=64) - 3],
        [first] * 2,
        atol=1e-12,
    )


def test_progress_and_limits(capsys):
    jaxsps.monte_carlo(draw, key=0, trials=100, progress=True)
    assert "trials" in capsys.readouterr().err
    with pytest.raises(jaxsps.InputError, match="GiB"):
        jaxsps.monte_carlo(draw, key=0, trials=10**13)


def test_coverage_is_clopper_pearson():
    outcomes = np.arange(50)[:, None] < [0, 41, 50]
    found = jaxsps.coverage(outcomes, confidence=0.9)
    expected = [binomtest(hits, 50).proportion_ci(0.9) for hits in (0, 41, 50)]
    np.testing.assert_allclose(np.transpose([found.lower, found.upper]), expected, atol=1e-9)


@pytest.mark.parametrize("law", sorted(set(jaxsps.systems.LAWS) - {"cauchy"}))
def test_noise_laws_are_standard(law):
    w = jaxsps.systems.noise(0, 200_000, law)
    assert (
        abs(w.mean()) < 0.01
        and abs(w.var() - 1) < 0.03
        and (np.mean(w**3) > 1) == (law == "skewed")
    )


@pytest.mark.slow
def test_the_inclusion_share_averages_the_regions():
    model, axes = (
        jaxsps.fir(*record(), 2),
        [np.linspace(0.6, 0.9, 30), np.linspace(-0.45, -0.15, 20)],
    )
    keys = [jax.random.fold_in(jax.random.key(2), number) for number in range(11)]
    regions = [jaxsps.ud_sps(model, key=key, confidence=0.8) for key in keys]
    expected = np.mean([jaxsps.rank_grid(region, axes) <= 80 for region in regions], axis=0)

    def share(key):
        return jaxsps.inclusion_share(
            model, axes, key=key, realisations=11, method=jaxsps.ud_sps, confidence=0.8
        )

    with jax.enable_x64(True):
        traced = jax.jit(share)(2)
    np.testing.assert_allclose([share(2), traced], [expected] * 2)
    assert len(np.unique(expected)) > 5
