"""The promises under load. Cost is counted, never timed: `benchmarks/` has the times."""

import gc
import itertools
import os
import random
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest

from safedecode import SafeDecoder
from safedecode.streaming import transition_cache as cache
from tests import real

SPACE = 28705
WORST_CASES = {
    "lead bytes": (lambda: itertools.repeat(243), {}),
    "real U+FFFD": (lambda: itertools.cycle([242, 194, 192]), {}),
    "skipped EOS": (lambda: itertools.repeat(2), {"skip_special_tokens": True}),
    "spaces under cleanup": (lambda: itertools.repeat(SPACE), {"clean_up_tokenization_spaces": True}),
    "distinct bad ids": (lambda: itertools.count(40_000), {}),
    "near-stops": (lambda: itertools.repeat(28708), {"stop": ["a" * 50 + "b"]}),
    "a special that a stop names": (
        lambda: itertools.repeat(2),
        {"stop": "</s>x", "skip_special_tokens": True},
    ),
    "words": (lambda: itertools.repeat(1526), {}),
}


def measure_work(call):
    """Return the number of profiler events and the peak memory."""
    calls = itertools.count()
    tracemalloc.start()
    sys.setprofile(lambda *event: next(calls))
    try:
        call()
    finally:
        sys.setprofile(None)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    return next(calls), peak


def run_worst_case(decoder, name, length):
    make_ids, options = WORST_CASES[name]
    stream = decoder.stream([22557], **options)
    for token_id in itertools.islice(make_ids(), length):
        stream.step(token_id)
    stream.flush()


@pytest.mark.parametrize("name", WORST_CASES)
def test_a_worst_case_stream_costs_the_same_per_token_at_ten_times_the_length(name):
    tokenizer = real.load_mistral_transformers.__wrapped__()
    tokenizer.clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output = True
    decoder = SafeDecoder(tokenizer)
    run_worst_case(decoder, name, 1)
    (calls, peak), (long_calls, long_peak) = (
        measure_work(lambda n=n: run_worst_case(decoder, name, n)) for n in (2000, 20_000)
    )
    assert long_calls < 11 * calls
    assert long_peak < peak + 10_000


@pytest.mark.parametrize("name", WORST_CASES)
@pytest.mark.parametrize("legacy", [True, False])
def test_a_slow_tokenizer_streams_in_constant_time_per_token(name, legacy):
    decoder = SafeDecoder(
        real.load_mistral_transformers(slow=True, legacy=legacy)
        if real.V4
        else real.load_slow_sentencepiece()
    )
    calls, long_calls = (measure_work(lambda n=n: run_worst_case(decoder, name, n))[0] for n in (150, 1500))
    assert long_calls < 13 * calls


def test_a_full_transition_cache_stops_growing_and_changes_no_text(monkeypatch):
    monkeypatch.setattr(cache, "MAX_ENTRIES", 100)
    native = real.load_hub_tokenizer.__wrapped__(real.GPT2)
    text = "".join(map(chr, range(0x4E00, 0x7E00)))
    ids, stream = native.encode(text), SafeDecoder(native).stream()
    pieces = [stream.feed(ids[:3000])]
    tracemalloc.start()
    pieces.append(stream.feed(ids[3000:]))
    gc.collect()
    retained_bytes = tracemalloc.get_traced_memory()[0] - sys.getsizeof(pieces[1])
    tracemalloc.stop()
    assert ("".join(pieces), retained_bytes < 20_000) == (text, True)


@pytest.mark.parametrize("filler", [22557, 2, -100])
def test_opening_a_stream_reads_only_the_ends_of_the_prompt(mistral, filler):
    prompts = [[1, *[filler] * length, 1526] for length in (100, 100, 100_000)]
    _, short, long = (measure_work(lambda prompt=prompt: mistral.stream(prompt))[0] for prompt in prompts)
    assert short == long


def test_a_million_random_ids_with_different_stops_stay_within_bounds(caplog):
    decoder, rng = SafeDecoder(real.load_mistral_processor.__wrapped__()), random.Random(0)
    decoder.decode([1])
    tracemalloc.start()
    for request in range(2500):
        stream = decoder.stream([1], stop=[f"<{request}>", f" the {request}", "\n" * (request % 9 + 5)])
        stream.feed([int(rng.random() * (32_200 if n % 4 else 300)) for n in range(400)])
        stream.flush()
    gc.collect()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 32 * 2**20
    assert len(caplog.records) == 20


def test_sixteen_threads_get_the_same_texts_and_exact_totals(monkeypatch):
    monkeypatch.setattr(cache, "MAX_ENTRIES", 300)  # so that the cache fills while the threads run
    rng = random.Random(0)
    rows = [
        [rng.choice([rng.randrange(32_050), rng.randrange(260), -100]) for _ in range(200)] for _ in range(64)
    ]

    def decode_and_stream(decoder, ids):
        return decoder.decode(ids), "".join(decoder.iter_text(ids, stop="never seen"))

    single_threaded, multi_threaded = (
        SafeDecoder(real.load_mistral_processor.__wrapped__()) for _ in range(2)
    )
    expected = [decode_and_stream(single_threaded, ids) for ids in rows]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(16) as pool:
            assert list(pool.map(decode_and_stream, itertools.repeat(multi_threaded), rows)) == expected
    finally:
        sys.setswitchinterval(interval)
    for name in ("counts", "invalid_count", "broken_characters"):
        assert getattr(multi_threaded.report, name) == getattr(single_threaded.report, name)


FORKING = """
import os, signal, sys, threading, sentencepiece
from safedecode import SafeDecoder
load = lambda: sentencepiece.SentencePieceProcessor(model_file=sys.argv[1])
decoder = SafeDecoder(load(), id_map={-100: None})
def repeat_call(call):
    while True:
        call()
for call in (lambda: decoder.decode([-100]), lambda: SafeDecoder(load()).stream().step(5)):
    threading.Thread(target=repeat_call, args=(call,), daemon=True).start()
sys.setswitchinterval(1e-5)
for _ in range(25):
    if not (child := os.fork()):
        signal.alarm(20)
        os._exit(decoder.decode([22557, -100]) + SafeDecoder(load()).stream().step(1526) != "Helloworld")
    if os.waitpid(child, 0)[1]:
        os._exit(1)
os._exit(0)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_forked_while_other_threads_decode_and_wrap_does_not_hang():
    subprocess.run([sys.executable, "-c", FORKING, real.MISTRAL_FILE], check=True)
