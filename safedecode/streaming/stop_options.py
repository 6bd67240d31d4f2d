"""Validate a stream's stop options, and create their searches."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Final, Protocol, TypeAlias

from ..decoding.pipeline import TokenDecoder
from ..ids import Id, Ids, convert_to_list, convert_to_row
from .pattern_search import PatternSearch
from .stop_patterns import compile_stop_patterns, is_pattern
from .stop_search import MAX_STOP_LENGTH, LiteralSearch, StopSearch

MAX_STOPS: Final = 1000
MAX_STOP_IDS: Final = 100_000

_MAX_BYTES_PER_CHARACTER: Final = 4
_TRAILING_ID_LIMIT: Final = 256  # ids of whitespace or padding that may follow a marker in a prompt
_NO_IDS: Final[frozenset[Id]] = frozenset()


class CompiledPattern(Protocol):
    """A pattern of `re` or `regex`."""

    @property
    def pattern(self) -> str: ...


Stop: TypeAlias = str | CompiledPattern | Iterable[str | CompiledPattern] | None


def convert_to_stops(stop: Any) -> list[Any]:
    """Return the value of `stop` as a list of strings and patterns."""
    if stop is None:
        return []
    is_single = not isinstance(stop, (list, tuple)) and (
        isinstance(stop, (str, bytes, int)) or is_pattern(stop)
    )
    stops = [stop] if is_single else list(stop)
    if len(stops) > MAX_STOPS:
        raise ValueError(
            f"stop: at most {MAX_STOPS:,} stop strings and patterns are allowed, got {len(stops):,}"
        )
    for index, item in enumerate(stops):
        if isinstance(item, str):
            stops[index] = _validate_stop_string(item, "stop")
        elif not is_pattern(item):
            raise TypeError(
                f"stop: expected a str or a compiled pattern, got {type(item).__name__}; ids go in stop_ids"
            )
    return stops


def convert_to_marker(stop_after: object) -> str | None:
    if stop_after is None:
        return None
    if not isinstance(stop_after, str):
        raise TypeError(f"stop_after must be a str, got {type(stop_after).__name__}")
    return _validate_stop_string(stop_after, "stop_after")


def convert_to_stop_ids(stop_ids: Ids) -> frozenset[Id]:
    if stop_ids is None or (type(stop_ids) is tuple and not stop_ids):
        return _NO_IDS
    ids = convert_to_list(convert_to_row(stop_ids))
    if len(ids) > MAX_STOP_IDS:
        raise ValueError(f"stop_ids: at most {MAX_STOP_IDS:,} stop ids are allowed, got {len(ids):,}")
    return frozenset(ids)


def create_searches(stops: list[Any], include_stop: bool, context: str) -> list[StopSearch]:
    """Return the searches, with patterns first. `context` is the text before the searched text.

    A stop that is included in the output needs no holding, unless only later text decides its match.
    """
    strings = [stop for stop in stops if isinstance(stop, str)]
    searches: list[StopSearch] = []
    if len(strings) < len(stops):
        for pattern in compile_stop_patterns([stop for stop in stops if not isinstance(stop, str)]):
            searches.append(PatternSearch(pattern, not include_stop or pattern.looks_ahead, context))
    if strings:
        searches.append(LiteralSearch(strings, not include_stop))
    return searches


def ends_with_marker(prompt: Any, healed: str, marker: str, token_decoder: TokenDecoder) -> bool:
    """Return whether only whitespace follows `marker` in the prompt's text, with special tokens shown."""
    vocabulary = token_decoder.vocabulary
    last_ids = prompt[-(_MAX_BYTES_PER_CHARACTER * len(marker) + _TRAILING_ID_LIMIT) :]
    text = ""
    ordinary_ids: list[int] = []
    for token_id in vocabulary.filter_valid(last_ids):
        if token_id in vocabulary.specials:
            text += token_decoder.decode_continuation(ordinary_ids) if ordinary_ids else ""
            text += vocabulary.specials[token_id]
            ordinary_ids = []
        else:
            ordinary_ids.append(token_id)
    text += token_decoder.decode_continuation(ordinary_ids) if ordinary_ids else ""
    _, found_marker, following_text = (text + healed).rpartition(marker)
    return bool(found_marker) and not following_text.strip()


def _validate_stop_string(stop: str, parameter_name: str) -> str:
    if not 0 < len(stop) <= MAX_STOP_LENGTH:
        raise ValueError(
            f"{parameter_name}: a string has 1 to {MAX_STOP_LENGTH:,} characters, got {len(stop):,}"
        )
    return stop
