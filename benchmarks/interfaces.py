"""The remaining public interfaces, each beside the code that a user would write without safedecode."""

import contextlib
import copy
import io
import subprocess
import sys
import tempfile
from functools import partial
from itertools import accumulate
from pathlib import Path

import numpy as np
import torch
import transformers
from tokenizers import decoders
from transformers.tokenization_utils_sentencepiece import SentencePieceBackend

import safedecode
from safedecode import SafeDecoder, hf
from tests import custom

from . import texts, vocabularies
from .measurement import CallWithSetup, call_for_each, compare_calls
from .streaming import STOPS, run_decode_stream

_TEXT_NAMES = ("english", "japanese")
_DECODE_SCRIPT = """
import sys, sentencepiece
model = sentencepiece.SentencePieceProcessor(sys.argv[1])
ids = map(int, open(sys.argv[2]).read().split())
print(model.decode([token_id for token_id in ids if 0 <= token_id < 32000]))
"""


def run_benchmarks(vocabulary_names):
    for name in vocabulary_names:
        tokenizer = vocabularies.load_tokenizers(name).transformers
        decoder = SafeDecoder(tokenizer)
        for text_name in _TEXT_NAMES:
            case = f"{name}, {text_name}"
            ids = vocabularies.encode_text(name, text_name)[:512]
            while decoder.decode_with_report(ids).report:  # end at a character boundary
                ids = ids[:-1]
            yield from _measure_decoder_methods(case, decoder, tokenizer, ids)
            yield from _measure_stream_methods(case, decoder, tokenizer, ids)
            yield from _measure_streamers(case, tokenizer, ids)
        yield from _measure_calls_without_ids(name, decoder, tokenizer)
        yield from _measure_logits_processor(name, tokenizer)
        yield from _measure_install(name)
    # These use their own tokenizers, most of which have Mistral's vocabulary.
    if "mistral-32k" in vocabulary_names:
        yield from _measure_custom_classes()
        yield from _measure_command()


def _compute_peer_spans(tokenizer, ids):
    """Return (id, bytes, start, end) for each id."""
    pieces = [piece or "" for piece in run_decode_stream(tokenizer.backend_tokenizer, ids)]
    ends = list(accumulate(map(len, pieces)))
    return list(zip(ids, map(str.encode, pieces), [0, *ends], ends, strict=False))


def _have_equal_span_ends(spans, peer_spans):
    return len(spans) == len(peer_spans) and spans[-1].end == peer_spans[-1][3]


def _measure_decoder_methods(case, decoder, tokenizer, ids):
    compare = partial(compare_calls, id_count=len(ids), floor=2)
    size = len(tokenizer)

    def filter_valid_ids():
        return [token_id for token_id in ids if 0 <= token_id < size]

    def decode_with_invalid_ids():
        invalid_ids = [token_id for token_id in ids if not 0 <= token_id < size]
        return tokenizer.decode(filter_valid_ids()), invalid_ids

    yield compare(
        "decode_with_report",
        "filter, then decode",
        case,
        partial(decoder.decode_with_report, ids),
        decode_with_invalid_ids,
        check_outputs=lambda output, peer_output: output.text == peer_output[0],
    )
    yield compare(
        "token_spans",
        "offsets from DecodeStream",
        case,
        partial(decoder.token_spans, ids),
        partial(_compute_peer_spans, tokenizer, ids),
        check_outputs=_have_equal_span_ends,
    )
    yield compare(
        "token_bytes",
        "decode([id]).encode()",
        case,
        partial(call_for_each, decoder.token_bytes, ids),
        lambda: [tokenizer.decode([token_id]).encode() for token_id in ids],
        check_outputs=None,
    )
    yield compare("sanitize", "a list comprehension", case, partial(decoder.sanitize, ids), filter_valid_ids)
    yield compare(
        "convert_ids_to_tokens",
        "transformers",
        case,
        partial(decoder.convert_ids_to_tokens, ids),
        partial(tokenizer.convert_ids_to_tokens, ids),
    )


def _step_and_pop_spans(decoder, ids):
    stream = decoder.stream(track_spans=True)
    spans = []
    for token_id in ids:
        stream.step(token_id)
        spans += stream.pop_spans()
    stream.flush()
    spans += stream.pop_spans()
    return spans


