"""Keeping a forked process alive. The package imports this at once, before any fork can happen."""

import os
import sys

_is_forked = False


def is_forked() -> bool:
    """Whether this process was forked from one that may have started OpenMP's threads."""
    return _is_forked


def _after_fork() -> None:
    """GNU OpenMP's threads do not survive a fork. torch would wait for them, and Numba abort."""
    global _is_forked
    if torch := sys.modules.get("torch"):
        _is_forked = True
        torch.set_num_threads(1)


if hasattr(os, "register_at_fork"):  # Windows cannot fork
    os.register_at_fork(after_in_child=_after_fork)
