"""Find invalid ids, choose a substitute for each, and report them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from itertools import pairwise, repeat
from typing import Any, Final, Literal, TypeAlias, cast, final

import numpy as np

from .ids import NUMPY_THRESHOLD, Id, IdArray, Row, convert_to_id, convert_to_list
from .report import MAX_LISTED, InvalidIdBatch, InvalidIdError, Report, Substitute
from .report_accumulator import ReportAccumulator
from .vocabulary import Vocabulary

PolicyName: TypeAlias = Literal["skip", "replace", "unk", "clamp", "raise"]
OnInvalid: TypeAlias = PolicyName | Callable[[Any], Any]
POLICY_NAMES: Final[tuple[PolicyName, ...]] = ("skip", "replace", "unk", "clamp", "raise")

# A row after the policy: valid ids, and the texts that replace invalid ids.
ResolvedIds: TypeAlias = list[int | str] | IdArray


@final
class Policy:
    """One decoder's options and totals. `id_map` decides for its keys, and `on_invalid` for other ids.

    The constructor's parameters are `Any`, so that the compiled build raises the same errors.
    """

    def __init__(self, on_invalid: Any, replacement: Any, id_map: Any) -> None:
        if not callable(on_invalid) and on_invalid not in POLICY_NAMES:
            names = ", ".join(map(repr, POLICY_NAMES))
            raise ValueError(f"on_invalid must be {names} or a function, got {on_invalid!r}")
        if not isinstance(replacement, str):
            raise TypeError(f"replacement must be a str, got {type(replacement).__name__}")
        if id_map is not None and not isinstance(id_map, Mapping):
            raise TypeError(f"id_map must be a mapping, got {type(id_map).__name__}")
        self.on_invalid: OnInvalid = on_invalid
        self.replacement = _convert_to_plain_str(replacement)
        self.id_map = {
            convert_to_id(key): _convert_to_substitute(value) for key, value in (id_map or {}).items()
        }
        self.totals = ReportAccumulator()
        self._has_no_substitutes = on_invalid == "skip" and all(
            value is None for value in self.id_map.values()
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Policy, (self.on_invalid, self.replacement, self.id_map)

    def with_options(self, on_invalid: object, replacement: object, id_map: object) -> Policy:
        """Return a policy that shares `totals` with this one. An argument of None keeps the current value."""
        policy = Policy(
            self.on_invalid if on_invalid is None else on_invalid,
            self.replacement if replacement is None else replacement,
            self.id_map if id_map is None else id_map,
        )
        policy.totals = self.totals
        return policy

    def validate_id_map(self, vocabulary: Vocabulary) -> None:
        for key, value in self.id_map.items():
            if key in vocabulary:
                raise ValueError(f"id_map key {key} is a valid id; keys must be invalid ids")
            _validate_substitute(value, vocabulary, f"id_map[{key}]")

    def raises_for_id(self, invalid_id: Id) -> bool:
        return self.on_invalid == "raise" and invalid_id not in self.id_map

    def only_skips(self, vocabulary: Vocabulary) -> bool:
        """Return whether every invalid id is removed, with nothing in its place."""
        return self._has_no_substitutes and vocabulary.blank_id is None

    def get_substitute(self, invalid_id: Id, vocabulary: Vocabulary) -> Substitute:
        """Return a valid id, a text, or None to skip `invalid_id`."""
        if invalid_id in self.id_map:
            return _validate_substitute(self.id_map[invalid_id], vocabulary, "id_map")
        on_invalid = self.on_invalid
        if callable(on_invalid):
            return _validate_substitute(
                _convert_to_substitute(on_invalid(invalid_id)), vocabulary, "on_invalid"
            )
        if on_invalid == "clamp" and invalid_id is not None:
            return vocabulary.find_nearest_id(invalid_id)
        # Tokenizers such as GPT-2's use the EOS as the unknown token, and that would end the text.
        if on_invalid == "unk" and vocabulary.unk_id in vocabulary and vocabulary.unk_id != vocabulary.eos_id:
            return vocabulary.unk_id
        return self.replacement if on_invalid in ("replace", "unk") else None

    def add_to_totals(self, batch: InvalidIdBatch) -> None:
        self.totals.add_invalid(batch, self.id_map)

    def substitute_invalid_ids(
        self, row: Row, vocabulary: Vocabulary
    ) -> tuple[list[Substitute], InvalidIdBatch | None]:
        """Return `row` with each invalid id replaced by its substitute, and the invalid ids."""
        ids = convert_to_list(row)
        positions = vocabulary.find_invalid_positions(row)
        if not positions:
            return cast(list[Substitute], ids), None
        invalid_ids = [ids[position] for position in positions]
        counts = _count_ids(invalid_ids)
        if callable(self.on_invalid):  # the function may be stateful or random, so it sees every occurrence
            substitutes = [self.get_substitute(token_id, vocabulary) for token_id in invalid_ids]
        else:
            substitutes_by_id = {token_id: self.get_substitute(token_id, vocabulary) for token_id in counts}
            substitutes = [substitutes_by_id[token_id] for token_id in invalid_ids]
        batch = InvalidIdBatch(counts, invalid_ids, positions, substitutes, vocabulary)
        self._report_or_raise(batch)
        substituted_ids: list[Any] = ids.copy()
        for position, substitute in zip(positions, substitutes, strict=True):
            substituted_ids[position] = substitute
        return substituted_ids, batch

    def resolve_invalid_ids(
        self, row: Row, vocabulary: Vocabulary
    ) -> tuple[ResolvedIds, InvalidIdBatch | None]:
        """Return the items to decode, and the invalid ids. For CTC, a skipped id becomes the blank."""
        if vocabulary.contains_all(row):
            return cast(ResolvedIds, row), None
        if not isinstance(row, list) and self.only_skips(vocabulary):
            return self._skip_invalid_ids(row, vocabulary)
        substituted_ids, batch = self.substitute_invalid_ids(row, vocabulary)
        items: list[Any] = substituted_ids  # untyped, so that compiled code does not check each item
        blank_id = vocabulary.blank_id
        if blank_id is None:
            return [item for item in items if item is not None], batch
        return [blank_id if item is None else item for item in items], batch

    def resolve_matrix(self, rows: IdArray, vocabulary: Vocabulary) -> list[ResolvedIds]:
        """Resolve each row of a 2-D array, in one pass if the policy only skips."""
        if vocabulary.contains_all(rows):
            return list(rows)
        if not self.only_skips(vocabulary):
            return [self.resolve_invalid_ids(row, vocabulary)[0] for row in rows]
        valid_ids = self._skip_invalid_ids(rows.ravel(), vocabulary)[0]
        row_ends = np.count_nonzero(vocabulary.get_valid_mask(rows), axis=1).cumsum().tolist()
        return [valid_ids[start:end] for start, end in pairwise([0, *row_ends])]

    def _report_or_raise(self, batch: InvalidIdBatch) -> None:
        self.add_to_totals(batch)
        if self.on_invalid == "raise" and any(map(self.raises_for_id, batch.counts)):
            raise InvalidIdError(Report.from_invalid_ids(batch))

    def _skip_invalid_ids(self, ids: IdArray, vocabulary: Vocabulary) -> tuple[IdArray, InvalidIdBatch]:
        """No Python code runs per id, because half of a batch of labels may be -100."""
        valid_mask = vocabulary.get_valid_mask(ids)
        positions = (~valid_mask).nonzero()[0]
        invalid_ids = ids.take(positions)
        listed_ids: list[Any] = invalid_ids[:MAX_LISTED].tolist()
        if len(invalid_ids) <= NUMPY_THRESHOLD:
            counts = _count_ids(listed_ids)
        else:
            distinct_ids, occurrence_counts = np.unique(invalid_ids, return_counts=True)
            counts = dict(zip(distinct_ids.tolist(), occurrence_counts.tolist(), strict=True))
        batch = InvalidIdBatch(counts, listed_ids, positions[:MAX_LISTED].tolist(), repeat(None), vocabulary)
        self._report_or_raise(batch)
        return ids[valid_mask], batch


def has_text_substitute(resolved_ids: list[Any] | IdArray) -> bool:
    """Return whether `resolved_ids` has a non-empty text substitute."""
    if isinstance(resolved_ids, list):
        for item in resolved_ids:
            if isinstance(item, str) and item:
                return True
    return False


def remove_text_substitutes(resolved_ids: list[Any] | IdArray) -> list[int]:
    """Return only the ids, for a result that cannot represent a text substitute."""
    if not isinstance(resolved_ids, list):
        return cast(list[int], resolved_ids.tolist())
    ids: list[Any] = [item for item in resolved_ids if type(item) is int]
    return ids


def _count_ids(ids: list[Id]) -> dict[Id, int]:
    """Faster than `Counter` for the few invalid ids of a usual call."""
    counts: dict[Id, int] = {}
    for token_id in ids:
        counts[token_id] = counts.get(token_id, 0) + 1
    return counts


def _convert_to_plain_str(text: str) -> str:
    """Return the characters of a `str` subclass. `str(text)` would give an enum member's name."""
    return str.__str__(text)


def _convert_to_substitute(value: Any) -> Substitute:
    return _convert_to_plain_str(value) if isinstance(value, str) else convert_to_id(value)


def _validate_substitute(substitute: Substitute, vocabulary: Vocabulary, parameter_name: str) -> Substitute:
    if isinstance(substitute, int) and substitute not in vocabulary:
        raise ValueError(f"{parameter_name} gives {substitute}, which is itself an invalid id")
    return substitute
