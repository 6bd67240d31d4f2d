"""`mask_logits` in transformers, with a small model that prefers the ids past its tokenizer."""

import copy

import pytest
import transformers

import safedecode
from tests import real
from tests.patching.processes import get_messages

torch = pytest.importorskip("torch")

TOKENIZER_SIZE, WIDTH = 50257, 50304
PREFERRED_ID, BEST_VALID_ID = 50300, 995
PROMPT = [15496]


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("model")
    real.load_hub_tokenizer(real.GPT2).save_pretrained(directory)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.PhiConfig(vocab_size=WIDTH, eos_token_id=50256, **sizes)
    model = transformers.PhiForCausalLM(config)
    with torch.no_grad():
        model.lm_head.bias[[PREFERRED_ID, BEST_VALID_ID]] = torch.tensor([100.0, 50.0])
    model.save_pretrained(directory)
    return directory


@pytest.fixture
def model(model_directory):
    return transformers.AutoModelForCausalLM.from_pretrained(model_directory)


@pytest.fixture
def tokenizer(model_directory):
    return transformers.AutoTokenizer.from_pretrained(f"{model_directory}/.")


def generate_ids(model, **options):
    return model.generate(torch.tensor([PROMPT]), max_new_tokens=3, **options)[0, len(PROMPT) :].tolist()


@pytest.mark.parametrize("options", [{}, {"do_sample": True, "top_k": 1}, {"num_beams": 2}])
def test_generate_samples_a_valid_id_and_reports_the_mask_once(
    tokenizer, model, installation, capfd, options
):
    assert generate_ids(model, **options) == [PREFERRED_ID] * 3
    safedecode.install(mask_logits=True)
    safedecode.install(on_invalid="replace")
    assert generate_ids(model, **options) == generate_ids(model, **options) == [BEST_VALID_ID] * 3
    (message,) = get_messages(capfd.readouterr().err)
    assert message.endswith(f"masking 47 ids that its tokenizer lacks, from {TOKENIZER_SIZE} to {WIDTH - 1}")
    safedecode.install(mask_logits=False)
    assert generate_ids(model, **options) == [PREFERRED_ID] * 3


@pytest.mark.parametrize("source", ["call", "generation_config", "config", "id_map"])
def test_end_ids_and_mapped_ids_are_not_masked(tokenizer, model, installation, source):
    safedecode.install(
        mask_logits=True, id_map={PREFERRED_ID: None, -100: None} if source == "id_map" else {}
    )
    if source.endswith("config"):
        getattr(model, source).eos_token_id = [50256, PREFERRED_ID]
    options = {"eos_token_id": PREFERRED_ID if source == "call" else 0}
    assert generate_ids(model, **options)[0] == PREFERRED_ID


def test_added_tokens_of_any_paired_tokenizer_are_not_masked(tokenizer, model, installation):
    safedecode.install(mask_logits=True)
    extended_tokenizer = copy.deepcopy(tokenizer)
    assert generate_ids(model)[0] == BEST_VALID_ID
    extended_tokenizer.add_tokens([f"<{token_id}>" for token_id in range(TOKENIZER_SIZE, PREFERRED_ID + 1)])
    assert generate_ids(model)[0] == PREFERRED_ID


def test_unpaired_model_is_reported_and_paired_later(model, installation, capfd):
    safedecode.install(mask_logits=True)
    model.name_or_path = "other\nname"
    assert generate_ids(model) == generate_ids(model) == [PREFERRED_ID] * 3
    (message,) = get_messages(capfd.readouterr().err)
    assert "other\\nname: no ids are masked, since no tokenizer could be paired" in message
    tokenizer = transformers.AutoTokenizer.from_pretrained(real.GPT2)
    tokenizer.name_or_path = model.name_or_path
    assert generate_ids(model) == [BEST_VALID_ID] * 3
    assert "masking 47 ids" in capfd.readouterr().err


def test_continuous_batching_masks_all_but_the_end_ids_of_a_request(tokenizer, model, installation):
    safedecode.install(mask_logits=True)
    batching_config = transformers.ContinuousBatchingConfig(num_blocks=8, max_batch_tokens=32)
    with model.continuous_batching_context_manager(continuous_batching_config=batching_config) as manager:
        manager.add_request(PROMPT, max_new_tokens=3)
        assert manager.get_result(timeout=60).generated_tokens == [BEST_VALID_ID] * 3
        manager.add_request(PROMPT, max_new_tokens=3, eos_token_id=PREFERRED_ID)
        assert manager.get_result(timeout=60).generated_tokens == [PREFERRED_ID]
