"""Conversion of the `tokenizer` argument, which in transformers' classes may also be a processor."""

from __future__ import annotations

import transformers

from ..decoder import SafeDecoder


def convert_to_decoder(tokenizer: object) -> SafeDecoder:
    """Wrap a tokenizer or a processor's tokenizer. An existing `SafeDecoder` keeps its policy."""
    inner_tokenizer = getattr(tokenizer, "tokenizer", None)
    has_inner_tokenizer = isinstance(inner_tokenizer, transformers.PreTrainedTokenizerBase)
    if has_inner_tokenizer and not isinstance(tokenizer, SafeDecoder):
        tokenizer = inner_tokenizer
    return tokenizer if isinstance(tokenizer, SafeDecoder) else SafeDecoder(tokenizer)
