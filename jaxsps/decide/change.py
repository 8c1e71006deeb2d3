"""Has the plant changed between two records?"""

import dataclasses
import functools
from collections import OrderedDict
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from jaxsps._backend.errors import InputError
from jaxsps._backend.kernels import one_off
from jaxsps._backend.precision import public, require_host
from jaxsps._backend.types import Array
from jaxsps.methods.halves import fit_halves
from jaxsps.methods.pair_test import PAIRS, pair_signs
from jaxsps.models.base import Guarantee, Model, require_model
from jaxsps.models.basis_system import system_of
from jaxsps.models.design import fit_on_host
from jaxsps.models.prefilter import weighted
from jaxsps.models.regression import Regression, linear
from jaxsps.perturbations import rejected_ranks
from jaxsps.report.excitation import STUCK, explaining_excitation, is_stuck
from jaxsps.report.joint import gain_names
from jaxsps.report.noise import treat_noise
from jaxsps.report.report import Report
from jaxsps.report.text import Printed, Sheet, interval_cells
from jaxsps.report.uncertainty import Uncertainty


@dataclasses.dataclass(frozen=True, repr=False)
class Change(Printed):
    """The outcome of `detect_change`. It prints as a table.

    Attributes:
        detected: whether the parameters differ, the offsets aside.
        p_value: for "they are the same".
        differences: (estimate, lower, upper) of the second less the first, for each of those
            parameters and each gain. Each interval holds its own quantity.
        guarantee: "at least" or "approximate", for those and for the chance of a false alarm.
    """

    detected: bool
    p_value: float
    differences: OrderedDict[str, tuple[float, ...]]
    guarantee: Guarantee

    def sheet(self) -> Sheet:
        table = [["second less first", "estimate", "lower", "upper"]]
        table += [[name, *interval_cells(*numbers)] for name, numbers in self.differences.items()]
        found = f"{'detected' if self.detected else 'not detected'} (p = {self.p_value:.2g})."
        return Sheet(
            "A test for a change", table, [("Change", found), ("Guarantee", self.guarantee)]
        )


def _structure(model: Model) -> Hashable:
    """What gives the parameters their meaning, beside their names."""
    paths = getattr(model.dynamics, "paths", ())
    return getattr(model.dynamics, "pole", None), tuple(path.integrating for path in paths)


def _treated(model: Model) -> Regression:
    if is_stuck(model):
        raise InputError(STUCK)
    with explaining_excitation(model):
        _, linear, weighting, *_ = treat_noise(model, "auto")
    return linear if weighting is None else weighted(linear, weighting)


def _stacked(tables: Sequence[Array], shared: int) -> np.ndarray:
    """Columns for the first record's θ, the second's own offsets, and the changes in the rest."""
    first, second = tables
    others = second.shape[1] - shared
    return np.block(
        [
            [first, np.zeros((len(first), others + shared))],
            [
                second[:, :shared],
                np.zeros((len(second), first.shape[1] - shared)),
                second[:, shared:],
                second[:, :shared],
            ],
        ]
    )


@public
@one_off()
def detect_change(first: Any, second: Any, *, key: Any, confidence: float = 0.95) -> Change:
    """Whether two models of one structure, on two records, have different parameters.

    It is the pair test of `extra_p_value`, with the second record's own columns as the extra ones.
    Each record keeps its own offsets, and its noise is treated as `analyze` does. Both models
    must be right. It runs on the host.

    Args:
        first, second: models, or reports on them.

    Returns:
        A `Change`.

    Examples:
        >>> before, after = jaxsps.fir(u[:100], y[:100], 2), jaxsps.fir(u[100:], 2 * y[100:], 2)
        >>> jaxsps.detect_change(before, after, key=0).detected
        True
    """
    require_host("detect_change")
    models = [
        require_model(one.model.in_time() if isinstance(one, Report) else one)
        for one in (first, second)
    ]
    names = [
        one.names[: len(one.names) - (one.dynamics.offset if one.dynamics else 0)] for one in models
    ]
    kinds, steps = (
        {_structure(one) for one in models},
        models[0].dt / models[1].dt,
    )
    if names[0] != names[1] or len(kinds) > 1 or abs(steps - 1) > 0.05:
        raise InputError(
            f"The models have the parameters {names[0]} and {names[1]}: give both the same "
            "structure (with any integrator or basis pole), signal names and sample time."
        )
    parts, shared, (m, q) = (
        list(map(_treated, models)),
        len(names[0]),
        rejected_ranks(confidence, None, 2, PAIRS),
    )
    # Each record's rows are scaled by its own noise, so that the quieter one counts for more.
    scales = [1 / fit_on_host(one.design(len(one.rows))).noise_scale for one in parts]
    regressors = _stacked([k * one.regressors for k, one in zip(scales, parts)], shared)
    fixed = all(one.instruments is None for one in parts)
    tested = _stacked(
        [
            k * (one.regressors if one.instruments is None else one.instruments)
            for k, one in zip(scales, parts)
        ],
        shared,
    )
    d, outputs = (
        regressors.shape[1],
        np.concatenate([k * one.outputs for k, one in zip(scales, parts)]),
    )
    labels = [
        *parts[0].names,
        *(f"second {name}" for name in parts[1].names[shared:]),
        *(f"change in {name}" for name in names[0]),
    ]
    both = linear(regressors, outputs, instruments=None if fixed else tested, names=labels)
    same = linear(
        regressors[:, :-shared],
        outputs,
        extra=tested[:, -shared:],
        instruments=None if fixed else tested[:, :-shared],
        names=labels[:-shared],
    )
    signs, inputs = pair_signs(both, key, m), gain_names(models[0])
    p_value = float(fit_halves(same, signs).p_value(range(shared)))

    def differences(thetas: np.ndarray) -> np.ndarray:
        before, changes = thetas[:, :shared], thetas[:, d - shared :]
        gains = system_of(models[0].dynamics).gains if inputs else lambda x: x[:, :0]
        return np.hstack([changes, gains(before + changes) - gains(before)])

    found = Uncertainty(fit_halves(both, signs), (), None, q).single(differences)
    quantities = [*names[0], *(f"gain of {name}" for name in inputs)]
    guarantee = functools.reduce(
        Guarantee.weakened,
        (one.guarantee for one in parts),
        Guarantee.AT_LEAST if fixed else Guarantee.APPROXIMATE,
    )
    table = OrderedDict(zip(quantities, map(tuple, np.transpose(found[:3]).tolist())))
    return Change(p_value <= 1 - confidence + 1e-12, p_value, table, guarantee)
