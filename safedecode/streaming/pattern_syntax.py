"""Split the source of a `regex` pattern into syntax elements. `regex` has no public parser.

The source has already been compiled or generated, so it is valid. Character classes stay opaque.
"""

from __future__ import annotations

import re
from enum import Enum, auto
from typing import Final, final


class ElementType(Enum):
    LITERAL = auto()  # matches one specific character, apart from case
    CHARACTER_CLASS = auto()
    REFERENCE = auto()  # matches text of unknown length: a backreference, a recursion or a named list
    START_ANCHOR = auto()  # depends only on earlier text
    FORWARD_ANCHOR = auto()  # depends on the next character, and possibly on the previous one
    END_ANCHOR = auto()  # `$` outside multiline mode, which also matches before a final newline
    UNICODE_WORD_ANCHOR = auto()  # a word anchor under the WORD flag, which may read two characters
    KEEP = auto()  # `\K`
    GROUP_START = auto()
    ATOMIC_START = auto()
    CONDITIONAL_START = auto()  # the "(?" before a lookaround that is a condition
    LOOKAHEAD_START = auto()
    LOOKBEHIND_START = auto()
    GROUP_END = auto()
    OPERATOR = auto()  # a quantifier, an alternation, inline flags or a control verb


@final
class Element:
    """Immutable."""

    def __init__(self, element_type: ElementType, source: str) -> None:
        self.type = element_type
        self.source = source


# The first expression that matches decides. "[" stands for a whole character class.
_SYNTAX = (
    (ElementType.START_ANCHOR, r"\^|\\[AG]"),
    (ElementType.FORWARD_ANCHOR, r"\\[bBmMzZ]"),
    (ElementType.END_ANCHOR, r"\$"),
    (ElementType.KEEP, r"\\K"),
    (ElementType.CHARACTER_CLASS, r"[.\[]|\\[dDhsSwW]|\\[pP](?:\{[^}]*\}|.)"),
    (
        ElementType.REFERENCE,
        r"\\[gL]<[^>]*>|\\[RX]|\\(?![0-7]{3})[1-9]\d?|\(\?(?:R|[+-]?\d+|(?:&|P[>&=])\w+)\)",
    ),
    (
        ElementType.OPERATOR,
        r"\||(?:[*+?]|\{\s*(?:\d+|\d*\s*,\s*\d*)\s*\})[?+]?|\{[\d<=+,\s]*[deis][\d<=+,deis\s]*(?::(?:\[[^]]*\]|\\?.))?\}"
        r"|\(\*\w+\)|\(\?[\w-]*\)",
    ),
    (ElementType.LOOKAHEAD_START, r"\(\?[=!]"),
    (ElementType.LOOKBEHIND_START, r"\(\?<[=!]"),
    (ElementType.ATOMIC_START, r"\(\?>"),
    (ElementType.CONDITIONAL_START, r"\(\?(?=\(\?)"),
    (ElementType.GROUP_START, r"\((?:\?(?:\([^)]*\)|P?<\w+>|\||[\w-]*:))?"),
    (ElementType.GROUP_END, r"\)"),
    (ElementType.LITERAL, r"\\(?:N\{[^}]*\}|x..|u.{4}|U.{8}|[0-7]{3}|0[0-7]?|.)|."),
)
_ELEMENT = re.compile("|".join(f"({expression})" for _, expression in _SYNTAX), re.DOTALL)
_COMMENT = re.compile(r"\(\?#(?:\\.|[^)])*\)", re.DOTALL)
_VERBOSE_COMMENT = re.compile(r"\s+|#.*")
_INLINE_FLAGS = re.compile(r"\(\?(\w*)(?:-(\w*))?[:)]")
_POSIX_CLASS = re.compile(r"\[:[^\[\]]*:\]")
_SINGLE_CHARACTER_CLASS = re.compile(r"\[(?:\\\W|[^\\^])\]")
_SYNTAX_START_CHARACTERS: Final = "^$.[|*+?{()\\"


