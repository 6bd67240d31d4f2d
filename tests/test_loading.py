import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download

from safedecode import LoadError, SafeDecoder
from tests import real

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 493443\n"
ADDED_TOKENS = {"<|im_end|>": 32000, "<|im_start|>": 32001}
FILE_GETTERS = {
    "tokenizer.model": lambda: real.MISTRAL_FILE,
    "tokenizer.json": lambda: Path(hf_hub_download(real.GPT2, "tokenizer.json")),
    "tekken.json": lambda: real.TEKKEN_FILE,
    "model.gguf": real.write_mistral_gguf,
}
HELLO_IDS = {"tokenizer.model": 22557, "tokenizer.json": 15496, "tekken.json": 22177, "model.gguf": 22557}


def create_model_directory(path, **configs):
    shutil.copy(real.MISTRAL_FILE, path / "tokenizer.model")
    for name, content in configs.items():
        (path / f"{name}.json").write_text(json.dumps(content))
    return path


@pytest.mark.parametrize("name", FILE_GETTERS)
def test_each_format_loads_from_its_path_and_its_directory(name, tmp_path):
    shutil.copy(FILE_GETTERS[name](), tmp_path / name)
    for source in (tmp_path / name, str(tmp_path)):
        assert (
            SafeDecoder.from_pretrained(source, on_invalid="replace").decode([HELLO_IDS[name], -1])
            == "Hello\ufffd"
        )


def test_hub_name_loads_with_the_loader_options():
    decoder = SafeDecoder.from_pretrained(real.GPT2, revision="main", padding_side="left")
    assert (decoder.decode([15496]), decoder.padding_side) == ("Hello", "left")


@pytest.mark.parametrize(
    "configs",
    [
        {},
        {"tokenizer_config": {"add_bos_token": True}},
        {"tokenizer_config": {"tokenizer_class": "LlamaTokenizer"}},
        {"config": {"model_type": "mistral", "vocab_size": 32032}},
        {"config": {"model_type": "llama"}},
        {"config": {"model_type": "unheard-of"}},
    ],
    ids=str,
)
def test_added_tokens_of_a_directory_are_decoded(tmp_path, configs):
    decoder = SafeDecoder.from_pretrained(
        create_model_directory(tmp_path, added_tokens=ADDED_TOKENS, **configs)
    )
    text, report = decoder.decode_with_report([32001, 22557, 32000, 32030])
    assert text.replace(" <", "<") == "<|im_start|> Hello<|im_end|>"  # transformers 5.0 may add that space
    assert report.counts == {32030: 1}


@pytest.mark.parametrize(
    "configs", [{}, {"tokenizer_config": {"tokenizer_class": "LlamaTokenizer"}}], ids=str
)
def test_added_tokens_keep_their_ids_across_a_gap(tmp_path, configs):
    decoder = SafeDecoder.from_pretrained(
        create_model_directory(tmp_path, added_tokens={"<a>": 32000, "<b>": 32003}, **configs)
    )
    text, report = decoder.decode_with_report([32000, 32001, 32003])
    assert (text, report.invalid[0].reason) == ("<a><b>", "unassigned")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_json_saved_by_a_windows_editor_loads(tmp_path, encoding):
    (tmp_path / "tokenizer.json").write_text(FILE_GETTERS["tokenizer.json"]().read_text("utf-8"), encoding)
    assert SafeDecoder.from_pretrained(tmp_path / "tokenizer.json").decode([15496]) == "Hello"


@pytest.mark.parametrize("name", FILE_GETTERS)
@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda data: LFS_POINTER, "Git LFS pointer.*git lfs pull"),
        (lambda data: b"", "is empty; download it again"),
        (lambda data: data[: len(data) // 2], "cannot be read as .*download it again"),
        (lambda data: b"<!DOCTYPE html><title>404</title>", "cannot be read as .*download it again"),
    ],
    ids=["pointer", "empty", "truncated", "html"],
)
def test_corrupt_file_error_is_one_line_with_the_cause_and_the_remedy(tmp_path, name, corrupt, message):
    (tmp_path / name).write_bytes(corrupt(FILE_GETTERS[name]().read_bytes()))
    for source in (tmp_path / name, tmp_path):
        with pytest.raises(LoadError, match=f"{name} .*{message}") as caught:
            SafeDecoder.from_pretrained(source)
        assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    "content", [LFS_POINTER, real.MISTRAL_FILE.read_bytes()[:99_999]], ids=["pointer", "truncated"]
)
def test_corrupt_file_in_a_transformers_directory_is_named(tmp_path, content):
    create_model_directory(tmp_path, tokenizer_config={"tokenizer_class": "LlamaTokenizer"})
    (tmp_path / "tokenizer.model").write_bytes(content)
    with pytest.raises(LoadError, match=r"tokenizer\.model (is a Git LFS|cannot be read)"):
        SafeDecoder.from_pretrained(tmp_path)


@pytest.mark.parametrize(
    "configs", [{}, {"tokenizer_config": {"tokenizer_class": "LlamaTokenizer"}}], ids=str
)
def test_model_truncated_between_two_pieces_is_rejected(tmp_path, configs):
    model = real.parse_model(real.MISTRAL_FILE.read_bytes())
    (create_model_directory(tmp_path, **configs) / "tokenizer.model").write_bytes(
        type(model)(pieces=model.pieces[:1000]).SerializeToString()
    )
    with pytest.raises(LoadError, match="ends before its settings"):
        SafeDecoder.from_pretrained(tmp_path)


