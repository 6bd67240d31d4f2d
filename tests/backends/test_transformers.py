import copy
import json
import shutil

import numpy as np
import pytest
import transformers

from safedecode import SafeDecoder
from safedecode.cli.demo import train_demo_model
from tests import real, tokenizer_cases

SLOW_CASE_NAME = "slow-llama" if real.V4 else "slow-sentencepiece"


@pytest.mark.parametrize(
    "name", ["gpt2", "whisper", "wav2vec2", "marian", "tekken-transformers", SLOW_CASE_NAME]
)
@pytest.mark.parametrize("batch", [[], [[]], [5, 6], [[5, 6], [7]], np.array([[5, 6]])], ids=str)
def test_batch_decode_accepts_the_input_forms_of_the_installed_version(name, batch):
    case = tokenizer_cases.get_case(name)
    try:
        native = case.native.batch_decode(batch)
    except TypeError:
        pytest.skip("the class does not take this form")
    assert case.decoder.batch_decode(batch) == native


@pytest.mark.parametrize("name", ["gpt2", "wav2vec2", "tekken-transformers", SLOW_CASE_NAME])
def test_convert_ids_to_tokens_returns_one_result_per_id(name):
    case = tokenizer_cases.get_case(name)
    convert_ids, native = case.decoder.convert_ids_to_tokens, case.native.convert_ids_to_tokens
    eos_id = case.native.eos_token_id
    assert convert_ids([9, -100, 10**6, eos_id]) == [native(9), "", "", native(eos_id)]
    assert (convert_ids(np.int64(9)), convert_ids(-100)) == (native(9), "")
    assert convert_ids([9, -100, eos_id], skip_special_tokens=True) == [*native([9], True), ""]


def test_only_classes_that_do_more_than_join_their_tokens_lack_a_table():
    names = ("gpt2", "t5", "bert", "tekken-transformers", "codegen", "whisper", "wav2vec2", "marian")
    assert [tokenizer_cases.get_case(name).decoder.has_table for name in names] == [True] * 5 + [False] * 3


def test_ctc_keeps_a_double_letter_across_a_skipped_id_and_gives_its_offsets():
    native = real.load_hub_tokenizer(real.WAV2VEC2)
    decoder, letter_id = SafeDecoder(native), native.convert_tokens_to_ids("L")
    assert decoder.decode([letter_id, letter_id, -100, letter_id]) == "LL"
    offsets = decoder.batch_decode([[letter_id, -100, letter_id]], output_char_offsets=True)
    assert offsets == native.batch_decode(
        [[letter_id, native.pad_token_id, letter_id]], output_char_offsets=True
    )
    assert SafeDecoder(native, on_invalid="replace").batch_decode([[letter_id, -100, letter_id]]) == [
        "L\ufffdL"
    ]


def test_whisper_keeps_its_prompt_and_timestamp_rules():
    native = real.load_hub_tokenizer(real.WHISPER)
    decoder = SafeDecoder(native)
    ids = native.encode(
        "<|startofprev|> hint<|startoftranscript|><|0.00|> Hi<|1.00|>", add_special_tokens=False
    )
    for options in (
        {"decode_with_timestamps": True},
        {"output_offsets": True},
        {"skip_special_tokens": True},
    ):
        assert decoder.decode([*ids, -100], **options) == native.decode(ids, **options)
    assert list(decoder.iter_text(ids, skip_special_tokens=True)) == [" Hi"]
    for skip in (True, False):
        assert decoder.batch_decode([[*ids, -100]], skip) == native.batch_decode([ids], skip)
    with pytest.raises(ValueError, match="returns dict; a stream needs str"):
        decoder.stream(output_offsets=True)


@pytest.mark.parametrize("timestamps", [False, True, "word"])
def test_speech_pipeline_decoder_is_guarded(timestamps):
    native = real.load_hub_tokenizer(real.WHISPER)
    options = {"return_timestamps": timestamps, "return_language": False, "time_precision": 0.02}

    def create_model_outputs(ids, times):
        return [{"tokens": np.array([ids]), "token_timestamps": np.array([times])}]

    valid_outputs = create_model_outputs([50258, 50364, 2425, 1002, 50414], [0, 0, 0.1, 0.5, 1, 1])
    outputs_with_invalid_id = create_model_outputs(
        [50258, 50364, 2425, 60000, 1002, 50414], [0, 0, 0.1, 0.3, 0.5, 1, 1]
    )
    assert SafeDecoder(native)._decode_asr(outputs_with_invalid_id, **options) == native._decode_asr(
        valid_outputs, **options
    )


