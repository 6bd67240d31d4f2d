"""Parse ids in brackets: JSON, and the output of Python, numpy and torch. Nothing is evaluated."""

from __future__ import annotations

import ast
import json
import re
from collections.abc import Iterator, Mapping
from typing import NoReturn, TypeAlias

from ..ids import Id, IdArray
from .id_numbers import (
    INTEGER_RUN,
    SEPARATORS,
    IdParseError,
    parse_integer_run,
    parse_number,
    parse_numbers,
    reject_thousands_separators,
)

# An id, or ids in lists of any depth. `convert_to_rows` validates the shape.
ParsedValue: TypeAlias = "Id | IdArray | list[Id] | list[ParsedValue]"

MAX_DEPTH = 16
MAX_NODES = 2_000_000  # in one value that is not JSON; a run of plain integers is one node
ID_KEYS = ("input_ids", "token_ids", "ids", "tokens", "output_ids", "sequences", "labels")

_MIN_AMBIGUOUS_LENGTH = len("[1,234 5]")
_STRING = r"""'[^'\\]*(?:\\.[^'\\]*)*'|"[^"\\]*(?:\\.[^"\\]*)*\""""
_VALUE_START = re.compile(rf"[^{SEPARATORS}]")
_WORD = re.compile(rf"[^{SEPARATORS}\[({{]*")
_STRING_OR_BRACKET = re.compile(rf"""{_STRING}|["'()\[\]{{}}]""")
_LONG_FLAT_LIST = re.compile(r"\[[-0-9\s,]{4096,}\]")
# The parts of a printed value that are replaced before `ast.parse`. numpy prints no commas between values.
_REPLACED_PART = re.compile(
    rf"(?P<string>{_STRING})"
    rf"|(?<=[\[({SEPARATORS}])(?P<run>{INTEGER_RUN})"
    rf"|(?<=[\w.\])}}])(?P<separator>[{SEPARATORS}]+)(?=[-+\w.…\[({{])"
    rf"|(?!,)[{SEPARATORS}]"
)
_CONSTRUCTOR_NAME = re.compile(
    r"(?:(?:np|numpy|torch|jnp|mx)\.)?(?:[Aa]rray|tensor|(?:Long|Int)?Tensor|list|u?int\d*|float(?:32|64))"
)
_INEXACT_DTYPES = ("bool", "float16", "float8", "half")


def parse_literals(text: str, offset: int) -> Iterator[ParsedValue]:
    """Yield the top-level values of `text[offset:]`. A mapping yields its ids, or [] if they are null."""
    value: ParsedValue
    while match := _VALUE_START.search(text, offset):
        start = match.start()
        if flat_list := _LONG_FLAT_LIST.match(text, start):  # avoids one Python object per id
            value, offset = parse_numbers(text, start + 1, flat_list.end() - 1), flat_list.end()
        elif json_result := _try_parse_json(text, start):
            value, offset = json_result
        else:
            offset = _find_value_end(text, start)
            value = _ReprParser(text, start, offset).parse_value()
        has_string = text.find('"', start, offset) >= 0 or text.find("'", start, offset) >= 0
        if offset - start >= _MIN_AMBIGUOUS_LENGTH and not has_string:
            reject_thousands_separators(text, start, offset)
        yield value


def _select_id_keys(candidates: Mapping[str, object]) -> list[str]:
    """Return the keys that may hold the ids: a list that is not of strings, or failing that, a null."""
    if "input_ids" in candidates:
        return ["input_ids"]
    list_keys = [
        key
        for key, value in candidates.items()
        if isinstance(value, list) and not (value and isinstance(value[0], str))
    ]
    return list_keys or [key for key, value in candidates.items() if value is None][:1]


def _reject_json() -> NoReturn:
    """Abandon the JSON fast path. `_ReprParser` then accepts the value or reports the error's offset."""
    raise ValueError


def _extract_json_ids(value: object, depth: int = 0) -> ParsedValue:
    if isinstance(value, dict):
        keys = _select_id_keys({key: value[key] for key in ID_KEYS if key in value})
        if len(keys) != 1:
            _reject_json()
        ids = _extract_json_ids(value[keys[0]], depth + 1)
        return [] if ids is None else ids
    if isinstance(value, list) and depth < MAX_DEPTH:
        if {int}.issuperset(map(type, value)):
            return value
        return [_extract_json_ids(item, depth + 1) for item in value]
    # A top-level integer may be only the start of a word, as in "1-5".
    if value is None or (type(value) is int and depth):
        return value
    _reject_json()


def _create_json_object(pairs: list[tuple[str, object]]) -> dict[str, object]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        _reject_json()
    return mapping


_JSON_DECODER = json.JSONDecoder(object_pairs_hook=_create_json_object)


def _try_parse_json(text: str, start: int) -> tuple[ParsedValue, int] | None:
    """Return the value at `start` and its end offset."""
    try:
        # `raw_decode` counts the preceding lines for each error, which would make JSON Lines quadratic.
        value, end = _JSON_DECODER.scan_once(text, start)  # type: ignore[attr-defined]
        return _extract_json_ids(value), end
    except (StopIteration, ValueError, RecursionError):
        return None


