"""Rewrite a stop pattern into the variants that matching on an incomplete text needs.

At the end of an incomplete text, an assertion about what follows (`\\b`, `$`, a lookahead) is undecided. The
*certain* variant treats an undecided assertion as false, so its matches survive any continuation. The
*possible* variant treats it as true. The *final* variant is the pattern itself, for the end of the stream.
All variants omit `\\K`, so that a match starts where the attempt started.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from .pattern_syntax import Element, ElementType, is_group_start, is_quantifier

# Inside a lookahead, a reference counts as undecided within this many characters of the end of the text.
_REFERENCE_LENGTH = 100
_LOOKAROUND_TYPES = (ElementType.LOOKAHEAD_START, ElementType.LOOKBEHIND_START)
# Anchor type -> the following text that decides it. Reading that text makes `regex` report a partial match.
_DECIDING_TEXT = {
    ElementType.FORWARD_ANCHOR: "(?s:.)",
    ElementType.END_ANCHOR: r"[^\n]|\n(?s:.)",
    ElementType.UNICODE_WORD_ANCHOR: "(?s:..)",
}
_ANCHOR_TYPES = (ElementType.START_ANCHOR, *_DECIDING_TEXT)
_HAS_NEXT_CHARACTER = "(?=(?s:.))"
_NUMERIC_ESCAPE = re.compile(r"\\\d+")
_ENUMERATED_CLASS = re.compile(r"\[(?:\\\W|[^\\^\[\]-])+\]")


class _Scope(NamedTuple):
    is_optimistic: bool
    is_in_lookahead: bool  # whether the innermost lookaround is a lookahead
    ending: str  # the source that closes the group


def write_final_variant(elements: list[Element]) -> str:
    return "".join(map(_get_source, elements))


def write_certain_variant(elements: list[Element]) -> str:
    return _write_bound(elements, is_optimistic=False)


def write_possible_variant(elements: list[Element]) -> str:
    return _write_bound(elements, is_optimistic=True)


def write_context_free_variant(elements: list[Element]) -> str:
    """Remove all assertions. A character that cannot begin this variant cannot begin a match anywhere."""
    any_text = Element(ElementType.REFERENCE, "(?:(?s:.)*)")  # a referenced group may be inside a lookaround
    return _write_without_assertions(
        [any_text if element.type is ElementType.REFERENCE else element for element in elements], "{0}"
    )


def write_naming_variant(elements: list[Element]) -> str:
    """Return a pattern that fully matches the name of each special token that the stop pattern *names*.

    A pattern names a token if consecutive elements can match its whole name, with literals for the first and
    the last character. A class such as `[>\\]]` counts as a literal unless it is repeated, because `re`
    parses alternatives into one. The elements before and after the name match the empty text.
    """
    rewritten: list[Element] = []
    for index, element in enumerate(elements):
        source = element.source
        is_repeated = index + 1 < len(elements) and is_quantifier(elements[index + 1])
        if element.type is ElementType.LITERAL or (_ENUMERATED_CLASS.fullmatch(source) and not is_repeated):
            source = rf"(?:{source}|\A|\Z)"
        elif element.type is ElementType.CHARACTER_CLASS:
            source = rf"(?:(?!\A){source}(?!\Z)|\A|\Z)"
        elif element.type is ElementType.REFERENCE:
            source = r"(?:(?!\A)(?s:.)*(?!\Z)|\A|\Z)"
        elif is_quantifier(element) and len(source) > 1:
            source = source.removesuffix("+")  # a possessive repeat would not backtrack to the empty matches
        rewritten.append(Element(element.type, source))
    return _write_without_assertions(rewritten, "?")


def _get_source(element: Element) -> str:
    if element.type is ElementType.KEEP:
        return "(?:)"
    # A removed comment must not join a brace or a number to the characters after it.
    if element.source == "{":
        return r"\{"
    return f"(?:{element.source})" if _NUMERIC_ESCAPE.fullmatch(element.source) else element.source


def _write_bound(elements: list[Element], is_optimistic: bool) -> str:
    """In an optimistic lookahead, each element also matches at the end of the text."""
    parts: list[str] = []
    scopes = [_Scope(is_optimistic, is_in_lookahead=False, ending="")]
    for element in elements:
        scope = scopes[-1]
        is_open_ended = scope.is_optimistic and scope.is_in_lookahead
        if element.type in _LOOKAROUND_TYPES:
            is_negated = element.source.endswith("!")
            is_lookahead = element.type is ElementType.LOOKAHEAD_START
            parts.append(f"(?:{_HAS_NEXT_CHARACTER}{element.source}" if is_open_ended else element.source)
            scopes.append(
                _Scope(scope.is_optimistic != is_negated, is_lookahead, r")|\Z)" if is_open_ended else ")")
            )
        elif is_group_start(element):
            parts.append(element.source)
            scopes.append(scope._replace(ending=")"))
        elif element.type is ElementType.GROUP_END:
            parts.append(scopes.pop().ending)
        elif element.type in _DECIDING_TEXT:
            is_decided = _DECIDING_TEXT[element.type]
            parts.append(
                f"(?:(?={is_decided}){element.source}"
                + (f"|(?!{is_decided}))" if scope.is_optimistic else ")")
            )
        else:
            parts.append(_write_open_ended(element) if is_open_ended else _get_source(element))
    return "".join(parts)


def _write_open_ended(element: Element) -> str:
    source = _get_source(element)
    if element.type in (ElementType.LITERAL, ElementType.CHARACTER_CLASS):
        return rf"(?:{source}|\Z)"
    if element.type is ElementType.START_ANCHOR:
        return rf"(?:{_HAS_NEXT_CHARACTER}{source}|\Z)"
    if element.type is ElementType.REFERENCE:
        return rf"(?:{source}|(?s:.){{0,{_REFERENCE_LENGTH}}}\Z)"
    return source


def _write_without_assertions(elements: list[Element], lookaround_quantifier: str) -> str:
    """A lookaround becomes a group with `lookaround_quantifier`, so that its capture groups still exist."""
    parts: list[str] = []
    group_endings: list[str] = []
    for element in elements:
        source = _get_source(element)
        if element.type in _ANCHOR_TYPES:
            source = "(?:)"
        elif element.type in _LOOKAROUND_TYPES:
            source = "(?:(?:"
            group_endings.append(f"){lookaround_quantifier})")
        elif is_group_start(element):
            is_conditional = element.type is ElementType.CONDITIONAL_START or source.startswith("(?(")
            source = (
                "(?:|" if is_conditional else "(?:" if element.type is ElementType.ATOMIC_START else source
            )
            group_endings.append(")")
        elif element.type is ElementType.GROUP_END:
            source = group_endings.pop()
        parts.append(source)
    return "".join(parts)
