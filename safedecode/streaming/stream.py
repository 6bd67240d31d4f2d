"""One sequence being decoded. `Stream` owns the lifecycle, and connects the parts that own all other state.

    id -> stop ids -> policy -> Detokenizer -> text -> StopMatcher -> text

`step` returns early only if the id is a complete token that no part needs to see. Otherwise it computes the
detokenizer's transition, runs the stop matcher, and applies the transition last, so that an exception changes
nothing. Work that can fail after a change runs in `_run_transaction`, which restores a checkpoint.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Final, final

from ..decoding.spans import TokenSpan
from ..ids import Id, Ids, ScalarId, convert_to_id, convert_to_list, convert_to_row
from ..policy import Policy
from ..report import InvalidIdError, Report, Substitute
from .detokenizer import Detokenizer
from .match_deadline import MatchDeadline
from .pending_tokens import PendingTokens
from .span_tracker import SpanTracker
from .stop_matcher import DeferredSpecialToken, StopMatcher, create_stop_matcher
from .stop_options import Stop, convert_to_stop_ids, convert_to_stops
from .stop_search import NO_POSITION
from .stream_reporter import StreamReporter
from .transition_cache import NO_TEXTS, Transition

# The status is a set of bits, because a stopped stream can also be flushed.
_RUNNING: Final = 0
_STOPPED: Final = 1
_FLUSHED: Final = 2


@final
class Stream:
    """Text from ids as they arrive, in whole characters. Not safe for concurrent use.

    >>> stream = decoder.stream(stop="!")
    >>> [stream.step(token_id) for token_id in (243, 162, 169, 156, 28808)]
    ['', '', '', '🦙', '']
    >>> stream.stopped, stream.stop_reason, stream.consumed
    (True, '!', 5)
    """

    __slots__ = (
        "_detokenizer",
        "_include_stop",
        "_is_in_transaction",
        "_matcher",
        "_min_tokens",
        "_pending_tokens",
        "_policy",
        "_previous_text",
        "_reporter",
        "_span_tracker",
        "_status",
        "_stop_ids",
        "_texts",
        "consumed",
        "stop_reason",
    )

    def __init__(
        self,
        detokenizer: Detokenizer,
        matcher: StopMatcher | None,
        stop_ids: frozenset[Id] | None,
        include_stop: bool,
        min_tokens: int,
        span_tracker: SpanTracker | None,
        policy: Policy,
        pending_tokens: PendingTokens,
    ) -> None:
        self._detokenizer = detokenizer
        self._matcher = matcher  # None if the stream has never had a stop string, pattern or marker
        self._stop_ids = stop_ids  # None if there are none
        self._include_stop = include_stop
        self._min_tokens = min_tokens
        self._span_tracker = span_tracker
        self._policy = policy
        self._texts = detokenizer.state.texts  # `NO_TEXTS` once the stream has ended
        self._previous_text = ""  # the detokenizer's last non-empty output, as context for `set_stops`
        self._pending_tokens = pending_tokens
        self._reporter: StreamReporter | None = None  # created on first use
        self._status = _RUNNING
        self._is_in_transaction = False
        self.consumed = 0  # ids processed, including the one that stopped the stream
        self.stop_reason: str | int | None = None

    def step(self, token_id: ScalarId) -> str:
        """Return the text that this id adds; "" while that text is held.

        >>> decoder.stream([1, 22557]).step(1526)
        ' world'
        """
        # A type test on `token_id` itself would make the compiled build allocate a new int for each use.
        boxed_id: Any = token_id
        is_int = type(token_id) is int
        if not is_int:
            boxed_id = convert_to_id(token_id, self.consumed)
            if boxed_id is None:
                return self._process_token(None)
        index: int = boxed_id
        text = self._texts[index] if 0 <= index < len(self._texts) else None
        if text is None or (self._stop_ids is not None and boxed_id in self._stop_ids):
            return self._process_token(boxed_id)
        matcher = self._matcher
        if matcher is not None and not matcher.can_skip(text):
            return self._process_complete_token(index, text, matcher)
        if self._span_tracker is not None:
            self._span_tracker.add_complete_token(index, text, self._detokenizer)
        self._previous_text = text
        self.consumed += 1
        return text

    def feed(self, ids: Ids) -> str:
        """Return the text that these ids add. If it raises, the stream is unchanged.

        >>> decoder.stream().feed([22557, 1526, 243])
        'Hello world'
        """
        if self._status & _FLUSHED:
            raise _make_flushed_error()
        is_int_list = type(ids) is list and len(ids) > 0 and type(ids[0]) is int
        row: Any = ids if is_int_list else convert_to_list(convert_to_row(ids))
        return self.step(row[0]) if len(row) == 1 else self._run_transaction(_step_all, row)

    def flush(self, *, drop_unfinished: object = False) -> str:
        """End the stream and return the held text. An unfinished character becomes U+FFFD, or is dropped.

        >>> stream = decoder.stream(stop="world peace")
        >>> stream.feed([22557, 1526]), stream.flush(), stream.flush()
        ('Hello ', 'world', '')
        """
        text = self._run_transaction(_finish_at_flush, drop_unfinished) if self._status == _RUNNING else ""
        self._status |= _FLUSHED
        return text

    def copy(self) -> Stream:
        """Return an independent stream in the same state: for beams, rejected drafts and rewinds.

        >>> stream = decoder.stream([243, 162, 169])
        >>> stream.copy().step(156), stream.step(141)
        ('🦙', '🦊')
        """
        return self._create_clone(
            self._detokenizer.copy(), None if self._reporter is None else self._reporter.copy()
        )

    def would_stop(self, ids: Ids) -> bool:
        """Return whether the stream would have ended after `feed(ids)`. It changes and reports nothing.

        >>> decoder.stream(stop="world").would_stop([22557, 1526])
        True
        """
        reporter = self._get_reporter()
        reporter.discard_substitutes(self.consumed)
        dry_run = self._create_clone(self._detokenizer.copy(with_validator=False), reporter.create_dry_run())
        for token_id in convert_to_list(convert_to_row(ids)):
            if dry_run._status != _RUNNING:
                break
            try:
                dry_run.step(token_id)
            except InvalidIdError:
                return False
        return dry_run._status != _RUNNING

    def peek(self, token_id: ScalarId) -> str:
        """Return the text that this id would add if nothing were held for stops or cleanup.

        >>> stream = decoder.stream([22557], stop=" wor")
        >>> stream.peek(1526), stream.peek(243), stream.peek(32005)
        (' world', '', '')
        """
        candidate_id = token_id if type(token_id) is int else convert_to_id(token_id)
        if candidate_id is not None and 0 <= candidate_id < len(self._texts):
            text = self._texts[candidate_id]
            if text is not None:
                return text
        if self._status != _RUNNING:
            return ""
        transition = self._detokenizer.get_transition(candidate_id)
        if transition is None:
            if self._policy.raises_for_id(candidate_id):
                return ""
            transition = self._detokenizer.get_substitute_transition(self._get_substitute(candidate_id))
        return self._detokenizer.get_added_text(transition)

    def set_stops(self, stop: Stop = (), stop_ids: Ids = ()) -> None:
        """Replace the stops. Text that was held only for a removed stop comes with the next piece.

        >>> stream = decoder.stream(stop="lo!")
        >>> stream.step(22557), stream.set_stops(stop="d"), stream.step(1526)
        ('Hel', None, 'lo worl')
        """
        old_matcher = self._matcher or create_stop_matcher([], None, self._include_stop)
        matcher = old_matcher.with_stops(convert_to_stops(stop), self._previous_text)
        new_stop_ids = convert_to_stop_ids(stop_ids)
        if self._status == _RUNNING:
            self._matcher = matcher
            self._stop_ids = new_stop_ids or None

    def pop_spans(self) -> list[TokenSpan]:
        """Return the span of each id released since the last call. Requires `track_spans=True`.

        >>> stream = decoder.stream([22557], track_spans=True)
        >>> stream.feed([1526, 198]), stream.pop_spans()
        (' world', [TokenSpan(id=1526, bytes=b' world', start=0, end=6)])
        """
        if self._span_tracker is None:
            raise ValueError("pop_spans() needs a stream that was opened with track_spans=True")
        return self._span_tracker.pop_spans(self.released)

    @property
    def stopped(self) -> bool:
        """Whether a stop string, a pattern or a stop id has ended the stream.

        >>> stream = decoder.stream(stop_ids=[2])
        >>> stream.step(2), stream.stopped
        ('', True)
        """
        return self._status & _STOPPED != 0

    @property
    def marker_found(self) -> bool:
        """Whether the marker of `stop_after` has passed. True if the stream waits for no marker.

        >>> stream = decoder.stream(stop_after="world")
        >>> [(stream.step(token_id), stream.marker_found) for token_id in (22557, 1526)]
        [('Hello', False), (' world', True)]
        """
        return self._matcher is None or self._matcher.has_marker_passed()

    @property
    def held(self) -> str:
        """The whole characters that are held back now.

        >>> stream = decoder.stream(stop="lo!")
        >>> stream.step(22557), stream.held
        ('Hel', 'lo')
        """
        if self._status != _RUNNING:
            return ""
        return ("" if self._matcher is None else self._matcher.held) + self._detokenizer.get_buffered_text()

    @property
    def released(self) -> int:
        """The number of leading ids with no held text. After a stop string, those with text before it.

        >>> stream = decoder.stream()
        >>> [(stream.step(token_id), stream.released) for token_id in (22557, 198, 172)]
        [('Hello', 1), ('', 1), ('é', 3)]
        """
        matcher = self._matcher
        has_match = matcher is not None and matcher.match is not None
        if self._status != _RUNNING and not has_match:
            return self.consumed
        released = self._pending_tokens.count_released(self.consumed, self._get_held_length(), has_match)
        special_position = NO_POSITION if matcher is None else matcher.get_held_special_position()
        return released if special_position == NO_POSITION else min(released, special_position)

    @property
    def report(self) -> Report:
        """The stream's own report so far. Positions count the ids after the prompt.

        >>> stream = decoder.stream([1])
        >>> stream.feed([22557, -1]), stream.report.invalid[0].position
        ('Hello', 1)
        """
        return Report() if self._reporter is None else self._reporter.get_report()

    def __copy__(self) -> Stream:
        return self.copy()

    def __deepcopy__(self, memo: Any) -> Stream:
        return self.copy()

    def __reduce__(self) -> tuple[Any, ...]:
        parts = (
            self._detokenizer,
            self._matcher,
            self._stop_ids,
            self._include_stop,
            self._min_tokens,
            self._span_tracker,
            self._policy,
            self._pending_tokens,
        )
        progress = (
            self._reporter,
            self._previous_text,
            self._status,
            self.consumed,
            self.stop_reason,
        )
        return Stream, parts, progress

    def __setstate__(self, progress: tuple[Any, ...]) -> None:
        (
            self._reporter,
            self._previous_text,
            self._status,
            self.consumed,
            self.stop_reason,
        ) = progress
        if self._status != _RUNNING:
            self._texts = NO_TEXTS

    def _create_clone(self, detokenizer: Detokenizer, reporter: StreamReporter | None) -> Stream:
        matcher = None if self._matcher is None else self._matcher.copy()
        span_tracker = None if self._span_tracker is None else self._span_tracker.copy()
        clone = Stream(
            detokenizer,
            matcher,
            self._stop_ids,
            self._include_stop,
            self._min_tokens,
            span_tracker,
            self._policy,
            self._pending_tokens.copy(),
        )
        clone._set_progress(self, reporter)
        return clone

    def _set_progress(self, source: Stream, reporter: StreamReporter | None) -> None:
        self._reporter = reporter
        self._texts = source._texts
        self._previous_text = source._previous_text
        self._status = source._status
        self.consumed = source.consumed
        self.stop_reason = source.stop_reason

    def _run_transaction(self, operation: Callable[[Stream, Any], str], argument: object) -> str:
        """Return `operation(self, argument)`. If it raises, restore the stream and report nothing."""
        if self._is_in_transaction:
            return operation(self, argument)
        reporter = self._get_reporter() if callable(self._policy.on_invalid) else self._reporter
        checkpoint = self._create_clone(
            self._detokenizer.copy(), None if reporter is None else reporter.create_checkpoint()
        )
        self._is_in_transaction = True
        try:
            text = operation(self, argument)
        except BaseException:
            self._detokenizer = checkpoint._detokenizer
            self._matcher = checkpoint._matcher
            self._span_tracker = checkpoint._span_tracker
            self._pending_tokens = checkpoint._pending_tokens
            self._set_progress(checkpoint, checkpoint._reporter)
            raise
        finally:
            self._is_in_transaction = False
        self._commit_report()
        return text

    def _process_complete_token(self, token_id: int, text: str, matcher: StopMatcher) -> str:
        """Process an id whose `text` comes from `_texts`, and in which a stop may begin or continue."""
        deadline = None
        if matcher.pattern_count:
            if matcher.can_fail_midway() and not self._is_in_transaction:
                return self._run_transaction(_step_all, [token_id])
            deadline = MatchDeadline()
        output = matcher.process_text(text, self.consumed >= self._min_tokens, deadline)
        if self._span_tracker is not None:
            self._span_tracker.add_complete_token(token_id, text, self._detokenizer)
        self._pending_tokens.append(self.consumed, 0, len(text), 0, len(matcher.held))
        self._previous_text = text
        self.consumed += 1
        if matcher.match is not None:
            self._end_decoding("")
        return output

    def _process_token(self, token_id: Any) -> str:
        """Process any id, which is an int or None."""
        if self._status != _RUNNING:
            if self._status & _FLUSHED:
                raise _make_flushed_error()
            return ""
        if self._stop_ids is not None and token_id in self._stop_ids and self.consumed >= self._min_tokens:
            return self._run_transaction(_process_stop_id, token_id)
        transition = self._detokenizer.get_transition(token_id)
        if transition is None:
            return self._process_invalid_id(token_id)
        return self._process_transition(token_id, token_id, transition)

    def _process_invalid_id(self, invalid_id: Id) -> str:
        vocabulary, position = self._detokenizer.pipeline.token_decoder.vocabulary, self.consumed
        self._get_reporter().raise_if_required(invalid_id, position, vocabulary)
        substitute = self._get_substitute(invalid_id)
        output = self._process_transition(
            invalid_id, substitute, self._detokenizer.get_substitute_transition(substitute)
        )
        self._get_reporter().add_invalid_id(invalid_id, position, substitute, vocabulary)
        self._commit_report()
        return output

    def _process_transition(self, token_id: Any, resolved_id: Any, transition: Transition) -> str:
        """`resolved_id` is `token_id` if that is valid, and otherwise its substitute."""
        matcher, output = self._matcher, transition.text
        if matcher is None:
            self._apply_transition(token_id, resolved_id, transition)
            return output
        is_special = transition.skipped_special_id >= 0
        if not self._is_in_transaction and (
            is_special or (matcher.pattern_count and matcher.can_fail_midway())
        ):
            return self._run_transaction(_process_transition, (token_id, resolved_id, transition))
        may_match = self.consumed >= self._min_tokens
        requires_scan = not matcher.can_skip(output)
        deadline = MatchDeadline() if matcher.pattern_count and (requires_scan or is_special) else None
        if requires_scan:
            output = matcher.process_text(output, may_match, deadline)
        self._apply_transition(token_id, resolved_id, transition)
        if matcher.match is not None:
            self._end_decoding("")
        elif is_special:
            output += self._process_special(transition.skipped_special_id, matcher, may_match, deadline)
        return output

    def _apply_transition(self, token_id: Any, resolved_id: Any, transition: Transition) -> None:
        detokenizer = self._detokenizer
        if self._span_tracker is not None:
            self._span_tracker.add_token(token_id, resolved_id, detokenizer, transition)
        self._enter_state(transition)
        self.consumed += 1
        is_validated = detokenizer.validator is not None and resolved_id is token_id
        if is_validated and not detokenizer.validate_token(token_id, transition.text):
            self._add_error_counts(0, 1)

    def _enter_state(self, transition: Transition) -> None:
        text, state = transition.text, transition.state
        self._detokenizer.apply(transition)
        self._texts = state.texts
        if text:
            self._previous_text = text
        buffered_length = state.buffered_length + 1 if state.has_incomplete_text else state.buffered_length
        held_length = 0 if self._matcher is None else len(self._matcher.held)
        self._pending_tokens.append(
            self.consumed, transition.start_offset, len(text), buffered_length, held_length
        )
        if transition.broken_count or transition.rewrite_count:
            self._add_error_counts(transition.broken_count, transition.rewrite_count)

    def _process_special(
        self, special_id: int, matcher: StopMatcher, may_match: bool, deadline: MatchDeadline | None
    ) -> str:
        """Show a skipped special to the stops that name it. A match also ends the detokenizer's text."""
        name, text = self._detokenizer.get_special_texts(special_id)
        if not matcher.names_special(name, deadline):
            return ""
        transition = self._detokenizer.get_final_transition(False)
        output = matcher.process_special(
            DeferredSpecialToken(transition.text, name, text, self.consumed - 1, may_match), deadline
        )
        if matcher.match is not None:
            self._apply_final_transition(transition)
        return output

    def _finish_text(self, drop_unfinished: bool, may_match: bool) -> str:
        """End the text with everything that is buffered or held, which may still complete a stop."""
        transition = self._detokenizer.get_final_transition(drop_unfinished)
        output = transition.text
        if self._matcher is not None:
            output = self._matcher.finish(output, may_match, MatchDeadline())
        self._apply_final_transition(transition)
        return output

    def _apply_final_transition(self, transition: Transition) -> None:
        if self._span_tracker is not None:
            self._span_tracker.finish(self._detokenizer, transition)
        self._enter_state(transition)
        self._end_decoding(transition.text)

    def _end_decoding(self, final_text: str) -> None:
        """Stop decoding. The caller sets the status, unless the matcher has a match."""
        self._texts = NO_TEXTS
        if not self._detokenizer.validate_end(final_text):
            self._add_error_counts(0, 1)
        match = None if self._matcher is None else self._matcher.match
        if match is not None:
            self._status = _STOPPED
            self.stop_reason = match.text
            if self._span_tracker is not None:
                self._span_tracker.truncate(self.released, self._get_held_length())

    def _get_held_length(self) -> int:
        return 0 if self._matcher is None else len(self._matcher.held)

    def _get_reporter(self) -> StreamReporter:
        if self._reporter is None:
            self._reporter = StreamReporter(self._policy)
        return self._reporter

    def _get_substitute(self, invalid_id: Id) -> Substitute:
        reporter = self._get_reporter()
        if not self._is_in_transaction:
            reporter.discard_substitutes(self.consumed)
        return reporter.get_substitute(
            invalid_id, self.consumed, self._detokenizer.pipeline.token_decoder.vocabulary
        )

    def _add_error_counts(self, broken_count: int, rewrite_count: int) -> None:
        self._get_reporter().add_error_counts(broken_count, rewrite_count)
        self._commit_report()

    def _commit_report(self) -> None:
        if self._reporter is not None and not self._is_in_transaction:
            self._reporter.commit(self.consumed)