def test_unused_lfs_pointer_is_ignored(tmp_path):
    real.load_mistral_transformers().save_pretrained(tmp_path)
    (tmp_path / "tokenizer.model").write_bytes(LFS_POINTER)
    assert SafeDecoder.from_pretrained(tmp_path).decode([22557]) == "Hello"


def test_added_token_that_duplicates_a_piece_is_a_hole(tmp_path):
    decoder = SafeDecoder.from_pretrained(
        create_model_directory(tmp_path, added_tokens={"</s>": 32000, "<a>": 32001})
    )
    assert decoder.decode_with_report([32000, 32001]).report.counts == {32000: 1}


def test_tokenizer_json_without_configs_gets_the_added_tokens_of_its_directory(tmp_path):
    shutil.copy(FILE_GETTERS["tokenizer.json"](), tmp_path)
    (tmp_path / "added_tokens.json").write_text('{"<a>": 50257, "<b>": 50300}')
    assert SafeDecoder.from_pretrained(tmp_path).decode([50257, 50258]) == "<a>"


def test_unknown_option_is_rejected(tmp_path):
    for source in (real.MISTRAL_FILE, create_model_directory(tmp_path)):
        with pytest.raises(TypeError, match="unknown option 'on_invlid'"):
            SafeDecoder.from_pretrained(source, revision="main", on_invlid="raise")


def test_path_without_a_tokenizer_is_rejected(tmp_path):
    def assert_rejected(source, message):
        with pytest.raises(LoadError, match=message):
            SafeDecoder.from_pretrained(source)

    assert_rejected(tmp_path / "gone", "no such file or directory")
    assert_rejected("tokenizer.model", "no such file or directory")
    assert_rejected(tmp_path, "holds no tokenizer")
    (tmp_path / "config.json").write_text('{"model_type": "llama"}')
    assert_rejected(tmp_path, "holds no tokenizer")
    assert_rejected(tmp_path / "config.json", "is JSON but holds no tokenizer")
    (tmp_path / "tokenizer_config.json").write_text('{"tokenizer_class": "LlamaTokenizer"}')
    assert_rejected(tmp_path, "has no vocabulary file")


@pytest.mark.parametrize(("name", "module"), [("model.gguf", "gguf"), ("tekken.json", "mistral_common")])
def test_missing_extra_is_named(monkeypatch, name, module):
    path = FILE_GETTERS[name]()
    monkeypatch.delitem(sys.modules, "safedecode.backends.gguf_reader", raising=False)
    for loaded_name in [loaded_name for loaded_name in sys.modules if loaded_name.split(".")[0] == module]:
        monkeypatch.setitem(sys.modules, loaded_name, None)
    with pytest.raises(LoadError, match=f"extra; run `pip install {module.replace('_', '-')}`"):
        SafeDecoder.from_pretrained(path)


def test_remote_code_does_not_run_by_default(tmp_path):
    config = {"tokenizer_class": "Own", "auto_map": {"AutoTokenizer": ["own.Own", None]}}
    (create_model_directory(tmp_path, tokenizer_config=config) / "own.py").write_text(
        f"open({str(tmp_path / 'ran')!r}, 'w')"
    )
    with pytest.raises(LoadError, match="trust_remote_code=True"):
        SafeDecoder.from_pretrained(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_class_that_misdecodes_its_tokenizer_json_is_bypassed(tmp_path):
    shutil.copy(FILE_GETTERS["tokenizer.json"](), tmp_path)
    settings = {"tokenizer_class": "LlamaTokenizerFast", "chat_template": "{{ messages[0].content }}"}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
    decoder = SafeDecoder.from_pretrained(tmp_path, subfolder=None)
    assert decoder.decode([15496, 995, 198]) == "Hello world\n"
    assert decoder.apply_chat_template([{"content": "Hi"}], tokenize=False) == "Hi"


@pytest.mark.parametrize("name", ["config.json", "tokenizer_config.json"])
def test_config_that_transformers_cannot_read_is_named(tmp_path, name):
    create_model_directory(tmp_path, config={"model_type": "llama"}, tokenizer_config={})
    (tmp_path / name).write_text((tmp_path / name).read_text("utf-8"), "utf-8-sig")
    with pytest.raises(LoadError, match=f"{name} has a BOM"):
        SafeDecoder.from_pretrained(tmp_path)


@pytest.mark.parametrize(
    "configs", [{}, {"tokenizer_config": {"tokenizer_class": "LlamaTokenizer"}}], ids=str
)
def test_model_loads_without_the_generated_sentencepiece_module(tmp_path, configs):
    code = (
        "import sys; sys.modules['sentencepiece.sentencepiece_model_pb2'] = None; import safedecode; "
        "print(safedecode.SafeDecoder.from_pretrained(sys.argv[1]).decode([22557, 32000, 32005]))"
    )
    command = [
        sys.executable,
        "-c",
        code,
        create_model_directory(tmp_path, added_tokens=ADDED_TOKENS, **configs),
    ]
    assert subprocess.run(command, capture_output=True, text=True).stdout == "Hello<|im_end|>\n"
