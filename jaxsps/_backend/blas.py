"""Keep BLAS's threads asleep during a call.

After each LAPACK call they spin for a while, on the cores that XLA's own threads need. That costs
up to two fifths of the time, and small factorisations gain nothing from them.
"""

import contextlib
import functools
import sys
import threading
from collections.abc import Iterator

from threadpoolctl import LibController, ThreadpoolController

# Smaller matrices never wake the threads, and larger ones gain from them.
_SIZES = range(9, 400)
_CHANGING = threading.Lock()


@functools.cache
def _libraries(scipy_loaded: bool) -> list[LibController]:
    """The BLAS libraries in this process. jaxlib loads SciPy's when it first needs it."""
    return ThreadpoolController().select(user_api="blas").lib_controllers


def blas_threads_for(size: int) -> contextlib.AbstractContextManager[None]:
    """One BLAS thread, if that suits matrices of this size."""
    return one_blas_thread() if size in _SIZES else contextlib.nullcontext()


@contextlib.contextmanager
def one_blas_thread() -> Iterator[None]:
    """Hold BLAS to one thread. The count is restored after."""
    # Only one caller at a time changes the count, or a second would restore the wrong one.
    if not _CHANGING.acquire(blocking=False):
        yield
        return
    counts = [(one, one.get_num_threads()) for one in _libraries("scipy.linalg" in sys.modules)]
    try:
        for library, _ in counts:
            library.set_num_threads(1)
        yield
    finally:
        for library, count in counts:
            library.set_num_threads(count)
        _CHANGING.release()
