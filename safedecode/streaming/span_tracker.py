"""Compute each id's `TokenSpan` while a detokenizer runs, for `token_spans` and `Stream.pop_spans`.

Offsets refer to the detokenizer's output, followed by its buffered text with no pending deletion applied.
When a filter or healing deletes buffered characters, the spans that reach into the buffer are remapped. A
span is *open* while its token has a byte in an incomplete character, so that its end is unknown. It is
*final* once it is not open and ends within the output.
"""

from __future__ import annotations

from typing import Any, Final, final

from ..decoding.byte_table import ByteTableDecoder
from ..decoding.pipeline import DecodePipeline
from ..decoding.spans import TokenSpan
from ..decoding.utf8 import REPLACEMENT
from ..ids import Id
from ..report import Substitute
from .detokenizer import Detokenizer
from .transition_cache import DetokenizerState, Transition

_MAX_COPIED_SPANS: Final = 32
_NEW_TUPLE: Final[Any] = tuple.__new__
_NO_OFFSET: Final = -1


@final
class _SpanEffect:
    """The effect of a transition on the spans. Offsets are relative to the end of the earlier output."""

    def __init__(self, resolved_id: Substitute, detokenizer: Detokenizer, transition: Transition) -> None:
        pipeline, state = detokenizer.pipeline, detokenizer.state
        decoded_text = _get_decoded_text(pipeline, state, transition)
        start = len(_get_buffered_text(pipeline, state))
        closing_offset = _NO_OFFSET
        byte_table = _find_byte_table(detokenizer, resolved_id)
        if byte_table is None:
            data = decoded_text[start:].encode("utf-8", "surrogatepass")
            is_open = transition.state is not state and transition.state.has_incomplete_text
            if data:
                closing_offset = start + 1
        else:
            data = byte_table.get_step_bytes(state.decoder_state, "" if resolved_id is None else resolved_id)
            is_open = bool(data) and transition.state.has_incomplete_text
            if data and state.has_incomplete_text:
                length, is_continued = byte_table.measure_incomplete_character(state.decoder_state, data)
                if length is not None:
                    closing_offset = start + length
                    start = start if is_continued else closing_offset
        self.data = data
        self.start = min(start, len(decoded_text))
        self.end = len(decoded_text)
        self.is_open = is_open
        self.closing_offset = closing_offset  # the end of the open spans, if the transition closes them
        self.offset_map = _map_deletions(decoded_text, pipeline, transition)


@final
class SpanTracker:
    def __init__(self) -> None:
        # Final spans that are not popped yet, as (older archive, spans). Copies share it, so a copy is O(1).
        self._archive: Any = None
        self._spans: list[Any] = []  # the later spans, untyped so that compiled code does not unpack them
        self._first_position = 0  # the position of the id of `_spans[0]`
        self._open_positions: list[int] = []  # the ids that have a byte in the incomplete character
        self._output_length = 0

    def copy(self) -> SpanTracker:
        if len(self._spans) > _MAX_COPIED_SPANS:
            self._archive_final_spans()
        clone = SpanTracker()
        clone._archive = self._archive
        clone._spans = self._spans.copy()
        clone._first_position = self._first_position
        clone._open_positions = self._open_positions.copy()
        clone._output_length = self._output_length
        return clone

    def __reduce__(self) -> tuple[Any, ...]:
        self._restore_archive()  # pickle would recurse through the links
        return SpanTracker, (), self.__getstate__()

    def add_token(
        self, token_id: Id, resolved_id: Substitute, detokenizer: Detokenizer, transition: Transition
    ) -> None:
        """Call before `transition` is applied. `resolved_id` is the valid `token_id`, or its substitute."""
        effect = transition.span_effect
        if not isinstance(effect, _SpanEffect):
            effect = transition.span_effect = _SpanEffect(resolved_id, detokenizer, transition)
        offset = self._output_length
        if effect.closing_offset != _NO_OFFSET:
            self._close_spans(offset + effect.closing_offset)
        if effect.is_open:
            self._open_positions.append(self._first_position + len(self._spans))
        self._spans.append(_create_span(token_id, effect.data, offset + effect.start, offset + effect.end))
        self._add_output(len(transition.text), effect.offset_map)

    def add_complete_token(self, token_id: int, text: str, detokenizer: Detokenizer) -> None:
        """`add_token` for an id whose `text` comes from `DetokenizerState.texts`."""
        start = self._output_length
        self._output_length = start + len(text)
        data = detokenizer.pipeline.token_decoder.vocabulary.get_bytes(token_id)
        self._spans.append(_create_span(token_id, data, start, self._output_length))

    def finish(self, detokenizer: Detokenizer, transition: Transition) -> None:
        """Call before the final `transition` is applied."""
        decoded_text = _get_decoded_text(detokenizer.pipeline, detokenizer.state, transition)
        self._close_spans(self._output_length + len(decoded_text))
        self._add_output(len(transition.text), _map_deletions(decoded_text, detokenizer.pipeline, transition))

    def truncate(self, released: int, removed_length: int) -> None:
        """After a stop string: clamp the spans of the first `released` ids to the emitted text."""
        self._restore_archive()
        emitted_length = self._output_length - removed_length
        self._close_spans(emitted_length)
        self._spans = [
            _create_span(span.id, span.bytes, min(span.start, emitted_length), min(span.end, emitted_length))
            for span in self._spans[: max(released - self._first_position, 0)]
        ]

    def pop_spans(self, released: int) -> list[TokenSpan]:
        """Remove and return the spans of the ids before position `released`."""
        self._restore_archive()
        span_count = released - self._first_position
        if span_count <= 0:
            return []
        spans = self._spans[:span_count]
        del self._spans[:span_count]
        self._first_position = released
        return spans

    def _archive_final_spans(self) -> None:
        open_position = (
            self._open_positions[0] if self._open_positions else self._first_position + len(self._spans)
        )
        final_count = 0
        while (
            final_count < open_position - self._first_position
            and self._spans[final_count].end <= self._output_length
        ):
            final_count += 1
        if final_count:
            self._archive = self._archive, self._spans[:final_count]
            del self._spans[:final_count]
            self._first_position += final_count

    def _restore_archive(self) -> None:
        if self._archive is None:
            return
        chunks: list[list[Any]] = [self._spans]
        while self._archive is not None:
            chunk: list[Any] = self._archive[1]
            self._archive = self._archive[0]
            self._first_position -= len(chunk)
            chunks.append(chunk)
        self._spans = []
        while chunks:
            self._spans += chunks.pop()

    def _close_spans(self, end: int) -> None:
        for position in self._open_positions:
            index = position - self._first_position
            if index >= 0:
                span = self._spans[index]
                self._spans[index] = _create_span(span.id, span.bytes, min(span.start, end), end)
        self._open_positions.clear()

    def _add_output(self, added_length: int, offsets: list[int] | None) -> None:
        """`offsets` is the result of `_map_deletions`."""
        previous_output_length = self._output_length
        self._output_length += added_length
        if offsets is None:
            return
        last_offset = len(offsets) - 1
        for index in range(len(self._spans) - 1, -1, -1):
            span = self._spans[index]
            if span.end <= previous_output_length:
                if span.bytes:
                    break
                continue  # an id without bytes may lie inside a character that ends later
            start = (
                span.start
                if span.start < previous_output_length
                else previous_output_length + offsets[min(span.start - previous_output_length, last_offset)]
            )
            end = previous_output_length + offsets[min(span.end - previous_output_length, last_offset)]
            self._spans[index] = _create_span(span.id, span.bytes, start, end)