def _measure_stream_methods(case, decoder, tokenizer, ids):
    yield compare_calls(
        "step and pop_spans",
        "offsets from DecodeStream",
        case,
        partial(_step_and_pop_spans, decoder, ids),
        partial(_compute_peer_spans, tokenizer, ids),
        id_count=len(ids),
        floor=1,
        check_outputs=_have_equal_span_ends,
    )
    yield compare_calls(
        "peek",
        "decode([id])",
        case,
        partial(call_for_each, decoder.stream(ids[:8]).peek, ids),
        lambda: [tokenizer.decode([token_id]) for token_id in ids],
        id_count=len(ids),
        floor=2,
        check_outputs=None,
    )
    copy_peer_stream = partial(copy.copy, decoders.DecodeStream(ids[-8:], skip_special_tokens=False))
    compare_copy = partial(compare_calls, unit="µs", check_outputs=None)
    for workload, stops, floor in (("Stream.copy", (), 2), ("Stream.copy, four stops", STOPS, None)):
        stream = decoder.stream(ids, stop=stops)
        yield compare_copy(workload, "copy(DecodeStream)", case, stream.copy, copy_peer_stream, floor=floor)


def _measure_calls_without_ids(case, decoder, tokenizer):
    compare = partial(compare_calls, unit="µs", floor=2)
    width = len(tokenizer) + 64
    yield compare(
        "valid_mask",
        "arange < len(tokenizer)",
        case,
        partial(decoder.valid_mask, width),
        lambda: np.arange(width) < len(tokenizer),
        check_outputs=np.array_equal,
    )
    # XLM-R has no token for a newline.
    text = "words with single spaces " * 40 if case == "xlmr-250k" else texts.load_text("code")[5000:6000]
    yield compare(
        "encode_continuation",
        "encode after a newline",
        case,
        partial(decoder.encode_continuation, text),
        lambda: tokenizer.encode("\n" + text, add_special_tokens=False)[2:],
        check_outputs=None,
    )


def _create_put_arguments(ids):
    """Return the tensors that `generate` passes to `put`: an empty prompt, then one per id."""
    return [torch.zeros((1, 0), dtype=torch.long), *torch.tensor(ids)[:, None]]


def _run_streamer(streamer_class, tokenizer, put_arguments):
    # transformers' streamer decodes a single id after a newline, which Whisper rejects with this option.
    skips_specials = not isinstance(tokenizer, transformers.WhisperTokenizer)
    streamer = streamer_class(tokenizer, skip_prompt=True, skip_special_tokens=skips_specials)
    for value in put_arguments:
        streamer.put(value)
    streamer.end()
    return streamer


def _capture_printed_text(streamer_class, tokenizer, put_arguments):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        _run_streamer(streamer_class, tokenizer, put_arguments)
    return output.getvalue()


def _join_iterated_text(streamer_class, tokenizer, put_arguments):
    return "".join(_run_streamer(streamer_class, tokenizer, put_arguments))


def _have_equal_words(text, peer_text):
    """transformers' streamers lose spaces, and may emit U+FFFD for a character that spans tokens."""
    return "\ufffd" in peer_text or "".join(text.split()) == "".join(peer_text.split())


def _measure_streamers(case, tokenizer, ids):
    put_arguments = _create_put_arguments(ids)
    for class_name, read_text, floor in (
        ("TextStreamer", _capture_printed_text, 5),
        ("TextIteratorStreamer", _join_iterated_text, 2),
    ):
        yield compare_calls(
            class_name,
            "transformers",
            case,
            partial(read_text, getattr(hf, class_name), tokenizer, put_arguments),
            partial(read_text, getattr(transformers, class_name), tokenizer, put_arguments),
            id_count=len(ids),
            floor=floor,
            check_outputs=_have_equal_words,
        )


def _measure_logits_processor(vocabulary_name, tokenizer):
    torch.set_num_threads(1)  # with more threads, their scheduling dominates these short operations
    size = len(tokenizer)
    processor = hf.SafeLogitsProcessor(tokenizer)
    peer_processor = transformers.SuppressTokensLogitsProcessor(range(size, size + 32))
    ids = torch.tensor(vocabularies.encode_text(vocabulary_name, "japanese")[:512]).reshape(8, -1)
    for row_count in (1, 8):
        arguments = ids[:row_count], torch.randn(row_count, size + 32)
        yield compare_calls(
            "SafeLogitsProcessor, CPU",
            "SuppressTokens",
            f"{vocabulary_name}, batch size {row_count}",
            partial(processor, *arguments),
            partial(peer_processor, *arguments),
            unit="µs",
            floor=0.5,
            check_outputs=lambda scores, peer_scores: scores[peer_scores.isinf()].isinf().all(),
        )


