"""Reports of invalid ids and broken characters: per call, per stream and per decoder."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice, repeat
from typing import Any, NamedTuple, TypeAlias

from .ids import Id
from .vocabulary import Reason, Vocabulary

Substitute: TypeAlias = int | str | None
InvalidIdFields: TypeAlias = tuple[Id, int | None, Reason, Substitute]

MAX_LISTED = 1000  # entries in `invalid`, and distinct ids in `counts`
_MAX_PRINTED_IDS = 5  # distinct ids in `str(report)`

logger = logging.getLogger("safedecode")


@dataclass(slots=True)
class InvalidIdBatch:
    """The invalid ids of one call. `counts` is complete; the other sequences may end at `MAX_LISTED`."""

    counts: Mapping[Id, int]
    ids: Sequence[Id]
    positions: list[int]
    substitutes: Iterable[Substitute]
    vocabulary: Vocabulary


class InvalidId(NamedTuple):
    """An id that the tokenizer lacks, with its position and its substitute."""

    id: Id
    position: int | None
    reason: Reason
    substitute: Substitute


class Report:
    """The invalid ids and broken characters found in decoding. False if there were none.

    >>> report = decoder.decode_with_report([22557, 32005, 1526]).report
    >>> print(report)
    1 invalid id: 32005 (too large; valid ids end at 31999)
    >>> report.invalid
    [InvalidId(id=32005, position=1, reason='too_large', substitute=None)]
    """

    __slots__ = (
        "_entries",
        "_last_id",
        "_reasons",
        "broken_characters",
        "counts",
        "invalid_count",
        "rewrites",
    )

    def __init__(self) -> None:
        self.invalid_count = 0
        self.broken_characters = 0
        self.rewrites = 0  # how often a native decoder changed text that a stream had emitted
        self.counts: dict[Id, int] = {}
        self._reasons: dict[Id, Reason] = {}
        # Plain tuples: most reports are never read, and a named tuple costs five times as much.
        self._entries: list[InvalidIdFields] = []
        self._last_id = -1

    @classmethod
    def from_invalid_ids(cls, batch: InvalidIdBatch | None) -> Report:
        report = cls()
        if batch is not None:
            report.add_invalid(batch)
        return report

    def add_invalid(self, batch: InvalidIdBatch, *, with_positions: bool = True) -> None:
        get_reason = batch.vocabulary.get_invalid_reason
        self._add_counts(batch.counts, get_reason, sum(batch.counts.values()), batch.vocabulary.last_id)
        if remaining_capacity := MAX_LISTED - len(self._entries):
            positions = batch.positions if with_positions else repeat(None)
            entries = zip(batch.ids, positions, map(get_reason, batch.ids), batch.substitutes, strict=False)
            self._entries += islice(entries, remaining_capacity)

    @property
    def invalid(self) -> list[InvalidId]:
        """The first 1,000 invalid ids, in order."""
        return list(map(InvalidId._make, self._entries))

    def to_dict(self) -> dict[str, Any]:
        """Return the report as plain data, ready for `json.dumps`.

        >>> decoder.decode_with_report([-100, -100]).report.to_dict()["counts"]
        {-100: 2}
        """
        return {
            "invalid_count": self.invalid_count,
            "broken_characters": self.broken_characters,
            "rewrites": self.rewrites,
            "counts": dict(self.counts),
            "invalid": [entry._asdict() for entry in self.invalid],
        }

    def __add__(self, other: object) -> Report:
        if not isinstance(other, Report):
            return NotImplemented
        combined = self.__copy__()
        if other.invalid_count:
            combined._add_counts(
                other.counts, other._reasons.__getitem__, other.invalid_count, other._last_id
            )
        combined._entries = (combined._entries + other._entries)[:MAX_LISTED]
        combined.broken_characters += other.broken_characters
        combined.rewrites += other.rewrites
        return combined

    def __copy__(self) -> Report:
        clone = Report()
        clone.invalid_count, clone.broken_characters = self.invalid_count, self.broken_characters
        clone.rewrites = self.rewrites
        clone.counts, clone._reasons = self.counts.copy(), self._reasons.copy()
        clone._entries, clone._last_id = self._entries.copy(), self._last_id
        return clone

    def __bool__(self) -> bool:
        return bool(self.invalid_count or self.broken_characters or self.rewrites)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Report) and self.to_dict() == other.to_dict()

    def __str__(self) -> str:
        parts = []
        if self.invalid_count:
            descriptions = [
                describe_invalid_id(token_id, self._reasons[token_id], self._last_id, occurrence_count)
                for token_id, occurrence_count in islice(self.counts.items(), _MAX_PRINTED_IDS)
            ]
            ellipsis = ", ..." if len(self.counts) > _MAX_PRINTED_IDS else ""
            parts.append(
                f"{format_count(self.invalid_count, 'invalid id')}: {', '.join(descriptions)}{ellipsis}"
            )
        if self.broken_characters:
            parts.append(format_count(self.broken_characters, "broken character"))
        if self.rewrites:
            parts.append(f"{format_count(self.rewrites, 'rewrite')} of emitted text")
        return "; ".join(parts) or "no invalid ids, no broken characters"

    def __repr__(self) -> str:
        return f"<Report: {self}>"

    def _add_counts(
        self, new_counts: Mapping[Id, int], get_reason: Callable[[Id], Reason], total: int, last_id: int
    ) -> None:
        self.invalid_count += total
        self._last_id = last_id
        counts = self.counts
        for token_id, occurrence_count in new_counts.items():
            if token_id in counts:
                counts[token_id] += occurrence_count
            elif len(counts) < MAX_LISTED:
                counts[token_id] = occurrence_count
                self._reasons[token_id] = get_reason(token_id)


class Decoded(NamedTuple):
    text: str
    report: Report


class InvalidIdError(IndexError):
    """An invalid id under `on_invalid="raise"`; `report` lists the invalid ids of that call."""

    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report = report


def format_count(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def describe_invalid_id(token_id: Id, reason: Reason, last_id: int, occurrence_count: int = 1) -> str:
    # Python refuses to print an int of over 4,300 digits.
    is_too_long = token_id is not None and token_id.bit_length() > 256
    name = "<a huge number>" if is_too_long else str(token_id)
    cause = f"too large; valid ids end at {last_id}" if reason == "too_large" else reason
    return f"{name} ({cause})" if occurrence_count == 1 else f"{name} x{occurrence_count} ({cause})"
