"""llama-cpp-python's `Llama` and `LlamaTokenizer`, in which one invalid id aborts the process."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Hashable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from ..decoding.pipeline import DecodePipeline
from ..ids import convert_to_row
from ..vocabulary import PHASE_IN_TEXT, PHASE_START, Latin1, Vocabulary
from . import handlers
from .base import Backend, Options

if TYPE_CHECKING:
    from ..engine import DecodeEngine

_PHASE_AFTER_BOS = 2


@dataclass(frozen=True)
class StripSpaceAfterBos:
    """The start rule of the binding: it removes a leading space only if the first id is the BOS."""

    bos_id: int

    def __call__(self, phase: int, token_id: int, data: Latin1 | None) -> tuple[Latin1, int]:
        if phase == PHASE_START and token_id != self.bos_id:
            return data or "", PHASE_IN_TEXT
        return (data.removeprefix(" "), PHASE_IN_TEXT) if data else ("", _PHASE_AFTER_BOS)


def _has_custom_tokenizer(tokenizer: Any) -> bool:
    """A `Llama` accepts a tokenizer that replaces the one in its model file."""
    inner_class = type(getattr(tokenizer, "tokenizer_", tokenizer))
    return inner_class.detokenize is not sys.modules["llama_cpp"].LlamaTokenizer.detokenize


def _handle_detokenize(engine: DecodeEngine, ids: Any, options: Options) -> bytes:
    previous_ids = options.pop("prev_tokens", None)
    if engine.vocabulary.has_table:  # the model file's tokenizer ignores `prev_tokens`
        return handlers.decode_bytes(engine, ids, options)
    engine.backend.validate_options(options)
    if previous_ids is not None:
        previous_ids = engine.vocabulary.filter_valid(convert_to_row(previous_ids))
    valid_ids = engine.sanitize(convert_to_row(ids))
    data: bytes = engine.tokenizer.detokenize(valid_ids, previous_ids, _shows_specials(options))
    return data


def _shows_specials(options: Options) -> bool:
    return bool(options.get("special", not options.get("skip_special_tokens", True)))


def _decode_ids(tokenizer: Any, shows_specials: bool, ids: list[int]) -> str:
    data: bytes = tokenizer.detokenize(ids, special=shows_specials)
    return data.decode("utf-8", "replace")


class LlamaCppBackend(Backend):
    wrapped_classes = ("llama_cpp.llama.Llama", "llama_cpp.llama_tokenizer.LlamaTokenizer")
    handlers = {"detokenize": _handle_detokenize, "decode": handlers.decode}  # noqa: RUF012
    mutators = ("tokenizer_",)
    delegating_methods = (
        "__call__",
        "create_completion",
        "_create_completion",
        "create_chat_completion",
        "create_chat_completion_openai_v1",
    )

    def get_option_names(self) -> tuple[str, ...]:
        return "skip_special_tokens", "special"

    def read_vocabulary(self) -> Vocabulary:
        import llama_cpp

        model = self.tokenizer._model
        special_attributes = llama_cpp.LLAMA_TOKEN_ATTR_CONTROL | llama_cpp.LLAMA_TOKEN_ATTR_UNKNOWN
        write_piece, buffer = llama_cpp.llama_token_to_piece, ctypes.create_string_buffer(256)
        token_bytes: list[Latin1 | None] = []
        specials, unk_id = {}, None
        for token_id in range(model.n_vocab()):
            # A negative length is the required buffer size. The binding passes 32, and loses longer pieces.
            while (length := write_piece(model.vocab, token_id, buffer, len(buffer), 0, True)) < 0:
                buffer = ctypes.create_string_buffer(-length)
            data, attributes = ctypes.string_at(buffer, length), model.token_get_attr(token_id)
            is_padding = not data and attributes & llama_cpp.LLAMA_TOKEN_ATTR_UNUSED
            token_bytes.append(None if is_padding else data.decode("latin-1"))
            if attributes & special_attributes:
                specials[token_id] = data.decode("utf-8", "replace")
            if attributes & llama_cpp.LLAMA_TOKEN_ATTR_UNKNOWN:
                unk_id = token_id
        start_rule = StripSpaceAfterBos(model.token_bos())
        vocabulary = Vocabulary(token_bytes, specials, start_rule, unk_id=unk_id, eos_id=model.token_eos())
        return vocabulary.as_custom_decoding() if _has_custom_tokenizer(self.tokenizer) else vocabulary

    def get_fingerprint(self) -> Hashable:
        return _has_custom_tokenizer(self.tokenizer)

    def create_pipeline(self, options: Options) -> DecodePipeline:
        return self.create_table_pipeline(not _shows_specials(options))

    def get_probe_options(self) -> list[Options]:
        return []  # llama.cpp itself produces the table's bytes

    def create_custom_pipeline(self, options: Options) -> DecodePipeline:
        shows_specials = _shows_specials(options)
        decode = partial(_decode_ids, self.tokenizer, shows_specials)
        return self.create_native_pipeline(decode, not shows_specials)

    def encode(self, text: str) -> list[int]:
        ids: list[int] = self.tokenizer.tokenize(text.encode(), add_bos=False, special=False)
        return ids
