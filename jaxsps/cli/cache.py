"""A private compilation cache, so that a second run starts fast."""

import os
from pathlib import Path

import jax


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
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
