"""Load a model directory: with transformers if its configs name a class, and otherwise from one file."""

from __future__ import annotations

import json
import re
import sys
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from ..backends.base import Options
from ..backends.tokenizers import encode_text
from ..backends.transformers_native import get_backend_tokenizer
from ..report import logger
from .errors import LoadError, convert_load_errors, read_file_header, read_json
from .files import (
    SUPPORTED_FORMATS,
    TIKTOKEN_FIRST_LINE,
    add_tokens,
    get_shard_paths,
    is_sentencepiece_name,
    is_tekken_name,
    load_file,
)

_VOCABULARY_NAME = re.compile(
    r"tokenizer\.json|.*tekken.*\.json|.*vocab.*\.(json|txt)|merges\.txt|.*\.tiktoken"
)
_CONFIG_NAMES = {"tokenizer_config.json", "config.json", "added_tokens.json", "special_tokens_map.json"}
_ROUND_TRIP_TEXT = "hello world"  # no normalizer changes it
# These options affect only downloading, so they are accepted and ignored for a local file.
_DOWNLOAD_OPTIONS = {
    "revision",
    "token",
    "trust_remote_code",
    "cache_dir",
    "local_files_only",
    "force_download",
    "proxies",
}


def load_auto_tokenizer(name: str, options: Options) -> Any:
    from transformers import AutoTokenizer

    ensure_model_schema_module()
    # If `trust_remote_code` is unset, transformers prompts on the terminal.
    return AutoTokenizer.from_pretrained(name, **{"trust_remote_code": False} | options)


def ensure_model_schema_module() -> None:
    """transformers reads a .model with sentencepiece's generated module, which an older protobuf rejects."""
    module_name = "sentencepiece.sentencepiece_model_pb2"
    try:
        import_module(module_name)
    except Exception:  # ImportError, or protobuf's VersionError
        with suppress(ModuleNotFoundError):  # without protobuf, transformers still loads a tokenizer.json
            sys.modules[module_name] = import_module("transformers.utils.sentencepiece_model_pb2_new")


def load_with_transformers(name: str, options: Options) -> Any:
    """A class may replace the components of a tokenizer.json. If that corrupts text, load the file as is."""
    from transformers import PreTrainedTokenizerFast

    configured_tokenizer = load_auto_tokenizer(name, options)
    backend_tokenizer = get_backend_tokenizer(configured_tokenizer)
    if backend_tokenizer is not None and not passes_round_trip(backend_tokenizer):
        with suppress(OSError, ValueError):  # there is no tokenizer.json
            file_tokenizer = PreTrainedTokenizerFast.from_pretrained(name, **options)
            if passes_round_trip(file_tokenizer.backend_tokenizer):
                class_name = type(configured_tokenizer).__name__
                logger.warning("%s garbles this tokenizer.json, so it is loaded as it is", class_name)
                return file_tokenizer
    return configured_tokenizer


def passes_round_trip(tokenizer: Any) -> bool:
    """Return whether a `tokenizers.Tokenizer` encodes and decodes `_ROUND_TRIP_TEXT` unchanged."""
    try:
        if hasattr(tokenizer, "compile"):  # tokenizers 1.x
            tokenizer = tokenizer.compile()
            ids = tokenizer.encode(_ROUND_TRIP_TEXT, add_special_tokens=False, padding=None).ids
        else:
            ids = encode_text(tokenizer, _ROUND_TRIP_TEXT)
        return bool(tokenizer.decode(ids, False).strip() == _ROUND_TRIP_TEXT)
    except Exception:  # the library raises no narrower type for a character outside the vocabulary
        return False


def reject_unused_options(options: Options) -> None:
    if unused_names := sorted(options.keys() - _DOWNLOAD_OPTIONS):
        raise TypeError(f"unknown option {unused_names[0]!r}: this tokenizer is not loaded by transformers")


def parse_added_tokens(file_name: str, content: dict[str, Any]) -> dict[int, str]:
    """Return the added tokens in `content`: added_tokens.json, tokenizer_config.json or tokenizer.json."""
    with convert_load_errors(file_name, "a list of added tokens", "download it again"):
        if file_name == "added_tokens.json":
            return {int(token_id): text for text, token_id in content.items()}
        entries = [*content.get("added_tokens_decoder", {}).items()]
        entries += ((token["id"], token) for token in content.get("added_tokens", ()))
        return {int(token_id): token["content"] for token_id, token in entries}


def has_vocabulary(directory: Path) -> bool:
    return any(map(_is_vocabulary_file, directory.glob("*")))


def _is_vocabulary_file(path: Path) -> bool:
    return is_sentencepiece_name(path.name) or bool(_VOCABULARY_NAME.fullmatch(path.name))


def find_gguf_models(directory: Path) -> list[Path]:
    """Return the first shard of each model. A multimodal projector ("mmproj") is not a model."""
    return sorted(
        {get_shard_paths(path)[0] for path in directory.glob("*.gguf") if "mmproj" not in path.name}
    )


