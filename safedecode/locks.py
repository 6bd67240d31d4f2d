"""The package's fork-safe lock."""

from __future__ import annotations

import os
import threading
from typing import final

_fork_depth = 0  # identifies the process among its ancestors; `os.getpid()` would cost a system call


def _increment_fork_depth() -> None:
    global _fork_depth
    _fork_depth += 1


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_increment_fork_depth)


@final
class ProcessLock:
    """A reentrant lock per process, so a forked child never inherits a lock that another thread held."""

    def __init__(self) -> None:
        self._locks_by_fork_depth: dict[int, threading.RLock] = {}

    def get_lock(self) -> threading.RLock:
        """Return the current process's lock, for use in a `with` statement."""
        locks = self._locks_by_fork_depth
        return locks.get(_fork_depth) or locks.setdefault(_fork_depth, threading.RLock())
