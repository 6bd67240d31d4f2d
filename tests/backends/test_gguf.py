import struct

import pytest
from gguf import GGUFReader, TokenType

from safedecode import LoadError, SafeDecoder
from safedecode.backends.gguf_reader import HeaderReader
from tests import real

VOCABULARY_DIRECTORY = real.ROOT.parent / "shared" / "gguf"
TOKENS = {
    "<unk>": TokenType.UNKNOWN,
    "<s>": TokenType.CONTROL,
    "▁Hi": TokenType.NORMAL,
    "<0xC3>": TokenType.BYTE,
    "<0xA9>": TokenType.BYTE,
    "<▁Ġtool é>": TokenType.USER_DEFINED,
    "[PAD6]": TokenType.UNUSED,
}


def write_and_load(tmp_path, model, tokens, **metadata):
    return SafeDecoder.from_pretrained(
        real.write_gguf(tmp_path / "model.gguf", model, list(tokens), list(tokens.values()), **metadata)
    )


@pytest.mark.skipif(
    not VOCABULARY_DIRECTORY.is_dir(), reason="needs llama.cpp's test vocabularies in ../shared/gguf"
)
@pytest.mark.parametrize("name", ["ggml-vocab-gpt-2.gguf", "ggml-vocab-llama-spm.gguf"])
def test_llama_cpps_own_test_texts_whole_and_streamed(name):
    decoder = SafeDecoder.from_pretrained(VOCABULARY_DIRECTORY / name)
    texts = (VOCABULARY_DIRECTORY / f"{name}.inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")[:-1]
    rows = [
        list(map(int, line.split()))
        for line in (VOCABULARY_DIRECTORY / f"{name}.out").read_text().splitlines()
    ]
    assert len(texts) == 46
    assert decoder.batch_decode(rows) == ["".join(decoder.iter_text(row)) for row in rows] == texts
    assert not decoder.report


@pytest.mark.parametrize(("metadata", "start"), [({}, "Hi"), ({"add_space_prefix": False}, " Hi")])
def test_each_token_type_of_a_sentencepiece_vocabulary(tmp_path, metadata, start):
    decoder = write_and_load(tmp_path, "llama", TOKENS, **metadata)
    text, report = decoder.decode_with_report([1, 2, 0, 3, 6, 4, 5, 7])
    assert text == start + "é<▁Ġtool é>"
    assert [entry.reason for entry in report.invalid] == ["unassigned", "too_large"]
    assert decoder.decode([1, 2, 0], skip_special_tokens=False) == "<s> Hi<unk>"


def test_added_tokens_of_a_byte_level_vocabulary_are_not_mapped(tmp_path):
    tokens = {"ĠÃ©": TokenType.NORMAL, "Ġé": TokenType.USER_DEFINED, "<|é|>": TokenType.CONTROL}
    assert (
        write_and_load(tmp_path, "gpt2", tokens).decode([0, 1, 2], skip_special_tokens=False) == " éĠé<|é|>"
    )


def test_the_header_reader_agrees_with_the_base_class():
    actual, expected = (reader(real.write_mistral_gguf()).fields for reader in (HeaderReader, GGUFReader))
    assert {name: field.contents() for name, field in actual.items()} == {
        name: field.contents() for name, field in expected.items()
    }


@pytest.mark.parametrize("model", ["no_vocab", "hybriddna", "unheard-of"])
def test_a_vocabulary_that_cannot_be_decoded_exactly_is_rejected_by_name(tmp_path, model):
    with pytest.raises(LoadError, match=f"vocabulary type is '{model}"):
        write_and_load(tmp_path, model, TOKENS)


HARMONY = ["<|channel|>", "<|message|>", "<|start|>", "<|end|>", "<|return|>", "<|call|>"]
BYTES = {f"<0x{byte:02X}>": TokenType.BYTE for byte in range(256)}
RETYPED_TOKENS = {
    **dict.fromkeys(["<|im_end|>", "<end_of_turn>", "<|fim_prefix|>", "<tool>"], TokenType.USER_DEFINED),
    **dict.fromkeys(HARMONY, TokenType.CONTROL),
    **dict.fromkeys(["▁a", "Ġb", "é", "\\n", "\\xc3\\t\\\\", ""], TokenType.NORMAL),
}


def test_gpt_oss_shows_its_channel_markers_and_skips_its_end_tokens(tmp_path):
    tokens = dict.fromkeys(HARMONY, TokenType.CONTROL) | dict.fromkeys(["final", "Hi"], TokenType.NORMAL)
    assert (
        write_and_load(tmp_path, "gpt2", tokens).decode([0, 6, 1, 7, 3, 4, 5])
        == "<|channel|>final<|message|>Hi<|end|>"
    )


def test_a_type_is_changed_by_a_tokens_text_and_not_by_its_being_the_eos(tmp_path):
    decoder = write_and_load(tmp_path, "gpt2", RETYPED_TOKENS, eos_token_id=3)
    assert (decoder.decode([0, 1, 2, 3]), decoder.decode([11])) == ("<tool>", " b")


@pytest.mark.parametrize(("model", "metadata"), [("gemma4", {}), ("gpt2", {"tokenizer_pre": "sarvam-moe"})])
def test_a_bpe_that_writes_spaces_as_sentencepiece_does(tmp_path, model, metadata):
    assert write_and_load(tmp_path, model, TOKENS, **metadata).decode([1, 2, 3, 4]) == " Hié"


