"""transformers' three streamers, with one `Stream` per row.

`generate` calls `put` first with the prompts, shaped (rows, length); then with one id per row, shaped
(rows,), or with several, shaped (rows, count); and finally calls `end`. That sequence is a *batch*. A call
under `start` may have several batches, as a pipeline has, or Whisper on long audio.
"""

from __future__ import annotations

import threading
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from enum import Enum, auto
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, Self, TypeVar

import transformers

from ..backends.base import Options
from ..decoder import get_engine
from ..engine import STREAM_OPTIONS
from ..ids import Ids, Rows, convert_to_list, convert_to_row, convert_to_rows
from ..report import Report
from ..streaming.stop_options import convert_to_stop_ids
from ..streaming.stream import Stream
from .generate_call import GenerateCall, run_with_hook
from .rows import BatchRow, EndConditions, remove_left_padding
from .wrapping import convert_to_decoder

Result = TypeVar("Result")
if TYPE_CHECKING:
    import typing_extensions
    from torch import Tensor

    # `typing.TypeVar` has `default` only from Python 3.13.
    Piece = typing_extensions.TypeVar("Piece", bound="str | RowText", default=str)
else:
    Piece = TypeVar("Piece")

# Option name -> the advice in its error message.
_UNSUPPORTED_OPTIONS = {
    **dict.fromkeys(("on_invalid", "replacement", "id_map"), "pass it to SafeDecoder(tokenizer, ...)"),
    "prompt": "generate passes the prompt to the streamer",
}


class RowText(NamedTuple):
    """A piece of one row of a batch. Each row's last piece has `done` set, and may be empty."""

    row: int
    text: str
    done: bool


class _Status(Enum):
    OPEN = auto()  # the next `end` ends the output
    IN_CALL = auto()  # the function passed to `start` is running, so `end` ends only a batch
    ENDED = auto()


