"""A private compilation cache, so that a second run starts fast."""

import contextlib
import os
import re
import warnings
from pathlib import Path
from typing import Any

import jax

_MOST_BYTES = 2**28
_UNREADABLE = r"Error reading persistent compilation cache entry for '([^']+)'"


def _entries(folder: Path) -> list[Path]:
    """JAX's entries alone, since the folder may hold other files."""
    return [path for path in folder.iterdir() if re.fullmatch(r".+-[0-9a-f]{64}-cache", path.name)]


def _trim(folder: Path) -> None:
    """Keep the most recently used entries that fit.

    JAX's own limit stops all writing once an entry lacks its time stamp, as after a crash.
    """
    # Another run may be trimming too, and then it finishes the job.
    with contextlib.suppress(OSError):
        found, total = {path: path.stat() for path in _entries(folder)}, 0
        for path in sorted(found, key=lambda x: -max(found[x].st_atime, found[x].st_mtime)):
            total += found[path].st_size
            if total > _MOST_BYTES:
                path.unlink()


def _replace_unreadable(folder: Path) -> None:
    """JAX only warns of a corrupt entry, and never overwrites one. Once removed, it is written."""
    show = warnings.showwarning

    def heal(message: Warning | str, *details: Any, **more: Any) -> None:
        if not (kernel := re.match(_UNREADABLE, str(message))):
            return show(message, *details, **more)
        # The warning names the kernel and not the entry, so all of that kernel's entries go.
        with contextlib.suppress(OSError):
            for path in _entries(folder):
                if path.name.startswith(f"{kernel[1]}-"):
                    path.unlink(missing_ok=True)

    warnings.filterwarnings("always", _UNREADABLE)
    warnings.showwarning = heal


def use_compilation_cache() -> None:
    """Keep compiled code in a folder that only this user can write, or else do without."""
    base = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    folder = Path(os.environ.get("JAXSPS_CACHE") or Path(base, "jaxsps"))
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
    except OSError:
        return
    # Cached code is run, so nobody else may be able to plant any.
    if hasattr(os, "getuid") and (status.st_uid != os.getuid() or status.st_mode & 0o022):
        return
    if os.access(folder, os.W_OK):
        _trim(folder)
        _replace_unreadable(folder)
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
