"""Build a `PatternPrefix` from a pattern's syntax elements, by Glushkov's construction."""

from __future__ import annotations

from functools import lru_cache
from typing import Final, TypeAlias, final

from .character_filter import CharacterFilter
from .pattern_prefix import MAX_POSITIONS, NO_CODE_POINT, PREFIX_END, PatternPrefix, PrefixPosition
from .pattern_syntax import Element, ElementType, is_group_start, is_quantifier
from .regex_flags import compile_source

# The mask of the first positions, the mask of the last positions, and whether the empty text matches.
_Fragment: TypeAlias = tuple[int, int, bool]

_END_FRAGMENT: Final[_Fragment] = (PREFIX_END, 0, False)  # stands for syntax that the prefix does not include
_MAX_DEPTH: Final = 8  # nested groups
_MAX_FILTERS: Final = 8  # each may cost a compilation, and memory for its results
# The limits for one alternative, so that the later alternatives also get positions.
_MAX_SEQUENCE_POSITIONS: Final = 16
_MAX_SEQUENCE_FILTERS: Final = 4
_MAX_SHARED_FILTERS: Final = 64
_SUPPORTED_QUANTIFIERS: Final = ("?", "*", "+", "??", "*?", "+?")
_FLAG_GROUPS: Final = ("(?i-f:", "(?s:")  # `regex_translation.py` puts single characters in these


def read_prefix(elements: list[Element], flags: int, ignores_case: bool) -> PatternPrefix | None:
    """Return None unless the prefix requires a character. `flags` are the pattern's flags of `regex`."""
    for element in elements:
        is_flags_or_control_verb = element.type is ElementType.OPERATOR and element.source[0] == "("
        if is_flags_or_control_verb:
            return None
    return _PrefixReader(elements, flags, ignores_case).read()


