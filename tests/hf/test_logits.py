import numpy as np
import pytest
import transformers

from safedecode import SafeDecoder
from safedecode.cli.demo import train_demo_model
from safedecode.decoding.utf8 import decode_incremental
from safedecode.hf import SafeLogitsProcessor
from tests import real, tokenizer_cases

torch = pytest.importorskip("torch")


def get_allowed_flags(processor, ids, width):
    return processor(torch.tensor([ids], dtype=torch.long), torch.zeros(1, width))[0].isfinite().tolist()


@pytest.mark.parametrize(
    "options",
    [
        {"do_sample": True, "top_k": 0, "num_return_sequences": 4},
        {"num_beams": 4, "num_return_sequences": 4, "do_sample": True},
    ],
    ids=["batch", "beams"],
)
def test_a_wide_random_model_gives_no_invalid_id_and_no_broken_character(options):
    decoder = SafeDecoder(train_demo_model())
    rows = real.create_random_model(576).generate(
        torch.tensor([[1]]), max_new_tokens=1000, logits_processor=[SafeLogitsProcessor(decoder)], **options
    )
    for row in rows:
        stream = decoder.stream()
        assert not stream.feed(row).isascii()
        assert not stream.report  # before `flush`, which counts a character that max_new_tokens truncates


@pytest.mark.parametrize(
    "incomplete_bytes",
    [b"", b"\xc3", b"\xe0", b"\xed", b"\xe6\x97", b"\xf0", b"\xf4", b"\xf1", b"\xf0\x9f\xa6"],
)
def test_exactly_the_tokens_that_keep_the_text_valid_are_allowed(gpt2, incomplete_bytes):
    pieces = list(map(gpt2.token_bytes, range(50257)))
    ids = [15496, *(pieces.index(bytes([byte])) for byte in incomplete_bytes)]
    expected = [not decode_incremental(incomplete_bytes + piece)[1] for piece in pieces]
    assert get_allowed_flags(SafeLogitsProcessor(gpt2), ids, 50304) == expected + [False] * 47


def test_each_row_has_its_own_mask_and_the_scores_are_not_changed(mistral):
    scores = torch.zeros(2, 32032, dtype=torch.bfloat16)
    masked = SafeLogitsProcessor(mistral)(torch.tensor([[1, 22557], [1, 243]]), scores)
    assert (masked[:, 2].isfinite().tolist(), masked.dtype, scores.any()) == (
        [True, False],
        torch.bfloat16,
        False,
    )


def test_a_row_is_never_masked_entirely(mistral):
    scores = torch.full((2, 32032), -torch.inf)
    scores[0, [2, 32005]] = scores[1, 32005] = 0
    masked = SafeLogitsProcessor(mistral)(torch.tensor([[243], [243]]), scores)
    assert masked.isfinite().nonzero().tolist() == [[0, 2], [1, 32005]]


def test_any_width_and_an_empty_prompt(mistral):
    processor = SafeLogitsProcessor(mistral.__wrapped__)
    assert (
        sum(get_allowed_flags(processor, [], 100)),
        sum(get_allowed_flags(processor, [-1, 40_000], 131)),
    ) == (100, 131)


def test_without_a_table_only_invalid_ids_are_masked():
    assert (
        get_allowed_flags(SafeLogitsProcessor(tokenizer_cases.get_case("wav2vec2").decoder), [5], 34)
        == [True] * 32 + [False] * 2
    )


def test_a_token_added_later_is_allowed():
    decoder = SafeDecoder(real.load_hub_tokenizer.__wrapped__(real.GPT2))
    processor = SafeLogitsProcessor(decoder)
    assert not get_allowed_flags(processor, [1], 50258)[-1]
    decoder.add_tokens(["<tool>"])
    assert get_allowed_flags(processor, [1], 50258)[-1]


def test_an_added_token_that_the_native_decoder_misdecodes_is_allowed():
    decoder = SafeDecoder(real.load_hub_tokenizer.__wrapped__(real.GPT2))
    decoder.add_tokens(["Müller"])
    assert get_allowed_flags(SafeLogitsProcessor(decoder), [1], 50258)[-1]


