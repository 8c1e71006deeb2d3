"""The joint region of a report, and its intervals for the parameters and the gains."""

import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple, cast

import numpy as np

from jaxsps._backend.kernels import one_off
from jaxsps._backend.loops import jacobian
from jaxsps._backend.precision import to_host
from jaxsps.methods.sps import iv_sps, sps
from jaxsps.models.base import Guarantee, Model
from jaxsps.models.basis_system import system_of
from jaxsps.models.cosine import CosineBasis
from jaxsps.models.design import DependentColumns
from jaxsps.models.instruments import with_instruments
from jaxsps.models.prefilter import Weighting, weighted
from jaxsps.models.transfer import FrequencyRows, LinearSystem
from jaxsps.queries.bands.gain import ratio_ends, static_gain
from jaxsps.queries.intervals import bounds_along
from jaxsps.queries.search import search
from jaxsps.report.examination import Examination
from jaxsps.sets.base import Intervals
from jaxsps.sets.quadric.answers import is_quadric, quadrics_of
from jaxsps.sets.region import Region
from jaxsps.sets.searched.base import SearchedSet
from jaxsps.sets.searched.explore import Population, Space
from jaxsps.sets.searched.survey import extremes

_WORSE_FIT, _SAME_FIT = 10, 5


class Joint(NamedTuple):
    """A region with its model, and the ends of θ and then of the gains.

    Attributes:
        rivals: after a search, the same ends over the points that fit as well as the estimate.
    """

    model: Model
    region: Region
    ends: Intervals
    rivals: Intervals | None = None

    @property
    def bounds_gains(self) -> bool:
        """Whether every gain has a finite interval."""
        return bool(np.isfinite(np.array(self.ends)[:, len(self.region.names) :]).all())


def gain_names(model: Model) -> tuple[str, ...]:
    """The inputs that have a gain of their own in this model."""
    return model.dynamics.inputs if model.dynamics and not model.dynamics.coupled else ()


def _near_best_fit(region: Region, excess: float) -> Region:
    """A general region holds every stationary point of the fit: keep those about as good.

    Args:
        excess: by how many noise variances a sum of squares may exceed the estimate's.
    """
    test = cast(SearchedSet, region.test)
    limit = min(float(test.divergence_limit), (region.rows + excess) ** 0.5)
    return dataclasses.replace(
        region, test=dataclasses.replace(test, divergence_limit=np.array(limit))
    )


def _members(space: Space, found: Population, goals: np.ndarray, _: int) -> np.ndarray:
    return np.vstack(
        [found.thetas[found.inside], extremes(space, found, np.vstack([-goals, goals]))]
    )


def _over_pieces(region: Region, system: LinearSystem, excess: float) -> Intervals:
    """The range of θ and of the gains, over all the pieces of a region that fit well enough."""
    estimate, system = np.asarray(region.estimate), to_host(system)
    with np.errstate(all="ignore"):
        slopes = jacobian(system.gains, estimate, 1e-7 * (np.abs(estimate) + 1e-9), traced=False)
        goals = np.vstack([np.eye(len(estimate)), np.nan_to_num(slopes)])
        points = search("analyze", _near_best_fit(region, excess), None, _members, given=goals)
        values = np.hstack([points, system.gains(points)])
    return Intervals(np.fmin.reduce(values), np.fmax.reduce(values))


@one_off()
def _joint(model: Model, exact_fit: bool, options: dict[str, Any]) -> Joint:
    linear, inputs = model.regression(), gain_names(model)
    region = (iv_sps if linear and linear.regressors_hold_noise else sps)(model, **options)
    d = len(region.names)
    if exact_fit and is_quadric(region):
        test = quadrics_of(region, "analyze").with_ties_inside()
        promise = region.guarantee.weakened(Guarantee.AT_LEAST)
        region = dataclasses.replace(region, test=test, guarantee=promise)
    system: Any = model.dynamics and system_of(model.dynamics)
    rows = [system.gain_rows(j, d) for j in range(len(inputs))]
    # All the ends come from one program where they can: each gain is one more linear form or ratio.
    direct = all(one and one.a is None for one in rows)
    if not direct and all(rows) and is_quadric(region):
        top = np.vstack([np.eye(d), *(one.b for one in rows)])
        bottom = np.vstack([np.zeros((d, d)), *(0 * x.b if x.a is None else x.a for x in rows)])
        ends = to_host(ratio_ends(region.test, FrequencyRows(top, bottom))[1])
        return Joint(model, region, Intervals(ends[0], ends[1], certified=True))
    if not is_quadric(region) and region.test.line_axes().any():
        return Joint(
            model,
            region,
            *(_over_pieces(region, system, k) for k in (_WORSE_FIT * (d + 5), _SAME_FIT)),
        )
    near = region if is_quadric(region) else _near_best_fit(region, _WORSE_FIT * (d + 5))
    found = to_host(
        bounds_along(near.test, np.vstack([np.eye(d), *(x.b.real for x in rows if direct)]))
    )
    bands = [static_gain(near, model, input=name) for name in inputs if not direct]
    lower = np.append(found.lower, [band.lower for band in bands])
    upper = np.append(found.upper, [band.upper for band in bands])
    return Joint(model, region, Intervals(lower, upper, found.certified))


def _candidates(found: Examination) -> Iterator[Model]:
    """The models to make a region from, the one with the best guarantee first."""
    source, linear = found.source, found.linear
    if source.guarantee == Guarantee.EXACT and not found.weighted:
        yield with_instruments(own) if (own := source.regression()) else source
    if found.weighted or found.tested.guarantee != Guarantee.EXACT:
        yield found.tested
    if not found.weighted and linear.instruments is not None and linear.dynamics:
        # Where the input switches seldom, a few rows hold all that is known: mixing shares it out.
        basis = CosineBasis(linear.rows.experiment_lengths())
        yield weighted(linear, Weighting(basis, np.ones(len(linear.rows))))


def joint_region(found: Examination, **options: Any) -> Joint:
    """The first region that bounds the gains; or else the first that can be made."""
    made, refusal = [], None
    if found.redraw is not None:
        return _joint(
            found.source, bool(found.halves.slack >= 1), {**options, "redraw": found.redraw}
        )
    for model in _candidates(found):
        try:
            made.append(_joint(model, bool(found.halves.slack >= 1), options))
        except DependentColumns as error:
            refusal = error
            continue
        if made[-1].bounds_gains:
            return made[-1]
    if not made:
        raise refusal or DependentColumns
    return made[0]