def _create_span(token_id: Id, data: bytes, start: int, end: int) -> object:
    """Bypass the named tuple's Python-level `__new__`, which would double the cost per id."""
    return _NEW_TUPLE(TokenSpan, (token_id, data, start, end))


def _find_byte_table(detokenizer: Detokenizer, resolved_id: Substitute) -> ByteTableDecoder | None:
    byte_table = detokenizer.pipeline.byte_table
    if byte_table is None or not isinstance(resolved_id, int):
        return byte_table
    token_decoder = detokenizer.find_decoder(
        resolved_id
    )  # a newer table, if the token was added after opening
    return token_decoder if isinstance(token_decoder, ByteTableDecoder) else None


def _get_filter_buffers(pipeline: DecodePipeline, state: DetokenizerState) -> str:
    """Return the text that healing and the filters buffer. A later stage holds earlier text."""
    text = ""
    for index, text_filter in enumerate(pipeline.filters):
        text = text_filter.get_buffered_text(state.filter_states[index]) + text
    return (state.healing_text or "") + text


def _get_decoder_buffer(pipeline: DecodePipeline, state: DetokenizerState) -> str:
    """A native decoder may write one U+FFFD for each byte of an incomplete character."""
    if state.decoder_state is None:
        return ""
    text = pipeline.token_decoder.get_buffered_text(state.decoder_state)
    return text.rstrip(REPLACEMENT) if state.has_incomplete_text else text


def _get_buffered_text(pipeline: DecodePipeline, state: DetokenizerState) -> str:
    return _get_filter_buffers(pipeline, state) + _get_decoder_buffer(pipeline, state)


def _get_decoded_text(pipeline: DecodePipeline, state: DetokenizerState, transition: Transition) -> str:
    """Return all the text after the earlier output, before this transition's deletions."""
    return (
        _get_filter_buffers(pipeline, state)
        + transition.unfiltered_text
        + _get_decoder_buffer(pipeline, transition.state)
    )


def _map_deletions(text: str, pipeline: DecodePipeline, transition: Transition) -> list[int] | None:
    """Map each offset in the decoded `text` to its offset after `transition`; None if nothing is deleted.

    The remaining text is a subsequence of `text`, and is aligned from the right.
    """
    remaining_text = transition.text + _get_buffered_text(pipeline, transition.state)
    if len(remaining_text) == len(text):
        return None
    offset = len(remaining_text)
    offsets = [offset]
    for index in range(len(text) - 1, -1, -1):
        if offset and remaining_text[offset - 1] == text[index]:
            offset -= 1
        offsets.append(offset)
    offsets.reverse()
    return offsets


def compute_token_spans(
    ids: list[Id], resolved_ids: list[Substitute], detokenizer: Detokenizer
) -> list[TokenSpan]:
    """Run `detokenizer` over a whole sequence. In `resolved_ids`, substitutes replace invalid ids."""
    tracker = SpanTracker()
    for token_id, resolved_id in zip(ids, resolved_ids, strict=True):
        texts = detokenizer.state.texts
        text = texts[token_id] if token_id is not None and 0 <= token_id < len(texts) else None
        if token_id is not None and text is not None:
            tracker.add_complete_token(token_id, text, detokenizer)
        else:
            transition = detokenizer.get_transition(token_id) or detokenizer.get_substitute_transition(
                resolved_id
            )
            tracker.add_token(token_id, resolved_id, detokenizer, transition)
            detokenizer.apply(transition)
    tracker.finish(detokenizer, detokenizer.get_final_transition(False))
    return tracker.pop_spans(len(ids))
