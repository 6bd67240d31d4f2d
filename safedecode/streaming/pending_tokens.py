"""The queue of ids whose text is not fully emitted, from which `Stream.released` is computed.

Each entry is (position, start, end): an id's position and its character span. An incomplete character counts
as one character. Offsets count only the text that passed through `append`, so a step that is emitted at once,
with nothing pending, need not touch the queue.

Invariant: `end` never decreases along the queue. An id that does not extend the text gets no entry, because
it is released together with the entry before it. So the queue is no longer than the held text.
"""

from __future__ import annotations

from typing import Any, final


@final
class _PendingToken:
    """Immutable."""

    def __init__(self, position: int, start: int, end: int) -> None:
        self.position = position
        self.start = start
        self.end = end

    def __reduce__(self) -> tuple[Any, ...]:
        return _PendingToken, (self.position, self.start, self.end)


@final
class PendingTokens:
    """The newest entry is stored in three fields, so a step usually allocates nothing."""

    def __init__(self) -> None:
        self._output_length = 0  # characters that the detokenizer has output
        self._position = 0
        self._start = 0
        self._end = 0
        self._older_entries: list[_PendingToken] | None = None

    def copy(self) -> PendingTokens:
        clone = PendingTokens()
        clone._output_length = self._output_length
        clone._position = self._position
        clone._start = self._start
        clone._end = self._end
        clone._older_entries = self._older_entries.copy() if self._older_entries else None
        return clone

    def __reduce__(self) -> tuple[Any, ...]:
        return PendingTokens, (), self.__getstate__()

    def append(
        self, position: int, start_offset: int, output_length: int, buffered_length: int, held_length: int
    ) -> None:
        """Record one step.

        The detokenizer output `output_length` characters and now buffers `buffered_length`. The id's text
        begins `start_offset` characters after the earlier output. The stop matcher now holds `held_length`.
        """
        start = self._output_length + start_offset
        self._output_length += output_length
        end = self._output_length + buffered_length
        emitted_length = self._output_length - held_length
        if end < self._end:  # a filter deleted buffered text
            self._clamp_spans(end)
        elif end > self._end:
            if self._end > emitted_length:
                self._archive_newest_entry(emitted_length)
            else:
                self._older_entries = None
            self._position = position
            self._start = start if start < end else end
            self._end = end

    def count_released(self, consumed: int, held_length: int, counts_partial: bool) -> int:
        """Return the first pending position. With `counts_partial`, a partly emitted id is not pending."""
        emitted_length = self._output_length - held_length
        if self._end <= emitted_length:
            return consumed
        position, start = self._position, self._start
        for entry in self._older_entries or []:
            if entry.end > emitted_length:
                position, start = entry.position, entry.start
                break
        return position + 1 if counts_partial and start < emitted_length else position

    def _archive_newest_entry(self, emitted_length: int) -> None:
        """Also drop the older entries that end within `emitted_length`."""
        entries = self._older_entries
        if entries is None:
            entries = self._older_entries = []
        while entries and entries[0].end <= emitted_length:
            entries.pop(0)
        entries.append(_PendingToken(self._position, self._start, self._end))

    def _clamp_spans(self, end: int) -> None:
        self._older_entries = [
            _PendingToken(entry.position, min(entry.start, end), min(entry.end, end))
            for entry in self._older_entries or []
        ]
        self._start = min(self._start, end)
        self._end = end
