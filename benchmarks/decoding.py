"""`decode` and `batch_decode`, beside the native decoders."""

from functools import cache, partial

import gigatoken
import numpy as np
import torch

from safedecode import SafeDecoder

from . import vocabularies
from .measurement import are_texts_equivalent, compare_calls, compare_decode, split_into_slices
from .streaming import FIRST_INVALID_ID, insert_invalid_ids

_LIBRARIES = ("transformers", "sentencepiece", "tiktoken")
# Number of ids -> library -> floor.
_LIST_FLOORS = {
    1: {"transformers": 1, "sentencepiece": 1},
    16: {"transformers": 1, "sentencepiece": 1},
    512: {"transformers": 6, "sentencepiece": 2, "tiktoken": 1},
    16_384: {"transformers": 6, "sentencepiece": 2, "tiktoken": 0.7},
}
_CONTAINER_FLOOR = 2


def run_benchmarks(vocabulary_names):
    for case, tokenizers, ids in vocabularies.iter_cases(vocabulary_names):
        rows = split_into_slices(ids, 512, 32)
        for library in _LIBRARIES:
            if (native := getattr(tokenizers, library)) is not None:
                yield from _measure_lists(case, library, native, ids)
                yield from _measure_containers(case, library, native, rows)
        if tokenizers.tiktoken:  # gigatoken returns bytes, so it suits only a byte-level vocabulary
            decode = SafeDecoder(tokenizers.transformers).decode
            peer_decode = _load_gigatoken_decode(tokenizers)
            yield compare_decode("decode, list of 512", "gigatoken", case, decode, peer_decode, rows)
        if tokenizers.transformers.eos_token_id is not None:
            yield _measure_labels(case, tokenizers.transformers, rows)


@cache
def _load_gigatoken_decode(tokenizers):
    tokenizer = gigatoken.Tokenizer(tokenizers.json_path)
    return lambda ids: tokenizer.decode(ids).decode(errors="replace")


def _measure_lists(case, library, native, ids):
    decode = SafeDecoder(native).decode
    for length, floors in _LIST_FLOORS.items():
        if rows := split_into_slices(ids, length, min(64, 16_384 // length)):
            workload = f"decode, list of {length:,}"
            yield compare_decode(workload, library, case, decode, native.decode, rows, floors.get(library))


def _measure_containers(case, library, native, rows):
    decoder = SafeDecoder(native)
    matrix = np.array(rows)

    def decode_array(row):
        """Only transformers accepts an array. Users of the other libraries call `tolist()`."""
        return native.decode(row if library == "transformers" else row.tolist())

    def filter_and_decode(row):
        return native.decode([token_id for token_id in row if 0 <= token_id < FIRST_INVALID_ID])

    rows_with_invalid_ids = list(map(insert_invalid_ids, rows))
    for workload, peer_decode, input_rows in (
        ("decode, numpy array of 512", decode_array, list(matrix)),
        ("decode, torch tensor of 512", decode_array, list(torch.tensor(rows))),
        ("decode, list of 512, 1% invalid (peer: filter first)", filter_and_decode, rows_with_invalid_ids),
    ):
        yield compare_decode(
            workload, library, case, decoder.decode, peer_decode, input_rows, _CONTAINER_FLOOR
        )

    native_batch_calls = {
        "transformers": lambda: native.batch_decode(matrix),
        "sentencepiece": lambda: native.decode(matrix.tolist()),
        "tiktoken": lambda: list(map(native.decode, matrix.tolist())),
    }
    yield compare_calls(
        "batch_decode, 32 x 512 array",
        library,
        case,
        partial(decoder.batch_decode, matrix),
        native_batch_calls[library],
        id_count=matrix.size,
        floor=_CONTAINER_FLOOR,
        check_outputs=are_texts_equivalent,
    )


def _measure_labels(case, native, rows):
    labels = np.array(rows)
    labels[::2, 256:] = -100  # padding
    labels[1::2, :256] = -100  # a masked prompt
    eos_id = native.eos_token_id
    return compare_calls(
        "batch_decode, 32 x 512 array, half -100 (peer: np.where first)",
        "transformers",
        case,
        partial(SafeDecoder(native).batch_decode, labels, skip_special_tokens=True),
        lambda: native.batch_decode(np.where(labels == -100, eos_id, labels), skip_special_tokens=True),
        id_count=labels.size,
        floor=5,
        check_outputs=are_texts_equivalent,
    )
