"""A progress bar that appears only when work turns out to be long."""

import contextlib
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator

_PATIENCE_SECONDS = 1.0


def progress[Item](
    items: Iterable[Item], total: int, label: str, show: bool | None
) -> Iterator[Item]:
    """Yield the items. With `show=None`, a bar follows after a second, if someone is watching."""
    watched = sys.stderr.isatty() or "ipykernel" in sys.modules
    remaining, done = iter(items), 0
    if not show:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        for item in remaining:
            yield item
            done += 1
            if show is None and watched and done < total and time.monotonic() > deadline:
                break
        else:
            return
    from tqdm import tqdm

    yield from tqdm(remaining, label, total, initial=done, leave=False, unit="step")


@contextlib.contextmanager
def working(label: str) -> Iterator[Callable[[str], None]]:
    """For work with no steps to count: in a terminal, show its stage and its running time.

    It yields a function that names the next stage.
    """
    stages, finished = [label], threading.Event()

    def tick() -> None:
        if finished.wait(_PATIENCE_SECONDS):
            return
        from tqdm import tqdm

        with tqdm(desc=stages[-1], bar_format="{desc} [{elapsed}]", leave=False) as line:
            while not finished.wait(0.25):
                line.set_description_str(stages[-1])

    ticker = threading.Thread(target=tick if sys.stderr.isatty() else None, daemon=True)
    ticker.start()
    try:
        yield stages.append
    finally:
        finished.set()
        ticker.join()
