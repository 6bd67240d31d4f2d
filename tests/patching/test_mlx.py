"""mlx-lm's own detokenizers and generation, on real tokenizers."""

import dataclasses
import importlib
import json

import pytest

import safedecode
from tests import real
from tests.patching.processes import get_messages

mlx_lm = pytest.importorskip("mlx_lm")
mlx_generation = importlib.import_module("mlx_lm.generate")
mlx = importlib.import_module("mlx.core")

WIDTH, PREFERRED_ID, BEST_VALID_ID = 50304, 50300, 995
PROMPT = [15496, 11]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "Hello world"),
        ({"on_invalid": "replace"}, "Hello⁇⁇ world"),
        ({"id_map": {60_000: "<tool>"}}, "Hello<tool> world"),
    ],
)
@pytest.mark.parametrize("class_prefix", ["BPE", "SPM", "Naive"])
def test_detokenizer_applies_the_policy(installation, class_prefix, options, expected):
    is_sentencepiece_name = class_prefix == "SPM"
    tokenizer = (
        real.load_mistral_transformers() if is_sentencepiece_name else real.load_hub_tokenizer(real.GPT2)
    )
    hello_id, world_id = tokenizer.encode("Hello world", add_special_tokens=False)
    safedecode.install(**options)
    detokenizer = getattr(mlx_lm.tokenizer_utils, f"{class_prefix}StreamingDetokenizer")(tokenizer)
    for token_id in (hello_id, 60_000, -1, world_id):
        detokenizer.add_token(token_id)
    detokenizer.finalize()
    assert (detokenizer.text, installation.report.counts) == (expected, {60_000: 1, -1: 1})


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    """A small model that prefers an id past its tokenizer."""
    phi = importlib.import_module("mlx_lm.models.phi")
    directory = tmp_path_factory.mktemp("model")
    real.load_hub_tokenizer(real.GPT2).save_pretrained(directory)
    sizes = {"hidden_size": 20, "intermediate_size": 16, "num_hidden_layers": 1}
    arguments = phi.ModelArgs(vocab_size=WIDTH, num_attention_heads=1, num_key_value_heads=1, **sizes)
    model = phi.Model(arguments)
    model.lm_head.bias[PREFERRED_ID], model.lm_head.bias[BEST_VALID_ID] = 100, 50
    model.save_weights(str(directory / "model.safetensors"))
    (directory / "config.json").write_text(json.dumps(dataclasses.asdict(arguments)))
    return str(directory)


def generate_ids(model, tokenizer, **options):
    responses = mlx_lm.stream_generate(model, tokenizer, PROMPT, max_tokens=2, **options)
    return [response.token for response in responses]


def generate_first_batch_id(model, **options):
    generator = mlx_generation.BatchGenerator(model, **options)
    generator.insert([PROMPT])
    try:
        return generator.next_generated()[0].token
    finally:
        generator.close()


def test_generation_samples_a_valid_id_and_reports_the_mask_once(model_directory, installation, capfd):
    model, tokenizer = mlx_lm.load(model_directory)
    assert generate_ids(model, tokenizer) == [PREFERRED_ID] * 2
    safedecode.install(mask_logits=True)
    assert generate_ids(model, tokenizer) == [BEST_VALID_ID] * 2
    assert generate_ids(model, tokenizer, draft_model=mlx_lm.load(model_directory)[0]) == [BEST_VALID_ID] * 2
    assert mlx_lm.batch_generate(model, tokenizer, [PROMPT], max_tokens=2).texts == [" world world"]
    (message,) = get_messages(capfd.readouterr().err)
    assert "masking 47 ids" in message


def test_end_ids_and_stop_tokens_are_not_masked(model_directory, installation):
    safedecode.install(mask_logits=True)
    model, tokenizer = mlx_lm.load(model_directory)
    assert generate_first_batch_id(model) == BEST_VALID_ID
    assert generate_first_batch_id(model, stop_tokens=[[PREFERRED_ID]]) == PREFERRED_ID
    tokenizer.add_eos_token(str(PREFERRED_ID))
    assert generate_ids(model, tokenizer) == [PREFERRED_ID]


def test_unpaired_model_is_reported(model_directory, installation, capfd):
    model, _ = mlx_lm.load(model_directory)
    safedecode.install(mask_logits=True)
    assert next(mlx_generation.generate_step(mlx.array(PROMPT), model))[0] == PREFERRED_ID
    (message,) = get_messages(capfd.readouterr().err)
    assert "no tokenizer could be paired" in message
