import asyncio
import itertools
import re
import subprocess
import sys
from concurrent.futures import CancelledError
from functools import partial

import numpy as np
import pytest
import transformers

from safedecode import SafeDecoder, hf
from safedecode.cli.demo import train_demo_model
from tests import custom, real

HELLO, WORLD, BANG, EOS = 22557, 1526, 28808, 2


def run_streamer(streamer, *put_arguments):
    for ids in put_arguments:
        streamer.put(np.array(ids))
    streamer.end()
    return streamer


def join_text_by_row(pieces):
    texts = {}
    for piece in pieces:
        texts[piece.row] = texts.get(piece.row, "") + piece.text
    return [texts[row] for row in sorted(texts)]


@pytest.fixture
def tokenizer():
    return real.load_mistral_transformers()


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(scope="module")
def random_setup(torch):
    """A decoder with 512 ids, of which 256 are bytes; a random model with 576 ids; and a prompt."""
    return SafeDecoder(train_demo_model()), real.create_random_model(576), torch.tensor([[1, 300]])


@pytest.mark.filterwarnings("ignore:a streamer has no option")
def test_streamers_subclass_those_of_transformers(tokenizer):
    streamer = hf.TextIteratorStreamer(tokenizer, True, 5.0, skip_special_tokens=True, unknown_to_decode=1)
    assert isinstance(streamer, transformers.TextIteratorStreamer)
    assert (streamer.tokenizer, streamer.skip_prompt, streamer.timeout) == (tokenizer, True, 5.0)


def test_a_character_is_emitted_as_soon_as_it_is_complete(tokenizer):
    streamer = run_streamer(
        hf.TextIteratorStreamer(tokenizer, skip_prompt=True), [[1, HELLO, 243]], [162], [169], [156], [WORLD]
    )
    assert list(streamer) == ["🦙", " world"]


def test_put_accepts_several_ids_and_a_streamer_is_reusable(tokenizer, capsys):
    streamer = hf.TextStreamer(tokenizer, skip_special_tokens=True)
    run_streamer(streamer, [[1, HELLO]], [[WORLD, -1, BANG]], [WORLD, 243])
    assert str(streamer.report) == "1 invalid id: -1 (negative); 1 broken character"
    run_streamer(streamer, [HELLO])
    assert capsys.readouterr().out == "Hello world! world\ufffd\nHello\n"


def test_an_emitted_prompt_does_not_trigger_a_stop(tokenizer):
    streamer = run_streamer(
        hf.TextIteratorStreamer(tokenizer, stop="!"), [[HELLO, BANG, 243]], [[162, 169, 156, BANG, WORLD]]
    )
    assert "".join(streamer) == "Hello!🦙"


def test_a_subclass_receives_the_text_and_stream_end(tokenizer):
    class CollectingStreamer(hf.TextStreamer):
        calls = ()

        def on_finalized_text(self, text, stream_end=False):
            self.calls += ((text, stream_end),)

    assert run_streamer(CollectingStreamer(tokenizer, True), [[HELLO]], [WORLD]).calls == (
        (" world", False),
        ("", True),
    )


def test_each_row_of_a_batch_ends_at_its_eos_or_stop(tokenizer, capsys):
    put_arguments = [[1, HELLO]] * 3, [WORLD, EOS, BANG], [WORLD, HELLO, HELLO], [243, HELLO, HELLO]
    pieces = list(
        run_streamer(hf.TextIteratorStreamer(tokenizer, True, stop="!", eos_token_id=EOS), *put_arguments)
    )
    assert join_text_by_row(pieces) == [" world world\ufffd", "</s>", ""]
    assert [piece.row for piece in pieces if piece.done] == [1, 2, 0]
    run_streamer(hf.TextStreamer(tokenizer, True, eos_token_id=[WORLD, EOS, BANG]), *put_arguments)
    assert capsys.readouterr().out == "[0]  world\n[1] </s>\n[2] !\n\n"


def test_a_custom_class_needs_only_the_changed_import():
    streamer = hf.TextIteratorStreamer(custom.LikeBaichuan(), skip_prompt=True)
    assert list(run_streamer(streamer, [[1, HELLO]], *([token_id] for token_id in real.LLAMA_EMOJI_IDS))) == [
        "🦙"
    ]


