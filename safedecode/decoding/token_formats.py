"""Token types, and the two notations in which vocabularies write bytes as text."""

from __future__ import annotations

import codecs
import re
from collections.abc import Callable, Iterable

from ..vocabulary import Latin1, convert_to_latin1

# sentencepiece's token types. GGUF uses the same numbers.
NORMAL, UNKNOWN, CONTROL, USER_DEFINED, UNUSED, BYTE = range(1, 7)

# GPT-2's alphabet: a printable byte is its own code point, and the others map to U+0100 onwards, in order.
_PRINTABLE_BYTES = {*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)}
_SUBSTITUTE_CODE_POINTS = iter(range(0x100, 0x200))
BYTE_LEVEL_ALPHABET = "".join(
    chr(byte if byte in _PRINTABLE_BYTES else next(_SUBSTITUTE_CODE_POINTS)) for byte in range(256)
)
_BYTE_LEVEL_MAP = codecs.charmap_build(BYTE_LEVEL_ALPHABET)

# tokenizers parses the two digits as a Rust integer, which may have a plus sign.
_BYTE_TOKEN = re.compile(r"<0x([0-9A-Fa-f+][0-9A-Fa-f])>")


def parse_byte_level_tokens(
    tokens: Iterable[str], fallback: Callable[[str], Latin1] = convert_to_latin1
) -> list[Latin1]:
    """Return each token's bytes. `fallback` converts a token with a character outside GPT-2's alphabet."""
    token_bytes = []
    for token in tokens:
        try:
            token_bytes.append(codecs.charmap_encode(token, "strict", _BYTE_LEVEL_MAP)[0].decode("latin-1"))
        except UnicodeEncodeError:
            token_bytes.append(fallback(token))
    return token_bytes


def parse_byte_fallback_tokens(tokens: Iterable[str]) -> list[Latin1]:
    """Return each token's bytes: one byte for `<0xHH>`, and the UTF-8 encoding of any other token."""
    return [
        chr(int(match[1], 16))
        if len(token) == 6 and (match := _BYTE_TOKEN.fullmatch(token))
        else convert_to_latin1(token)
        for token in tokens
    ]
