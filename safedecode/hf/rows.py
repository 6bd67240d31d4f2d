"""One row of the batch that `generate` streams, and the detection of the row's padding.

`generate` does not signal the end of a row: it continues to send the row, filled with padding. If the end
conditions are unknown, a run of one id that may be padding is buffered, and is decoded if another id follows.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from ..ids import Id, Rows, convert_to_list
from ..streaming.stream import Stream
from ..vocabulary import Vocabulary


@dataclass(frozen=True)
class EndConditions:
    """The known conditions under which a call of `generate` ends a row."""

    eos_ids: frozenset[Id] = frozenset()
    # Whether an ended row is padded; None if unknown. Without any EOS id, the row continues with real tokens.
    is_padded: bool | None = None
    is_exhaustive: bool = False  # whether the streamer observes every condition
    # From the model's configuration, for a call that may override the configuration.
    probable_eos_ids: frozenset[Id] = frozenset()
    probable_pad_id: Id = None


_AFTER_EOS = EndConditions(is_padded=True)


@dataclass(eq=False)
class BatchRow:
    index: int  # counted across all batches of a call
    stream: Stream
    end_conditions: EndConditions
    vocabulary: Vocabulary
    pad_id: int | None  # the tokenizer's pad id
    received_count: int = 0  # generated ids so far
    final_length: int | None = None  # in generated ids; set when a criterion or an EOS id ends the row
    is_closed: bool = False
    _last_decoded_id: Id = None
    _possible_padding: list[int] = field(default_factory=list)

    @property
    def has_ended(self) -> bool:
        is_at_final_length = self.final_length is not None and self.received_count >= self.final_length
        return self.stream.stopped or (is_at_final_length and self.end_conditions.is_padded is True)

    def decode_ids(self, ids: list[int], may_contain_padding: bool) -> str:
        text = ""
        for token_id in ids:
            if self.has_ended:
                break
            if self._possible_padding and token_id != self._possible_padding[0]:
                text += self._decode_possible_padding()
            is_eos = token_id in self.end_conditions.eos_ids
            if may_contain_padding and not is_eos and self._may_be_padding(token_id):
                self._possible_padding.append(token_id)
            else:
                text += self.stream.step(token_id)
                self._last_decoded_id = token_id
            self.received_count += 1
            if is_eos:
                self.final_length = self.received_count
                self.end_conditions = _AFTER_EOS
        return text

    def would_stop(self, ids: list[int]) -> bool:
        """Test only the stream's stops. `generate` applies its own end conditions."""
        return self.stream.stopped or (not self.is_closed and self.stream.would_stop(ids))

    def close(self, drop_unfinished: bool) -> str:
        """Return the row's remaining text."""
        self.is_closed = True
        eos_id = self.vocabulary.eos_id
        # A single EOS after a different special token is generated text, not padding.
        is_final_eos = (
            self._possible_padding == [eos_id]
            and self._last_decoded_id != eos_id
            and self.final_length is None
        )
        text = self._decode_possible_padding() if self.has_ended or is_final_eos else ""
        return text + self.stream.flush(drop_unfinished=drop_unfinished)

    def _may_be_padding(self, token_id: int) -> bool:
        """Padding begins where a criterion ended the row, or after a special token, which may be an EOS."""
        if self._possible_padding:
            return True
        conditions, specials = self.end_conditions, self.vocabulary.specials
        if conditions.is_exhaustive or conditions.is_padded is False:
            return False
        last_id = self._last_decoded_id
        may_follow_eos = last_id in specials or last_id in conditions.probable_eos_ids
        if may_follow_eos and (token_id in specials or token_id == conditions.probable_pad_id):
            return True
        is_dedicated_pad_id = token_id == self.pad_id and token_id != self.vocabulary.eos_id
        return is_dedicated_pad_id or self.received_count == self.final_length

    def _decode_possible_padding(self) -> str:
        ids, self._possible_padding = self._possible_padding, []
        if ids:
            self._last_decoded_id = ids[-1]
        return self.stream.feed(ids)


def remove_left_padding(prompts: Rows, pad_id: int | None) -> list[list[Id]]:
    """If every prompt begins with `pad_id`, one copy remains: it is the start token, as in T5."""
    rows = [convert_to_list(prompt) for prompt in prompts]
    pad_counts = [_count_leading_ids(row, pad_id) for row in rows]
    start_token_count = 1 if all(pad_counts) else 0
    return [row[pad_count - start_token_count :] for row, pad_count in zip(rows, pad_counts, strict=True)]


def _count_leading_ids(row: list[Id], leading_id: Id) -> int:
    return next((index for index, token_id in enumerate(row) if token_id != leading_id), len(row))
