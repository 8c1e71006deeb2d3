"""Many independent trials, and what they say about coverage."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxsps._backend.batching import Batches, map_chunks
from jaxsps._backend.checks import probability, whole_number
from jaxsps._backend.devices import chunk_length, devices, on_cpu, require_memory
from jaxsps._backend.errors import InputError
from jaxsps._backend.precision import is_eager, public
from jaxsps._backend.pytree import pytree, static
from jaxsps._backend.snapshot import Snapshot, snapshot
from jaxsps._backend.types import Array
from jaxsps.perturbations import key_words, random_key

_MOST_TRIALS = 2**32
_CHUNKS_A_CALL = 8


def _trials_a_chunk(trial: Snapshot) -> int:
    """What fits the cache, or enough to spread the cost of a trial's many small operations."""
    peak = trial.peak_bytes()
    if not on_cpu():
        # The largest arrays, such as the signs, are mostly fused away.
        return chunk_length(peak / 2)
    return max(chunk_length(4 * peak), min(chunk_length(peak), 256))


@pytree
class _Trials:
    trial: Snapshot
    seed: Array
    chunk: int = static()


def _run_trials(job: _Trials, numbers: Array) -> Any:
    def one(number: Array) -> Any:
        return job.trial(jax.random.fold_in(random_key(job.seed), number))

    return map_chunks(jax.vmap(one), numbers, job.chunk)


@public
def monte_carlo(
    trial: Callable[[Array], Any],
    *,
    key: Any,
    trials: int,
    chunk: int | None = None,
    progress: bool | None = None,
) -> Any:
    """The stacked results of `trial(key)` for many independent keys.

    The trial is compiled once, and runs vectorised in chunks, on every device, in float64 whatever
    the x64 setting. Trial i gets `jax.random.fold_in(key, i)`, so the results depend on neither the
    chunk size nor the number of devices, beyond the rounding of floats.

    Args:
        trial: a JAX function from a key to any pytree of arrays.
        chunk: trials at a time on each device; by default what its memory or cache suits.
        progress: show a bar; by default after a second, in a terminal or a notebook.

    Returns:
        The trial's pytree, with the trials on axis 0 of each array.

    Examples:
        >>> def trial(key):
        ...     u, y = jaxsps.systems.paper_fir(key, 50)
        ...     model = jaxsps.fir(u, y, 2, at_rest=True)
        ...     region = jaxsps.sps(model, key=key, confidence=0.8, m=10)
        ...     return jaxsps.contains(region, jaxsps.systems.PAPER_FIR_THETA)
        >>> found = jaxsps.coverage(jaxsps.monte_carlo(trial, key=0, trials=2000))
        >>> bool(found.lower < 0.8 < found.upper)
        True
    """
    count, seed = whole_number("trials", trials, 1), key_words(key)
    taken = snapshot("trial(key)", trial, jax.eval_shape(random_key, seed))[0]
    require_memory(
        count * taken.result_bytes(),
        f"Keeping the results of {count:,} trials",
        "return less from each trial",
        on_host=True,
    )
    if count > _MOST_TRIALS:
        raise InputError(f"trials={count:,} is past the limit of 2^32: split them among keys.")
    size = _trials_a_chunk(taken) if chunk is None else whole_number("chunk", chunk, 1)
    if not is_eager():
        return _run_trials(_Trials(taken, seed, size), jnp.arange(count, dtype=jnp.uint32))

    each = 1 << ((count - 1) // len(devices())).bit_length()
    job = _Trials(taken, seed, min(size, each))
    # A call costs as much as a chunk of the quickest trials, so it takes several such chunks.
    several = _CHUNKS_A_CALL if size >= 64 and each >= 8 * _CHUNKS_A_CALL * size else 1
    numbers = np.arange(len(devices()) * job.chunk * several, dtype=np.uint32)
    batches = Batches(_run_trials, count, len(numbers), lambda k: k + numbers, "trials", progress)
    return batches.stacked(job)


class Coverage(NamedTuple):
    """The share of trials that succeeded, and a Clopper-Pearson interval for its true value."""

    rate: Any
    lower: Any
    upper: Any
    trials: int

    def __str__(self) -> str:
        cells = zip(*map(np.ravel, self[:3]))
        shares = ", ".join(f"{rate:.2%} ({low:.2%} to {high:.2%})" for rate, low, high in cells)
        return f"{shares} of {self.trials:,} trials"


def coverage(inside: Any, *, confidence: float = 0.95) -> Coverage:
    """Summarise booleans, with the trials on axis 0. It runs on the host.

    Returns:
        A `Coverage`, with the interval of Clopper and Pearson (1934).

    Examples:
        >>> print(jaxsps.coverage([True] * 80 + [False] * 20))
        80.00% (70.82% to 87.33%) of 100 trials
    """
    from scipy.special import betaincinv

    outcomes, tail = np.asarray(inside), (1 - probability("confidence", confidence)) / 2
    if outcomes.ndim == 0 or outcomes.size == 0 or not np.isin(outcomes, (0, 1)).all():
        raise InputError("inside must hold True or False for each trial, as contains gives.")
    trials, hits = len(outcomes), np.count_nonzero(outcomes, axis=0)
    lower = np.where(hits > 0, betaincinv(np.maximum(hits, 1), trials - hits + 1, tail), 0)
    upper = np.where(hits < trials, betaincinv(hits + 1, np.maximum(trials - hits, 1), 1 - tail), 1)
    return Coverage(hits / trials, lower[()], upper[()], trials)
