"""Records and assertions that many tests use."""

import os
from pathlib import Path

import numpy as np
import pytest
from scipy.signal import lfilter
from scipy.stats import binom

import jaxsps


def record(seed=0, n=100, b=(0, 0.75, -0.3), a=(1,), noise=0.3, input_pole=0.0, noise_pole=0.0):
    """(u, y) from rest, with a(q) y = b(q) u + Laplace noise."""
    rng = np.random.default_rng(seed)
    u = lfilter([1], [1, -input_pole], rng.normal(size=n))
    errors = lfilter([1], [1, -noise_pole], noise * rng.laplace(size=n) / 2**0.5)
    return u, lfilter(b, a, u) + lfilter([1], a, errors)


def step_test(seed=0, n=120, noise=0.05):
    """A 5-tap FIR with gain 2 and three input switches."""
    u = np.repeat([0.0, 1.0, 0.0, 2.0], n // 4)
    y = lfilter([0, 0.2, 0.6, 0.6, 0.4, 0.2], 1, u)
    return u, y + noise * np.random.default_rng(seed).normal(size=n)


def near(region, count=200, seed=1, spread=2.0):
    """Candidates on both sides of the region's edge."""
    z = np.random.default_rng(seed).normal(size=(count, len(region.names)))
    return region.estimate + spread * z @ region.test.unwhiten.T


def assert_rate(hits, probability):
    """Two-sided binomial bounds, which a right method misses once in 5000 seeds."""
    hits = np.asarray(hits)
    low, high = binom.interval(0.9998, len(hits), probability)
    assert low <= hits.sum() <= high, f"rate {hits.mean():.4f}, expected {probability}"


def assert_rate_below(hits, probability):
    """A negative control: the same bounds are missed from below."""
    assert np.sum(hits) < binom.interval(0.9998, len(hits), probability)[0], np.mean(hits)


def random_signs(rng, m, n):
    return jaxsps.Signs(rng.choice([-1, 1], (m - 1, n)), rng.permutation(m))


def data_file(name):
    """A published record, from the folder that JAXSPS_DATA names."""
    folder = os.environ.get("JAXSPS_DATA")
    if not folder:
        pytest.skip("set JAXSPS_DATA to the folder of published records")
    return Path(folder, name)


def hair_dryer():
    return np.loadtxt(data_file("dryer.dat")).T


def gas_furnace():
    return np.loadtxt(data_file("gas-furnace.csv"), delimiter=",", skiprows=1).T
