"""Apply the policy to a stream's invalid ids, and keep the stream's report.

Invariant: the decoder's totals receive an event only in `commit`, so a call that is rolled back adds nothing.
"""

from __future__ import annotations

import copy
from typing import Any, final

from ..ids import Id
from ..policy import Policy
from ..report import InvalidIdBatch, InvalidIdError, Report, Substitute
from ..vocabulary import Vocabulary


@final
class StreamReporter:
    """With `is_dry_run`, the decoder's totals receive nothing."""

    def __init__(self, policy: Policy, is_dry_run: bool = False) -> None:
        self._policy = policy
        self._is_dry_run = is_dry_run
        self._report = Report()
        self._uncommitted_batches: list[InvalidIdBatch] = []
        self._uncommitted_broken_count = 0
        self._uncommitted_rewrite_count = 0
        # `on_invalid` may be stateful or random, so it is called once per (position, token_id).
        self._cached_substitutes: dict[tuple[int, Id], Substitute] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return StreamReporter, (self._policy,), self.__getstate__()

    def copy(self) -> StreamReporter:
        clone = self.create_checkpoint()
        clone._cached_substitutes = self._cached_substitutes.copy()
        return clone

    def create_checkpoint(self) -> StreamReporter:
        """Return a copy that shares the cached substitutes, so that a retry gets the same ones."""
        clone = StreamReporter(self._policy, self._is_dry_run)
        clone._report = copy.copy(self._report)
        clone._uncommitted_batches = self._uncommitted_batches.copy()
        clone._uncommitted_broken_count = self._uncommitted_broken_count
        clone._uncommitted_rewrite_count = self._uncommitted_rewrite_count
        clone._cached_substitutes = self._cached_substitutes
        return clone

    def create_dry_run(self) -> StreamReporter:
        """Return an empty reporter that shares the cached substitutes."""
        clone = StreamReporter(self._policy, True)
        clone._cached_substitutes = self._cached_substitutes
        return clone

    def get_report(self) -> Report:
        return copy.copy(self._report)

    def get_substitute(self, invalid_id: Id, position: int, vocabulary: Vocabulary) -> Substitute:
        if not callable(self._policy.on_invalid):
            return self._policy.get_substitute(invalid_id, vocabulary)
        key = position, invalid_id
        if key not in self._cached_substitutes:
            self._cached_substitutes[key] = self._policy.get_substitute(invalid_id, vocabulary)
        return self._cached_substitutes[key]

    def discard_substitutes(self, consumed: int) -> None:
        """Discard the substitutes for the positions before `consumed`."""
        if self._cached_substitutes and not self._is_dry_run:
            for key in [key for key in self._cached_substitutes if key[0] < consumed]:
                del self._cached_substitutes[key]

    def raise_if_required(self, invalid_id: Id, position: int, vocabulary: Vocabulary) -> None:
        """Under `on_invalid="raise"`, count the id in the decoder's totals and raise."""
        if self._policy.raises_for_id(invalid_id):
            batch = _create_batch(invalid_id, position, None, vocabulary)
            if not self._is_dry_run:
                self._policy.add_to_totals(batch)
            raise InvalidIdError(Report.from_invalid_ids(batch))

    def add_invalid_id(
        self, invalid_id: Id, position: int, substitute: Substitute, vocabulary: Vocabulary
    ) -> None:
        batch = _create_batch(invalid_id, position, substitute, vocabulary)
        self._report.add_invalid(batch)
        self._uncommitted_batches.append(batch)

    def add_error_counts(self, broken_count: int, rewrite_count: int) -> None:
        self._report.broken_characters += broken_count
        self._report.rewrites += rewrite_count
        self._uncommitted_broken_count += broken_count
        self._uncommitted_rewrite_count += rewrite_count

    def commit(self, consumed: int) -> None:
        """Add the events since the last commit to the decoder's totals."""
        self.discard_substitutes(consumed)
        if not self._is_dry_run:
            for batch in self._uncommitted_batches:
                self._policy.add_to_totals(batch)
            self._policy.totals.add_error_counts(
                self._uncommitted_broken_count, self._uncommitted_rewrite_count
            )
        self._uncommitted_batches = []
        self._uncommitted_broken_count = 0
        self._uncommitted_rewrite_count = 0


def _create_batch(
    invalid_id: Id, position: int, substitute: Substitute, vocabulary: Vocabulary
) -> InvalidIdBatch:
    return InvalidIdBatch({invalid_id: 1}, [invalid_id], [position], [substitute], vocabulary)
