"""How much of a general region the searches find."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from scipy.signal import lfilter

import jaxsps
from benchmarks.harness import header, row

RECORDS = 20


def weak_output_error(seed: int) -> jaxsps.Region:
    """b = 0.1 and f = 0.95, from 200 samples with a white input and Laplace noise of scale 0.5."""
    rng = np.random.default_rng(seed)
    u = rng.normal(size=200)
    y = lfilter([0, 0.1], [1, -0.95], u) + rng.laplace(0, 0.5, 200)
    return jaxsps.sps(jaxsps.polynomial(u, y, nb=1, nf=1, at_rest=True), key=seed)


def against_a_grid(region: jaxsps.Region) -> tuple[float, float]:
    """The volume over a fine grid's, and the share of its points in the attained intervals."""
    b, f = np.linspace(-1.5, 1.5, 2001), np.linspace(-1, 1, 1001)[1:] - 0.001
    inside = np.asarray(region.accepts(jaxsps.rank_grid(region, [b, f])))
    points = np.column_stack([axis[at] for axis, at in zip((b, f), np.nonzero(inside))])
    lower, upper = jaxsps.attained_intervals(region)
    held = np.all((points >= lower) & (points <= upper), axis=1).mean()
    return float(jaxsps.volume(region).estimate / (len(points) * 0.0015 * 0.002)), float(held)


def robust(seed: int, d: int) -> jaxsps.Region:
    """The signs of the noise against the regressors, with 5% outliers of size 30."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(200, d))
    y = x.sum(axis=1) + 0.1 * rng.normal(size=200) + 30 * np.sign(x[:, 0]) * (np.arange(200) < 10)
    basis: Any = np.linalg.qr(x)[0]
    return jaxsps.rank_test(
        jaxsps.linear(x, y), lambda w, _: jnp.sum((jnp.sign(w) @ basis) ** 2), key=seed
    )


def regions() -> None:
    """The searches, on records that have misled simpler ones."""
    header(f"Of {RECORDS} records", "Count")
    ratios, held = np.transpose([against_a_grid(weak_output_error(k)) for k in range(RECORDS)])
    row("output error: the volume is within 10% of a grid's", str(np.sum(abs(ratios - 1) < 0.1)))
    row("the attained intervals hold 99% of the grid's points", str(np.sum(held >= 0.99)))
    for d in (2, 5):
        found = sum(bool(jaxsps.survey(robust(seed, d)).found) for seed in range(RECORDS))
        row(f"5% gross outliers, d = {d}: the robust region is found", str(found))
