"""Search for a stop in a view of the text that includes skipped special tokens which the stop names.

Every stop is always searched for in the emitted text. When a special token that it names first occurs, each
of its searches is forked: the fork includes that token from then on, and the original never does. So a stop
sees the text with every subset of its named tokens, and naming a token adds matches but removes none.
"""

from __future__ import annotations

from typing import Any, Final, final

from .match_deadline import MatchDeadline
from .stop_search import INTERIOR_MARK, NO_POSITION, StopMatch, StopSearch, get_stop_key

MAX_VIEWS_PER_STOP: Final = 15  # all subsets of four tokens; each further token is added to every view

_VISIBLE_MARK: Final = "."
_PREFIX_MARK: Final = " "  # the space that WordPiece writes before a special token
_LAST_MARK: Final = "$"  # the last character of a special token


@final
class SpecialTokenSearch(StopSearch):
    """Wraps the search for a single stop, and converts its distances to distances in the emittable text."""

    def __init__(self, search: StopSearch, special_names: frozenset[str]) -> None:
        super().__init__(search.holds_text)
        self.partial_match = search.partial_match
        self.special_names = special_names
        self._search = search
        # One mark per character of `partial_match`, and one for the character before it.
        self._marks = _VISIBLE_MARK * (len(search.partial_match) + 1)
        self._positions: list[int] = []  # of the special tokens in `partial_match`; replaced, never modified

    def __reduce__(self) -> tuple[Any, ...]:
        return SpecialTokenSearch, (self._search, self.special_names), self.__getstate__()

    def copy(self) -> StopSearch:
        return self.fork(self.special_names)

    def fork(self, special_names: frozenset[str]) -> SpecialTokenSearch:
        clone = SpecialTokenSearch(self._search.copy(), special_names)
        clone._marks = self._marks
        clone._positions = self._positions
        return clone

    def find_candidate(self, text: str, index: int) -> int:
        return self._search.find_candidate(text, index)

    def scan(self, text: str, may_match: bool, deadline: MatchDeadline | None) -> StopMatch | None:
        return self._scan_view(text, _VISIBLE_MARK * len(text), self._positions, may_match, deadline)

    def scan_special(
        self, name: str, text: str, position: int, may_match: bool, deadline: MatchDeadline | None
    ) -> StopMatch | None:
        """`text` is the special token as it would be shown, which ends with `name`."""
        marks = _PREFIX_MARK * (len(text) - len(name)) + INTERIOR_MARK * (len(name) - 1) + _LAST_MARK
        return self._scan_view(text, marks, [*self._positions, position], may_match, deadline)

    def find_undecided_match(self, deadline: MatchDeadline | None, is_final: bool) -> StopMatch | None:
        return _convert_match(
            self._search.find_undecided_match(deadline, is_final), self._marks, self._positions
        )

    def get_partial_length(self) -> int:
        return _convert_distance(len(self.partial_match), self._marks)

    def get_special_position(self) -> int:
        return self._positions[0] if self._positions else NO_POSITION

    def get_stops(self) -> list[Any]:
        return self._search.get_stops()

    def get_naming_stops(self, special_name: str, deadline: MatchDeadline | None) -> list[Any]:
        return self._search.get_naming_stops(special_name, deadline)

    def _scan_view(
        self, text: str, new_marks: str, positions: list[int], may_match: bool, deadline: MatchDeadline | None
    ) -> StopMatch | None:
        marks = self._marks + new_marks
        self._search.set_special_marks(marks)
        match = self._search.scan(text, may_match, deadline)
        self.partial_match = self._search.partial_match
        self._marks = marks[-len(self.partial_match) - 1 :]
        self._positions = positions[len(positions) - self._marks.count(_LAST_MARK, 1) :]
        return _convert_match(match, marks, positions)


def add_special_views(
    searches: list[StopSearch], name: str, deadline: MatchDeadline | None
) -> list[StopSearch]:
    """Return `searches` with the forks that the first occurrence of the special token `name` requires."""
    views = [search for search in searches if isinstance(search, SpecialTokenSearch)]
    result = [search for search in searches if not isinstance(search, SpecialTokenSearch)]
    new_views: list[SpecialTokenSearch] = []
    for search in result:
        for stop in search.get_naming_stops(name, deadline):
            stop_views = [view for view in views if get_stop_key(view.get_stops()[0]) == get_stop_key(stop)]
            if any(name in view.special_names for view in stop_views):
                continue
            if len(stop_views) >= MAX_VIEWS_PER_STOP:
                views = [
                    view.fork(view.special_names | {name}) if view in stop_views else view for view in views
                ]
            else:
                new_views.append(SpecialTokenSearch(search.select_stops([stop]), frozenset([name])))
                new_views += [view.fork(view.special_names | {name}) for view in stop_views]
    return [*result, *views, *new_views]


def _convert_distance(distance: int, marks: str) -> int:
    return marks.count(_VISIBLE_MARK, len(marks) - distance)


def _convert_match(match: StopMatch | None, marks: str, positions: list[int]) -> StopMatch | None:
    if match is None:
        return None
    special_count = marks.count(_LAST_MARK, len(marks) - match.start_distance)
    return StopMatch(
        match.text,
        _convert_distance(match.start_distance, marks),
        _convert_distance(match.end_distance, marks),
        positions[-special_count] if special_count else NO_POSITION,
    )
