"""Wrap a tokenizer without running its override a second time.

An override, or a program's own patch, may call a patched method. A wrapper of that tokenizer would start at
the override again, so the patch wraps a surrogate: an object with the same attributes, whose class has the
original method in place of the override.
"""

from __future__ import annotations

from typing import Any

from ..cache import get_tokenizer_cache
from .patch_set import Function


class TokenizerSurrogate:
    def __del__(self) -> None:
        """Skip the base finalizer: the surrogate shares its resources with the original tokenizer."""


def get_surrogate(tokenizer: Any, method_name: str, original_method: Function) -> Any:
    """Return a surrogate with the current attributes of `tokenizer`, or `tokenizer` if none is possible."""

    def create_surrogate() -> object:
        bases = TokenizerSurrogate, type(tokenizer)
        return object.__new__(type(type(tokenizer).__name__, bases, {method_name: original_method}))

    cache = get_tokenizer_cache(tokenizer)
    try:
        surrogate = cache.get_or_create((TokenizerSurrogate, method_name, original_method), create_surrogate)
    except TypeError:  # a class that is implemented in Rust cannot be subclassed
        return tokenizer
    vars(surrogate).update(vars(tokenizer))
    vars(surrogate).pop(method_name, None)
    cache.add_dependent(get_tokenizer_cache(surrogate))
    return surrogate
