import chex
import jax
import numpy as np
import pytest

import jaxsps
from jaxsps.sets.quadric.answers import QuadricSet
from tests import literal
from tests.support import data_file, near, random_signs, record


@pytest.mark.parametrize(
    ("n", "d"), [(30, 1), (50, 2), (80, 7), (120, 15), (20_000, 3), (700, 320)]
)
def test_ranks_equal_table_2(n, d):
    rng = np.random.default_rng(d)
    x, extra = rng.normal(size=(n, d)) + 1, rng.normal(size=(n, 2))
    y, instruments = x.sum(axis=1) + rng.laplace(size=n), x + 0.3 * rng.normal(size=(n, d))
    cases = [(jaxsps.ud_sps, None, np.hstack([x, extra]))]
    if d < 10:
        cases += [(jaxsps.sps, None, x), (jaxsps.iv_sps, instruments, instruments)]
    for method, given, tested in cases:
        region = method(jaxsps.linear(x, y, extra=extra, instruments=given), key=d, m=20)
        drawn, thetas = region.perturbation, near(region, 15, spread=1.3)
        expected = [literal.table_2(x, tested, y, drawn.signs, drawn.tie_break, t) for t in thetas]
        assert jaxsps.rank(region, thetas).tolist() == expected
        assert len(set(expected)) > 1


@pytest.mark.parametrize(("n", "d", "s"), [(3, 1, 0), (3, 1, 1), (5, 2, 0), (6, 2, 1)])
def test_ties_are_settled_as_in_exact_fractions(n, d, s):
    rng, checked = np.random.default_rng(n + s), 0
    while checked < 60:
        columns, theta = rng.integers(-2, 3, (n, d + s)).astype(float), rng.integers(-2, 3, d) / 4
        if np.linalg.matrix_rank(columns) < d + s:
            continue
        x, drawn = columns[:, :d], random_signs(rng, 20, n)
        y = x @ theta + rng.choice([-1, 1], n)
        model = jaxsps.linear(x, y, extra=columns[:, d:] if s else None)
        region = (jaxsps.ud_sps if s else jaxsps.sps)(model, perturbation=drawn)
        thetas = [theta, theta + 0.5, theta - np.eye(d)[0], theta + 2.0**10]
        expected = [
            literal.table_2_in_fractions(x, columns, y, drawn.signs, drawn.tie_break, t)
            for t in thetas
        ]
        assert jaxsps.rank(region, thetas).tolist() == expected
        assert [jaxsps.rank_grid(region, list(t)).item() for t in thetas] == expected
        checked += 1


def test_ud_sps_is_a_slice_of_the_wider_sps_region():
    u, y = record()
    ud, wide = (
        jaxsps.ud_sps(jaxsps.fir(u, y, 2), key=0),
        jaxsps.sps(jaxsps.fir(u, y, 3, extra=0), key=0),
    )
    assert np.array_equal(
        jaxsps.rank(ud, near(ud)), jaxsps.rank(wide, np.pad(near(ud), ((0, 0), (0, 1))))
    )


@pytest.mark.parametrize(
    ("inputs", "outputs"), [(1e12, 1), (1e-12, 1e12), (1, 1e-12), (1e-150, 1e-150)]
)
def test_units_change_no_rank(inputs, outputs):
    u, y = record()
    plain = jaxsps.ud_sps(jaxsps.fir(u, y, 2, offset=True), key=0)
    scaled = jaxsps.ud_sps(jaxsps.fir(inputs * u, outputs * y, 2, offset=True), key=0)
    factor, thetas = outputs / np.array([inputs, inputs, 1]), near(plain, 2000)
    assert np.array_equal(jaxsps.rank(plain, thetas), jaxsps.rank(scaled, factor * thetas))
    np.testing.assert_allclose(
        jaxsps.intervals(scaled) / factor, jaxsps.intervals(plain), rtol=1e-9
    )


@pytest.mark.parametrize(("name", "digits"), [("Filip", 7), ("Longley", 10), ("Wampler1", 9)])
def test_nist_estimates_keep_their_digits(name, digits):
    path = data_file(f"{name}.dat")
    rows = [line.split() for line in path.read_text().splitlines()[:60]]
    certified = np.array(
        [float(r[1]) for r in rows if len(r) == 3 and r[0][0] == "B" and r[0][1:].isdigit()]
    )
    y, *x = np.loadtxt(path, skiprows=60).T
    columns = (
        np.vander(x[0], len(certified), True) if len(x) == 1 else np.column_stack([y * 0 + 1, *x])
    )
    region = jaxsps.sps(jaxsps.linear(columns, y), key=0)
    np.testing.assert_allclose(region.estimate, certified, rtol=10.0**-digits)
    lower, upper = jaxsps.intervals(region)
    assert (lower < certified).all() and (certified < upper).all()
    # Longley's 16 rows are too few to bound 7 parameters at 95%.
    assert np.isfinite([lower, upper]).all() == (name != "Longley")


REGION = jaxsps.sps(jaxsps.fir(*record(), 2), key=0)


