"""With a GPU: times beside PyTorch. Without one: what each job would launch and move on an H100."""

import functools
import importlib
import importlib.util
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

import jaxsps
from benchmarks import h100
from benchmarks.baselines import quadric
from benchmarks.harness import header, row, seconds, timed
from benchmarks.speed import Q, around, regression

_TRUTH = np.pad(jaxsps.systems.PAPER_FIR_THETA, (0, 6))


class Job(NamedTuple):
    """A function with its arguments, and the name of a PyTorch baseline with its own."""

    name: str
    limit: int | None
    function: Callable[..., Any]
    arguments: tuple
    baseline: tuple
    tolerance: float = 1e-6


def _upper_ends(region: jaxsps.Region) -> Any:
    return jaxsps.intervals(region).upper


def _to_intervals(build: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, y: _upper_ends(jaxsps.sps(build(x, y), key=0))


def _signs(y: np.ndarray) -> np.ndarray:
    return jaxsps.sps(jaxsps.linear(np.ones((len(y), 1)), y), key=0).perturbation.signs


def _trial(key: jax.Array) -> jax.Array:
    model = jaxsps.fir(*jaxsps.systems.paper_fir(key, 1000), 8, at_rest=True)
    return jaxsps.contains(jaxsps.sps(model, key=key), _TRUTH)


def jobs(shrink: int = 1) -> Iterator[Job]:
    """The jobs, with their sizes divided by `shrink`."""
    x, y = regression(50, 2)
    region = jaxsps.sps(jaxsps.linear(x, y), key=0)
    forms = quadric.make_forms(x, y, np.asarray(region.perturbation.signs))
    ranking = "ranks", quadric.coefficients(forms), forms.factor, forms.estimate
    axes = list(np.linspace(*jaxsps.intervals(region), 4096 // shrink).T)
    points = np.stack(np.meshgrid(*axes, indexing="ij"), -1).reshape(-1, 2)
    yield Job("4096 × 4096 grid", 50, jaxsps.rank_grid, (region, axes), (*ranking, points))
    theirs = "ends_of_forms", *forms[:3], np.linalg.inv(forms.factor), forms.estimate, Q
    yield Job("`intervals`, d = 2", 50, _upper_ends, (region,), theirs)
    points = around(region, 2**22 // shrink)
    yield Job("4,194,304 ranks, d = 2", None, jaxsps.rank, (region, points), (*ranking, points))

    u, y = map(np.asarray, jaxsps.systems.paper_fir(0, 1000))
    region = jaxsps.sps(jaxsps.polynomial(u, y, nb=1, nf=1, at_rest=True), key=0)
    points, signs = around(region, 4096 // shrink), 1.0 * np.asarray(region.perturbation.signs)
    theirs = "output_error_ranks", u, y, signs, points
    yield Job("4096 output-error ranks, n = 1000", 500, jaxsps.rank, (region, points), theirs)
    region = jaxsps.sps(model := jaxsps.arx(u, y, 2, 2), key=0)
    points, signs = around(region, 4096 // shrink), 1.0 * np.asarray(region.perturbation.signs)
    theirs = "arx_ranks", model.regressors, model.outputs, signs, points
    yield Job("4096 ARX(2, 2) ranks, n = 1000", 1000, jaxsps.rank, (region, points), theirs)

    x, y = regression(10**6 // shrink, 100)
    name, theirs = "data to intervals, n = 10⁶, d = 100", ("upper_ends", x, y, _signs(y), Q)
    yield Job(name, 1000, _to_intervals(jaxsps.linear), (x, y), theirs)
    u, y = map(np.asarray, jaxsps.systems.paper_fir(0, 10**5 // shrink))
    for family, pole in [(jaxsps.laguerre, 0.8), (jaxsps.kautz, 0.8 + 0.3j)]:
        build = functools.partial(family, order=6, pole=pole, at_rest=True)
        responses = build(np.eye(1, len(u))[0], y).regressors.T
        name = f"the same for {family.__name__.title()}(6), n = 10⁵"
        theirs = "basis_upper_ends", responses, u, y, _signs(y), Q
        yield Job(name, 1000, _to_intervals(build), (u, y), theirs)

    def trials(key: jax.Array) -> jax.Array:
        return jaxsps.monte_carlo(_trial, key=key, trials=100_000 // shrink).mean()

    name, key = "100,000 trials, n = 1000, d = 8", np.zeros(2, np.uint32)
    theirs = "paper_coverage", _TRUTH, 100_000 // shrink, 1000, 100, Q
    yield Job(name, 5000, trials, (key,), theirs, tolerance=0.005 * shrink**0.5)


def _size(tree: Any) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def _count() -> None:
    header("Compiled for an H100", "Launches", "Limit", "MB moved", "The least possible")
    for job in jobs():
        found = h100.counts(job.function, *job.arguments)
        given, made = _size(job.arguments), _size(jax.eval_shape(job.function, *job.arguments))
        limit = "" if job.limit is None else f"{job.limit:,}{', missed' * (found[0] > job.limit)}"
        moved, least = (f"{x / 1e6:,.2f}" for x in (given + 2 * found.written - made, given + made))
        row(job.name, f"{found.launches:,}", limit, moved, least)


def _require_same(job: Job, ours: Any, theirs: Any) -> None:
    """Ranks may differ only at the rare points within rounding of a boundary."""
    if np.mean(~np.isclose(np.ravel(ours), np.ravel(theirs), rtol=job.tolerance)) > 1e-5:
        raise AssertionError(f"{job.name}: the answers differ")


def _in_torch(name: str, *arguments: Any) -> tuple[float, np.ndarray]:
    torch = importlib.import_module("torch")
    function = getattr(importlib.import_module("benchmarks.baselines.tensors"), name)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    placed = [torch.tensor(np.array(x), device=device) if np.ndim(x) else x for x in arguments]
    # Reading one entry waits for the device.
    return timed(lambda: function(*placed)[-1].item(), 0.3)[1], function(*placed).cpu().numpy()


def race(shrink: int = 1) -> None:
    """Each job with its arguments on the device, checked against the CPU and against PyTorch."""
    header("Job", "Under `jit`", "Compiling", "From Python", "PyTorch", "Ratios")
    for job in jobs(shrink):
        placed = jax.device_put(job.arguments)
        first, warm, result = timed(functools.partial(jax.jit(job.function), *placed), 0.3)
        _, plain, again = timed(functools.partial(job.function, *placed), 0.3)
        _require_same(job, result, again)
        with jax.default_device(jax.devices("cpu")[0]):
            _require_same(job, result, job.function(*jax.device_get(job.arguments)))
        cells = ["skipped: torch is not installed", ""]
        if importlib.util.find_spec("torch"):
            other, answer = _in_torch(*job.baseline)
            _require_same(job, result, answer)
            cells = [seconds(other), f"{other / warm:.1f}×, {other / plain:.1f}×"]
        row(job.name, seconds(warm), f"{first - warm:.1f} s", seconds(plain), *cells)


def reduced_grid(points: int = 2**17) -> None:
    """How many points a second `grid_summary` takes."""
    region = jaxsps.sps(jaxsps.linear(*regression(50, 2)), key=0)
    axes = list(np.linspace(*jax.device_get(tuple(jaxsps.intervals(region))), points).T)
    warm = timed(lambda: jaxsps.grid_summary(region, axes), 0.3)[1]
    header("Reduced on the device", "Time", "Points a second", "Target")
    row(f"{points:,} × {points:,} grid", seconds(warm), f"{points**2 / warm:.2g}", "1e+11")


def gpu() -> None:
    """Race on a GPU, or else count."""
    with jax.enable_x64(True):
        if jax.default_backend() == "gpu":
            race()
            reduced_grid()
        elif importlib.util.find_spec("jax_cuda13_plugin"):
            _count()
        else:
            print('No GPU. To count launches: pip install ".[h100]", and set JAX_PLATFORMS=cpu.')
