"""Simulated records on which a report could mislead: right models in bad noise, and wrong ones."""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.signal import lfilter

import jaxsps

Random = np.random.Generator


class Trial(NamedTuple):
    """A model of one record, and the true value of each quantity that has one."""

    model: Any
    truth: dict[str, float]


def ar(rng: Random, pole: float, n: int) -> np.ndarray:
    """Stationary first-order noise of variance 1."""
    start = pole * rng.normal(size=1)
    return lfilter([(1 - pole**2) ** 0.5], [1, -pole], rng.normal(size=n), zi=start)[0]


def held(rng: Random, hold: int, n: int) -> np.ndarray:
    """A random ±1 that is held for some samples, and switches at least twice."""
    levels = rng.choice([-1.0, 1.0], -(-n // hold))
    return (
        np.repeat(levels, hold)[:n] if np.count_nonzero(np.diff(levels)) > 1 else held(rng, hold, n)
    )


def lag(u: np.ndarray, gain: float, *poles: float, delay: int = 1) -> np.ndarray:
    """The response of real poles with this static gain, from balance."""
    denominator = np.poly(poles)
    numerator = np.append(np.zeros(delay), gain * denominator.sum())
    return gain * u[0] + lfilter(numerator, denominator, u - u[0])


NOISES: dict[str, Callable[[Random, int], np.ndarray]] = {
    "white": lambda rng, n: 0.3 * rng.normal(size=n),
    "pole 0.9": lambda rng, n: 0.3 * ar(rng, 0.9, n),
    "pole 0.98": lambda rng, n: 0.3 * ar(rng, 0.98, n),
    "a walk": lambda rng, n: 0.03 * np.cumsum(rng.normal(size=n)),
    "a walk under white": lambda rng, n: (
        0.02 * np.cumsum(rng.normal(size=n)) + 0.3 * rng.normal(size=n)
    ),
    "a sinusoid": lambda rng, n: (
        0.3 * np.sin(np.arange(n) * rng.uniform(0.02, 0.3) + rng.uniform(0, 7))
        + 0.1 * rng.normal(size=n)
    ),
    "load steps": lambda rng, n: (
        0.3 * np.cumsum(rng.normal(size=n) * (rng.random(n) < 3 / n)) + 0.1 * rng.normal(size=n)
    ),
    "a ramp": lambda rng, n: 0.5 * np.arange(n) / n + 0.1 * rng.normal(size=n),
}
INPUTS: dict[str, Callable[[Random], np.ndarray]] = {
    "one step": lambda _: 1.0 * (np.arange(300) >= 100),
    "three steps": lambda _: np.repeat([0.0, 1.0, 0.0, 2.0], 75),
    "rich, n = 60": lambda rng: ar(rng, 0.8, 60),
    "rich, n = 1000": lambda rng: ar(rng, 0.8, 1000),
}


def _response(u: np.ndarray, taps: tuple[float, float] = (1, 0.5)) -> np.ndarray:
    return lag(u, taps[0], 0) + lag(u, taps[1], 0, delay=2) + 2


def _fir(u: Any, y: Any, taps: tuple[float, float] = (1, 0.5), offset: Any = True) -> Trial:
    truth = {"u[t-1]": taps[0], "u[t-2]": taps[1], "gain of u": sum(taps), "offset": 2}
    return Trial(jaxsps.fir(u, y, 2, offset=offset), truth)


def _right(rng: Random, u: np.ndarray, noise: Any) -> Trial:
    return _fir(u, _response(u) + noise)


def _ramped(rng: Random, signal: str, noise: str) -> Trial:
    u = INPUTS[signal](rng)
    return _right(rng, u, NOISES[noise](rng, len(u)))


def _output_error(
    rng: Random, noise: np.ndarray, gain: float, *poles: float, delay: int = 1
) -> Trial:
    u = held(rng, 5, len(noise) + 500)
    y = lag(u, gain, *poles, delay=delay)[500:] + noise
    truth = {"gain of u": gain}
    if len(poles) == 1 and delay == 1:
        truth.update({"u[t-1]": gain * (1 - poles[0]), "f1": poles[0]})
    return Trial(jaxsps.polynomial(u[500:], y, nb=1, nf=1, offset=True), truth)


def _arx(rng: Random, hold: int) -> Trial:
    u = np.pad(held(rng, hold, 300), (100, 0), "edge")
    y = lfilter([1], [1, -1.2, 0.5], lfilter([0, 1, 0.5], 1, u) + 0.3 * rng.normal(size=400))
    truth = {"y[t-1]": 1.2, "y[t-2]": -0.5, "u[t-1]": 1, "u[t-2]": 0.5, "gain of u": 5}
    return Trial(jaxsps.arx(u[100:], y[100:], 2, 2, offset=True), truth)


def _noisy_arx(rng: Random, u: np.ndarray, sensor: float, equation: float, *poles: float) -> Trial:
    denominator, order = np.poly(poles), len(poles)
    noise = _white(rng, sensor) + lfilter([1], denominator, _white(rng, equation))
    truth = {f"y[t-{k}]": -a for k, a in enumerate(denominator) if k}
    model = jaxsps.arx(u, lag(u, 1, *poles) + noise, order, order, offset=True)
    return Trial(model, {**truth, "gain of u": 1})


def _coupled(rng: Random) -> Trial:
    u, y = ar(rng, 0.5, 400), np.zeros((400, 2))
    for t, noise in enumerate(0.3 * rng.normal(size=(399, 2)), 1):
        y[t] = (
            np.array([[0.6, 0.3], [-0.2, 0.7]]) @ y[t - 1] + np.array([1, 0.2]) * u[t - 1] + noise
        )
    truth = {"y1[t-1]": 0.6, "y2[t-1]": 0.3, "u[t-1]": 1, "gain of u": 2}
    return Trial(jaxsps.arx(u, y, 1, 1), truth)


def _rounded(rng: Random, noise: float, step: float) -> Trial:
    u, taps = held(rng, 5, 300), (rng.uniform(0.8, 1.2), rng.uniform(0.3, 0.7))
    return _fir(
        u, step * np.round((_response(u, taps) + noise * rng.normal(size=300)) / step), taps
    )


def _experiments(rng: Random, offset: Any) -> Trial:
    inputs = [level + ar(rng, 0.8, 100) for level in (0, 3, 6)]
    outputs = [_response(u) + 0.2 * rng.normal() + 0.3 * rng.normal(size=100) for u in inputs]
    model, truth = _fir(inputs, outputs, offset=offset)
    return Trial(model, {name: value for name, value in truth.items() if name != "offset"})


def _scanned(rng: Random) -> Trial:
    u = rng.normal(size=300)
    y = lag(u, 1, 0.7) + 0.5 * rng.normal(size=300)
    order = jaxsps.select_order(u, y, max_order=20, key=0).order
    return Trial(jaxsps.fir(u, y, order or 20, offset=True), {"gain of u": 1})


def _plant(
    rng: Random,
    u: np.ndarray,
    noise: float,
    build: Callable[..., Any],
    *poles: float,
    delay: int = 1,
) -> Trial:
    y = lag(u, 1, *poles, delay=delay) + noise * rng.normal(size=len(u))
    return Trial(build(u, y, offset=True), {"gain of u": 1})


def _fir_tail(rng: Random, u: np.ndarray) -> Trial:
    y = lag(u, 1, 0.6) + 0.6 * ar(rng, 0.7, len(u))
    return Trial(jaxsps.fir(u, y, 4, offset=True), {"gain of u": 1})


def _laguerre(order: int, pole: float) -> Callable[..., Any]:
    return lambda u, y, **options: jaxsps.laguerre(u, y, order, pole, **options)


def _short(order: int) -> Callable[..., Any]:
    return lambda u, y, **options: jaxsps.fir(u, y, order, **options)


def _white(rng: Random, size: float, n: int = 300) -> np.ndarray:
    return size * rng.normal(size=n)


RIGHT: dict[str, Callable[[Random], Trial]] = {
    **{
        f"{signal}; noise: {noise}": lambda rng, case=(signal, noise): _ramped(rng, *case)
        for signal, noise in itertools.product(INPUTS, NOISES)
    },
    "slow input, drift under white noise": lambda r: _right(
        r, held(r, 30, 300), 0.15 * ar(r, 0.98, 300) + _white(r, 0.3)
    ),
    "n = 30, noise pole 0.9": lambda r: _right(r, ar(r, 0.8, 30), 0.3 * ar(r, 0.9, 30)),
    "Cauchy noise": lambda r: _right(r, ar(r, 0.8, 300), 0.3 * r.standard_cauchy(300)),
    "noise that grows with the input": lambda r: _right(
        r, u := ar(r, 0.8, 300), _white(r, 0.2) * np.roll(u, 1) ** 2
    ),
    "output error, pole 0.99, mid-run": lambda r: _output_error(r, _white(r, 0.1, 500), 10, 0.99),
    "output error, a walk": lambda r: _output_error(
        r, NOISES["a walk under white"](r, 300), 2.5, 0.8
    ),
    "Laguerre, mid-run": lambda r: _plant(r, held(r, 10, 300), 0.3, _laguerre(2, 0.85), 0.85),
    "ARX(2, 2), input held for 20": lambda r: _arx(r, 20),
    "ARX(2, 2), input held for 50": lambda r: _arx(r, 50),
    "ARX(1, 1), one step, sensor noise": lambda r: _noisy_arx(
        r, INPUTS["one step"](r), 0.5, 0, 0.9
    ),
    "ARX(1, 1), sensor and equation noise": lambda r: _noisy_arx(
        r, held(r, 10, 300), 0.3, 0.3, 0.5
    ),
    "ARX(2, 2), a faint second pole, both noises": lambda r: _noisy_arx(
        r, held(r, 10, 300), 0.1, 0.1, 0.8, 0.3
    ),
    "two coupled outputs": _coupled,
    "an offset for each experiment": lambda r: _experiments(r, "each"),
    "rounded to 0.1, noise 0.01": lambda r: _rounded(r, 0.01, 0.1),
    "rounded to 0.01, no noise": lambda r: _rounded(r, 0, 0.01),
}
WRONG: dict[str, Callable[[Random], Trial]] = {
    "output error with delay 1, where it is 3": lambda r: _output_error(
        r, _white(r, 0.3), 2.5, 0.8, delay=3
    ),
    "output error with one of two poles": lambda r: _output_error(r, _white(r, 0.3), 2.5, 0.7, 0.8),
    "stairs, and a trend": lambda r: _right(
        r, np.repeat([0.0, 1, 2, 3], 75), np.arange(300) / 1000 + _white(r, 0.1)
    ),
    "the input measured with noise": lambda r: _fir(
        (u := held(r, 5, 300)) + _white(r, 0.2), _response(u) + _white(r, 0.1)
    ),
    "no offset, and the input at 20": lambda r: _fir(
        u := 20 + ar(r, 0.8, 300), _response(u) + _white(r, 0.3), offset=False
    ),
    "one offset for three experiments": lambda r: _experiments(r, True),
    "Laguerre at 0.7, where the pole is 0.85": lambda r: _plant(
        r, held(r, 10, 300), 0.3, _laguerre(2, 0.7), 0.85
    ),
    "FIR at the order that the scan chooses": _scanned,
    "FIR(5), pole 0.9, one step": lambda r: _plant(r, INPUTS["one step"](r), 0.1, _short(5), 0.9),
    "FIR(5), pole 0.98, three steps": lambda r: _plant(
        r, INPUTS["three steps"](r), 0.05, _short(5), 0.98
    ),
    "FIR(10), pole 0.8, rich input": lambda r: _plant(r, ar(r, 0.8, 300), 0.3, _short(10), 0.8),
    "FIR(4), pole 0.6, a tail as large as the interval": lambda r: _fir_tail(r, held(r, 5, 400)),
    "FIR(2), a dead time of 40": lambda r: _plant(r, _white(r, 1), 0.5, _short(2), 0, delay=40),
}
