"""Read the tokenizers that a patch is called with, and report one that cannot be read."""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from ..cache import get_tokenizer_cache
from ..decoder import SafeDecoder, get_engine, wrap_with_policy
from ..identity_map import IdentityMap
from ..ids import MAX_LOOP_LENGTH, convert_to_rows
from ..method_patching import disable_patches
from ..vocabulary import Vocabulary
from .messages import report_failure
from .options import PatchOptions


class TokenizerReader:
    """One patch's view of its tokenizers.

    The maps are keyed by `TokenizerCache`, so an entry expires when its tokenizer changes or is freed.
    `select_target` returns the object to wrap in place of a tokenizer.
    """

    def __init__(
        self,
        library: str,
        options: PatchOptions,
        select_target: Callable[[Any], Any] = lambda tokenizer: tokenizer,
    ) -> None:
        self._library = library
        self._options = options
        self._select_target = select_target
        self._vocabularies: IdentityMap[Vocabulary] = IdentityMap()
        self._is_unreadable: IdentityMap[bool] = IdentityMap()

    def are_ids_valid(self, tokenizer: Any, ids: Any) -> bool | None:
        """Return None if `ids` holds something else, such as text, and False before the first read."""
        vocabulary = self._vocabularies.get(get_tokenizer_cache(tokenizer))
        if vocabulary is not None:
            if type(ids) is int:
                return ids in vocabulary
            if type(ids) is list and len(ids) <= MAX_LOOP_LENGTH and vocabulary.contains_all(ids):
                return True
        try:
            rows = convert_to_rows(ids)[0]
        except (TypeError, ValueError):
            return None
        return vocabulary is not None and all(map(vocabulary.contains_all, rows))

    def wrap_tokenizer(self, tokenizer: Any) -> SafeDecoder | None:
        """Return a wrapper with the current policy, or None if `tokenizer` cannot be read."""
        if self._is_unreadable.get(get_tokenizer_cache(tokenizer)):
            return None
        try:
            with disable_patches():
                decoder = wrap_with_policy(self._select_target(tokenizer), self._options.policy)
                vocabulary = get_engine(decoder).vocabulary
        except Exception as error:
            if not is_under_construction(tokenizer) and not _is_empty(tokenizer):
                self._is_unreadable.get_or_create(get_tokenizer_cache(tokenizer), lambda: True)
                report_failure(self._library, f"guard a {type(tokenizer).__name__}", error)
            return None
        cache = get_tokenizer_cache(tokenizer)
        self._vocabularies.discard(cache)
        self._vocabularies.get_or_create(cache, lambda: vocabulary)
        return decoder


def is_under_construction(tokenizer: object) -> bool:
    """Return whether the `__init__` of `tokenizer` is on the call stack."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if frame.f_code.co_name == "__init__" and frame.f_locals.get("self") is tokenizer:
            return True
        frame = frame.f_back
    return False


def _is_empty(tokenizer: Any) -> bool:
    """sentencepiece and tokenizers allow an instance whose model is loaded or trained later."""
    get_size = getattr(tokenizer, "piece_size", None) or getattr(tokenizer, "get_vocab_size", None)
    try:
        return get_size is not None and get_size() == 0
    except Exception:
        return False