class TextStreamer(transformers.TextStreamer):
    """Prints each character as soon as it is complete. In a batch, prints each row when the row ends.

    >>> streamer = TextStreamer(decoder, skip_prompt=True, stop="!")
    >>> streamer.put(np.array([[1, 22557]]))
    >>> streamer.put(np.array([[1526, 32005, 28808, 1526]]))
     world
    >>> streamer.report.counts
    {32005: 1}
    """

    next_tokens_are_prompt: bool

    def __init__(
        self,
        tokenizer: object,
        skip_prompt: bool = False,
        *,
        drop_unfinished: bool = False,
        eos_token_id: Ids = None,
        **options: Any,
    ) -> None:
        for name, remedy in _UNSUPPORTED_OPTIONS.items():
            if name in options:
                raise TypeError(f"a streamer does not take {name}: {remedy}")
        stream_options = {name: options.pop(name) for name in STREAM_OPTIONS if name in options}
        # Every row's stream reads these values, so an iterator is copied into a list.
        self._stream_options = {
            name: list(value) if isinstance(value, Iterator) else value
            for name, value in stream_options.items()
        }
        super().__init__(tokenizer, skip_prompt, **options)
        self.decoder = convert_to_decoder(tokenizer)
        self._drop_unfinished = drop_unfinished
        self._default_end_conditions = EndConditions(convert_to_stop_ids(eos_token_id))
        self._status = _Status.OPEN
        self._is_cancelled = False
        self._thread: threading.Thread | None = None
        self._pending_error: BaseException | None = None
        # The current batch.
        self._rows: list[BatchRow] = []
        self._prompt_length = 0
        self._generated_length = 0
        self._reset_generation()
        for name in self.decode_kwargs.keys() - self._get_decode_options().keys():
            warnings.warn(f"a streamer has no option {name!r}, so it is ignored", stacklevel=2)
        # Validate the options now, so that an error is not raised in the thread of `generate`.
        self._open_stream((), self._stream_options)

    @property
    def report(self) -> Report:
        """The report of the latest generation, for all rows. `streams[row].report` has one row's."""
        return sum([self._rejection_report, *(stream.report for stream in self.streams)], Report())

    @property
    def stopping_criteria(self) -> transformers.StoppingCriteriaList:
        """For `generate(stopping_criteria=...)`: ends a row at a stop, and all rows on `cancel()`."""
        return transformers.StoppingCriteriaList([self._find_stopped_rows])

    def cancel(self) -> None:
        """Make the stopping criteria end this generation, as for a client that has disconnected."""
        self._is_cancelled = self._status is not _Status.ENDED

    def start(self, generate: Callable[..., Result], /, *args: object, **kwargs: object) -> Future[Result]:
        """Run `generate` in a thread, with this streamer and its criteria. The output ends when it returns.

        The future has the result or the exception of `generate`. Iteration also raises that exception.
        """
        if self._thread:
            if self._status is _Status.IN_CALL and not self._is_cancelled:
                raise RuntimeError(
                    "start(): the previous call is still generating; call cancel() or create a new streamer"
                )
            self._thread.join()
            self._discard_unread_output()
        if self._rows:  # an earlier `generate` outside `start` raised before it called `end`
            self._rows = []
            self.next_tokens_are_prompt = True
        self._reset_generation()
        self._status = _Status.IN_CALL
        self._is_cancelled = False
        future: Future[Result] = Future()
        future.set_running_or_notify_cancel()
        call = partial(run_with_hook, generate, args, kwargs, self._prepare_call)
        self._thread = threading.Thread(
            target=self._run_call, args=(call, future), name="safedecode-generate"
        )
        self._thread.start()
        return future

    def put(self, value: Any) -> None:
        if self.next_tokens_are_prompt:
            prompts, _ = convert_to_rows(value)
            self._begin_batch(prompts)
            return
        if not self._rows:  # the caller has cleared `next_tokens_are_prompt`, so the prompts are empty
            first_rows, _ = convert_to_rows(value)
            self._begin_batch([[]] * len(first_rows))
        rows = self._rows
        ids_by_row = _split_ids_by_row(value.tolist(), len(rows))
        new_id_count = len(ids_by_row[0])
        self._generated_length += new_id_count
        may_contain_padding = len(rows) > 1 or new_id_count > 1
        for index, row in enumerate(rows):
            if not row.is_closed:
                text = row.decode_ids(ids_by_row[index], may_contain_padding)
                self._emit_text(row, text, row.has_ended)

    def end(self) -> None:
        """End the current batch, and also the output unless a call under `start` is running."""
        self.next_tokens_are_prompt = True
        text = ""
        try:
            text = self._close_rows()
        except ValueError as error:
            # As with errors="strict". Store the error before the consumer receives the end of the output.
            self._pending_error = self._pending_error or error
            raise
        finally:
            is_stream_end = self._status is not _Status.IN_CALL
            if is_stream_end:
                self._status = _Status.ENDED
                self._is_cancelled = False
            if text or is_stream_end:
                self.on_finalized_text(text, stream_end=is_stream_end)

    def on_row_text(self, piece: RowText) -> None:
        """Receive a batch's text, as `on_finalized_text` receives a single row's."""
        self._texts_by_row.setdefault(piece.row, []).append(piece.text)
        if piece.done:
            row_text = "".join(self._texts_by_row.pop(piece.row))
            self.on_finalized_text(f"[{piece.row}] {row_text}\n")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.cancel()

    def _get_decode_options(self) -> Options:
        """Omit unknown options: transformers' streamers pass them to `decode`, which ignores them."""
        engine = get_engine(self.decoder)
        return {name: value for name, value in self.decode_kwargs.items() if engine.supports_option(name)}

    def _open_stream(self, prompt: Ids, stream_options: Options) -> Stream:
        options = stream_options | self._get_decode_options()
        return self.decoder.stream(prompt, **options)

    def _reset_generation(self) -> None:
        self.streams: list[Stream] = []
        self._end_conditions = self._default_end_conditions
        self._emits_row_text = False  # true from the first batch that has several rows
        self._texts_by_row: dict[int, list[str]] = {}
        self._segment_attempt_count: int | None = None  # None unless Whisper reports its segments
        self._rejection_report = Report()

    def _run_call(self, call: Callable[[], Result], future: Future[Result]) -> None:
        try:
            future.set_result(call())
        except BaseException as error:
            self._pending_error = None if isinstance(error, CancelledError) else error
            future.set_exception(error)
        self._status = _Status.OPEN
        # `end` stores a ValueError for the consumer. A RuntimeError means that the event loop is closed.
        with suppress(ValueError, RuntimeError):
            self.end()

    def _prepare_call(self, call: GenerateCall) -> None:
        self._end_conditions = call.get_end_conditions(self._default_end_conditions)
        self._segment_attempt_count = None
        call.observe_segments(self._begin_segment)
        call.observe_criteria(self.decoder.__wrapped__, self._record_ended_rows, self._find_stopped_rows)
        call.set_streamer(self)

    def _begin_segment(self) -> None:
        self._segment_attempt_count = 0

    def _count_segment_attempt(self, row_count: int) -> None:
        """A second batch for the same audio segment means that Whisper rejected the streamed text."""
        if self._segment_attempt_count is None:
            return
        if self._segment_attempt_count > 0:
            self._rejection_report.rewrites += row_count
            get_engine(self.decoder).record_rewrites(row_count)
        self._segment_attempt_count += 1

    def _begin_batch(self, prompts: Rows) -> None:
        if text := self._close_rows():
            self.on_finalized_text(text)
        if self._status is not _Status.IN_CALL:
            self._reset_generation()
            self._status = _Status.OPEN
        elif self._is_cancelled and self.streams:  # stopping criteria cannot prevent a later batch
            raise CancelledError
        self._count_segment_attempt(len(prompts))
        self._emits_row_text |= len(prompts) > 1
        vocabulary = get_engine(self.decoder).vocabulary
        pad_id = getattr(self.decoder, "pad_token_id", None)
        if pad_id not in vocabulary.specials:
            pad_id = None
        streams = [self._open_stream(prompt, self._stream_options) for prompt in prompts]
        self._rows = [
            BatchRow(index, stream, self._end_conditions, vocabulary, pad_id)
            for index, stream in enumerate(streams, len(self.streams))
        ]
        self.streams += streams
        self.next_tokens_are_prompt = False
        self._prompt_length = len(prompts[0])
        self._generated_length = 0
        if not self.skip_prompt:
            for row, prompt in zip(self._rows, remove_left_padding(prompts, pad_id), strict=True):
                self._emit_prompt(row, prompt)

    def _emit_prompt(self, row: BatchRow, prompt: Ids) -> None:
        prompt_stream = self._open_stream((), {})
        # `row.stream` completes and emits an incomplete character at the end of the prompt.
        text = prompt_stream.feed(prompt) + prompt_stream.flush(drop_unfinished=True)
        self._emit_text(row, text, is_last=False)

    def _close_rows(self) -> str:
        """Close the open rows. A single row's remaining text is returned; that of several is emitted."""
        open_rows = [row for row in self._rows if not row.is_closed]
        self._rows = []
        if open_rows and not self._emits_row_text:
            return open_rows[0].close(self._drop_unfinished)
        for row in open_rows:
            self._emit_text(row, "", is_last=True)
        return ""

    def _emit_text(self, row: BatchRow, text: str, is_last: bool) -> None:
        if is_last:
            text += row.close(self._drop_unfinished)
        if self._emits_row_text and (text or is_last):
            self.on_row_text(RowText(row.index, text, is_last))
        elif text:
            self.on_finalized_text(text)

    def _find_stopped_rows(self, input_ids: Tensor, scores: Tensor = None, **kwargs: object) -> Tensor:
        """The streamer's stopping criterion."""
        stopped_by_row = [self._is_cancelled] * len(input_ids)
        if len(input_ids) == len(self._rows) and not self._is_cancelled:
            # `input_ids` may end with ids that `put` has not received, or with drafts that it never will.
            new_ids = input_ids[:, self._prompt_length + self._generated_length :].tolist()
            stopped_by_row = [row.would_stop(ids) for row, ids in zip(self._rows, new_ids, strict=True)]
        return input_ids.new_tensor(stopped_by_row).bool()

    def _record_ended_rows(self, sequence_length: int, ended_by_row: list[bool]) -> None:
        if len(self._rows) <= 1:  # a single row is not padded, and its criteria may receive draft ids
            return
        for row, is_row_ended in zip(self._rows, ended_by_row, strict=False):
            if is_row_ended and row.final_length is None and not row.is_closed:
                row.final_length = sequence_length - self._prompt_length
                self._emit_text(row, "", row.has_ended)

    def _discard_unread_output(self) -> None:
        self._pending_error = None

    def _raise_pending_error(self) -> None:
        error, self._pending_error = self._pending_error, None
        if error is not None:
            raise error


