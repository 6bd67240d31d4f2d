"""Wrapping a tokenizer, opening a stream, and memory."""

import gc
import itertools
import re
import tracemalloc
from functools import partial

import sentencepiece
import transformers
from huggingface_hub import hf_hub_download
from tiktoken.load import load_tiktoken_bpe
from tokenizers import Tokenizer

from safedecode import SafeDecoder

from . import vocabularies
from .measurement import CallWithSetup, Result, call_for_each, compare_calls, get_build_floor
from .streaming import STOPS

_WRAPPING_LIMIT_MEGABYTES = 40
_STREAM_LIMIT_BYTES = 2048
_STREAM_COUNT = 1000
_PATTERN_NUMBERS = itertools.count(10_000_000)  # no other part has used a pattern with these numbers


def run_benchmarks(vocabulary_names):
    for name in vocabulary_names:
        for library, load_tokenizer in _get_loaders(name).items():
            yield from _measure_wrapping(name, library, load_tokenizer)
        decoder = SafeDecoder(vocabularies.load_tokenizers(name).transformers)
        for text_name in ("english", "japanese"):
            case = f"{name}, {text_name}"
            ids = vocabularies.encode_text(name, text_name)
            yield from _measure_opening(case, decoder, ids)
            yield from _measure_stream_memory(case, decoder, ids)
        yield _measure_first_match(name, decoder)


def _get_loaders(vocabulary_name):
    """Return library name -> a function that loads a new tokenizer."""
    if vocabulary_name == "llama3-128k":
        json_path = vocabularies.load_tokenizers(vocabulary_name).json_path
        return {
            "tokenizers": partial(Tokenizer.from_file, json_path),
            "transformers": partial(transformers.PreTrainedTokenizerFast, tokenizer_file=json_path),
            "tiktoken": lambda: vocabularies.create_encoding(load_tiktoken_bpe(vocabularies.LLAMA3_FILE)),
        }
    if vocabulary_name == "xlmr-250k":
        model_path = hf_hub_download(vocabularies.XLMR, "sentencepiece.bpe.model")
        return {"sentencepiece": partial(sentencepiece.SentencePieceProcessor, model_path)}
    if vocabulary_name == "mistral-32k":
        return {"sentencepiece": partial(sentencepiece.SentencePieceProcessor, vocabularies.MISTRAL_FILE)}
    return {}


def _wrap_and_step(tokenizer):
    decoder = SafeDecoder(tokenizer)
    decoder.stream().step(1000)
    return decoder


def _measure_wrapping(vocabulary_name, library, load_tokenizer):
    case = f"{vocabulary_name}, {library}"
    compare = partial(compare_calls, unit="ms", check_outputs=None)
    first_wrap = CallWithSetup(load_tokenizer, _wrap_and_step)
    floor = None if vocabulary_name == "mistral-32k" else 1
    yield compare("wrapping, to the first token", "loading", case, first_wrap, load_tokenizer, floor=floor)
    tokenizer = load_tokenizer()
    if vocabulary_name == "llama3-128k":
        _, peak_size = _measure_allocations(partial(_wrap_and_step, tokenizer))
        megabytes = peak_size / 1e6, _WRAPPING_LIMIT_MEGABYTES
        yield Result("wrapping, peak memory", "the limit", case, *megabytes, "MB", get_build_floor(1))
    repeated_wrap = partial(_wrap_and_step, tokenizer)
    yield compare("wrapping again", "the first wrapping", case, repeated_wrap, first_wrap, floor=100)


def _measure_opening(case, decoder, ids):
    compare = partial(compare_calls, unit="µs", check_outputs=None)
    short_prompt, long_prompt = ids[:100], (ids * 10)[:100_000]
    open_stream = partial(decoder.stream, short_prompt)
    run_steps = partial(call_for_each, decoder.stream().step, short_prompt)
    yield compare("opening a stream", "100 steps", case, open_stream, run_steps, floor=1)
    open_with_stops = partial(open_stream, stop=STOPS)
    yield compare("opening a stream with four stops", "100 steps", case, open_with_stops, run_steps, floor=1)
    open_with_pattern = partial(open_stream, stop=re.compile(r"\d+ User:"))
    yield compare("opening a stream with a shared pattern", "100 steps", case, open_with_pattern, run_steps)
    open_on_long_prompt = partial(decoder.stream, long_prompt)
    yield compare("opening on 100,000 ids", "on 100 ids", case, open_on_long_prompt, open_stream, floor=0.5)


def _measure_first_match(case, decoder):
    """A pattern is compiled when its prefix first matches, which never happens in the server simulation."""

    def create_source():
        return rf"\d+ User{next(_PATTERN_NUMBERS)}:"

    def open_stream():
        source = create_source()
        stream = decoder.stream(stop=re.compile(source))
        return stream, decoder.encode_continuation(source.replace(r"\d+", " 1"))

    def feed_until_stop(stream_and_ids):
        stream, ids = stream_and_ids
        stream.feed(ids)
        return stream.stopped

    return compare_calls(
        "the first match of a new pattern",
        "the caller's re.compile",
        case,
        CallWithSetup(open_stream, feed_until_stop),
        CallWithSetup(create_source, re.compile),
        unit="µs",
        check_outputs=lambda has_stopped, pattern: has_stopped,
    )


def _open_live_streams(decoder, ids, create_stops):
    streams = []
    for index in range(_STREAM_COUNT):
        stream = decoder.stream(ids[:100], stop=create_stops(index))
        stream.feed(ids[index : index + 20])
        streams.append(stream)
    return streams


def _measure_stream_memory(case, decoder, ids):
    decoder.stream().feed(ids[: _STREAM_COUNT + 20])  # the shared caches are not a stream's memory
    for label, create_stops in {
        "four shared stops": lambda index: STOPS,
        "three stops per request": lambda index: [f"\nUser{index}:", f"<|end{index}|>", "###"],
    }.items():
        retained_size, _ = _measure_allocations(partial(_open_live_streams, decoder, ids, create_stops))
        sizes = retained_size / _STREAM_COUNT, _STREAM_LIMIT_BYTES
        yield Result("memory per stream", "the limit", f"{case}, {label}", *sizes, "B", get_build_floor(1))


def _measure_allocations(call):
    """Return the bytes that remain allocated while the result of `call` is alive, and the peak."""
    gc.collect(1)
    tracemalloc.start()
    result = call()
    sizes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    del result
    return sizes
