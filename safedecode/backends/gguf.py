"""The vocabulary in a GGUF file, decoded by llama.cpp's rules without llama.cpp."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, field

from ..decoding.pipeline import DecodePipeline
from ..decoding.token_formats import (
    BYTE,
    CONTROL,
    NORMAL,
    UNKNOWN,
    USER_DEFINED,
    parse_byte_fallback_tokens,
    parse_byte_level_tokens,
)
from ..vocabulary import Latin1, StripStart, Vocabulary
from .base import Backend, Options
from .gguf_types import ROLES_BY_KEY, resolve_special_ids, resolve_token_types

MODELS = ("llama", "gpt2", "gemma4", "t5", "bert", "rwkv", "plamo2", "plamo3")

# The BPE pre-tokenizers (`tokenizer.ggml.pre`) whose tokens have "▁" for a space, not GPT-2's byte alphabet.
_METASPACE_PRE_TOKENIZERS = {"gemma4", "granite-embed-multi-311m", "mmbert", "sarvam-moe", "domyn-small"}
_RWKV_ESCAPE = re.compile(r"\\(x..|.)", re.DOTALL)
_RWKV_CONTROL_ESCAPES = {"t": "\t", "n": "\n", "r": "\r"}


@dataclass(eq=False)
class GGUFVocabulary:
    """The tokenizer metadata of a GGUF file. `SafeDecoder` wraps it as a tokenizer that cannot encode."""

    model: str  # one of `MODELS`
    pre: str
    tokens: list[str] = field(repr=False)  # bytes that are not valid UTF-8 are surrogate escapes
    token_types: list[int] = field(repr=False)
    add_space_prefix: bool
    special_ids: dict[str, int]  # as the file declares them, by role: "bos", "eos", "unk", "pad", ...

    @classmethod
    def from_file(cls, path: str | os.PathLike[str]) -> GGUFVocabulary:
        from .gguf_reader import HeaderReader

        reader = HeaderReader(path)
        model = reader.get_value("tokenizer.ggml.model", "none")
        pre_tokenizer = reader.get_value("tokenizer.ggml.pre", "")
        if model not in MODELS or pre_tokenizer == "soprano":
            raise UnsupportedVocabulary(pre_tokenizer if model in MODELS else model)
        tokens = [
            token or f"[EMPTY_{token_id}]"
            for token_id, token in enumerate(reader.get_strings("tokenizer.ggml.tokens"))
        ]
        token_types = reader.get_value("tokenizer.ggml.token_type") or [NORMAL] * len(tokens)
        if len(token_types) < len(tokens):
            raise ValueError(f"{len(tokens)} tokens but {len(token_types)} token types")
        special_ids = {
            role: token_id
            for key, role in ROLES_BY_KEY.items()
            if (token_id := reader.get_value(f"tokenizer.ggml.{key}_token_id")) is not None
        }
        add_space_prefix = (
            reader.get_value("tokenizer.ggml.add_space_prefix", model == "llama")
            or reader.get_value("tokenizer.ggml.metaspace.prepend_scheme") == "first"
        )
        return cls(
            model, pre_tokenizer, tokens, token_types[: len(tokens)], bool(add_space_prefix), special_ids
        )

    def __len__(self) -> int:
        return len(self.tokens)


class UnsupportedVocabulary(ValueError):
    def __init__(self, name: str) -> None:
        super().__init__(
            f"its vocabulary type is {name!r}, and only {', '.join(MODELS)} are decoded exactly; "
            "load the model's tokenizer.json, or wrap a llama_cpp.Llama"
        )


class GGUFBackend(Backend):
    wrapped_classes = (f"{__name__}.GGUFVocabulary",)
    mutators = ("model", "pre", "tokens", "token_types", "add_space_prefix", "special_ids")

    def read_vocabulary(self) -> Vocabulary:
        source: GGUFVocabulary = self.tokenizer
        tokens = source.tokens
        special_ids = resolve_special_ids(source.model, source.special_ids, len(tokens))
        token_types = resolve_token_types(tokens, source.token_types, special_ids, source.pre)
        token_bytes: list[Latin1 | None] = [*_convert_normal_tokens(source)]
        specials = {}
        for token_id, token_type in enumerate(token_types):
            if token_type != NORMAL and source.model != "rwkv":
                token_bytes[token_id] = _convert_typed_token(tokens[token_id], token_type, source.model)
            if token_type in (CONTROL, UNKNOWN):
                specials[token_id] = (
                    (token_bytes[token_id] or "").encode("latin-1").decode("utf-8", "replace")
                )
        return Vocabulary(
            token_bytes,
            specials,
            StripStart() if source.add_space_prefix else None,
            unk_id=special_ids.get("unk"),
            eos_id=special_ids.get("eos"),
        )

    def create_pipeline(self, options: Options) -> DecodePipeline:
        return self.create_table_pipeline(options.get("skip_special_tokens", True))

    def encode(self, text: str) -> list[int]:
        raise ValueError("a GGUF vocabulary cannot encode text; wrap a llama_cpp.Llama for that")


def _get_stored_bytes(token: str) -> Latin1:
    """Return the bytes that the file stores for `token`, which need not be valid UTF-8."""
    return token.encode("utf-8", "surrogateescape").decode("latin-1")


def _convert_normal_tokens(source: GGUFVocabulary) -> list[Latin1]:
    """Return the bytes that each token has if its type is `NORMAL`."""
    if source.model == "rwkv":
        return [_RWKV_ESCAPE.sub(_decode_rwkv_escape, _get_stored_bytes(token)) for token in source.tokens]
    if source.model.startswith("plamo"):
        return list(map(_get_stored_bytes, source.tokens))
    if source.model == "gpt2" and source.pre not in _METASPACE_PRE_TOKENIZERS:
        return parse_byte_level_tokens(source.tokens, _convert_with_unknown_bytes)
    return [_get_stored_bytes(token.replace("▁", " ")) for token in source.tokens]


def _convert_typed_token(token: str, token_type: int, model: str) -> Latin1 | None:
    """Return the bytes of a token that is not `NORMAL`, or None for a converter's padding token."""
    if token_type == BYTE:
        return parse_byte_fallback_tokens([token])[0]
    if token_type in (CONTROL, UNKNOWN, USER_DEFINED) or model.startswith("plamo"):
        return _get_stored_bytes(token)
    return None


def _decode_rwkv_escape(match: re.Match[str]) -> str:
    code = match[1]
    return chr(int(code[1:], 16)) if len(code) > 1 else _RWKV_CONTROL_ESCAPES.get(code, code)


def _convert_with_unknown_bytes(token: str) -> Latin1:
    """Return llama.cpp's output for a normal token with characters outside GPT-2's byte alphabet."""

    def format_unknown_character(character: str) -> Latin1:
        # llama.cpp reads each byte that is not valid UTF-8 as U+FFFD.
        character = character.encode("utf-8", "surrogateescape").decode("utf-8", "replace")
        return _get_stored_bytes(f"[UNK_BYTE_0x{character.encode().hex()}{token}]")

    return "".join(parse_byte_level_tokens(token, format_unknown_character))
