"""Refuse to compute in a forked process, which has JAX's thread pools without their threads."""

import os
import sys

_inherited = False


def _note_fork() -> None:
    global _inherited
    # JAX has no public way to ask this without starting itself.
    bridge = sys.modules.get("jax._src.xla_bridge")
    _inherited = bool(getattr(bridge, "_backends", None))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


def require_own_threads() -> None:
    """Raise where a computation would hang."""
    if _inherited:
        raise RuntimeError(
            "This process was forked after JAX had started, so JAX would hang in it: start the "
            'workers with multiprocessing.get_context("spawn").'
        )
