"""Load one tokenizer file, without transformers."""

from __future__ import annotations

import base64
import json
import re
from pathlib import Path
from typing import Any

from ..backends.gguf import GGUFVocabulary
from ..backends.sentencepiece import HOLE_PREFIX
from ..backends.sentencepiece_model import parse_model
from ..backends.token_bytes import TokenBytes
from ..decoding.token_formats import UNUSED, USER_DEFINED
from ..vocabulary import validate_size
from .errors import LoadError, convert_load_errors, read_file_header, read_json

SUPPORTED_FORMATS = "a tokenizer.json, a sentencepiece .model, a tekken.json, a .gguf or tiktoken ranks"
TIKTOKEN_FIRST_LINE = re.compile(rb"(?:\xef\xbb\xbf)?\s*[A-Za-z0-9+/=]+[ \t]\d+\s*\n")

_SENTENCEPIECE_NAME = re.compile(r".*\.(model(\.v\w+)?|spm)")
_SHARD_NAME = re.compile(r"(?P<stem>.*)-\d{5}-of-(?P<count>\d{5})\.gguf")
_WEIGHTS_SUFFIXES = (".safetensors", ".bin", ".pt", ".pth", ".onnx")
_TOKENIZER_JSON_REMEDY = "download it again, or upgrade tokenizers"


def is_sentencepiece_name(file_name: str) -> bool:
    return bool(_SENTENCEPIECE_NAME.fullmatch(file_name))


def is_tekken_name(file_name: str) -> bool:
    return "tekken" in file_name and file_name.endswith(".json")


def get_shard_paths(path: Path) -> list[Path]:
    """Return the paths of all shards of a split GGUF model, existing or not; for any other file, `[path]`."""
    if not (match := _SHARD_NAME.fullmatch(path.name)):
        return [path]
    numbers = range(1, max(int(match["count"]), 1) + 1)
    return [path.with_name(f"{match['stem']}-{number:05}-of-{match['count']}.gguf") for number in numbers]


def load_file(path: Path) -> Any:
    path = get_shard_paths(path)[0]  # only the first shard contains the vocabulary
    header = read_file_header(path)
    if header.startswith(b"GGUF") or path.suffix == ".gguf":
        with convert_load_errors(path, "a GGUF file"):
            return GGUFVocabulary.from_file(path)
    if path.suffix in _WEIGHTS_SUFFIXES:
        raise LoadError(f"{path} holds weights, not a tokenizer; pass its directory")
    if TIKTOKEN_FIRST_LINE.match(header) or path.suffix == ".tiktoken":
        return _load_ranks(path)
    if path.suffix == ".json":
        return _load_json(path)
    with convert_load_errors(
        path, "a sentencepiece model", f"download it again, or pass {SUPPORTED_FORMATS}"
    ):
        model = parse_model(path.read_bytes())
        # The settings follow the pieces, so a file truncated between two pieces parses but decodes wrongly.
        if not model.HasField("normalizer_spec"):
            raise ValueError("it ends before its settings")
        return _create_processor(model)


def compile_if_editable(tokenizer: Any, path: Path) -> Any:
    """In tokenizers 1.x, only a compiled tokenizer encodes, and compiling validates the file's components."""
    if not hasattr(tokenizer, "compile"):
        return tokenizer
    with convert_load_errors(path, "a tokenizer.json", _TOKENIZER_JSON_REMEDY):
        return tokenizer.compile()


def add_tokens(tokenizer: Any, added_tokens: dict[int, str], path: Path) -> Any:
    """Return the result of `load_file(path)` with those of `added_tokens` that can keep their ids."""
    if isinstance(tokenizer, TokenBytes):
        return _add_tokens_to_ranks(tokenizer, added_tokens)
    if hasattr(tokenizer, "serialized_model_proto"):
        return _add_tokens_to_processor(tokenizer, added_tokens)
    if hasattr(tokenizer, "add_tokens"):
        return _add_tokens_to_tokenizer(tokenizer, added_tokens, path)
    return tokenizer


def _add_tokens_to_ranks(ranks: TokenBytes, added_tokens: dict[int, str]) -> TokenBytes:
    """A file of ranks omits exactly the special tokens."""
    ranked_bytes = {token_id: data for token_id, data in enumerate(ranks.tokens) if data is not None}
    added_bytes = {token_id: text.encode() for token_id, text in added_tokens.items()}
    return TokenBytes.from_tokens(added_bytes | ranked_bytes, added_bytes.keys() - ranked_bytes.keys())


def _add_tokens_to_processor(processor: Any, added_tokens: dict[int, str]) -> Any:
    model = parse_model(processor.serialized_model_proto())
    highest_id = validate_size(max(added_tokens, default=0), "the highest added token id")
    for token_id in range(len(model.pieces), highest_id + 1):
        text = added_tokens.get(token_id, "")
        if text and processor.id_to_piece(processor.piece_to_id(text)) != text:  # pieces must be unique
            model.pieces.add(piece=text, type=USER_DEFINED)
        else:
            model.pieces.add(piece=f"{HOLE_PREFIX}{token_id}>", type=UNUSED)
    return _create_processor(model)


def _add_tokens_to_tokenizer(tokenizer: Any, added_tokens: dict[int, str], path: Path) -> Any:
    """The library gives a new token the next free id, so tokens are added only until the first gap."""
    compiled_tokenizer = compile_if_editable(tokenizer, path)
    next_id = compiled_tokenizer.get_vocab_size()
    new_tokens: dict[str, int] = {}
    while (text := added_tokens.get(next_id)) and text not in new_tokens:
        if (
            compiled_tokenizer.id_to_token(next_id) is not None
            or compiled_tokenizer.token_to_id(text) is not None
        ):
            break
        new_tokens[text] = next_id
        next_id += 1
    if not new_tokens:
        return compiled_tokenizer
    tokenizer.add_tokens(list(new_tokens))
    return compile_if_editable(tokenizer, path)


def _load_ranks(path: Path) -> TokenBytes:
    with convert_load_errors(path, "tiktoken ranks"):
        lines = filter(None, map(str.split, path.read_text("utf-8-sig").splitlines()))
        bytes_by_id = {int(rank): base64.b64decode(token, validate=True) for token, rank in lines}
        return TokenBytes.from_tokens(bytes_by_id)


def _load_json(path: Path) -> Any:
    content = read_json(path)
    if "model" in content:
        with convert_load_errors(path, "a tokenizer.json", _TOKENIZER_JSON_REMEDY):
            from tokenizers import Tokenizer

            return Tokenizer.from_str(json.dumps(content))
    if "vocab" in content and "config" in content:
        with convert_load_errors(path, "a tekken.json", "save it as plain UTF-8, or upgrade mistral-common"):
            from mistral_common.tokens.tokenizers.tekken import Tekkenizer

            return Tekkenizer.from_file(path)
    raise LoadError(f"{path} is JSON but holds no tokenizer; pass its directory, or {SUPPORTED_FORMATS}")


def _create_processor(model: Any) -> Any:
    from sentencepiece import SentencePieceProcessor

    return SentencePieceProcessor(model_proto=model.SerializeToString())
