import pytest
from gguf import TokenType

from safedecode import SafeDecoder
from tests import real, tokenizer_cases

llama_cpp = pytest.importorskip("llama_cpp")


@pytest.fixture
def llama():
    return tokenizer_cases.get_case("mistral-llama-cpp").native


def test_invalid_id_does_not_abort_the_process(llama):
    decoder = SafeDecoder(llama)
    assert (
        decoder.detokenize([1, 22557, 32005, -1, 2**40, 243])
        == llama.detokenize([1, 22557, 243])
        == b"Hello\xf0"
    )
    assert decoder.detokenize([1526, 2], prev_tokens=[-1], special=True) == b" world</s>"
    assert callable(decoder)


def test_llama_tokenizer_is_guarded(llama):
    assert SafeDecoder(llama.tokenizer()).decode([1, 22557, 32005]) == "Hello"


def test_piece_longer_than_32_bytes_is_preserved():
    gpt2 = real.load_hub_tokenizer(real.GPT2)
    ids = gpt2.encode("-" * 64)
    assert tokenizer_cases.get_case("gpt2-llama-cpp").decoder.detokenize(ids) == b"-" * 64


def test_custom_tokenizer_of_a_model_is_used_for_decoding():
    from llama_cpp.llama_tokenizer import LlamaHFTokenizer

    llama_with_hf_tokenizer = real.load_llama_cpp(
        real.write_mistral_gguf(), tokenizer=LlamaHFTokenizer(real.load_mistral_transformers())
    )
    decoder = SafeDecoder(llama_with_hf_tokenizer)
    assert decoder.decode([22557, -1]) == "Hello"
    assert list(decoder.iter_text([1526, -1, *real.LLAMA_EMOJI_IDS], prompt=[22557])) == [" world", "🦙"]
    assert decoder.detokenize([1526, -1], [22557, -1]) == b" world"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """One layer of zeros on GPT-2's vocabulary, followed by a padding token."""
    tokens, merges = real.load_gpt2_tokens()
    types = [TokenType.NORMAL] * 50256 + [TokenType.CONTROL, TokenType.UNUSED]
    square_tensors = ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down")
    shapes = {f"blk.0.{name}": (32, 32) for name in square_tensors} | {"token_embd": (50258, 32)}
    shapes |= dict.fromkeys(("blk.0.attn_norm", "blk.0.ffn_norm", "output_norm"), 32)
    sizes = {"context_length": 512, "embedding_length": 32, "feed_forward_length": 32, "head_count": 1}
    path = tmp_path_factory.mktemp("llama") / "model.gguf"
    settings = {"block_count": 1, "layer_norm_rms_eps": 1e-5, "tokenizer_pre": "gpt-2", **sizes}
    real.write_gguf(path, "gpt2", [*tokens, "[PAD50257]"], types, merges=merges, shapes=shapes, **settings)
    return llama_cpp.Llama(str(path), verbose=False)


@pytest.mark.parametrize(
    "create_completion",
    [
        lambda llm, **options: llm("Hi", **options)["choices"][0]["text"],
        lambda llm, **options: "".join(
            chunk["choices"][0]["text"] for chunk in llm.create_completion("Hi", stream=True, **options)
        ),
        lambda llm, **options: llm.create_chat_completion([{"role": "user", "content": "Hi"}], **options)[
            "choices"
        ][0]["message"]["content"],
    ],
    ids=["call", "streamed", "chat"],
)
def test_completion_preserves_a_long_token_and_reports_an_invalid_id(model, create_completion):
    decoder, (dashes_id,) = SafeDecoder(model), real.load_hub_tokenizer(real.GPT2).encode("-" * 64)
    assert create_completion(decoder, max_tokens=2, logit_bias={dashes_id: 100}) == "-" * 128
    assert create_completion(decoder, max_tokens=2, logit_bias={50257: 100}) == ""
    assert list(decoder.report.counts) == [50257]