def test_thousands_of_tokens_from_a_wide_model_equal_decode(random_setup):
    decoder, model, prompt = random_setup
    for _ in range(2):
        streamer = hf.TextIteratorStreamer(decoder, timeout=60)
        future = streamer.start(model.generate, prompt, max_new_tokens=1500, do_sample=True, top_k=0)
        text = "".join(streamer)
        ids = future.result()[0].tolist()
        assert text == decoder.decode(ids)
        assert streamer.report == decoder.decode_with_report(ids[2:]).report
        assert (
            [entry.id for entry in streamer.report.invalid]
            == [token_id for token_id in ids if token_id >= 512]
            != []
        )


def test_sampled_rows_end_at_the_models_eos(random_setup):
    decoder, model, prompt = random_setup
    streamer, eos = hf.TextIteratorStreamer(decoder, timeout=60), list(range(400, 430))
    options = {
        "num_return_sequences": 3,
        "eos_token_id": eos,
        "pad_token_id": 301,
        "do_sample": True,
        "top_k": 0,
    }
    future = streamer.start(model.generate, prompt, max_new_tokens=500, **options)
    texts, rows = join_text_by_row(streamer), future.result().tolist()
    end_indices = [next(index for index, token_id in enumerate(row) if token_id in eos) for row in rows]
    assert texts == [
        decoder.decode(row[: end_index + 1]) for row, end_index in zip(rows, end_indices, strict=True)
    ]


@pytest.mark.parametrize("assisted", [False, True])
def test_the_criteria_end_generation_at_the_stop(torch, assisted):
    decoder = SafeDecoder(real.load_hub_tokenizer(real.SMOLLM))
    model = transformers.AutoModelForCausalLM.from_pretrained(real.SMOLLM, dtype=torch.float32)
    prompt = decoder("a, b, c, d, e, f, g. Again: a, b,", return_tensors="pt")
    streamer = hf.TextIteratorStreamer(decoder, skip_prompt=True, stop="e,")
    options = {"prompt_lookup_num_tokens": 3} if assisted else {}
    ids = model.generate(
        **prompt,
        max_new_tokens=30,
        streamer=streamer,
        stopping_criteria=streamer.stopping_criteria,
        **options,
    )[0, prompt.input_ids.shape[1] :]
    assert "".join(streamer) == " c, d, "
    assert len(ids) == 6 or (assisted and len(ids) < 10)


def test_generation_ends_when_the_with_block_exits(random_setup):
    decoder, model, prompt = random_setup
    with hf.TextIteratorStreamer(decoder, timeout=60) as streamer:
        future = streamer.start(model.generate, prompt, max_new_tokens=2000, do_sample=True)
        assert len(list(itertools.islice(streamer, 3))) == 3
    assert future.result(60).shape[1] < 2000


@pytest.mark.parametrize(
    "options", [{"max_new_tokens": 3000, "do_sample": True}, {"no_such_option": 1}], ids=str
)
def test_an_error_in_generate_reaches_the_consumer(random_setup, options):
    decoder, model, prompt = random_setup
    prompt = prompt.repeat(1, 1020)  # generation then soon exceeds the model's 2,048 positions

    async def consume_streamer():
        streamer = hf.AsyncTextIteratorStreamer(decoder, timeout=60)
        streamer.start(model.generate, prompt, **options)
        return [text async for text in streamer]

    with pytest.raises((IndexError, ValueError)):
        asyncio.run(consume_streamer())
    streamer = hf.TextIteratorStreamer(decoder, timeout=60)
    future = streamer.start(model.generate, prompt, **options)
    with pytest.raises((IndexError, ValueError)) as raised:
        list(streamer)
    assert future.exception() is raised.value


def test_the_async_streamer_gives_the_same_pieces(tokenizer):
    async def consume_streamer():
        streamer = hf.AsyncTextIteratorStreamer(tokenizer, skip_prompt=True)
        await asyncio.to_thread(run_streamer, streamer, [[HELLO]], [WORLD], [-1], [BANG])
        return [text async for text in streamer]

    assert asyncio.run(consume_streamer()) == [" world", "!"]


