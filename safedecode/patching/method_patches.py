"""Patch a tokenizer class: valid ids go to the original method, and other calls go to a `SafeDecoder`.

Only the outermost patch of a call validates. Code outside the library may change the ids, so a call through
such code is validated where it next reaches the library, or else when it raises.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

from ..backends.base import Backend
from ..backends.transformers_native import get_defining_module, is_transformers_module
from ..decoder import SafeDecoder
from ..method_patching import disable_patches, patches_disabled
from ..report import InvalidIdError
from .options import PatchOptions
from .patch_set import Function, PatchSet
from .surrogates import TokenizerSurrogate, get_surrogate
from .tokenizer_reader import TokenizerReader, is_under_construction

_IDS_PARAMETER = re.compile("(token_)?ids?|tokens?|sequences|sentences|input|batch")
# transformers' methods, and the methods to which each passes its ids.
_INNER_METHODS = {"decode": ("_decode",), "batch_decode": ("decode", "_decode")}
# Their ids are in several arguments, inside a structure, or in later calls, so the wrapper always runs.
_DELEGATED_METHODS = ("_decode_asr", "decode_stream", "get_response_parser", "parse_response")


def patch_tokenizer_class(
    tokenizer_class: type, backend: type[Backend], library: str, patches: PatchSet, options: PatchOptions
) -> None:
    """Patch each method that `tokenizer_class` itself defines and that `backend` has a handler for."""
    if issubclass(tokenizer_class, TokenizerSurrogate):
        return
    for name, member in list(vars(tokenizer_class).items()):
        if not callable(member) or isinstance(member, staticmethod):
            continue
        if name == "convert_tokens_to_string":
            patches.patch_method(tokenizer_class, name, partial(_create_token_join_patch, options))
        elif name in backend.handlers or name in _DELEGATED_METHODS:
            create_patch = partial(_create_method_patch, tokenizer_class, name, library, options)
            patches.patch_method(tokenizer_class, name, create_patch)


def _create_method_patch(
    owner: type, name: str, library: str, options: PatchOptions, original: Function
) -> Function:
    def select_target(tokenizer: Any) -> Any:
        is_outermost = getattr(getattr(tokenizer, name), "__func__", None) is patch
        return tokenizer if is_outermost else get_surrogate(tokenizer, name, original)

    reader = TokenizerReader(library, options, select_target)
    may_run_overrides = library == "transformers"
    validates_first = name != "id_to_token"  # None is its documented result for an id past the end

    def call_wrapper(decoder: SafeDecoder, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        with disable_patches():
            return getattr(decoder, name)(*args, **kwargs)

    def delegate_call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if (
            patches_disabled.get()
            or not options.is_active
            or (decoder := reader.wrap_tokenizer(self)) is None
        ):
            return original(self, *args, **kwargs)
        return call_wrapper(decoder, args, kwargs)

    def validate_call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if patches_disabled.get() or not options.is_active:
            return original(self, *args, **kwargs)
        if args:
            ids = args[0]
            if type(ids) is not int and not (type(ids) is list and ids and type(ids[0]) is int):
                ids = _materialize_iterators(ids)
                args = ids, *args[1:]
        elif keyword := next(filter(_IDS_PARAMETER.fullmatch, kwargs), None):
            ids = kwargs[keyword] = _materialize_iterators(kwargs[keyword])
        else:
            return original(self, **kwargs)

        is_valid = None
        if validates_first and (
            not may_run_overrides or _runs_library_code_only(self.__class__, owner, name)
        ):
            is_valid = reader.are_ids_valid(self, ids)
        if is_valid is False:
            decoder = None if is_under_construction(self) else reader.wrap_tokenizer(self)
            is_valid = None if decoder is None else reader.are_ids_valid(self, ids)
            if decoder is not None and not is_valid:
                return call_wrapper(decoder, args, kwargs)

        reset_token = patches_disabled.set(is_valid is True)
        try:
            return original(self, *args, **kwargs)
        except InvalidIdError:
            raise
        except Exception as error:
            return recover_from_error(self, ids, error, args, kwargs)
        finally:
            patches_disabled.reset(reset_token)

    def recover_from_error(
        tokenizer: Any, ids: Any, error: Exception, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        """Return the wrapper's result if `ids` caused `error`. Otherwise raise `error`."""
        if (
            reader.are_ids_valid(tokenizer, ids) is None
            or (decoder := reader.wrap_tokenizer(tokenizer)) is None
        ):
            raise error
        if not reader.are_ids_valid(tokenizer, ids):
            return call_wrapper(decoder, args, kwargs)
        # A library may reject valid ids for their type, as in a float tensor, or fail on a cut character.
        if isinstance(error, IndexError) or not _is_plain_int_data(ids):
            with suppress(Exception):
                return call_wrapper(decoder, args, kwargs)
        raise error

    patch = delegate_call if name in _DELEGATED_METHODS else validate_call
    return patch


def _create_token_join_patch(options: PatchOptions, original: Function) -> Function:
    """A look-up returns "" for a skipped id, which some classes' `convert_tokens_to_string` cannot join."""

    def join_tokens(self: Any, /, tokens: Any, *args: Any, **kwargs: Any) -> Any:
        if type(tokens) is list and "" in tokens and options.is_active:
            tokens = [token for token in tokens if token != ""]
        return original(self, tokens, *args, **kwargs)

    return join_tokens


def _materialize_iterators(ids: Any) -> Any:
    """Validation must not exhaust an iterator, whether that is `ids` or one of its rows."""
    if isinstance(ids, Iterator):
        ids = list(ids)
    if isinstance(ids, list | tuple) and any(isinstance(row, Iterator) for row in ids):
        return [list(row) if isinstance(row, Iterator) else row for row in ids]
    return ids


def _is_plain_int_data(ids: object) -> bool:
    return type(ids) is int or (type(ids) is list and all(map(_is_plain_int_data, ids)))


@lru_cache(maxsize=1024)
def _runs_library_code_only(instance_class: type, owner: type, name: str) -> bool:
    """Return whether `owner.name`, on an `instance_class`, passes its ids through transformers' code only."""
    inner_methods = [getattr(instance_class, inner_name, None) for inner_name in _INNER_METHODS.get(name, ())]
    return all(
        is_transformers_module(get_defining_module(method))
        for method in [getattr(owner, name), *inner_methods]
        if method
    )
