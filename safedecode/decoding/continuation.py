"""Find ids that append exactly a given text to earlier text.

Encoders add a dummy space, normalize, and read "</s>" as a special token, so each encoding is verified by
decoding it. If none is exact, the text is bisected, down to single characters and their bytes. The result
has the encoder's own ids wherever those are exact. The cost is O(n log n).
"""

from __future__ import annotations

from collections.abc import Callable

from ..ids import convert_to_row
from ..vocabulary import Latin1, Vocabulary, convert_to_latin1
from .pipeline import TokenDecoder

# Prepended to the text to absorb the dummy space. Their ids are removed from the result.
_PREFIXES = ("\n", "☺", "a", "")
_SPACE_SEARCH_DISTANCE = 64  # characters on either side of the midpoint


class ContinuationEncoder:
    """`get_ids_by_bytes` returns `index_ids_by_bytes(vocabulary)`. Called only if `encode` is inexact."""

    def __init__(
        self,
        token_decoder: TokenDecoder,
        encode: Callable[[str], list[int]],
        get_ids_by_bytes: Callable[[], dict[Latin1, int]],
    ) -> None:
        self._token_decoder = token_decoder
        self._vocabulary = token_decoder.vocabulary
        self._encode = encode
        self._get_ids_by_bytes = get_ids_by_bytes
        self._prefixes = _PREFIXES if self._vocabulary.start_rule else ("", *_PREFIXES[:-1])
        self._prefix_id_counts = {"": 0}

    def encode_exact_text(self, text: str) -> list[int]:
        for prefix in self._prefixes:
            if prefix not in self._prefix_id_counts:
                self._prefix_id_counts[prefix] = len(self._encode(prefix))
            ids = self._encode(prefix + text)[self._prefix_id_counts[prefix] :]
            decoded_text = self._token_decoder.decode_continuation(ids) if self._are_ordinary(ids) else ""
            if decoded_text == text:
                return ids
            # The ids cover over half of the text, as when the encoder drops trailing spaces.
            if 2 * len(decoded_text) > len(text) and text.startswith(decoded_text):
                return ids + self.encode_exact_text(text[len(decoded_text) :])
        data, ids_by_bytes = convert_to_latin1(text), self._get_ids_by_bytes()
        if data in ids_by_bytes:
            return [ids_by_bytes[data]]
        if len(text) > 1:
            offset = _find_split_offset(text)
            return self.encode_exact_text(text[:offset]) + self.encode_exact_text(text[offset:])
        if all(byte in ids_by_bytes for byte in data):
            return [ids_by_bytes[byte] for byte in data]
        raise ValueError(f"this tokenizer cannot spell {text!r} (U+{ord(text):04X})")

    def _are_ordinary(self, ids: list[int]) -> bool:
        """Return whether all `ids` are valid, and none is a special or the unknown token."""
        vocabulary = self._vocabulary
        if vocabulary.unk_id in ids or not vocabulary.specials.keys().isdisjoint(ids):
            return False
        return vocabulary.contains_all(convert_to_row(ids))


def index_ids_by_bytes(vocabulary: Vocabulary) -> dict[Latin1, int]:
    """Map each ordinary token's bytes to its id. The higher id wins, so "a" is preferred to "<0x61>"."""
    excluded_ids = {*vocabulary.specials, vocabulary.unk_id}
    return {
        data: token_id
        for token_id, data in enumerate(vocabulary.token_bytes)
        if data and token_id not in excluded_ids
    }


def _find_split_offset(text: str) -> int:
    """Prefer an offset before a space near the midpoint, since a space belongs to the following word."""
    midpoint = len(text) // 2
    space_offset = text.find(" ", midpoint, midpoint + _SPACE_SEARCH_DISTANCE)
    if space_offset < 0:
        space_offset = text.rfind(" ", max(midpoint - _SPACE_SEARCH_DISTANCE, 1), midpoint)
    if space_offset > 0:
        return space_offset
    return 2 if text[0] == " " and len(text) == 3 else midpoint