def test_a_processor_is_accepted_in_place_of_its_tokenizer(torch):
    processor = transformers.WhisperProcessor(
        transformers.WhisperFeatureExtractor(), real.load_hub_tokenizer(real.WHISPER)
    )
    assert list(run_streamer(hf.TextIteratorStreamer(processor, True), [[50258]], [2425], [-1])) == [" Hello"]


@pytest.mark.filterwarnings("ignore:a streamer has no option")
def test_an_option_that_a_slow_tokenizer_ignores_is_ignored():
    streamer = hf.TextIteratorStreamer(transformers.ByT5Tokenizer(), unknown_to_decode=1)
    assert list(run_streamer(streamer, [[100]], [101])) == ["a", "b"]


def test_a_restarted_streamer_discards_the_unread_output(random_setup):
    decoder, model, prompt = random_setup
    streamer = hf.TextIteratorStreamer(decoder, timeout=60)
    streamer.start(model.generate, prompt, max_new_tokens=2000, do_sample=True)
    with streamer:
        next(streamer)
        with pytest.raises(RuntimeError, match="still generating"):
            streamer.start(model.generate, prompt)
    future = streamer.start(model.generate, prompt, max_new_tokens=3, do_sample=True)
    assert "".join(streamer) == decoder.decode(future.result()[0])


def test_an_error_in_the_final_flush_reaches_the_consumer(torch):
    streamer = hf.TextIteratorStreamer(real.load_llama3(), timeout=60, errors="strict")
    streamer.start(lambda streamer, **options: run_streamer(streamer, [[64]], [172]))
    with pytest.raises(UnicodeDecodeError):
        list(streamer)


def test_without_start_a_row_that_continues_after_the_eos_loses_no_text(tokenizer):
    put_arguments = [[1]] * 3, [HELLO] * 3, [EOS] * 3, [EOS, EOS, WORLD], [EOS, WORLD, WORLD]
    pieces = run_streamer(hf.TextIteratorStreamer(tokenizer, True), *put_arguments)
    assert [text.strip() for text in join_text_by_row(pieces)] == [
        "Hello</s>",
        "Hello</s></s> world",
        "Hello</s> world world",
    ]


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"stop_ids": [0, EOS]}, " world! world"),
        ({"stop": "!", "include_stop": True}, " world!"),
        ({"stop": re.compile("w.r"), "min_tokens": 1}, " world! "),
        ({"stop": " ", "stop_after": "!"}, " world!"),
        ({"healed": " wor", "stop": "!"}, "ld"),
        (
            {"skip_special_tokens": True, "keep_special_tokens": [EOS], "drop_unfinished": True},
            " world! world</s>",
        ),
    ],
    ids=str,
)
def test_every_stream_option_works(tokenizer, options, text):
    streamer = hf.TextIteratorStreamer(tokenizer, True, **options)
    assert "".join(run_streamer(streamer, [[HELLO]], [WORLD], [BANG], [WORLD], [EOS], [243])) == text


@pytest.mark.parametrize("name", ["on_invalid", "replacement", "id_map", "prompt"])
def test_an_unsupported_option_raises_type_error(tokenizer, name):
    with pytest.raises(TypeError, match=f"does not take {name}"):
        hf.TextIteratorStreamer(tokenizer, **{name: "raise"})


def test_clearing_next_tokens_are_prompt_starts_without_a_prompt(tokenizer):
    streamer = hf.TextIteratorStreamer(tokenizer, skip_prompt=True)
    for _ in range(2):
        streamer.next_tokens_are_prompt = False
        assert "".join(run_streamer(streamer, [HELLO, WORLD], [BANG])) == "Hello world!"


@pytest.fixture(scope="module")
def pipeline(torch):
    return transformers.pipeline(
        "text-generation", real.create_random_model(50257), tokenizer=real.load_hub_tokenizer(real.GPT2)
    )


def test_iteration_ends_when_the_call_returns(pipeline):
    streamer, prompts = hf.TextIteratorStreamer(pipeline.tokenizer, timeout=60), ["One", "Two", "Three"]
    future = streamer.start(pipeline, prompts, max_new_tokens=4, do_sample=False)
    assert "".join(streamer) == "".join(result[0]["generated_text"] for result in future.result())


