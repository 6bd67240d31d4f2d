"""The CPU time limit that all pattern searches of one step share."""

from __future__ import annotations

import reprlib
from time import thread_time
from typing import Any, Final, final

TIME_LIMIT: Final = 0.25  # seconds of CPU time; a step usually takes microseconds

# Reading the CPU clock costs as much as a search, so the first searches run under a short timeout alone.
_UNMETERED_SEARCH_COUNT: Final = 4
_UNMETERED_TIMEOUT: Final = 0.002
_GRACE_PERIOD: Final = TIME_LIMIT / 10


@final
class MatchDeadline:
    """`regex` measures wall-clock time, so a search that times out is retried while CPU time remains."""

    def __init__(self) -> None:
        self._search_count = 0
        self._end_time = 0.0  # on the thread's CPU clock; 0 until the clock is first read
        self._has_grace_period = True

    def run(self, source: str, method: Any, text: str, start: int, end: int, partial: bool) -> Any:
        """Call `method`, the `search`, `match` or `fullmatch` of a variant of the pattern `source`."""
        self._search_count += 1
        timeout = (
            _UNMETERED_TIMEOUT
            if self._search_count <= _UNMETERED_SEARCH_COUNT
            else self._get_remaining_time()
        )
        while timeout > 0:
            try:
                return method(text, start, end, False, partial, timeout)
            except TimeoutError:
                timeout = self._get_remaining_time()
        raise ValueError(
            f"stop: the pattern {reprlib.repr(source)} backtracks too much: "
            f"a step took over {TIME_LIMIT} s of CPU time"
        )

    def _get_remaining_time(self) -> float:
        now = thread_time()
        if not self._end_time:
            self._end_time = now + TIME_LIMIT
        elif now >= self._end_time and self._has_grace_period:  # a garbage collection may have used the time
            self._end_time = now + _GRACE_PERIOD
            self._has_grace_period = False
        return self._end_time - now
