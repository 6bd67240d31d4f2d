"""The method handlers that several backends share."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

from ..ids import convert_to_batch, convert_to_row
from ..report import Substitute
from .base import Options

if TYPE_CHECKING:
    from ..engine import DecodeEngine

# Replaces one native method: (engine, the method's first argument, its other arguments by name) -> result.
MethodHandler: TypeAlias = Callable[["DecodeEngine", Any, Options], object]


def decode(engine: DecodeEngine, ids: Any, options: Options) -> object:
    return engine.decode_strictly(ids, options)


def decode_batch(engine: DecodeEngine, rows: Any, options: Options) -> list[str]:
    return engine.decode_rows(convert_to_batch(rows), engine.backend.validate_options(options))


def decode_bytes(engine: DecodeEngine, ids: Any, options: Options) -> bytes:
    byte_table = engine.get_byte_table(engine.backend.validate_options(options), "decode_bytes")
    return byte_table.join(engine.resolve_invalid_ids(convert_to_row(ids)))


def is_text(value: object) -> bool:
    """Return whether `value` is a string, or a list or batch of strings. Some methods accept these or ids."""
    while isinstance(value, (list, tuple)):
        value = next((item for item in value if not isinstance(item, (list, tuple)) or item), None)
    return isinstance(value, (str, bytes))


def make_sanitizing_handler(method_name: str) -> MethodHandler:
    """The handler calls the native method with valid ids only, so a text substitute is dropped."""

    def call_with_valid_ids(engine: DecodeEngine, ids: Any, options: Options) -> object:
        native_method = getattr(engine.tokenizer, method_name)
        return native_method(ids if is_text(ids) else engine.sanitize(ids), **options)

    return call_with_valid_ids


def make_lookup_handler(method_name: str, make_placeholder: Callable[[str], object] = str) -> MethodHandler:
    """The handler applies a native method that takes one id to one id, or to each id of a sequence."""

    def look_up_tokens(engine: DecodeEngine, ids: Any, options: Options) -> object:
        native_method = getattr(engine.tokenizer, method_name)
        if ids in engine.vocabulary:
            return native_method(ids, **options)

        def look_up_valid_ids(valid_ids: list[int]) -> list[object]:
            return [native_method(token_id, **options) for token_id in valid_ids]

        return engine.look_up_tokens(ids, look_up_valid_ids, make_placeholder)

    return look_up_tokens


def make_predicate_handler(method_name: str) -> MethodHandler:
    """Return a look-up handler whose result for an invalid id is False."""
    return make_lookup_handler(method_name, lambda substitute: False)


def convert_substitute_to_ids(engine: DecodeEngine, substitute: Substitute) -> list[int]:
    """Return ids that decode to `substitute`, if any do, for a native method that accepts only ids."""
    if not isinstance(substitute, str):
        return [] if substitute is None else [substitute]
    for token_id, text in engine.vocabulary.specials.items():
        if text == substitute:
            return [token_id]
    try:
        return engine.encode_exact_text(substitute)
    except ValueError:  # the vocabulary cannot represent the text; the invalid id is already reported
        return []
