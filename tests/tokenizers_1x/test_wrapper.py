import copy
import inspect
import json
import pickle
import re
import shutil
from pathlib import Path

import fastokens
import numpy as np
import pytest
from tokenizers import CompiledTokenizer, Tokenizer, decoders, models

from safedecode import InvalidIdError, LoadError, SafeDecoder
from safedecode.decoder import get_engine
from safedecode.loading.directories import passes_round_trip
from safedecode.loading.files import load_file
from tests.tokenizers_1x import tokenizer_cases
from tests.tokenizers_1x.tokenizer_cases import GPT2

HELLO, WORLD, EOS, PAST_END = 15496, 995, 50256, 60_000


@pytest.fixture
def compiled():
    return tokenizer_cases.get_case("gpt2").native


@pytest.fixture
def tokenizer_path():
    return tokenizer_cases.download_tokenizer_file(GPT2)


@pytest.mark.parametrize("name", tokenizer_cases.NAMES)
def test_table_is_exact_and_not_inferred(name):
    assert get_engine(tokenizer_cases.get_case(name).decoder).vocabulary.has_table


def test_every_method_that_takes_ids_is_guarded_with_its_native_signature(compiled):
    decoder = SafeDecoder(compiled)
    method_names = list(filter(re.compile("decode|id_to").match, vars(CompiledTokenizer)))
    assert len(method_names) == 4
    for name in method_names:
        guarded_method = vars(type(decoder))[name]
        parameters, native_parameters = (
            [
                (parameter.name, parameter.default)
                for parameter in inspect.signature(method).parameters.values()
            ]
            for method in (guarded_method, getattr(CompiledTokenizer, name))
        )
        assert parameters == native_parameters
    assert decoder.decode(np.array([HELLO, -100, EOS]), False) == "Hello<|endoftext|>"
    assert decoder.decode_tokens([WORLD, PAST_END, EOS], skip_special_tokens=True) == ["Ġworld", ""]
    assert (decoder.id_to_token(HELLO), decoder.id_to_token(-1)) == ("Hello", "")
    assert decoder.report.counts == {-100: 1, PAST_END: 1, -1: 1}


def test_methods_accept_an_encoding(compiled):
    decoder, encoding = SafeDecoder(compiled), compiled.encode("Hello 🦙")
    assert decoder.decode(encoding) == compiled.decode(encoding)
    assert decoder.decode_tokens(encoding) == compiled.decode_tokens(encoding)
    assert decoder.decode_stream(encoding).step(WORLD) == " world"


@pytest.mark.parametrize("skip_special_tokens", [False, True])
def test_decode_stream_equals_the_native_stream_for_valid_ids(compiled, skip_special_tokens):
    chunks = [*compiled.encode("Hello world, 語").ids[:3], EOS, [HELLO, WORLD], [], 127, 102]
    stream = SafeDecoder(compiled).decode_stream([HELLO], skip_special_tokens)
    native_stream = compiled.decode_stream([HELLO], skip_special_tokens)
    assert list(map(stream.step, chunks)) == list(map(native_stream.step, chunks))


def test_decode_stream_applies_the_policy_and_never_emits_the_prompt(compiled):
    decoder = SafeDecoder(compiled, on_invalid="replace", replacement="?")
    *prompt, last_id = compiled.encode("secret 🦙").ids
    stream = decoder.decode_stream(ids=[-100, *prompt])
    assert [stream.step(ids) for ids in (last_id, -100, [PAST_END, WORLD])] == ["🦙", "?", "? world"]
    assert decoder.report.counts == {-100: 1, PAST_END: 1}


def test_editable_tokenizer_is_compiled_again_after_a_change():
    tokenizer = tokenizer_cases.load_tokenizer(GPT2)
    decoder = SafeDecoder(tokenizer)
    assert decoder.decode([HELLO, EOS + 1]) == "Hello"
    tokenizer.add_tokens(["<tool>"])
    assert decoder.decode([HELLO, EOS + 1]) == "Hello<tool>"


def test_assigning_a_decoder_is_detected():
    tokenizer = Tokenizer(models.WordLevel({"a": 0, "b": 1}, "a"))
    decoder = SafeDecoder(tokenizer)
    assert decoder.decode([0, 1]) == "a b"
    tokenizer.decoder = decoders.Fuse()
    assert decoder.decode([0, 1]) == "ab"


def test_compile_returns_a_wrapper_with_the_same_options():
    decoder = SafeDecoder(tokenizer_cases.create_byte_fallback_tokenizer(), on_invalid="raise").compile()
    assert isinstance(decoder, CompiledTokenizer)
    with pytest.raises(InvalidIdError):
        decoder.decode([PAST_END])


def test_added_token_that_byte_level_misdecodes_keeps_its_text():
    tokenizer = Tokenizer(models.WordLevel({"a": 0, "Ġb": 1}, "a"))
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_tokens(["Müller"])
    assert SafeDecoder(tokenizer.compile()).decode([0, 1, 2]) == "a bMüller"


@pytest.mark.parametrize("name", ["byte-fallback", "gpt2-editable"])
@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_clone_keeps_the_options(name, clone):
    decoder = SafeDecoder(tokenizer_cases.get_case(name).native, on_invalid="replace", replacement="?")
    assert clone(decoder).decode([100, -1]) == decoder.decode([100]) + "?"


def test_from_pretrained_compiles_a_file_or_a_directory_with_added_tokens(tokenizer_path, tmp_path):
    shutil.copy(tokenizer_path, tmp_path)
    (tmp_path / "added_tokens.json").write_text('{"<a>": 50257, "<b>": 50258, "<c>": 50300}')
    decoder = SafeDecoder.from_pretrained(tmp_path / "tokenizer.json")
    assert decoder.decode([*decoder.encode("Hello").ids, -100]) == "Hello"
    decoder = SafeDecoder.from_pretrained(tmp_path)
    assert isinstance(decoder, CompiledTokenizer)
    assert decoder.decode([50257, 50258, 50259]) == "<a><b>"


def test_round_trip_check_compiles_a_loaded_file(tokenizer_path):
    assert passes_round_trip(load_file(Path(tokenizer_path)))


def test_file_with_an_unknown_component_raises_load_error(tmp_path):
    config = json.loads(tokenizer_cases.create_byte_fallback_tokenizer().to_str())
    (tmp_path / "tokenizer.json").write_text(json.dumps(config | {"decoder": {"type": "Future"}}))
    with pytest.raises(LoadError, match="upgrade tokenizers"):
        SafeDecoder.from_pretrained(tmp_path / "tokenizer.json")


def test_fastokens_works_without_transformers(tokenizer_path):
    decoder = SafeDecoder(fastokens.Tokenizer.from_file(tokenizer_path))
    assert list(decoder.iter_text([HELLO, PAST_END, WORLD])) == ["Hello", " world"]
