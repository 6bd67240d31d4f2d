"""Join the bytes of an array of ids inside numpy, with no Python object per id."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Final, final

import numpy as np

from ..ids import IdArray
from ..vocabulary import Latin1

_CELL_WIDTH: Final = 16
_BLOCK_LENGTH: Final = 4096  # ids that are joined at once; a block takes up to 700 kB of temporary arrays
_BOOL: Final = np.dtype(np.bool_)
_UINT8: Final = np.dtype(np.uint8)
# A token overflows its cell if it is too long, or contains this byte or the padding byte, which is 0. The
# cell then has this byte, followed by the token's id in hexadecimal.
_OVERFLOW_SENTINEL: Final = b"\xff"
_ID_WIDTH: Final = 6  # digits; enough for `vocabulary.MAX_SIZE`


@final
class ArrayJoiner:
    """Stores each token in a padded cell. Takes 16 bytes per id of the vocabulary."""

    def __init__(self, token_bytes: Sequence[Latin1 | None]) -> None:
        cells = [
            data.encode("latin-1")
            if data is not None and len(data) <= _CELL_WIDTH and "\0" not in data and "\xff" not in data
            else _OVERFLOW_SENTINEL + b"%0*x" % (_ID_WIDTH, token_id)
            for token_id, data in enumerate(token_bytes)
        ]
        self._cells: Any = np.array(cells, f"S{_CELL_WIDTH}")
        self._token_bytes: Any = token_bytes

    def join(self, ids: IdArray) -> bytes:
        """Return the bytes of valid `ids`."""
        if len(ids) > _BLOCK_LENGTH:
            starts = range(0, len(ids), _BLOCK_LENGTH)
            return b"".join([self.join(ids[start : start + _BLOCK_LENGTH]) for start in starts])
        padded_bytes = self._cells.take(ids).view(_UINT8)
        data: bytes = padded_bytes.compress(padded_bytes.astype(_BOOL)).tobytes()
        if _OVERFLOW_SENTINEL[0] not in data:
            return data
        segments = data.split(_OVERFLOW_SENTINEL)
        for index in range(1, len(segments)):
            segment = segments[index]
            token: Latin1 = self._token_bytes[int(segment[:_ID_WIDTH], 16)]
            segments[index] = token.encode("latin-1") + segment[_ID_WIDTH:]
        return b"".join(segments)
