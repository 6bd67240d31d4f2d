"""UTF-8 decoding that counts broken characters, whole and incremental."""

from __future__ import annotations

from codecs import utf_8_decode
from typing import Final

REPLACEMENT: Final = "\ufffd"
MAX_INCOMPLETE_BYTES: Final = 3

_REPLACEMENT_BYTES: Final = REPLACEMENT.encode()
_REPLACEMENT_LEAD_BYTE: Final = 0xEF


def decode(data: bytes, errors: str = "replace") -> tuple[str, int]:
    """Return the text and its count of broken characters. A validly encoded U+FFFD is not broken."""
    text = data.decode("utf-8", "replace")
    if REPLACEMENT not in text:
        return text, 0
    broken_count = text.count(REPLACEMENT)
    if _REPLACEMENT_LEAD_BYTE in data:  # a much faster search than `count`
        broken_count -= data.count(_REPLACEMENT_BYTES)
    return text if errors == "replace" else data.decode("utf-8", errors), broken_count


def decode_incremental(data: bytes, errors: str = "replace") -> tuple[str, int, bytes]:
    """Like `decode`, but return the bytes of a final incomplete character separately."""
    text, decoded_length = utf_8_decode(data, "replace", False)
    incomplete_bytes = data[decoded_length:]
    # The codec also buffers the start of an encoded surrogate, which no later byte can make valid.
    if len(incomplete_bytes) > 1 and incomplete_bytes[0] == 0xED and incomplete_bytes[1] >= 0xA0:
        return *decode(data, errors), b""
    if REPLACEMENT in text:
        return *decode(data[:decoded_length], errors), incomplete_bytes
    return text, 0, incomplete_bytes


def drop_broken_start(data: bytes) -> bytes:
    """Return `data` without its first character, if that character is broken or incomplete."""
    try:
        data.decode()
    except UnicodeDecodeError as error:
        if error.start == 0:
            return data[error.end :]
    return data