@pytest.mark.parametrize("prompt_count", [3, 4])
def test_pipeline_rows_are_numbered_across_batches_and_have_no_padding(pipeline, prompt_count):
    tokenizer = transformers.AutoTokenizer.from_pretrained(
        real.GPT2, pad_token="<|endoftext|>", padding_side="left"
    )
    batched = transformers.pipeline("text-generation", pipeline.model, tokenizer=tokenizer, batch_size=2)
    streamer, prompts = (
        hf.TextIteratorStreamer(tokenizer, timeout=60),
        ["A b c", "D", "E", "F g h i"][:prompt_count],
    )
    for _ in range(2):
        future = streamer.start(batched, prompts, max_new_tokens=4, do_sample=False)
        assert join_text_by_row(streamer) == [result[0]["generated_text"] for result in future.result()]
        assert [stream.consumed for stream in streamer.streams] == [4] * prompt_count


def test_a_pad_token_that_begins_every_prompt_is_emitted(t5):
    streamer = hf.TextIteratorStreamer(t5)
    for ids in ([[0], [0]], [8774, 8774]):
        streamer.put(np.array(ids))
    streamer.end()
    assert join_text_by_row(streamer) == [t5.decode([0, 8774])] * 2


def test_an_option_that_is_ignored_gets_a_warning(gpt2):
    with pytest.warns(UserWarning, match="no option 'stop_strings'") as raised:
        hf.TextIteratorStreamer(gpt2, timeout=1, stop_strings=["."], skip_special_tokens=True)
    assert len(raised) == 1


def test_exiting_an_async_with_block_ends_the_generation(random_setup):
    decoder, model, prompt = random_setup

    async def read_one_piece():
        async with hf.AsyncTextIteratorStreamer(decoder, timeout=60) as streamer:
            future = streamer.start(model.generate, prompt, max_new_tokens=2000)
            await anext(streamer)
        return await asyncio.wrap_future(future)

    assert asyncio.run(read_one_piece()).shape[1] < 2000


def test_start_resets_the_state_after_a_generation_that_never_ended(pipeline):
    streamer = hf.TextIteratorStreamer(pipeline.tokenizer, skip_prompt=True, timeout=60)
    streamer.put(np.array([[15496]]))
    future = streamer.start(pipeline, "One", max_new_tokens=4, do_sample=False, return_full_text=False)
    assert "".join(streamer) == future.result()[0]["generated_text"]


def test_after_cancel_a_pipeline_skips_the_remaining_prompts(pipeline):
    with hf.TextIteratorStreamer(pipeline.tokenizer, timeout=60) as streamer:
        future = streamer.start(pipeline, ["One", "Two", "Three"], max_new_tokens=2000)
        next(streamer)
    assert isinstance(future.exception(60), CancelledError)
    assert (len(streamer.streams), "Two" in "".join(streamer)) == (1, False)


def test_a_pipeline_may_be_given_a_generator(pipeline):
    streamer = hf.TextIteratorStreamer(pipeline.tokenizer, timeout=60)
    future = streamer.start(pipeline, (word for word in ("One", "Two")), max_new_tokens=4)
    assert "".join(streamer) == "".join(result[0]["generated_text"] for result in future.result()) != ""


def test_an_image_pipeline_passes_the_streamer_to_generate(torch):
    tokenizer = real.load_hub_tokenizer.__wrapped__(real.GPT2)
    tokenizer.add_tokens(["<image>"], special_tokens=True)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "num_attention_heads": 1}
    config = transformers.LlavaConfig(
        vision_config=transformers.CLIPVisionConfig(**sizes, image_size=224, patch_size=112),
        text_config=transformers.LlamaConfig(**sizes, vocab_size=50258),
        image_token_index=50257,
    )
    processor = transformers.LlavaProcessor(transformers.CLIPImageProcessor(), tokenizer, 112)
    model = transformers.LlavaForConditionalGeneration(config)
    task_pipeline = transformers.pipeline("image-text-to-text", model, processor=processor)
    streamer = hf.TextIteratorStreamer(processor, skip_prompt=True, timeout=60)
    image = pytest.importorskip("PIL.Image").new("RGB", (224, 224))
    future = streamer.start(task_pipeline, image, text="<image>A", max_new_tokens=4, return_full_text=False)
    assert "".join(streamer).strip() == future.result()[0]["generated_text"].strip() != ""


