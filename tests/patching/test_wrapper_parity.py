"""Every guarded method gives the same result under `install` as on a wrapper."""

import asyncio
import inspect

import numpy as np
import pytest

import safedecode
from safedecode import SafeDecoder
from safedecode.decoder import get_engine
from tests import real, tokenizer_cases

NAMES = ["mistral-sentencepiece", "gpt2", "whisper", "wav2vec2", "marian", "bert-tokenizers"]
NAMES += ["llama3-tiktoken", "tekken", "mistral-common", "tekken-transformers", "like-qwen"]
NAMES += ["mistral-llama-cpp"] * real.HAS_LLAMA_CPP + ["slow-gpt2"] * real.V4
PAST_END = 300_000
POLICIES = [{"on_invalid": "skip"}, {"on_invalid": "replace", "replacement": "A"}]
RESPONSE_TEMPLATE = {
    "start_anchor": "assistant",
    "fields": {"thinking": {"open": "<think>", "close": "</think>"}, "content": {}},
}
ASR_OPTIONS = {"return_timestamps": True, "return_language": False, "time_precision": 0.02}


def call_method(tokenizer, name, argument):
    """Return the result as a comparable value, or None if the method does not take such an argument."""
    try:
        if name == "parse_response":
            return tokenizer.parse_response(argument, RESPONSE_TEMPLATE, prefix=[-100])
        if name == "get_response_parser":
            return tokenizer.get_response_parser(RESPONSE_TEMPLATE, prefix=argument).finalize()
        if name == "_decode_asr":
            return tokenizer._decode_asr([{"tokens": np.array([argument])}], **ASR_OPTIONS)
        return asyncio.run(_call_and_await(getattr(tokenizer, name), argument))
    except Exception:
        return None


async def _call_and_await(method, argument):
    result = method(argument)
    result = await result if inspect.isawaitable(result) else result
    return result.text if hasattr(result, "SerializeAsString") else result


@pytest.mark.parametrize("policy", POLICIES, ids=lambda policy: policy["on_invalid"])
@pytest.mark.parametrize("name", NAMES)
def test_every_guarded_method_matches_the_wrapper(installation, name, policy):
    tokenizer_case = tokenizer_cases.get_case(name)
    tokenizer, (first_id, *other_ids) = tokenizer_case.native, tokenizer_case.encode("A B")
    decoder = SafeDecoder(tokenizer, **policy)
    safedecode.install(**policy)
    method_names = [name for name in get_engine(decoder).backend.handlers if hasattr(tokenizer, name)]
    untested_names = set(method_names)
    for invalid_id in (-100, PAST_END):
        row = [first_id, invalid_id, *other_ids]
        for method_name in method_names:
            if method_name == "id_to_token" and invalid_id == PAST_END:
                continue  # it keeps its documented None
            for argument in (invalid_id, row, np.array(row), [row, other_ids]):
                if method_name == "id_to_token" and argument is not invalid_id:
                    continue
                decoder.reset_report()
                if (expected := call_method(decoder, method_name, argument)) is not None:
                    untested_names.discard(method_name)
                    count_before = installation.report.invalid_count
                    assert call_method(tokenizer, method_name, argument) == expected, (method_name, argument)
                    assert installation.report.invalid_count - count_before == decoder.report.invalid_count
    assert not {name for name in untested_names if "proto" not in name.lower()}


@pytest.fixture
def smollm():
    tokenizer = real.load_hub_tokenizer(real.SMOLLM)
    if "token_ids" not in inspect.signature(getattr(tokenizer, "get_response_parser", len)).parameters:
        pytest.skip("this version of transformers has no response parser for ids")
    return tokenizer


def test_response_parsers_see_a_mapped_marker(installation, smollm):
    safedecode.install(id_map={50_000: "</think>"})
    reply = [*smollm.encode("<think>hm"), 50_000, -100, *smollm.encode("Yes")]
    expected = {"thinking": "hm", "content": "Yes"}
    assert smollm.parse_response(reply, RESPONSE_TEMPLATE, prefix=[-100, 28]) == expected
    parser = smollm.get_response_parser(RESPONSE_TEMPLATE, prefix=[-100], token_ids=True)
    for token_id in reply:
        parser.feed([token_id])
    assert parser.finalize()[0] == expected


def test_response_prefix_is_guarded_when_the_response_is_valid(installation, smollm):
    for response in ("Yes", smollm.encode("Yes")):
        assert smollm.parse_response(response, RESPONSE_TEMPLATE, prefix=[-100]) == {"content": "Yes"}


def test_whisper_pipeline_takes_no_invalid_id_for_a_timestamp(installation):
    whisper = real.load_hub_tokenizer(real.WHISPER)
    outputs = [{"tokens": np.array([[50364, 3133, 60000, 586, 50414]])}]
    _, extras = whisper._decode_asr(outputs, **ASR_OPTIONS)
    assert [chunk["timestamp"] for chunk in extras["chunks"]] == [(0.0, 1.0)]
    assert installation.report.counts == {60000: 1}


def test_whisper_pipeline_splits_words_around_a_cut_character(installation):
    whisper = real.load_hub_tokenizer(real.WHISPER)
    ids = [50364, 3133, *whisper.encode("🦙", add_special_tokens=False)[:-1], 50414]
    outputs = [{"tokens": np.array([ids]), "token_timestamps": np.arange(len(ids))[None] / 10}]
    options = ASR_OPTIONS | {"return_timestamps": "word"}
    assert whisper._decode_asr(outputs, **options) == SafeDecoder(whisper)._decode_asr(outputs, **options)


def test_whole_floats_decode_without_an_invalid_id(installation):
    gpt2, floats = real.load_hub_tokenizer(real.GPT2), np.array([[15496.0, 995.0]])
    assert gpt2.batch_decode(floats) == gpt2.backend_tokenizer.decode_batch(floats) == ["Hello world"]
    assert real.load_mistral_processor().decode([22557.0, 1526.0]) == "Hello world"
    torch = pytest.importorskip("torch")
    assert gpt2.batch_decode(torch.from_numpy(floats)) == ["Hello world"]
