"""One decoder's library-independent work: caller's ids -> policy -> pipeline -> text."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import groupby
from typing import Any, TypeVar, final

from .backends.base import KEEP_OPTION, Backend, Options
from .backends.registry import find_backend
from .cache import MAX_ENTRIES_PER_NAMESPACE, CacheKey
from .cache_keys import make_options_key
from .decoding.byte_table import ByteTableDecoder
from .decoding.continuation import ContinuationEncoder, index_ids_by_bytes
from .decoding.pipeline import DecodePipeline, TokenDecoder
from .decoding.spans import TokenSpan
from .ids import (
    MAX_LOOP_LENGTH,
    Id,
    Ids,
    Row,
    Rows,
    convert_to_id,
    convert_to_list,
    convert_to_prompt,
    convert_to_row,
    convert_to_rows,
    is_scalar_id,
)
from .policy import Policy, ResolvedIds, remove_text_substitutes
from .report import Decoded, Report, Substitute
from .settings import SettingsSnapshot
from .strategy import StreamStrategy, get_active_strategy, get_byte_vocabulary, get_initial_strategy
from .streaming.detokenizer import Detokenizer
from .streaming.pending_tokens import PendingTokens
from .streaming.span_tracker import SpanTracker, compute_token_spans
from .streaming.stop_matcher import create_stop_matcher
from .streaming.stop_options import convert_to_marker, convert_to_stop_ids, convert_to_stops, ends_with_marker
from .streaming.stream import Stream
from .vocabulary import Vocabulary

Value = TypeVar("Value")

STREAM_OPTIONS = (
    "prompt",
    "stop",
    "stop_ids",
    "stop_after",
    "include_stop",
    "min_tokens",
    "healed",
    "track_spans",
)


@final
class _PreparedOptions:
    """What the backend returns for one set of decode options, in a form that compiled code reads directly."""

    def __init__(self, backend: Backend, options: Options) -> None:
        self.pipeline = backend.get_pipeline(options)
        self.byte_table = self.pipeline.byte_table
        self.has_filters = bool(self.pipeline.filters)
        self.are_names_validated = False
        self.idle_detokenizer: Detokenizer | None = None  # each stream takes a copy


@final
class DecodeEngine:
    """The interface through which method handlers and the layers above `decoder.py` use a decoder."""

    def __init__(self, backend: Backend, policy: Policy) -> None:
        self.backend = backend
        self.policy = policy
        self.tokenizer = backend.tokenizer
        # A call into the backend costs more than decoding 16 ids, so its results are kept here.
        self._settings: SettingsSnapshot = backend.read_settings()
        self._tokenizer_cache = backend.cache
        self._prepared_options: dict[object, _PreparedOptions] = {}
        self._default_options: _PreparedOptions | None = None
        self._byte_vocabulary: Vocabulary | None = None

    @property
    def vocabulary(self) -> Vocabulary:
        return self.backend.vocabulary

    @property
    def id_map(self) -> Mapping[Id, Substitute]:
        return self.policy.id_map

    def get_byte_vocabulary(self) -> Vocabulary | None:
        """Return the vocabulary with `token_bytes`, inferred if necessary; None if no table is exact."""
        self._discard_stale_values()
        if self._byte_vocabulary is None:
            self._byte_vocabulary = get_byte_vocabulary(self.backend)
        return self._byte_vocabulary

    def get_token_bytes(self, token_id: object) -> bytes:
        vocabulary = self.get_byte_vocabulary()
        if vocabulary is None:
            raise self.make_no_table_error("token_bytes")
        return vocabulary.get_bytes(convert_to_id(token_id))

    def get_or_create(self, key: CacheKey, factory: Callable[[], Value]) -> Value:
        """Cache a value until the tokenizer changes. The value must not refer to the tokenizer."""
        return self.backend.cache.get_or_create(key, factory)

    def supports_option(self, name: str) -> bool:
        names = self.backend.get_option_names()
        return names is None or name in names or name == KEEP_OPTION

    def record_rewrites(self, rewrite_count: int) -> None:
        """Add rewrites that no stream has observed to the decoder's totals."""
        self.policy.totals.add_error_counts(0, rewrite_count)

    def decode(self, ids: Ids, options: Options) -> Any:
        """Return the text, or a list of texts for nested input."""
        return self._decode_prepared(ids, options, self._prepare_options(options, None))

    def decode_strictly(self, ids: Ids, options: Options) -> Any:
        """Like `decode`, but reject an unknown option."""
        return self._decode_prepared(ids, options, self._prepare_options(options, ()))

    def decode_rows(self, rows: Rows, options: Options) -> list[Any]:
        pipeline = self.backend.get_pipeline(options)
        vocabulary = pipeline.token_decoder.vocabulary
        if isinstance(rows, list):
            resolved_rows = [self.policy.resolve_invalid_ids(row, vocabulary)[0] for row in rows]
        else:
            resolved_rows = self.policy.resolve_matrix(rows, vocabulary)
        return [self.decode_resolved(row, pipeline) for row in resolved_rows]

    def decode_with_report(self, row: Row, options: Options) -> Decoded:
        pipeline = self.backend.get_pipeline(options)
        resolved_ids, invalid_ids = self.policy.resolve_invalid_ids(row, pipeline.token_decoder.vocabulary)
        report = Report.from_invalid_ids(invalid_ids)
        text, report.broken_characters = pipeline.decode(resolved_ids)
        self.policy.totals.add_error_counts(report.broken_characters)
        return Decoded(text, report)

    def decode_resolved(self, resolved_ids: ResolvedIds, pipeline: DecodePipeline) -> Any:
        text, broken_count = pipeline.decode(resolved_ids)
        if broken_count:
            self.policy.totals.add_error_counts(broken_count)
        return text

    def open_stream(
        self,
        prompt: Ids,
        stop: object,
        stop_ids: Ids,
        stop_after: object,
        include_stop: object,
        min_tokens: Any,
        healed: object,
        track_spans: object,
        options: Options,
    ) -> Stream:
        """Validate the arguments of `SafeDecoder.stream`, and open the stream."""
        stops, marker = convert_to_stops(stop), convert_to_marker(stop_after)
        min_token_count = operator.index(min_tokens or 0)
        if min_token_count < 0:
            raise ValueError(f"min_tokens must not be negative, got {min_token_count}")
        if healed is None:
            healed = ""
        if not isinstance(healed, str):
            raise TypeError(f"healed must be a str, got {type(healed).__name__}")
        prompt_ids = convert_to_prompt(prompt)
        detokenizer = self._get_idle_detokenizer(options).open(prompt_ids, healed)
        if marker is not None and ends_with_marker(
            prompt_ids, healed, marker, detokenizer.pipeline.token_decoder
        ):
            marker = None
        matcher = (
            create_stop_matcher(stops, marker, bool(include_stop)) if stops or marker is not None else None
        )
        return Stream(
            detokenizer,
            matcher,
            convert_to_stop_ids(stop_ids) or None,
            bool(include_stop),
            min_token_count,
            SpanTracker() if track_spans else None,
            self.policy,
            PendingTokens(),
        )

    def get_byte_table(self, options: Options, method_name: str) -> ByteTableDecoder:
        """Return the exact or inferred table, or raise an error that names `method_name`."""
        pipeline = self.backend.get_pipeline(options)
        if pipeline.byte_table is None:
            pipeline = get_initial_strategy(self.backend, options).pipeline
        if pipeline.byte_table is None:
            raise self.make_no_table_error(method_name)
        return pipeline.byte_table

    def get_token_spans(
        self, row: Row, substituted_ids: list[Substitute], options: Options, prompt: Ids = ()
    ) -> list[TokenSpan]:
        """`substituted_ids` is the result of `substitute_invalid_ids(row)`."""
        strategy = get_initial_strategy(self.backend, options)
        if strategy.pipeline.byte_table is None:
            raise self.make_no_table_error("token_spans")
        detokenizer = self._create_idle_detokenizer(strategy, options).open(convert_to_prompt(prompt), "")
        return compute_token_spans(convert_to_list(row), substituted_ids, detokenizer)

    def encode_exact_text(self, text: str) -> list[int]:
        """Return ids that append exactly `text` to earlier text."""
        token_decoder = get_initial_strategy(
            self.backend, {"skip_special_tokens": True}
        ).pipeline.token_decoder
        vocabulary = token_decoder.vocabulary
        get_index = partial(
            self.get_or_create, (index_ids_by_bytes, vocabulary), partial(index_ids_by_bytes, vocabulary)
        )
        return (
            ContinuationEncoder(token_decoder, self.backend.encode, get_index).encode_exact_text(text)
            if text
            else []
        )

    def resolve_invalid_ids(self, row: Row) -> ResolvedIds:
        """Apply the policy. Return the valid ids and text substitutes to decode."""
        return self.policy.resolve_invalid_ids(row, self.vocabulary)[0]

    def substitute_invalid_ids(self, row: Row) -> list[Substitute]:
        """Apply the policy. Return one element per id, which is None for a skipped id."""
        return self.policy.substitute_invalid_ids(row, self.vocabulary)[0]

    def drop_invalid_ids(self, row: Row) -> tuple[Ids, Report]:
        """If the policy only skips ids, apply it in bulk. Return the valid ids and a report."""
        vocabulary = self.vocabulary
        if not self.policy.only_skips(vocabulary):
            return row, Report()
        remaining_ids, invalid_ids = self.policy.resolve_invalid_ids(row, vocabulary)
        return remaining_ids, Report.from_invalid_ids(invalid_ids)

    def sanitize(self, ids: Ids) -> list[int] | list[list[int]]:
        """Apply the policy. Return valid ids only, nested as `ids` is."""
        if type(ids) is list and self.vocabulary.contains_all(ids):
            return ids.copy()
        rows, is_nested = convert_to_rows(ids)
        valid_rows = [remove_text_substitutes(self.resolve_invalid_ids(row)) for row in rows]
        return valid_rows if is_nested else valid_rows[0]

    def look_up_tokens(
        self,
        ids: Ids,
        look_up_valid_ids: Callable[[list[int]], list[Value]],
        make_placeholder: Callable[[str], Value],
    ) -> object:
        """Return one result per id. `make_placeholder` receives a text substitute, or "" for a skipped id."""
        is_scalar = is_scalar_id(ids)
        row: Row = [convert_to_id(ids)] if is_scalar else convert_to_row(ids)
        substituted_ids, invalid_ids = self.policy.substitute_invalid_ids(row, self.vocabulary)
        results: list[Value] = []
        for item_type, group in (
            groupby(substituted_ids, type) if invalid_ids else [(int, iter(substituted_ids))]
        ):
            items: list[Any] = list(group)
            if item_type is int:
                results += look_up_valid_ids(items)
            else:
                results += [make_placeholder(item or "") for item in items]
        return results[0] if is_scalar else results

    def make_no_table_error(self, method_name: str) -> ValueError:
        remedy = "a stream's step() gives the text of each id"
        inner_tokenizer = getattr(self.tokenizer, "backend_tokenizer", None)
        if self.get_byte_vocabulary():
            remedy = "pass skip_special_tokens=True as the only option"
        elif inner_tokenizer is not None and get_byte_vocabulary(
            find_backend(type(inner_tokenizer))(inner_tokenizer)
        ):
            remedy = "for the text before its own changes, use SafeDecoder(tokenizer.backend_tokenizer)"
        problem = "needs each token's bytes, but this tokenizer does more than join them (see has_table)"
        return ValueError(f"{method_name}() {problem}; {remedy}")

    def _decode_prepared(self, ids: Any, options: Options, prepared: _PreparedOptions) -> Any:
        pipeline, byte_table = prepared.pipeline, prepared.byte_table
        if byte_table is not None and type(ids) is list and len(ids) <= MAX_LOOP_LENGTH:
            text, broken_count = byte_table.decode_if_valid(ids)
            if text is not None:
                if broken_count:
                    self.policy.totals.add_error_counts(broken_count)
                return pipeline.apply_filters(text) if prepared.has_filters else text
        rows, is_nested = convert_to_rows(ids)
        if is_nested:
            return self.decode_rows(rows, options)
        vocabulary = pipeline.token_decoder.vocabulary if byte_table is None else byte_table.vocabulary
        return self.decode_resolved(self.policy.resolve_invalid_ids(rows[0], vocabulary)[0], pipeline)

    def _discard_stale_values(self) -> None:
        if self._tokenizer_cache.is_stale or not self._settings.is_current():
            settings = self.backend.read_settings()
            self._prepared_options = {}
            self._default_options = None
            self._byte_vocabulary = None
            self._tokenizer_cache = self.backend.cache
            self._settings = settings

    def _prepare_options(self, options: Options, caller_options: tuple[str, ...] | None) -> _PreparedOptions:
        """Unless `caller_options` is None, reject an unknown option, as `Backend.validate_options` does."""
        self._discard_stale_values()
        if not options:
            if self._default_options is None:
                self._default_options = _PreparedOptions(self.backend, options)
            return self._default_options
        if KEEP_OPTION in options and isinstance(options[KEEP_OPTION], Iterator):
            options[KEEP_OPTION] = list(options[KEEP_OPTION])  # the pipeline and the strategy each read it
        key = make_options_key(options)
        prepared = self._prepared_options.get(key)
        if caller_options is not None and (prepared is None or not prepared.are_names_validated):
            self.backend.validate_options(options, caller_options)
        if prepared is None:
            prepared = _PreparedOptions(self.backend, options)
            if len(self._prepared_options) >= MAX_ENTRIES_PER_NAMESPACE:
                self._prepared_options = {}
            self._prepared_options[key] = prepared
        if caller_options is not None:
            prepared.are_names_validated = True
        return prepared

    def _get_idle_detokenizer(self, options: Options) -> Detokenizer:
        prepared = self._prepare_options(options, STREAM_OPTIONS)
        detokenizer = prepared.idle_detokenizer
        if detokenizer is None:
            strategy = get_active_strategy(self.backend, options)
            detokenizer = self._create_idle_detokenizer(strategy, options)
            if strategy.validator is None:  # otherwise a failed validation can change the strategy
                prepared.idle_detokenizer = detokenizer
        return detokenizer

    def _create_idle_detokenizer(self, strategy: StreamStrategy, options: Options) -> Detokenizer:
        pipeline, transition_cache, validator = strategy
        get_current_decoder = partial(_get_current_decoder, self.backend, options)
        return Detokenizer(
            pipeline, transition_cache, get_current_decoder, "", transition_cache.idle_state, validator
        )


def _get_current_decoder(backend: Backend, options: Options) -> TokenDecoder:
    return get_active_strategy(backend, options).pipeline.token_decoder
