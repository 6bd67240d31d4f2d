"""The two text filters: transformers' space cleanup, and deletion of a library's markup.

The cleanup is ten whole-text replacements in sequence, and one replacement can create a match for the next.
Its incremental form is a chain of ten replacers, each of which buffers at most three characters. The prefix
of the buffered text that is the same for every continuation is output early.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Final, TypeAlias, final

from .text_alignment import get_common_prefix

# Each pattern is replaced by itself without its outer spaces.
_PATTERNS: Final = (" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're")
_REPLACEMENTS: Final = [(pattern, pattern.strip()) for pattern in _PATTERNS]
# All texts that end up as a match, including those whose apostrophe first loses its own spaces.
_MATCHING_TEXTS: Final = {*_PATTERNS, *(pattern.replace("'", " ' ") for pattern in _PATTERNS)}
_CONTINUATIONS: Final = sorted({text[start:] for text in _MATCHING_TEXTS for start in range(len(text) + 1)})
_POSSIBLE_MATCH: Final = re.compile(r" (?:[.?!,' ]|n[' ]|n?\Z)")
_EMPTY_BUFFERS: Final[tuple[str, ...]] = ("",) * len(_PATTERNS)

# Each replacer's buffer, and the length of the text that was output early. None if nothing is buffered.
CleanupState: TypeAlias = tuple[tuple[str, ...], int] | None
# The buffered text. A filter with `at_start` has the state "" until the text begins.
DeletionState: TypeAlias = str | None


@final
class SpaceCleanupFilter:
    """Removes the space before punctuation and English contractions."""

    at_start = False

    def __reduce__(self) -> str:
        return "SPACE_CLEANUP"

    def apply(self, text: str) -> str:
        if _POSSIBLE_MATCH.search(text):
            for pattern, replacement in _REPLACEMENTS:
                text = text.replace(pattern, replacement)
        return text

    def get_initial_state(self, has_earlier_text: bool) -> CleanupState:
        return None

    def process_text(self, state: CleanupState, text: str) -> tuple[str, CleanupState]:
        if state is None and not _POSSIBLE_MATCH.search(text):
            return text, None
        buffers, emitted_length = state or (_EMPTY_BUFFERS, 0)
        text, buffers = _run_replacers(buffers, text)
        if buffers == _EMPTY_BUFFERS:
            return text[emitted_length:], None
        stable_prefix = _find_stable_prefix(buffers)
        return (text + stable_prefix)[emitted_length:], (buffers, len(stable_prefix))

    def finish(self, state: CleanupState) -> str:
        return _flush_replacers(state[0], "")[state[1] :] if state else ""

    def get_buffered_text(self, state: CleanupState) -> str:
        return "" if state is None else _find_undecided_text(state[0])


SPACE_CLEANUP: Final = SpaceCleanupFilter()


def _run_replacers(buffers: tuple[str, ...], text: str) -> tuple[str, tuple[str, ...]]:
    next_buffers = []
    for (pattern, replacement), buffer in zip(_REPLACEMENTS, buffers, strict=True):
        *parts, remainder = (buffer + text).split(pattern)
        # The longest suffix that is a prefix of the pattern begins at the last space.
        space_index = remainder.rfind(" ")
        is_partial_match = space_index >= 0 and pattern.startswith(remainder[space_index:])
        output_length = space_index if is_partial_match else len(remainder)
        text = replacement.join([*parts, remainder[:output_length]])
        next_buffers.append(remainder[output_length:])
    return text, tuple(next_buffers)


def _flush_replacers(buffers: tuple[str, ...], text: str) -> str:
    for (pattern, replacement), buffer in zip(_REPLACEMENTS, buffers, strict=True):
        text = (buffer + text).replace(pattern, replacement)
    return text


@lru_cache(maxsize=4096)
def _find_stable_prefix(buffers: tuple[str, ...]) -> str:
    return get_common_prefix([_flush_replacers(buffers, continuation) for continuation in _CONTINUATIONS])


@lru_cache(maxsize=4096)
def _find_undecided_text(buffers: tuple[str, ...]) -> str:
    """Return the shortest suffix of the buffered input from which every possible later output can come."""
    text, emitted_length = "".join(reversed(buffers)), len(_find_stable_prefix(buffers))
    outputs = [
        (_flush_replacers(buffers, continuation)[emitted_length:], continuation)
        for continuation in _CONTINUATIONS
    ]
    while text and all(_is_subsequence(output, text[1:] + continuation) for output, continuation in outputs):
        text = text[1:]
    return text


def _is_subsequence(candidate: str, text: str) -> bool:
    index = 0
    for character in candidate:
        index = text.find(character, index) + 1
        if not index:
            return False
    return True


@final
@dataclass(frozen=True)
class RegexDeletionFilter:
    """Deletes each match of `pattern`. `partial_pattern` matches an incomplete match at the end of a text.

    With `at_start`, both patterns must be anchored to the start of the text.
    """

    pattern: re.Pattern[str]
    partial_pattern: re.Pattern[str]
    at_start: bool = False

    def __reduce__(self) -> tuple[Any, ...]:
        return RegexDeletionFilter, (self.pattern, self.partial_pattern, self.at_start)

    def apply(self, text: str) -> str:
        return self.pattern.sub("", text)

    def get_initial_state(self, has_earlier_text: bool) -> DeletionState:
        return "" if self.at_start and not has_earlier_text else None

    def process_text(self, state: DeletionState, text: str) -> tuple[str, DeletionState]:
        if state is None and self.at_start:
            return text, None
        text = (state or "") + text
        *parts, remainder = self.pattern.split(text)
        if self.at_start and parts:
            return remainder, None
        if partial_match := self.partial_pattern.search(remainder):
            return "".join(parts) + remainder[: partial_match.start()], partial_match.group()
        return "".join(parts) + remainder, "" if self.at_start and not text else None

    def finish(self, state: DeletionState) -> str:
        return state or ""

    def get_buffered_text(self, state: DeletionState) -> str:
        return state or ""
