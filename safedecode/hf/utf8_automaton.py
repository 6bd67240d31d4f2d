"""An eight-state automaton over token ids that accepts valid UTF-8.

The bytes that may follow an incomplete character depend only on the number of missing bytes and, after four
of the lead bytes, on a narrower range for the second byte. One incomplete character represents each state.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..decoding import utf8
from ..vocabulary import Vocabulary

# Indexed by state. States 0 to 3 equal the number of missing bytes.
_INCOMPLETE_BYTES = (b"", b"\xc2", b"\xe1", b"\xf1", b"\xe0", b"\xed", b"\xf0", b"\xf4")

STATE_COMPLETE = 0  # the text ends at a character boundary
STATE_COUNT = len(_INCOMPLETE_BYTES)


class Utf8Automaton(NamedTuple):
    """Both arrays are indexed by [state, token_id].

    `next_state` is also defined for a token that is not allowed, since a prompt may contain one. An invalid
    id leaves the state unchanged, as it does in a decoder that skips the id.
    """

    is_allowed: NDArray[np.bool_]
    next_state: NDArray[np.uint8]

    @classmethod
    def from_vocabulary(cls, vocabulary: Vocabulary) -> Utf8Automaton:
        """Without `vocabulary.token_bytes`, every valid id counts as complete characters."""
        is_valid = vocabulary.get_prefix_mask(vocabulary.size)
        is_allowed = np.zeros((STATE_COUNT, vocabulary.size), dtype=np.bool_)
        is_allowed[STATE_COMPLETE] = is_valid
        next_state = np.full(is_allowed.shape, STATE_COMPLETE, dtype=np.uint8)
        next_state[:, ~is_valid] = np.arange(STATE_COUNT)[:, None]
        for token_id, token in enumerate(vocabulary.token_bytes):
            if not token or token.isascii() or _is_valid_utf8(token_bytes := token.encode("latin-1")):
                continue
            for state, prefix in enumerate(_INCOMPLETE_BYTES):
                _, broken_count, incomplete_bytes = utf8.decode_incremental(prefix + token_bytes)
                is_allowed[state, token_id] = not broken_count
                next_state[state, token_id] = _get_state(incomplete_bytes)
        # Disallow a token that begins a character which no tokens of this vocabulary can complete.
        can_complete = np.arange(STATE_COUNT) == STATE_COMPLETE
        for _ in range(utf8.MAX_INCOMPLETE_BYTES):
            can_complete |= (is_allowed & can_complete[next_state]).any(axis=1)
        return cls(is_allowed & can_complete[next_state], next_state)


def _is_valid_utf8(data: bytes) -> bool:
    _, broken_count = utf8.decode(data)
    return not broken_count


def _get_state(incomplete_bytes: bytes) -> int:
    if incomplete_bytes in _INCOMPLETE_BYTES:
        return _INCOMPLETE_BYTES.index(incomplete_bytes)
    lead_byte = incomplete_bytes[0]
    character_length = 2 if lead_byte < 0xE0 else 3 if lead_byte < 0xF0 else 4
    return character_length - len(incomplete_bytes)
