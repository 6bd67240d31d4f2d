"""The fast and slow tokenizers of transformers 4 and 5."""

from __future__ import annotations

import sys
from collections.abc import Hashable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

from ..decoding.filters import SPACE_CLEANUP
from ..decoding.native_pipeline import NativePipeline
from ..decoding.pipeline import DecodePipeline, TextFilter
from ..ids import Rows, convert_to_batch, convert_to_list, convert_to_rows, is_scalar_id
from ..policy import remove_text_substitutes
from ..settings import SettingsSnapshot
from ..vocabulary import Vocabulary
from . import handlers, responses, tokenizers, whisper
from .base import KEEP_OPTION, Backend, Options
from .sentencepiece import SentencePieceBackend
from .transformers_native import (
    CLEANUP_OPTION,
    Overrides,
    create_override_pipeline,
    detect_ctc_blank,
    find_overridden_methods,
    get_backend_tokenizer,
    get_override_option_names,
    is_base_method,
    read_slow_tokenizer,
)

if TYPE_CHECKING:
    from ..engine import DecodeEngine

# transformers 5 ignores cleanup for a BPE model unless this attribute is true.
_FORCE_CLEANUP_ATTRIBUTE = "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output"
_SETTING_NAMES = (
    *(CLEANUP_OPTION, _FORCE_CLEANUP_ATTRIBUTE, "errors"),
    *("decode", "_decode", "convert_tokens_to_string"),
    *("_extra_special_tokens", "_special_tokens_map"),
)


def is_version_5() -> bool:
    return not sys.modules["transformers"].__version__.startswith("4.")


def _get_backend(engine: DecodeEngine) -> TransformersBackend:
    backend = engine.backend
    assert isinstance(backend, TransformersBackend)
    return backend


def _handle_decode(engine: DecodeEngine, ids: Any, options: Options) -> object:
    if _get_backend(engine).has_batch_specific_rules:
        rows, is_nested = convert_to_rows(ids)
        if is_nested:
            return _decode_batch_natively(engine, rows, True, options)
        ids = rows[0]
    return engine.decode(ids, options)


def _batch_decode(engine: DecodeEngine, sequences: Any, options: Options) -> object:
    backend = _get_backend(engine)
    if "batch_decode" in backend.overrides or backend.has_batch_specific_rules:
        return _decode_batch_natively(engine, *convert_to_rows(sequences), options)
    if not is_version_5():
        return engine.decode_rows(convert_to_batch(sequences), options)
    rows, is_nested = convert_to_rows(sequences)
    if is_nested or len(rows[0]):
        return engine.decode_rows(rows, options)
    return engine.tokenizer.batch_decode([])


def _decode_batch_natively(engine: DecodeEngine, rows: Rows, is_nested: bool, options: Options) -> object:
    """Use the class's `batch_decode`, unless a row contains a text substitute."""
    resolved_rows = [engine.resolve_invalid_ids(row) for row in rows]
    pipeline = engine.backend.get_pipeline(options)
    if not isinstance(pipeline, NativePipeline) or any(map(pipeline.contains_text, resolved_rows)):
        return [engine.decode_resolved(row, pipeline) for row in resolved_rows]
    valid_rows = list(map(remove_text_substitutes, resolved_rows))
    options.pop(KEEP_OPTION, None)
    return engine.tokenizer.batch_decode(valid_rows if is_nested else valid_rows[0], **options)


_convert_id_to_token = handlers.make_lookup_handler("convert_ids_to_tokens")


