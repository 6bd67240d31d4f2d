"""Align two decodings of overlapping ids."""

from __future__ import annotations

import re
from collections.abc import Sequence

_MAX_WORD_LENGTH = 40  # characters
# Matches a reversed text. Each CJK character, kana or full-width form is a word, as no spaces occur.
_REVERSED_WORD = re.compile(r"[^\s\u2e80-\u9fff\uf900-\ufaff\uff00-\uffef\U00020000-\U0003ffff]*\s*")
_MIN_ANCHOR_LENGTH = 4  # characters; a shorter suffix could match by chance


def get_common_prefix(texts: Sequence[str]) -> str:
    """Return the longest prefix of all `texts`."""
    first, last = min(texts), max(texts)
    if last.startswith(first):
        return first
    return first[: next(index for index, character in enumerate(first) if character != last[index])]


def find_last_word_start(text: str) -> int:
    """Return the offset of the word that later text could extend, including the whitespace before it."""
    match = _REVERSED_WORD.match(text[: -_MAX_WORD_LENGTH - 1 : -1])
    return len(text) - (match.end() if match else 0)


def find_continuation_start(text: str, previous_text: str) -> int:
    """Return the offset in `text` at which `previous_text` ends, even if the decoder has rewritten that."""
    if text.startswith(previous_text):
        return len(previous_text)
    common_length = len(get_common_prefix([text, previous_text]))
    changed_text = previous_text[common_length:]
    if text.startswith(" " + changed_text, common_length):
        return len(previous_text) + 1
    if (end := _match_ignoring_whitespace(text, common_length, changed_text)) is not None:
        return end
    if len(changed_text) >= _MIN_ANCHOR_LENGTH:
        for anchor_length in (len(changed_text), 4 * _MIN_ANCHOR_LENGTH, _MIN_ANCHOR_LENGTH):
            anchor = changed_text[-anchor_length:]
            if (anchor_start := text.rfind(anchor, common_length)) >= 0:
                return anchor_start + len(anchor)
    return max(common_length, find_last_word_start(text[: len(previous_text) + 1]))


def _match_ignoring_whitespace(text: str, offset: int, expected: str) -> int | None:
    """Return the end of `expected` if `text` has it at `offset`. Most rewrites change only whitespace."""
    for character in "".join(expected.split()):
        while text[offset : offset + 1].isspace():
            offset += 1
        if not text.startswith(character, offset):
            return None
        offset += 1
    trailing_whitespace = expected[len(expected.rstrip()) :]
    return offset + len(get_common_prefix([trailing_whitespace, text[offset:]]))
