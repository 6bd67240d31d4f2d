"""Follow the beginning of a stop pattern through a text, without running the pattern.

A pattern's *prefix* is its leading literals, classes, groups and alternatives, each alone or followed by `?`,
`*` or `+`. On each path it ends at the first other syntax. Until the prefix matches, the pattern cannot
match, and its partial matches are those of the prefix. Most text never matches the prefix, and so needs
neither a search nor a compilation of the pattern.

The prefix is a position automaton. A set of positions is a bit mask, and a character tests each at most once.
"""

from __future__ import annotations

from typing import Final, final

from .character_filter import CharacterFilter
from .match_deadline import MatchDeadline

MAX_POSITIONS: Final = 60  # a mask then fits in a machine word
PREFIX_END: Final = 1 << MAX_POSITIONS  # in a mask of next positions: the prefix has matched
NO_CODE_POINT: Final = -1

_INDEX_BITS: Final = 6
_INDEX_MASK: Final = (1 << _INDEX_BITS) - 1


@final
class PrefixPosition:
    """Matches one character: one that `character_filter` accepts, or without a filter, `code_point`."""

    def __init__(self, code_point: int, character_filter: CharacterFilter | None) -> None:
        self._code_point = code_point
        self._character_filter = character_filter
        self.next_mask = 0

    def accepts(self, code_point: int, deadline: MatchDeadline | None) -> bool:
        if self._character_filter is None:
            return code_point == self._code_point
        return self._character_filter.accepts(code_point, deadline)

    def find_accepted(self, text: str, index: int, deadline: MatchDeadline | None) -> int:
        """Return the first index from `index` with an accepted character, or `len(text)`."""
        length = len(text)
        while index < length and not self.accepts(ord(text[index]), deadline):
            index += 1
        return index


@final
class PatternPrefix:
    """Immutable. `start` accepts each character that a position of `first_mask` accepts.

    A *thread* is a partial match, as one int: its length, and the position that matched its last character.
    A list of threads is ordered by decreasing length, and has only the longest thread for each position.
    """

    def __init__(self, positions: list[PrefixPosition], first_mask: int, start: PrefixPosition) -> None:
        self._positions = positions
        self._first_mask = first_mask
        self.start = start

    def advance(self, threads: list[int], text: str, deadline: MatchDeadline) -> list[int] | None:
        """Return the threads after `text`, or None if the prefix has matched."""
        positions = self._positions
        first_index = 0 if threads else self.start.find_accepted(text, 0, deadline)
        for text_index in range(first_index, len(text)):
            code_point = ord(text[text_index])
            next_threads: list[int] = []
            tested_mask = 0
            for thread_index in range(len(threads) + 1):
                if thread_index < len(threads):
                    thread = threads[thread_index]
                    length, mask = thread >> _INDEX_BITS, positions[thread & _INDEX_MASK].next_mask
                else:  # a new thread begins with this character
                    length, mask = 0, self._first_mask
                mask &= ~tested_mask
                tested_mask |= mask
                while mask:
                    index = mask.bit_length() - 1
                    mask ^= 1 << index
                    position = positions[index]
                    if position.accepts(code_point, deadline):
                        if position.next_mask & PREFIX_END:
                            return None
                        next_threads.append((length + 1) << _INDEX_BITS | index)
            threads = next_threads
        return threads


def get_longest_length(threads: list[int]) -> int:
    return threads[0] >> _INDEX_BITS if threads else 0


def create_first_character_prefix(compiled_pattern: object) -> PatternPrefix:
    """Return the prefix of one position, which accepts each character that can begin `compiled_pattern`."""
    position = PrefixPosition(NO_CODE_POINT, CharacterFilter(compiled_pattern))
    position.next_mask = PREFIX_END
    return PatternPrefix([position], 1, position)
