"""ARX outputs that take each other's lags: their gains and simulation need all the models."""

import dataclasses
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxsps.methods.halves import between_halves
from jaxsps.queries.export import coupled_matrices
from jaxsps.report.report import Report


def _gains(reports: Sequence[Report], thetas: Sequence[np.ndarray]) -> np.ndarray:
    feedback, drive = coupled_matrices([report.model for report in reports], thetas)
    return np.linalg.solve(np.eye(len(reports)) - feedback.sum(axis=-3), drive)


def coupled_reports(reports: Sequence[Report]) -> list[Report]:
    """The reports of all the outputs, with the gains and the simulation of the whole system."""
    estimates = [np.asarray(report.estimate) for report in reports]
    gains = _gains(reports, estimates)
    fits = _gains(reports, [np.asarray(report.uncertainty.halves.thetas) for report in reports])
    # Each output's own simulation leaves an error, which the other outputs then pass on.
    feedback, errors = (
        coupled_matrices([report.model for report in reports], estimates)[0],
        np.stack([r.measured - r.simulated for r in reports], 1),
    )
    known, lags = np.isfinite(errors), len(feedback)
    own = np.pad(np.nan_to_num(errors), ((lags, 0), (0, 0)))
    total = own.copy()
    with np.errstate(all="ignore"):
        for t in np.flatnonzero(known.any(axis=1)) + lags:
            alone = np.einsum("kjj,kj->j", feedback, own[t - lags : t][::-1])
            together = np.einsum("kij,kj->i", feedback, total[t - lags : t][::-1])
            total[t] += known[t - lags] * (together - alone)
    done = []
    for j, report in enumerate(reports):
        form: Any = report.model.dynamics
        ends = between_halves(fits[:, :, j], report.uncertainty.q)
        rows = zip(form.inputs, gains[j].tolist(), ends.lower.tolist(), ends.upper.tolist())
        single = OrderedDict(
            report.single, **{f"gain of {name}": tuple(row) for name, *row in rows}
        )
        done.append(
            dataclasses.replace(report, single=single, simulated=report.measured - total[lags:, j])
        )
    return done
