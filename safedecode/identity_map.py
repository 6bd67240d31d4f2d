"""Associate a value with an object by identity, without modifying the object.

`WeakKeyDictionary` is unsuitable: it compares keys by equality, and several tokenizer classes that are
implemented in Rust support no weak references.
"""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable
from typing import Generic, TypeVar

Value = TypeVar("Value")


class IdentityMap(Generic[Value]):
    """An entry lives as long as its key. A value must not refer to its key, or neither is freed.

    A key without weak reference support is pinned, so that its `id()` cannot be reused. Each insertion
    releases the pinned keys that have no other reference.
    """

    def __init__(self) -> None:
        self._values: dict[int, Value] = {}
        self._weak_keys: dict[int, weakref.ref[object]] = {}
        self._pinned_keys: dict[int, object] = {}

    def get(self, key: object) -> Value | None:
        return self._values.get(id(key))

    def get_or_create(self, key: object, factory: Callable[[], Value]) -> Value:
        """Concurrent callers may each call `factory`, and all receive the same value."""
        value = self._values.get(id(key))
        if value is None:
            self._track_key(key)
            value = self._values.setdefault(id(key), factory())
        return value

    def discard(self, key: object) -> None:
        self._remove_entry(id(key))

    def _track_key(self, key: object) -> None:
        self._release_pinned_keys()
        address = id(key)
        try:
            self._weak_keys[address] = weakref.ref(key, lambda reference: self._remove_entry(address))
        except TypeError:
            self._pinned_keys[address] = key

    def _release_pinned_keys(self) -> None:
        unreferenced_count = _count_references({0: object()}, 0)
        for address in list(self._pinned_keys):
            if _count_references(self._pinned_keys, address) == unreferenced_count:
                self._remove_entry(address)

    def _remove_entry(self, address: int) -> None:
        self._values.pop(address, None)
        self._weak_keys.pop(address, None)
        self._pinned_keys.pop(address, None)


def _count_references(objects: dict[int, object], address: int) -> int:
    return sys.getrefcount(objects.get(address))
