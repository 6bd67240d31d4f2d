"""Any other object that has `decode(ids)` and a vocabulary size. Its decoding is treated as custom code."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, TypeAlias

from ..decoding.pipeline import DecodePipeline
from ..decoding.probes import Probes
from ..decoding.utf8 import REPLACEMENT
from ..ids import convert_to_batch, convert_to_list, convert_to_row
from ..settings import SettingsSnapshot
from ..vocabulary import Latin1, Vocabulary, convert_to_latin1, validate_size
from .base import Backend, Options
from .lenient_decode import LenientDecode

if TYPE_CHECKING:
    from ..engine import DecodeEngine

Token: TypeAlias = str | bytes | None  # a piece or a text; bytes; or None for a hole

SIZE_ATTRIBUTES = ("vocab_size", "get_vocab_size", "n_vocab")
# Methods that return one id's bytes or piece. Without one, each id is decoded.
_TOKEN_ACCESSORS = (
    "decode_token_bytes",
    "decode_single_token_bytes",
    "id_to_token",
    "id_to_piece",
    "convert_ids_to_tokens",
)
_SKIP_OPTION = "skip_special_tokens"
_ANCHOR_SEARCH_LIMIT = 4096


def get_vocabulary_size(tokenizer: object) -> int | None:
    """Return the first of `SIZE_ATTRIBUTES` that is an integer, or a method that returns one."""
    for name in SIZE_ATTRIBUTES:
        size: Any = getattr(tokenizer, name, None)
        with suppress(TypeError):
            return operator.index(size() if callable(size) else size)
    return None


def is_generic_tokenizer(tokenizer: object) -> bool:
    has_decode = callable(getattr(tokenizer, "decode", None)) and not isinstance(tokenizer, type)
    return has_decode and get_vocabulary_size(tokenizer) is not None


def _handle_decode(engine: DecodeEngine, ids: Any, options: Options) -> object:
    backend = engine.backend
    assert isinstance(backend, GenericBackend)
    if backend.returns_bytes:
        return engine.tokenizer.decode(engine.sanitize(ids), **options)
    return engine.decode(ids, options)


def _decode_batch(engine: DecodeEngine, rows: Any, options: Options) -> list[object]:
    return [_handle_decode(engine, row, options) for row in convert_to_batch(rows)]


class GenericBackend(Backend):
    handlers = {"decode": _handle_decode, "decode_batch": _decode_batch}  # noqa: RUF012
    handles_overrides = True

    @cached_property
    def returns_bytes(self) -> bool:
        return isinstance(self.tokenizer.decode([self._anchor_id]), bytes)

    def get_option_names(self) -> None:
        return None

    def read_settings(self) -> SettingsSnapshot:
        """The mutators of the class are unknown, so its size is compared on every decode."""
        return SettingsSnapshot(self.tokenizer, ("decode",), partial(get_vocabulary_size, self.tokenizer))

    def get_fingerprint(self) -> Hashable:
        return get_vocabulary_size(self.tokenizer)

    def read_vocabulary(self) -> Vocabulary:
        ids = self._find_ids()
        tokens: list[Token] = [None] * (max(ids, default=-1) + 1)
        for token_id in ids:
            tokens[token_id] = self._read_token(token_id)
        specials = self._find_specials([token_id for token_id in ids if tokens[token_id] is not None])
        if not any(isinstance(token, bytes) for token in tokens):
            return Vocabulary(
                pieces=[None if token is None else str(token) for token in tokens], specials=specials
            )
        return Vocabulary(list(map(_convert_to_table_entry, tokens)), specials).as_custom_decoding()

    def create_pipeline(self, options: Options) -> DecodePipeline:
        vocabulary = self.vocabulary
        removed_ids: frozenset[int] = frozenset()
        if not self._has_skip_option and options.pop(_SKIP_OPTION, False):
            removed_ids = frozenset(vocabulary.specials)
        strict_decode = partial(_call_decode, self.tokenizer, options)
        anchor_ids = self.cache.get_or_create((Probes,), partial(Probes.from_vocabulary, vocabulary)).word
        strict_decode(anchor_ids)  # an unknown option raises here, and is not mistaken for broken bytes
        decode = LenientDecode(strict_decode, removed_ids, anchor_ids, vocabulary.candidate_table)
        special_ids = sorted(vocabulary.specials)
        skips_specials = bool(special_ids) and not decode([special_ids[0], special_ids[-1]])
        pipeline = self.create_native_pipeline(decode, skips_specials)
        # A decoded token that is empty or contains U+FFFD may have lost bytes, which no table can restore.
        has_lossy_tokens = self._token_accessor is None and any(
            piece is not None and token_id not in vocabulary.specials and (not piece or REPLACEMENT in piece)
            for token_id, piece in enumerate(vocabulary.pieces)
        )
        return replace(pipeline, can_infer_table=not has_lossy_tokens)

    def create_custom_pipeline(self, options: Options) -> DecodePipeline:
        return self.create_pipeline(options)

    def encode(self, text: str) -> list[int]:
        if not hasattr(self.tokenizer, "encode"):
            return []
        encoding = self.tokenizer.encode(text)
        ids = self.vocabulary.filter_valid(
            convert_to_list(convert_to_row(getattr(encoding, "ids", encoding)))
        )
        return [token_id for token_id in ids if token_id not in self.vocabulary.specials]

    @cached_property
    def _anchor_id(self) -> int:
        """An id that decodes to letters, if there is one. A token after it is decoded as in mid-text."""
        decodable_ids = []
        for token_id in range(min(get_vocabulary_size(self.tokenizer) or 0, _ANCHOR_SEARCH_LIMIT)):
            with suppress(Exception):  # a hole or a partial character
                if _call_decode(self.tokenizer, {}, [token_id]).strip().isalpha():
                    return token_id
                decodable_ids.append(token_id)
        return decodable_ids[-1] if decodable_ids else 0

    @cached_property
    def _anchor_text(self) -> str:
        return _call_decode(self.tokenizer, {}, [self._anchor_id])

    @cached_property
    def _has_skip_option(self) -> bool:
        """Found by a call, since a compiled method may have no signature."""
        try:
            self.tokenizer.decode([self._anchor_id], **{_SKIP_OPTION: True})
        except TypeError:
            return False
        return True

    def _find_ids(self) -> list[int]:
        """The size may exclude added tokens, as in transformers, so the listed ids are included too."""
        size = validate_size(get_vocabulary_size(self.tokenizer) or 0, "the vocabulary size")
        listed_ids = {*self._read_listed_tokens("get_vocab"), *self._read_listed_tokens("special_tokens")}
        validate_size(max(listed_ids, default=0), "the highest token id")
        return sorted(listed_ids.union(range(size)))

    def _read_listed_tokens(self, attribute_name: str) -> dict[int, str]:
        """Invert the mapping of text to id that the attribute is or returns; {} if it is no mapping."""
        listed_tokens = getattr(self.tokenizer, attribute_name, None)
        if callable(listed_tokens):
            with suppress(TypeError, NotImplementedError):
                listed_tokens = listed_tokens()
        if not isinstance(listed_tokens, Mapping):
            return {}
        return {
            token_id: text
            for text, token_id in listed_tokens.items()
            if isinstance(text, str) and isinstance(token_id, int) and token_id >= 0
        }

    @cached_property
    def _token_accessor(self) -> Callable[[int], object] | None:
        """The first of `_TOKEN_ACCESSORS` that returns a token for one id."""
        accessors = (
            getattr(self.tokenizer, name) for name in _TOKEN_ACCESSORS if hasattr(self.tokenizer, name)
        )
        return next((accessor for accessor in accessors if _try_accessor(accessor, self._anchor_id)), None)

    def _read_token(self, token_id: int) -> Token:
        if self._token_accessor is None:
            return self._decode_token(token_id, REPLACEMENT)
        token = _try_accessor(self._token_accessor, token_id)
        # The accessor may not cover the added tokens that `decode` supports.
        return (self._decode_token(token_id, None) or None) if token is None else token

    def _decode_token(self, token_id: int, result_if_unknown_error: str | None) -> Token:
        """Return the mid-text output of `token_id`, which is bytes for a partial character."""
        options = {_SKIP_OPTION: False} if self._has_skip_option else {}
        try:
            output: str | bytes = self.tokenizer.decode([self._anchor_id, token_id], **options)
        except UnicodeDecodeError as error:
            output = error.object
        except LookupError:
            return None
        except Exception:  # a hole or a partial character; the type of the error does not say which
            return result_if_unknown_error
        if isinstance(output, str):
            return output.removeprefix(self._anchor_text)
        # `error.object` may start with a space that `decode` strips afterwards.
        return output.split(self._anchor_text.encode(), 1)[-1] if self._anchor_text else output

    def _find_specials(self, valid_ids: list[int]) -> dict[int, str]:
        """Return the tokens that the skip option skips; without that option, those in `special_tokens`."""
        if not self._has_skip_option:
            listed_tokens = self._read_listed_tokens("special_tokens")
            return {token_id: listed_tokens[token_id] for token_id in valid_ids if token_id in listed_tokens}
        specials = {}
        for token_id in valid_ids:
            with suppress(Exception):  # a partial character
                is_skipped = not _call_decode(self.tokenizer, {_SKIP_OPTION: True}, [token_id])
                if is_skipped and (text := _call_decode(self.tokenizer, {_SKIP_OPTION: False}, [token_id])):
                    specials[token_id] = text
        return specials


def _call_decode(tokenizer: Any, options: Options, ids: list[int]) -> str:
    output = tokenizer.decode(ids, **options)
    text: str = output.decode("utf-8", "replace") if isinstance(output, bytes) else output
    return text


def _try_accessor(accessor: Callable[[int], object], token_id: int) -> Token:
    try:
        token = accessor(token_id)
    except Exception:  # each library has its own error for a hole
        return None
    return token if isinstance(token, str | bytes) else None


def _convert_to_table_entry(token: Token) -> Latin1 | None:
    if isinstance(token, bytes):
        return token.decode("latin-1")
    return token and convert_to_latin1(token)
