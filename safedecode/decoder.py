"""`SafeDecoder`: a transparent proxy for a tokenizer, with guarded and additional methods."""

from __future__ import annotations

import copy
import operator
import os
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator, Mapping
from functools import lru_cache
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Protocol, Self, TypeVar, overload

import numpy as np
from numpy.typing import NDArray

from .backends import subclassed
from .backends.base import Backend, Options
from .backends.registry import find_backend, find_fallback_backend
from .backends.token_bytes import TokenBytes
from .cache import invalidate_cache
from .decoding.spans import TokenSpan
from .engine import DecodeEngine
from .ids import Ids, ScalarId, convert_to_batch, convert_to_id, convert_to_row, convert_to_rows
from .loading import load_tokenizer
from .policy import OnInvalid, Policy
from .proxy import create_guarded_methods, create_special_methods
from .report import Decoded, Report, Substitute
from .streaming.iteration import aiter_text, iter_text
from .streaming.stop_options import Stop
from .streaming.stream import Stream
from .vocabulary import validate_size

Member = TypeVar("Member", covariant=True)

if TYPE_CHECKING:
    import typing_extensions

    Tokenizer = typing_extensions.TypeVar("Tokenizer", covariant=True, default=Any)
    # With an Any base, `tokenizer = SafeDecoder(tokenizer)` is valid and every native attribute exists.
    ObjectProxy: Any = object

    class _HasEncode(Protocol[Member]):
        @property
        def encode(self) -> Member: ...

    class _HasEncodeBatch(Protocol[Member]):
        @property
        def encode_batch(self) -> Member: ...

    class _HasTokenize(Protocol[Member]):
        @property
        def tokenize(self) -> Member: ...

    class _HasChatTemplate(Protocol[Member]):
        @property
        def apply_chat_template(self) -> Member: ...

else:
    from wrapt import ObjectProxy

    Tokenizer = TypeVar("Tokenizer", covariant=True)


