"""Decode ids with a table of each token's bytes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, Final, TypeAlias, final

from ..ids import convert_to_id
from ..policy import ResolvedIds
from ..vocabulary import PHASE_IN_TEXT, PHASE_START, Latin1, Vocabulary, convert_to_latin1
from . import utf8
from .array_join import ArrayJoiner

PROMPT_SCAN_LIMIT: Final = 8  # visible ids at the end of a prompt that nearly always determine the state

_MAX_CACHED_FIRST_TOKENS: Final = 10_000


# The start rule's phase, the bytes of an incomplete character, and whether that character began in the
# prompt. A named tuple would double the cost of a step that is not cached.
TableState: TypeAlias = tuple[int, bytes, bool]

_IDLE_STATE: Final[TableState] = (PHASE_IN_TEXT, b"", False)


@final
class ByteTableDecoder:
    """The `TokenDecoder` for a vocabulary with `token_bytes`, under one set of decode options."""

    def __init__(self, vocabulary: Vocabulary, skipped_ids: frozenset[int], errors: str = "replace") -> None:
        self.vocabulary = vocabulary
        self.skipped_ids = skipped_ids
        self.errors = errors
        self._token_bytes: list[Any] = vocabulary.token_bytes.copy()  # a hole is None, and is never decoded
        for token_id in skipped_ids:
            self._token_bytes[token_id] = ""
        self._has_start_rule = vocabulary.start_rule is not None
        self._first_token_bytes: dict[object, list[Latin1]] = {}
        self._array_joiner: ArrayJoiner | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return ByteTableDecoder, (self.vocabulary, self.skipped_ids, self.errors)

    def decode(self, ids: ResolvedIds) -> tuple[str, int]:
        return utf8.decode(self.join(ids), self.errors)

    def decode_if_valid(self, ids: list[Any]) -> tuple[str | None, int]:
        """Like `decode` for a list that is not validated yet. The text is None if an element is invalid."""
        table, size = self._token_bytes, len(self._token_bytes)
        index: int  # the compiled build unboxes the id once for this variable, and not for each use
        try:
            parts: list[Any] = [
                table[index if type(token_id) is int and 0 <= (index := token_id) < size else size]
                for token_id in ids
            ]
            joined = "".join(parts)
        except (IndexError, TypeError):  # the index `size`, or a hole's None
            return None, 0
        if self._has_start_rule and parts:
            first_parts = self._get_first_parts(ids)
            replaced_length = 0
            for position in range(len(first_parts)):
                replaced_length += len(parts[position])
            joined = "".join(first_parts) + joined[replaced_length:]
        return (joined, 0) if joined.isascii() else utf8.decode(joined.encode("latin-1"), self.errors)

    def join(self, ids: ResolvedIds) -> bytes:
        """Return the bytes of a whole text."""
        if isinstance(ids, list):
            return "".join(self._get_parts(ids)).encode("latin-1")
        if self._array_joiner is None:
            self._array_joiner = ArrayJoiner(self._token_bytes)
        if not self._has_start_rule or not len(ids):
            return self._array_joiner.join(ids)
        first_parts = self._get_first_parts(ids.data)
        return "".join(first_parts).encode("latin-1") + self._array_joiner.join(ids[len(first_parts) :])

    def decode_continuation(self, ids: list[int]) -> str:
        data = "".join([self._token_bytes[token_id] for token_id in ids]).encode("latin-1")
        return data.decode("utf-8", "surrogateescape")

    def get_complete_texts(self) -> list[str | None]:
        """Return each id's text in mid-text, or None unless the id is one or more complete characters.

        Special tokens are None, because skipping them is an option and a stop may name them.
        """
        texts = [
            None if not data else data if data.isascii() else _decode_if_complete(data)
            for data in self._token_bytes
        ]
        for token_id in self.vocabulary.specials:
            texts[token_id] = None
        return texts

    def get_initial_state(self, prompt: Sequence[object]) -> TableState | None:
        """Read `prompt` from its end, until three bytes are known and the start rule has finished."""
        if len(prompt) and self._always_ends_idle(prompt[-1]):
            return None
        last_ids: list[int] = []
        for token_id in islice(self._iter_visible_ids_reversed(prompt), PROMPT_SCAN_LIMIT):
            last_ids.insert(0, token_id)
            first_parts, phase = self._apply_start_rule(last_ids, PHASE_START)
            suffix = "".join([self._token_bytes[suffix_id] for suffix_id in last_ids[len(first_parts) :]])
            is_suffix_known = (
                len(suffix) >= utf8.MAX_INCOMPLETE_BYTES or "".join([*first_parts, suffix]).isascii()
            )
            if phase == PHASE_IN_TEXT and is_suffix_known:
                break
        else:  # the prompt has so little text that the start rule may reach its end
            last_ids = self.vocabulary.filter_valid(prompt)
            suffix, phase = (
                "".join(self._get_parts(last_ids)),
                self._apply_start_rule(last_ids, PHASE_START)[1],
            )
        data = suffix[-utf8.MAX_INCOMPLETE_BYTES :].encode("latin-1")
        incomplete_bytes = b"" if data.isascii() else utf8.decode_incremental(data)[2]
        return _create_state(phase, incomplete_bytes, bool(incomplete_bytes))

    def has_visible_text(self, prompt: Sequence[object]) -> bool:
        return next(self._iter_visible_ids_reversed(prompt), None) is not None

    def decode_token(
        self, state: TableState | None, item: int | str
    ) -> tuple[str, TableState | None, int, int]:
        phase, incomplete_bytes, began_in_prompt = state or _IDLE_STATE
        added_bytes, phase = self._get_part(item, phase)
        if not incomplete_bytes and added_bytes.isascii():
            return added_bytes, _create_state(phase, b"", False), 0, 0
        data = incomplete_bytes + added_bytes.encode("latin-1")
        if began_in_prompt and utf8.decode_incremental(data)[0]:
            data, began_in_prompt = utf8.drop_broken_start(data), False
        text, broken_count, incomplete_bytes = utf8.decode_incremental(data, self.errors)
        return text, _create_state(phase, incomplete_bytes, began_in_prompt), broken_count, 0

    def finish(self, state: TableState | None, drop_unfinished: bool = False) -> tuple[str, int, int]:
        _, incomplete_bytes, began_in_prompt = state or _IDLE_STATE
        if began_in_prompt or not incomplete_bytes:
            return "", 0, 0
        return *utf8.decode(incomplete_bytes, "ignore" if drop_unfinished else self.errors), 0

    def get_buffered_text(self, state: TableState | None) -> str:
        return ""

    def has_incomplete_text(self, state: TableState | None) -> bool:
        _, incomplete_bytes, _ = state or _IDLE_STATE
        return bool(incomplete_bytes)

    def with_visible_specials(self, special_ids: frozenset[int]) -> ByteTableDecoder:
        return ByteTableDecoder(self.vocabulary, self.skipped_ids - special_ids, self.errors)

    def get_step_bytes(self, state: Any, item: int | str) -> bytes:
        """Return the bytes that `decode_token(state, item)` adds."""
        phase, _, _ = state or _IDLE_STATE
        return self._get_part(item, phase)[0].encode("latin-1")

    def measure_incomplete_character(self, state: Any, added_bytes: bytes) -> tuple[int | None, bool]:
        """Return the incomplete character's text length after `added_bytes`, and whether those continue it.

        The length is None while the character is still incomplete. A broken character's depends on `errors`.
        """
        _, incomplete_bytes, began_in_prompt = state
        data = incomplete_bytes + added_bytes
        is_continued = not utf8.decode_incremental(data[: len(incomplete_bytes) + 1])[1]
        if utf8.decode_incremental(data)[2] == data:
            return None, is_continued
        broken_length = len(data) - len(utf8.drop_broken_start(data))
        if not broken_length:
            return 1, is_continued
        return 0 if began_in_prompt else len(utf8.decode(data[:broken_length], self.errors)[0]), is_continued

    def _get_part(self, item: int | str, phase: int) -> tuple[Latin1, int]:
        """Return the bytes that `item` adds in `phase`, and the next phase."""
        if phase == PHASE_IN_TEXT and isinstance(item, int):
            return self._token_bytes[item], phase
        first_parts, phase = self._apply_start_rule([item], phase)
        return first_parts[0], phase

    def _get_parts(self, items: list[Any]) -> list[Any]:
        """Return the bytes that each valid id or text adds to a whole text."""
        table = self._token_bytes
        parts: list[Any] = [
            convert_to_latin1(item) if isinstance(item, str) else table[item] for item in items
        ]
        if self._has_start_rule and items:
            first_parts = self._get_first_parts(items)
            parts[: len(first_parts)] = first_parts
        return parts

    def _get_first_parts(self, items: Any) -> list[Latin1]:
        """Return the parts from `_apply_start_rule`, cached for an id that finishes the rule by itself."""
        first_item = items[0]
        first_parts = self._first_token_bytes.get(first_item)
        if first_parts is None:
            first_parts, phase = self._apply_start_rule(items, PHASE_START)
            is_cacheable = len(first_parts) == 1 and phase == PHASE_IN_TEXT and type(first_item) is int
            if is_cacheable and len(self._first_token_bytes) < _MAX_CACHED_FIRST_TOKENS:
                self._first_token_bytes[first_item] = first_parts
        return first_parts

    def _apply_start_rule(self, items: Iterable[int | str], phase: int) -> tuple[list[Latin1], int]:
        """Return the bytes of the first items, up to the one that finishes the rule, and the phase then."""
        start_rule = self.vocabulary.start_rule
        parts: list[Latin1] = []
        for item in items:
            if isinstance(item, str):
                data, phase = convert_to_latin1(item), PHASE_IN_TEXT if item else phase
            elif start_rule is not None:
                data, phase = start_rule(
                    phase, item, None if item in self.skipped_ids else self._token_bytes[item]
                )
            else:
                break
            parts.append(data)
            if phase == PHASE_IN_TEXT:
                break
        return parts, PHASE_IN_TEXT if start_rule is None else phase

    def _always_ends_idle(self, token_id: object) -> bool:
        """Return whether the state after `token_id` is idle, whatever ids precede it."""
        if not isinstance(token_id, int) or token_id not in self.vocabulary:
            return False
        data: Latin1 = self._token_bytes[token_id]
        if not data or not (data.isascii() or _decode_if_complete(data)):
            return False
        return not self._has_start_rule or self._apply_start_rule([token_id], PHASE_START)[1] == PHASE_IN_TEXT

    def _iter_visible_ids_reversed(self, prompt: Sequence[object]) -> Iterator[int]:
        for position in range(len(prompt) - 1, -1, -1):
            token_id = convert_to_id(prompt[position], position)
            if token_id is not None and token_id in self.vocabulary and self._token_bytes[token_id]:
                yield token_id


def _create_state(phase: int, incomplete_bytes: bytes, began_in_prompt: bool) -> TableState | None:
    if phase == PHASE_IN_TEXT and not incomplete_bytes:
        return None
    return phase, incomplete_bytes, began_in_prompt


def _decode_if_complete(data: Latin1) -> str | None:
    text = data.encode("latin-1").decode("utf-8", "replace")
    return None if utf8.REPLACEMENT in text else text
