"""The `Tokenizer` of tokenizers 0.x, which also backs the fast tokenizers of transformers."""

from __future__ import annotations

import json
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from ..decoding.pipeline import DecodePipeline, TextFilter
from ..vocabulary import Vocabulary
from . import chain_decoding, chains, handlers
from .base import Backend, NativeDecode, Options

if TYPE_CHECKING:
    from ..engine import DecodeEngine

_FINGERPRINT_TOKEN_COUNT = 32
MUTATORS = (
    "add_tokens",
    "add_special_tokens",
    "train",
    "train_from_iterator",
    "model",
    "decoder",
    "normalizer",
)


def read_tokenizer(tokenizer: Any, unk_id: int | None, eos_id: int | None) -> Vocabulary:
    """`tokenizer` may be another library's replacement, such as fastokens'. The result then has no table."""
    added_tokens, model = tokenizer.get_added_tokens_decoder(), tokenizer.model
    steps = chains.read_steps(tokenizer.decoder)
    pieces = chain_decoding.read_pieces(tokenizer, tokenizer if steps is None else model, added_tokens)
    misdecoded_tokens = {}
    if any(step["type"] == "ByteLevel" for step in steps or ()):
        for token_id in added_tokens:
            piece = tokenizer.id_to_token(token_id)
            if chain_decoding.is_misdecoded_by_byte_level(piece) and model.token_to_id(piece) is None:
                misdecoded_tokens[token_id] = piece
    return chain_decoding.create_vocabulary(
        pieces,
        steps,
        specials=chain_decoding.find_specials(tokenizer, pieces, added_tokens, steps),
        misdecoded_tokens=misdecoded_tokens,
        unk_id=unk_id,
        eos_id=eos_id,
    )


def get_fingerprint(tokenizer: Any) -> Hashable:
    size = tokenizer.get_vocab_size(with_added_tokens=False)
    sampled_ids = range(size - 1, -1, -(size // _FINGERPRINT_TOKEN_COUNT or 1))
    return size, repr(chains.read_steps(tokenizer.decoder)), *map(tokenizer.id_to_token, sampled_ids)


def create_chain_pipeline(
    backend: Backend, tokenizer: Any, skip_special: bool, filters: tuple[TextFilter, ...] = ()
) -> DecodePipeline:
    """Return the pipeline for a decoder chain that no table expresses."""
    steps = chains.read_steps(tokenizer.decoder)
    decode: NativeDecode = partial(_decode_ids, tokenizer, skip_special)
    if steps is None:
        pipeline = backend.create_native_pipeline(decode, skip_special)
        filtering_pipeline = DecodePipeline(pipeline.token_decoder, filters)
        return replace(
            pipeline, filters=filters, decode_sequence=partial(_decode_and_filter, decode, filtering_pipeline)
        )
    if chains.get_trailing_strip_characters(steps):
        skipped_tokens = backend.vocabulary.specials if skip_special else {}
        decode = partial(_decode_pieces, _create_panic_free_decoder(steps), tokenizer, skipped_tokens)
    return DecodePipeline(chain_decoding.create_chain_window(backend, steps, decode, skip_special), filters)


def encode_text(tokenizer: Any, text: str) -> list[int]:
    """Return the ids of `text`, without special tokens or padding."""
    (encoding,) = tokenizer.encode_batch_fast([text], add_special_tokens=False)
    return [token_id for token_id, mask in zip(encoding.ids, encoding.attention_mask, strict=True) if mask]


def _create_panic_free_decoder(steps: list[chains.DecoderConfig]) -> Any:
    from tokenizers import decoders

    decoder = decoders.Sequence([])
    decoder.__setstate__(json.dumps(chains.create_panic_free_config(steps)).encode())
    return decoder


def _decode_and_filter(decode: NativeDecode, pipeline: DecodePipeline, ids: list[int]) -> str:
    return pipeline.apply_filters(decode(ids))


def _decode_ids(tokenizer: Any, skip_special: bool, ids: list[int]) -> str:
    text: str = tokenizer.decode(ids, skip_special)
    return text


def _decode_pieces(decoder: Any, tokenizer: Any, skipped_tokens: Mapping[int, str], ids: list[int]) -> str:
    pieces = [tokenizer.id_to_token(token_id) for token_id in ids if token_id not in skipped_tokens]
    text: str = decoder.decode(pieces)
    return text


async def _async_decode_batch(engine: DecodeEngine, rows: Any, options: Options) -> list[str]:
    return handlers.decode_batch(engine, rows, options)


class TokenizersBackend(Backend):
    wrapped_classes = ("tokenizers.Tokenizer", "tokenizers.implementations.BaseTokenizer")
    handlers = {  # noqa: RUF012
        "decode": handlers.decode,
        "decode_batch": handlers.decode_batch,
        "async_decode_batch": _async_decode_batch,
        "id_to_token": handlers.make_lookup_handler("id_to_token"),
    }
    mutators = MUTATORS

    def __init__(self, tokenizer: Any) -> None:
        # A `BaseTokenizer`, such as `ByteLevelBPETokenizer`, contains a `Tokenizer`.
        self._inner_tokenizer = getattr(tokenizer, "_tokenizer", tokenizer)
        super().__init__(tokenizer)

    @classmethod
    def supports_class(cls, wrapped_class: type) -> bool:
        return hasattr(wrapped_class, "decode")  # the `Tokenizer` of 1.x has the same name and no `decode`

    def read_vocabulary(self) -> Vocabulary:
        tokenizer = self._inner_tokenizer
        # A Unigram model does not expose its unknown token, and a `Tokenizer` defines no EOS.
        unk_id = tokenizer.token_to_id(getattr(tokenizer.model, "unk_token", None) or "<unk>")
        return read_tokenizer(tokenizer, unk_id, tokenizer.token_to_id("<|endoftext|>"))

    def get_fingerprint(self) -> Hashable:
        return get_fingerprint(self._inner_tokenizer)

    def get_components(self) -> Iterable[tuple[object, Iterable[str]]]:
        return [(self._inner_tokenizer, MUTATORS)]

    def create_pipeline(self, options: Options) -> DecodePipeline:
        skip_special = bool(options.get("skip_special_tokens", True))
        if self.vocabulary.has_table:
            return self.create_table_pipeline(skip_special)
        return create_chain_pipeline(self, self._inner_tokenizer, skip_special)

    def encode(self, text: str) -> list[int]:
        return encode_text(self._inner_tokenizer, text)
