"""A vocabulary that consists only of each id's bytes: a caller's list, or a file of tiktoken ranks."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial

from ..decoding.continuation import index_ids_by_bytes
from ..decoding.pipeline import DecodePipeline
from ..ids import Ids, convert_to_id, convert_to_list, convert_to_row
from ..vocabulary import Vocabulary, convert_to_latin1, validate_size
from .base import Backend, Options


@dataclass(eq=False, frozen=True)
class TokenBytes:
    """The object that is wrapped instead of a tokenizer. `tokens[token_id]` is None for a hole."""

    tokens: tuple[bytes | None, ...] = field(repr=False)
    special_ids: frozenset[int] = frozenset()

    @classmethod
    def from_tokens(
        cls, tokens: Iterable[bytes | None] | Mapping[int, bytes], special_ids: Ids = ()
    ) -> TokenBytes:
        bytes_by_id: dict[int, bytes] = {}
        for key, data in tokens.items() if isinstance(tokens, Mapping) else enumerate(tokens):
            if isinstance(key, bytes | str):
                raise TypeError(
                    f"tokens must map each id to its bytes, got the key {key!r}; invert the mapping"
                )
            if not isinstance(data, bytes | bytearray | None):
                raise TypeError(
                    f"tokens[{key}] must be bytes, got {type(data).__name__}; encode() a str first"
                )
            if data is not None and (token_id := convert_to_id(key)) is not None:
                bytes_by_id[validate_size(token_id, "each id in tokens")] = bytes(data)
        valid_special_ids = set()
        for special_id in convert_to_list(convert_to_row(special_ids)):
            if special_id is None or special_id not in bytes_by_id:
                raise ValueError(f"special_ids contains {special_id}, which has no entry in tokens")
            valid_special_ids.add(special_id)
        size = max(bytes_by_id, default=-1) + 1
        return cls(tuple(map(bytes_by_id.get, range(size))), frozenset(valid_special_ids))

    def __len__(self) -> int:
        return len(self.tokens)


class TokenBytesBackend(Backend):
    wrapped_classes = (f"{__name__}.TokenBytes",)

    def get_option_names(self) -> tuple[str, ...]:
        return "skip_special_tokens", "errors"

    def read_vocabulary(self) -> Vocabulary:
        tokens, special_ids = self.tokenizer.tokens, sorted(self.tokenizer.special_ids)
        specials = {token_id: tokens[token_id].decode("utf-8", "replace") for token_id in special_ids}
        return Vocabulary([None if data is None else data.decode("latin-1") for data in tokens], specials)

    def create_pipeline(self, options: Options) -> DecodePipeline:
        skip_special = options.get("skip_special_tokens", True)
        return self.create_table_pipeline(skip_special, errors=options.get("errors", "replace"))

    def encode(self, text: str) -> list[int]:
        """Greedy longest match. The result ends before the first byte at which no token matches."""
        vocabulary, cache = self.vocabulary, self.cache
        ids_by_bytes = cache.get_or_create(
            (index_ids_by_bytes, vocabulary), partial(index_ids_by_bytes, vocabulary)
        )
        max_length = cache.get_or_create((_get_max_token_length,), partial(_get_max_token_length, vocabulary))
        data, start = convert_to_latin1(text), 0
        ids: list[int] = []
        while True:
            candidate_ends = range(min(start + max_length, len(data)), start, -1)
            end = next((end for end in candidate_ends if data[start:end] in ids_by_bytes), None)
            if end is None:
                return ids
            ids.append(ids_by_bytes[data[start:end]])
            start = end


def _get_max_token_length(vocabulary: Vocabulary) -> int:
    return max(len(data or "") for data in vocabulary.token_bytes)
