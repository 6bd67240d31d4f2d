"""Time `SafeLogitsProcessor` on a CUDA device beside transformers' `SuppressTokensLogitsProcessor`."""

import argparse
import time
from functools import partial

import numpy as np
import torch
import transformers

from safedecode import SafeDecoder
from safedecode.hf import SafeLogitsProcessor

_BATCH_SIZES = (1, 256)
_SEQUENCE_LENGTH = 512
_INVALID_ID_COUNT = 32  # with more, the peer's `torch.isin` changes to a slower algorithm that sorts
_CALL_COUNT = 200
_ROUND_COUNT = 5


def capture_graph(call):
    """Return a function that replays `call` from a CUDA graph."""
    expected = call()  # also moves the processor's tables to the device, which a capture does not allow
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        output = call()
    graph.replay()
    assert torch.equal(output, expected)
    return graph.replay


def measure_microseconds(call):
    """Return the time per call in the fastest round, including the wait for the device."""
    call()
    durations = []
    for _ in range(_ROUND_COUNT):
        torch.cuda.synchronize()
        start_time = time.perf_counter()
        for _ in range(_CALL_COUNT):
            call()
        torch.cuda.synchronize()
        durations.append(time.perf_counter() - start_time)
    return min(durations) / _CALL_COUNT * 1e6


def measure_modes(processor, input_ids, scores):
    torch.compiler.reset()
    eager_call = partial(processor, input_ids, scores)
    compiled_call = partial(torch.compile(processor, fullgraph=True), input_ids, scores)
    assert torch.equal(compiled_call(), eager_call())
    calls = {"eager": eager_call, "CUDA graph": capture_graph(eager_call), "torch.compile": compiled_call}
    return {mode: measure_microseconds(call) for mode, call in calls.items()}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument(
        "tokenizer", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a hub name or a path"
    )
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("torch finds no CUDA device")
    decoder = SafeDecoder.from_pretrained(arguments.tokenizer)
    width = len(decoder) + _INVALID_ID_COUNT
    invalid_ids = np.flatnonzero(~decoder.valid_mask(width)).tolist()
    safe_processor = SafeLogitsProcessor(decoder)
    peer_processor = transformers.SuppressTokensLogitsProcessor(invalid_ids, device="cuda")
    torch.manual_seed(0)
    print("| Batch size | Mode | SafeLogitsProcessor | SuppressTokensLogitsProcessor |")
    print("|---" * 4 + "|")
    for batch_size in _BATCH_SIZES:
        input_ids = torch.randint(len(decoder), (batch_size, _SEQUENCE_LENGTH), device="cuda")
        scores = torch.randn(batch_size, width, device="cuda")
        safe_times = measure_modes(safe_processor, input_ids, scores)
        peer_times = measure_modes(peer_processor, input_ids, scores)
        for mode, safe_time in safe_times.items():
            print(f"| {batch_size} | {mode} | {safe_time:.0f} µs | {peer_times[mode]:.0f} µs |")
    print(
        f"\n{width:,} float32 logits per row. {torch.cuda.get_device_name()}, "
        f"torch {torch.__version__}, transformers {transformers.__version__}."
    )


if __name__ == "__main__":
    main()
