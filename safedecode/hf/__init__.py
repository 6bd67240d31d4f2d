"""For transformers' `generate`: replacements for its streamers, and a logits processor."""

from .logits import SafeLogitsProcessor
from .streamers import AsyncTextIteratorStreamer, RowText, TextIteratorStreamer, TextStreamer

__all__ = [
    "AsyncTextIteratorStreamer",
    "RowText",
    "SafeLogitsProcessor",
    "TextIteratorStreamer",
    "TextStreamer",
]
