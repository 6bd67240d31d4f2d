"""sentencepiece's `SentencePieceProcessor`."""

from __future__ import annotations

import re
import sys
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import TYPE_CHECKING, Any

from ..decoding.pipeline import DecodePipeline
from ..decoding.sliding_window import SlidingWindowDecoder
from ..decoding.token_formats import BYTE, CONTROL, NORMAL, UNKNOWN, UNUSED, parse_byte_fallback_tokens
from ..vocabulary import DummyPrefix, Latin1, Vocabulary, convert_to_latin1
from . import handlers
from .base import KEEP_OPTION, Backend, Options
from .handlers import MethodHandler
from .sentencepiece_model import parse_model

if TYPE_CHECKING:
    from ..engine import DecodeEngine

# A model numbers its pieces by position, so the loader fills each gap between added ids with such a piece.
HOLE_PREFIX = "<safedecode:unassigned:"

_ADDED_OPTIONS = ("skip_special_tokens", KEEP_OPTION)
_NATIVE_OPTIONS = {"out_type", "return_type", "num_threads", "thread_pool"}


def read_processor(processor: Any) -> Vocabulary:
    model = parse_model(processor.serialized_model_proto())
    token_bytes: list[Latin1 | None] = []
    control_pieces, verbatim_ids = {}, set()
    for token_id, entry in enumerate(model.pieces):
        piece, piece_type = entry.piece, entry.type
        if piece_type == NORMAL and piece[0] != " ":
            token_bytes.append(convert_to_latin1(piece.replace("▁", " ")))
            continue
        if piece_type == CONTROL:
            control_pieces[token_id] = piece
        if piece_type in (CONTROL, UNKNOWN, BYTE) or piece[0] == " ":
            verbatim_ids.add(token_id)
        token_bytes.append(_convert_piece_to_bytes(piece, piece_type, model))
    normalizer = model.normalizer_spec
    start_rule = None
    if normalizer.add_dummy_prefix or normalizer.remove_extra_whitespaces:
        start_rule = DummyPrefix(frozenset(verbatim_ids), normalizer.remove_extra_whitespaces)
    vocabulary = Vocabulary(
        token_bytes, control_pieces, start_rule, unk_id=processor.unk_id(), eos_id=processor.eos_id()
    )
    if not model.denormalizer_spec.precompiled_charsmap and not _decodes_in_reverse(processor):
        return vocabulary
    pieces = [
        None if data is None else entry.piece for data, entry in zip(token_bytes, model.pieces, strict=True)
    ]
    return replace(vocabulary, token_bytes=[], pieces=pieces, start_rule=None)


def _convert_piece_to_bytes(piece: str, piece_type: int, model: Any) -> Latin1 | None:
    if piece_type == BYTE:
        return parse_byte_fallback_tokens([piece])[0]
    if piece_type == UNUSED and piece.startswith(HOLE_PREFIX):
        return None
    if piece_type == UNKNOWN:
        return convert_to_latin1(model.trainer_spec.unk_surface)
    return convert_to_latin1(piece if piece_type == CONTROL else piece.replace("▁", " "))


def _decodes_in_reverse(processor: Any) -> bool:
    """`SetDecodeExtraOptions("reverse")` is not recorded in the model, so it is detected by a call."""
    decode = sys.modules["sentencepiece"].SentencePieceProcessor.Decode  # bypasses a subclass's override
    return bool(decode(processor, ["\0first", "\0second"]).endswith("first"))


def create_processor_window(backend: Backend, processor: Any, skip_special: bool) -> SlidingWindowDecoder:
    """Return the window for a model without a table. It buffers a word: a denormalizer acts across pieces."""
    if skip_special:
        decode = processor.decode
    else:
        decode = partial(_decode_with_control_pieces, processor, backend.vocabulary.specials)
    return backend.create_window(decode, skip_special, buffers_last_word=True)


def _decode_with_control_pieces(processor: Any, control_pieces: Mapping[int, str], ids: list[int]) -> str:
    return "".join(
        "".join(control_pieces[token_id] for token_id in run) if is_control else processor.decode(list(run))
        for is_control, run in groupby(ids, control_pieces.__contains__)
    )


def _make_decode_handler(method_name: str, *, returns_proto: bool) -> MethodHandler:
    def decode_ids(engine: DecodeEngine, ids: Any, options: Options) -> object:
        if not returns_proto and not options and type(ids) is list and ids and type(ids[0]) is int:
            return engine.decode(ids, options)
        added_options = {name: options.pop(name) for name in _ADDED_OPTIONS if name in options}
        native_method = getattr(engine.tokenizer, method_name)
        if handlers.is_text(ids):
            return native_method(ids, **options)
        result_types = {options.get("out_type"), options.get("return_type")} - {None}
        if returns_proto or result_types not in (set(), {str}, {bytes}):
            return native_method(engine.sanitize(ids), **options)
        if options.keys() - _NATIVE_OPTIONS:
            native_method([], **options)  # raises the library's error for an unknown option
        text = engine.decode(ids, added_options)
        if bytes not in result_types:
            return text
        return text.encode() if isinstance(text, str) else [row_text.encode() for row_text in text]

    return decode_ids


def _add_snake_case_names(*names: str) -> list[str]:
    return [*names, *(re.sub(r"(?<=.)(?=[A-Z])", "_", name).lower() for name in names)]


def _create_handlers() -> dict[str, MethodHandler]:
    method_handlers = {}
    for name in _add_snake_case_names("Decode", "Detokenize", "DecodeIds", "DecodePieces"):
        method_handlers[name] = _make_decode_handler(name, returns_proto=False)
    for suffix in ("AsProto", "AsSerializedProto", "AsImmutableProto"):
        for name in _add_snake_case_names(f"DecodeIds{suffix}", f"DecodePieces{suffix}"):
            method_handlers[name] = _make_decode_handler(name, returns_proto=True)
    for name in _add_snake_case_names("IdToPiece"):
        method_handlers[name] = handlers.make_lookup_handler(name)
    for name in _add_snake_case_names("GetScore"):
        method_handlers[name] = handlers.make_lookup_handler(name, lambda substitute: 0.0)
    for name in _add_snake_case_names("IsUnknown", "IsControl", "IsUnused", "IsByte"):
        method_handlers[name] = handlers.make_predicate_handler(name)
    return method_handlers


class SentencePieceBackend(Backend):
    wrapped_classes = ("sentencepiece.SentencePieceProcessor",)
    handlers = _create_handlers()
    mutators = tuple(
        _add_snake_case_names(
            "Init",
            "Load",
            "LoadFromFile",
            "LoadFromSerializedProto",
            "OverrideNormalizerSpec",
            "SetDecodeExtraOptions",
        )
    )

    def read_vocabulary(self) -> Vocabulary:
        if not self.tokenizer.piece_size():
            raise ValueError("tokenizer is a SentencePieceProcessor that has no model; call Load() first")
        return read_processor(self.tokenizer)

    def create_pipeline(self, options: Options) -> DecodePipeline:
        skip_special = options.get("skip_special_tokens", True)
        if self.vocabulary.has_table:
            return self.create_table_pipeline(skip_special)
        return DecodePipeline(create_processor_window(self, self.tokenizer, skip_special))

    def encode(self, text: str) -> list[int]:
        ids: list[int] = self.tokenizer.encode(
            text, out_type=int, add_bos=False, add_eos=False, reverse=False, enable_sampling=False
        )
        return ids
