"""A token's location in decoded text."""

from __future__ import annotations

from typing import NamedTuple

from ..ids import Id


class TokenSpan(NamedTuple):
    """`text[start:end]` is every character that contains a byte of the token, so spans may overlap."""

    id: Id
    bytes: bytes
    start: int
    end: int
