"""The interface that each tokenizer library implements."""

from __future__ import annotations

import codecs
import copy
import inspect
import reprlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping
from contextvars import ContextVar
from functools import partial
from typing import Any, ClassVar, Protocol, TypeAlias, TypeVar

from ..cache import BoundedCache, TokenizerCache, get_tokenizer_cache
from ..cache_keys import get_identity_key, make_options_key
from ..decoding.byte_table import ByteTableDecoder
from ..decoding.native_pipeline import NativePipeline
from ..decoding.pipeline import DecodePipeline, TextFilter
from ..decoding.probes import Probes, generate_table_probes
from ..decoding.sliding_window import SlidingWindowDecoder
from ..ids import Ids, convert_to_id, is_scalar_id
from ..method_patching import disable_patches
from ..mutation_tracking import patch_mutators
from ..settings import SettingsSnapshot
from ..streaming.stream import Stream
from ..vocabulary import Vocabulary

Value = TypeVar("Value")
Options: TypeAlias = dict[str, Any]
NativeDecode: TypeAlias = Callable[[list[int]], str]

KEEP_OPTION = "keep_special_tokens"  # safedecode adds this option for every library

# While an instance-level `decode` is being probed: that function, and the list of calls back into a backend.
_active_probe: ContextVar[tuple[object, list[bool]] | None] = ContextVar("safedecode_probe", default=None)


class Wrapper(Protocol):
    """The members of `SafeDecoder` that `Backend.wrapper_methods` may use."""

    __wrapped__: Any

    def stream(self, prompt: Ids, **decode_options: Any) -> Stream: ...

    def _wrap_derived_tokenizer(self, tokenizer: object) -> object: ...