def test_gpt_sw3_decode_fast_is_guarded():
    native = transformers.GPTSw3Tokenizer(str(real.MISTRAL_FILE), name_or_path="test")
    native.add_tokens(["<tool>"])
    ids = [22557, -100, 1526, native.convert_tokens_to_ids("<tool>")]
    assert SafeDecoder(native).decode_fast(ids) == "Hello world<tool>"


def test_parakeet_blank_is_detected():
    tokenizer_class = getattr(transformers, "ParakeetTokenizer", None) or getattr(
        transformers, "ParakeetTokenizerFast", None
    )
    if tokenizer_class is None:
        pytest.skip("this version has no Parakeet")
    native = tokenizer_class(
        tokenizer_object=copy.deepcopy(real.load_hub_tokenizer(real.T5).backend_tokenizer), pad_token="<pad>"
    )
    assert (
        SafeDecoder(native).decode([8774, 8774, -100, 8774])
        == native.decode([8774, 0, 8774])
        == "Hello Hello"
    )


def test_mistral_common_subclass_keeps_its_decode_override():
    class UppercaseTokenizer(type(real.load_mistral_common_transformers(real.TEKKEN_FILE))):
        def decode(self, token_ids, **options):
            return super().decode(token_ids, **options).upper()

    decoder = SafeDecoder(UppercaseTokenizer(real.TEKKEN_FILE))
    assert decoder.decode([22177, -100]) == "".join(decoder.iter_text([22177, -100])) == "HELLO"


def test_codegen_keeps_its_truncation():
    decoder = SafeDecoder(real.load_codegen())
    assert decoder.decode([*decoder.encode("x = 1\n# note"), -1], truncate_before_pattern=["^#"]) == "x = 1\n"


def test_user_decode_override_is_used():
    class ReplacingTokenizer(type(real.load_hub_tokenizer(real.GPT2))):
        def _decode(self, *args, **kwargs):
            return super()._decode(*args, **kwargs).replace("Hello world", "Hi")

    decoder = SafeDecoder(ReplacingTokenizer.from_pretrained(real.GPT2))
    assert decoder.decode([15496, -100, 995]) == "Hi"
    assert list(decoder.iter_text([15496, -100, 995])) == ["Hi"]


@pytest.mark.parametrize("name", ["codegen", "whisper", SLOW_CASE_NAME])
def test_native_stream_emits_complete_characters_immediately_and_no_prompt(name):
    case = tokenizer_cases.get_case(name)
    if name == "slow-sentencepiece":
        pytest.skip("this class does not join byte tokens")
    ids = case.encode("Hello 🦙\ufffd world")
    for cut_length in range(1, len(ids)):
        stream = case.decoder.stream(ids[:cut_length], clean_up_tokenization_spaces=False)
        prompt_text = case.decoder.stream(clean_up_tokenization_spaces=False).feed(ids[:cut_length])
        assert prompt_text + "".join(map(stream.step, ids[cut_length:])) == "Hello 🦙\ufffd world"


def test_token_added_to_a_slow_tokenizer_is_detected():
    original = real.load_hub_tokenizer.__wrapped__(real.WAV2VEC2)
    decoder = SafeDecoder(original)
    original.add_tokens(["Ä"])
    assert decoder.decode([32]) == original.decode([32]) == "Ä"


def test_text_substitute_preserves_whole_text_options_and_whisper_prompt_removal():
    native = real.load_hub_tokenizer(real.WHISPER)
    decoder = SafeDecoder(native, on_invalid="replace")
    offsets = decoder.decode([50364, 2425, -100, 1002, 50414], output_offsets=True)
    assert offsets == native.decode([50364, 2425, 1002, 50414], output_offsets=True)
    ids = [50361, 2425, -100, 1002, 50258, 50363, 1911]
    assert decoder.decode(ids, skip_special_tokens=True) == "\ufffd Hey"
    assert "".join(decoder.iter_text(ids, skip_special_tokens=True)) == "\ufffd Hey"


def test_unlisted_whisper_timestamps_are_valid(tmp_path):
    for name in ("vocab.json", "merges.txt"):
        shutil.copy(real.hf_hub_download(real.WHISPER, name), tmp_path)
    native = transformers.WhisperTokenizer.from_pretrained(tmp_path)
    first_timestamp_id = native.all_special_ids[-1] + 1
    ids = [first_timestamp_id, 2425, first_timestamp_id + 1500]
    text, report = SafeDecoder(native).decode_with_report(
        [*ids, first_timestamp_id + 1501], decode_with_timestamps=True
    )
    assert (text, report.invalid_count) == ("<|0.00|> Hello<|30.00|>", 1)


