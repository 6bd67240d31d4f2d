"""tiktoken's `Encoding`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from ..decoding.pipeline import DecodePipeline
from ..ids import convert_to_batch, convert_to_row
from ..vocabulary import Latin1, Vocabulary, convert_to_latin1, validate_size
from . import handlers
from .base import Backend, Options

if TYPE_CHECKING:
    from ..engine import DecodeEngine


def convert_ranks_to_table(ranks: Mapping[bytes, int], size: int, id_offset: int = 0) -> list[Latin1 | None]:
    """Return `size` entries, with each token's bytes at index `rank + id_offset`."""
    token_bytes: list[Latin1 | None] = [None] * validate_size(size, "the vocabulary size")
    for data, rank in ranks.items():
        token_bytes[rank + id_offset] = data.decode("latin-1")
    return token_bytes


def _decode_batch(engine: DecodeEngine, rows: Any, options: Options) -> list[str]:
    options.pop("num_threads", None)
    return handlers.decode_batch(engine, rows, options)


def _decode_bytes_batch(engine: DecodeEngine, rows: Any, options: Options) -> list[bytes]:
    options.pop("num_threads", None)
    return [handlers.decode_bytes(engine, row, options) for row in convert_to_batch(rows)]


def _decode_with_offsets(engine: DecodeEngine, ids: Any, options: Options) -> tuple[str, list[int]]:
    row = convert_to_row(ids)
    substituted_ids = engine.substitute_invalid_ids(row)
    pipeline = engine.backend.get_pipeline(engine.backend.validate_options(options))
    text = engine.decode_resolved([item for item in substituted_ids if item is not None], pipeline)
    return text, [span.start for span in engine.get_token_spans(row, substituted_ids, options)]


_look_up_bytes = handlers.make_lookup_handler("decode_single_token_bytes", str.encode)


class TiktokenBackend(Backend):
    wrapped_classes = ("tiktoken.Encoding",)
    handlers = {  # noqa: RUF012
        "decode": handlers.decode,
        "decode_batch": _decode_batch,
        "decode_bytes": handlers.decode_bytes,
        "decode_bytes_batch": _decode_bytes_batch,
        "decode_with_offsets": _decode_with_offsets,
        "decode_single_token_bytes": _look_up_bytes,
        "decode_tokens_bytes": _look_up_bytes,
        "is_special_token": handlers.make_predicate_handler("is_special_token"),
    }

    def get_option_names(self) -> tuple[str, ...]:
        return "skip_special_tokens", "errors"

    def read_vocabulary(self) -> Vocabulary:
        encoding = self.tokenizer
        # tiktoken's guide to extending an encoding also reads `_mergeable_ranks` and `_special_tokens`.
        token_bytes = convert_ranks_to_table(encoding._mergeable_ranks, encoding.n_vocab)
        specials = {}
        for token_id in encoding._special_tokens.values():
            specials[token_id] = encoding.decode_single_token_bytes(token_id).decode()
            token_bytes[token_id] = convert_to_latin1(specials[token_id])
        return Vocabulary(token_bytes, specials, eos_id=encoding._special_tokens.get("<|endoftext|>"))

    def create_pipeline(self, options: Options) -> DecodePipeline:
        skip_special = options.get("skip_special_tokens", False)
        return self.create_table_pipeline(skip_special, errors=options.get("errors", "replace"))

    def encode(self, text: str) -> list[int]:
        ids: list[int] = self.tokenizer.encode_ordinary(text)
        return ids
