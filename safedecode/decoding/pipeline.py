"""How resolved ids become text under one set of decode options: a token decoder, then text filters.

Each has a whole-text form and an incremental form. The incremental form is stateless: it takes an immutable
state and returns the next one. The state None means "in mid-text, with nothing buffered".
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, TypeAlias

from ..policy import ResolvedIds
from ..vocabulary import Vocabulary
from .byte_table import ByteTableDecoder

# New text, next state, count of broken characters, count of rewrites of emitted text.
DecodeResult: TypeAlias = tuple[str, Any, int, int]


class TokenDecoder(Protocol):
    """Converts ids to text: a `ByteTableDecoder` or a `SlidingWindowDecoder`."""

    @property
    def vocabulary(self) -> Vocabulary: ...

    @property
    def skipped_ids(self) -> frozenset[int]:
        """The special tokens that produce no text."""

    def decode(self, ids: ResolvedIds) -> tuple[str, int]:
        """Return the text and its count of broken characters."""

    def decode_continuation(self, ids: list[int]) -> str:
        """Return the text that `ids` append to earlier text."""

    def get_initial_state(self, prompt: Sequence[object]) -> object:
        """Return the state after `prompt`, whose elements are not validated yet."""

    def has_visible_text(self, prompt: Sequence[object]) -> bool: ...

    def decode_token(self, state: Any, item: int | str) -> DecodeResult:
        """`item` is a valid id or a text substitute."""

    def finish(self, state: Any, drop_unfinished: bool = False) -> tuple[str, int, int]:
        """Return the remaining text, its count of broken characters, and the count of rewrites."""

    def get_buffered_text(self, state: Any) -> str:
        """Return the complete characters that `state` has decoded but not output. Must take constant time."""

    def has_incomplete_text(self, state: Any) -> bool:
        """Return whether an incomplete character, or ids not decoded yet, follow the buffered text."""

    def with_visible_specials(self, special_ids: frozenset[int]) -> TokenDecoder:
        """Return a copy that shows `special_ids`, a subset of `skipped_ids`."""


class TextFilter(Protocol):
    """Deletes characters from a token decoder's text."""

    @property
    def at_start(self) -> bool:
        """Whether the filter applies only at the start of a text."""

    def apply(self, text: str) -> str: ...

    def get_initial_state(self, has_earlier_text: bool) -> Hashable: ...

    def process_text(self, state: Any, text: str) -> tuple[str, Hashable]:
        """Return the output and the next state."""

    def finish(self, state: Any) -> str:
        """Return the remaining output at the end of the text."""

    def get_buffered_text(self, state: Any) -> str:
        """Return the input that is neither output nor deleted yet."""


@dataclass(frozen=True, eq=False)
class DecodePipeline:
    token_decoder: TokenDecoder
    filters: tuple[TextFilter, ...] = ()
    byte_table: ByteTableDecoder | None = field(init=False)  # `token_decoder`, if that is a table

    def __post_init__(self) -> None:
        byte_table = self.token_decoder if isinstance(self.token_decoder, ByteTableDecoder) else None
        object.__setattr__(self, "byte_table", byte_table)

    def decode(self, ids: ResolvedIds) -> tuple[Any, int]:
        """Return the text and its count of broken characters. A native decoder may return another type."""
        if not self.filters:
            return self.token_decoder.decode(ids)
        text, broken_count = self.token_decoder.decode(ids)
        return self.apply_filters(text), broken_count

    def apply_filters(self, text: str) -> str:
        for text_filter in self.filters:
            text = text_filter.apply(text)
        return text

    def with_visible_specials(self, special_ids: Iterable[int]) -> DecodePipeline:
        """Return a pipeline that shows `special_ids` and skips the same other special tokens."""
        visible_ids = self.token_decoder.skipped_ids.intersection(special_ids)
        if not visible_ids:
            return self
        return replace(self, token_decoder=self.token_decoder.with_visible_specials(visible_ids))
