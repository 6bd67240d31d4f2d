"""Whisper's tokenizer, which hides a leading prompt and has timestamp ids after its last special token."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ..decoding.filters import RegexDeletionFilter
from ..decoding.native_pipeline import NativePipeline
from ..decoding.table_validation import find_intact_positions
from ..decoding.token_formats import BYTE_LEVEL_ALPHABET, parse_byte_level_tokens
from ..decoding.whisper_timestamps import CHUNK_LENGTH, TimestampFormat, TimestampPipeline
from ..ids import convert_to_row
from ..vocabulary import Vocabulary
from . import handlers
from .base import Options

if TYPE_CHECKING:
    from ..engine import DecodeEngine

_TIMESTAMP_COUNT = CHUNK_LENGTH + 1  # 0 to 30 seconds, in steps of `_DEFAULT_PRECISION`
_DEFAULT_PRECISION = 0.02
_PARTIAL_TIMESTAMP = re.compile(r"<(?:\|(?:\d+(?:\.(?:\d+\|?)?)?)?)?\Z")


def is_whisper(tokenizer: Any) -> bool:
    return hasattr(tokenizer, "timestamp_pat")


def add_timestamp_ids(tokenizer: Any, vocabulary: Vocabulary) -> Vocabulary:
    """Make all timestamp ids valid. Older tokenizer files do not list them."""
    if not is_whisper(tokenizer):
        return vocabulary
    unlisted_id_count = _get_first_timestamp_id(tokenizer) + _TIMESTAMP_COUNT - vocabulary.size
    return replace(vocabulary, unlisted_id_count=max(unlisted_id_count, 0))


def adapt_pipeline(pipeline: NativePipeline, tokenizer: Any, options: Options) -> NativePipeline:
    """By default `decode` drops a leading prompt, cleans up, and then deletes timestamps from the text."""
    prompt_id = tokenizer.convert_tokens_to_ids("<|startofprev|>")
    if options.get("output_offsets"):
        decode_sequence = partial(
            _decode_with_offsets,
            tokenizer,
            pipeline.decode_sequence,
            bool(options.get("skip_special_tokens")),
        )
        pipeline = replace(pipeline, decode_sequence=decode_sequence)
    if options.get("decode_with_timestamps"):
        return _create_timestamp_pipeline(pipeline, tokenizer, prompt_id, options)
    if not pipeline.accepts_text:  # an option applies to the whole text, so the native call does all the work
        return pipeline
    decode = partial(_decode_without_cleanup, tokenizer, prompt_id, bool(options.get("skip_special_tokens")))
    timestamp_pattern = re.compile(tokenizer.timestamp_pat.pattern.replace("(", "(?:"))
    return replace(
        pipeline,
        token_decoder=replace(pipeline.window, decode_window=decode),
        filters=(*pipeline.filters, RegexDeletionFilter(timestamp_pattern, _PARTIAL_TIMESTAMP)),
        can_infer_table=False,
    )


def decode_asr(engine: DecodeEngine, model_outputs: Any, options: Options) -> object:
    """The handler of `_decode_asr`, which the speech pipeline calls."""
    outputs = []
    first_timestamp_id = _get_first_timestamp_id(engine.tokenizer)
    for output in model_outputs:
        items = engine.substitute_invalid_ids(convert_to_row(output["tokens"][0]))
        replacements = [
            _expand_added_tokens(
                engine.tokenizer, handlers.convert_substitute_to_ids(engine, item), first_timestamp_id, False
            )
            for item in items
        ]
        outputs.append(_replace_ids(output, replacements))
    try:
        return engine.tokenizer._decode_asr(outputs, **options)
    except IndexError:  # transformers 4 cannot split a text into words if it has a broken character
        vocabulary = engine.vocabulary
    table = vocabulary.candidate_table or Vocabulary(
        [*parse_byte_level_tokens(piece or "" for piece in vocabulary.pieces)]
    )
    return engine.tokenizer._decode_asr(
        [_drop_broken_characters(output, table) for output in outputs], **options
    )


def _get_first_timestamp_id(tokenizer: Any) -> int:
    return int(tokenizer.all_special_ids[-1]) + 1


def _is_added_token(tokenizer: Any, token_id: int, first_timestamp_id: int) -> bool:
    """Return whether `token_id` is text that the native decoder takes for a timestamp."""
    return token_id >= first_timestamp_id + _TIMESTAMP_COUNT and not tokenizer.timestamp_pat.fullmatch(
        tokenizer.convert_ids_to_tokens(token_id)
    )


def _expand_added_tokens(
    tokenizer: Any, ids: list[int], first_timestamp_id: int, skip_special: bool
) -> list[int]:
    """Replace each added token by the ids of its bytes."""
    expanded_ids: list[int] = []
    for token_id in ids:
        if _is_added_token(tokenizer, token_id, first_timestamp_id):
            data = tokenizer.decode([token_id], skip_special_tokens=skip_special).encode()
            expanded_ids += tokenizer.convert_tokens_to_ids([BYTE_LEVEL_ALPHABET[byte] for byte in data])
        else:
            expanded_ids.append(token_id)
    return expanded_ids


def _decode_with_offsets(
    tokenizer: Any, decode: Callable[[list[int]], Any], skip_special: bool, ids: list[int]
) -> Any:
    return decode(_expand_added_tokens(tokenizer, ids, _get_first_timestamp_id(tokenizer), skip_special))


def _create_timestamp_pipeline(
    pipeline: NativePipeline, tokenizer: Any, prompt_id: int, options: Options
) -> NativePipeline:
    skip_special, first_id = bool(options.get("skip_special_tokens")), _get_first_timestamp_id(tokenizer)
    timestamp_format = TimestampFormat(
        first_id,
        float(options.get("time_precision", _DEFAULT_PRECISION)),
        prompt_id if skip_special else None,
        tokenizer.convert_tokens_to_ids("<|startoftranscript|>"),
    )
    added_texts = {
        token_id: tokenizer.decode([token_id], skip_special_tokens=skip_special)
        for token_id in tokenizer.added_tokens_decoder
        if _is_added_token(tokenizer, token_id, first_id)
    }
    window = replace(
        pipeline.window,
        decode_window=partial(_decode_segment, pipeline.decode_sequence, first_id),
        verbatim={**added_texts, **pipeline.window.verbatim},
    )
    return TimestampPipeline(
        window,
        decode_sequence=pipeline.decode_sequence,
        accepts_text=not options.get("output_offsets"),
        can_infer_table=False,
        timestamp_format=timestamp_format,
    )


def _decode_segment(decode: Callable[[list[int]], str], first_timestamp_id: int, ids: list[int]) -> str:
    """The leading timestamp keeps `decode` from taking the segment for the start of a sequence."""
    return decode([first_timestamp_id, *ids]).removeprefix("<|0.00|>")


def _decode_without_cleanup(tokenizer: Any, prompt_id: int, skip_special: bool, ids: list[int]) -> Any:
    if ids[:1] == [prompt_id]:
        ids = tokenizer._preprocess_token_ids(ids, skip_special_tokens=skip_special)
    return tokenizer._decode(
        token_ids=ids, skip_special_tokens=skip_special, clean_up_tokenization_spaces=False
    )


def _drop_broken_characters(output: Any, table: Vocabulary) -> dict[str, Any]:
    ids = output["tokens"][0].tolist()
    positions = set(find_intact_positions(ids, table))
    return _replace_ids(
        output, [[token_id] if index in positions else [] for index, token_id in enumerate(ids)]
    )


def _replace_ids(output: Any, replacements: list[list[int]]) -> dict[str, Any]:
    """Replace the id at each position by a list of ids, each of which gets that position's timestamp."""
    updates = {"tokens": np.array([[token_id for ids in replacements for token_id in ids]], dtype=np.int64)}
    if "token_timestamps" in output:
        times = output["token_timestamps"][0].tolist()
        new_times = [time for time, ids in zip(times, replacements, strict=False) for _ in ids]
        updates["token_timestamps"] = np.array([new_times + times[len(replacements) :]])
    return {**output, **updates}
