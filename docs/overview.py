"""Draw the README's picture. The argument is the TCLab step test: time, heater, temperature."""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import jaxsps

_, (left, right) = plt.subplots(1, 2, figsize=(10, 3.9), width_ratios=(2, 3), layout="constrained")
model = jaxsps.fir(*jaxsps.systems.paper_fir(0, 50), 2, at_rest=True)
region = jaxsps.ud_sps(model, key=0, confidence=0.8, m=10)
jaxsps.plot.region(region, ax=left, truth=jaxsps.systems.PAPER_FIR_THETA)
left.set_title("An exact region, from 50 samples", loc="left")

_, heater, kelvin = np.loadtxt(sys.argv[1], delimiter=",").T
report = jaxsps.identify({"heater": heater}, {"temperature (K)": kelvin}, key=0, dt=1)
jaxsps.plot.simulation(report, ax=right)
right.set_title("A measured step test", loc="left")
right.set_xlabel("time (s)")
lines = (
    "{}: {:.3g}  [{:.3g}, {:.3g}]".format(
        name, *{**report.single, **report.derived}[f"{name} of heater"]
    )
    for name in ("gain", "time to 63%", "dead time")
)
right.text(0.98, 0.04, "\n".join(lines), transform=right.transAxes, ha="right", linespacing=1.5)
plt.savefig(Path(__file__).with_suffix(".png"), dpi=100)
