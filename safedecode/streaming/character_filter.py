"""A memoized test of whether a character can begin a match of a compiled pattern."""

from __future__ import annotations

from typing import Any, Final, final

from .match_deadline import MatchDeadline

_MAX_MEMOIZED_CODE_POINT: Final = 0x1FFFF  # includes emoji; the results take at most 128 kB
_UNKNOWN: Final = 0
_ACCEPTED: Final = 1
_REJECTED: Final = 2


@final
class CharacterFilter:
    def __init__(self, pattern: Any) -> None:
        self._pattern = pattern
        self._results = bytearray()  # indexed by code point

    def accepts(self, code_point: int, deadline: MatchDeadline | None) -> bool:
        """Without `deadline`, the pattern is not run, and an untested character is accepted."""
        result = self._results[code_point] if code_point < len(self._results) else _UNKNOWN
        if result != _UNKNOWN:
            return result == _ACCEPTED
        return deadline is None or self._test_character(code_point, deadline)

    def _test_character(self, code_point: int, deadline: MatchDeadline) -> bool:
        pattern, results = self._pattern, self._results
        is_accepted = deadline.run(pattern.pattern, pattern.match, chr(code_point), 0, 1, True) is not None
        if code_point <= _MAX_MEMOIZED_CODE_POINT:
            results.extend(bytes(max(code_point + 1 - len(results), 0)))
            results[code_point] = _ACCEPTED if is_accepted else _REJECTED
        return is_accepted
