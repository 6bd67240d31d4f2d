"""Translate a pattern of `re` into source for the `regex` package.

Stop patterns run on `regex`, because `re` has neither partial matches nor a timeout. The translation starts
from `re`'s parse tree, so the pattern keeps `re`'s meaning and its size is known before `regex` compiles it.
"""

from __future__ import annotations

import re
from re import _parser  # type: ignore[attr-defined]  # `re` has no public parser
from typing import Any

MAX_SIZE = 100_000  # nodes in all patterns of a stream; about 10 MB and 100 ms of compilation

# An operation on a member of `re.RegexFlag` runs Python code, and one on an int does not.
_ASCII, _DOTALL, _IGNORECASE, _MULTILINE, _UNICODE = map(
    int, (re.ASCII, re.DOTALL, re.IGNORECASE, re.MULTILINE, re.UNICODE)
)
_SIZE_PER_SOURCE_CHARACTER = 3  # `regex` parses source in Python, but unrolls repeats in C
_SIZE_PER_ANCHOR = 16
_END_OF_TEXT = r"(?![\s\S])"
# Category -> class members in Unicode mode, and in ASCII mode.
_CATEGORY_MEMBERS = {
    "DIGIT": (r"\d", "0-9"),
    "SPACE": (r"\s\x1c-\x1f", r"\t-\r "),
    "WORD": (r"\p{L}\p{N}_", "0-9A-Z_a-z"),
}
_METACHARACTERS = r"\^$.|?*+()[]{}"
_CLASS_METACHARACTERS = _METACHARACTERS + "-&~:"
_FORMS_OF_I = "iIıİ"  # ignoring case, `re` treats these as one letter and `regex` as two
# `regex` parses source in Python, so shorter source compiles faster.
_QUANTIFIERS = {"0,": "*", "1,": "+", "0,1": "?"}
_SINGLE_CHARACTER_OPCODES = {"LITERAL", "NOT_LITERAL", "IN", "ANY"}
_REPEAT_SUFFIXES = {"MAX_REPEAT": "", "MIN_REPEAT": "?", "POSSESSIVE_REPEAT": "+"}
_ASCII_CASE_RANGES = (
    (ord("A"), ord("Z"), 32),
    (ord("a"), ord("z"), -32),
)  # first, last, offset to other case


class PatternTranslator:
    """Translates the patterns of one stream, and enforces `MAX_SIZE` on their total `size`."""

    def __init__(self) -> None:
        self.size = 0

    def translate(self, pattern: re.Pattern[str]) -> str:
        """Return source for `regex.compile` with `regex.VERSION1`."""
        source = self._translate_sequence(_parser.parse(pattern.pattern, pattern.flags), pattern.flags, 1)
        self.add_size(_SIZE_PER_SOURCE_CHARACTER * len(source))
        return source

    def add_size(self, size: int) -> None:
        self.size += size
        if self.size > MAX_SIZE:
            raise ValueError(
                f"stop: the patterns are too large: they expand to at least {self.size:,} nodes, and the "
                f"maximum is {MAX_SIZE:,}; remove patterns or reduce their {{m,n}} bounds"
            )

    def _translate_sequence(self, sequence: Any, flags: int, unroll_count: int) -> str:
        """`unroll_count` is the number of copies of `sequence` that `regex` makes for enclosing repeats."""
        nodes: list[Any] = [] if sequence is None else sequence.data
        self.add_size(unroll_count * (len(nodes) or 1))
        return "".join(
            [self._translate_node(opcode.name, operand, flags, unroll_count) for opcode, operand in nodes]
        )

    def _translate_node(self, opcode: str, operand: Any, flags: int, unroll_count: int) -> str:
        if opcode in _REPEAT_SUFFIXES:
            minimum, maximum, body = operand
            body_source = self._translate_sequence(body, flags, unroll_count * (minimum + 1))
            bounds = f"{minimum},{'' if maximum == _parser.MAXREPEAT else maximum}"
            if len(body.data) != 1 or body.data[0][0].name not in _SINGLE_CHARACTER_OPCODES:
                body_source = f"(?:{body_source})"
            return f"{body_source}{_QUANTIFIERS.get(bounds, f'{{{bounds}}}')}{_REPEAT_SUFFIXES[opcode]}"
        match opcode:
            case "LITERAL" if not flags & _IGNORECASE or _is_uncased(operand):
                return _escape_character(operand, _METACHARACTERS)
            case "LITERAL":
                return _translate_class([(_parser.LITERAL, operand)], flags)
            case "NOT_LITERAL":
                return _translate_class([(_parser.NEGATE, None), (_parser.LITERAL, operand)], flags)
            case "IN":
                self.add_size(unroll_count * len(operand))
                return _translate_class(operand, flags)
            case "ANY":
                return "(?s:.)" if flags & _DOTALL else "."
            case "AT":
                self.add_size(unroll_count * _SIZE_PER_ANCHOR)
                return _translate_anchor(operand.name, flags)
            case "BRANCH":
                branches = [self._translate_sequence(branch, flags, unroll_count) for branch in operand[1]]
                return f"(?:{'|'.join(branches)})"
            case "SUBPATTERN":
                group_number, added_flags, removed_flags, body = operand
                if added_flags & _UNICODE:
                    flags &= ~_ASCII
                body_source = self._translate_sequence(
                    body, flags & ~removed_flags | added_flags, unroll_count
                )
                return f"({body_source})" if group_number else f"(?:{body_source})"
            case "ATOMIC_GROUP":
                return f"(?>{self._translate_sequence(operand, flags, unroll_count)})"
            case "ASSERT" | "ASSERT_NOT":
                direction, body = operand
                operator = ("<" if direction < 0 else "") + ("=" if opcode == "ASSERT" else "!")
                return f"(?{operator}{self._translate_sequence(body, flags, unroll_count)})"
            case "GROUPREF":
                if not flags & _IGNORECASE:
                    return rf"\g<{operand}>"
                return rf"(?ai-f:\g<{operand}>)" if flags & _ASCII else rf"(?i-f:\g<{operand}>)"
            case "GROUPREF_EXISTS":
                branches = [self._translate_sequence(branch, flags, unroll_count) for branch in operand[1:]]
                return f"(?({operand[0]}){'|'.join(branches)})"
            case "FAILURE":
                return "(?!)"
        raise ValueError(f"stop: a pattern of re has the unsupported opcode {opcode}; compile it with regex")


