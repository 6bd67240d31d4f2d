"""Handlers for the response parsers of transformers, which accept only ids: text substitutes are encoded."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ..ids import Row, convert_to_row, convert_to_rows
from . import handlers
from .base import Options

if TYPE_CHECKING:
    from ..engine import DecodeEngine


def parse_response(engine: DecodeEngine, response: Any, options: Options) -> object:
    # transformers reads an empty list as a batch of no responses.
    valid_response = _convert_to_valid_ids(engine, response, result_if_all_skipped="")
    return engine.tokenizer.parse_response(valid_response, **_sanitize_prefix(engine, options))


def get_response_parser(engine: DecodeEngine, template: Any, options: Options) -> object:
    parser = engine.tokenizer.get_response_parser(template, **_sanitize_prefix(engine, options))
    if options.get("token_ids"):
        native_feed = parser.feed

        def feed_valid_ids(text: Any) -> object:
            return native_feed(text if isinstance(text, str) else _convert_row(engine, convert_to_row(text)))

        parser.feed = feed_valid_ids
    return parser


def _sanitize_prefix(engine: DecodeEngine, options: Options) -> Options:
    prefix = options.get("prefix")
    if prefix is None:
        return options
    return options | {"prefix": _convert_to_valid_ids(engine, prefix, result_if_all_skipped=[])}


def _convert_to_valid_ids(engine: DecodeEngine, ids: Any, result_if_all_skipped: object) -> object:
    if handlers.is_text(ids):
        return ids
    rows, is_nested = convert_to_rows(ids)
    valid_rows = [_convert_row(engine, row) for row in rows]
    if is_nested:
        return valid_rows
    return result_if_all_skipped if len(rows[0]) and not valid_rows[0] else valid_rows[0]


def _convert_row(engine: DecodeEngine, row: Row) -> list[int]:
    substituted_ids = engine.substitute_invalid_ids(row)
    return [
        token_id for item in substituted_ids for token_id in handlers.convert_substitute_to_ids(engine, item)
    ]