class SafeDecoder(ObjectProxy, Generic[Tokenizer]):  # type: ignore[misc]
    """A tokenizer whose methods never raise for an invalid id. Other attributes are the original's.

    >>> tokenizer = SafeDecoder(processor)
    >>> tokenizer.decode([22557, 32005, 1526])
    'Hello world'
    >>> SafeDecoder(processor, on_invalid="replace", replacement="?").decode([22557, -100])
    'Hello?'
    """

    __wrapped__: Tokenizer
    # wrapt stores an attribute on the proxy, not on the tokenizer, if its name starts with "_self_".
    _self_engine: DecodeEngine
    # Set on the class that `_create_wrapper_class` derives for each tokenizer class.
    _self_backend_class: ClassVar[type[Backend]]
    _self_public_class: ClassVar[type[SafeDecoder]]

    if TYPE_CHECKING:
        # Python has no intersection type, so the most used native methods are declared one by one.
        @property
        def encode(self: SafeDecoder[_HasEncode[Member]]) -> Member: ...
        @property
        def encode_batch(self: SafeDecoder[_HasEncodeBatch[Member]]) -> Member: ...
        @property
        def tokenize(self: SafeDecoder[_HasTokenize[Member]]) -> Member: ...
        @property
        def apply_chat_template(self: SafeDecoder[_HasChatTemplate[Member]]) -> Member: ...

    def __new__(cls, tokenizer: Tokenizer, *args: Any, **options: Any) -> Self:
        tokenizer = _unwrap_tokenizer(tokenizer)
        tokenizer_class: type = type(tokenizer)
        try:
            backend_class = _find_adapted_backend(tokenizer_class)
        except TypeError:
            backend_class = find_fallback_backend(tokenizer)
        public_class = vars(cls).get("_self_public_class", cls)
        wrapper: Self = super().__new__(_create_wrapper_class(public_class, tokenizer_class, backend_class))
        return wrapper

    def __init__(
        self,
        tokenizer: Tokenizer,
        *,
        on_invalid: OnInvalid = "skip",
        replacement: str = "\ufffd",
        id_map: Mapping[Any, Substitute] | None = None,
    ) -> None:
        tokenizer = _unwrap_tokenizer(tokenizer)
        super().__init__(tokenizer)
        backend = self._self_backend_class(tokenizer)
        policy = Policy(on_invalid, replacement, id_map)
        policy.validate_id_map(backend.vocabulary)
        self._self_engine = DecodeEngine(backend, policy)

    @classmethod
    def from_pretrained(
        cls,
        hub_name_or_path: str | os.PathLike[str],
        *,
        on_invalid: OnInvalid = "skip",
        replacement: str = "\ufffd",
        id_map: Mapping[Any, Substitute] | None = None,
        **loader_options: Any,
    ) -> SafeDecoder:
        """Load and wrap a hub model, a directory, or a tokenizer file.

        >>> SafeDecoder.from_pretrained("openai-community/gpt2").decode([15496, 50300, 995])
        'Hello world'
        """
        tokenizer = load_tokenizer(hub_name_or_path, **loader_options)
        return cls(tokenizer, on_invalid=on_invalid, replacement=replacement, id_map=id_map)

    @classmethod
    def from_token_bytes(
        cls,
        tokens: Iterable[bytes | None] | Mapping[int, bytes],
        *,
        special_ids: Ids = (),
        on_invalid: OnInvalid = "skip",
        replacement: str = "\ufffd",
        id_map: Mapping[Any, Substitute] | None = None,
    ) -> SafeDecoder:
        """Return a decoder that joins `tokens`: a list of bytes indexed by id, or a dict of id -> bytes.

        >>> custom = SafeDecoder.from_token_bytes([b"</s>", b"caf\\xc3", b"\\xa9"], special_ids=[0])
        >>> custom.decode([1, 2, 0, 3])
        'café'
        """
        vocabulary: Any = TokenBytes.from_tokens(tokens, special_ids)
        return cls(vocabulary, on_invalid=on_invalid, replacement=replacement, id_map=id_map)

    @property
    def on_invalid(self) -> OnInvalid:
        return self._self_engine.policy.on_invalid

    @property
    def replacement(self) -> str:
        return self._self_engine.policy.replacement

    @property
    def id_map(self) -> Mapping[int | None, Substitute]:
        return MappingProxyType(self._self_engine.policy.id_map)

    @property
    def has_table(self) -> bool:
        """Whether each token's bytes are known. For custom decoding code, reading this infers them.

        >>> decoder.has_table
        True
        """
        return self._self_engine.get_byte_vocabulary() is not None

    @property
    def report(self) -> Report:
        """A copy of the totals of all calls and streams, without positions.

        >>> decoder.decode([-100, -100]), decoder.report.counts
        ('', {-100: 2})
        """
        return self._self_engine.policy.totals.copy()

    def reset_report(self) -> None:
        """Reset the totals to zero.

        >>> decoder.decode([-100]), decoder.reset_report(), bool(decoder.report)
        ('', None, False)
        """
        self._self_engine.policy.totals.reset()

    def refresh(self) -> None:
        """Read the tokenizer again after a change that is not detected, such as a patch to its class.

        >>> decoder.refresh()
        """
        invalidate_cache(self.__wrapped__)

    # If the tokenizer has `decode` or `batch_decode`, guarded methods with its signatures replace these.
    @overload
    def decode(self, ids: list[list[Any]], *args: Any, **options: Any) -> list[str]: ...
    @overload
    def decode(self, ids: Ids = (), *args: Any, **options: Any) -> str: ...
    def decode(self, ids: Ids = (), *args: Any, **options: Any) -> Any:
        """Return the text of `ids`, or a list of texts for 2-D input.

        >>> decoder.decode([1, 22557, 2], skip_special_tokens=False)
        '<s> Hello</s>'
        """
        _reject_positional_options(args)
        return self._self_engine.decode_strictly(ids, options)

    def batch_decode(self, rows: Ids = (), *args: Any, **options: Any) -> list[str]:
        """Return the text of each row.

        >>> decoder.batch_decode([[22557, -100], [22557, 1526]])
        ['Hello', 'Hello world']
        """
        _reject_positional_options(args)
        engine = self._self_engine
        return engine.decode_rows(convert_to_batch(rows), engine.backend.validate_options(options))

    @overload
    def decode_with_report(self, ids: list[list[Any]], **decode_options: Any) -> list[Decoded]: ...
    @overload
    def decode_with_report(self, ids: Ids, **decode_options: Any) -> Decoded: ...
    def decode_with_report(self, ids: Ids, **decode_options: Any) -> Decoded | list[Decoded]:
        """Return `Decoded(text, report)`, or a list of them for 2-D input.

        >>> decoder.decode_with_report([22557, 243])
        Decoded(text='Hello�', report=<Report: 1 broken character>)
        """
        engine = self._self_engine
        engine.backend.validate_options(decode_options)
        rows, is_nested = convert_to_rows(ids)
        decoded = [engine.decode_with_report(row, decode_options) for row in rows]
        return decoded if is_nested else decoded[0]

    def stream(
        self,
        prompt: Ids = (),
        *,
        stop: Stop = (),
        stop_ids: Ids = (),
        stop_after: str | None = None,
        include_stop: bool = False,
        min_tokens: int = 0,
        healed: str = "",
        track_spans: bool = False,
        **decode_options: Any,
    ) -> Stream:
        """A stream of the text that follows `prompt`, which is context only and is never emitted.

        >>> stream = decoder.stream([1, 22557], stop_ids=[2])
        >>> stream.step(1526), stream.step(2), stream.stopped
        (' world', '', True)
        """
        return self._self_engine.open_stream(
            prompt, stop, stop_ids, stop_after, include_stop, min_tokens, healed, track_spans, decode_options
        )

    def iter_text(
        self, ids: Iterable[Any], *, drop_unfinished: bool = False, **stream_options: Any
    ) -> Iterator[str]:
        """Yield the non-empty text chunks of a stream over `ids`, and flush the stream at the end.

        >>> list(decoder.iter_text([22557, 243, 162, 169, 156]))
        ['Hello', '🦙']
        """
        return iter_text(self.stream(**stream_options), ids, drop_unfinished)

    def aiter_text(
        self, ids: AsyncIterable[Any] | Iterable[Any], *, drop_unfinished: bool = False, **stream_options: Any
    ) -> AsyncIterator[str]:
        """The asynchronous form of `iter_text`.

        >>> async def collect_chunks():
        ...     return [text async for text in decoder.aiter_text([22557, 1526])]
        >>> asyncio.run(collect_chunks())
        ['Hello', ' world']
        """
        return aiter_text(self.stream(**stream_options), ids, drop_unfinished)

    def token_bytes(self, token_id: ScalarId) -> bytes:
        """Return a token's bytes in mid-text. A special token gives its text, and an invalid id `b""`.

        >>> decoder.token_bytes(1526), decoder.token_bytes(243), decoder.token_bytes(32005)
        (b' world', b'\\xf0', b'')
        """
        return self._self_engine.get_token_bytes(token_id)

    def token_spans(self, ids: Ids, *, prompt: Ids = (), **decode_options: Any) -> list[TokenSpan]:
        """Per id, its bytes and its characters in the decoded text, or in a stream's after `prompt`.

        >>> [(span.bytes, span.start, span.end) for span in decoder.token_spans([22557, 1526])]
        [(b'Hello', 0, 5), (b' world', 5, 11)]
        """
        engine = self._self_engine
        row = convert_to_row(ids)
        return engine.get_token_spans(
            row, engine.substitute_invalid_ids(row), engine.backend.validate_options(decode_options), prompt
        )

    def is_valid(self, token_id: ScalarId) -> bool:
        """Return whether the tokenizer has a token for `token_id`.

        >>> decoder.is_valid(31999), decoder.is_valid(32000), decoder.is_valid(None)
        (True, False, False)
        """
        return convert_to_id(token_id) in self._self_engine.vocabulary

    def valid_mask(self, size: int) -> NDArray[np.bool_]:
        """Return whether each id in `range(size)` is valid. `size` is usually the width of the logits.

        >>> int(decoder.valid_mask(32032).sum())
        32000
        """
        return self._self_engine.vocabulary.get_prefix_mask(validate_size(operator.index(size), "size"))

    @overload
    def sanitize(self, ids: list[list[Any]]) -> list[list[int]]: ...
    @overload
    def sanitize(self, ids: Ids) -> list[int]: ...
    def sanitize(self, ids: Ids) -> list[int] | list[list[int]]:
        """Apply the policy and return only valid ids, nested as `ids` is. Text substitutes are dropped.

        >>> decoder.sanitize([22557, 32005, -100, 1526])
        [22557, 1526]
        """
        return self._self_engine.sanitize(ids)

    def encode_continuation(self, text: str) -> list[int]:
        """Return ids that append exactly `text` to earlier text, without a dummy space or special token.

        >>> decoder.stream([22557]).feed(decoder.encode_continuation(",  world"))
        ',  world'
        """
        if not isinstance(text, str):
            raise TypeError(f"text must be a str, got {type(text).__name__}")
        text.encode()  # raises the same ValueError for a lone surrogate with every library
        return self._self_engine.encode_exact_text(text)

    def _get_options(self) -> Options:
        return {"on_invalid": self.on_invalid, "replacement": self.replacement, "id_map": dict(self.id_map)}

    def _wrap_derived_tokenizer(self, tokenizer: object) -> SafeDecoder:
        """Return a wrapper of `tokenizer` with this wrapper's class and options."""
        return _create_wrapper(self._self_public_class, tokenizer, self._get_options())

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name in self._self_backend_class.mutators:
            invalidate_cache(self.__wrapped__)

    def __repr__(self) -> str:
        return f"SafeDecoder({self.__wrapped__!r})"

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return _create_wrapper, (self._self_public_class, self.__wrapped__, self._get_options())

    def __reduce__(self) -> tuple[Any, ...]:
        return self.__reduce_ex__(None)

    def __copy__(self) -> SafeDecoder[Tokenizer]:
        return self._wrap_derived_tokenizer(copy.copy(self.__wrapped__))

    def __deepcopy__(self, memo: dict[int, Any]) -> SafeDecoder[Tokenizer]:
        tokenizer, options = copy.deepcopy((self.__wrapped__, self._get_options()), memo)
        return _create_wrapper(self._self_public_class, tokenizer, options)


