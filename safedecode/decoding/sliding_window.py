"""Decode with the native decoder, for tokenizers that have no byte table.

A stream keeps a window of its last ids, and decodes it once per step. Invariant: `consumed_text` is the
prefix of the window's text that was emitted or that belongs to the prompt. The text after it is released
only if it is stable: decoding the window with likely next ids appended, such as the bytes that would complete
a character, does not change it. For a decoder with rules that no such ids reveal, the last word is buffered
too. If emitted text still changes, the stream continues from the new text and counts a rewrite.

The window is truncated only if a set of test suffixes gives the same text after the short window as after the
long one. A window that cannot be truncated is decoded again only when it has grown by an eighth, so the
amortized cost per token is constant.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import NamedTuple

from ..policy import ResolvedIds, remove_text_substitutes
from ..vocabulary import Vocabulary
from .pipeline import DecodeResult
from .probes import Probes
from .text_alignment import find_continuation_start, find_last_word_start, get_common_prefix
from .utf8 import REPLACEMENT

_CONTEXT_LENGTH = 4  # ids kept at either end of a truncated window
_TRUNCATION_LENGTH = 24
_PROMPT_CONTEXT_LENGTH = 16  # ids read at either end of a prompt
# A window up to this length is decoded at every step; up to four times this length while it produces text.
_MAX_EAGER_LENGTH = 64


class WindowState(NamedTuple):
    ids: list[int]  # append-only and shared with later states; this state's window is `ids[:length]`
    length: int
    consumed_text: str
    buffered_text: str = ""  # the window's text after `consumed_text`, as of the last decode
    emitted_length: int = 0  # characters since the prompt
    prompt_replacement_count: int = 0  # U+FFFDs that stand for the prompt's incomplete last character
    has_rewritten: bool = False
    next_decode_length: int = 0  # the window length at which to decode again; 0 if the text is up to date
    next_truncation_length: int = _TRUNCATION_LENGTH
    # Trailing spaces whose ids were truncated. The decoder outputs them only if more text follows.
    pending_space_count: int = 0


class _Truncation(NamedTuple):
    ids: list[int]
    consumed_text: str
    removed_space_count: int


@dataclass(frozen=True, eq=False)
class SlidingWindowDecoder:
    """Adapts a native decoder to the `TokenDecoder` protocol."""

    decode_window: Callable[[list[int]], str]
    vocabulary: Vocabulary
    probes: Probes
    skipped_ids: frozenset[int]
    lookahead_sequences: Sequence[list[int]] = ()  # sequences that could change the text before them
    buffers_last_word: bool = False  # whether to buffer the last word until the next one begins
    # The text of each id that is output directly, and never passed to the native decoder.
    verbatim: Mapping[int, str] = field(default_factory=dict)
    kept_special_ids: frozenset[int] = frozenset()  # the verbatim ids that the native decoder would skip
    # Selects the earlier ids that affect later text.
    select_history: Callable[[list[int]], list[int]] | None = None
    excluded_prompt_ids: frozenset[int] = frozenset()  # ids to remove from a prompt before decoding it

    def decode(self, ids: ResolvedIds) -> tuple[str, int]:
        texts: list[str] = []
        state = self._create_state([])
        for is_text, group in groupby(self.convert_to_items(ids), self.is_text):
            items = list(group)
            if is_text:
                texts += map(self.get_text, items)
                state = self._create_state_after_text(state, items)
            else:
                window = state.ids + list(map(int, items))
                state = WindowState(window, len(window), state.consumed_text, next_decode_length=1)
                texts.append(self.finish(state)[0])
        return "".join(texts), 0

    def convert_to_items(self, ids: ResolvedIds) -> list[int | str]:
        """Return the ids and the non-empty text substitutes."""
        items = ids if isinstance(ids, list) else remove_text_substitutes(ids)
        return [item for item in items if item != ""]

    def is_text(self, item: int | str) -> bool:
        return isinstance(item, str) or item in self.verbatim

    def get_text(self, item: int | str) -> str:
        """Requires `is_text(item)`."""
        return item if isinstance(item, str) else self.verbatim[item]

    def with_visible_specials(self, special_ids: frozenset[int]) -> SlidingWindowDecoder:
        special_texts = {token_id: self.vocabulary.specials[token_id] for token_id in special_ids}
        return replace(
            self,
            skipped_ids=self.skipped_ids - special_ids,
            verbatim={**self.verbatim, **special_texts},
            kept_special_ids=special_ids,
        )

    def decode_continuation(self, ids: list[int]) -> str:
        """A plain word is the placeholder for the earlier text."""
        word = self.probes.word + self.probes.blank
        return self._decode_after(word + ids, self.decode_window(word))

    def get_initial_state(self, prompt: Sequence[object]) -> WindowState:
        if not self.select_history and len(prompt) > 2 * _PROMPT_CONTEXT_LENGTH:
            ids = self._filter_prompt([*prompt[:_PROMPT_CONTEXT_LENGTH], *prompt[-_PROMPT_CONTEXT_LENGTH:]])
            if (
                len(ids) == 2 * _PROMPT_CONTEXT_LENGTH
                and self.decode_window(ids[:_PROMPT_CONTEXT_LENGTH]).strip()
                and self.decode_window(ids[-_CONTEXT_LENGTH:]).strip()
            ):
                return self._create_state(ids)
        return self._create_state(self._filter_prompt(prompt))

    def has_visible_text(self, prompt: Sequence[object]) -> bool:
        return bool(self.get_initial_state(prompt).consumed_text)

    def decode_token(self, state: WindowState, item: int | str) -> DecodeResult:
        if item == "":
            return "", state, 0, 0
        if isinstance(item, str) or item in self.verbatim:
            text, _, rewrite_count = self.finish(state)
            return text + self.get_text(item), self._create_state_after_text(state, [item]), 0, rewrite_count
        ids, length = _append_id(state.ids, state.length, item), state.length + 1
        if length < state.next_decode_length:
            return "", state._replace(ids=ids, length=length), 0, 0

        window = ids[:length]
        window_text = self.decode_window(window)
        start = find_continuation_start(window_text, state.consumed_text)
        has_changed = _has_emitted_text_changed(state, window_text[:start], item in self.vocabulary.specials)
        buffers_word = self.buffers_last_word or state.has_rewritten or has_changed
        stable_text = self._find_stable_prefix(window, state.consumed_text, window_text[start:], buffers_word)
        text, replacement_count = _strip_prompt_replacements(stable_text, state.prompt_replacement_count)
        space_count = state.pending_space_count
        if space_count and start < len(window_text):
            text, space_count = " " * space_count + text, 0
        end = start + len(stable_text)
        # A change that lasts only while a character is incomplete is not a rewrite.
        is_permanent = bool(stable_text) or not window_text.endswith(REPLACEMENT)
        is_rewrite = has_changed and is_permanent
        consumed_text = window_text[:end] if is_permanent else state.consumed_text
        buffered_text = window_text[end:]

        next_truncation_length = state.next_truncation_length
        if length >= next_truncation_length:
            next_truncation_length = length + length // 8
            if truncation := self._truncate_window(window, consumed_text, buffered_text):
                ids, consumed_text, length = truncation.ids, truncation.consumed_text, len(truncation.ids)
                space_count += truncation.removed_space_count
                next_truncation_length = length + max(_TRUNCATION_LENGTH - _CONTEXT_LENGTH, length // 8)
        max_eager_length = 4 * _MAX_EAGER_LENGTH if stable_text else _MAX_EAGER_LENGTH
        next_state = WindowState(
            ids,
            length,
            consumed_text,
            buffered_text,
            state.emitted_length + len(stable_text),
            replacement_count,
            state.has_rewritten or is_rewrite,
            length + length // 8 if length > max_eager_length else 0,
            next_truncation_length,
            space_count,
        )
        return text, next_state, 0, int(is_rewrite)

    def finish(self, state: WindowState, drop_unfinished: bool = False) -> tuple[str, int, int]:
        window, buffered_text, rewrite_count = state.ids[: state.length], state.buffered_text, 0
        if self.has_incomplete_text(state):
            window_text = self.decode_window(window)
            start = find_continuation_start(window_text, state.consumed_text)
            buffered_text = window_text[start:]
            rewrite_count = int(_has_emitted_text_changed(state, window_text[:start], True))
        text = _strip_prompt_replacements(buffered_text, state.prompt_replacement_count)[0]
        if text:
            text = " " * state.pending_space_count + text
        if not drop_unfinished or not text.endswith(REPLACEMENT):
            return text, 0, rewrite_count
        dropped_length = 1
        if self.probes.continuation_bytes:
            complete_text = self._strip_incomplete_character(window, state.consumed_text, buffered_text)
            dropped_length = len(buffered_text) - len(complete_text)
        return text[: max(len(text) - dropped_length, 0)], int(dropped_length > 0), rewrite_count

    def get_buffered_text(self, state: WindowState) -> str:
        return state.buffered_text.removesuffix(REPLACEMENT)

    def has_incomplete_text(self, state: WindowState) -> bool:
        return state.buffered_text.endswith(REPLACEMENT) or bool(state.next_decode_length)

    def _filter_prompt(self, prompt: Sequence[object]) -> list[int]:
        """Return the ids to pass to the native decoder. A plain word replaces each verbatim id."""
        ids: list[int] = []
        for token_id in self.vocabulary.filter_valid(prompt):
            if token_id in self.excluded_prompt_ids:
                continue
            if token_id not in self.verbatim or token_id in self.kept_special_ids:
                ids.append(token_id)
            if token_id in self.verbatim:
                ids += self.probes.word
        return ids

    def _decode_after(self, ids: list[int], consumed_text: str) -> str:
        """Return the text of `ids` that follows `consumed_text`."""
        text = self.decode_window(ids)
        return text[find_continuation_start(text, consumed_text) :]

    def _create_state(self, context: list[int]) -> WindowState:
        """Return the state after `context`, whose own text is never emitted."""
        text = self.decode_window(context) if context else ""
        if text.endswith(REPLACEMENT):
            for completion in self._get_completions():
                completed = self.decode_window(context + completion)
                if not completed.endswith(REPLACEMENT) and completed.count(REPLACEMENT) < text.count(
                    REPLACEMENT
                ):
                    count = len(text) - len(completed) + 1
                    return WindowState(context, len(context), completed[:-1], prompt_replacement_count=count)
        return WindowState(context, len(context), text)

    def _create_state_after_text(self, state: WindowState, items: list[int | str]) -> WindowState:
        """The native decoder accepts only ids, so a plain word is the placeholder for the text `items`."""
        special_ids = [int(item) for item in items if item in self.kept_special_ids]
        mode_ids = self._select_mode_ids(state.ids[: state.length] + special_ids)
        return self._create_state(mode_ids + self.probes.word + self.probes.blank)

    def _select_mode_ids(self, ids: list[int]) -> list[int]:
        """Return the ids that set a decoding mode. Whisper hides the text between two leading specials."""
        if self.select_history:
            return self.select_history(ids)
        specials = self.vocabulary.specials
        if not ids or ids[0] not in specials:
            return []
        return list(dict.fromkeys(token_id for token_id in ids if token_id in specials))

    def _get_completions(self) -> list[list[int]]:
        """Return sequences of continuation bytes, one of which completes any incomplete character."""
        return [[byte_id] * count for count in (3, 2, 1) for byte_id in self.probes.continuation_bytes]

    def _find_stable_prefix(
        self, window: list[int], consumed_text: str, new_text: str, buffers_word: bool
    ) -> str:
        """Return the prefix of `new_text` that later ids are not expected to change."""
        if buffers_word:
            new_text = new_text[: find_last_word_start(new_text)]
        if not self.probes.continuation_bytes:  # a literal U+FFFD and an incomplete character look the same
            new_text = new_text.rstrip(REPLACEMENT)
        for suffix in self.lookahead_sequences:
            if new_text and suffix:
                new_text = get_common_prefix([new_text, self._decode_after(window + suffix, consumed_text)])
        return self._strip_incomplete_character(window, consumed_text, new_text)

    def _strip_incomplete_character(self, window: list[int], consumed_text: str, new_text: str) -> str:
        for suffix in self._get_completions():
            if not new_text.endswith(REPLACEMENT):
                break
            new_text = get_common_prefix([new_text, self._decode_after(window + suffix, consumed_text)])
        return new_text

    def _truncate_window(
        self, window: list[int], consumed_text: str, buffered_text: str
    ) -> _Truncation | None:
        """Return a shorter window after which every test suffix gives the same text, or None."""
        tail = self._select_tail(window)
        suffixes = self._get_test_suffixes(tail, (consumed_text + buffered_text).endswith(REPLACEMENT))
        expected_texts = [self._decode_after(window + suffix, consumed_text) for suffix in suffixes]
        for ids in self._generate_short_windows(window, tail):
            text = self.decode_window(ids)
            if not text.endswith(buffered_text):
                continue
            short_consumed_text = text.removesuffix(buffered_text)
            texts = [self._decode_after(ids + suffix, short_consumed_text) for suffix in suffixes]
            if texts == expected_texts:
                return _Truncation(ids, short_consumed_text, 0)
            # Without text in the short window, the decoder would strip all later spaces as leading ones.
            if text and not buffered_text and (space_count := _count_missing_spaces(texts, expected_texts)):
                return _Truncation(ids, short_consumed_text, space_count)
        return None

    def _select_tail(self, window: list[int]) -> list[int]:
        """Return the last ids, the last ordinary ids, and the last occurrence of the specials after those.

        In CTC, the last letter and word delimiter affect later text after any number of blanks.
        """
        specials = self.vocabulary.specials
        ordinary_positions = [
            position for position, token_id in enumerate(window) if token_id not in specials
        ]
        start = ordinary_positions[-1] + 1 if ordinary_positions else 0
        last_positions = {window[position]: position for position in range(start, len(window))}
        positions = {
            *ordinary_positions[-_CONTEXT_LENGTH:],
            *sorted(last_positions.values())[-2 * _CONTEXT_LENGTH :],
            *range(len(window) - _CONTEXT_LENGTH, len(window)),
        }
        return [window[position] for position in sorted(positions)]

    def _get_test_suffixes(self, tail: list[int], may_be_incomplete: bool) -> list[list[int]]:
        probes = self.probes
        last_ordinary_id = [token_id for token_id in tail if token_id not in self.vocabulary.specials][-1:]
        punctuated_words = [token_id for mark in probes.punctuation for token_id in (mark, *probes.word)]
        suffixes = [
            last_ordinary_id,  # CTC drops a repeat
            probes.word,
            probes.letters,
            probes.space + probes.letters,
            probes.added,
            punctuated_words,
        ]
        if may_be_incomplete:
            suffixes += self._get_completions()
        elif len(tail) == _CONTEXT_LENGTH and len(self.decode_window(tail).strip()) >= 2 * _CONTEXT_LENGTH:
            # The tail has enough text to be the whole context, so one combined suffix suffices.
            suffixes = [[token_id for suffix in suffixes for token_id in suffix]]
        return [suffix for suffix in (*suffixes, *self.lookahead_sequences) if suffix]

    def _generate_short_windows(self, window: list[int], tail: list[int]) -> Iterator[list[int]]:
        if not self.select_history:
            yield tail
            yield window[:_CONTEXT_LENGTH] + tail
        mode_ids = self._select_mode_ids(window[:-_CONTEXT_LENGTH])
        yield mode_ids + tail
        for mark in self.probes.punctuation:  # the removed ids may contain an odd number of quotation marks
            yield [*mode_ids, mark, *tail]


def _has_emitted_text_changed(state: WindowState, current_text: str, is_at_special: bool) -> bool:
    """Ignores the space that some classes insert before the text that precedes a special token."""
    consumed_text = state.consumed_text
    if current_text.endswith(consumed_text[max(len(consumed_text) - state.emitted_length, 0) :]):
        return False
    return not (
        is_at_special
        and len(current_text) > len(consumed_text)
        and current_text.replace(" ", "") == consumed_text.replace(" ", "")
    )


def _count_missing_spaces(texts: list[str], expected_texts: list[str]) -> int:
    """Return n if each non-empty text lacks exactly n leading spaces of its expected text, and else 0."""
    count = max(map(len, expected_texts)) - max(map(len, texts))
    padded_texts = [text and " " * count + text for text in texts]
    return count if padded_texts == expected_texts else 0


def _append_id(ids: list[int], length: int, token_id: int) -> list[int]:
    """Return a list that starts with `ids[:length] + [token_id]`. Copy only if another state diverged."""
    if len(ids) == length:
        ids.append(token_id)
    return ids if ids[length] == token_id else [*ids[:length], token_id]


def _strip_prompt_replacements(text: str, count: int) -> tuple[str, int]:
    """Drop the U+FFFDs of a character that the prompt began and the reply did not complete.

    Return the text, and the count that still applies to later text.
    """
    if not count or not text:
        return text, count
    return text[:count].lstrip(REPLACEMENT) + text[count:], 0
