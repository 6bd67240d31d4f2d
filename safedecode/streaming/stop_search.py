"""The interface of an incremental search for stops, and its implementation for stop strings.

Invariant: `partial_match` is the suffix of the scanned text that begins at the first index where a match
could still begin. A search continues after a match, and does not report it again. Locations are
*distances*: the number of characters between an index and the end of the scanned text.
"""

from __future__ import annotations

from typing import Any, Final, final

from ..ids import IS_COMPILED
from .match_deadline import MatchDeadline

MAX_STOP_LENGTH: Final = 1000  # characters
NO_POSITION: Final = -1
INTERIOR_MARK: Final = "x"  # a character of a skipped special token's name, other than the last

# A loop over code points is the faster prefilter when compiled, and substring searches are when interpreted.
_USES_SUBSTRING_SEARCH: Final = not IS_COMPILED
_NO_CHARACTERS: Final[frozenset[str]] = frozenset()
_FLAG_TABLE_MASK: Final = 0xFF  # characters with the same low byte share their flags
_IS_FIRST_CHARACTER: Final = 1
_IS_SECOND_CHARACTER: Final = 2
_IS_WHOLE_STOP: Final = 4


@final
class StopMatch:
    """Immutable. `special_position` is the position of the first skipped special token in the match."""

    def __init__(self, text: str, start_distance: int, end_distance: int, special_position: int) -> None:
        self.text = text
        self.start_distance = start_distance
        self.end_distance = end_distance
        self.special_position = special_position

    def __reduce__(self) -> tuple[Any, ...]:
        return StopMatch, (self.text, self.start_distance, self.end_distance, self.special_position)

    def shift(self, added_length: int) -> StopMatch:
        """Return this match as it is located after `added_length` more characters."""
        return StopMatch(
            self.text,
            self.start_distance + added_length,
            self.end_distance + added_length,
            self.special_position,
        )

    def precedes(self, other: StopMatch | None) -> bool:
        """The match that ends first takes precedence; on a tie, the longer one."""
        if other is None:
            return True
        if self.end_distance != other.end_distance:
            return self.end_distance > other.end_distance
        if self.start_distance != other.start_distance:
            return self.start_distance > other.start_distance
        return len(self.text) > len(other.text)


class StopSearch:
    """`holds_text` is whether the stream must hold `partial_match` back."""

    def __init__(self, holds_text: bool) -> None:
        self.holds_text = holds_text
        self.partial_match = ""

    def copy(self) -> StopSearch:
        raise NotImplementedError

    def find_candidate(self, text: str, index: int) -> int:
        """Return the first index from `index` at which a match could begin, or `len(text)`.

        If there is no candidate and no partial match, `scan(text)` would find and change nothing.
        """
        raise NotImplementedError

    def scan(self, text: str, may_match: bool, deadline: MatchDeadline | None) -> StopMatch | None:
        """Append `text`, and return the first new match. Without `may_match`, new matches are ignored.

        If it raises, the search is unchanged. `deadline` is None only if the stream has no patterns.
        """
        raise NotImplementedError

    def find_undecided_match(self, deadline: MatchDeadline | None, is_final: bool) -> StopMatch | None:
        """Return the first match that depends on later text; with `is_final`, given that none follows."""
        return None

    def get_partial_length(self) -> int:
        """Return the number of characters of emittable text in `partial_match`."""
        return len(self.partial_match)

    def get_special_position(self) -> int:
        """Return the position of the first skipped special token in `partial_match`, or `NO_POSITION`."""
        return NO_POSITION

    def get_stops(self) -> list[Any]:
        """Return the strings or compiled patterns that the caller passed."""
        raise NotImplementedError

    def select_stops(self, stops: list[Any]) -> StopSearch:
        """Return a copy that searches only for `stops`, a non-empty subset of `get_stops()`."""
        return self.copy()

    def get_naming_stops(self, special_name: str, deadline: MatchDeadline | None) -> list[Any]:
        """Return the stops that name this special token."""
        raise NotImplementedError

    def set_special_marks(self, marks: str) -> None:
        """Mark the end of the next scan's text. No pattern's match begins or ends after `INTERIOR_MARK`."""


