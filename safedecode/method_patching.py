"""Replace a method of a third-party class, and identify or bypass such a replacement."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import update_wrapper
from typing import Any

from .identity_map import IdentityMap

# While true, the method patches of `install` call the library's method without validating ids.
patches_disabled: ContextVar[bool] = ContextVar("safedecode_patches_disabled", default=False)

# Not an attribute of the patch: `functools.wraps` would copy an attribute to another program's wrapper.
_ORIGINAL_METHODS: IdentityMap[Any] = IdentityMap()


@contextmanager
def disable_patches() -> Iterator[None]:
    reset_token = patches_disabled.set(True)
    try:
        yield
    finally:
        patches_disabled.reset(reset_token)


def replace_method(owner: type, name: str, patch: Callable[..., Any]) -> None:
    """Set `owner.name` to `patch`, with the original's signature and the name by which pickle finds it."""
    original = vars(owner)[name]
    update_wrapper(patch, original)
    patch.__module__, patch.__qualname__ = owner.__module__, f"{owner.__qualname__}.{name}"
    _ORIGINAL_METHODS.get_or_create(patch, lambda: original)
    setattr(owner, name, patch)


def get_unpatched_method(method: Any) -> Any:
    """Return the function under this package's patches. `method` may be bound."""
    function = getattr(method, "__func__", method)
    while (original := _ORIGINAL_METHODS.get(function)) is not None:
        function = original
    return function
