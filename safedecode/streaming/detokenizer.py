"""Convert valid ids to complete characters. Independent of stops.

Invariant: the output so far, followed by the text of `get_final_transition`, equals the decoding of all ids
at once, minus the healed text. An id passes through

    token decoder -> filters -> healing

and each stage buffers only the text that a later id could change. The `get_*` methods have no effect on the
state, so a caller can compute a transition, do work that may fail, and only then call `apply`.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, final

from ..decoding.pipeline import DecodePipeline, TokenDecoder
from ..decoding.table_validation import TableValidator
from ..decoding.text_alignment import get_common_prefix
from ..decoding.utf8 import REPLACEMENT
from .transition_cache import DetokenizerState, Transition, TransitionCache


@final
class Detokenizer:
    """`get_current_decoder` returns the tokenizer's current decoder, for tokens added after opening."""

    def __init__(
        self,
        pipeline: DecodePipeline,
        transition_cache: TransitionCache,
        get_current_decoder: Callable[[], TokenDecoder],
        healed: str,
        state: DetokenizerState,
        validator: TableValidator | None,
    ) -> None:
        self.pipeline = pipeline
        self.state = state
        self._transition_cache = transition_cache
        self._get_current_decoder = get_current_decoder
        self._healed = healed
        self.validator = validator

    def copy(self, with_validator: bool = True) -> Detokenizer:
        validator = self.validator.copy() if with_validator and self.validator is not None else None
        return Detokenizer(
            self.pipeline,
            self._transition_cache,
            self._get_current_decoder,
            self._healed,
            self.state,
            validator,
        )

    def __reduce__(self) -> tuple[Any, ...]:
        arguments = self.pipeline, self._get_current_decoder(), self._healed, self.state, self.validator
        return _unpickle_detokenizer, arguments

    def open(self, prompt: Sequence[object], healed: str) -> Detokenizer:
        """Return a new detokenizer in the state that follows `prompt`."""
        detokenizer = self.copy()
        detokenizer._healed = healed
        token_decoder = self.pipeline.token_decoder
        filter_states = [
            text_filter.get_initial_state(text_filter.at_start and token_decoder.has_visible_text(prompt))
            for text_filter in self.pipeline.filters
        ]
        decoder_state = token_decoder.get_initial_state(prompt)
        detokenizer.state = self._create_state(decoder_state, filter_states, "" if healed else None)
        return detokenizer

    def get_transition(self, token_id: object) -> Transition | None:
        """Return None if `token_id`, an int or None, is invalid."""
        transitions = self.state.transitions
        if transitions is not None:
            transition = transitions.get(token_id)
            if transition is not None:
                return transition
        if not isinstance(token_id, int):
            return None
        token_decoder = self.find_decoder(token_id)
        if token_decoder is None:
            return None
        transition = self._compute_transition(token_decoder, token_id)
        # The streams that share the cache differ in the specials that they skip and in their `errors` option.
        is_shareable = token_id not in token_decoder.vocabulary.specials and not transition.broken_count
        if is_shareable and token_decoder is self.pipeline.token_decoder:
            self._transition_cache.add_transition(self.state, token_id, transition)
        return transition

    def get_substitute_transition(self, substitute: int | str | None) -> Transition:
        """`substitute` replaces an invalid id: a valid id, a text, or None to skip the id."""
        token_decoder = self.pipeline.token_decoder
        item = token_decoder.vocabulary.blank_id if substitute is None else substitute
        return self._compute_transition(token_decoder, "" if item is None else item)

    def get_final_transition(self, drop_unfinished: bool) -> Transition:
        """Return the transition that ends the stream and outputs all buffered text."""
        return self._compute_final_transition(self.state, drop_unfinished)

    def apply(self, transition: Transition) -> None:
        self.state = transition.state

    def validate_token(self, token_id: object, text: str) -> bool:
        """Record a valid id and its output. Return False if the inferred table is now known to be wrong."""
        validator = self.validator
        if validator is None or not isinstance(token_id, int) or not validator.add(token_id, text):
            return True
        self.validator = None
        return False

    def validate_end(self, final_text: str) -> bool:
        """Like `validate_token`, at the end. `final_text` is the text of an applied final transition."""
        return self.validator is None or not self.validator.finish(final_text + self.get_buffered_text())

    def get_buffered_text(self) -> str:
        """Return the buffered complete characters, as they would be output at the end of the stream."""
        return self._get_buffered_text(self.state)

    def get_added_text(self, transition: Transition) -> str:
        """Return the text that `transition` adds, whether it outputs or buffers that text."""
        old_text = self.get_buffered_text()
        new_text = transition.text + self._get_buffered_text(transition.state)
        return new_text[len(get_common_prefix([old_text, new_text])) :] if old_text else new_text

    def find_decoder(self, token_id: int) -> TokenDecoder | None:
        """Return the token decoder that has `token_id`, or None if the id is invalid."""
        token_decoder = self.pipeline.token_decoder
        if token_id in token_decoder.vocabulary:
            return token_decoder
        current_decoder = self._get_current_decoder()
        can_read_state = type(current_decoder) is type(token_decoder)
        return current_decoder if can_read_state and token_id in current_decoder.vocabulary else None

    def get_special_texts(self, special_id: int) -> tuple[str, str]:
        """Return a special token's name, and its text when shown: WordPiece adds a leading space."""
        vocabulary = (self.find_decoder(special_id) or self.pipeline.token_decoder).vocabulary
        name = vocabulary.specials[special_id]
        has_space = vocabulary.has_table and vocabulary.token_bytes[special_id] == " " + name
        return name, " " + name if has_space else name

    def _compute_transition(self, token_decoder: TokenDecoder, item: int | str) -> Transition:
        state = self.state
        result = token_decoder.decode_token(state.decoder_state, item)
        unfiltered_text, decoder_state, broken_count, rewrite_count = result
        text, filter_states = unfiltered_text, list(state.filter_states)
        for index, filter_state in enumerate(state.filter_states):
            text, filter_states[index] = self.pipeline.filters[index].process_text(filter_state, text)
        text, healing_text = self._remove_healed_text(state, text)
        transition = Transition(text, self._create_state(decoder_state, filter_states, healing_text))
        transition.unfiltered_text = unfiltered_text
        transition.start_offset = self._find_start_offset(state, text, unfiltered_text)
        transition.broken_count = broken_count
        transition.rewrite_count = rewrite_count
        if isinstance(item, int) and item in token_decoder.skipped_ids:
            transition.skipped_special_id = item
        return transition

    def _find_start_offset(self, state: DetokenizerState, text: str, unfiltered_text: str) -> int:
        """Return the length of the earlier ids' text in the output and buffer that follow `state`."""
        if state.has_incomplete_text:  # a U+FFFD now stands for the incomplete character, which was broken
            return state.buffered_length + unfiltered_text.startswith(REPLACEMENT)
        if text and state.buffered_length and self.pipeline.filters:
            buffered_text = self._get_buffered_text(state)
            if not buffered_text.startswith(text):  # the filters may have deleted some of the buffered text
                return len(get_common_prefix([buffered_text, text]))
        return state.buffered_length

    def _compute_final_transition(self, state: DetokenizerState, drop_unfinished: bool) -> Transition:
        result = self.pipeline.token_decoder.finish(state.decoder_state, drop_unfinished)
        unfiltered_text, broken_count, rewrite_count = result
        text = unfiltered_text
        for text_filter, filter_state in zip(self.pipeline.filters, state.filter_states, strict=True):
            text, next_state = text_filter.process_text(filter_state, text)
            text += text_filter.finish(next_state)
        text, healing_text = self._remove_healed_text(state, text)
        transition = Transition(text + (healing_text or ""), self._transition_cache.idle_state)
        transition.unfiltered_text = unfiltered_text
        transition.start_offset = len(transition.text)
        transition.broken_count = broken_count
        transition.rewrite_count = rewrite_count
        return transition

    def _get_buffered_text(self, state: DetokenizerState) -> str:
        if not state.buffered_length and not state.has_incomplete_text:
            return ""
        return self._compute_final_transition(state, True).text

    def _remove_healed_text(self, state: DetokenizerState, text: str) -> tuple[str, str | None]:
        """Remove `healed` from the start of the reply. Return the output and the next `healing_text`."""
        if state.healing_text is None:
            return text, None
        text = state.healing_text + text
        healed_forms = [self._healed]
        for text_filter in self.pipeline.filters:
            if not text_filter.at_start:
                healed_forms.append(text_filter.apply(self._healed))
        for healed_form in healed_forms:
            if healed_form and text.startswith(healed_form):
                return text[len(healed_form) :], None
        if any(healed_form.startswith(text) for healed_form in healed_forms):
            return "", text
        return text, None

    def _create_state(
        self, decoder_state: object, filter_states: list[Hashable], healing_text: str | None
    ) -> DetokenizerState:
        if decoder_state is None and healing_text is None and all(state is None for state in filter_states):
            return self._transition_cache.idle_state
        token_decoder = self.pipeline.token_decoder
        buffered_length = len(token_decoder.get_buffered_text(decoder_state)) + len(healing_text or "")
        for index, filter_state in enumerate(filter_states):
            buffered_length += len(self.pipeline.filters[index].finish(filter_state))
        has_incomplete_text = token_decoder.has_incomplete_text(decoder_state)
        return self._transition_cache.intern_state(
            DetokenizerState(
                decoder_state, tuple(filter_states), healing_text, buffered_length, has_incomplete_text
            )
        )


def _unpickle_detokenizer(
    pipeline: DecodePipeline,
    current_decoder: TokenDecoder,
    healed: str,
    state: DetokenizerState,
    validator: TableValidator | None,
) -> Detokenizer:
    transition_cache = TransitionCache(pipeline, validator is None)
    return Detokenizer(pipeline, transition_cache, lambda: current_decoder, healed, state, validator)
