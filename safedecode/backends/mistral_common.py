"""The tokenizers of mistral-common, and the transformers classes that contain one."""

from __future__ import annotations

import re
from collections.abc import Hashable
from functools import partial
from typing import TYPE_CHECKING, Any

from ..decoding.filters import SPACE_CLEANUP, RegexDeletionFilter
from ..decoding.pipeline import DecodePipeline, TextFilter
from ..vocabulary import Vocabulary, convert_to_latin1
from . import handlers, sentencepiece
from .base import Backend, Options
from .tiktoken import convert_ranks_to_table
from .transformers import TransformersBackend, is_version_5
from .transformers_native import CLEANUP_OPTION, Overrides, is_transformers_module

if TYPE_CHECKING:
    from ..engine import DecodeEngine

_PACKAGE = "mistral_common.tokens.tokenizers"
# transformers 5 deletes the language tag at the start of the output of Mistral's speech models.
_LANGUAGE_TAG_FILTER = RegexDeletionFilter(
    re.compile(r"\Alang:[a-z]{2}"), re.compile(r"\A(?:l|la|lan|lang|lang:[a-z]?)\Z"), True
)


def _get_inner_tokenizer(tokenizer: Any) -> Any:
    """Return the `Tekkenizer` or `SentencePieceTokenizer` that `tokenizer` is or contains."""
    while not hasattr(tokenizer, "n_words"):
        tokenizer = getattr(tokenizer, "instruct_tokenizer", None) or tokenizer.tokenizer
    return tokenizer


def _read_tekken(tekken: Any) -> Vocabulary:
    special_count = tekken.num_special_tokens
    token_bytes = convert_ranks_to_table(tekken._model._mergeable_ranks, tekken.n_words, special_count)
    specials = {token_id: tekken.id_to_piece(token_id) for token_id in range(special_count)}
    token_bytes[:special_count] = map(convert_to_latin1, specials.values())
    unk_id = next((token_id for token_id, text in specials.items() if text == "<unk>"), None)
    return Vocabulary(token_bytes, specials, unk_id=unk_id, eos_id=tekken.eos_id)


def _join_pieces(tokenizer: Any, ids: list[int]) -> str:
    return "".join(map(tokenizer.id_to_piece, ids))


def _import_policy_enum() -> Any:
    from mistral_common.tokens.tokenizers.base import SpecialTokenPolicy

    return SpecialTokenPolicy


def _decode_with_specials(engine: DecodeEngine, ids: Any, options: Options) -> object:
    return engine.decode(ids, {"skip_special_tokens": False})


_is_special_id = handlers.make_predicate_handler("is_special")


def _is_special(engine: DecodeEngine, token: Any, options: Options) -> object:
    if isinstance(token, str):
        return engine.tokenizer.is_special(token)
    return _is_special_id(engine, token, options)


class _BaseMistralBackend(Backend):
    """Reads the inner tokenizer, whose vocabulary is immutable."""

    def __init__(self, tokenizer: Any) -> None:
        self._inner_tokenizer = _get_inner_tokenizer(tokenizer)
        self._is_tekken = hasattr(self._inner_tokenizer, "id_to_byte_piece")
        super().__init__(tokenizer)

    def read_vocabulary(self) -> Vocabulary:
        if self._is_tekken:
            return _read_tekken(self._inner_tokenizer)
        return sentencepiece.read_processor(self._inner_tokenizer._model)

    def encode(self, text: str) -> list[int]:
        ids: list[int] = self._inner_tokenizer.encode(text, bos=False, eos=False)
        return ids

    def _create_inner_pipeline(self, skip_special: bool, filters: tuple[TextFilter, ...]) -> DecodePipeline:
        if not skip_special and not self._is_tekken:
            # With specials shown, `SentencePieceTokenizer` returns raw pieces such as "▁Hello<0x0A>".
            window = self.create_window(partial(_join_pieces, self._inner_tokenizer), False)
        elif self.vocabulary.has_table:
            return self.create_table_pipeline(skip_special, filters)
        else:
            window = sentencepiece.create_processor_window(self, self._inner_tokenizer._model, skip_special)
        return DecodePipeline(window, filters)


class MistralBackend(_BaseMistralBackend):
    wrapped_classes = (
        f"{_PACKAGE}.tekken.Tekkenizer",
        f"{_PACKAGE}.sentencepiece.SentencePieceTokenizer",
        f"{_PACKAGE}.mistral.MistralTokenizer",
    )
    handlers = {  # noqa: RUF012
        "decode": handlers.decode,
        "to_string": _decode_with_specials,
        "id_to_piece": handlers.make_lookup_handler("id_to_piece"),
        "id_to_byte_piece": handlers.make_lookup_handler("id_to_byte_piece", str.encode),
        "is_byte": handlers.make_predicate_handler("is_byte"),
        "is_special": _is_special,
    }

    def get_option_names(self) -> tuple[str, ...]:
        return "skip_special_tokens", "special_token_policy"

    def get_probe_options(self) -> list[Options]:
        return [{"special_token_policy": _import_policy_enum().IGNORE}]

    def create_pipeline(self, options: Options) -> DecodePipeline:
        policies = _import_policy_enum()
        if options.get("special_token_policy") is not None:
            policy = policies(options["special_token_policy"])
        elif "skip_special_tokens" in options:
            policy = policies.IGNORE if options["skip_special_tokens"] else policies.KEEP
        else:
            policy = getattr(self._inner_tokenizer, "_special_token_policy", policies.IGNORE)
        if policy is not policies.RAISE:
            return self._create_inner_pipeline(policy is policies.IGNORE, ())
        # The library decodes, so that a special token raises the library's own error.
        decode = partial(self._inner_tokenizer.decode, special_token_policy=policy)
        special_ids = frozenset(self.vocabulary.specials)
        return DecodePipeline(self.create_window(decode, False, excluded_prompt_ids=special_ids))


class MistralTransformersBackend(_BaseMistralBackend, TransformersBackend):
    wrapped_classes = (
        "transformers.tokenization_mistral_common.MistralCommonBackend",
        "transformers.tokenization_mistral_common.MistralCommonTokenizer",
    )
    base_option_names = ("skip_special_tokens", CLEANUP_OPTION)

    def find_overrides(self) -> Overrides:
        return {
            name: module
            for name, module in super().find_overrides().items()
            if not is_transformers_module(module)
        }

    def read_vocabulary(self) -> Vocabulary:
        vocabulary = super().read_vocabulary()
        return vocabulary.as_custom_decoding() if self.find_overrides() else vocabulary

    def get_fingerprint(self) -> Hashable:
        return tuple(self.find_overrides())

    def create_pipeline(self, options: Options) -> DecodePipeline:
        if self.overrides:
            return TransformersBackend.create_pipeline(self, options)
        skip_special, applies_cleanup = bool(options.get("skip_special_tokens")), options.get(CLEANUP_OPTION)
        if not is_version_5():
            applies_cleanup = applies_cleanup or self.tokenizer.cleanup_tokenization_spaces
        elif applies_cleanup is None:
            applies_cleanup = self.tokenizer.clean_up_tokenization_spaces
        filters: tuple[TextFilter, ...] = (SPACE_CLEANUP,) if applies_cleanup else ()
        if skip_special and is_version_5():
            filters += (_LANGUAGE_TAG_FILTER,)
        return self._create_inner_pipeline(skip_special, filters)
