"""Text to text: find the first stop, and hold back text that could begin one. Independent of ids and bytes.

Invariant: the output so far, followed by `held`, is all the input text. A confirmed match ends the matching,
and `held` is then the removed text. A match is confirmed once no undecided match could precede it. At most
`MAX_HELD_LENGTH` characters are held.
"""

from __future__ import annotations

from typing import Any, Final, NamedTuple, final

from ..decoding.text_alignment import get_common_prefix
from .match_deadline import MatchDeadline
from .pattern_search import PatternSearch
from .special_search import SpecialTokenSearch, add_special_views
from .stop_options import create_searches
from .stop_search import NO_POSITION, LiteralSearch, StopMatch, StopSearch, get_stop_key

MAX_HELD_LENGTH: Final = 1000

_MAX_DEFERRED_SPECIALS: Final = 16


class DeferredSpecialToken(NamedTuple):
    """A skipped special token that waits for `preceding_text`, which the detokenizer still buffers."""

    preceding_text: str
    name: str
    text: str
    position: int
    may_match: bool


@final
class StopMatcher:
    """Until the marker of `stop_after` is found, `_searches` has only the marker's searches."""

    def __init__(
        self, searches: list[StopSearch], searches_after_marker: list[StopSearch] | None, include_stop: bool
    ) -> None:
        self.include_stop = include_stop
        self.held = ""
        self.match: StopMatch | None = None  # the confirmed match
        self._searches = searches
        self._searches_after_marker = searches_after_marker
        self._unconfirmed_match: StopMatch | None = None
        self._deferred_specials: tuple[DeferredSpecialToken, ...] = ()
        self._has_partial_match = False  # True disables the prefilter of `can_skip`
        self.pattern_count = _count_patterns(searches) + _count_patterns(searches_after_marker or [])

    def __reduce__(self) -> tuple[Any, ...]:
        return StopMatcher, ([], None, self.include_stop), self.__getstate__()

    def copy(self) -> StopMatcher:
        clone = StopMatcher([], None, self.include_stop)
        clone.held = self.held
        clone.match = self.match
        clone._searches = [search.copy() for search in self._searches]
        clone._searches_after_marker = self._searches_after_marker  # copied when they become active
        clone._unconfirmed_match = self._unconfirmed_match
        clone._deferred_specials = self._deferred_specials
        clone._has_partial_match = self._has_partial_match
        clone.pattern_count = self.pattern_count
        return clone

    def with_stops(self, stops: list[Any], previous_text: str) -> StopMatcher:
        """Return a matcher for `stops`. A stop that is already active keeps its partial match.

        A new stop sees only later text, but its assertions see the last character of `previous_text`. An
        unconfirmed match stays: the stream was already certain to stop, and only the cut was undecided.
        """
        # The limits apply to all of `stops` together, including those that keep their search.
        new_searches = create_searches(stops, self.include_stop, previous_text[-1:])
        kept_searches: list[StopSearch] = []
        stop_keys = set(map(get_stop_key, stops))
        kept_keys: set[object] = set()
        for search in self._searches if self._searches_after_marker is None else []:
            common_stops = [stop for stop in search.get_stops() if get_stop_key(stop) in stop_keys]
            if common_stops:
                kept_searches.append(search.select_stops(common_stops))
                kept_keys.update(map(get_stop_key, common_stops))
        if kept_keys:
            new_stops = [stop for stop in stops if get_stop_key(stop) not in kept_keys]
            new_searches = create_searches(new_stops, self.include_stop, previous_text[-1:])
        matcher = StopMatcher(_merge_searches(kept_searches + new_searches), None, self.include_stop)
        matcher.held = self.held
        matcher._unconfirmed_match = self._unconfirmed_match
        matcher._deferred_specials = self._deferred_specials
        matcher._has_partial_match = True
        return matcher

    def has_marker_passed(self) -> bool:
        return self._searches_after_marker is None

    def can_fail_midway(self) -> bool:
        """Return whether `process_text` can raise after a change. A lone pattern's search runs first."""
        if self.pattern_count == 1:
            return self._searches_after_marker is not None or bool(self._deferred_specials)
        return self.pattern_count > 1

    def can_skip(self, text: str) -> bool:
        """Return True only if `process_text` would return `text` and change nothing."""
        if self._has_partial_match:
            return False
        for search in self._searches:  # noqa: SIM110  # a generator would double the cost of a step
            if search.find_candidate(text, 0) < len(text):
                return False
        return True

    def names_special(self, name: str, deadline: MatchDeadline | None) -> bool:
        searches = self._searches + (self._searches_after_marker or [])
        return name != "" and any(search.get_naming_stops(name, deadline) for search in searches)

    def get_held_special_position(self) -> int:
        """Return the position of the first skipped special that may be part of a stop, or `NO_POSITION`."""
        if self.match is not None:
            return NO_POSITION if self.include_stop else self.match.special_position
        if not self._has_partial_match:
            return NO_POSITION
        positions = [special.position for special in self._deferred_specials]
        if self._unconfirmed_match is not None and not self.include_stop:
            positions.append(self._unconfirmed_match.special_position)
        for search in self._searches:
            if search.holds_text and search.get_partial_length() <= len(self.held):
                positions.append(search.get_special_position())
        return min([position for position in positions if position != NO_POSITION], default=NO_POSITION)

    def process_text(self, text: str, may_match: bool, deadline: MatchDeadline | None) -> str:
        """Return the text that is now clear of stops. Without `may_match`, new matches are ignored."""
        if self._deferred_specials:
            return self._process_with_deferred_specials(text, may_match, deadline)
        return self._scan_text(text, may_match, deadline)

    def process_special(self, special: DeferredSpecialToken, deadline: MatchDeadline | None) -> str:
        """Show a skipped special token to the stops that name it.

        Later ids could change `special.preceding_text`, so the token waits for that text, unless the two
        together complete a stop: then no later id exists.
        """
        self._deferred_specials = (*self._deferred_specials[-_MAX_DEFERRED_SPECIALS:], special)
        self._has_partial_match = True
        if special.preceding_text:
            clone = self.copy()
            clone.process_text(special.preceding_text, special.may_match, deadline)
            if clone.match is None:
                return ""
        return self.process_text(special.preceding_text, special.may_match, deadline)

    def finish(self, text: str, may_match: bool, deadline: MatchDeadline | None) -> str:
        """Process the last `text`, decide all undecided matches, and return all text before a stop."""
        output = self.process_text(text, may_match, deadline)
        if self.match is not None:
            return output
        first_match = self._unconfirmed_match
        for search in self._searches if may_match else []:
            match = search.find_undecided_match(deadline, True)
            if match is not None and match.precedes(first_match):
                first_match = match
        self.match = first_match
        return output + self._release_text(
            self.held, 0 if first_match is None else self._get_cut_distance(first_match)
        )

    def _scan_text(self, text: str, may_match: bool, deadline: MatchDeadline | None) -> str:
        if self.match is not None:
            self.held += text
            return ""
        first_match = None if self._unconfirmed_match is None else self._unconfirmed_match.shift(len(text))
        for search in self._searches:
            match = search.scan(text, may_match or self._searches_after_marker is not None, deadline)
            if match is not None and match.precedes(first_match):
                first_match = match
        return self._resolve_match(self.held + text if self.held else text, first_match, may_match, deadline)

    def _scan_special(self, special: DeferredSpecialToken, deadline: MatchDeadline | None) -> str:
        if self.match is not None:
            return ""
        self._searches = add_special_views(self._searches, special.name, deadline)
        self.pattern_count = _count_patterns(self._searches + (self._searches_after_marker or []))
        first_match = self._unconfirmed_match
        may_match = special.may_match or self._searches_after_marker is not None
        for search in self._searches:
            if isinstance(search, SpecialTokenSearch) and special.name in search.special_names:
                match = search.scan_special(special.name, special.text, special.position, may_match, deadline)
                if match is not None and match.precedes(first_match):
                    first_match = match
        return self._resolve_match(self.held, first_match, special.may_match, deadline)

    def _resolve_match(
        self, text: str, match: StopMatch | None, may_match: bool, deadline: MatchDeadline | None
    ) -> str:
        """Split `text`, which is all the unemitted text, into the output and `held`."""
        if match is not None and self._searches_after_marker is not None:
            output = self._release_text(text, match.end_distance)
            text_after_marker, self.held = self.held, ""
            self._searches = [search.copy() for search in self._searches_after_marker]
            self._searches_after_marker = None
            return output + self._scan_text(text_after_marker, may_match, deadline)
        if match is not None and self._is_confirmed(match, deadline):
            self.match = match
            return self._release_text(text, self._get_cut_distance(match))
        held_length, has_partial_match = 0, match is not None
        for search in self._searches:
            if search.partial_match:
                has_partial_match = True
                if search.holds_text and (partial_length := search.get_partial_length()) > held_length:
                    held_length = partial_length
        if match is not None:
            held_length = max(held_length, self._get_cut_distance(match))
        self._unconfirmed_match = match
        self._has_partial_match = has_partial_match
        return self._release_text(text, held_length if held_length < MAX_HELD_LENGTH else MAX_HELD_LENGTH)

    def _is_confirmed(self, match: StopMatch, deadline: MatchDeadline | None) -> bool:
        if self._get_cut_distance(match) >= MAX_HELD_LENGTH:  # further waiting would emit part of the match
            return True
        for search in self._searches:
            undecided_match = search.find_undecided_match(deadline, False)
            if undecided_match is not None and undecided_match.precedes(match):
                return False
        return True

    def _get_cut_distance(self, match: StopMatch) -> int:
        return match.end_distance if self.include_stop else match.start_distance

    def _release_text(self, text: str, held_length: int) -> str:
        if not held_length:
            self.held = ""
            return text
        self.held = text[-held_length:]
        return text[:-held_length]

    def _process_with_deferred_specials(
        self, text: str, may_match: bool, deadline: MatchDeadline | None
    ) -> str:
        output, scanned_length = "", 0
        remaining_specials: list[DeferredSpecialToken] = []
        for special in self._deferred_specials:
            offset = len(get_common_prefix([special.preceding_text, text]))
            if offset == len(text) < len(special.preceding_text):
                remaining_specials.append(special._replace(preceding_text=special.preceding_text[offset:]))
            else:
                output += self._scan_text(text[scanned_length:offset], may_match, deadline)
                output += self._scan_special(special, deadline)
                scanned_length = max(offset, scanned_length)
        output += self._scan_text(text[scanned_length:], may_match, deadline)
        self._deferred_specials = tuple(remaining_specials)
        self._has_partial_match = self._has_partial_match or bool(remaining_specials)
        return output


def create_stop_matcher(stops: list[Any], marker: str | None, include_stop: bool) -> StopMatcher:
    searches = create_searches(stops, include_stop, "")
    if marker is None:
        return StopMatcher(searches, None, include_stop)
    return StopMatcher([LiteralSearch([marker], True)], searches, include_stop)


def _count_patterns(searches: list[StopSearch]) -> int:
    pattern_count = 0
    for search in searches:
        if not isinstance(search.get_stops()[0], str):
            pattern_count += 1
    return pattern_count


def _merge_searches(searches: list[StopSearch]) -> list[StopSearch]:
    """Put patterns first, and combine the string searches that have no partial match."""
    merged: list[StopSearch] = [search for search in searches if isinstance(search, PatternSearch)]
    idle_stops: list[str] = []
    holds_text = True
    for search in searches:
        if isinstance(search, LiteralSearch) and not search.partial_match:
            idle_stops += search.get_stops()
            holds_text = search.holds_text
        elif not isinstance(search, PatternSearch):
            merged.append(search)
    if idle_stops:
        merged.append(LiteralSearch(idle_stops, holds_text))
    return merged
