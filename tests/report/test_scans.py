import jax
import numpy as np
import pytest
from scipy.signal import lfilter

import jaxsps
from tests.support import gas_furnace, hair_dryer, record


@pytest.mark.slow
def test_a_fir_with_a_hole_is_found_and_rarely_overshot():
    found = [
        jaxsps.select_order(*record(seed, 300, b=(0, 1, 0, 0, 0.5)), max_order=10, key=seed).order
        for seed in range(100)
    ]
    assert found.count(4) >= 88 and sum(order is None or order > 4 for order in found) <= 12


@pytest.mark.parametrize("kind", ["fir", "laguerre"])
def test_each_p_value_is_close_to_that_of_its_own_ud_sps_test(kind):
    build = {
        "fir": jaxsps.fir,
        "laguerre": lambda *data, **options: jaxsps.laguerre(*data, 0.3, **options),
    }[kind]
    for seed in range(12):
        u, y = record(seed, 60, b=(0, 1, 0.4, 0.15, 0.08))
        options = {"model": kind, "pole": None if kind == "fir" else 0.3, "offset": False}
        scan = jaxsps.select_order(
            u, y, max_order=3, key=seed, noise="independent", at_rest=True, **options
        )
        for order, p_value, rejected in zip(scan.candidates, scan.p_values, scan.rejected):
            region = jaxsps.ud_sps(build(u, y, order, extra=4 - order, at_rest=True), key=seed)
            alone = jaxsps.detect_undermodelling(region)
            assert rejected == alone.detected and p_value >= jaxsps.p_value(region, region.estimate)
            # Each is an upper bound on the region's largest p-value, and at order 1 `alone` is it.
            assert p_value == pytest.approx(float(alone.p_value), abs=0.15)
            assert order > 1 or p_value >= alone.p_value - 1e-12


@pytest.mark.parametrize(("noise", "least", "most"), [("auto", 0, 0), ("independent", 1, 6)])
def test_a_scan_compiles_a_fixed_number_of_kernels(caplog, noise, least, most):
    u, y = record(n=900, b=0.8 ** np.arange(15))
    jax.clear_caches()
    with jax.log_compiles():
        assert jaxsps.select_order(u, y, max_order=30, delay=0, key=0, noise=noise).order > 5
    assert least <= sum(r.message.startswith("Compiling") for r in caplog.records) <= most


@pytest.mark.parametrize("noise", [0.1, 0])
def test_arx_order_and_delay(noise):
    u, y = record(1, 1000, a=(1, -1.2, 0.5), b=(0, 0, 0, 1, 0.5), noise=noise)
    assert jaxsps.select_order(u, y, max_order=4, delay=3, model="arx", key=0).order == 2
    assert jaxsps.select_delay(u, y, model="arx", key=0).delay == 3


def test_laguerre_delay_and_delay_zero():
    u, y = record(n=600, b=np.append([0, 0], 0.7 ** np.arange(60)))
    assert jaxsps.select_delay(u, y, model="laguerre", pole=0.7, max_delay=5, key=0).delay == 2
    assert jaxsps.select_delay(u[:-2], y[2:], key=0).delay == 0


def test_all_rejected_and_noise_free():
    scan = jaxsps.select_order(*record(b=(0, 1, 1, 1, 1)), max_order=3, key=0)
    assert scan.order is None and "Raise the maximum order" in str(scan)
    assert {
        jaxsps.select_order(*record(noise=0), max_order=5, key=seed).order for seed in range(60)
    } == {2}


@pytest.mark.parametrize("load", [hair_dryer, gas_furnace])
def test_the_published_records_have_delay_3(load):
    assert jaxsps.select_delay(*load(), key=0).delay == 3
    scan = jaxsps.select_order(*load(), max_order=30, delay=3, key=0)
    # The hair dryer has a small response at lag 2, which is no reason to reject every order.
    assert scan.order > 5 and (scan.trusted or "Shorten the delay" in scan.notes[0])


def test_a_scan_and_a_report_never_disagree():
    for seed in range(4):
        u, y = record(seed, 200, b=(0, 1, 0.3, 0.1, 0.05), noise_pole=0.3 * seed)
        scan = jaxsps.select_order(u, y, max_order=5, key=seed)
        reports = [jaxsps.analyze(jaxsps.fir(u, y, k, offset=True), key=seed) for k in range(1, 6)]
        assert list(scan.p_values) == [report.p_value for report in reports]


@pytest.mark.slow
def test_a_long_arx_scan_invents_no_correlation_and_rarely_overshoots():
    scans = [
        jaxsps.select_order(
            *record(seed, 500, b=(0, 1, 0.5), a=(1, -1.5, 0.7)), max_order=8, model="arx", key=seed
        )
        for seed in range(40)
    ]
    assert sum(scan.order == 2 and "independent" in scan.noise for scan in scans) >= 33


def test_a_scan_of_a_slow_plant_is_inconclusive():
    u = 1.0 * (np.arange(600) // 200 % 2)
    y = lfilter([0, 0.01], [1, -0.99], u) + record(n=600, b=(0,), noise=0.01)[1]
    scan = jaxsps.select_order(u, y, max_order=5, key=0)
    assert not scan.trusted and not scan.to_dict()["trusted"]
    assert scan.order is None or "not to be trusted" in str(scan)