def _convert_ids_to_tokens(engine: DecodeEngine, ids: Any, options: Options) -> object:
    if is_scalar_id(ids):
        return _convert_id_to_token(engine, ids, options)
    rows, is_nested = convert_to_rows(ids)
    is_column = is_nested and all(len(row) == 1 for row in rows)  # transformers accepts the shape (n, 1)
    ids = [row[0] for row in rows] if is_column else rows
    if _get_backend(engine).has_base_lookup and not options:
        # The call that transformers makes for each id, without its Python loop.
        id_to_token = engine.tokenizer.backend_tokenizer.id_to_token
        return engine.look_up_tokens(ids, lambda valid_ids: list(map(id_to_token, valid_ids)), str)
    return engine.look_up_tokens(ids, partial(engine.tokenizer.convert_ids_to_tokens, **options), str)


def _decode_fast(engine: DecodeEngine, ids: Any, options: Options) -> object:
    """GPT-SW3's `decode_fast` calls sentencepiece, which lacks the added tokens. They are passed as text."""
    pipeline = SentencePieceBackend(engine.tokenizer.sp_model).get_pipeline({})
    model_vocabulary, pieces = pipeline.token_decoder.vocabulary, engine.vocabulary.pieces
    rows, is_nested = convert_to_rows(ids)
    texts = []
    for resolved_ids in [engine.resolve_invalid_ids(convert_to_list(row)) for row in rows]:
        items = [
            item if isinstance(item, str) or item in model_vocabulary else pieces[item] or ""
            for item in resolved_ids
        ]
        texts.append(engine.decode_resolved(items, pipeline))
    return texts if is_nested else texts[0]