class Backend(ABC):
    """Reads one tokenizer and creates its decode pipelines. `registry.BACKENDS` lists the subclasses."""

    # "module.Class" names. They are resolved in `sys.modules`, so no library is imported.
    wrapped_classes: ClassVar[tuple[str, ...]] = ()
    # Native method name -> its `MethodHandler`. Names that the installed version lacks are ignored.
    handlers: ClassVar[Mapping[str, Callable[..., object]]] = {}
    # Methods and attributes through which the vocabulary can change.
    mutators: ClassVar[tuple[str, ...]] = ()
    # Methods that decode through `self`. The wrapper guards them by running them with itself as `self`.
    delegating_methods: ClassVar[tuple[str, ...]] = ()
    # Native method name -> a replacement that receives the `Wrapper` as `self`. `install` does not use these.
    wrapper_methods: ClassVar[Mapping[str, Callable[..., object]]] = {}
    # True if this backend detects a subclass's decoding overrides, so that `subclassed.py` is not needed.
    handles_overrides: ClassVar[bool] = False

    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer
        self._instance_attributes: dict[str, Any] = getattr(tokenizer, "__dict__", {})
        patch_mutators(type(tokenizer), self.mutators)
        self._revalidate_cache()

    @classmethod
    def supports_class(cls, wrapped_class: type) -> bool:
        """Return whether this backend supports the installed version of one of its `wrapped_classes`."""
        return True

    @abstractmethod
    def read_vocabulary(self) -> Vocabulary:
        """Read the tokenizer's current state."""

    @abstractmethod
    def create_pipeline(self, options: Options) -> DecodePipeline:
        """Return the result of `create_table_pipeline` or `create_native_pipeline` for `options`.

        An absent option has the library's default.
        """

    @abstractmethod
    def encode(self, text: str) -> list[int]:
        """Return the tokenizer's ids for `text`, without BOS or EOS."""

    def create_custom_pipeline(self, options: Options) -> DecodePipeline:
        """Replaces `create_pipeline` when the tokenizer's `decode` is not the library's implementation."""
        method = getattr(self.get_decoding_tokenizer(), "decode", None) or self.tokenizer.detokenize
        special_ids = frozenset(self.vocabulary.specials)
        removed_ids: frozenset[int] = frozenset()
        has_skip_option = "skip_special_tokens" in inspect.signature(method).parameters
        if not has_skip_option and options.pop("skip_special_tokens", False):
            removed_ids = special_ids
        decode = partial(_call_custom_decode, method, options, removed_ids)
        return self.create_native_pipeline(decode, bool(special_ids) and not decode([max(special_ids)]))

    def get_decoding_tokenizer(self) -> Any:
        """Return the object that has the native `decode`."""
        return self.tokenizer

    def get_probe_options(self) -> list[Options]:
        """Return the option sets under which a table must agree with the native `decode` to be used."""
        return [{}] if hasattr(self.get_decoding_tokenizer(), "decode") else []

    def get_option_names(self) -> tuple[str, ...] | None:
        """Return the supported decode options, or None if the native decoder validates its options."""
        return ("skip_special_tokens",)

    def read_settings(self) -> SettingsSnapshot:
        """Read the settings that can change without a call to a mutator."""
        return SettingsSnapshot(self.tokenizer, ("decode",))

    def get_fingerprint(self) -> Hashable:
        """Return a value that changes when the vocabulary does. Compared on wrapping and on new settings."""
        return None

    def get_components(self) -> Iterable[tuple[object, Iterable[str]]]:
        """Return each inner object whose mutation changes the vocabulary, with its mutator names."""
        return ()

    def has_instance_decode(self) -> bool:
        """Return whether the instance has a `decode` attribute that does not call back into a wrapper."""
        decode = self._instance_attributes.get("decode")
        if decode is None:
            return False
        probe = _active_probe.get()
        if probe is not None and probe[0] is decode:
            probe[1].append(True)
            return False
        key = _is_independent_decode, get_identity_key(decode)
        return get_tokenizer_cache(self.tokenizer).get_or_create(key, partial(_is_independent_decode, decode))

    @property
    def cache(self) -> TokenizerCache:
        self._ensure_current()
        return self._cache

    @property
    def vocabulary(self) -> Vocabulary:
        self._ensure_current()
        return self._vocabulary

    def get_pipeline(self, options: Options) -> DecodePipeline:
        return self.get_or_create(DecodePipeline, options, self._create_pipeline_with_kept_tokens)

    def get_or_create(
        self, namespace: Hashable, options: Options, factory: Callable[[Options], Value]
    ) -> Value:
        """Return `factory(options)`, cached per wrapper, so that the value may refer to the tokenizer."""
        self._ensure_current()
        key = namespace, make_options_key(options)
        return self._bound_values.get_or_create(key, lambda: factory(_copy_options(options)))

    def validate_options(self, options: Options, caller_options: tuple[str, ...] = ()) -> Options:
        """Reject a misspelt option, which some libraries ignore. The message also lists `caller_options`."""
        if options and (names := self.get_option_names()) is not None:
            for name in options:
                if name not in names and name != KEEP_OPTION:
                    known_names = ", ".join([*caller_options, *names, KEEP_OPTION])
                    raise TypeError(f"unknown option {name!r}; the options here are: {known_names}")
        return options

    def create_table_pipeline(
        self, skip_special: bool, filters: tuple[TextFilter, ...] = (), errors: str = "replace"
    ) -> DecodePipeline:
        """Return the pipeline for a vocabulary that has a table."""
        codecs.lookup_error(errors)
        factory = partial(ByteTableDecoder, self.vocabulary, self._get_skipped_ids(skip_special), errors)
        return DecodePipeline(
            self.cache.get_or_create((ByteTableDecoder, bool(skip_special), errors), factory), filters
        )

    def create_native_pipeline(self, decode: NativeDecode, skip_special: bool) -> NativePipeline:
        """Return the pipeline for unknown decoding code. Its streams use an inferred table or a window."""
        return NativePipeline(self.create_window(decode, skip_special), decode_sequence=decode)

    def create_window(
        self, decode: NativeDecode, skip_special: bool, **settings: Any
    ) -> SlidingWindowDecoder:
        """Return a window on `decode`. `settings` are further fields of `SlidingWindowDecoder`."""
        vocabulary, skipped_ids = self.vocabulary, self._get_skipped_ids(skip_special)
        probes = self.cache.get_or_create((Probes,), partial(Probes.from_vocabulary, vocabulary))
        verbatim = {
            token_id: text
            for token_id, text in vocabulary.misdecoded_tokens.items()
            if token_id not in skipped_ids
        }
        return SlidingWindowDecoder(decode, vocabulary, probes, skipped_ids, verbatim=verbatim, **settings)

    def _get_skipped_ids(self, skip_special: bool) -> frozenset[int]:
        return frozenset(self.vocabulary.specials if skip_special else ())

    def _create_pipeline_with_kept_tokens(self, options: Options) -> DecodePipeline:
        if KEEP_OPTION in options:
            kept_tokens = options.pop(KEEP_OPTION)
            return keep_special_tokens(self.get_pipeline(options), kept_tokens)
        if self.vocabulary.candidate_table is not None:
            return self.create_custom_pipeline(options)
        return self.create_pipeline(options)

    def _ensure_current(self) -> None:
        if self._cache.is_stale or not self._settings.is_current():
            self._revalidate_cache()

    def _revalidate_cache(self) -> None:
        settings = self.read_settings()
        with disable_patches():  # reading a vocabulary detects holes by the library's errors
            decode_key = self.has_instance_decode() and get_identity_key(self._instance_attributes["decode"])
            fingerprint = decode_key, self.get_fingerprint()
            cache = get_tokenizer_cache(self.tokenizer)
            while cache.get_or_create((Backend.get_fingerprint,), lambda: fingerprint) != fingerprint:
                cache.invalidate()
                cache = get_tokenizer_cache(self.tokenizer)
            for component, mutator_names in self.get_components():
                patch_mutators(type(component), mutator_names)
                get_tokenizer_cache(component).add_dependent(cache)
            vocabulary = cache.get_or_create((Vocabulary,), self._read_verified_vocabulary)
        self._set_state(cache, vocabulary, settings)

    def _set_state(self, cache: TokenizerCache, vocabulary: Vocabulary, settings: SettingsSnapshot) -> None:
        self._vocabulary = vocabulary
        self._bound_values = BoundedCache()
        self._cache = cache
        self._settings = settings

    def _read_verified_vocabulary(self) -> Vocabulary:
        """Demote the table to a candidate if the native decoder disagrees, as it might in a new release."""
        vocabulary = self.read_vocabulary()
        if self.has_instance_decode() or (
            vocabulary.has_table and not self._matches_native_decoder(vocabulary)
        ):
            return vocabulary.as_custom_decoding()
        return vocabulary

    def _matches_native_decoder(self, vocabulary: Vocabulary) -> bool:
        probe_backend = copy.copy(self)
        probe_backend._set_state(TokenizerCache(), vocabulary, self.read_settings())
        sequences = generate_table_probes(vocabulary)
        for options in self.get_probe_options():
            pipeline = probe_backend.create_pipeline(dict(options))
            tokenizer = self.get_decoding_tokenizer()
            decode = partial(type(tokenizer).decode, tokenizer)
            for ids in sequences:
                if _try_native_decode(decode, ids, options) not in (None, pipeline.decode([*ids])[0]):
                    return False
        return True


