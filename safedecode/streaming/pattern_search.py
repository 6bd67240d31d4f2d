"""The incremental search for one stop pattern.

`PatternPrefix` follows the text until the pattern's prefix matches. From then until no partial match remains,
the pattern itself runs.

A match may begin anywhere in the last `MAX_SEARCH_LENGTH` characters. Before those, it may begin only at
one of `MAX_OLD_STARTS` remembered indices, which bounds the cost of a step during a long partial match.
"""

from __future__ import annotations

from typing import Any, Final, final

from .match_deadline import MatchDeadline
from .pattern_prefix import get_longest_length
from .stop_patterns import StopPattern
from .stop_search import INTERIOR_MARK, NO_POSITION, StopMatch, StopSearch

MAX_MATCH_LENGTH: Final = 32_000
MAX_SEARCH_LENGTH: Final = 1000
MAX_OLD_STARTS: Final = 32  # the first half and the last half of the partial matches are kept
LOOK_BEHIND_LENGTH: Final = 100  # characters before a match that a pattern can see


@final
class PatternSearch(StopSearch):
    """`context` is the text before `partial_match`, kept only for a pattern that looks behind."""

    def __init__(self, pattern: StopPattern, holds_text: bool, context: str) -> None:
        super().__init__(holds_text)
        self._pattern = pattern
        self._context = context if pattern.looks_behind else ""
        self._start = None if pattern.looks_behind else pattern.prefix.start
        # Both are indices into `partial_match`.
        self._old_starts: tuple[int, ...] = ()
        self._search_start = 0
        self._special_marks = ""
        # The state of `PatternPrefix.advance`. None while only the pattern itself can follow `partial_match`.
        self._prefix_threads: list[int] | None = []

    def __reduce__(self) -> tuple[Any, ...]:
        state = (
            self.partial_match,
            self._old_starts,
            self._search_start,
            self._special_marks,
            self._prefix_threads,
        )
        return PatternSearch, (self._pattern, self.holds_text, self._context), state

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        (
            self.partial_match,
            self._old_starts,
            self._search_start,
            self._special_marks,
            self._prefix_threads,
        ) = state

    def copy(self) -> StopSearch:
        clone = PatternSearch(self._pattern, self.holds_text, self._context)
        clone.partial_match = self.partial_match
        clone._old_starts = self._old_starts
        clone._search_start = self._search_start
        clone._special_marks = self._special_marks
        clone._prefix_threads = self._prefix_threads
        return clone

    def find_candidate(self, text: str, index: int) -> int:
        """A pattern that looks behind must scan every text, to update its context."""
        return index if self._start is None else self._start.find_accepted(text, index, None)

    def scan(self, text: str, may_match: bool, deadline: MatchDeadline | None) -> StopMatch | None:
        assert deadline is not None
        if not text:
            return None
        window = self._context + self.partial_match + text
        threads = self._prefix_threads
        if threads is not None and len(self.partial_match) <= MAX_SEARCH_LENGTH:
            threads = self._pattern.prefix.advance(threads, text, deadline)
            if threads is not None:
                self._set_window(window, len(window) - get_longest_length(threads))
                self._prefix_threads = threads
                return None
        return self._search_window(window, len(window) - len(text), may_match, deadline)

    def find_undecided_match(self, deadline: MatchDeadline | None, is_final: bool) -> StopMatch | None:
        assert deadline is not None
        pattern = self._pattern
        if not pattern.looks_ahead or (pattern.has_source_prefix and self._prefix_threads is not None):
            return None
        variant = pattern.get_final_variant() if is_final else pattern.get_possible_variant()
        window, offset = self._context + self.partial_match, len(self._context)
        old_starts = [offset + start for start in self._old_starts]
        return self._find_new_match(
            variant, window, len(window), old_starts, offset + self._search_start, deadline
        )

    def get_stops(self) -> list[Any]:
        return [self._pattern.original]

    def get_naming_stops(self, special_name: str, deadline: MatchDeadline | None) -> list[Any]:
        assert deadline is not None
        return self.get_stops() if self._pattern.names_special(special_name, deadline) else []

    def set_special_marks(self, marks: str) -> None:
        self._special_marks = marks

    def _is_inside_special(self, distance: int) -> bool:
        return distance < len(self._special_marks) and self._special_marks[-distance - 1] == INTERIOR_MARK

    def _search_window(
        self, window: str, old_length: int, may_match: bool, deadline: MatchDeadline
    ) -> StopMatch | None:
        """Run the pattern on `window`, whose new text begins at `old_length`."""
        pattern, length = self._pattern, len(window)
        variant = pattern.get_certain_variant()
        search_start = len(self._context) + self._search_start
        if not self.partial_match:
            search_start = pattern.prefix.start.find_accepted(window, search_start, deadline)
        old_starts: list[int] = []
        if self._old_starts or search_start < old_length - MAX_SEARCH_LENGTH:
            old_starts = self._update_old_starts(window, old_length, deadline)
            search_start = max(search_start, old_length - MAX_SEARCH_LENGTH)
        recent_match = deadline.run(pattern.source, variant.search, window, search_start, length, True)
        has_full_match = recent_match is not None and not recent_match.partial
        match = None
        if may_match and (has_full_match or old_starts):
            match = self._find_new_match(variant, window, old_length, old_starts, search_start, deadline)
        if has_full_match:  # `search` prefers a full match to an earlier partial match
            while search_start < length and not self._is_partial_match(
                window, search_start, length, deadline
            ):
                search_start += 1
        else:
            search_start = length if recent_match is None else recent_match.start()
        first_start = old_starts[0] if old_starts else search_start
        self._set_window(window, first_start)
        self._search_start = search_start - first_start
        if old_starts or self._old_starts:
            self._old_starts = tuple([start - first_start for start in old_starts])
        self._prefix_threads = None if self.partial_match else []
        return match

    def _is_partial_match(self, window: str, start: int, end: int, deadline: MatchDeadline) -> bool:
        pattern = self._pattern
        return (
            deadline.run(pattern.source, pattern.get_certain_variant().fullmatch, window, start, end, True)
            is not None
        )

    def _update_old_starts(self, window: str, old_length: int, deadline: MatchDeadline) -> list[int]:
        """Add the starts that leave the searched range, and drop those that can no longer match."""
        pattern, offset = self._pattern, len(self._context)
        starts = [offset + start for start in self._old_starts]
        for start in range(offset + self._search_start, old_length - MAX_SEARCH_LENGTH):
            if self._is_partial_match(window, start, old_length, deadline):
                starts.append(start)
        if len(starts) > MAX_OLD_STARTS:
            del starts[MAX_OLD_STARTS // 2 : -MAX_OLD_STARTS // 2]
        return [
            start
            for start in starts
            if start >= old_length - MAX_MATCH_LENGTH
            and deadline.run(
                pattern.source, pattern.get_certain_variant().match, window, start, len(window), True
            )
        ]

    def _find_new_match(
        self,
        variant: Any,
        window: str,
        old_length: int,
        old_starts: list[int],
        search_start: int,
        deadline: MatchDeadline,
    ) -> StopMatch | None:
        """Return the first-ending match of `variant` that was not certain in `window[:old_length]`."""
        source, length = self._pattern.source, len(window)
        first_match: Any = None
        for start in old_starts:
            match = deadline.run(source, variant.match, window, start, length, False)
            if match is not None and self._is_earlier_new_match(match, first_match, old_length, deadline):
                first_match = match
        while search_start <= (length if first_match is None else first_match.end() - 1):
            match = deadline.run(source, variant.search, window, search_start, length, False)
            if match is None:
                break
            if self._is_earlier_new_match(match, first_match, old_length, deadline):
                first_match = match
            search_start = match.start() + 1
        if first_match is None:
            return None
        start, end = first_match.span()
        if self._pattern.has_keep:  # only the original pattern reports where `\K` puts the start
            kept_match = deadline.run(source, self._pattern.original.match, window, start, length, False)
            start = start if kept_match is None else min(kept_match.start(), end)
        return StopMatch(window[start:end], length - start, length - end, NO_POSITION)

    def _is_earlier_new_match(
        self, match: Any, first_match: Any, old_length: int, deadline: MatchDeadline
    ) -> bool:
        start, end = match.span()
        if first_match is not None and first_match.end() <= end:
            return False
        length = len(match.string)
        if self._is_inside_special(length - start) or self._is_inside_special(length - end):
            return False
        if end > old_length:
            return True
        pattern = self._pattern
        old_match = deadline.run(
            pattern.source, pattern.get_certain_variant().match, match.string, start, old_length, False
        )
        return old_match is None or bool(old_match.end() != end)

    def _set_window(self, window: str, first_start: int) -> None:
        self.partial_match = window[first_start : len(window)]
        if self._pattern.looks_behind:
            self._context = window[max(first_start - LOOK_BEHIND_LENGTH, 0) : first_start]
