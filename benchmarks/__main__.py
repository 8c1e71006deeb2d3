"""Print the benchmarks as Markdown tables. Name some groups to run only those."""

import argparse
import os
import platform

import jax
import numpy as np
from threadpoolctl import threadpool_info

from benchmarks import scale, speed
from benchmarks.functions import functions
from benchmarks.gpu import gpu
from benchmarks.harness import header
from benchmarks.honesty import honesty
from benchmarks.identification import identification
from benchmarks.regions import regions

_NAMED = {
    "functions": functions,
    "gpu": gpu,
    "honesty": honesty,
    "identification": identification,
    "regions": regions,
}


def _blas() -> str:
    return ", ".join(sorted({str(pool.get("architecture")) for pool in threadpool_info()}))


def main() -> None:
    """Run the groups asked for."""
    names = [job.__name__ for job in (*speed.JOBS, *scale.JOBS)]
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    groups = f"{', '.join(names)}; and {', '.join(_NAMED)}, which run only when they are named"
    parser.add_argument("groups", nargs="*", metavar="group", help=groups)
    chosen = parser.parse_args().groups or names
    if unknown := set(chosen) - {*names, *_NAMED}:
        parser.error(f"no group {unknown.pop()}: choose from {groups}")
    print(
        f"{jax.devices()[0].device_kind}, {os.cpu_count()} cores, "
        f"Python {platform.python_version()}, "
        f"jax {jax.__version__}, NumPy {np.__version__}, BLAS kernels: {_blas()}."
    )
    # A new process inherits its parent's peak memory, so those jobs come first.
    for job in scale.JOBS:
        if job.__name__ in chosen:
            job()
    if races := [job for job in speed.JOBS if job.__name__ in chosen]:
        header("Job", "jaxsps", "Compiling", "Baseline", "Its time", "Ratio", "Target")
    for job in races:
        job()
    for name in _NAMED.keys() & chosen:
        _NAMED[name]()


if __name__ == "__main__":
    main()
