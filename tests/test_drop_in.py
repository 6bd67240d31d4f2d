"""The wrapper as a replacement for the tokenizer in transformers, datasets and multiprocessing."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest
import transformers

from safedecode import SafeDecoder
from tests import real

torch = pytest.importorskip("torch")


@pytest.fixture(scope="module")
def model():
    return real.create_random_model(50257)


@pytest.fixture
def original_and_wrapper():
    original = real.load_hub_tokenizer.__wrapped__(real.GPT2, pad_token="<|endoftext|>")
    return original, SafeDecoder(original)


def test_pipeline_gives_the_native_result(model, original_and_wrapper):
    native_result, wrapped_result = (
        transformers.pipeline("text-generation", model, tokenizer=tokenizer)(
            "Hi", max_new_tokens=8, do_sample=False
        )
        for tokenizer in original_and_wrapper
    )
    assert wrapped_result == native_result


def test_generate_accepts_the_wrapper_for_stop_strings_and_the_native_streamer(model, original_and_wrapper):
    original, decoder = original_and_wrapper
    inputs = decoder("Hi", return_tensors="pt")
    unstopped_ids = model.generate(**inputs, max_new_tokens=8, do_sample=False)[0]
    streamer = transformers.TextIteratorStreamer(decoder)
    stop = original.decode(unstopped_ids[1])
    stopped_ids = model.generate(
        **inputs, max_new_tokens=8, stop_strings=stop, tokenizer=decoder, streamer=streamer
    )
    assert "".join(streamer) == original.decode(stopped_ids[0]) == original.decode(unstopped_ids[:2])


def test_processor_decodes_and_saves_the_wrapper(tmp_path):
    extractor = transformers.WhisperFeatureExtractor()
    processor = transformers.WhisperProcessor(extractor, SafeDecoder(real.load_hub_tokenizer(real.WHISPER)))
    ids = processor(text="Hello there")["input_ids"]
    assert processor.batch_decode([[*ids, -100]], skip_special_tokens=True) == ["Hello there"]
    processor.save_pretrained(tmp_path)
    assert transformers.WhisperProcessor.from_pretrained(tmp_path).decode(ids) == processor.decode(ids)


def test_trainer_metrics_decode_padded_labels(model, original_and_wrapper, tmp_path):
    decoder, texts = original_and_wrapper[1], ["Hello", "Hello there, world"]

    def compute_metrics(evaluation):
        return {"exact": float(decoder.batch_decode(evaluation.label_ids) == texts)}

    trainer = transformers.Trainer(
        model,
        transformers.TrainingArguments(tmp_path, report_to=[], use_cpu=True),
        data_collator=transformers.DataCollatorForLanguageModeling(decoder, mlm=False),
        processing_class=decoder,
        compute_metrics=compute_metrics,
    )
    assert trainer.evaluate([decoder(text) for text in texts])["eval_exact"] == 1
    assert decoder.report.counts == {-100: 3}


def test_apply_chat_template_gives_the_native_result():
    original, messages = real.load_hub_tokenizer(real.SMOLLM), [{"role": "user", "content": "Hi"}]
    assert SafeDecoder(original).apply_chat_template(messages) == original.apply_chat_template(messages)


def test_save_pretrained_writes_the_same_files(original_and_wrapper, tmp_path):
    saved_files = []
    for index, tokenizer in enumerate(original_and_wrapper):
        tokenizer.save_pretrained(tmp_path / str(index))
        saved_files.append({path.name: path.read_bytes() for path in (tmp_path / str(index)).iterdir()})
    assert saved_files[0] == saved_files[1]


def test_decode_runs_in_a_spawned_process_pool(mistral):
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        assert list(pool.map(mistral.decode, [[22557, -100], [32005, 1526]])) == ["Hello", "world"]


def test_datasets_map_runs_in_two_processes_with_a_stable_fingerprint(original_and_wrapper):
    import datasets

    decoder = original_and_wrapper[1]
    dataset = datasets.Dataset.from_dict({"ids": [[15496, -100], [995, 50300]] * 2})

    def decode_dataset():
        return dataset.map(lambda row: {"text": decoder.decode(row["ids"])}, num_proc=2)

    first_result = decode_dataset()
    assert list(first_result["text"]) == ["Hello", " world"] * 2
    decoder.decode([-1])
    decoder.stream().feed([15496, -1])
    assert decode_dataset()._fingerprint == first_result._fingerprint
