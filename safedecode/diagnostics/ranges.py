"""Summarize a set of integers as inclusive ranges."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

_MAX_PRINTED_RANGES = 6


def convert_to_ranges(sorted_numbers: ArrayLike) -> list[tuple[int, int]]:
    """Return the first and the last number of each run of consecutive numbers."""
    values = np.asarray(sorted_numbers)
    if not len(values):
        return []
    gap_indices = np.flatnonzero(np.diff(values) != 1)
    first_values, last_values = values[np.r_[0, gap_indices + 1]], values[np.r_[gap_indices, -1]]
    return list(zip(first_values.tolist(), last_values.tolist(), strict=True))


def format_ranges(ranges: Sequence[tuple[int, int]], number_format: str = "{}") -> str:
    format_number = number_format.format
    parts = [
        format_number(first) if first == last else f"{format_number(first)}-{format_number(last)}"
        for first, last in ranges[:_MAX_PRINTED_RANGES]
    ]
    return ", ".join(parts) + (", ..." if len(ranges) > _MAX_PRINTED_RANGES else "")
