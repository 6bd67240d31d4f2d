"""`safedecode decode --explain`: the effect of each id on a stream."""

from __future__ import annotations

from typing import Any, NamedTuple

from ..decoder import SafeDecoder, get_engine
from ..diagnostics.inspection import get_token_text
from ..ids import Id, Rows
from ..vocabulary import Reason
from .terminal import apply_color, format_table

MAX_EXPLAINED_IDS = 200_000


class TokenRecord(NamedTuple):
    """One line of the table. The field names are the keys of the JSON output."""

    position: int | None = None  # None for the text that `flush` returns
    id: Id = None
    piece: str | None = None
    bytes: str | None = None  # in hexadecimal
    text: str = ""
    held: bool = False
    invalid: Reason | None = None


def validate_id_count(rows: Rows) -> None:
    if (id_count := sum(map(len, rows))) > MAX_EXPLAINED_IDS:
        raise ValueError(f"--explain takes at most {MAX_EXPLAINED_IDS:,} ids, got {id_count:,}; pass fewer")


def explain_tokens(decoder: SafeDecoder, ids: list[Id], options: dict[str, Any]) -> list[TokenRecord]:
    """Return one record per id, and a last record if `flush` returns text."""
    vocabulary = get_engine(decoder).vocabulary
    # A separate decoder keeps the totals of `decoder` from counting each id twice, and never raises.
    stream = SafeDecoder(
        decoder,
        on_invalid="skip" if decoder.on_invalid == "raise" else decoder.on_invalid,
        replacement=decoder.replacement,
        id_map=decoder.id_map,
    ).stream(**options)
    records = []
    for position, token_id in enumerate(ids):
        text = stream.step(token_id)
        record = TokenRecord(position, token_id, text=text, held=stream.released < stream.consumed)
        if token_id is not None and token_id in vocabulary:
            hex_bytes = decoder.token_bytes(token_id).hex(" ") if decoder.has_table else None
            records.append(record._replace(piece=get_token_text(decoder, token_id), bytes=hex_bytes))
        else:
            records.append(record._replace(invalid=vocabulary.get_invalid_reason(token_id)))
    if text := stream.flush():
        records.append(TokenRecord(text=text))
    return records


def format_explanation(records: list[TokenRecord]) -> str:
    return format_table(map(_format_cells, records), ("position", "id", "piece", "bytes", "text", "state"))


def _format_cells(record: TokenRecord) -> list[str]:
    position, token_id = ("end", "") if record.position is None else (str(record.position), str(record.id))
    state = "held" if record.held else ""
    if record.invalid:
        token_id = apply_color(token_id, "red")
        state = apply_color(f"invalid: {record.invalid.replace('_', ' ')}", "red")
    # `repr` escapes control characters, and its quotes make spaces visible.
    piece, text = (repr(value) if value else "" for value in (record.piece, record.text))
    return [position, token_id, piece, record.bytes or "", text, state]
