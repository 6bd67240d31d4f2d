"""Parse ids that are written as plain numbers, without brackets. Ambiguous numbers are rejected."""

from __future__ import annotations

import re
import reprlib
from decimal import Decimal

import numpy as np

from ..ids import Id, IdArray

# Most input consists of runs of plain integers, which are converted in bulk. 18 digits fit in an int64.
INTEGER_RUN = r"(?:(?:0|-?[1-9][0-9]{0,17})[ \t\r\n,;]+){16,8192}"
SEPARATORS = r"\s,;\ufeff\u200b"  # the contents of a character class

_MAX_NUMBER_LENGTH = 48
_RUN_OR_WORD = re.compile(rf"({INTEGER_RUN})|[^{SEPARATORS}]+")
_NUMBER = re.compile(r"[-+]?(?P<digits>[0-9]+)(?:\.[0-9]*)?(?:[eE][-+]?[0-9]{1,2})?")
_GROUPED_NUMBER = r"[0-9]{1,3}(?:[,\u00a0][0-9]{3})+"
# A number such as 22,557 with a different separator beside it, or digits grouped by a thin space.
_MIXED_SEPARATORS = re.compile(
    rf"(?<![0-9,\u00a0]){_GROUPED_NUMBER},?[ \t;]+-?[0-9]|[0-9,][ \t;]+-?{_GROUPED_NUMBER}(?![0-9]|,[0-9])"
    rf"|[0-9][\u2009\u202f][0-9]{{3}}"
)
# A line that could not occur in a column of numbers that are formatted with thousands separators.
_UNGROUPED_LINE = re.compile(rf"^(?![ \t\r]*$|-?(?:{_GROUPED_NUMBER}|[0-9]{{1,3}})\r?$)", re.MULTILINE)
_POSSIBLE_GROUP_SEPARATOR = re.compile(r"[,\u00a0\u2009\u202f][0-9]")


class IdParseError(ValueError):
    """A syntax error at `offset` in the input. `parse_ids` converts the offset to a line and a column."""

    def __init__(self, message: str, offset: int) -> None:
        super().__init__(message)
        self.offset = offset


class NotANumberError(IdParseError):
    """A word that is not a number at all, which may belong to a title, a comment or a header."""


def parse_number(word: str, offset: int) -> Id:
    if len(word) > 2 and word[0] == word[-1] in "\"'":
        word = word[1:-1]
    if word in ("None", "null"):
        return None
    if "..." in word or "…" in word:
        message = "'...' shows that ids were left out of this print-out; print tensor.tolist() instead"
        raise IdParseError(message, offset)
    if not (match := _NUMBER.fullmatch(word)):
        raise NotANumberError(f"{reprlib.repr(word)} is not a token id", offset)
    if len(word) > _MAX_NUMBER_LENGTH:
        raise IdParseError(f"{reprlib.repr(word)} is too long for a token id", offset)
    digits = match["digits"]
    if digits.startswith("0") and digits != "0":
        raise IdParseError(f"{word!r} has a leading zero; write ids without thousands separators", offset)
    if word.endswith(".000") and len(digits) <= 3 and digits != "0":
        raise IdParseError(f"in {word!r} the point may group thousands; write ids as plain integers", offset)
    number = Decimal(word)
    if number != number.to_integral_value():
        raise IdParseError(f"{word} is not a whole number, so it is not a token id", offset)
    if int(number.as_tuple().exponent) > 0:
        raise IdParseError(f"{word} was rounded for printing; print the ids as integers", offset)
    return int(number)


def parse_integer_run(run: str) -> IdArray:
    """Convert a match of `INTEGER_RUN`."""
    return np.fromstring(run.replace(",", " ").replace(";", " "), np.int64, sep=" ")


def parse_numbers(text: str, start: int, end: int) -> IdArray | list[Id]:
    """Parse `text[start:end]`, in which commas, semicolons and whitespace all separate numbers."""
    segments: list[IdArray | list[Id]] = []
    for match in _RUN_OR_WORD.finditer(text, start, end):
        if match[1]:
            segments.append(parse_integer_run(match[1]))
        elif segments and isinstance(last_segment := segments[-1], list):
            last_segment.append(parse_number(match[0], match.start()))
        else:
            segments.append([parse_number(match[0], match.start())])
    reject_thousands_separators(text, start, end)
    try:
        return np.concatenate([np.asarray(segment, np.int64) for segment in segments or [[]]])
    except (TypeError, OverflowError):  # an id is None, or does not fit in an int64
        return [token_id for segment in segments for token_id in np.asarray(segment, object).tolist()]


def reject_thousands_separators(text: str, start: int, end: int) -> None:
    """A comma before three digits is ambiguous if other ids in `text[start:end]` have another separator."""
    match = _POSSIBLE_GROUP_SEPARATOR.search(text, start, end)
    if match is None:
        return
    is_grouped_column = "\n" in text[start:end].strip() and not _UNGROUPED_LINE.search(text, start, end)
    if not is_grouped_column:
        has_other_separator = any(text.find(separator, start, end) >= 0 for separator in " \t;\u2009\u202f")
        match = _MIXED_SEPARATORS.search(text, start, end) if has_other_separator else None
    if match:
        message = "a comma or space here may group thousands; write plain integers with one kind of separator"
        raise IdParseError(message, match.start())