@final
class _PrefixReader:
    def __init__(self, elements: list[Element], flags: int, ignores_case: bool) -> None:
        self._elements = elements
        self._flags = flags
        self._ignores_case = ignores_case
        self._index = 0  # of the next element
        self._positions: list[PrefixPosition] = []
        self._sources: list[str] = []  # of each position
        self._filter_count = 0

    def read(self) -> PatternPrefix | None:
        first_mask, last_mask, is_nullable = self._read_alternatives(0)
        if is_nullable or first_mask & PREFIX_END:
            return None
        self._add_edges(last_mask, PREFIX_END)
        if first_mask == 1:
            return PatternPrefix(self._positions, first_mask, self._positions[0])
        sources = [f"(?:{source})" for index, source in enumerate(self._sources) if first_mask >> index & 1]
        start = PrefixPosition(NO_CODE_POINT, _get_shared_filter("|".join(sources), self._flags))
        return PatternPrefix(self._positions, first_mask, start)

    def _read_alternatives(self, depth: int) -> _Fragment:
        """Read up to the end of the current group."""
        first_mask, last_mask, is_nullable = self._read_sequence(depth)
        while self._index < len(self._elements) and self._elements[self._index].source == "|":
            self._index += 1
            other_first_mask, other_last_mask, is_other_nullable = self._read_sequence(depth)
            first_mask |= other_first_mask
            last_mask |= other_last_mask
            is_nullable = is_nullable or is_other_nullable
        return first_mask, last_mask, is_nullable

    def _read_sequence(self, depth: int) -> _Fragment:
        first_mask, last_mask, is_nullable = 0, 0, True
        position_limit = min(len(self._positions) + _MAX_SEQUENCE_POSITIONS, MAX_POSITIONS)
        filter_limit = min(self._filter_count + _MAX_SEQUENCE_FILTERS, _MAX_FILTERS)
        while self._index < len(self._elements):
            element = self._elements[self._index]
            if element.type is ElementType.GROUP_END or element.source == "|":
                break
            is_reachable = is_nullable or last_mask != 0
            has_capacity = len(self._positions) < position_limit and self._filter_count < filter_limit
            item = self._read_atom(depth) if is_reachable and has_capacity else self._skip_atom()
            item_first_mask, item_last_mask, is_item_nullable = self._read_quantifier(item)
            self._add_edges(last_mask, item_first_mask)
            if is_nullable:
                first_mask |= item_first_mask
            last_mask = last_mask | item_last_mask if is_item_nullable else item_last_mask
            is_nullable = is_nullable and is_item_nullable
        return first_mask, last_mask, is_nullable

    def _read_atom(self, depth: int) -> _Fragment:
        elements, index = self._elements, self._index
        element = elements[index]
        if _is_character(element):
            self._index += 1
            is_exact_literal = element.type is ElementType.LITERAL and not self._ignores_case
            code_point = _get_code_point(element.source) if is_exact_literal else NO_CODE_POINT
            return self._add_position(element.source, code_point)
        if (
            element.source in _FLAG_GROUPS
            and _is_character(elements[index + 1])
            and elements[index + 2].type is ElementType.GROUP_END
        ):
            self._index += 3
            return self._add_position(f"{element.source}{elements[index + 1].source})", NO_CODE_POINT)
        if depth < _MAX_DEPTH and _is_plain_group(element):
            self._index += 1
            fragment = self._read_alternatives(depth + 1)
            self._index += 1
            return fragment
        return self._skip_atom()

    def _skip_atom(self) -> _Fragment:
        depth = 0
        while self._index < len(self._elements):
            element = self._elements[self._index]
            self._index += 1
            if is_group_start(element):
                depth += 1
            elif element.type is ElementType.GROUP_END:
                depth -= 1
            if not depth:
                break
        return _END_FRAGMENT

    def _read_quantifier(self, item: _Fragment) -> _Fragment:
        """Return `item` with the quantifier that follows it, if any."""
        quantifier = ""
        while self._index < len(self._elements) and is_quantifier(self._elements[self._index]):
            quantifier += self._elements[self._index].source
            self._index += 1
        if not quantifier:
            return item
        if quantifier not in _SUPPORTED_QUANTIFIERS:
            return _END_FRAGMENT
        first_mask, last_mask, is_nullable = item
        if quantifier[0] != "?":
            self._add_edges(last_mask, first_mask)
        return first_mask, last_mask, is_nullable or quantifier[0] != "+"

    def _add_position(self, source: str, code_point: int) -> _Fragment:
        character_filter = None
        if code_point == NO_CODE_POINT:
            character_filter = _get_shared_filter(source, self._flags)
            self._filter_count += 1
        mask = 1 << len(self._positions)
        self._positions.append(PrefixPosition(code_point, character_filter))
        self._sources.append(source)
        return mask, mask, False

    def _add_edges(self, source_mask: int, next_mask: int) -> None:
        while source_mask:
            index = source_mask.bit_length() - 1
            source_mask ^= 1 << index
            self._positions[index].next_mask |= next_mask


def _is_character(element: Element) -> bool:
    return element.type is ElementType.LITERAL or element.type is ElementType.CHARACTER_CLASS


def _is_plain_group(element: Element) -> bool:
    """Return whether `element` starts a group that has no flags and no condition."""
    source = element.source
    return element.type is ElementType.GROUP_START and (source in ("(", "(?:") or source.endswith(">"))


def _get_code_point(literal_source: str) -> int:
    """Return `NO_CODE_POINT` unless the source is the character itself, possibly after a backslash."""
    is_escaped_symbol = len(literal_source) == 2 and not literal_source[1].isalnum()
    return ord(literal_source[-1]) if len(literal_source) == 1 or is_escaped_symbol else NO_CODE_POINT


@lru_cache(maxsize=_MAX_SHARED_FILTERS)
def _get_shared_filter(source: str, flags: int) -> CharacterFilter:
    """Patterns that differ per request usually share their classes, and so the test results."""
    return CharacterFilter(compile_source(source, flags, None))
