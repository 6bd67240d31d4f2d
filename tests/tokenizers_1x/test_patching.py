"""`install` and `run` with tokenizers 1.x and fastokens, in an environment without transformers."""

import subprocess
import sys

import fastokens
import numpy as np
import pytest
import tokenizers
from huggingface_hub import hf_hub_download
from tokenizers import DecodeStream

import safedecode
from safedecode import SafeDecoder
from safedecode.decoder import get_engine

HELLO, WORLD, PAST_END = 15496, 995, 60_000


@pytest.fixture(scope="module")
def tokenizer_path():
    return hf_hub_download("openai-community/gpt2", "tokenizer.json")


@pytest.fixture(scope="module")
def compiled(tokenizer_path):
    return tokenizers.Tokenizer.from_file(tokenizer_path).compile()


@pytest.fixture
def installation():
    handle = safedecode.install(on_invalid="replace")
    yield handle
    handle.uninstall()


@pytest.mark.parametrize("invalid_id", [-100, PAST_END])
def test_every_guarded_method_matches_the_wrapper(installation, compiled, tokenizer_path, invalid_id):
    row = [HELLO, invalid_id, WORLD]
    arguments = {"decode": row, "decode_tokens": np.array(row), "decode_batch": [row], "id_to_token": -1}
    for tokenizer in (compiled, fastokens.Tokenizer.from_file(tokenizer_path)):
        decoder = SafeDecoder(tokenizer, on_invalid="replace", replacement="⁇")
        for name in get_engine(decoder).backend.handlers:
            if hasattr(tokenizer, name):
                assert getattr(tokenizer, name)(arguments[name]) == getattr(decoder, name)(arguments[name])
        assert tokenizer.decode(row) == "Hello⁇ world"
    assert installation.report.counts[invalid_id] == 6


def test_encoding_is_decoded_and_validated(installation, compiled, tokenizer_path):
    assert compiled.decode(compiled.encode("Hello world")) == "Hello world"
    extended = tokenizers.Tokenizer.from_file(tokenizer_path)
    extended.add_tokens(["<tool>"])
    assert compiled.decode(extended.compile().encode("Hello<tool>")) == "Hello⁇"


@pytest.mark.parametrize("use_constructor", [True, False])
def test_stream_applies_the_policy_but_not_to_its_prompt(installation, compiled, use_constructor):
    prompt = [-100, HELLO, PAST_END]
    stream = DecodeStream(compiled, ids=prompt) if use_constructor else compiled.decode_stream(prompt, True)
    assert isinstance(stream, tokenizers.decoders.DecodeStream)
    assert [stream.step(ids) for ids in (WORLD, -1, [PAST_END, WORLD], [])] == [
        " world",
        "⁇",
        "⁇ world",
        None,
    ]
    assert installation.report.counts == {-1: 1, PAST_END: 1}


def test_uninstall_restores_the_native_stream(installation, compiled):
    installation.uninstall()
    assert type(DecodeStream(compiled)) is type(compiled.decode_stream()) is DecodeStream
    with pytest.raises((OverflowError, TypeError)):
        compiled.decode_stream().step(-1)


@pytest.mark.parametrize("python_options", [[], ["-X", "lazy_imports=all"]], ids=" ".join)
def test_run_needs_only_the_minimal_dependencies(tokenizer_path, python_options):
    source = f"""
from tokenizers import DecodeStream, Tokenizer
compiled = Tokenizer.from_file({tokenizer_path!r}).compile()
print(compiled.decode([15496, -1, 995]), DecodeStream(compiled, [-100]).step([15496, -1]))
"""
    command = [sys.executable, "-m", "safedecode", "run", sys.executable, *python_options, "-c", source]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.stdout == "Hello world Hello\n", result.stderr
    assert result.stderr.count("safedecode: ") == 1
