import jax
import numpy as np
import pytest
from jax.extend.random import threefry_2x32

import jaxsps
from jaxsps._backend.threefry import threefry
from tests.support import assert_rate, near, random_signs, record

MODEL = jaxsps.fir(*record(), 2)


@pytest.mark.parametrize(
    ("confidence", "m", "q"), [(0.95, 100, 5), (0.8, 100, 20), (0.995, 200, 1), (2 / 3, 102, 34)]
)
def test_default_m_is_the_smallest_that_fits(confidence, m, q):
    region = jaxsps.sps(MODEL, key=0, confidence=confidence)
    assert (region.m, region.q, region.confidence) == (m, q, confidence)


def test_an_int_and_both_kinds_of_jax_key_give_the_same_signs():
    keys = [7, np.int64(7), jax.random.key(7), jax.random.PRNGKey(7)]
    signs = [jaxsps.sps(MODEL, key=key).perturbation.signs for key in keys]
    with jax.enable_x64(True):
        signs.append(jax.jit(lambda seed: jaxsps.sps(MODEL, key=seed).perturbation.signs)(7))
    assert all(np.array_equal(signs[0], other) for other in signs)
    assert not np.array_equal(signs[0], jaxsps.sps(MODEL, key=8).perturbation.signs)


def test_the_hash_is_that_of_jax_random():
    key, low, high = np.random.default_rng(0).integers(2**32, size=(3, 500), dtype=np.uint32)
    low[:2], high[:2] = [0, 2**32 - 1], [0, 2**32 - 1]
    expected = np.asarray(threefry_2x32(key[:2], np.append(low, high)), np.uint64)
    with jax.enable_x64(True):
        for found in threefry(key[:2], low, high), jax.jit(threefry)(key[:2], low, high):
            assert np.array_equal(found, expected[500:] << 32 | expected[:500])


def test_signs_are_fair_and_unrelated():
    signs = jaxsps.sps(jaxsps.fir(*record(n=2000), 2), key=0).perturbation.signs.astype(float)
    assert_rate(signs.ravel() > 0, 0.5)
    assert_rate((signs[:, 1:] == signs[:, :-1]).ravel(), 0.5)
    assert np.abs(np.corrcoef(signs) - np.eye(99)).max() < 5 / np.sqrt(2000)


@pytest.mark.parametrize("method", [jaxsps.sps, jaxsps.ud_sps, jaxsps.dp])
def test_the_perturbation_replays_the_region(method):
    region = method(MODEL, key=3)
    again, thetas = method(MODEL, perturbation=region.perturbation), near(region)
    assert np.array_equal(jaxsps.rank(region, thetas), jaxsps.rank(again, thetas))


def test_blocks_share_a_sign():
    signs = jaxsps.sps(MODEL, key=0, block=7).perturbation.signs
    changes = np.flatnonzero(np.diff(signs).any(axis=0)) + 1
    assert changes.tolist() == list(range(7, 97, 7))


GOOD = random_signs(np.random.default_rng(0), 20, 97)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "exactly one of key"),
        ({"key": 0, "perturbation": GOOD}, "exactly one of key"),
        ({"key": 0.5}, "key must be an int"),
        ({"key": 0, "m": 30}, "m=40 fits"),
        ({"key": 0, "confidence": 95}, "between 0 and 1"),
        ({"key": 0, "confidence": 0.123456789123}, "fits no m"),
        ({"key": 0, "block": 500}, "under one sign"),
        ({"key": 0, "m": 10**10}, "GiB"),
        ({"perturbation": GOOD, "m": 40}, "omit m"),
        ({"perturbation": GOOD, "block": 3}, "constant in each block"),
        ({"perturbation": jaxsps.Signs(GOOD.signs[:, 1:], GOOD.tie_break)}, r"\(19, 97\)"),
        ({"perturbation": jaxsps.Signs(GOOD.signs.clip(0), GOOD.tie_break)}, r"Row 0 .* \+1 or -1"),
        ({"perturbation": jaxsps.Signs(GOOD.signs, np.zeros(20))}, "permutation of 0 to 19"),
        ({"perturbation": jaxsps.Permutations(GOOD.signs, GOOD.tie_break)}, "takes jaxsps.Signs"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(jaxsps.InputError, match=message):
        jaxsps.sps(MODEL, **options)
