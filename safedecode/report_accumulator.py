"""Accumulate a decoder's totals, and warn about each new invalid id."""

from __future__ import annotations

from collections.abc import Callable, Container
from typing import Final, final

from .ids import Id
from .locks import ProcessLock
from .report import InvalidIdBatch, Report, describe_invalid_id, logger

MAX_LOGGED: Final = 20  # distinct ids that one decoder warns about

_MAX_QUEUED_COUNTS: Final = 256


def _log_warning(message: str) -> None:
    logger.warning("safedecode: %s", message)


@final
class ReportAccumulator:
    """One decoder's cumulative report and its warnings. Thread-safe."""

    def __init__(self) -> None:
        self._lock = ProcessLock()
        # Appending is atomic, and taking the lock would add a tenth to the time of a short `decode`.
        self._queued_broken_counts: list[int] = []
        self.restart(_log_warning)

    def restart(self, warning_handler: Callable[[str], object]) -> None:
        """Clear the report and the record of past warnings, and send later warnings to `warning_handler`."""
        self._warning_handler = warning_handler
        self._warned_ids: set[Id] = set()
        self.reset()

    def reset(self) -> None:
        with self._lock.get_lock():
            self._report = Report()  # only its invalid ids are used
            self._queued_broken_counts.clear()
            self._broken_count = 0
            self._rewrite_count = 0

    def add_invalid(self, batch: InvalidIdBatch, expected_ids: Container[Id]) -> None:
        """Count `batch`, and warn once for each id that is not in `expected_ids`."""
        warned_ids, vocabulary, warnings = self._warned_ids, batch.vocabulary, []
        with self._lock.get_lock():
            self._report.add_invalid(batch, with_positions=False)
            for token_id in batch.counts:
                if len(warned_ids) >= MAX_LOGGED:
                    break
                if token_id not in warned_ids and token_id not in expected_ids:
                    warned_ids.add(token_id)
                    suffix = "; further ids are only counted" if len(warned_ids) == MAX_LOGGED else ""
                    reason = vocabulary.get_invalid_reason(token_id)
                    warnings.append(describe_invalid_id(token_id, reason, vocabulary.last_id) + suffix)
        for warning in warnings:
            self._warning_handler(f"invalid token id {warning}")

    def add_error_counts(self, broken_count: int, rewrite_count: int = 0) -> None:
        if broken_count:
            self._queued_broken_counts.append(broken_count)
            if len(self._queued_broken_counts) >= _MAX_QUEUED_COUNTS:
                self._sum_queued_counts()
        if rewrite_count:
            with self._lock.get_lock():
                self._rewrite_count += rewrite_count

    def copy(self) -> Report:
        with self._lock.get_lock():
            self._sum_queued_counts()
            report = self._report.__copy__()
            report.broken_characters = self._broken_count
            report.rewrites = self._rewrite_count
        return report

    def _sum_queued_counts(self) -> None:
        with self._lock.get_lock():
            for _ in range(len(self._queued_broken_counts)):
                self._broken_count += self._queued_broken_counts.pop()