@pytest.mark.skipif(not real.HAS_LLAMA_CPP, reason="needs llama-cpp-python")
@pytest.mark.parametrize("model", ["llama", "gpt2", "t5", "bert", "rwkv", "plamo2"])
def test_every_id_decodes_as_in_llama_cpp(tmp_path, model):
    tokens = {
        "<unk>": TokenType.UNKNOWN,
        "<s>": TokenType.CONTROL,
        "</s>": TokenType.CONTROL,
    } | RETYPED_TOKENS
    tokens |= {"[PAD9]": TokenType.UNUSED} | (BYTES if model not in ("bert", "gpt2") else {})
    ids = dict.fromkeys(("bos", "eos", "unk", "pad", "sep", "mask"), 1)
    metadata = {f"{role}_token_id": token_id for role, token_id in ids.items()}
    decoder = write_and_load(
        tmp_path, model, tokens, merges=["a b"], tokenizer_pre="gpt-2", add_space_prefix=False, **metadata
    )
    llama = real.load_llama_cpp(tmp_path / "model.gguf")
    for token_id in range(len(tokens)):
        shown, skipped = (llama.detokenize([token_id], special=special) for special in (True, False))
        assert (token_id, decoder.token_bytes(token_id)) == (token_id, shown)
        assert (token_id, decoder.decode([token_id])) == (token_id, skipped.decode(errors="replace"))


def test_a_tensor_type_that_the_gguf_package_does_not_know(tmp_path):
    path = real.write_gguf(tmp_path / "model.gguf", "llama", list(TOKENS), list(TOKENS.values()), width=9)
    tensor_info = b"output.weight" + struct.pack("=IQQ", 2, 2, 9)
    path.write_bytes(path.read_bytes().replace(tensor_info + bytes(4), tensor_info + struct.pack("=I", 250)))
    with pytest.raises(ValueError, match="250"):
        GGUFReader(path)
    assert SafeDecoder.from_pretrained(path).decode([2]) == "Hi"


def test_a_directory_of_shards_or_any_one_of_them(tmp_path):
    real.write_gguf(tmp_path / "m-00001-of-00002.gguf", "llama", list(TOKENS), list(TOKENS.values()))
    for name in ("m-00002-of-00002.gguf", "mmproj-f16.gguf"):
        real.write_gguf(tmp_path / name, width=9)
    for source in (tmp_path, tmp_path / "m-00002-of-00002.gguf"):
        assert SafeDecoder.from_pretrained(source).decode([2]) == "Hi"


@pytest.mark.parametrize("metadata", [{}, {"unk_token_id": 500}], ids=["absent", "out of range"])
@pytest.mark.parametrize(("model", "default_id"), [("llama", 0), ("t5", 2), ("bert", 100), ("plamo2", 0)])
@pytest.mark.quick
def test_the_unknown_id_defaults_as_in_llama_cpp(tmp_path, model, default_id, metadata):
    tokens = {f"t{token_id}": TokenType.NORMAL for token_id in range(101)}
    decoder = SafeDecoder(write_and_load(tmp_path, model, tokens, **metadata), on_invalid="unk")
    assert decoder.decode([-1]) == f"t{default_id}"


@pytest.mark.quick
def test_a_declared_unknown_id_overrides_the_default_and_gpt2_has_no_default(tmp_path):
    assert SafeDecoder(write_and_load(tmp_path, "llama", TOKENS, unk_token_id=5), on_invalid="unk").sanitize(
        [-1]
    ) == [5]
    assert SafeDecoder(write_and_load(tmp_path, "gpt2", TOKENS), on_invalid="unk").decode([-1]) == "\ufffd"


NON_UTF8_TOKENS = {b"a\xc3": TokenType.NORMAL, b"\xa9": TokenType.USER_DEFINED, b"<\xff>": TokenType.CONTROL}


@pytest.mark.quick
def test_tokens_that_are_not_utf8_keep_their_bytes(tmp_path):
    decoder = write_and_load(tmp_path, "llama", NON_UTF8_TOKENS)
    assert [decoder.token_bytes(token_id) for token_id in range(3)] == list(NON_UTF8_TOKENS)
    assert decoder.decode([0, 1, 2]) == "".join(decoder.iter_text([0, 1, 2])) == "aé"
    assert decoder.decode([2], skip_special_tokens=False) == "<\ufffd>"


@pytest.mark.skipif(not real.HAS_LLAMA_CPP, reason="needs llama-cpp-python")
@pytest.mark.parametrize("model", ["llama", "gpt2", "t5", "rwkv"])
def test_tokens_that_are_not_utf8_decode_as_in_llama_cpp(tmp_path, model):
    tokens = NON_UTF8_TOKENS | {token.encode(): token_type for token, token_type in BYTES.items()}
    metadata = {"bos_token_id": 3, "eos_token_id": 3}  # llama-cpp-python decodes these two tokens strictly
    decoder = write_and_load(
        tmp_path, model, tokens, merges=["a b"], tokenizer_pre="gpt-2", add_space_prefix=False, **metadata
    )
    llama = real.load_llama_cpp(tmp_path / "model.gguf")
    for token_id in range(len(NON_UTF8_TOKENS)):
        assert decoder.token_bytes(token_id) == llama.detokenize([token_id], special=True)