def test_with_stops_on_invalid_is_called_once_for_each_invalid_id(random_setup):
    decoder, model, prompt = random_setup
    callback_ids = []
    streamer = hf.TextIteratorStreamer(
        SafeDecoder(decoder, on_invalid=callback_ids.append), stop="never", timeout=60
    )
    future = streamer.start(model.generate, prompt, max_new_tokens=100, do_sample=True, top_k=0)
    ids = future.result(60)[0].tolist()
    assert callback_ids == [token_id for token_id in ids if token_id >= 512] != []


def test_stops_that_are_set_later_end_the_generation(pipeline):
    class LateStopStreamer(hf.TextStreamer):
        def on_finalized_text(self, text, stream_end=False):
            self.streams[0].set_stops("b")

    streamer, logits_processor = (
        LateStopStreamer(pipeline.tokenizer, skip_prompt=True),
        ScriptedLogitsProcessor([[64, 64, 65, 64, 64]]),
    )
    prompt = pipeline.tokenizer("a", return_tensors="pt").input_ids
    future = streamer.start(
        pipeline.model.generate, prompt, max_new_tokens=5, logits_processor=[logits_processor]
    )
    assert future.result(60).tolist() == [[64, 64, 64, 65]]


@pytest.mark.parametrize(("threshold", "rejected_count"), [(-100.0, 0), (0.0, 2)])
def test_whispers_rejected_attempts_count_as_rewrites(torch, threshold, rejected_count):
    processor = transformers.WhisperProcessor.from_pretrained(real.WHISPER)
    model = transformers.WhisperForConditionalGeneration.from_pretrained(real.WHISPER)
    audio = processor(np.sin(np.arange(16_000) / 9), sampling_rate=16_000, return_tensors="pt")
    streamer, segments = hf.TextIteratorStreamer(processor, timeout=60), []
    options = {
        "temperature": (0.0, 0.2, 0.4),
        "logprob_threshold": threshold,
        "monitor_progress": segments.append,
    }
    streamer.start(model.generate, **audio, language="en", max_new_tokens=4, **options)
    assert "".join(streamer).count("<|startoftranscript|>") == len(segments) * (1 + rejected_count)
    assert streamer.report.rewrites == streamer.decoder.report.rewrites == len(segments) * rejected_count


def test_whisper_streams_every_segment_of_long_audio(torch):
    processor = transformers.WhisperProcessor.from_pretrained(real.WHISPER)
    model = transformers.WhisperForConditionalGeneration.from_pretrained(real.WHISPER)
    tone = np.sin(np.arange(16_000 * 40) / 9)
    audio = processor(tone, sampling_rate=16_000, truncation=False, padding="longest", return_tensors="pt")
    streamer = hf.TextIteratorStreamer(processor, timeout=60)
    streamer.start(model.generate, **audio, return_timestamps=True, language="en", max_new_tokens=8)
    assert "".join(streamer).count("<|startoftranscript|>") >= 2
    assert not streamer.report.rewrites


class ScriptedLogitsProcessor:
    """A logits processor that forces each row to generate the given ids."""

    def __init__(self, rows):
        self.columns = zip(*rows, strict=True)

    def __call__(self, input_ids, scores):
        return scores.scatter(1, input_ids.new_tensor(next(self.columns))[:, None], 1e9)


def is_last_id_period(input_ids, scores, **options):
    return input_ids[:, -1] == 13


