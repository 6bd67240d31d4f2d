"""Per-id data of a tokenizer: validity, bytes, special tokens and the start-of-text rule.

A token's bytes are stored as a latin-1 `str`, one character per byte: `str.join` is twice as fast as
`bytes.join`, and an ASCII token equals its text.

Tokenizers treat the start of a text specially, mostly by removing a space. A *start rule* is a small
automaton over *phases*: it begins in `PHASE_START` and receives each token until it returns `PHASE_IN_TEXT`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Set
from dataclasses import dataclass, field, fields, replace
from typing import Any, Final, Literal, TypeAlias, final

import numpy as np
from numpy.typing import NDArray

from .ids import Id, IdArray, convert_to_id

PHASE_IN_TEXT: Final = 0
PHASE_START: Final = 1
MAX_SIZE: Final = 2**24  # ids in a vocabulary or a mask; the largest vocabulary in use has about a million

_UINT64: Final = np.dtype(np.uint64)
_REDUCE_TO_MAXIMUM: Final[Any] = np.maximum.reduce

Latin1: TypeAlias = str
Reason: TypeAlias = Literal["negative", "too_large", "unassigned", "missing"]
# (phase, token_id, token_bytes) -> (output_bytes, next_phase). `token_bytes` is None for a skipped special.
StartRule: TypeAlias = Callable[[int, int, Latin1 | None], tuple[Latin1, int]]


def convert_to_latin1(text: str) -> Latin1:
    """Return the UTF-8 encoding of `text`, with one character per byte."""
    return text if text.isascii() else text.encode("utf-8", "surrogatepass").decode("latin-1")


def validate_size(size: int, parameter_name: str) -> int:
    if not 0 <= size <= MAX_SIZE:
        raise ValueError(f"{parameter_name} must be between 0 and {MAX_SIZE:,}, got {size:,}")
    return size


@dataclass(frozen=True)
class StripStart:
    """The start rule that removes up to `count` leading copies of one ASCII character from the text."""

    character: str = " "
    count: int = 1

    def __call__(self, phase: int, token_id: int, data: Latin1 | None) -> tuple[Latin1, int]:
        data = data or ""
        remaining_count = self.count - (phase - PHASE_START)
        output = data[:remaining_count].lstrip(self.character) + data[remaining_count:]
        return output, PHASE_IN_TEXT if output or len(data) >= remaining_count else phase + len(data)


@dataclass(frozen=True)
class DummyPrefix:
    """The start rule that removes the first "▁"; with `repeats`, one per token until there is output."""

    verbatim_ids: Set[int | None]  # ids whose leading space does not stand for "▁"
    repeats: bool

    def __call__(self, phase: int, token_id: int, data: Latin1 | None) -> tuple[Latin1, int]:
        if not data:
            return "", PHASE_START
        if token_id not in self.verbatim_ids:
            data = data.removeprefix(" ")
        return data, PHASE_START if self.repeats and not data else PHASE_IN_TEXT


@final
@dataclass(eq=False, repr=False)
class Vocabulary:
    """Immutable. Exactly one of `token_bytes`, `pieces` and `candidate_table` is set.

    Both lists are indexed by id, and have None for a hole.
    """

    token_bytes: list[Latin1 | None] = field(default_factory=list)  # decoding joins exactly these bytes
    specials: Mapping[int, str] = field(default_factory=dict)  # the tokens that `skip_special_tokens` skips
    start_rule: StartRule | None = None
    pieces: list[str | None] = field(default_factory=list)  # in the library's notation, such as "▁the"
    candidate_table: Vocabulary | None = None  # the bytes that custom decoding code probably joins
    unk_id: int | None = None
    eos_id: int | None = None
    blank_id: int | None = None  # the CTC blank, which separates two equal letters
    # The correct text of each added token that the native decoder decodes wrongly.
    misdecoded_tokens: Mapping[int, str] = field(default_factory=dict)
    unlisted_id_count: int = 0  # valid ids after the last listed token, such as Whisper's timestamps

    def __post_init__(self) -> None:
        entries = self._get_entries()
        self.has_table = bool(self.token_bytes)
        self.size = len(entries) + self.unlisted_id_count
        self._unsigned_size = np.array(self.size, _UINT64)
        self._has_holes = None in entries
        # The extra last element is False: `get_valid_mask` clips out-of-range ids to its index.
        self._valid_array = np.arange(self.size + 1) < self.size
        if self._has_holes:
            self._valid_array[: len(entries)] = [entry is not None for entry in entries]
        self._valid_flags: bytes = self._valid_array.tobytes()
        self.valid_ids = np.flatnonzero(self._valid_array)
        if not len(self.valid_ids):
            raise ValueError("the tokenizer has no tokens; load a model into it first")
        self.last_id = int(self.valid_ids[-1])

    def __reduce__(self) -> tuple[Any, ...]:
        return Vocabulary, tuple(getattr(self, entry.name) for entry in fields(self))

    def __contains__(self, token_id: object) -> bool:
        return type(token_id) is int and 0 <= token_id < self.size and self._valid_flags[token_id] != 0

    def contains_all(self, row: list[Any] | IdArray) -> bool:
        """Return whether every element of `row` is a valid id. A list may contain any object."""
        if isinstance(row, list):
            return self._find_invalid_position(row, 0) == len(row)
        if self._has_holes or not row.size:
            return bool(self.get_valid_mask(row).all())
        # In the unsigned view a negative id is very large, so the maximum tests both bounds.
        # `argmax` is as fast, but on x86-64 it can slow the numpy calls after it by half.
        return int(_REDUCE_TO_MAXIMUM(row.view(_UINT64), None)) < self.size

    def find_invalid_positions(self, row: list[Any] | IdArray) -> list[int]:
        positions: list[int]
        if not isinstance(row, list):
            positions = (~self.get_valid_mask(row)).nonzero()[0].tolist()
            return positions
        positions = []
        position = self._find_invalid_position(row, 0)
        while position < len(row):
            positions.append(position)
            position = self._find_invalid_position(row, position + 1)
        return positions

    def contains_token(self, text: str) -> bool:
        """Return whether `text` is the piece or the decoded text of a token. The cost is O(size)."""
        return not {text, convert_to_latin1(text)}.isdisjoint(self._get_entries())

    def as_custom_decoding(self) -> Vocabulary:
        """Return the vocabulary for a tokenizer that has this table but decodes with custom code."""
        if not self.has_table:
            return self
        return replace(self, token_bytes=[], start_rule=None, candidate_table=self)

    def get_bytes(self, token_id: Id) -> bytes:
        """Return a token's bytes, or b"" for an invalid id. Requires `has_table`."""
        if token_id is None or not 0 <= token_id < len(self.token_bytes):
            return b""
        data = self.token_bytes[token_id]
        return b"" if data is None else data.encode("latin-1")

    def filter_valid(self, prompt: Iterable[object]) -> list[int]:
        """Return the valid ids of `prompt`. The policy does not apply to a prompt."""
        return [
            token_id for token_id in map(convert_to_id, prompt) if token_id is not None and token_id in self
        ]

    def get_valid_mask(self, ids: IdArray) -> NDArray[np.bool_]:
        """Return, for each element of `ids`, whether it is valid."""
        unsigned_ids, size = ids.view(_UINT64), self._unsigned_size
        if not self._has_holes:
            return unsigned_ids < size
        return self._valid_array.take(np.minimum(unsigned_ids, size).view(np.int64))

    def get_prefix_mask(self, size: int) -> NDArray[np.bool_]:
        """Return, for each id in `range(size)`, whether it is valid."""
        mask = np.zeros(size, dtype=np.bool_)
        mask[: self.size] = self._valid_array[: min(size, self.size)]
        return mask

    def get_invalid_reason(self, invalid_id: Id) -> Reason:
        if invalid_id is None:
            return "missing"
        if invalid_id < 0:
            return "negative"
        return "too_large" if invalid_id >= self.size else "unassigned"

    def find_nearest_id(self, token_id: int) -> int:
        """Return the valid id closest to `token_id`; on a tie, the lower one."""
        token_id = min(max(token_id, 0), self.last_id)
        index = int(self.valid_ids.searchsorted(token_id))
        lower_id, upper_id = int(self.valid_ids[max(index - 1, 0)]), int(self.valid_ids[index])
        return lower_id if token_id - lower_id <= upper_id - token_id else upper_id

    def _find_invalid_position(self, row: list[Any], start: int) -> int:
        """Return the first position from `start` without a valid id, or `len(row)`."""
        valid_flags, size = self._valid_flags, self.size
        index: int  # the compiled build unboxes the id once for this variable, and not for each use
        for position in range(start, len(row)):
            token_id = row[position]
            if type(token_id) is not int or not 0 <= (index := token_id) < size or not valid_flags[index]:
                return position
        return len(row)

    def _get_entries(self) -> list[str | None]:
        if self.candidate_table is not None:
            return self.candidate_table.token_bytes
        return self.token_bytes or self.pieces
