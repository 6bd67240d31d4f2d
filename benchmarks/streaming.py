"""A single stream, beside tokenizers 0.23, splintr and fastokens."""

import random
from functools import cache, partial

import numpy as np
import splintr
import torch
from fastokens._native import DecodeStream as FastokensStream
from tokenizers.decoders import DecodeStream

from safedecode import SafeDecoder

from . import vocabularies
from .measurement import (
    CallWithSetup,
    call_for_each,
    clear_decoding_caches,
    compare_calls,
    split_into_slices,
)

STOPS = ["\nUser:", "</answer>", "\n\n### Instruction", "Observation:"]
FIRST_INVALID_ID = 300_000  # larger than every vocabulary here

_LONG_LENGTH = 10_000
_SHORT_LENGTH = 2_000
_WORST_CASE_LENGTH = 30_000


def run_benchmarks(vocabulary_names):
    for case, tokenizers, ids in vocabularies.iter_cases(vocabulary_names):
        yield from _measure_case(case, tokenizers, ids[:_LONG_LENGTH])
    yield from _measure_worst_cases(vocabulary_names)


def insert_invalid_ids(ids):
    """Return a copy of `ids` with one id past the vocabulary per 100 ids, at random positions."""
    result = list(ids)
    generator = random.Random(ids[0])
    for _ in range(len(ids) // 100):
        result.insert(generator.randrange(len(result)), FIRST_INVALID_ID + generator.randrange(32))
    return result


def run_decode_stream(tokenizer, ids):
    step = DecodeStream(skip_special_tokens=False).step
    return [step(tokenizer, token_id) for token_id in ids]


def _run_fastokens_stream(tokenizer, ids):
    step = FastokensStream(skip_special_tokens=False).step
    return [step(tokenizer, token_id) for token_id in ids]


def _run_splintr_stream(tokenizer, ids):
    return call_for_each(tokenizer.streaming_decoder().add_token, ids)


def _step_and_flush(stream, ids):
    pieces = call_for_each(stream.step, ids)
    pieces.append(stream.flush())
    return pieces


def _run_safedecode_stream(decoder, ids, **options):
    return _step_and_flush(decoder.stream(**options), ids)


def _have_equal_text(pieces, peer_pieces):
    return "".join(pieces).rstrip("\ufffd") == "".join(filter(None, peer_pieces)).rstrip("\ufffd")


def _starts_with_peer_text(pieces, peer_pieces):
    """DecodeStream holds a whole chunk that ends inside a character, and cannot be flushed."""
    return "".join(pieces).startswith("".join(filter(None, peer_pieces)))


@cache
def _load_peers(tokenizers):
    """Return peer name -> (a function that streams ids, the floor)."""
    peers = {
        "DecodeStream": (partial(run_decode_stream, tokenizers.backend), 4),
        "splintr": (partial(_run_splintr_stream, splintr.from_json(tokenizers.json_path)), 2),
    }
    if tokenizers.fastokens:
        peers["fastokens"] = partial(_run_fastokens_stream, tokenizers.fastokens), 2
    return peers


def _measure_case(case, tokenizers, ids):
    decoder = SafeDecoder(tokenizers.transformers)
    peers = _load_peers(tokenizers)

    def compare_with_peer(workload, call, peer_ids, floor=None, peer="DecodeStream"):
        peer_call = partial(peers[peer][0], peer_ids)
        options = {"id_count": len(peer_ids), "floor": floor, "check_outputs": _have_equal_text}
        return compare_calls(workload, peer, case, call, peer_call, **options)

    def open_cold_stream():
        clear_decoding_caches(decoder)
        return decoder.stream()

    run_stream = partial(_run_safedecode_stream, decoder)
    for peer, (_, floor) in peers.items():
        yield compare_with_peer("one long stream, replayed", partial(run_stream, ids), ids, floor, peer)
    short_ids = ids[:_SHORT_LENGTH]
    cold_call = CallWithSetup(open_cold_stream, lambda stream: _step_and_flush(stream, short_ids))
    yield compare_with_peer("step, the first 2,000 ids after wrapping", cold_call, short_ids)
    yield compare_with_peer("step, four stops (peer: none)", partial(run_stream, ids, stop=STOPS), ids)
    for workload, input_ids, floor in (
        ("step, 1% invalid ids", insert_invalid_ids(ids), 3),
        ("step, numpy integers", list(np.array(ids)), 3),
        ("step, torch scalars", list(torch.tensor(short_ids)), None),
    ):
        yield compare_with_peer(workload, partial(run_stream, input_ids), input_ids, floor)
    yield compare_with_peer("iter_text", lambda: list(decoder.iter_text(ids)), ids, 2)

    for chunk_length in (8, 512):
        chunks = split_into_slices(ids, chunk_length, len(ids))
        yield compare_calls(
            f"feed, {chunk_length} ids per call",
            "DecodeStream",
            case,
            lambda chunks=chunks: call_for_each(decoder.stream().feed, chunks),
            partial(run_decode_stream, tokenizers.backend, chunks),
            id_count=len(chunks) * chunk_length,
            floor=2,
            check_outputs=_starts_with_peer_text,
        )


def _run_consecutive_streams(decoder, ids, stream_length, options):
    slices = split_into_slices(ids, stream_length, len(ids))
    return [_run_safedecode_stream(decoder, stream_ids, **options) for stream_ids in slices]


def _measure_worst_cases(vocabulary_names):
    """The time per id must not grow with the length of the stream."""
    length = _WORST_CASE_LENGTH
    for case, vocabulary_name, ids, options in (
        ("lead bytes", "mistral-32k", [243] * length, {}),
        ("real U+FFFD", "mistral-32k", ([242, 194, 192] * length)[:length], {}),
        ("skipped EOS", "mistral-32k", [2] * length, {"skip_special_tokens": True}),
        ("spaces under cleanup", "xlmr-250k", [6] * length, {"clean_up_tokenization_spaces": True}),
        ("distinct invalid ids", "mistral-32k", list(range(FIRST_INVALID_ID, FIRST_INVALID_ID + length)), {}),
        ("partial stop matches", "mistral-32k", [28708] * length, {"stop": "a" * 999 + "b"}),
    ):
        if vocabulary_name not in vocabulary_names:
            continue
        decoder = SafeDecoder(vocabularies.load_tokenizers(vocabulary_name).transformers)
        yield compare_calls(
            "worst-case stream of 30,000 ids",
            "ten of 3,000",
            case,
            partial(_run_consecutive_streams, decoder, ids, length, options),
            partial(_run_consecutive_streams, decoder, ids, length // 10, options),
            id_count=length,
            floor=0.8,
            check_outputs=None,
        )