def test_class_that_fails_on_empty_input_does_not_raise(tmp_path):
    (tmp_path / "vocab.json").write_text('{"<pad>": 0, "<s>": 1, "</s>": 2, "<unk>": 3, "a": 4, "b": 5}')
    decoder = SafeDecoder(
        transformers.Wav2Vec2PhonemeCTCTokenizer(tmp_path / "vocab.json", do_phonemize=False)
    )
    assert (decoder.decode([4, 5]), decoder.decode([99], skip_special_tokens=True)) == ("a b", "")
    assert "".join(decoder.iter_text([4, 99, 4])) == "a a"


def test_lead_byte_is_buffered_across_skipped_specials():
    decoder = tokenizer_cases.get_case("byt5").decoder
    ids = [235, 173, 161, 235, 173, 161, 35, 198, *[0] * 30, 172]
    assert "".join(decoder.iter_text(ids, skip_special_tokens=True)) == "語語 é"


def test_column_of_ids_and_mixed_batch_are_accepted(gpt2):
    assert gpt2.convert_ids_to_tokens(np.array([[15496], [-1]])) == ["Hello", ""]
    assert SafeDecoder(real.load_mistral_processor()).batch_decode([22557, [22557, 1526]]) == [
        "Hello",
        "Hello world",
    ]


def test_space_before_an_added_token_is_preserved_after_empty_tokens():
    decoder = tokenizer_cases.get_case("byt5").decoder
    ids = [260, 100, *[0x80 + 3] * 30, 260]
    assert "".join(decoder.iter_text(ids)) == decoder.decode(ids)


def test_unlisted_m2m100_language_ids_are_valid(tmp_path):
    processor = train_demo_model(byte_fallback=False, vocab_size=200)
    (tmp_path / "spm.model").write_bytes(processor.serialized_model_proto())
    pieces = [*map(processor.id_to_piece, range(len(processor))), "<pad>"]
    (tmp_path / "vocab.json").write_text(
        json.dumps({piece: token_id for token_id, piece in enumerate(pieces)})
    )
    native = transformers.M2M100Tokenizer(str(tmp_path / "vocab.json"), str(tmp_path / "spm.model"))
    decoder, last_language_id = SafeDecoder(native), max(native.id_to_lang_token)
    for skip in (True, False):
        ids = [native.get_lang_id("fr"), *native.encode("the world"), last_language_id]
        assert decoder.decode(ids, skip) == native.decode(ids, skip)
        assert "".join(decoder.iter_text(ids, skip_special_tokens=skip)) == native.decode(ids, skip)
    assert (bool(decoder.report), decoder.is_valid(last_language_id + 500)) == (False, False)


def test_canine_stream_preserves_a_surrogate():
    native, ids = transformers.CanineTokenizer(), [97, 0xD800, 98]
    assert "".join(SafeDecoder(native).iter_text(ids)) == native.decode(ids)


def test_remedy_in_the_whisper_token_spans_error_works():
    native, ids = real.load_hub_tokenizer(real.WHISPER), [465, 690, 99, 82, 330]
    with pytest.raises(ValueError, match=r"use SafeDecoder\(tokenizer.backend_tokenizer\)"):
        SafeDecoder(native).token_spans(ids)
    assert SafeDecoder(native.backend_tokenizer).token_spans(ids)[-1].end == len(native.decode(ids))


@pytest.mark.parametrize("cut_length", [1, 2])
@pytest.mark.parametrize("text", [" Hello 🦙", " Hi 龘", "🦙"])
def test_whisper_word_timestamps_accept_an_incomplete_last_character(text, cut_length):
    native = real.load_hub_tokenizer(real.WHISPER)
    ids = [50258, 50266, 50364, *native.encode(text, add_special_tokens=False)[:-cut_length]]
    model_outputs = [{"tokens": np.array([ids]), "token_timestamps": np.arange(len(ids) + 1)[None] / 10}]
    options = {"return_timestamps": "word", "return_language": False, "time_precision": 0.02}
    assert (
        SafeDecoder(native)._decode_asr(model_outputs, **options)[0].rstrip("\ufffd ") == text[:-1].rstrip()
    )