def load_directory(directory: Path, options: Options) -> Any:
    paths = sorted(path for path in directory.glob("*") if path.is_file())
    configs = {path.name: read_json(path) for path in paths if path.name in _CONFIG_NAMES}
    tokenizer_config = configs.get("tokenizer_config.json", {})
    declared_tokens = parse_added_tokens("tokenizer_config.json", tokenizer_config)
    declared_tokens |= parse_added_tokens("added_tokens.json", configs.get("added_tokens.json", {}))
    vocabulary_paths = list(filter(_is_vocabulary_file, paths))
    has_tokenizer_class = "tokenizer_class" in tokenizer_config
    has_model_type = bool(vocabulary_paths) and "model_type" in configs.get("config.json", {})
    if not has_tokenizer_class and not has_model_type:
        return _load_from_one_file(directory, paths, declared_tokens, options)

    _require_plain_utf8([path for path in paths if path.name in (*configs, "tokenizer.json")])
    try:
        tokenizer = _load_from_configs(directory, vocabulary_paths, tokenizer_config, options)
    except LoadError:
        if not has_tokenizer_class:
            with suppress(LoadError, TypeError):  # the model type may be newer than transformers
                return _load_from_one_file(directory, paths, declared_tokens, options)
        raise
    has_only_sentencepiece = len(vocabulary_paths) == 1 and is_sentencepiece_name(vocabulary_paths[0].name)
    if has_only_sentencepiece and (
        _has_lost_added_ids(tokenizer, declared_tokens) or _outputs_space_markers(tokenizer)
    ):
        logger.warning("transformers loses this directory's added ids or spaces, so sentencepiece loads it")
        return _load_from_one_file(directory, paths, declared_tokens, options)
    return tokenizer


def _require_plain_utf8(paths: list[Path]) -> None:
    for path in paths:
        if json.detect_encoding(read_file_header(path)) != "utf-8":
            raise LoadError(
                f"{path} has a BOM or is UTF-16, which transformers cannot read; save it as plain UTF-8"
            )


def _outputs_space_markers(tokenizer: Any) -> bool:
    """transformers 5.0 converts the .model of an unknown model type without a decoder."""
    if (backend_tokenizer := get_backend_tokenizer(tokenizer)) is None:
        return False
    decoder = backend_tokenizer.decoder
    return decoder is None or "▁" in decoder.decode(["▁a", "▁b"])


def _has_lost_added_ids(tokenizer: Any, declared_tokens: dict[int, str]) -> bool:
    """Given only a .model, transformers closes the gaps between added ids, and some classes drop them."""
    out_of_range_tokens = {text for token_id, text in declared_tokens.items() if token_id >= len(tokenizer)}
    if not out_of_range_tokens:
        return False
    ids_by_token, base_size = tokenizer.get_vocab(), tokenizer.vocab_size
    return any(ids_by_token.get(text, base_size) >= base_size for text in out_of_range_tokens)


def _load_from_configs(
    directory: Path, vocabulary_paths: list[Path], tokenizer_config: dict[str, Any], options: Options
) -> Any:
    """transformers names no damaged file, and builds a tiny vocabulary from a damaged or missing one."""
    if directory / "tokenizer.json" not in vocabulary_paths:
        _validate_vocabulary_files(vocabulary_paths)
    tokenizer = None
    try:
        with convert_load_errors(directory, "a model directory", "check its configs and tokenizer files"):
            tokenizer = load_with_transformers(str(directory), options)
    except LoadError as error:
        if isinstance(error.__cause__, ModuleNotFoundError) and error.__cause__.name == "transformers":
            raise
        if "auto_map" in tokenizer_config and not options.get("trust_remote_code"):
            remedy = "if you trust it, pass trust_remote_code=True (the command's --trust-remote-code)"
            raise LoadError(f"{directory} needs its own Python code to load; {remedy}") from error
        if vocabulary_paths:
            _validate_vocabulary_files(vocabulary_paths)
            raise
    # A few classes, such as ByT5's, need no vocabulary file.
    if not vocabulary_paths and (
        tokenizer is None or {*tokenizer.vocab_files_names.values()} - _CONFIG_NAMES
    ):
        remedy = "copy the model's tokenizer.json or .model into it"
        raise LoadError(f"{directory} has no vocabulary file; {remedy}")
    return tokenizer


def _validate_vocabulary_files(paths: list[Path]) -> None:
    for path in paths:
        header = read_file_header(path)
        if path.suffix == ".json":
            read_json(path)
        elif is_sentencepiece_name(path.name) and not TIKTOKEN_FIRST_LINE.match(header):
            load_file(path)


def _load_from_one_file(
    directory: Path, paths: list[Path], declared_tokens: dict[int, str], options: Options
) -> Any:
    reject_unused_options(options)
    model_paths = [path for path in paths if is_sentencepiece_name(path.name)]
    for candidates in (
        [path for path in paths if path.name == "tokenizer.json"],
        [path for path in paths if is_tekken_name(path.name)],
        [path for path in model_paths if path.name == "tokenizer.model"] or model_paths,
        [path for path in paths if path.suffix == ".tiktoken"],
        find_gguf_models(directory),
    ):
        if len(candidates) > 1:
            names = f"{candidates[0].name} and {candidates[1].name}"
            raise LoadError(f"{directory} holds {names}; name the one to load")
        if candidates:
            tokenizer = load_file(candidates[0])
            with convert_load_errors(directory, "a tokenizer with added tokens", "check added_tokens.json"):
                return add_tokens(tokenizer, declared_tokens, candidates[0])
    raise LoadError(f"{directory} holds no tokenizer; it needs {SUPPORTED_FORMATS}")
