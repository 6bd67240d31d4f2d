"""`DecodeStream` of tokenizers 0.x and fastokens. tests/tokenizers_1x covers version 1."""

import copy
import inspect

import numpy as np
import pytest
import tokenizers
from tokenizers.decoders import DecodeStream

import safedecode
from safedecode import InvalidIdError, SafeDecoder
from tests import real

HELLO, WORLD, PAST_END = 15496, 995, 60_000
TAKES_LISTS = "ids" in (DecodeStream.__text_signature__ or "")
requires_lists = pytest.mark.skipif(not TAKES_LISTS, reason="needs a DecodeStream with prompts and lists")


@pytest.fixture(params=["tokenizers", "fastokens"])
def library(request):
    """The module that defines `DecodeStream`, and GPT-2's tokenizer from the same library."""
    tokenizer = real.load_hub_tokenizer(real.GPT2).backend_tokenizer
    if request.param == "tokenizers":
        return tokenizers.decoders, tokenizer
    module = pytest.importorskip("fastokens._native")
    return module, module.Tokenizer.from_json_str(tokenizer.to_str())


def decode_steps(stream, tokenizer, ids):
    return [stream.step(tokenizer, token_id) for token_id in ids]


@pytest.mark.parametrize("invalid_id", [-1, PAST_END, 2**70, None, np.int64(-100)])
def test_step_applies_the_policy_and_reports(installation, library, invalid_id):
    module, tokenizer = library
    ids = [HELLO, invalid_id, WORLD]
    stream = module.DecodeStream(skip_special_tokens=True)
    assert decode_steps(stream, tokenizer, ids) == ["Hello", None, " world"]
    safedecode.install(on_invalid="replace")
    stream = module.DecodeStream(skip_special_tokens=True)
    assert decode_steps(stream, tokenizer, ids) == ["Hello", "⁇", " world"]
    assert installation.report.counts == {invalid_id: 2}


@requires_lists
def test_step_takes_a_list_or_an_array(installation, library):
    module, tokenizer = library
    safedecode.install(id_map={-1: "!", -2: WORLD})
    stream = module.DecodeStream()
    assert stream.step(tokenizer, [HELLO, -1, -1, PAST_END, -2, WORLD]) == "Hello!! world world"
    assert stream.step(tokenizer=tokenizer, id=np.array([PAST_END, float(WORLD)])) == " world"
    assert stream.step(tokenizer, np.array([float(WORLD)])) == " world"
    assert stream.step(tokenizer, [-100]) is None


@requires_lists
def test_invalid_prompt_ids_are_ignored_as_in_a_wrappers_stream(installation, library):
    module, tokenizer = library
    safedecode.install(on_invalid="raise")
    prompt = [-100, HELLO, PAST_END, 2**32, None]
    for stream in (module.DecodeStream(prompt), module.DecodeStream(ids=prompt, skip_special_tokens=True)):
        assert stream.step(tokenizer, WORLD) == " world"
    assert not installation.report


def test_raise_policy_leaves_the_stream_usable(installation, library):
    module, tokenizer = library
    safedecode.install(on_invalid="raise")
    stream = module.DecodeStream(skip_special_tokens=False)
    with pytest.raises(InvalidIdError):
        stream.step(tokenizer, PAST_END)
    assert stream.step(tokenizer, HELLO) == "Hello"


@pytest.mark.parametrize("name", [real.GPT2, real.T5, real.BERT, "mistral"])
def test_text_substitute_keeps_the_order_and_spaces_of_the_wrappers_text(installation, name):
    loaded = real.load_mistral_transformers() if name == "mistral" else real.load_hub_tokenizer(name)
    tokenizer = loaded.backend_tokenizer
    valid_ids = tokenizer.encode("hello world 🦙 again", add_special_tokens=False).ids
    decoder = SafeDecoder(tokenizer, on_invalid="replace", replacement="⁇")
    safedecode.install(on_invalid="replace")
    for index in range(len(valid_ids) + 1):
        ids = [*valid_ids[:index], -1, *valid_ids[index:]]
        text = "".join(filter(None, decode_steps(DecodeStream(skip_special_tokens=True), tokenizer, ids)))
        # The library gives one U+FFFD per byte of a broken character, and the wrapper one per character.
        assert text.replace("\ufffd", "") == decoder.decode(ids).replace("\ufffd", "")
        assert text.startswith("hello world \ufffd") == decoder.decode(ids).startswith("hello world \ufffd")


def test_existing_stream_and_imported_name_are_guarded_until_uninstall():
    tokenizer = real.load_hub_tokenizer(real.GPT2).backend_tokenizer
    native_class, stream = DecodeStream, DecodeStream(skip_special_tokens=False)
    installation = safedecode.install()
    try:
        assert DecodeStream is tokenizers.decoders.DecodeStream is not native_class
        assert isinstance(stream, DecodeStream)
        assert not isinstance(tokenizer, DecodeStream)
        assert inspect.isroutine(DecodeStream.step)
        assert stream.step(tokenizer, -1) is None
        if hasattr(stream, "__copy__"):
            assert copy.copy(DecodeStream()).step(tokenizer, -1) is None
    finally:
        installation.uninstall()
    assert DecodeStream is tokenizers.decoders.DecodeStream is native_class
    with pytest.raises((OverflowError, TypeError)):
        stream.step(tokenizer, -1)
