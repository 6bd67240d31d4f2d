"""Adapt a `decode` that raises for invalid UTF-8, so that only the broken bytes become U+FFFD."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import groupby

from ..decoding.utf8 import REPLACEMENT
from ..vocabulary import Vocabulary
from .base import NativeDecode

_MAX_CHARACTER_IDS = 4  # a character has at most four bytes


class LenientDecode:
    """`anchor_ids` decode to a word. `table` has each token's bytes, if those are known."""

    def __init__(
        self,
        decode: NativeDecode,
        removed_ids: frozenset[int],
        anchor_ids: list[int],
        table: Vocabulary | None,
    ) -> None:
        self._decode = decode
        self._removed_ids = removed_ids
        self._anchor_ids = anchor_ids
        self._table = table

    def __call__(self, ids: list[int]) -> str:
        if self._removed_ids:
            ids = [token_id for token_id in ids if token_id not in self._removed_ids]
        text = self._try_decode(ids)
        return "".join(self._decode_runs(ids)) if text is None else text

    def _try_decode(self, ids: list[int]) -> str | None:
        try:
            return self._decode(ids)
        except Exception:
            return None

    def _decode_runs(self, ids: list[int]) -> Iterator[str]:
        """A token that decodes alone starts and ends at character boundaries, so the runs are independent."""
        anchor_text = self._decode(self._anchor_ids)
        outputs = {token_id: self._try_decode([*self._anchor_ids, token_id]) for token_id in set(ids)}
        visible_ids = [token_id for token_id in ids if outputs[token_id] != anchor_text]
        runs = groupby(visible_ids, lambda token_id: outputs[token_id] is None)
        for index, (is_partial, run) in enumerate(runs):
            if is_partial:
                yield self._decode_partial_tokens(list(run))
            elif index:
                yield self._decode([*self._anchor_ids, *run]).removeprefix(anchor_text)
            else:
                yield self._decode(list(run))

    def _decode_partial_tokens(self, ids: list[int]) -> str:
        if self._table is not None:
            return b"".join(map(self._table.get_bytes, ids)).decode("utf-8", "replace")
        texts, start = [], 0
        while start < len(ids):
            text, length = REPLACEMENT, 1
            for candidate_length in range(2, _MAX_CHARACTER_IDS + 1):
                if (candidate_text := self._try_decode(ids[start : start + candidate_length])) is not None:
                    text, length = candidate_text, candidate_length
                    break
            texts.append(text)
            start += length
        return "".join(texts)