@pytest.mark.parametrize(
    ("options", "expected_first_row"),
    [
        ({"eos_token_id": None}, "a<|endoftext|> name. b!"),
        ({"eos_token_id": 1438}, "a<|endoftext|> name"),
        ({"eos_token_id": 50256}, "a<|endoftext|>"),
        ({"eos_token_id": 9, "stop_strings": ["."]}, "a<|endoftext|> name."),
        ({"eos_token_id": 9, "stopping_criteria": [is_last_id_period]}, "a<|endoftext|> name."),
        (
            {"stopping_criteria": [is_last_id_period]},
            "a<|endoftext|> name. b!",
        ),  # with no EOS, nothing is padded
    ],
)
@pytest.mark.parametrize("pad", [0, 50256])
def test_each_row_is_what_generate_returns_without_padding(torch, pipeline, options, expected_first_row, pad):
    tokenizer, rows = pipeline.tokenizer, [[64, 50256, 1438, 13, 275, 0], [64, 0, 0, 275, 0, 0]]
    streamer = hf.TextIteratorStreamer(tokenizer, skip_prompt=True, timeout=60)
    settings = {
        "logits_processor": [ScriptedLogitsProcessor(rows)],
        "pad_token_id": pad,
        "tokenizer": tokenizer,
        **options,
    }
    model, prompts = real.create_random_model(50257), torch.tensor([[65], [65]])
    future = streamer.start(lambda **kwargs: model.generate(prompts, max_new_tokens=6, **kwargs), **settings)
    assert join_text_by_row(streamer) == [expected_first_row, "a!! b!!"]
    returned = tokenizer.decode(future.result()[0, 1:])
    assert returned.startswith(expected_first_row)
    assert not returned.removeprefix(expected_first_row).replace(tokenizer.decode(pad), "")


@pytest.mark.parametrize(
    ("call_style", "pad"),
    [*itertools.product(["generate", "partial", "pipeline"], [0, 50256]), ("lambda", 50256)],
)
def test_rows_end_at_an_eos_that_only_the_generation_config_has(torch, call_style, pad):
    tokenizer, model = real.load_hub_tokenizer.__wrapped__(real.GPT2), real.create_random_model(50258)
    tokenizer.add_tokens(["<|end|>"], special_tokens=True)
    tokenizer.pad_token = tokenizer.eos_token
    model.generation_config.update(eos_token_id=[50257], pad_token_id=pad)
    calls = {
        "generate": (model.generate, torch.tensor([[65], [65]])),
        "partial": (partial(model.generate, torch.tensor([[65], [65]])),),
        "pipeline": (
            transformers.pipeline("text-generation", model, tokenizer=tokenizer, batch_size=2),
            ["b", "b"],
        ),
        "lambda": (lambda **kwargs: model.generate(torch.tensor([[65], [65]]), **kwargs),),
    }
    streamer = hf.TextIteratorStreamer(tokenizer, skip_prompt=True, timeout=60)
    logits_processor = ScriptedLogitsProcessor([[64, 50257, 64, 64, 64], [64, 64, 64, 0, 0]])
    streamer.start(*calls[call_style], max_new_tokens=5, logits_processor=[logits_processor])
    pieces = list(streamer)
    assert join_text_by_row(pieces) == ["a<|end|>", "aaa!!"]
    assert call_style == "lambda" or pieces.index(next(piece for piece in pieces if piece.done)) < 5


def test_a_callers_criterion_is_called_once_a_step(torch, pipeline):
    lengths, streamer = [], hf.TextIteratorStreamer(pipeline.tokenizer, timeout=60)
    options = {
        "max_new_tokens": 3,
        "stopping_criteria": [lambda ids, scores: bool(lengths.append(ids.shape[1]))],
    }
    streamer.start(pipeline.model.generate, torch.tensor([[65], [65]]), **options).result(60)
    assert lengths == [2, 3, 4]


@pytest.mark.parametrize("rows", [1, 2])
def test_a_model_with_a_custom_generation_loop_leaks_no_padding(torch, rows):
    """DiffusionGemma sends a block of ids at a time, and pads each row after its EOS."""
    model, tokenizer = create_diffusion_model(), real.load_mistral_transformers()
    eos = list(range(300, 330))
    model.generation_config.update(eos_token_id=eos, pad_token_id=499)
    streamer = hf.TextIteratorStreamer(tokenizer, skip_prompt=True, timeout=60)
    future = streamer.start(model.generate, input_ids=torch.tensor([[1, 400]] * rows), max_new_tokens=64)
    texts, result = ["".join(streamer)] if rows == 1 else join_text_by_row(streamer), future.result()
    replies = getattr(result, "sequences", result)[:, 2:].tolist()
    end_indices = [
        next(index for index, token_id in enumerate(reply) if token_id in eos) for reply in replies
    ]
    assert all(reply[-1] == 499 for reply in replies)
    expected = (
        "".join(streamer.decoder.iter_text(reply[: end_index + 1], prompt=[400]))
        for reply, end_index in zip(replies, end_indices, strict=True)
    )
    assert texts == list(expected)


