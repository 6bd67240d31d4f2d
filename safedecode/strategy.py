"""Select how a tokenizer's streams decode: with its exact table, an inferred table or a sliding window."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import NamedTuple

from .backends.base import KEEP_OPTION, Backend, Options, keep_special_tokens
from .cache_keys import make_cache_key
from .decoding.native_pipeline import NativePipeline, select_window_strategy
from .decoding.pipeline import DecodePipeline
from .decoding.probes import SAMPLE_TEXT, Probes
from .decoding.table_inference import infer_byte_table
from .decoding.table_validation import TableValidator, ValidationStatus
from .streaming.transition_cache import TransitionCache
from .vocabulary import Vocabulary

# These options cannot change an ordinary token's bytes, so one check of every id covers all their values.
_INFERABLE_OPTIONS = {
    "skip_special_tokens",
    "clean_up_tokenization_spaces",
    "spaces_between_special_tokens",
    "special",
    "special_token_policy",
    "errors",
}


class StreamStrategy(NamedTuple):
    """The shared inputs of all streams with one set of decode options. Each stream copies `validator`."""

    pipeline: DecodePipeline
    transition_cache: TransitionCache
    validator: TableValidator | None = None


def get_active_strategy(backend: Backend, options: Options) -> StreamStrategy:
    """Return the initial strategy, or a sliding window once validation of its inferred table has failed."""
    strategy = get_initial_strategy(backend, options)
    if strategy.validator is None or not strategy.validator.status.has_mismatch:
        return strategy
    factory = partial(_create_fallback_strategy, strategy.validator)
    return backend.get_or_create(_create_fallback_strategy, options, factory)


def get_initial_strategy(backend: Backend, options: Options) -> StreamStrategy:
    """Ignores validation: a table that failed it for a multi-token rule still has each token's bytes."""
    return backend.get_or_create(StreamStrategy, options, partial(_create_strategy, backend))


def get_byte_vocabulary(backend: Backend) -> Vocabulary | None:
    """Return the vocabulary with `token_bytes`, inferring them if necessary; None if no table is exact."""
    if (vocabulary := backend.vocabulary).has_table:
        return vocabulary
    byte_table = get_initial_strategy(backend, {"skip_special_tokens": True}).pipeline.byte_table
    return None if byte_table is None else byte_table.vocabulary


def _create_strategy(backend: Backend, options: Options) -> StreamStrategy:
    if KEEP_OPTION in options:
        kept_tokens = options.pop(KEEP_OPTION)
        strategy = get_initial_strategy(backend, options)
        return strategy._replace(pipeline=keep_special_tokens(strategy.pipeline, kept_tokens))
    pipeline, validator = backend.get_pipeline(options), None
    if isinstance(native_pipeline := pipeline, NativePipeline):
        pipeline = _select_streaming_pipeline(backend, native_pipeline, options)
        if pipeline.byte_table is not None:
            status = backend.cache.get_or_create((ValidationStatus,), ValidationStatus)
            validator = TableValidator(pipeline, native_pipeline, status)
    key = TransitionCache, pipeline.byte_table and pipeline.byte_table.vocabulary, pipeline.filters
    transition_cache = backend.cache.get_or_create(key, partial(TransitionCache, pipeline, validator is None))
    return StreamStrategy(pipeline, transition_cache, validator)


def _select_streaming_pipeline(
    backend: Backend, pipeline: NativePipeline, options: Options
) -> DecodePipeline:
    """The probe results are in the tokenizer's cache, so a wrapper per request does not repeat the probes."""
    probes, cache = pipeline.window.probes, backend.cache
    if not isinstance(result := pipeline.decode_sequence(probes.word), str):
        raise ValueError(
            f"with the options {options}, decode() returns {type(result).__name__}; a stream needs str"
        )
    settings_key = make_cache_key((dict(sorted(options.items())), backend.read_settings().values))
    sequences = cache.get_or_create(
        (Probes.generate_edge_cases,),
        lambda: probes.generate_edge_cases(backend.vocabulary, _encode_sample(backend)),
    )
    if pipeline.can_infer_table and options.keys() <= _INFERABLE_OPTIONS:
        verified_candidates: set[int] = cache.get_or_create((set, pipeline.token_decoder.skipped_ids), set)
        infer_pipeline = partial(infer_byte_table, pipeline, sequences, verified_candidates)
        if inferred_pipeline := cache.get_or_create((infer_byte_table, settings_key), infer_pipeline):
            return inferred_pipeline
    select_index = partial(select_window_strategy, pipeline, sequences)
    index = cache.get_or_create((select_window_strategy, settings_key), select_index)
    return list(pipeline.iter_window_strategies())[index]


def _encode_sample(backend: Backend) -> list[int]:
    try:
        return backend.vocabulary.filter_valid(backend.encode(SAMPLE_TEXT))
    except Exception:  # encoding may need a package or a setting that decoding does not
        return []


def _create_fallback_strategy(validator: TableValidator, options: Options) -> StreamStrategy:
    *_, pipeline = validator.native.iter_window_strategies()  # the last strategy buffers one word
    return StreamStrategy(
        keep_special_tokens(pipeline, options.get(KEEP_OPTION)),
        TransitionCache(pipeline, False),
        replace(validator, text=""),
    )
