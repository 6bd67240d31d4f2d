"""Whisper's `decode_with_timestamps` in constant time per token.

The native decoder splits the ids at timestamps and decodes each segment alone. A timestamp id is relative to
its chunk of audio, so its text depends on every earlier timestamp. `Timeline` holds that dependency in
constant space, and a sliding window decodes the current segment.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from ..policy import ResolvedIds
from ..vocabulary import Vocabulary
from .native_pipeline import NativePipeline
from .pipeline import DecodePipeline, DecodeResult
from .sliding_window import SlidingWindowDecoder, WindowState

CHUNK_LENGTH = 1500  # timestamp steps in one chunk of audio


@dataclass(frozen=True)
class TimestampFormat:
    first_id: int  # the id of <|0.00|>
    precision: float  # seconds per step
    prompt_id: (
        int | None
    )  # as the first id, it hides all ids up to `transcript_id`. None if nothing is hidden
    transcript_id: int


class Timeline(NamedTuple):
    """All times are in seconds."""

    chunk_start: float = 0.0
    last_time: float = 0.0  # relative to `chunk_start`
    previous_time: float = 0.0  # the time before `last_time`
    follows_text: bool = False  # whether the last item was not a timestamp
    # Whether the last item was a timestamp with no text before it. A lower timestamp after it replaces it.
    is_replaceable: bool = False
    buffered_text: str = ""  # the text of that timestamp
    is_in_prompt: bool | None = None  # in Whisper's own hidden prompt; None before the first item


class TimestampState(NamedTuple):
    timeline: Timeline
    segment: WindowState


@dataclass(frozen=True, eq=False)
class TimestampDecoder:
    """A `TokenDecoder` that formats timestamps itself, and passes the ids between them to `window`."""

    window: SlidingWindowDecoder
    timestamp_format: TimestampFormat

    @property
    def vocabulary(self) -> Vocabulary:
        return self.window.vocabulary

    @property
    def skipped_ids(self) -> frozenset[int]:
        return self.window.skipped_ids

    def decode(self, ids: ResolvedIds) -> tuple[str, int]:
        texts: list[str] = []
        segment: list[int | str] = []
        timeline = Timeline()
        for item in self.window.convert_to_items(ids):
            text, timeline, is_in_segment = self._update_timeline(timeline, item)
            if is_in_segment:
                segment.append(item)
            else:
                texts.append(self.window.decode(segment)[0])
                segment = []
            texts.append(text)
        return "".join([*texts, self.window.decode(segment)[0], timeline.buffered_text]), 0

    def decode_continuation(self, ids: list[int]) -> str:
        return self.window.decode_continuation(ids)

    def get_initial_state(self, prompt: Sequence[object]) -> TimestampState:
        timeline = Timeline()
        segment_ids: list[int] = []
        for token_id in self.vocabulary.filter_valid(prompt):
            _, timeline, is_in_segment = self._update_timeline(timeline, token_id)
            if is_in_segment:
                segment_ids.append(token_id)
            else:
                segment_ids.clear()
        return TimestampState(timeline._replace(buffered_text=""), self.window.get_initial_state(segment_ids))

    def has_visible_text(self, prompt: Sequence[object]) -> bool:
        return bool(self.decode([*self.vocabulary.filter_valid(prompt)])[0])

    def decode_token(self, state: TimestampState, item: int | str) -> DecodeResult:
        if item == "":
            return "", state, 0, 0
        timeline_text, timeline, is_in_segment = self._update_timeline(state.timeline, item)
        if is_in_segment:
            text, segment, broken_count, rewrite_count = self.window.decode_token(state.segment, item)
            return timeline_text + text, TimestampState(timeline, segment), broken_count, rewrite_count
        text, broken_count, rewrite_count = self.window.finish(state.segment)
        next_state = TimestampState(timeline, self.window.get_initial_state(()))
        return text + timeline_text, next_state, broken_count, rewrite_count

    def finish(self, state: TimestampState, drop_unfinished: bool = False) -> tuple[str, int, int]:
        text, broken_count, rewrite_count = self.window.finish(state.segment, drop_unfinished)
        return state.timeline.buffered_text + text, broken_count, rewrite_count

    def get_buffered_text(self, state: TimestampState) -> str:
        return state.timeline.buffered_text + self.window.get_buffered_text(state.segment)

    def has_incomplete_text(self, state: TimestampState) -> bool:
        return self.window.has_incomplete_text(state.segment)

    def with_visible_specials(self, special_ids: frozenset[int]) -> TimestampDecoder:
        return replace(self, window=self.window.with_visible_specials(special_ids))

    def _update_timeline(self, timeline: Timeline, item: int | str) -> tuple[str, Timeline, bool]:
        """Return the timeline's output, the next timeline, and whether `item` is in a segment."""
        timestamp_format = self.timestamp_format
        if timeline.is_in_prompt is None:
            timeline = timeline._replace(is_in_prompt=item == timestamp_format.prompt_id)
        if timeline.is_in_prompt and item != timestamp_format.transcript_id:
            is_visible = isinstance(item, str) or item in self.window.kept_special_ids
            return self.window.get_text(item) if is_visible else "", timeline, False
        if isinstance(item, str) or item < timestamp_format.first_id or item in self.window.verbatim:
            next_timeline = timeline._replace(
                follows_text=True, is_replaceable=False, buffered_text="", is_in_prompt=False
            )
            return timeline.buffered_text, next_timeline, True
        return *_add_timestamp(timeline, item - timestamp_format.first_id, timestamp_format.precision), False


@dataclass(frozen=True, eq=False, kw_only=True)
class TimestampPipeline(NativePipeline):
    """`token_decoder` is the window for one segment."""

    timestamp_format: TimestampFormat

    def iter_window_strategies(self) -> Iterator[DecodePipeline]:
        for pipeline in NativePipeline(
            self.window, decode_sequence=self.window.decode_window
        ).iter_window_strategies():
            assert isinstance(pipeline.token_decoder, SlidingWindowDecoder)
            yield DecodePipeline(TimestampDecoder(pipeline.token_decoder, self.timestamp_format))

    def _decode_in_parts(self, ids: ResolvedIds) -> tuple[str, int]:
        return TimestampDecoder(self.window, self.timestamp_format).decode(ids)


def _add_timestamp(timeline: Timeline, step_count: int, precision: float) -> tuple[str, Timeline]:
    """Return the text to output, and the next timeline. A time lower than the last begins a new chunk."""
    time = step_count * precision
    chunk_start, previous_time, text = timeline.chunk_start, timeline.last_time, timeline.buffered_text
    if time < timeline.last_time:
        if timeline.is_replaceable:  # the last timestamp began a segment that the new chunk transcribes again
            chunk_start += timeline.previous_time
            previous_time, text = timeline.previous_time, ""
        else:
            chunk_start += precision * CHUNK_LENGTH
    timestamp_text = f"<|{time + chunk_start:.2f}|>"
    is_replaceable = not timeline.follows_text and time > 0
    buffered_text = timestamp_text if is_replaceable else ""
    next_timeline = Timeline(chunk_start, time, previous_time, False, is_replaceable, buffered_text, False)
    return text if is_replaceable else text + timestamp_text, next_timeline
