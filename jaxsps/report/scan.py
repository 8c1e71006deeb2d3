"""A sequence of tests on nested models: what the scans of order and delay share."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxsps._backend.blas import blas_threads_for
from jaxsps._backend.checks import one_of
from jaxsps._backend.errors import InputError
from jaxsps._backend.least_squares import triangular_factor
from jaxsps._backend.linalg import unit_columns
from jaxsps.methods.draw import draw
from jaxsps.methods.redraw import redrawn_quadrics
from jaxsps.models.base import Guarantee
from jaxsps.models.bases import laguerre
from jaxsps.models.instruments import with_instruments
from jaxsps.models.lags import arx
from jaxsps.models.prefilter import linearised, require_room, weighted
from jaxsps.models.redrawn import redrawn
from jaxsps.models.redraws import Law
from jaxsps.models.regression import Regression
from jaxsps.perturbations import rejected_ranks
from jaxsps.report.diagnostics import describe_noise
from jaxsps.report.excitation import explaining_excitation
from jaxsps.report.noise import treat_noise
from jaxsps.report.text import Printed, Sheet
from jaxsps.sets.quadric.nested import nested_depths


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Scan(Printed):
    """A sequence of tests, from the simplest model on. It prints as a table.

    Attributes:
        candidates: the orders or the delays, increasing.
        p_values: for each, a p-value for "this model matches".
        rejected: for each, whether it is rejected.
        chosen: the one to use, or None.
        guarantee: "exact" or "approximate", for the chance of choosing too rich a model.
        trusted: false if a report on that model would not be: see `notes`.
    """

    subject: str
    candidates: np.ndarray
    p_values: np.ndarray
    rejected: np.ndarray
    chosen: int | None
    confidence: float
    guarantee: Guarantee
    trusted: bool
    rows: int
    noise: str
    notes: tuple[str, ...]

    def sheet(self) -> Sheet:
        table = [[self.subject, "p-value", ""]]
        for value, p_value, rejected in zip(self.candidates, self.p_values, self.rejected):
            state = "chosen" if value == self.chosen else "rejected" if rejected else ""
            table.append([str(value), f"{p_value:.3g}", state])
        fault = (
            "the shortest that passes is too long" if self.subject == "order" else "it is too short"
        )
        bound = "about" if self.guarantee == "approximate" else "at most"
        found = f"{self.chosen}" + ", but inconclusive: not to be trusted" * (not self.trusted)
        remarks = [
            (
                self.subject.title(),
                "none: all are rejected." if self.chosen is None else f"{found}.",
            ),
            (
                "Risk",
                f"{fault} in {bound} {100 * (1 - self.confidence):.6g}% of records.",
            ),
            ("Noise", self.noise),
            *(("Note", note) for note in self.notes),
        ]
        return Sheet(f"Tests of the {self.subject}, {self.rows} rows", table, remarks)

    def to_dict(self) -> dict[str, Any]:
        """The scan in plain values, ready for JSON."""
        plain = ("confidence", "guarantee", "trusted", "rows", "noise")
        return {
            self.subject: self.chosen,
            f"{self.subject}s": self.candidates.tolist(),
            "p_values": self.p_values.tolist(),
            **{name: getattr(self, name) for name in plain},
            "notes": list(self.notes),
        }


def widest_model(
    kind: str, u: Any, y: Any, na: int, nb: int, pole: float | None, reference: Any, **options: Any
) -> Regression:
    one_of("model", kind, ("fir", "laguerre", "arx"))
    if (pole is None) == (kind == "laguerre"):
        raise InputError("Give a pole for a Laguerre model, and for no other.")
    if pole is not None:
        if reference is not None:
            raise InputError("A reference is for an ARX or a FIR model, not a Laguerre one.")
        widest = laguerre(u, y, nb, pole, **options)
    else:
        widest = arx(u, y, na * (kind == "arx"), nb, reference=reference, **options)
    if isinstance(widest, tuple):
        raise InputError(f"y has {len(widest)} outputs: scan one at a time.")
    require_room("A scan", widest)
    return widest


def treated(model: Regression, noise: str) -> Regression:
    """The model with instruments if it needs them, and weighted if its noise is correlated."""
    with explaining_excitation(model):
        weighting = treat_noise(model, noise).weighting
    return with_instruments(model) if weighting is None else weighted(linearised(model), weighting)


def entry_steps(model: Regression, outputs: Sequence[int], terms: Sequence[int]) -> np.ndarray:
    """The step of the scan at which each column enters. The offset is there from the start."""
    assert model.dynamics is not None
    steps = [*outputs[: model.dynamics.na], *list(terms) * len(model.dynamics.inputs)]
    return np.array(steps + [0] * model.dynamics.offset)


def nested_tests(
    model: Regression,
    steps: np.ndarray,
    key: Any,
    confidence: float,
    m: int | None,
    noise: str,
    redraw: Law | None,
) -> dict[str, Any]:
    """UD-SPS tests of the models whose columns have entered by step 1, 2, …, from one pass."""
    m, q = rejected_ranks(confidence, m)
    with explaining_excitation(model), blas_threads_for(len(model.names)):
        if redraw is None:
            model = treated(model, noise)
        else:
            model, filters = (plan := redrawn(model, redraw, key, m)).regression(extra=True)
        steps = steps[: len(model.names)]
        arranged = np.argsort(steps, kind="stable")
        nested = dataclasses.replace(
            model,
            regressors=model.regressors[:, arranged],
            precision=model.precision[np.append(arranged, -1)],
            names=tuple(model.names[j] for j in arranged),
        )
        test = (
            draw(nested, key, None, confidence, m).quadrics(nested, extra=True)
            if redraw is None
            else redrawn_quadrics(plan, nested, filters, (1, m - q))
        )
        depths = nested_depths(test, [int(np.sum(steps <= k)) for k in range(1, steps.max() + 1)])
    return {
        "p_values": (1 + depths) / test.m,
        "rejected": depths < q,
        "confidence": float(confidence),
        "guarantee": model.guarantee,
        "rows": len(model.rows),
        "noise": describe_noise(model.noise_spectrum is not None, redraw is not None),
    }


def nested_factor(model: Regression, steps: np.ndarray) -> np.ndarray:
    """The R of [Φ y], with the columns of Φ scaled and in their order of entry."""
    columns = np.column_stack(
        [model.regressors[:, np.argsort(steps, kind="stable")], model.outputs]
    )
    return np.asarray(triangular_factor(unit_columns(columns)))
