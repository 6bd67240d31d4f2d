"""Tests that need a CUDA device. They need no network and no fixture from `conftest.py`."""

import numpy as np
import pytest
import transformers

from safedecode import SafeDecoder, hf
from safedecode.cli.demo import train_demo_model

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")

WIDTH = 576  # the decoder has 512 ids, of which 256 are bytes


@pytest.fixture(scope="module")
def decoder():
    return SafeDecoder(train_demo_model())


@pytest.fixture(scope="module")
def model():
    transformers.set_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=WIDTH, eos_token_id=None, **sizes)
    return transformers.LlamaForCausalLM(config).eval().cuda()


def test_a_cuda_graph_of_the_processor_masks_new_inputs_as_the_cpu_does(decoder):
    torch.manual_seed(0)
    processor = hf.SafeLogitsProcessor(decoder)
    input_ids = torch.zeros(64, 8, dtype=torch.long, device="cuda")
    scores = torch.zeros(64, WIDTH, device="cuda")
    processor(input_ids, scores)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):  # raises if the processor synchronizes with the host
        masked = processor(input_ids, scores)
    for _ in range(5):
        input_ids.random_(-10, WIDTH + 10)
        scores.normal_()
        graph.replay()
        assert torch.equal(masked.cpu(), hf.SafeLogitsProcessor(decoder)(input_ids.cpu(), scores.cpu()))


def test_the_processor_compiles_from_its_first_call(decoder):
    compiled = torch.compile(hf.SafeLogitsProcessor(decoder), fullgraph=True)
    for _ in range(3):
        input_ids, scores = torch.randint(WIDTH, (64, 8)), torch.randn(64, WIDTH)
        expected = hf.SafeLogitsProcessor(decoder)(input_ids, scores)
        assert torch.equal(compiled(input_ids.cuda(), scores.cuda()).cpu(), expected)


def test_decode_and_streams_accept_cuda_tensors(decoder):
    ids = [*decoder.encode("Hello 🦙 world"), -100, 550]
    expected = decoder.decode(ids)
    tensor = torch.tensor(ids, device="cuda")
    assert decoder.decode(tensor) == decoder.decode(list(tensor)) == expected == "Hello 🦙 world"
    assert decoder.batch_decode(tensor.repeat(2, 1)) == [expected] * 2
    assert decoder.token_spans(tensor) == decoder.token_spans(ids)
    assert "".join(map(decoder.stream().step, tensor)) == expected
    assert "".join(decoder.iter_text(tensor)) == expected
    assert decoder.stream(tensor[:2]).feed(tensor[2:]) == decoder.stream(ids[:2]).feed(ids[2:])
    assert decoder.stream(stop="world").would_stop(tensor)


def test_a_streamer_accepts_cuda_tensors(decoder):
    ids = torch.tensor(decoder.encode("Hello 🦙 world"), device="cuda")
    streamer = hf.TextIteratorStreamer(decoder)
    for value in (ids[None, :2], *ids[2:, None]):
        streamer.put(value)
    streamer.end()
    assert "".join(streamer) == "Hello 🦙 world"


def test_generate_streams_a_masked_batch(decoder, model):
    streamer = hf.TextIteratorStreamer(decoder, timeout=60, stop="an absent stop", drop_unfinished=True)
    prompts = torch.tensor([[1, 300]] * 4, device="cuda")
    options = {"do_sample": True, "top_k": 0, "logits_processor": [hf.SafeLogitsProcessor(decoder)]}
    future = streamer.start(model.generate, prompts, max_new_tokens=200, **options)
    texts = [""] * 4
    for piece in streamer:
        texts[piece.row] += piece.text
    assert texts == [decoder.stream().feed(row) for row in future.result()]
    assert not streamer.report.invalid


def test_suppress_tokens_masks_invalid_ids_in_continuous_batching(decoder, model):
    invalid_ids = np.flatnonzero(~decoder.valid_mask(WIDTH)).tolist()
    config = transformers.GenerationConfig(
        max_new_tokens=100, do_sample=True, eos_token_id=-1, suppress_tokens=invalid_ids
    )
    batching_config = transformers.ContinuousBatchingConfig(
        num_blocks=16, max_batch_tokens=64, use_cuda_graph=False
    )
    results = model.generate_batch([[1, 300], [1, 301, 302]], config, batching_config)
    ids = [token_id for result in results.values() for token_id in result.generated_tokens]
    assert (len(ids), decoder.sanitize(ids)) == (200, ids)
