"""Parse ids in a CSV or TSV table, as pandas and spreadsheets save one.

Each record below the header gives exactly one element of the result, even if its cell is empty, so the output
stays aligned with the table. A title, the header and the index column are never read as ids.
"""

from __future__ import annotations

import csv
import io
import re
import reprlib
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from .id_literals import ID_KEYS, ParsedValue, parse_literals
from .id_numbers import IdParseError, NotANumberError, parse_number, parse_numbers

_SCAN_LENGTH = 100_000  # the characters that are searched for a header or an index column
_SCAN_LINE_COUNT = 100
_NO_DELIMITER = "\x1f"  # for a table of one column, in which an unquoted comma separates ids

_ID_NAMES = {*ID_KEYS, *(key.removesuffix("s") for key in ID_KEYS)}
# In order of preference. A column named "id" often numbers the rows.
_ID_NAME_GROUPS = ({"input_ids"}, _ID_NAMES - {"id"}, {"id"})
_INDEX_NAMES = ("", "index", "Unnamed: 0")
_EMPTY_CELLS = {"", "None", "null", "NULL", "NA", "<NA>", "NaN", "nan"}

_COMMENT_MARKER = re.compile(r"\s*#(?:\s+|$)")
# A line above the header is a title if it has a letter or no digit, and no list or named ids.
_TITLE = re.compile(
    r"\s*#|(?!.*(?:[\[{]|(?:id|token|label)s?\W*[:=]\s*-?\d))(?:.*[^\W\d_]|\D*$)", re.IGNORECASE
)
_NUMERIC_CELL = re.compile(r"""\[|(?:^|[,;\t])["\s]*-?\d[-\d. ]*["\s]*(?:$|[,;\t])""")
_UNIT_CELL = re.compile(r"\s*(?:(?:-|\(\D+\)|\[\D+\])\s*)?")  # "-", "(ms)", "[ms]" or empty
_ID_SEPARATOR = re.compile(r"[\s,;]+")
# A cell that may be one number with thousands separators, Indian digit groups or a decimal comma.
_FORMATTED_NUMBER = re.compile(r"-?(?:\d{1,3}(?:[,\s]\d{3})+|\d\d?(?:,\d\d)+,\d{3}|\d+,0)")


class _Header(NamedTuple):
    names: list[str]
    id_columns: list[int]
    delimiter: str
    offset: int  # of the header's line


class _Record(NamedTuple):
    id_cells: list[str]  # stripped
    offset: int


def parse_table(text: str) -> list[ParsedValue] | None:
    """Return the ids or the rows of ids, or None if `text` is not a table with a header."""
    lines = {match.start(): match[0] for match in _iter_lines(text)}
    header = _find_header(lines)
    if header is None:
        if not any(bracket in line for line in list(lines.values())[:1] for bracket in "[({"):
            _reject_numbering(list(lines.values()))
        return None
    if len(header.names) == 1 and '"' not in text:
        table_lines = [line for offset, line in lines.items() if offset >= header.offset]
        _reject_numbering(table_lines)
        if header.offset == min(lines) and _is_named_list(table_lines):
            return None
    records = list(_iter_records(text, header))
    if not records:
        raise IdParseError("the table has a header and no rows", header.offset)
    if not any(any(record.id_cells) for record in records):
        raise IdParseError(f"the column {header.names[header.id_columns[0]]!r} is empty", header.offset)
    if len(header.id_columns) > 1:
        return [_parse_row(record) for record in records]
    return _parse_column(records)


def _iter_lines(text: str) -> Iterator[re.Match[str]]:
    """Yield the first non-blank lines."""
    matches = (match for match in re.finditer(r"[^\r\n]+", text[:_SCAN_LENGTH]) if not match[0].isspace())
    return islice(matches, _SCAN_LINE_COUNT)


def _find_header(lines: dict[int, str]) -> _Header | None:
    """Return the last header before the data, since a title such as "Token IDs" also reads as a header."""
    header = None
    for offset, line in lines.items():
        is_data = header is not None and bool(_NUMERIC_CELL.search(line)) and not _COMMENT_MARKER.match(line)
        if header and is_data and sum(map(bool, header.names)) > 1:
            break
        if candidate := _parse_header(line, offset):
            header = candidate
        elif is_data or not _TITLE.match(line):
            break
    return header


def _parse_header(line: str, offset: int) -> _Header | None:
    if "[" in line or "{" in line:
        return None
    if marker := _COMMENT_MARKER.match(line):  # `numpy.savetxt` writes its header as a comment
        line = line[marker.end() :]
    delimiter = max(",;\t", key=line.count)
    names = [name.strip() for name in next(csv.reader([line], delimiter=delimiter), [])]
    named_columns = [column for column, name in enumerate(names) if column and name]
    if names and names[0] in _INDEX_NAMES and _is_consecutive([names[column] for column in named_columns], 0):
        return _Header(names, named_columns, delimiter, offset)
    normalized_names = [name.lower().replace(" ", "_") for name in names]
    for id_names in _ID_NAME_GROUPS:
        columns = [column for column, name in enumerate(normalized_names) if name in id_names]
        if len(columns) > 1:
            choices = " or ".join(names[column] for column in columns)
            raise IdParseError(f"cannot tell which column holds the ids: {choices}", offset)
        if columns:
            return _Header(names, columns, delimiter if len(names) > 1 else _NO_DELIMITER, offset)
    return None