def get_engine(decoder: SafeDecoder) -> DecodeEngine:
    """Return the interface through which the layers above this module use `decoder`."""
    return decoder._self_engine


def wrap_with_policy(tokenizer: Any, policy: Policy) -> SafeDecoder:
    """Return a wrapper that shares `policy` and its totals. Valid ids in `id_map` are ignored."""
    decoder = SafeDecoder(tokenizer)
    decoder._self_engine = DecodeEngine(get_engine(decoder).backend, policy)
    return decoder


def _unwrap_tokenizer(tokenizer: Any) -> Any:
    return tokenizer.__wrapped__ if isinstance(tokenizer, SafeDecoder) else tokenizer


@lru_cache(maxsize=256)
def _find_adapted_backend(tokenizer_class: type) -> type[Backend]:
    return subclassed.adapt_backend(find_backend(tokenizer_class), tokenizer_class)


@lru_cache(maxsize=256)
def _create_wrapper_class(public_class: type, tokenizer_class: type, backend_class: type[Backend]) -> type:
    """`public_class` is `SafeDecoder` or a user's subclass, whose own methods take precedence."""
    members = create_special_methods(backend_class, tokenizer_class, ObjectProxy)
    members |= create_guarded_methods(backend_class, tokenizer_class)
    user_classes = [base for base in public_class.__mro__ if base not in SafeDecoder.__mro__]
    namespace = {
        name: member
        for name, member in members.items()
        if not any(name in vars(base) for base in user_classes)
    }
    namespace |= {"_self_public_class": public_class, "_self_backend_class": backend_class}
    # Some libraries select a code path by the name or module of a tokenizer's class.
    namespace["__module__"] = tokenizer_class.__module__
    metaclass: type[type] = type(public_class)
    return metaclass(tokenizer_class.__name__, (public_class,), namespace)


def _create_wrapper(public_class: type[SafeDecoder], tokenizer: Any, options: Options) -> SafeDecoder:
    """Pickles refer to this function by name. An `id_map` key that has since become valid is dropped."""
    is_valid = SafeDecoder(tokenizer).is_valid
    id_map = {token_id: value for token_id, value in options["id_map"].items() if not is_valid(token_id)}
    return public_class(tokenizer, **{**options, "id_map": id_map})


def _reject_positional_options(args: tuple[object, ...]) -> None:
    if args:
        raise TypeError(f"decode options are keyword-only for this tokenizer, got the positional {args[0]!r}")