def is_group_start(element: Element) -> bool:
    return element.type in (
        ElementType.GROUP_START,
        ElementType.ATOMIC_START,
        ElementType.CONDITIONAL_START,
        ElementType.LOOKAHEAD_START,
        ElementType.LOOKBEHIND_START,
    )


def is_quantifier(element: Element) -> bool:
    return element.type is ElementType.OPERATOR and element.source[0] in "*+?{"


def looks_ahead(elements: list[Element]) -> bool:
    return any(
        element.type
        in (
            ElementType.FORWARD_ANCHOR,
            ElementType.END_ANCHOR,
            ElementType.UNICODE_WORD_ANCHOR,
            ElementType.LOOKAHEAD_START,
        )
        for element in elements
    )


def looks_behind(elements: list[Element]) -> bool:
    return any(
        element.type
        in (
            ElementType.START_ANCHOR,
            ElementType.FORWARD_ANCHOR,
            ElementType.UNICODE_WORD_ANCHOR,
            ElementType.LOOKBEHIND_START,
        )
        for element in elements
    )


def find_unsupported_syntax(elements: list[Element]) -> str | None:
    """Return the first syntax that depends on where a search began, or that cannot be left undecided."""
    for index, element in enumerate(elements):
        if element.source in (r"\G", "(*SKIP)"):
            return element.source
        if (
            element.type is ElementType.CONDITIONAL_START
            and elements[index + 1].type is ElementType.LOOKAHEAD_START
        ):
            return "a lookahead as a condition"
    return None


def split_pattern(source: str, flag_letters: str, has_nested_classes: bool) -> list[Element]:
    """Return the elements of `source`, without comments. `flag_letters` has those of "mwx" that are set."""
    elements: list[Element] = []
    flag_stack = [set(flag_letters)]
    index = 0
    while index < len(source):
        flags = flag_stack[-1]
        character = source[index]
        is_verbose = "x" in flags
        if character not in _SYNTAX_START_CHARACTERS and not is_verbose:
            elements.append(Element(ElementType.LITERAL, character))
            index += 1
            continue
        comment = (character == "(" and _COMMENT.match(source, index)) or (
            is_verbose and _VERBOSE_COMMENT.match(source, index)
        )
        if comment:
            index = comment.end()
            continue
        element = _read_element(source, index, flags, has_nested_classes)
        if is_group_start(element):
            flag_stack.append(flags)
        elif element.type is ElementType.GROUP_END:
            flag_stack.pop()
        if character == "(" and (inline_flags := _INLINE_FLAGS.fullmatch(element.source)):
            flag_stack[-1] = (flags | set(inline_flags[1])) - set(inline_flags[2] or "")
        elements.append(element)
        index += len(element.source)
    return elements


def _read_element(source: str, index: int, flags: set[str], has_nested_classes: bool) -> Element:
    match = _ELEMENT.match(source, index)
    assert match is not None  # the last alternative matches any character
    element_type, text = _SYNTAX[(match.lastindex or 0) - 1][0], match[0]
    if text == "[":
        text = source[index : _find_class_end(source, index, has_nested_classes)]
        if _SINGLE_CHARACTER_CLASS.fullmatch(text):
            element_type = ElementType.LITERAL
    elif element_type is ElementType.END_ANCHOR and "m" in flags:
        element_type = ElementType.FORWARD_ANCHOR
    elif element_type is ElementType.FORWARD_ANCHOR and "w" in flags:
        element_type = ElementType.UNICODE_WORD_ANCHOR
    return Element(element_type, text)


def _find_class_end(source: str, index: int, has_nested_classes: bool) -> int:
    """Return the index after the class whose "[" is at `index`."""
    index += 2 if source[index + 1 : index + 2] == "^" else 1
    if source[index : index + 1] == "]":  # the first member does not end the class
        index += 1
    while index < len(source) and source[index] != "]":
        if source[index] != "[":
            index += 2 if source[index] == "\\" else 1
        elif posix_class := _POSIX_CLASS.match(source, index):
            index = posix_class.end()
        else:
            index = _find_class_end(source, index, True) if has_nested_classes else index + 1
    return index + 1