def test_shapes_p_values_and_membership_agree():
    thetas = near(REGION, 60).reshape(3, 20, 2)
    ranks = jaxsps.rank(REGION, thetas)
    assert ranks.shape == (3, 20) and jaxsps.rank(REGION, thetas[0, 0]).shape == ()
    assert jaxsps.rank(REGION, np.zeros((0, 2))).shape == (0,)
    assert np.array_equal(jaxsps.p_value(REGION, thetas), (101 - ranks) / 100)
    assert np.array_equal(jaxsps.contains(REGION, thetas), ranks <= 95)


def test_far_and_undefined_candidates_are_outside():
    thetas = [[1e160, 0], [-1.7e308, 1.7e308], [np.inf, 0], [np.nan, 0]]
    assert jaxsps.rank(REGION, thetas).tolist() == [100] * 4


def test_chunks_threads_and_tracing_change_no_rank():
    thetas = near(REGION, 400_001)
    ranks = jaxsps.rank(REGION, thetas)
    assert np.array_equal(ranks[::997], jaxsps.rank(REGION, thetas[::997]))
    with jax.enable_x64(True):
        assert np.array_equal(ranks, jax.jit(jaxsps.rank)(REGION, thetas))
        assert np.array_equal(ranks[:50], jax.vmap(jaxsps.rank, (None, 0))(REGION, thetas[:50]))


def test_new_counts_and_new_regions_compile_nothing_new(monkeypatch):
    jax.clear_caches()
    chex.clear_trace_counter()
    monkeypatch.setattr(QuadricSet, "ranks", chex.assert_max_traces(QuadricSet.ranks, n=2))
    for count in (1, 2, 77, 1000, 5000, 70_001, 300_000):
        region = jaxsps.sps(jaxsps.fir({f"u{count}": record()[0]}, record(count)[1], 2), key=count)
        assert len(jaxsps.rank(region, near(region, count))) == count


def test_the_rank_test_vmaps_over_sign_realisations():
    model, thetas = jaxsps.fir(*record(), 2), near(REGION, 30)
    with jax.enable_x64(True):
        ranks = jax.vmap(lambda seed: jaxsps.rank(jaxsps.sps(model, key=seed), thetas))(
            np.arange(4)
        )
    assert np.array_equal(
        ranks, [jaxsps.rank(jaxsps.sps(model, key=seed), thetas) for seed in range(4)]
    )


T = np.arange(100.0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jaxsps.rank(REGION, np.zeros((2, 50))), "transpose it"),
        (lambda: jaxsps.rank(jaxsps.fir(T, T, 1), [0]), "Expected a region"),
        (lambda: jaxsps.sps(T, key=0), "Expected a model"),
        (
            lambda: jaxsps.sps(jaxsps.linear({"a": T, "b": T**2, "c": 3 * T}, T), key=0),
            "'c' is linearly dependent on column 'a':",
        ),
        (lambda: jaxsps.sps(jaxsps.fir(0 * T, T, 2), key=0), r"'u\[t-1\]' is zero"),
        (lambda: jaxsps.ud_sps(jaxsps.fir(np.sin(T), T, 2), key=0), r"extra column 'u\[t-3\]'"),
        (lambda: jaxsps.ud_sps(jaxsps.fir(T[:3], T[:3], 2, at_rest=True), key=0), "n = 3"),
        (lambda: jaxsps.ud_sps(jaxsps.linear(T, T), key=0), "needs extra columns"),
    ],
)
def test_bad_calls_are_named(call, message):
    with pytest.raises(jaxsps.InputError, match=message):
        call()


@pytest.mark.parametrize("d", [2, 5, 8, 20])
def test_float32_screening_changes_no_rank_even_at_the_boundary(d):
    region = jaxsps.sps(jaxsps.fir(*record(n=150), d), key=0)
    edge = jaxsps.boundary(region, count=500) - region.estimate
    scales = [1 - 1e-9, 1 + 1e-9, 0, 1e14, 1e60, *(1 + np.outer([-1, 1], 0.1 ** np.arange(9))).flat]
    thetas = region.estimate + np.multiply.outer(scales, edge)
    ranks = jaxsps.rank(region, thetas)
    assert np.array_equal(ranks, 100 - jaxsps.ellipsoids(region).contains(thetas).sum(axis=0))
    assert np.array_equal(jaxsps.contains(region, [thetas] * 6), [ranks <= 95] * 6)
    assert (ranks[0] == 95).all() and (ranks[1] == 96).all()


@pytest.mark.parametrize("d", [2, 8])
@pytest.mark.parametrize("method", [jaxsps.sps, jaxsps.ud_sps])
def test_contains_on_many_candidates_is_the_rank_test(method, d):
    rng = np.random.default_rng(0)
    for seed in range(12):
        u, y = record(seed, d * rng.choice([4, 10, 30]), b=(0, 1, 0.5, 0.1), noise=0.3 * (seed > 0))
        u = np.sign(u) if seed % 3 else u
        region = method(jaxsps.fir(u, y, d), key=seed, confidence=rng.choice([0.5, 0.95]))
        # The slice starts at any alignment, and some candidates are very far out.
        thetas = near(region, 1_200_000 if seed == d == 2 else 70_000)[seed:]
        thetas[::999] *= 1e200
        thetas[1::999] = np.nan
        ranks = jaxsps.rank(region, thetas)
        assert np.array_equal(ranks[:2000:5], jaxsps.rank(region, thetas[:2000:5]))
        assert np.array_equal(jaxsps.contains(region, thetas), region.accepts(ranks))
