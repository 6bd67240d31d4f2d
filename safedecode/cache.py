"""One `TokenizerCache` per tokenizer object, shared by all of its wrappers.

A cache is never updated. When its tokenizer changes, it is marked stale and the next look-up creates a new
one, so the validity test on each decode is a read of `is_stale`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar
from weakref import WeakSet

from .identity_map import IdentityMap
from .locks import ProcessLock

Value = TypeVar("Value")
# All elements are hashable. The first is a namespace, usually the class or function that creates the value.
CacheKey: TypeAlias = tuple[object, ...]

MAX_ENTRIES_PER_NAMESPACE = 32  # real programs use a few sets of decode options


class BoundedCache:
    """Values that are created on first use. A full namespace is cleared before the next insertion."""

    def __init__(self) -> None:
        self._values: dict[CacheKey, Any] = {}
        self._lock = ProcessLock()

    def get_or_create(self, key: CacheKey, factory: Callable[[], Value]) -> Value:
        """Concurrent callers wait for one call of `factory`, which may itself use this cache."""
        value: Value = self._values.get(key, self)
        if value is self:
            with self._lock.get_lock():
                value = self._values.get(key, self)
                if value is self:
                    value = factory()
                    self._evict_full_namespace(key[0])
                    self._values[key] = value
        return value

    def _evict_full_namespace(self, namespace: object) -> None:
        keys = [key for key in self._values if key[0] == namespace]
        if len(keys) >= MAX_ENTRIES_PER_NAMESPACE:
            for key in keys:
                del self._values[key]


class TokenizerCache(BoundedCache):
    """A tokenizer's vocabulary and the values derived from it.

    No key or value may refer to the tokenizer, or the tokenizer is never freed.
    """

    def __init__(self) -> None:
        super().__init__()
        self.is_stale = False
        self._dependents: WeakSet[TokenizerCache] = WeakSet()

    def add_dependent(self, cache: TokenizerCache) -> None:
        """Invalidate `cache` together with this cache: its tokenizer contains or mirrors this tokenizer."""
        self._dependents.add(cache)

    def invalidate(self) -> None:
        if not self.is_stale:
            self.is_stale = True
            for cache in list(self._dependents):
                cache.invalidate()


_CACHES: IdentityMap[TokenizerCache] = IdentityMap()


def get_tokenizer_cache(tokenizer: object) -> TokenizerCache:
    """Return the cache for the current state of `tokenizer`."""
    cache = _CACHES.get_or_create(tokenizer, TokenizerCache)
    if cache.is_stale:
        _CACHES.discard(tokenizer)
        cache = _CACHES.get_or_create(tokenizer, TokenizerCache)
    return cache


def invalidate_cache(tokenizer: object) -> None:
    """Make every wrapper of `tokenizer` read it again on next use."""
    if (cache := _CACHES.get(tokenizer)) is not None:
        cache.invalidate()
