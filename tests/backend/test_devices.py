import ipaddress
import os
import socket
import subprocess
import sys

import jax
import numpy as np
import pytest

import jaxsps
from tests.support import record


def start(target, count, *cluster):
    flags = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(count)}
    command = [sys.executable, "-m", "tests.backend.spread", str(target), *map(str, cluster)]
    return subprocess.Popen(command, env={**os.environ, **flags})


def finish(*processes):
    try:
        assert [process.wait(timeout=240) for process in processes] == [0] * len(processes)
    finally:
        for process in processes:
            process.kill()


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    target = tmp_path_factory.mktemp("alone") / "one.npz"
    finish(start(target, 1))
    return dict(np.load(target))


def assert_same(alone, path, count):
    found = dict(np.load(path))
    assert found.pop("devices") == count
    for name, values in found.items():
        assert np.array_equal(values, alone[name]), name


@pytest.mark.slow
def test_four_devices_give_one_devices_results(alone, tmp_path):
    finish(start(tmp_path / "four.npz", 4))
    assert_same(alone, tmp_path / "four.npz", 4)


@pytest.mark.slow
def test_two_processes_give_one_devices_results(alone, tmp_path):
    # Gloo listens on the address of the host's name.
    try:
        local = ipaddress.ip_address(socket.gethostbyname(socket.gethostname())).is_loopback
    except socket.gaierror:
        local = False
    if not local:
        pytest.skip("the host name does not resolve to loopback")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    finish(*(start(tmp_path / f"{number}.npz", 1, port, number) for number in (0, 1)))
    for number in (0, 1):
        assert_same(alone, tmp_path / f"{number}.npz", 2)


U, Y = record()


def every_kernel(y, key):
    fir, arx = jaxsps.fir(U, y, 6), jaxsps.arx(U, y, 1, 2)
    quadric, with_poles = jaxsps.ud_sps(fir, key=key), jaxsps.iv_sps(arx, key=key)
    general = [
        jaxsps.sps(arx, key=key),
        jaxsps.dp(arx, key=key),
        jaxsps.spcr(arx, noise_lags=1, input_lags=2, key=key),
        jaxsps.lscr(arx, noise_lags=1, input_lags=1, key=key),
        jaxsps.sps(jaxsps.polynomial(U, y, nb=1, nf=1), key=key),
        jaxsps.dp(jaxsps.laguerre(U, y, 2, 0.3), key=key),
    ]
    return (
        [jaxsps.rank(region, region.estimate) for region in (quadric, *general)],
        jaxsps.rank_grid(with_poles, [np.linspace(-1, 1, 32)] * 3),
        jaxsps.outer_ellipsoid(quadric).volume(),
        jaxsps.ellipsoids(quadric).project([0]),
        jaxsps.intervals(jaxsps.project(quadric, [0, 1])),
        jaxsps.attained_intervals(general[0]),
        jaxsps.detect_undermodelling(quadric),
        jaxsps.sample(with_poles, 10, key=key),
        jaxsps.volume(with_poles),
        [jaxsps.response_band(with_poles, arx, kind, [1, 2]) for kind in ("step", "phase")],
        jaxsps.static_gain(with_poles, arx),
        jaxsps.f_ellipsoid(fir),
    )


@pytest.mark.usefixtures("as_if_on_a_gpu")
@pytest.mark.slow
def test_every_kernel_lowers_for_cuda_at_the_highest_precision_with_no_host_call():
    with jax.enable_x64(True):
        flat = jax.jit(lambda *arguments: jax.tree.leaves(every_kernel(*arguments)))
        text = jax.export.export(flat, platforms=["cuda"])(Y, jax.random.key(0)).mlir_module()
    assert "callback" not in text and "@lapack" not in text
    large = [line for line in text.splitlines() if "stablehlo.dot_general" in line]
    assert large and all("HIGHEST" in line for line in large)