def _find_value_end(text: str, start: int) -> int:
    word = _WORD.match(text, start)
    if word and word[0] and not text.startswith("(", word.end()):
        return word.end()
    depth = 0
    for match in _STRING_OR_BRACKET.finditer(text, start):
        if match[0] in "\"'":
            raise IdParseError("a quote is never closed; was the input cut short?", match.start())
        depth += (match[0] in "([{") - (match[0] in ")]}")
        if depth > MAX_DEPTH:
            raise IdParseError(f"nested deeper than the limit of {MAX_DEPTH}", match.start())
        if depth <= 0:
            return match.end()
    raise IdParseError("the input ends before its last bracket; was it cut short?", len(text))


class _ReprParser:
    """Parses one printed value as a Python expression of the same length, so that `ast` offsets are valid."""

    def __init__(self, text: str, start: int, end: int) -> None:
        self._text = text[start:end]
        self._start = start
        self._runs_by_offset: dict[int, str] = {}

    def parse_value(self) -> ParsedValue:
        if not self._text.endswith((")", "]", "}")) or self._text[0] in ")]}":
            return parse_number(self._text, self._start)
        source = _REPLACED_PART.sub(self._replace_part, self._text)
        if not source.isascii():  # `ast` counts offsets in bytes; `parse_number` reports the character
            index = next(index for index, character in enumerate(source) if not character.isascii())
            return parse_number(source[index], self._start + index)
        if source.count(",") > MAX_NODES:
            message = f"this print-out has over {MAX_NODES:,} parts; save the ids as JSON or .npy"
            raise IdParseError(message, self._start)
        try:
            tree = ast.parse(source, mode="eval")
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            column = max(getattr(error, "offset", None) or 1, 1)
            message = "this is not a list of ids as Python, numpy or torch prints one"
            raise IdParseError(message, self._start + column - 1) from None
        return self._convert_node(tree.body)

    def _replace_part(self, match: re.Match[str]) -> str:
        length = len(match[0])
        if match["string"]:  # `_get_source` reads the contents from the original text
            return f'"{"?" * (length - 2)}"'
        if match["run"]:
            self._runs_by_offset[match.start()] = match["run"]
            return "0,".ljust(length)
        return ("," if match["separator"] else " ").ljust(length)

    def _make_error(self, message: str, node: ast.expr) -> IdParseError:
        return IdParseError(message, self._start + node.col_offset)

    def _get_source(self, node: ast.expr) -> str:
        return self._text[node.col_offset : node.end_col_offset]

    def _convert_node(self, node: ast.expr) -> ParsedValue:
        if isinstance(node, ast.List | ast.Tuple):
            values: list[ParsedValue] = []
            for item in node.elts:
                run = self._runs_by_offset.get(item.col_offset)
                values += parse_integer_run(run).tolist() if run else [self._convert_node(item)]
            return values
        if isinstance(node, ast.Dict):
            return self._convert_mapping(node)
        if isinstance(node, ast.Call) and _CONSTRUCTOR_NAME.fullmatch(self._get_source(node.func)):
            return self._convert_call(node)
        return parse_number(self._get_source(node), self._start + node.col_offset)

    def _convert_call(self, node: ast.Call) -> ParsedValue:
        for keyword in node.keywords:
            dtype = self._get_source(keyword.value)
            if keyword.arg == "dtype" and any(name in dtype for name in _INEXACT_DTYPES):
                raise self._make_error(f"an array of {dtype} cannot hold token ids exactly", node)
        if len(node.args) != 1 or node.args[0].col_offset in self._runs_by_offset:
            raise self._make_error(f"{self._get_source(node.func)}(...) should hold one value", node)
        return self._convert_node(node.args[0])

    def _convert_mapping(self, node: ast.Dict) -> ParsedValue:
        names = [self._get_source(key)[1:-1] if key else "" for key in node.keys]
        candidates: dict[str, ast.expr] = {}
        for name, value in zip(names, node.values, strict=True):
            if name in candidates:
                raise self._make_error(f"the key {name!r} occurs twice", value)
            if name in ID_KEYS:
                candidates[name] = value
        keys = _select_id_keys({name: self._summarize_node(value) for name, value in candidates.items()})
        if not keys and names and all(map(str.isdigit, names)):
            raise self._make_error('these keys number the rows; in pandas, save with orient="records"', node)
        if len(keys) != 1:
            detail = f"it has {' and '.join(keys)}" if keys else f"expected one of: {', '.join(ID_KEYS)}"
            raise self._make_error(f"cannot tell which key holds the ids; {detail}", node)
        ids = self._convert_node(candidates[keys[0]])
        return [] if ids is None else ids

    def _summarize_node(self, node: ast.expr) -> object:
        """Return as much of the node's value as `_select_id_keys` reads: its type and its first item."""
        if isinstance(node, ast.List | ast.Tuple):
            return [getattr(item, "value", None) for item in node.elts[:1]]
        if isinstance(node, ast.Call):
            return []
        return None if self._get_source(node) in ("None", "null") else node