def _make_flushed_error() -> ValueError:
    return ValueError("this stream was flushed, which ends it; open a new one")


# The operations of `_run_transaction`. They are functions, so that a call creates no bound method.


def _step_all(stream: Stream, ids: list[Any]) -> str:
    return "".join([stream.step(token_id) for token_id in ids])


def _process_transition(stream: Stream, arguments: tuple[Any, Any, Transition]) -> str:
    return stream._process_transition(arguments[0], arguments[1], arguments[2])


def _finish_at_flush(stream: Stream, drop_unfinished: object) -> str:
    return stream._finish_text(bool(drop_unfinished), stream.consumed > stream._min_tokens)


def _process_stop_id(stream: Stream, stop_id: Any) -> str:
    """An invalid stop id is not reported. The released text may complete a stop string first."""
    detokenizer = stream._detokenizer
    transition = detokenizer.get_transition(stop_id) if stream._include_stop else None
    if transition is None:
        empty_transition = Transition("", detokenizer.state)
        output = stream._process_transition(stop_id, "", empty_transition)
    else:
        output = stream._process_transition(stop_id, stop_id, transition)
    if stream._status == _RUNNING:
        output += stream._finish_text(False, True)
    if stream._status == _RUNNING:
        stream._status = _STOPPED
        stream.stop_reason = stop_id
    return output
