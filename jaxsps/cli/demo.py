"""The experiment of the undermodelling paper's section 6."""

from typing import Any

import jaxsps
from jaxsps._backend.types import Array
from jaxsps.systems import PAPER_FIR_THETA, paper_fir

_OPTIONS: dict[str, Any] = {"confidence": 0.8, "m": 10}


def _trial(key: Array) -> dict[str, Array]:
    u, y = paper_fir(key, 50)
    right, short = (jaxsps.fir(u, y, order, at_rest=True) for order in (2, 1))
    return {
        "sps": jaxsps.contains(jaxsps.sps(right, key=key, **_OPTIONS), PAPER_FIR_THETA),
        "ud": jaxsps.contains(jaxsps.ud_sps(right, key=key, **_OPTIONS), PAPER_FIR_THETA),
        "missed": ~jaxsps.detect_undermodelling(jaxsps.ud_sps(short, key=key, **_OPTIONS)).detected,
    }


def counts(seed: int, trials: int) -> str:
    """Repeat the experiment, and set the counts beside the published ones."""
    found = jaxsps.monte_carlo(_trial, key=seed, trials=trials)
    rows = [
        ("FIR(2): SPS holds the true parameters", "sps", "8,057"),
        ("FIR(2): UD-SPS holds them", "ud", "8,012"),
        ("FIR(1), too short: UD-SPS misses that", "missed", "14"),
    ]
    return "\n".join(
        [
            "y[t] = 0.75 u[t-1] - 0.3 u[t-2] + Laplace noise; n = 50, 80% regions, m = 10.\n",
            f"{'':40}{f'of {trials:,} runs':>18}{'paper, of 10,000':>20}",
            *(f"{text:40}{int(found[name].sum()):>18,}{paper:>20}" for text, name, paper in rows),
        ]
    )


def figure(seed: int) -> Any:
    """One run, drawn like the paper's Figure 1."""
    from matplotlib.figure import Figure

    model = jaxsps.fir(*paper_fir(seed, 50), 2, at_rest=True)
    ud, plain = (method(model, key=seed, **_OPTIONS) for method in (jaxsps.ud_sps, jaxsps.sps))
    drawing = Figure(figsize=(10, 4.6), layout="constrained")
    left, right = drawing.subplots(1, 2, sharex=True, sharey=True)
    jaxsps.plot.region(ud, ax=left, truth=PAPER_FIR_THETA)
    limits = left.get_xlim(), left.get_ylim()
    jaxsps.plot.outlines([ud, plain], ax=right, truth=PAPER_FIR_THETA, limits=limits)
    left.set_title("UD-SPS at 80%, from 50 samples")
    right.set_title("UD-SPS and SPS on the same data")
    return drawing