def _split_ids_by_row(ids: Any, row_count: int) -> list[list[Any]]:
    """`ids` is the result of `tolist()` on the argument of `put`."""
    if type(ids) is list:
        if row_count > 1:
            if len(ids) != row_count:
                raise ValueError(f"put() got ids for {len(ids)} rows after {row_count} prompts")
            return [row_ids if type(row_ids) is list else [row_ids] for row_ids in ids]
        if ids and type(ids[0]) is int:
            return [ids]
    return [convert_to_list(convert_to_row(ids))]


class _QueueStreamer(TextStreamer):
    """The code that the two iterators share."""

    text_queue: Any

    def __init__(
        self, tokenizer: object, skip_prompt: bool = False, timeout: float | None = None, **options: Any
    ) -> None:
        super().__init__(tokenizer, skip_prompt, timeout=timeout, **options)

    def on_row_text(self, piece: RowText) -> None:
        self.on_finalized_text(piece)

    def _discard_unread_output(self) -> None:
        super()._discard_unread_output()
        self.text_queue = type(self.text_queue)()


class TextIteratorStreamer(_QueueStreamer, transformers.TextIteratorStreamer, Generic[Piece]):
    """An iterator of non-empty strings. A batch yields `RowText`; declare that with the type argument.

    >>> def generate(streamer, **options):
    ...     for ids in ([[1], [1]], [22557, 1526], [2, 28808]):
    ...         streamer.put(np.array(ids))
    ...     streamer.end()
    >>> streamer = TextIteratorStreamer[RowText](decoder, skip_prompt=True, eos_token_id=2)
    >>> generate(streamer)
    >>> [tuple(piece) for piece in streamer]
    [(0, 'Hello', False), (1, 'world', False), (0, '', True), (1, '!', False), (1, '', True)]
    """

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Piece:
        try:
            while True:
                piece: Piece = super().__next__()
                if piece != "":
                    return piece
        except StopIteration:
            pass
        self._raise_pending_error()
        raise StopIteration


class AsyncTextIteratorStreamer(_QueueStreamer, transformers.AsyncTextIteratorStreamer, Generic[Piece]):
    """`TextIteratorStreamer` for `async for`. Create the streamer inside the running event loop."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception_info: object) -> None:
        self.cancel()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Piece:
        try:
            while True:
                piece: Piece = await super().__anext__()
                if piece != "":
                    return piece
        except StopAsyncIteration:
            pass
        self._raise_pending_error()
        raise StopAsyncIteration
