"""The server simulation on a transformers tokenizer, beside tokenizers 0.23 and fastokens."""

from functools import partial

import torch  # noqa: F401  (a server has imported torch, whose objects lengthen each full garbage collection)
from fastokens._native import DecodeStream as FastokensStream
from tokenizers.decoders import DecodeStream

from safedecode import SafeDecoder

from . import vocabularies
from .server_cases import create_server_cases
from .server_simulation import NO_STOPS, STRING_WORKLOADS, Peer, compare_servers

PEER_LABEL = "tokenizers 0.23 or fastokens"

_STOP_STRING_FLOOR = 1  # for both builds


def run_benchmarks(vocabulary_names):
    for name in vocabulary_names:
        tokenizers = vocabularies.load_tokenizers(name)
        decoder = SafeDecoder(tokenizers.transformers)
        peers = [Peer("tokenizers", partial(DecodeStream, skip_special_tokens=False), tokenizers.backend)]
        if tokenizers.fastokens:
            open_stream = partial(FastokensStream, skip_special_tokens=False)
            peers.append(Peer("fastokens", open_stream, tokenizers.fastokens))
        for case in create_server_cases(name):
            yield from compare_servers(decoder, peers, PEER_LABEL, case, NO_STOPS, None)
            for workload in STRING_WORKLOADS:
                yield from compare_servers(decoder, peers, PEER_LABEL, case, workload, _STOP_STRING_FLOOR)