class TransformersBackend(Backend):
    wrapped_classes: ClassVar[tuple[str, ...]] = (
        "transformers.tokenization_utils_base.PreTrainedTokenizerBase",
    )
    handlers = {  # noqa: RUF012
        "decode": _handle_decode,
        "decode_fast": _decode_fast,
        "batch_decode": _batch_decode,
        "convert_ids_to_tokens": _convert_ids_to_tokens,
        "parse_response": responses.parse_response,
        "get_response_parser": responses.get_response_parser,
        "_decode_asr": whisper.decode_asr,
    }
    mutators = (
        "add_tokens",
        "add_special_tokens",
        "set_target_lang",
        "added_tokens_decoder",
        "_tokenizer",
        "sp_model",
    )
    handles_overrides = True
    # The decode options of a class without overrides.
    base_option_names: ClassVar[tuple[str, ...]] = (
        "skip_special_tokens",
        CLEANUP_OPTION,
        "spaces_between_special_tokens",
    )

    def __init__(self, tokenizer: Any) -> None:
        self.is_fast = get_backend_tokenizer(tokenizer) is not None
        self.has_base_lookup = self.is_fast and is_base_method(tokenizer.convert_ids_to_tokens)
        # In version 5, Whisper removes the prompt from a single sequence, but not from the rows of a batch.
        self.has_batch_specific_rules = whisper.is_whisper(tokenizer) and is_version_5()
        super().__init__(tokenizer)

    def find_overrides(self) -> Overrides:
        """An instance-level `decode` that only calls back into a wrapper is not an override."""
        overrides = find_overridden_methods(self.tokenizer)
        if (
            "decode" in self._instance_attributes
            and not self.has_instance_decode()
            and is_base_method(type(self.tokenizer).decode)
        ):
            overrides.pop("decode", None)
        return overrides

    @property
    def overrides(self) -> Overrides:
        return self.get_or_create(TransformersBackend.find_overrides, {}, self._find_effective_overrides)

    def get_option_names(self) -> tuple[str, ...] | None:
        if not (overrides := self.overrides):
            return self.base_option_names
        return self.get_or_create(
            get_override_option_names,
            {},
            lambda options: get_override_option_names(self.tokenizer, overrides),
        )

    def read_vocabulary(self) -> Vocabulary:
        tokenizer = self.tokenizer
        if self.is_fast:
            unk_id, eos_id = self._get_special_id("unk_token"), self._get_special_id("eos_token")
            vocabulary = tokenizers.read_tokenizer(tokenizer.backend_tokenizer, unk_id, eos_id)
            if not self.find_overrides():
                return vocabulary
        else:
            vocabulary = read_slow_tokenizer(tokenizer)
        pad_id = self._get_special_id("pad_token")
        vocabulary = detect_ctc_blank(vocabulary.as_custom_decoding(), tokenizer, pad_id)
        return whisper.add_timestamp_ids(tokenizer, vocabulary)

    def read_settings(self) -> SettingsSnapshot:
        return SettingsSnapshot(self.tokenizer, _SETTING_NAMES)

    def get_fingerprint(self) -> Hashable:
        tokenizer = self.tokenizer
        settings = (
            self._get_special_id("unk_token"),
            self._get_special_id("eos_token"),
            *self.find_overrides(),
        )
        if self.is_fast:
            return settings, tokenizers.get_fingerprint(tokenizer.backend_tokenizer)
        sizes = tokenizer.vocab_size, len(tokenizer.added_tokens_decoder)
        return settings, sizes, *tokenizer.all_special_tokens

    def get_components(self) -> Iterable[tuple[object, Iterable[str]]]:
        return [(self.tokenizer.backend_tokenizer, tokenizers.MUTATORS)] if self.is_fast else []

    def create_pipeline(self, options: Options) -> DecodePipeline:
        skip_special, applies_cleanup = (
            bool(options.get("skip_special_tokens")),
            self._applies_cleanup(options),
        )
        filters: tuple[TextFilter, ...] = (SPACE_CLEANUP,) if applies_cleanup else ()
        if self.vocabulary.has_table:
            return self.create_table_pipeline(skip_special, filters)
        if self.is_fast and not self.overrides:
            rust_backend = self.tokenizer.backend_tokenizer
            return tokenizers.create_chain_pipeline(self, rust_backend, skip_special, filters)
        return create_override_pipeline(self, self.overrides, options, applies_cleanup)

    def create_custom_pipeline(self, options: Options) -> DecodePipeline:
        return self.create_pipeline(options)

    def get_probe_options(self) -> list[Options]:
        """transformers logs a warning for a cleanup option that it ignores, so that option is not probed."""
        cleanup_options = [] if self._ignores_cleanup() else [{CLEANUP_OPTION: True}]
        return [{}, {"skip_special_tokens": True}, *cleanup_options]

    def encode(self, text: str) -> list[int]:
        if self.is_fast:  # `tokenizer.encode` would reset the truncation and padding settings
            return tokenizers.encode_text(self.tokenizer.backend_tokenizer, text)
        ids: list[int] = self.tokenizer.convert_tokens_to_ids(self.tokenizer.tokenize(text))
        return ids

    def _find_effective_overrides(self, options: Options) -> Overrides:
        """A `decode` that disagrees with the table counts as an override from an unknown module."""
        overrides = self.find_overrides()
        return {"decode": ""} if not overrides and self.vocabulary.candidate_table else overrides

    def _applies_cleanup(self, options: Options) -> bool:
        is_requested = options.get(CLEANUP_OPTION)
        if is_requested is None:
            is_requested = getattr(self.tokenizer, CLEANUP_OPTION, False)
        if is_requested and self._ignores_cleanup():
            return bool(getattr(self.tokenizer, _FORCE_CLEANUP_ATTRIBUTE))
        return bool(is_requested)

    def _ignores_cleanup(self) -> bool:
        if not self.is_fast or not hasattr(self.tokenizer, _FORCE_CLEANUP_ATTRIBUTE):
            return False
        return isinstance(self.tokenizer.backend_tokenizer.model, sys.modules["tokenizers"].models.BPE)

    def _get_special_id(self, attribute_name: str) -> int | None:
        # Reading an unset attribute such as `tokenizer.unk_token` may log an error; reading the map does not.
        token = self.tokenizer.special_tokens_map.get(attribute_name)
        token_id: int | None = None if token is None else self.tokenizer.convert_tokens_to_ids(token)
        return token_id
