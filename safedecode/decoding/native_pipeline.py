"""The pipeline for unknown decoding code, and the selection of a sliding window that reproduces its text."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from ..policy import ResolvedIds, has_text_substitute, remove_text_substitutes
from .pipeline import DecodePipeline
from .sliding_window import SlidingWindowDecoder

DecodeCase: TypeAlias = tuple[list[int], str]  # ids, and the native decoder's text for them


@dataclass(frozen=True, eq=False, kw_only=True)
class NativePipeline(DecodePipeline):
    """Decodes a complete sequence with `decode_sequence`, in place of the window and the filters."""

    decode_sequence: Callable[[list[int]], str]
    accepts_text: bool = True  # False if the result cannot contain text substitutes, which are dropped
    can_infer_table: bool = True  # False if the decoder is known to do more than concatenate tokens

    @property
    def window(self) -> SlidingWindowDecoder:
        assert isinstance(self.token_decoder, SlidingWindowDecoder)
        return self.token_decoder

    def contains_text(self, ids: ResolvedIds) -> bool:
        """Return whether `ids` contain a text substitute or a verbatim id, and must be decoded in parts."""
        if not self.accepts_text:
            return False
        verbatim = self.window.verbatim
        has_verbatim_id = bool(verbatim) and not verbatim.keys().isdisjoint(remove_text_substitutes(ids))
        return has_verbatim_id or has_text_substitute(ids)

    def decode(self, ids: ResolvedIds) -> tuple[Any, int]:
        if self.contains_text(ids):
            return self._decode_in_parts(ids)
        return self.decode_sequence(remove_text_substitutes(ids)), 0

    def try_decode(self, ids: list[int]) -> Any:
        """Return None if the native decoder raises, as some do on broken bytes or on special tokens alone."""
        try:
            # Without verbatim ids, skip `decode`'s search for text, which costs more than a fast decoder.
            return self.decode([*ids])[0] if self.window.verbatim else self.decode_sequence([*ids])
        except Exception:
            return None

    def create_cases(self, sequences: list[list[int]]) -> list[DecodeCase]:
        """Pair each sequence with its text. Omit those on which the native decoder raises."""
        return [(ids, text) for ids in sequences if (text := self.try_decode(ids)) is not None]

    def iter_window_strategies(self) -> Iterator[DecodePipeline]:
        """Yield by increasing cost and latency. The last buffers one word, and is used without a check."""
        window = self.window
        yield DecodePipeline(window, self.filters)
        yield DecodePipeline(replace(window, lookahead_sequences=[window.probes.word]), self.filters)
        yield DecodePipeline(replace(window, decode_window=self.decode_sequence, buffers_last_word=True))

    def _decode_in_parts(self, ids: ResolvedIds) -> tuple[str, int]:
        return super().decode(ids)


def select_window_strategy(pipeline: NativePipeline, sequences: list[list[int]]) -> int:
    """Return the index of the first of `iter_window_strategies` that streams all `sequences` correctly."""
    cases = pipeline.create_cases(sequences)
    *candidates, _ = pipeline.iter_window_strategies()
    for index, candidate in enumerate(candidates):
        if all(_streams_expected_text(candidate, ids, expected) for ids, expected in cases):
            return index
    return len(candidates)


def _streams_expected_text(pipeline: DecodePipeline, ids: list[int], expected: str) -> bool:
    token_decoder = pipeline.token_decoder
    streamed_text, state = "", token_decoder.get_initial_state(())
    for token_id in ids:
        text, state, _, rewrite_count = token_decoder.decode_token(state, token_id)
        if rewrite_count:
            return False
        streamed_text += text
    streamed_text = pipeline.apply_filters(streamed_text + token_decoder.finish(state)[0])
    visible_special_ids = token_decoder.vocabulary.specials.keys() - token_decoder.skipped_ids
    if visible_special_ids.isdisjoint(ids):
        return streamed_text == expected
    # Some classes insert a space before the text that precedes a special token. A stream omits that space.
    return streamed_text.replace(" ", "") == expected.replace(" ", "")
