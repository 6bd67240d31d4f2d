import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import transformers
from gguf import TokenType
from huggingface_hub import hf_hub_download, snapshot_download
from safetensors.numpy import save_file

from tests import real

ADDED_TOKENS = {"<|im_end|>": 32000, "<|im_start|>": 32001}
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 493443\n"
SUCCESS_SUMMARY = "Every id that the model can emit has a token"


def write_model_directory(path, **configs):
    shutil.copy(real.MISTRAL_FILE, path / "tokenizer.model")
    for name, content in configs.items():
        (path / f"{name}.json").write_text(json.dumps(content))
    return path


@pytest.fixture
def get_findings(run_cli):
    """Return a function that runs `doctor` and returns the ranges of each kind of finding."""

    def run_doctor(*arguments):
        exit_code, output, _ = run_cli("doctor", *arguments, "--json")
        findings = json.loads(output)["findings"]
        assert exit_code == bool(findings)
        assert all(finding["cause"] and finding["fix"] for finding in findings)
        return {finding["kind"]: finding["ranges"] for finding in findings}

    return run_doctor


def test_t5_has_three_sizes(get_findings):
    findings = get_findings(real.T5)
    assert (findings["undecodable_ids"], findings["file_lacks_ids"]) == ([[32100, 32127]], [[32000, 32099]])


def test_a_consistent_model_has_no_findings(get_findings):
    assert get_findings(real.GPT2) == get_findings(real.MISTRAL_FILE, "--vocab-size", 32000) == {}


def test_a_model_file_that_is_numbered_differently(get_findings):
    assert get_findings(real.XLMR)["file_disagrees"] == [[4, 249_999]]


def test_a_padded_model_with_added_tokens_and_a_nested_config(get_findings, tmp_path):
    config = {"vision_config": {"vocab_size": 5}, "text_config": {"vocab_size": 32032}}
    write_model_directory(tmp_path, config=config, added_tokens=ADDED_TOKENS)
    assert get_findings(tmp_path) == {"undecodable_ids": [[32002, 32031]], "file_lacks_ids": [[32000, 32001]]}
    assert get_findings(tmp_path / "tokenizer.model") == get_findings(tmp_path)


def test_the_weights_header_takes_precedence_over_the_config(get_findings, tmp_path):
    tensors = {"lm_head.weight": np.zeros((32064, 2)), "model.embed_tokens.weight": np.zeros((32000, 2))}
    save_file(tensors, write_model_directory(tmp_path, config={"vocab_size": 32000}) / "model.safetensors")
    assert get_findings(tmp_path) == {"width_mismatch": [], "undecodable_ids": [[32000, 32063]]}


def test_a_packed_layer_is_ignored_and_two_layouts_are_compared(get_findings, tmp_path):
    tensors = {"lm_head.weight": np.zeros((64000, 1)), "model.embed_tokens.weight": np.zeros((32000, 2))}
    save_file(tensors, write_model_directory(tmp_path) / "model.safetensors")
    assert get_findings(tmp_path) == {}
    save_file({"tok_embeddings.weight": np.zeros((32064, 2))}, tmp_path / "consolidated.safetensors")
    assert "width_mismatch" in get_findings(tmp_path)


def test_an_added_id_that_the_library_renumbers(get_findings, tmp_path):
    content = json.loads(real.load_hub_tokenizer(real.GPT2).backend_tokenizer.to_str())
    content["added_tokens"].append(content["added_tokens"][0] | {"id": 50300, "content": "<x>"})
    (tmp_path / "tokenizer.json").write_text(json.dumps(content))
    assert get_findings(tmp_path, "--vocab-size", 50304)["listed_tokens_disagree"] == [[50300, 50300]]


@pytest.mark.parametrize("name", [real.BERT, real.WHISPER, real.WAV2VEC2, real.SMOLLM])
def test_real_vocabulary_lists_have_no_findings(get_findings, name):
    assert get_findings(name) == {}


def test_weights_that_were_not_downloaded_get_a_note(run_cli, tmp_path):
    (write_model_directory(tmp_path, config={"vocab_size": 32000}) / "model.safetensors").write_bytes(
        LFS_POINTER
    )
    exit_code, output, _ = run_cli("doctor", tmp_path)
    assert exit_code == 0
    assert "Git LFS pointer" in " ".join(output.split())