@final
class LiteralSearch(StopSearch):
    """Searches for any number of stop strings. A scan costs O(len(text)) unless a stop could begin in it."""

    def __init__(self, stops: list[str], holds_text: bool) -> None:
        super().__init__(holds_text)
        self._stops = stops
        self._min_length = MAX_STOP_LENGTH
        self._flags = b""
        self._first_characters = _NO_CHARACTERS
        self._prefixes: tuple[str, ...] = ()
        self._prefix_ends = _NO_CHARACTERS
        for stop in stops:
            self._min_length = min(self._min_length, len(stop))
        if stops and _USES_SUBSTRING_SEARCH:
            self._first_characters = frozenset([stop[0] for stop in stops])
            self._prefixes = tuple({stop[:2] for stop in stops})
            self._prefix_ends = frozenset([prefix[-1] for prefix in self._prefixes])
        elif stops:
            self._flags = _create_flag_table(stops)

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore_literal_search, (self._stops, self.holds_text, self.partial_match)

    def copy(self) -> StopSearch:
        clone = LiteralSearch([], self.holds_text)
        clone._stops = self._stops
        clone._min_length = self._min_length
        clone._flags = self._flags
        clone._first_characters = self._first_characters
        clone._prefixes = self._prefixes
        clone._prefix_ends = self._prefix_ends
        clone.partial_match = self.partial_match
        return clone

    def find_candidate(self, text: str, index: int) -> int:
        """A candidate has the first two characters of a stop, or is a stop's first character at the end."""
        length = len(text)
        if _USES_SUBSTRING_SEARCH:
            if index >= length:
                return length
            candidate = length - 1 if text[-1] in self._first_characters else length
            if self._prefix_ends.isdisjoint(text) or self._first_characters.isdisjoint(text):
                return candidate
            for prefix in self._prefixes:
                if prefix in text and 0 <= (start := text.find(prefix, index)) < candidate:
                    candidate = start
            return candidate
        flags = self._flags
        while index < length:
            character_flags = flags[ord(text[index]) & _FLAG_TABLE_MASK]
            if character_flags & _IS_FIRST_CHARACTER and (
                index + 1 == length
                or character_flags & _IS_WHOLE_STOP
                or flags[ord(text[index + 1]) & _FLAG_TABLE_MASK] & _IS_SECOND_CHARACTER
            ):
                break
            index += 1
        return index

    def scan(self, text: str, may_match: bool, deadline: MatchDeadline | None) -> StopMatch | None:
        old_length = len(self.partial_match)
        window = self.partial_match + text if old_length else text
        length = len(window)
        index = self.find_candidate(window, 0)
        match = None
        if may_match and length - index >= self._min_length:
            match = self._find_match(window, index, old_length)
        while index < length:
            suffix = window[index:length]
            for stop in self._stops:
                if stop.startswith(suffix) and len(stop) > length - index:
                    self.partial_match = suffix
                    return match
            index = self.find_candidate(window, index + 1)
        self.partial_match = ""
        return match

    def get_stops(self) -> list[Any]:
        return self._stops

    def select_stops(self, stops: list[Any]) -> StopSearch:
        return _restore_literal_search(stops, self.holds_text, self.partial_match)

    def get_naming_stops(self, special_name: str, deadline: MatchDeadline | None) -> list[Any]:
        return [stop for stop in self._stops if special_name in stop]

    def _find_match(self, window: str, first_index: int, old_length: int) -> StopMatch | None:
        """Return the first match that ends after `old_length`."""
        first_match, length = None, len(window)
        for stop in self._stops:
            if len(stop) <= length - first_index:
                start = window.find(stop, max(first_index, old_length - len(stop) + 1))
                if start >= 0:
                    match = StopMatch(stop, length - start, length - start - len(stop), NO_POSITION)
                    if match.precedes(first_match):
                        first_match = match
        return first_match


def _restore_literal_search(stops: list[str], holds_text: bool, previous_text: str) -> LiteralSearch:
    search = LiteralSearch(stops, holds_text)
    search.scan(previous_text, False, None)
    return search


def get_stop_key(stop: Any) -> object:
    """Return a value that is equal for equal stops. Patterns of `regex` compare only by identity."""
    if isinstance(stop, str):
        return stop
    return type(stop), stop.pattern, stop.flags, frozenset(getattr(stop, "named_lists", {}).items())


def _create_flag_table(stops: list[str]) -> bytes:
    flags = bytearray(_FLAG_TABLE_MASK + 1)
    for stop in stops:
        first_index = ord(stop[0]) & _FLAG_TABLE_MASK
        flags[first_index] |= _IS_FIRST_CHARACTER
        if len(stop) == 1:
            flags[first_index] |= _IS_WHOLE_STOP
        else:
            flags[ord(stop[1]) & _FLAG_TABLE_MASK] |= _IS_SECOND_CHARACTER
    return bytes(flags)