def _measure_install(vocabulary_name):
    """The overhead of `install()` on a call whose ids are all valid."""
    tokenizers = vocabularies.load_tokenizers(vocabulary_name)
    ids = vocabularies.encode_text(vocabulary_name, "english")
    for library in ("transformers", "sentencepiece", "tiktoken"):
        if (native := getattr(tokenizers, library)) is not None:
            for length in (2, 512):
                yield _compare_installed_call(f"{vocabulary_name}, {library}", native, ids[:length])
    yield _compare_installed_stream(vocabulary_name, tokenizers.backend, ids[:512])


def _compare_installed_call(case, native, ids):
    return _compare_with_install(
        f"decode of {len(ids)} valid ids", case, lambda: native.decode(ids), len(ids)
    )


def _compare_installed_stream(case, backend, ids):
    def run_stream():
        # `install()` may replace the class, so look it up on each call.
        step = decoders.DecodeStream(skip_special_tokens=False).step
        return [step(backend, token_id) for token_id in ids]

    return _compare_with_install("DecodeStream.step", case, run_stream, len(ids))


def _compare_with_install(call_name, case, call, id_count):
    """Time `call` with and without the patches, which are applied and removed outside the timed section."""
    repeats = range(max(1, 2048 // id_count))

    def run_calls(_):
        return [call() for _ in repeats]

    with contextlib.ExitStack() as stack:

        def install():
            stack.callback(safedecode.install().uninstall)
            call()

        return compare_calls(
            f"{call_name} under install()",
            "without install()",
            case,
            CallWithSetup(install, run_calls),
            CallWithSetup(stack.close, run_calls),
            id_count=id_count * len(repeats),
        )


def _measure_custom_classes():
    gpt2 = transformers.AutoTokenizer.from_pretrained(vocabularies.GPT2)
    whisper = transformers.AutoTokenizer.from_pretrained("openai/whisper-tiny")
    for strategy, floor, name, tokenizer in (
        ("inferred table", 5, "like Qwen", custom.LikeQwen()),
        ("inferred table", 5, "GPT-2 subclass", custom.create_pooled_tokenizer(gpt2)),
        ("inferred table", 5, "like Baichuan", custom.LikeBaichuan()),
        ("sliding window", 1, "Whisper", whisper),
        ("sliding window", 1, "slow Mistral", SentencePieceBackend(vocab_file=vocabularies.MISTRAL_FILE)),
    ):
        decoder = SafeDecoder(tokenizer)
        for text_name in _TEXT_NAMES:
            # One line per paragraph, as in a chat: transformers' streamer decodes a whole line per step.
            paragraphs = texts.load_text(text_name)[:6000].split("\n\n" if text_name == "english" else "\n")
            text = "\n".join(" ".join(paragraph.split()) for paragraph in paragraphs)
            ids = tokenizer.encode(text, add_special_tokens=False)[:1000]
            case = f"{name}, {text_name}"
            decode_calls = partial(decoder.decode, ids), partial(tokenizer.decode, ids)
            yield compare_calls("decode, custom code", "transformers", case, *decode_calls, id_count=len(ids))
            put_arguments = _create_put_arguments(ids)
            yield compare_calls(
                f"step, {strategy}",
                "TextIteratorStreamer",
                case,
                lambda decoder=decoder, ids=ids: "".join(decoder.iter_text(ids, skip_special_tokens=True)),
                partial(_join_iterated_text, transformers.TextIteratorStreamer, tokenizer, put_arguments),
                id_count=len(ids),
                floor=floor,
                check_outputs=_have_equal_words,
            )


def _run_python(*arguments):
    return subprocess.run([sys.executable, "-I", *arguments], capture_output=True, check=True).stdout


def _measure_command():
    yield compare_calls(
        "safedecode --help",
        "importing numpy",
        "",
        partial(_run_python, "-m", "safedecode", "--help"),
        partial(_run_python, "-c", "import numpy"),
        unit="ms",
        check_outputs=None,
    )
    model_path = vocabularies.MISTRAL_FILE
    english_ids = vocabularies.encode_text("mistral-32k", "english")
    with tempfile.TemporaryDirectory() as directory:
        ids_path = Path(directory, "ids.txt")
        for ids in (english_ids[:100], english_ids[:100_000] * 20):
            ids_path.write_text(" ".join(map(str, ids)))
            yield compare_calls(
                f"safedecode decode, {len(ids):,} ids",
                "a script",
                "mistral-32k",
                partial(_run_python, "-m", "safedecode", "decode", model_path, "--file", ids_path),
                partial(_run_python, "-c", _DECODE_SCRIPT, model_path, ids_path),
                unit="ms",
            )
