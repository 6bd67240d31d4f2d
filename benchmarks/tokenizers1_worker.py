"""The functions that run in the tokenizers 1.x environment."""

import gc
import logging

import tokenizers

from safedecode import SafeDecoder

from .measurement import compare_decode, get_build_floor, split_into_slices
from .server_simulation import NO_STOPS, PATTERN_WORKLOADS, STRING_WORKLOADS, Peer, compare_servers

PEER_LABEL = "tokenizers 1.x"

_DECODE_FLOORS = {16: 0.7, 512: 1}  # by the number of ids


def measure_cases(cases_by_path):
    """`cases_by_path` maps the path of a tokenizer.json to its server cases."""
    logging.getLogger("safedecode").setLevel(logging.ERROR)
    results = []
    for json_path, cases in cases_by_path.items():
        tokenizer = _load_tokenizer(json_path)
        decoder = SafeDecoder(tokenizer)
        gc.collect()
        for case in cases:
            results += _measure_case(decoder, tokenizer, case)
    return results


def stream_inputs(inputs):
    """Return the streamed text or the exception class for each (json_path, prompt, ids) in `inputs`."""
    outcomes = []
    for json_path, prompt, ids in inputs:
        stream = _load_tokenizer(json_path).decode_stream(prompt)
        try:
            outcomes.append("".join(stream.step(token_id) or "" for token_id in ids))
        except Exception as error:
            outcomes.append(type(error))
    return outcomes


def _load_tokenizer(json_path):
    return tokenizers.Tokenizer.from_file(json_path).compile()


def _measure_case(decoder, tokenizer, case):
    peers = [Peer(PEER_LABEL, tokenizer.decode_stream)]
    for workload in (NO_STOPS, *STRING_WORKLOADS, *PATTERN_WORKLOADS):
        yield from compare_servers(
            decoder, peers, PEER_LABEL, case, workload, get_build_floor(workload.floor)
        )
    for length, floor in _DECODE_FLOORS.items():
        rows = split_into_slices(case.history_ids, length, 8192 // length)
        workload_name = f"decode, list of {length}"
        yield compare_decode(
            workload_name, PEER_LABEL, case.name, decoder.decode, tokenizer.decode, rows, floor
        )
