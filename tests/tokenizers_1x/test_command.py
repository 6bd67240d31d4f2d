"""`decode` and `doctor` on a tokenizer.json that tokenizers 1.x loads."""

import json
import shutil
import subprocess
import sys

import pytest
from huggingface_hub import hf_hub_download


@pytest.fixture(params=["", "tokenizer.json"], ids=["directory", "file"])
def model_path(request, tmp_path):
    shutil.copy(hf_hub_download("openai-community/gpt2", "tokenizer.json"), tmp_path)
    (tmp_path / "config.json").write_text(json.dumps({"vocab_size": 50304}))
    return tmp_path / request.param


def run_with_json_output(*arguments):
    command = [sys.executable, "-P", "-m", "safedecode", *arguments, "--json"]
    result = subprocess.run(command, capture_output=True, encoding="utf-8")
    assert not result.stderr
    return json.loads(result.stdout)


def test_decode_explains_each_id(model_path):
    output = run_with_json_output("decode", model_path, "15496 -100 995", "--explain")
    assert output["text"] == "Hello world"
    assert [token["piece"] for token in output["tokens"]] == ["Hello", None, "Ġworld"]


def test_doctor_finds_only_the_padding(model_path):
    findings = run_with_json_output("doctor", model_path)["findings"]
    assert {finding["kind"]: finding["ranges"] for finding in findings} == {
        "undecodable_ids": [[50257, 50303]]
    }
