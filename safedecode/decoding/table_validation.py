"""Validate an inferred table while it is in use, since no set of probes finds every multi-token rule.

Every `VALIDATION_INTERVAL` ids, a stream's recent ids are decoded both with the table and natively. At the
stream's end all its ids are, or the first and the last if there are over `MAX_HISTORY_LENGTH`. The first
mismatch ends that stream's validation.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from ..report import logger
from ..vocabulary import Vocabulary
from . import utf8
from .native_pipeline import NativePipeline
from .pipeline import DecodePipeline

VALIDATION_INTERVAL = 256
MAX_HISTORY_LENGTH = 8192

_OVERLAP_LENGTH = 32  # ids that consecutive checks share, for a rule that spans their boundary


@dataclass(eq=False)
class ValidationStatus:
    """Shared by all the wrappers of one tokenizer."""

    has_mismatch: bool = False


@dataclass(eq=False)
class TableValidator:
    """Validates one stream."""

    table: DecodePipeline
    native: NativePipeline
    status: ValidationStatus
    # The output so far of a stream that fell back to a window, which may apply the rule. None on the table.
    text: str | None = None
    _history: list[int] = field(default_factory=list)  # never mutated, so that copies can share the list
    _recent_ids: list[int] = field(default_factory=list)

    def copy(self) -> TableValidator:
        recent_ids = self._recent_ids.copy()
        return TableValidator(self.table, self.native, self.status, self.text, self._history, recent_ids)

    def add(self, token_id: int, text: str) -> bool:
        """Record an id and its output. Return whether the stream is now known to differ from `decode`."""
        self._recent_ids.append(token_id)
        if self.text is not None and len(self._history) < MAX_HISTORY_LENGTH:
            self.text += text
        if len(self._recent_ids) < VALIDATION_INTERVAL:
            return False
        ids, half_length = self._history + self._recent_ids, MAX_HISTORY_LENGTH // 2
        self._history = ids[:half_length] + ids[half_length:][-half_length:]
        self._recent_ids = []
        return self.text is None and self._detect_mismatch(ids[-VALIDATION_INTERVAL - _OVERLAP_LENGTH :])

    def finish(self, remaining_text: str) -> bool:
        """Return whether the stream, whose output ends with `remaining_text`, differs from `decode`."""
        ids = self._history + self._recent_ids
        if not self._detect_mismatch(ids):
            return False
        if self.text is None:
            return True
        return (self.text + remaining_text).strip() != (self.native.try_decode(ids) or "").strip()

    def _detect_mismatch(self, ids: list[int]) -> bool:
        """Ignores broken characters, since decoders differ in how much text they replace for one."""
        vocabulary = self.table.token_decoder.vocabulary
        if self._matches_native_decoder(ids):
            return False
        ids = vocabulary.filter_valid(ids)  # a token may have been added after the stream opened
        if self._matches_native_decoder([ids[index] for index in find_intact_positions(ids, vocabulary)]):
            return False
        if not self.status.has_mismatch:
            self.status.has_mismatch = True
            logger.warning(
                "safedecode: a stream's text differed from this tokenizer's own decode(), which has a rule "
                "that spans tokens. Later streams will call decode() at each step."
            )
        return True

    def _matches_native_decoder(self, ids: list[int]) -> bool:
        """False if the table lacks one of `ids`; true if the native decoder raises."""
        byte_table = self.table.byte_table
        assert byte_table is not None
        text, _ = byte_table.decode_if_valid(ids)
        if text is None:
            return False
        return not ids or self.native.try_decode(ids) in (None, self.table.apply_filters(text))


def find_intact_positions(ids: list[int], vocabulary: Vocabulary) -> list[int]:
    """Return the positions of the ids that form complete characters, with no special token inside one."""
    positions: list[int] = []
    start, incomplete_bytes = 0, b""
    for position, token_id in enumerate(ids):
        data = vocabulary.get_bytes(token_id)
        if incomplete_bytes and (not data or utf8.decode_incremental(incomplete_bytes + data)[1]):
            start, incomplete_bytes = position, b""
        _, broken_count, incomplete_bytes = utf8.decode_incremental(incomplete_bytes + data)
        if broken_count:
            start, incomplete_bytes = position + 1, b""
        elif not incomplete_bytes:
            positions += range(start, position + 1)
            start = position + 1
    return positions
