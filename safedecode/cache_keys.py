"""Convert decode options and tokenizer settings into hashable keys that are equal only for equal values."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Set
from typing import Any, Final

from .identity_map import IdentityMap

_IDENTITY_KEYS: Final[IdentityMap[object]] = IdentityMap()
_SCALAR_TYPES: Final = frozenset({type(None), bool, int, float, str, bytes})


def get_identity_key(value: object) -> Hashable:
    """Return a key that is unique to `value`. Unlike `id(value)`, it is not reused once `value` is freed."""
    return _IDENTITY_KEYS.get_or_create(value, object)


def make_options_key(options: dict[str, Any]) -> Hashable:
    key: list[object] = []
    for name, value in options.items():
        key.append(name)
        key.append(value if type(value) in _SCALAR_TYPES else make_cache_key(value))
    return tuple(key)


def make_cache_key(value: Any) -> Hashable:
    """Containers and arrays are keyed by their current contents; callables and opaque objects by identity.

    The key holds no reference to a callable, which may refer to the tokenizer.
    """
    if callable(value):
        return get_identity_key(value)
    if isinstance(value, Mapping):
        return dict, *map(make_cache_key, value.items())
    if isinstance(value, Set):
        return frozenset(map(make_cache_key, value))
    if isinstance(value, (list, tuple)):
        return tuple(map(make_cache_key, value))
    if hasattr(value, "tolist"):
        return make_cache_key(value.tolist())
    hash_method: object = type(value).__hash__
    if type(value) in _SCALAR_TYPES or hash_method not in (None, object.__hash__):
        hashable_value: Hashable = value
        return hashable_value
    if hash_method is None and hasattr(value, "__dict__"):  # a mutable record, such as a dataclass
        return make_cache_key((type(value), vars(value)))
    return get_identity_key(value)