def create_diffusion_model():
    transformers.set_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2, "num_key_value_heads": 1}
    experts = {"num_experts": 2, "top_k_experts": 1, "moe_intermediate_size": 8}
    text = {**sizes, **experts, "vocab_size": 512, "num_hidden_layers": 2, "head_dim": 8}
    vision = {**sizes, "model_type": "gemma4_vision", "num_hidden_layers": 1, "head_dim": 8}
    config = transformers.DiffusionGemmaConfig(text_config=text, vision_config=vision, canvas_length=32)
    return transformers.DiffusionGemmaForBlockDiffusion(config).eval()


def test_rows_end_at_pipeline_settings_and_at_a_positional_generation_config(torch, pipeline):
    rows, tokenizer = (
        [[64, 50256, 13, 64, 64], [64, 65, 64, 64, 64], [64] * 5],
        real.load_hub_tokenizer.__wrapped__(real.GPT2),
    )
    model, tokenizer.pad_token = real.create_random_model(50257), tokenizer.eos_token
    model.generation_config.eos_token_id = 50256
    settings = {"eos_token_id": 13, "pad_token_id": 0, "max_new_tokens": 5}
    criteria = transformers.StoppingCriteriaList([lambda ids, scores, **_: ids[:, -1] == 65])
    task_pipeline = transformers.pipeline(
        "text-generation", model, tokenizer=tokenizer, stopping_criteria=criteria, **settings
    )
    streamer = hf.TextIteratorStreamer(tokenizer, skip_prompt=True, timeout=60)
    streamer.start(task_pipeline, ["c"] * 3, batch_size=3, logits_processor=[ScriptedLogitsProcessor(rows)])
    assert join_text_by_row(streamer) == ["a<|endoftext|>.", "ab", "aaaaa"]
    config = transformers.GenerationConfig(**settings)
    streamer.start(
        model.generate, torch.tensor([[66]] * 3), config, logits_processor=[ScriptedLogitsProcessor(rows)]
    )
    assert join_text_by_row(streamer) == ["a<|endoftext|>.", "abaaa", "aaaaa"]


def test_a_callers_stop_string_criteria_replaces_stop_strings_as_in_generate(torch, pipeline):
    tokenizer, rows = pipeline.tokenizer, [[64, 13, 275, 0, 64], [64, 13, 64, 64, 64]]
    prompts = torch.tensor([[65], [65]])
    settings = {
        "max_new_tokens": 5,
        "eos_token_id": 9,
        "pad_token_id": 50256,
        "tokenizer": tokenizer,
        "stop_strings": ["."],
        "stopping_criteria": [transformers.StopStringCriteria(tokenizer, ["!"])],
    }
    generate = partial(pipeline.model.generate, prompts, **settings)
    expected_ids = generate(logits_processor=[ScriptedLogitsProcessor(rows)])
    streamer = hf.TextIteratorStreamer(tokenizer, skip_prompt=True, timeout=60)
    future = streamer.start(generate, logits_processor=[ScriptedLogitsProcessor(rows)])
    assert join_text_by_row(streamer) == ["a. b!", "a.aaa"]
    assert future.result().tolist() == expected_ids.tolist()


TYPED_PROGRAM = """
from typing import assert_type

from safedecode.hf import AsyncTextIteratorStreamer, RowText, TextIteratorStreamer


async def read_streamers(tokenizer: object) -> None:
    with TextIteratorStreamer(tokenizer) as streamer:
        assert_type(next(streamer), str)
        print("".join(streamer))
    for piece in TextIteratorStreamer[RowText](tokenizer):
        assert_type(piece, RowText)
    async for text in AsyncTextIteratorStreamer(tokenizer):
        assert_type(text, str)
    async for row_text in AsyncTextIteratorStreamer[RowText](tokenizer):
        assert_type(row_text, RowText)
"""


def test_pieces_have_the_type_str_unless_declared_as_row_text(tmp_path):
    pytest.importorskip("mypy")
    program_path = tmp_path / "program.py"
    program_path.write_text(TYPED_PROGRAM)
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", program_path]
    result = subprocess.run(command, cwd=real.ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
