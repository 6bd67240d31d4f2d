"""transformers classes that decode in Python: slow tokenizers, and classes that override `decode`."""

from __future__ import annotations

import inspect
import re
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

from ..decoding.filters import SPACE_CLEANUP
from ..decoding.pipeline import DecodePipeline
from ..decoding.probes import Probes
from ..decoding.sliding_window import SlidingWindowDecoder
from ..method_patching import get_unpatched_method
from ..vocabulary import Latin1, Vocabulary, convert_to_latin1, validate_size
from . import whisper
from .base import Backend, NativeDecode, Options

# Each decoding method that does not come from a base class of transformers -> the module that defines it.
Overrides: TypeAlias = dict[str, str]

CLEANUP_OPTION = "clean_up_tokenization_spaces"

_DECODING_METHODS = ("decode", "_decode", "batch_decode", "clean_up_tokenization")
_SLOW_DECODING_METHODS = (*_DECODING_METHODS, "convert_tokens_to_string", "convert_ids_to_tokens")
_BASE_MODULE_NAME = re.compile(r"transformers\.tokenization_(utils|python)\w*")
_MAX_UNLISTED_TOKENS = 4096
_STREAMABLE_OPTIONS = {
    "skip_special_tokens",
    CLEANUP_OPTION,
    "spaces_between_special_tokens",
    "use_source_tokenizer",
    "group_tokens",
    "time_precision",
}


def get_defining_module(method: object) -> str:
    """Return the module that contains the code. `functools.wraps` overwrites `__module__`."""
    function = get_unpatched_method(method)
    return str(getattr(function, "__globals__", {}).get("__name__") or getattr(function, "__module__", None))


def is_transformers_module(module_name: str) -> bool:
    return module_name.startswith("transformers.")


def is_base_method(method: object) -> bool:
    return bool(_BASE_MODULE_NAME.fullmatch(get_defining_module(method)))


def get_backend_tokenizer(tokenizer: Any) -> Any:
    """Return the `backend_tokenizer` of a fast tokenizer, or None for a slow tokenizer."""
    return tokenizer.backend_tokenizer if hasattr(type(tokenizer), "backend_tokenizer") else None


def get_override_option_names(tokenizer: Any, overrides: Overrides) -> tuple[str, ...] | None:
    """Return the options that the class's `decode` uses; None if an override is outside transformers."""
    if not all(map(is_transformers_module, overrides.values())):
        return None
    signatures = map(inspect.signature, (tokenizer.decode, tokenizer._decode))
    parameter_names = {name for signature in signatures for name in signature.parameters}
    return tuple(sorted((parameter_names | _STREAMABLE_OPTIONS) - {"args", "kwargs", "token_ids"}))


def find_overridden_methods(tokenizer: Any) -> Overrides:
    backend_tokenizer = get_backend_tokenizer(tokenizer)
    overrides = {}
    for name in _SLOW_DECODING_METHODS if backend_tokenizer is None else _DECODING_METHODS:
        # Versions 5.0 to 5.2 have no `clean_up_tokenization`.
        if (method := getattr(tokenizer, name, None)) and not is_base_method(method):
            overrides[name] = get_defining_module(method)
    if instance_decode := getattr(backend_tokenizer, "__dict__", {}).get("decode"):  # CLIP sets this
        overrides["backend_tokenizer.decode"] = get_defining_module(instance_decode)
    return overrides


def read_slow_tokenizer(tokenizer: Any) -> Vocabulary:
    unk_token, eos_token = (tokenizer.special_tokens_map.get(name) for name in ("unk_token", "eos_token"))
    tokens = _read_listed_tokens(tokenizer, unk_token)
    tokens += _read_unlisted_tokens(tokenizer, len(tokens), unk_token)
    id_range = range(len(tokens))  # the ids that a class returns may be numpy integers or None
    specials = {
        int(token_id): str(tokens[token_id])
        for token_id in tokenizer.all_special_ids
        if token_id in id_range and tokens[token_id]
    }
    named_ids = (token and tokenizer.convert_tokens_to_ids(token) for token in (unk_token, eos_token))
    unk_id, eos_id = (int(token_id) if token_id in id_range else None for token_id in named_ids)
    if bytes not in map(type, tokens):
        pieces = [None if token is None else str(token) for token in tokens]
        return Vocabulary(pieces=pieces, specials=specials, unk_id=unk_id, eos_id=eos_id)
    # If ordinary tokens are bytes, as in Qwen and GLM, then the str tokens are special.
    specials |= {token_id: token for token_id, token in enumerate(tokens) if isinstance(token, str)}
    return Vocabulary(list(map(_convert_to_table_entry, tokens)), specials, unk_id=unk_id, eos_id=eos_id)


def _convert_to_table_entry(token: object) -> Latin1 | None:
    if isinstance(token, bytes):
        return token.decode("latin-1")
    return None if token is None else convert_to_latin1(str(token))