def test_holes_a_small_embedding_and_conflicting_added_tokens(get_findings, tmp_path):
    findings = get_findings(
        write_model_directory(tmp_path, added_tokens={"<a>": 32002, "<b>": 500}), "--vocab-size", 32001
    )
    assert findings["holes"] == [[32000, 32001]]
    assert (findings["beyond_the_model"], findings["listed_tokens_disagree"]) == (
        [[32002, 32002]],
        [[500, 500]],
    )


def test_special_ids_that_are_invalid_or_disagree(get_findings, tmp_path):
    config = {"vocab_size": 32000, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": -1}
    write_model_directory(tmp_path, config=config, generation_config={"eos_token_id": [2, 5]})
    assert get_findings(tmp_path) == {"invalid_special_id": [[-1, -1]], "more_end_ids": [[5, 5]]}
    write_model_directory(tmp_path, generation_config={"eos_token_id": 5})
    assert "special_ids_disagree" in get_findings(tmp_path)


def test_a_gguf_files_padding_and_tensor(get_findings, tmp_path):
    types = [TokenType.NORMAL, TokenType.NORMAL, TokenType.UNUSED]
    findings = get_findings(
        real.write_gguf(tmp_path / "m.gguf", "llama", ["a", "b", "[PAD2]"], types, width=8, eos_token_id=2)
    )
    assert (findings["undecodable_ids"], findings["invalid_special_id"]) == ([[2, 7]], [[2, 2]])


def write_weights(path, **row_counts):
    save_file(
        {
            f"{name.replace('__', '.')}.weight": np.zeros((count, 2), np.int8)
            for name, count in row_counts.items()
        },
        path,
    )


def get_summary(run_cli, *arguments):
    return run_cli("doctor", *arguments)[1].splitlines()[-1]


def test_bytes_without_a_token_are_a_note(run_cli):
    exit_code, output, _ = run_cli("doctor", real.SMOLLM)
    assert (exit_code, "Note: The tokenizer has no token for" in output) == (0, True)


def test_a_wider_output_layer_in_a_later_gguf_shard(run_cli, get_findings, tmp_path):
    first, second = (tmp_path / f"m-0000{number}-of-00002.gguf" for number in (1, 2))
    real.write_gguf(first, "llama", ["a", "b"], [TokenType.NORMAL] * 2, shapes={"token_embd": (2, 2)})
    assert "weights were not read" in get_summary(run_cli, first)
    real.write_gguf(second, width=8)
    assert get_findings(first) == get_findings(tmp_path) == {"undecodable_ids": [[2, 7]]}


def test_an_output_layer_under_an_unknown_name(get_findings, tmp_path):
    weights = write_model_directory(tmp_path, config={"vocab_size": 32000}) / "model.safetensors"
    write_weights(weights, model__embed_tokens=32000, head=32064, layers__0__up=40000)
    assert get_findings(tmp_path)["undecodable_ids"] == [[32000, 32063]]


def test_the_success_summary_requires_the_weights(run_cli, tmp_path):
    write_model_directory(tmp_path, config={"vocab_size": 32000})
    (tmp_path / "pytorch_model.bin").write_bytes(b"\x80\x02")
    assert get_summary(run_cli, tmp_path).startswith("No findings. The weights were not read")
    write_weights(tmp_path / "one.safetensors", model__embed_tokens=32000)
    assert SUCCESS_SUMMARY in get_summary(run_cli, tmp_path)
    write_model_directory(tmp_path, config={"vocab_size": 32000, "tie_word_embeddings": False})
    assert SUCCESS_SUMMARY not in get_summary(run_cli, tmp_path)
    index = {"weight_map": {"lm_head.weight": "two.safetensors"}}
    write_model_directory(tmp_path, config={"vocab_size": 32000}, **{"model.safetensors.index": index})
    assert SUCCESS_SUMMARY not in get_summary(run_cli, tmp_path)


@pytest.mark.parametrize(
    ("config", "tensors"),
    [
        (
            {},
            {"thinker__lm_head": 32002, "token2wav__dit__proj_out": 80, "talker__model__embed_tokens": 8448},
        ),
        ({}, {"model__language_model__embed_tokens": 32002, "model__generation_head__proj_out": 2048}),
        ({"text_config": {"vocab_size": 32000}}, {"lm_head": 32000, "model__embed_tokens": 32008}),
        ({"vocab_size": 32001, "image_token_index": 32001}, {}),
        ({"vocab_size": 32064, "unpadded_vocab_size": 32002}, {"lm_head": 32064}),
        (
            {"vocab_size": 32064, "unpadded_vocab_size": 32002},
            {"lm_head": 32002, "model__embed_tokens": 32064},
        ),
    ],
    ids=["omni", "janus", "mllama", "placeholder", "cut logits", "unpadded head"],
)
def test_valid_layouts_have_no_size_findings(get_findings, tmp_path, config, tensors):
    write_weights(
        write_model_directory(tmp_path, config=config, added_tokens=ADDED_TOKENS) / "model.safetensors",
        **tensors,
    )
    assert get_findings(tmp_path).keys() == {"file_lacks_ids"}


@pytest.mark.skipif(real.V4, reason="version 4 uses the file as it is")
def test_a_class_that_misdecodes_a_correct_file_is_reported(get_findings, tmp_path):
    shutil.copy(hf_hub_download(real.GPT2, "tokenizer.json"), tmp_path)
    special_tokens = dict.fromkeys(("bos_token", "eos_token", "unk_token"), "<|endoftext|>")
    (tmp_path / "tokenizer_config.json").write_text(
        json.dumps({"tokenizer_class": "LlamaTokenizerFast", **special_tokens})
    )
    native = transformers.AutoTokenizer.from_pretrained(tmp_path)
    misdecodes = native.decode([15496, 995]) != "Hello world"
    assert get_findings(tmp_path, "--vocab-size", 50257) == ({"class_garbles_file": []} if misdecodes else {})


def test_added_tokens_that_the_native_decoder_misdecodes(get_findings, tmp_path):
    tokenizer = real.load_hub_tokenizer.__wrapped__(real.GPT2)
    tokenizer.add_tokens(["<tool>", "Müller"])
    tokenizer.backend_tokenizer.save(str(tmp_path / "tokenizer.json"))
    assert get_findings(tmp_path, "--vocab-size", 50259) == {"garbled_added_tokens": [[50258, 50258]]}


def test_an_adapter_is_checked_against_its_base_model(get_findings, tmp_path):
    base, adapter = tmp_path / "base", tmp_path / "adapter"
    for directory in (base, adapter):
        directory.mkdir()
    write_weights(
        write_model_directory(base, config={"vocab_size": 32001}) / "model.safetensors", lm_head=32001
    )
    (adapter / "adapter_config.json").write_text(json.dumps({"base_model_name_or_path": str(base)}))
    write_weights(adapter / "adapter_model.safetensors", base_model__model__lm_head__lora_A=8)
    assert get_findings(adapter) == {"undecodable_ids": [[32000, 32000]]}
    write_model_directory(adapter, added_tokens=ADDED_TOKENS)
    assert get_findings(adapter)["beyond_the_model"] == [[32001, 32001]]
    write_weights(adapter / "adapter_model.safetensors", base_model__model__lm_head=32002)
    assert get_findings(adapter).keys() == {"file_lacks_ids"}


@pytest.mark.quick
def test_a_fix_begins_with_a_command_that_stays_on_one_line(run_cli, tmp_path):
    write_model_directory(tmp_path, config={"vocab_size": 32032}, added_tokens={"<a>": 32001})
    output = run_cli("doctor", tmp_path)[1]
    commands = [line.split("`")[1] for line in output.splitlines() if line.startswith("   Fix:   `")]
    assert commands == ["safedecode run --mask-logits COMMAND"] * 2 + ["safedecode run COMMAND"]
    assert output.count("`safedecode enable --mask-logits`") == 2
    gguf_output = run_cli("doctor", real.write_mistral_gguf(), "--vocab-size", 32032)[1]
    assert "Fix:   `safedecode run COMMAND`" in gguf_output


def test_offline_a_partial_snapshot_and_its_cached_weights_are_used(tmp_path):
    cached_snapshot = Path(snapshot_download(real.GPT2, allow_patterns=["config.json", "tokenizer*.json"]))
    repository = tmp_path / cached_snapshot.parents[1].name
    shutil.copytree(cached_snapshot.parents[1], repository, ignore=shutil.ignore_patterns("blobs", "*.txt"))
    snapshot = repository / "snapshots" / cached_snapshot.name
    write_weights(snapshot / "model.safetensors", lm_head=50304)
    result = subprocess.run(
        [sys.executable, "-m", "safedecode", "doctor", real.GPT2, "--json"],
        capture_output=True,
        env=os.environ | {"HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "1"},
        cwd=real.ROOT,
    )
    assert result.returncode == 1, result.stderr
    output = json.loads(result.stdout)
    assert (output["weights_read"], output["output_width"]) == (True, 50304)
