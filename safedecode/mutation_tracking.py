"""Invalidate a tokenizer's cache when one of its mutating methods or properties is used.

A compiled tokenizer has no cheap change signal: a sample of tokens misses a renamed token, and listing 256
added tokens takes 40 µs. So its mutators are patched, once per class. These are the only class patches that
wrapping a tokenizer makes.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from .cache import invalidate_cache
from .method_patching import replace_method

Result = TypeVar("Result")

_MARKER_ATTRIBUTE = "invalidates_safedecode_cache"


class _InvalidatingProperty(property):
    """Marks a property whose setter is already patched."""


def patch_mutators(tokenizer_class: type, mutator_names: Iterable[str]) -> None:
    """Patch the named methods and property setters. Names that the class lacks are ignored."""
    for name in mutator_names:
        owner = next((base for base in tokenizer_class.__mro__ if name in vars(base)), tokenizer_class)
        member: Any = vars(owner).get(name)
        if inspect.isroutine(member) and callable(member) and not hasattr(member, _MARKER_ATTRIBUTE):
            replace_method(owner, name, _add_invalidation(member))
        elif hasattr(member, "__set__") and not isinstance(member, _InvalidatingProperty):
            setter = _add_invalidation(member.__set__)
            setattr(owner, name, _InvalidatingProperty(member.__get__, setter, doc=member.__doc__))


def _add_invalidation(method: Callable[..., Result]) -> Callable[..., Result]:
    def call_and_invalidate(self: object, /, *args: Any, **kwargs: Any) -> Result:
        try:
            return method(self, *args, **kwargs)
        finally:
            invalidate_cache(self)

    setattr(call_and_invalidate, _MARKER_ATTRIBUTE, True)
    return call_and_invalidate
