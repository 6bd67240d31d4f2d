"""Detokenizer transitions that are computed once and shared by all streams of a tokenizer.

Invariant: an entry depends only on a state and a token id, never on one stream's options. Nearly every step
starts and ends in `idle_state` (mid-text, nothing buffered), and its text is in a list indexed by id. The
transitions through split characters and filters are cached as they occur. At `MAX_ENTRIES` the cache stops
growing; it is never cleared, so no step pauses for eviction.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any, Final, final

from ..decoding.pipeline import DecodePipeline

MAX_ENTRIES = 30_000  # about 6 MB, or twice that with spans

NO_TEXTS: Final[list[str | None]] = []


@final
class DetokenizerState:
    """An immutable detokenizer state, with the cached transitions that start from it."""

    def __init__(
        self,
        decoder_state: object,
        filter_states: tuple[Hashable, ...],
        healing_text: str | None,
        buffered_length: int,
        has_incomplete_text: bool,
    ) -> None:
        self.decoder_state = decoder_state
        self.filter_states = filter_states
        self.healing_text = healing_text  # the reply so far while it is a prefix of `healed`; then None
        self.buffered_length = buffered_length  # complete characters that are decoded but not output
        self.has_incomplete_text = has_incomplete_text
        self.texts = NO_TEXTS  # per id, its non-empty text if the id leaves this state unchanged
        self.transitions: dict[object, Transition] | None = None  # by id; None unless the state is cached

    def __reduce__(self) -> tuple[Any, ...]:
        return DetokenizerState, (
            self.decoder_state,
            self.filter_states,
            self.healing_text,
            self.buffered_length,
            self.has_incomplete_text,
        )


@final
class Transition:
    """The effect of one id on a state. Immutable once returned, apart from the memoized `span_effect`."""

    def __init__(self, text: str, state: DetokenizerState) -> None:
        self.text = text
        self.state = state
        self.unfiltered_text = text  # the token decoder's output, before filters and healing
        self.start_offset = 0  # where the id's own text begins, counted from the start of `text`
        self.broken_count = 0
        self.rewrite_count = 0
        self.skipped_special_id = -1  # the id, if it is a skipped special token
        self.span_effect: object = None  # set by `SpanTracker`


@final
class TransitionCache:
    """Without `has_text_shortcut`, no state has `texts`, so a `TableValidator` receives every id."""

    def __init__(self, pipeline: DecodePipeline, has_text_shortcut: bool) -> None:
        self.idle_state = DetokenizerState(None, (None,) * len(pipeline.filters), None, 0, False)
        self._states: dict[Hashable, DetokenizerState] = {}
        self._remaining_capacity = 0
        if pipeline.byte_table is not None:  # a window's states are unique to one stream
            self._remaining_capacity = MAX_ENTRIES
            self.idle_state.transitions = {}
            if has_text_shortcut:
                self.idle_state.texts = _filter_texts(pipeline.byte_table.get_complete_texts(), pipeline)

    def intern_state(self, state: DetokenizerState) -> DetokenizerState:
        """Return the cached state that equals `state`, adding it if the capacity allows."""
        if state.healing_text is not None or self.idle_state.transitions is None:
            return state
        key = state.decoder_state, state.filter_states
        cached_state = self._states.get(key)
        if cached_state is not None:
            return cached_state
        if self._remaining_capacity > 0:
            self._remaining_capacity -= 1
            state.transitions = {}
            self._states[key] = state
        return state

    def add_transition(self, state: DetokenizerState, token_id: object, transition: Transition) -> None:
        if state.transitions is not None and self._remaining_capacity > 0:
            self._remaining_capacity -= 1
            state.transitions[token_id] = transition


def _filter_texts(texts: list[str | None], pipeline: DecodePipeline) -> list[str | None]:
    """Apply the filters to each text, in place. A text that leaves a filter non-idle becomes None."""
    for text_filter in pipeline.filters:
        for token_id, text in enumerate(texts):
            if text is not None:
                output, filter_state = text_filter.process_text(None, text)
                texts[token_id] = output if output and filter_state is None else None
    return texts