def _is_uncased(code_point: int) -> bool:
    character = chr(code_point)
    return character.lower() == character.upper()


def _escape_character(code_point: int, metacharacters: str) -> str:
    character = chr(code_point)
    return "\\" + character if character in metacharacters else character


def _translate_class(members: Any, flags: int) -> str:
    source = "".join(_translate_member(opcode.name, operand, flags) for opcode, operand in members)
    if len(members) > 1 or members[0][0].name != "CATEGORY":  # a category is already a class
        source = f"[{source}]"
    has_characters = any(
        opcode.name in ("LITERAL", "RANGE") for opcode, _ in members
    )  # `re` folds no category
    return f"(?i-f:{source})" if has_characters and flags & _IGNORECASE and not flags & _ASCII else source


def _translate_member(opcode: str, operand: Any, flags: int) -> str:
    if opcode == "CATEGORY":
        name = operand.name
        negation = "^" if "_NOT_" in name else ""
        return f"[{negation}{_CATEGORY_MEMBERS[name.split('_')[-1]][bool(flags & _ASCII)]}]"
    if opcode == "NEGATE":
        return "^"
    first, last = operand if opcode == "RANGE" else (operand, operand)
    source = _format_range(first, last)
    if flags & _IGNORECASE and flags & _ASCII:  # list the other case: `regex` would also fold non-ASCII
        for case_first, case_last, offset in _ASCII_CASE_RANGES:
            if first <= case_last and case_first <= last:
                source += _format_range(max(first, case_first) + offset, min(last, case_last) + offset)
    elif flags & _IGNORECASE and any(first <= ord(letter) <= last for letter in _FORMS_OF_I):
        source += _FORMS_OF_I
    return source


def _format_range(first: int, last: int) -> str:
    source = _escape_character(first, _CLASS_METACHARACTERS)
    return source if first == last else f"{source}-{_escape_character(last, _CLASS_METACHARACTERS)}"


def _translate_anchor(name: str, flags: int) -> str:
    word, is_multiline = _translate_member("CATEGORY", _parser.CATEGORY_WORD, flags), flags & _MULTILINE
    return {
        "AT_BEGINNING": r"(?<![^\n])" if is_multiline else r"\A",
        "AT_BEGINNING_STRING": r"\A",
        "AT_END": r"(?![^\n])" if is_multiline else rf"(?=\n?{_END_OF_TEXT})",
        "AT_END_STRING": _END_OF_TEXT,
        "AT_BOUNDARY": f"(?:(?<={word})(?!{word})|(?<!{word})(?={word}))",
        "AT_NON_BOUNDARY": f"(?:(?<={word})(?={word})|(?<!{word})(?!{word}))",
    }[name]