def _read_listed_tokens(tokenizer: Any, unk_token: str | None) -> list[object]:
    listed_ids = {*tokenizer.get_vocab().values(), *tokenizer.added_tokens_decoder}
    # `get_vocab` omits duplicates, and a translation model's may cover only the source language.
    target_vocabulary = getattr(tokenizer, "decoder", None)
    target_size = len(target_vocabulary) if isinstance(target_vocabulary, dict) else 0
    size = max(max(listed_ids, default=-1) + 1, tokenizer.vocab_size, target_size)
    return [
        _look_up_token(tokenizer, token_id, None if token_id in listed_ids else unk_token)
        for token_id in range(validate_size(size, "the vocabulary size"))
    ]


def _read_unlisted_tokens(tokenizer: Any, first_id: int, unk_token: str | None) -> list[object]:
    """Some classes have tokens after every id that they list, such as the language codes of M2M100."""
    tokens: list[object] = []
    with suppress(Exception):  # other classes return a token for any id, and then fail to decode it
        for token_id in range(first_id, first_id + _MAX_UNLISTED_TOKENS):
            token = _look_up_token(tokenizer, token_id, unk_token)
            if not token or tokenizer.convert_tokens_to_ids(token) != token_id:
                break
            tokenizer.decode([token_id])
            tokens.append(token)
    return tokens if len(tokens) < _MAX_UNLISTED_TOKENS else []


def _look_up_token(tokenizer: Any, token_id: int, unknown_id_result: str | None) -> object:
    """Return None if the class raises, or returns None or `unknown_id_result`."""
    try:
        token = tokenizer.convert_ids_to_tokens(token_id)
    except (LookupError, ValueError):
        return None
    return None if token == unknown_id_result else token


def detect_ctc_blank(vocabulary: Vocabulary, tokenizer: Any, pad_id: int | None) -> Vocabulary:
    """Set `blank_id` to `pad_id` if the tokenizer merges repeated ids unless `pad_id` separates them."""
    if pad_id not in vocabulary or not (letter_ids := Probes.from_vocabulary(vocabulary).letters):
        return vocabulary
    with suppress(Exception):  # a subclass's `decode` may reject these ids
        single_text = tokenizer.decode(letter_ids)
        repeated_text = tokenizer.decode(letter_ids * 2)
        separated_text = tokenizer.decode([*letter_ids, pad_id, *letter_ids])
        if single_text and single_text == repeated_text and separated_text.count(single_text) == 2:
            return replace(vocabulary, blank_id=pad_id)
    return vocabulary


def create_override_pipeline(
    backend: Backend, overrides: Overrides, options: Options, expects_cleanup: bool
) -> DecodePipeline:
    """The class's `decode` decodes whole sequences. Where possible, streams apply the cleanup themselves."""
    tokenizer = backend.tokenizer
    decode = partial(_decode_ids, tokenizer, backend.vocabulary)
    skip_special = bool(options.get("skip_special_tokens"))
    pipeline = backend.create_native_pipeline(partial(decode, options), skip_special)
    used_option_names = get_override_option_names(tokenizer, overrides) or options
    has_whole_text_option = any(
        options.get(name) for name in used_option_names if name not in _STREAMABLE_OPTIONS
    )
    if has_whole_text_option:
        pipeline = replace(pipeline, accepts_text=False, can_infer_table=False)
    elif all(map(is_transformers_module, overrides.values())):
        window_options = {name: value for name, value in options.items() if name in _STREAMABLE_OPTIONS}
        window = replace(
            pipeline.window, decode_window=partial(decode, window_options | {CLEANUP_OPTION: False})
        )
        applies_cleanup = _detect_cleanup(pipeline.decode_sequence, window, expects_cleanup)
        pipeline = replace(
            pipeline, token_decoder=window, filters=(SPACE_CLEANUP,) if applies_cleanup else ()
        )
    if whisper.is_whisper(tokenizer):
        return whisper.adapt_pipeline(pipeline, tokenizer, options)
    return pipeline


def _decode_ids(tokenizer: Any, vocabulary: Vocabulary, options: Options, ids: list[int]) -> Any:
    try:
        return tokenizer.decode(ids, **options)
    except (IndexError, ValueError):
        if all(token_id in vocabulary.specials for token_id in ids):  # some classes fail if all are skipped
            return ""
        raise


def _detect_cleanup(decode: NativeDecode, window: SlidingWindowDecoder, default: bool) -> bool:
    """Some classes ignore the cleanup option. Return `default` if no probe text is changed by cleanup."""
    probes = window.probes
    ids = []
    for mark_id in probes.punctuation:
        ids += [*probes.word, *probes.space, mark_id, *probes.space, *probes.word]
    raw_text = window.decode_window(ids)
    return default if SPACE_CLEANUP.apply(raw_text) == raw_text else decode(ids) != raw_text