def keep_special_tokens(pipeline: DecodePipeline, kept_tokens: Any) -> DecodePipeline:
    """Apply `KEEP_OPTION`, whose value is an id, a text, or an iterable of both."""
    if kept_tokens is None:
        return pipeline
    vocabulary = pipeline.token_decoder.vocabulary
    kept_ids: list[int] = []
    for token in [kept_tokens] if is_scalar_id(kept_tokens) else kept_tokens:
        if not isinstance(token, str):
            kept_ids += vocabulary.filter_valid([convert_to_id(token)])
        elif matching_ids := [token_id for token_id, text in vocabulary.specials.items() if text == token]:
            kept_ids += matching_ids
        elif not vocabulary.contains_token(token):
            raise ValueError(
                f"{KEEP_OPTION} names {reprlib.repr(token)}, which is not a token of this tokenizer"
            )
    return pipeline.with_visible_specials(kept_ids)


def _copy_options(options: Options) -> Options:
    """A cached pipeline keeps its options, so it must not see the caller's later changes to a container."""
    return {
        name: copy.copy(value) if isinstance(value, list | set | dict) else value
        for name, value in options.items()
    }


def _is_independent_decode(decode: Any) -> bool:
    callbacks: list[bool] = []
    reset_token = _active_probe.set((decode, callbacks))
    try:
        _try_native_decode(decode, [0], {})
    finally:
        _active_probe.reset(reset_token)
    return not callbacks


def _call_custom_decode(method: Any, options: Options, removed_ids: frozenset[int], ids: list[int]) -> Any:
    if removed_ids:
        ids = [token_id for token_id in ids if token_id not in removed_ids]
    text = method(ids, **options)
    if isinstance(text, bytes) and method.__name__ == "detokenize":
        return text.decode("utf-8", "replace")
    return text


def _try_native_decode(decode: Any, ids: list[int], options: Options) -> Any:
    """Return None if `decode` raises an exception or panics in Rust."""
    try:
        return decode([*ids], **options)
    except BaseException as error:
        if isinstance(error, Exception) or type(error).__module__ == "pyo3_runtime":
            return None
        raise
