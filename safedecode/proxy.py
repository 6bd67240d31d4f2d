"""Create the members of a wrapper class: guarded methods with the native signatures, and special methods."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any

from .backends.base import Backend
from .backends.generic import GenericBackend
from .backends.handlers import MethodHandler

_MISSING: Any = object()
_POSITIONAL_KINDS = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
# The special methods by which `collections.abc`, `contextlib`, `os` and `typing` recognize a protocol.
_PROTOCOL_METHODS = (
    *("__len__", "__contains__", "__iter__", "__next__", "__reversed__", "__hash__", "__call__"),
    *("__enter__", "__exit__", "__aenter__", "__aexit__", "__aiter__", "__anext__", "__await__"),
    *("__abs__", "__bytes__", "__complex__", "__float__", "__index__", "__int__", "__round__", "__fspath__"),
)


def create_special_methods(
    backend: type[Backend], tokenizer_class: type, proxy_class: type
) -> dict[str, object]:
    """Return the members that make a subclass of `proxy_class` support the protocols of `tokenizer_class`.

    wrapt defines most special methods for every proxy, and the value None disables an inherited one.
    """
    members: dict[str, object] = {}
    for name in _PROTOCOL_METHODS:
        native_method = _get_special_method(tokenizer_class, name)
        is_inherited = _get_special_method(proxy_class, name) is not None
        if native_method is None:
            if is_inherited:
                members[name] = None
        elif name == "__enter__" or not is_inherited:
            members[name] = _create_forwarding_method(name, native_method)
    # None would also disable the interpreter's fallbacks: `in` iterates, and iteration calls `__getitem__`.
    # The `__getitem__` of a supported library takes a piece, not an index.
    if backend is GenericBackend and _get_special_method(tokenizer_class, "__getitem__"):
        for name in ("__iter__", "__reversed__"):
            members.pop(name, None)
    if "__iter__" not in members:
        members.pop("__contains__", None)
    return members


def create_guarded_methods(backend: type[Backend], tokenizer_class: type) -> dict[str, object]:
    """Return the methods that replace those of `tokenizer_class`. They use `self._self_engine`."""
    methods: dict[str, object] = {
        name: _create_guarded_method(tokenizer_class, name, handler)
        for name, handler in backend.handlers.items()
        if hasattr(tokenizer_class, name)
    }
    for name in backend.delegating_methods:
        if hasattr(tokenizer_class, name):
            methods[name] = getattr(tokenizer_class, name)
    return {**methods, **backend.wrapper_methods}


def _get_positional_parameters(tokenizer_class: type, method_name: str) -> list[inspect.Parameter]:
    """An override that takes only `*args`, as in vLLM, has the parameters of the method that it overrides."""
    for base in tokenizer_class.__mro__:
        if method_name in vars(base):
            with suppress(TypeError, ValueError):  # a compiled method may have no signature
                parameters = list(inspect.signature(getattr(base, method_name)).parameters.values())
                if not isinstance(vars(base)[method_name], staticmethod | classmethod):
                    del parameters[:1]
                if positional := [
                    parameter for parameter in parameters if parameter.kind in _POSITIONAL_KINDS
                ]:
                    return positional
    return []


def _create_guarded_method(
    tokenizer_class: type, method_name: str, handler: MethodHandler
) -> Callable[..., object]:
    native_method = getattr(tokenizer_class, method_name)
    parameters = _get_positional_parameters(tokenizer_class, method_name)
    ids_name, *option_names = [parameter.name for parameter in parameters] or ["ids"]
    default_ids = parameters[0].default if parameters else inspect.Parameter.empty

    @wraps(native_method)
    def call_handler(self: Any, ids: Any = _MISSING, /, *args: Any, **options: Any) -> object:
        if ids is _MISSING:
            ids = options.pop(ids_name, default_ids)
            if ids is inspect.Parameter.empty:
                raise TypeError(f"{method_name}() is missing its argument {ids_name!r}")
        if args:
            if len(args) > len(option_names) or not options.keys().isdisjoint(option_names[: len(args)]):
                raise TypeError(f"{method_name}() got too many positional arguments: {len(args) + 1}")
            options.update(zip(option_names, args, strict=False))
        return handler(self._self_engine, ids, options)

    return call_handler


def _get_special_method(owner: type, name: str) -> Any:
    """Unlike `getattr`, ignore the metaclass, which always has `__call__`."""
    return next((vars(base)[name] for base in owner.__mro__ if name in vars(base)), None)


def _create_forwarding_method(name: str, native_method: Callable[..., object]) -> Callable[..., object]:
    @wraps(native_method)
    def forward_call(self: Any, /, *args: Any, **kwargs: Any) -> object:
        tokenizer = self.__wrapped__
        result = getattr(type(tokenizer), name)(tokenizer, *args, **kwargs)
        return self if result is tokenizer else result  # `with wrapper as tokenizer` stays guarded

    return forward_call