def _is_named_list(lines: list[str]) -> bool:
    """Return whether `lines` are a name above one value, rather than a header above one cell per line."""
    name, *data_lines = map(str.strip, lines)
    if name.startswith("#"):
        return False
    return len(data_lines) == 1 or any(
        line.endswith((",", ";")) or line.count("[") > 1 or line.count("[") != line.count("]")
        for line in data_lines
    )


def _is_consecutive(cells: list[str], start: int) -> bool:
    return bool(cells) and all(
        cell in (f"{number}", f"{number}.", f"{number}.0") for number, cell in enumerate(cells, start)
    )


def _reject_numbering(lines: list[str]) -> None:
    """Raise an error if an unnamed column or the first line only numbers the rows or the columns."""
    rows = [line.replace(",", " ").replace(";", " ").split() for line in lines]
    if len(rows) < 2:
        return
    is_printed_frame = len(rows[0]) == len(rows[1]) - 1 and (len(rows) > 2 or _is_consecutive(rows[0], 0))
    if is_printed_frame or lines[0].startswith((",", ";")):
        rows = rows[1:]  # a header in which the index has no name
    column_count = len(rows[0])
    if column_count < 2 or (len(rows) > 1 and len(rows[1]) != column_count):
        return
    first_column = [row[0] for row in rows if len(row) == column_count and row[0] not in ("dtype:", "Name:")]
    if first_column[:1] == ["1."] and _is_consecutive(first_column, 1):
        raise IdParseError("this is a numbered list, whose numbers would be read as ids; remove them", 0)
    if _is_consecutive(first_column, 0) or (len(first_column) > 2 and _is_consecutive(first_column, 1)):
        message = "the first column counts the rows, and would be read as ids; remove it, or add a header"
        raise IdParseError(message, 0)
    if _is_consecutive(rows[0], 0):
        raise IdParseError("the first line numbers the columns, and would be read as ids; remove it", 0)


def _iter_records(text: str, header: _Header) -> Iterator[_Record]:
    """Yield the records below the header, without comments and without blank records at the end."""
    csv.field_size_limit(max(len(text), csv.field_size_limit()))
    file = io.StringIO(text, newline="")
    file.seek(header.offset)
    file.readline()
    column_count = len(header.names)
    first_offset = next_offset = file.tell()
    blank_records: list[_Record] = []
    for cells in csv.reader(file, delimiter=header.delimiter):
        offset, next_offset = next_offset, file.tell()
        is_blank = not any(map(str.strip, cells))
        if len(cells) == 1 and _COMMENT_MARKER.match(cells[0]):
            continue
        if is_blank and len(cells) < 2 <= column_count:  # an empty line; with one column it is an empty cell
            continue
        if any(map(str.strip, cells[column_count:])):
            raise IdParseError(f"this line has {len(cells)} cells, and the header {column_count}", offset)
        cells += [""] * (column_count - len(cells))
        record = _Record([cells[column].strip() for column in header.id_columns], offset)
        is_first_without_id = offset == first_offset and not is_blank and not any(record.id_cells)
        if is_first_without_id and all(map(_UNIT_CELL.fullmatch, cells)):
            raise IdParseError("this line holds units, like a second header row; remove it", offset)
        if is_blank and not (column_count == 1 and text.startswith('""', offset)):
            blank_records.append(record)
        else:
            yield from blank_records
            blank_records.clear()
            yield record


def _parse_row(record: _Record) -> ParsedValue:
    """Parse a record with one id per column. pandas pads a short row with empty cells at its end."""
    cells = record.id_cells
    while cells and not cells[-1]:
        cells.pop()
    return [None if cell in _EMPTY_CELLS else parse_number(cell, record.offset) for cell in cells]


def _parse_column(records: list[_Record]) -> list[ParsedValue]:
    """Return one id per record, or one row per record if any cell holds a list of ids."""
    values: list[ParsedValue] = []
    for (cell,), offset in records:
        try:
            values.append(_parse_cell(cell))
        except IdParseError as error:
            is_second_header_row = isinstance(error, NotANumberError) and not values
            hint = "; if this line is a second header row, remove it" if is_second_header_row else ""
            raise IdParseError(f"{error}{hint}", offset) from None
    if not any(isinstance(value, list | np.ndarray) for value in values):
        return values
    _reject_formatted_numbers(records)
    for index, value in enumerate(values):
        if value is None:
            values[index] = []
        elif isinstance(value, int):
            row: list[ParsedValue] = [value]
            values[index] = row
    return values


def _parse_cell(cell: str) -> ParsedValue:
    if cell in _EMPTY_CELLS:
        return None
    if "[" in cell or cell.endswith(")"):
        values = list(parse_literals(cell, 0))
        return values[0] if len(values) == 1 else values
    if _ID_SEPARATOR.search(cell):
        return parse_numbers(cell, 0, len(cell))
    return parse_number(cell, 0)


def _reject_formatted_numbers(records: list[_Record]) -> None:
    """A cell such as 22,557 is two ids only if another cell shows that the same character separates ids."""
    id_separators: set[str] = set()
    ambiguous_records: dict[str, _Record] = {}
    for record in records:
        cell = record.id_cells[0]
        if cell.endswith(("]", ")")) or not (separator := _ID_SEPARATOR.search(cell)):
            continue
        if _FORMATTED_NUMBER.fullmatch(cell):
            ambiguous_records.setdefault(separator[0], record)
        else:
            id_separators.add(separator[0])
    for character, ((cell,), offset) in ambiguous_records.items():
        if character not in id_separators:
            raise IdParseError(
                f"in {reprlib.repr(cell)} the separator may group thousands or mark decimals; "
                "write one id as a plain integer, and several ids in brackets",
                offset,
            )
