"""Convert a file or a text to rows of ids, within the command's size limits. Nothing is unpickled."""

from __future__ import annotations

import csv
import io
import json
import re
from collections.abc import Sequence
from typing import BinaryIO, NamedTuple

import numpy as np

from ..ids import IdArray, Rows, convert_to_rows
from .id_literals import ParsedValue, parse_literals
from .id_numbers import IdParseError, NotANumberError, parse_numbers
from .id_tables import parse_table

MAX_BYTES = 256 * 2**20
MAX_ROWS = 2_000_000

_BINARY_SIGNATURES = (b"PK\x03\x04", b"\x1f\x8b", b"\x80")  # zip, gzip and pickle
_IGNORED_MARKUP = re.compile(r"```\w*|\Asep=.")  # a Markdown code fence, or Excel's delimiter line
# A name before the ids, as in `input_ids = ` or `Token IDs:`. The lookahead excludes names of other values.
_NAME_PREFIX = re.compile(
    r"""\s*(["']?)(?![\w ]{0,200}(?:cuda|device|mask|shape|size|len|count|total|num|type|position|logit))"""
    r"""(?:[a-z_]\w{0,40}(?: [a-z_]\w{0,40}){0,4}\1 *[:=]|\w{0,40}(?:id|token|label)s?\1 *[\r\n])""",
    re.IGNORECASE,
)
_FLAT_LIST = re.compile(r"\[[^\[\]]*\]")
_FIRST_LINE_HINT = "; remove a title or a comment, or name the id column input_ids in a header"


class IdInput(NamedTuple):
    """Rows from a .npy file keep the file's dtype, and are converted one at a time during decoding."""

    rows: Rows
    is_nested: bool


def read_ids(file: BinaryIO) -> IdInput:
    data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise ValueError(f"the input is over the limit of {MAX_BYTES // 2**20} MiB; split it")
    if data.startswith(np.lib.format.MAGIC_PREFIX):
        return _read_array(data)
    if data.startswith(_BINARY_SIGNATURES):
        raise ValueError(
            "the input is a pickle or an archive (.pt, .npz, .xlsx, .gz); save the ids as .npy or text"
        )
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        raise ValueError(
            "the input is neither .npy nor Unicode text; save the ids as .npy or UTF-8"
        ) from None
    del data
    is_table_file = str(getattr(file, "name", "")).lower().endswith((".csv", ".tsv"))
    if is_table_file and text.startswith(("0\n", "0\r")):
        raise ValueError(
            "line 1: this 0 may be the header that pandas gives a column. If so, remove it; "
            "if it is an id, put a header such as 'ids' above it"
        )
    return parse_ids(text)


def parse_ids(text: str) -> IdInput:
    """Numbers without brackets or a header are one sequence, however many lines they occupy."""
    # On Windows, `csv.writer` ends a line with "\r\r\n" unless the file was opened with `newline=""`.
    text = text.replace("\u2212", "-").replace("\r\r\n", "\r\n").lstrip("\ufeff")
    text = _IGNORED_MARKUP.sub(lambda match: " " * len(match[0]), text)
    _validate_row_count(_estimate_row_count(text))
    try:
        values = _parse_text(text)
    except csv.Error as error:
        raise ValueError(f"the input is not a table of ids ({error})") from None
    except IdParseError as error:
        raise ValueError(_format_parse_error(error, text)) from None
    rows, is_nested = convert_to_rows(values)
    _validate_row_count(len(rows))
    return IdInput(rows, is_nested)


def _parse_text(text: str) -> ParsedValue:
    if (table_values := parse_table(text)) is not None:
        return table_values
    start = name.end() if (name := _NAME_PREFIX.match(text)) else 0
    if not any(bracket in text for bracket in "[({"):
        if not len(ids := parse_numbers(text, start, len(text))):
            raise ValueError("the input holds no ids")
        return ids
    values = _normalize_nulls(list(parse_literals(text, start)))
    if not all(isinstance(value, list | np.ndarray) for value in values):
        return values
    if len(values) == 1:
        return _normalize_nulls(values[0]) if isinstance(values[0], list) else values[0]
    rows: list[ParsedValue] = []
    for value in values:
        if isinstance(value, list) and value and isinstance(value[0], list):
            rows += value  # a batch
        else:
            rows.append(value)
    return rows


def _normalize_nulls(values: Sequence[ParsedValue]) -> list[ParsedValue]:
    """A null among rows is an empty row, and a record with null among single ids is a missing id."""
    value_types = set(map(type, values))
    if value_types.isdisjoint((list, np.ndarray)):
        return list(values)
    if int in value_types:
        return [None if isinstance(value, list) and not value else value for value in values]
    return [[] if value is None else value for value in values]


def _format_parse_error(error: IdParseError, text: str) -> str:
    line_start = text.rfind("\n", 0, error.offset) + 1
    line_number = text.count("\n", 0, line_start) + 1
    is_first_of_several_lines = not text[:line_start].strip() and "\n" in text.strip()
    hint = _FIRST_LINE_HINT if isinstance(error, NotANumberError) and is_first_of_several_lines else ""
    return f"line {line_number}, column {error.offset - line_start + 1}: {error}{hint}"


def _read_array(data: bytes) -> IdInput:
    try:
        array: IdArray = np.atleast_1d(np.load(io.BytesIO(data), allow_pickle=False))
    except Exception as error:  # a damaged header raises anything from a TokenError to a MemoryError
        raise ValueError(f"the .npy input is damaged or holds pickled objects ({error})") from None
    # Validate the shape and the dtype on one element, without converting the whole array.
    convert_to_rows(array if array.ndim > 2 else array[..., :1][:1])
    if array.ndim == 1:
        return IdInput([array], False)
    _validate_row_count(len(array))
    return IdInput(array, True)


def _estimate_row_count(text: str) -> int:
    """Return a lower bound without parsing, so that an input with too many rows is rejected quickly."""
    if '"' in text or "'" in text:
        return text.count("\n{") + 1 if text.startswith("{") else 0
    return _FLAT_LIST.subn("", text)[1] if text.count("[") > MAX_ROWS else 0


def _validate_row_count(row_count: int) -> None:
    if row_count > MAX_ROWS:
        raise ValueError(f"the input has {row_count:,} rows, over the limit of {MAX_ROWS:,}; split it")