def test_an_inferred_table_masks_tokens_that_break_a_character():
    processor = SafeLogitsProcessor(tokenizer_cases.get_case("like-baichuan").decoder)
    assert sum(get_allowed_flags(processor, [243, 162, 169], 32032)) == 64


def test_an_id_map_key_is_allowed_wherever_its_substitute_is():
    id_map = {32000: "<|im_end|>", 32001: 2, 32002: None, 32003: 243, 32004: 156, -100: "x"}
    processor = SafeLogitsProcessor(SafeDecoder(real.load_mistral_processor(), id_map=id_map))
    assert get_allowed_flags(processor, [1], 32006)[32000:] == [True, True, False, True, False, False]
    assert get_allowed_flags(processor, [32003], 32006)[32000:] == [False, False, False, False, True, False]


def test_a_forced_eos_survives_remove_invalid_values():
    decoder, prompt = SafeDecoder(train_demo_model()), torch.tensor([[1, 243]])
    options = {"forced_eos_token_id": 2, "remove_invalid_values": True, "max_new_tokens": 1}
    generated = real.create_random_model(576).generate(
        prompt, logits_processor=[SafeLogitsProcessor(decoder)], **options
    )
    assert generated[0, -1] == 2


def test_one_sequence_without_a_batch(mistral):
    assert (
        SafeLogitsProcessor(mistral)(torch.tensor([243, 162, 169]), torch.zeros(32032)).isfinite().sum() == 64
    )


def test_one_id_per_row_without_a_length_axis_raises_value_error(mistral):
    with pytest.raises(ValueError, match=r"for 3 rows of scores, got \(3,\)"):
        SafeLogitsProcessor(mistral)(torch.tensor([22557, 243, 162]), torch.zeros(3, 32032))


@pytest.mark.parametrize("invalid_id", [-100, -1, 32000, 32005, 2**40])
@pytest.mark.parametrize("position", [1, 2, 3])
def test_the_lookback_spans_three_incomplete_bytes_and_an_invalid_id(mistral, position, invalid_id):
    ids = real.LLAMA_EMOJI_IDS[:3]
    ids.insert(position, invalid_id)
    assert sum(get_allowed_flags(SafeLogitsProcessor(mistral), [1, *ids], 32032)) == 64


def test_a_call_copies_nothing_to_the_host(mistral):
    """A meta tensor has no data, so reading one of its values raises."""
    input_ids = torch.zeros(3, 9, dtype=torch.long, device="meta")
    masked = SafeLogitsProcessor(mistral)(input_ids, torch.zeros(3, 32032, device="meta"))
    assert (masked.device.type, masked.shape) == ("meta", (3, 32032))


def test_the_processor_compiles_to_one_graph_from_its_first_call(mistral, gpt2):
    for decoder, width in ((mistral, 32032), (gpt2, 32032), (gpt2, 50304)):
        compiled = torch.compile(SafeLogitsProcessor(decoder), fullgraph=True, backend="aot_eager")
        for input_ids in ([[1, 22557], [1, 243]], [[-100, 172], [243, 162]]):
            arguments = torch.tensor(input_ids), torch.ones(2, width)
            assert torch.equal(compiled(*arguments), SafeLogitsProcessor(decoder)(*arguments))


def test_suppress_tokens_masks_invalid_ids_in_continuous_batching():
    decoder = SafeDecoder(train_demo_model())
    transformers.set_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=1024, **sizes)).eval()
    cache_config = transformers.ContinuousBatchingConfig(num_blocks=8, max_batch_tokens=32)

    def generate_ids(**settings):
        config = transformers.GenerationConfig(max_new_tokens=20, do_sample=True, eos_token_id=-1, **settings)
        results = model.generate_batch([[1, 300], [1, 301, 302]], config, cache_config, progress_bar=False)
        return [token_id for result in results.values() for token_id in result.generated_tokens]

    assert decoder.decode_with_report(generate_ids()).report.invalid
    invalid_ids = np.flatnonzero(~decoder.valid_mask(model.config.vocab_size)).tolist()
    ids = generate_ids(suppress_tokens=invalid_ids)
    assert (len(ids), decoder.sanitize(ids)) == (40, ids)
