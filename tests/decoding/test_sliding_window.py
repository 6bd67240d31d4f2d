"""Streams on a native decoder, for tokenizers that have no byte table."""

import json

import pytest
import transformers
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Regex, Tokenizer, decoders, models

from safedecode import SafeDecoder
from safedecode.backends import registry
from safedecode.backends.base import Backend
from safedecode.vocabulary import Vocabulary
from tests import real, tokenizer_cases
from tests.decoding.recording import record_decoded_lengths


def test_the_last_word_is_buffered_for_a_decoder_that_rewrites_words():
    class WordReplacingTokenizer(type(real.load_hub_tokenizer(real.GPT2))):
        def _decode(self, *args, **kwargs):
            return super()._decode(*args, **kwargs).replace("unaffordable", "dear")

    decoder = SafeDecoder(WordReplacingTokenizer.from_pretrained(real.GPT2))
    stream = decoder.stream()
    pieces = [*map(stream.step, decoder.encode("It is unaffordable now")), stream.flush()]
    assert ([piece for piece in pieces if piece], bool(stream.report)) == (
        ["It", " is", " dear", " now"],
        False,
    )


def test_a_rewrite_of_emitted_text_is_counted_and_the_stream_continues():
    tokenizer = Tokenizer(models.WordLevel({" one": 0, " two": 1, " three": 2}, " one"))
    tokenizer.decoder = decoders.Sequence(
        [decoders.Fuse(), decoders.Replace(Regex("one(?= two three)"), "1")]
    )
    decoder = SafeDecoder(tokenizer)
    stream = decoder.stream()
    assert stream.feed([0, 1, 2, 1, 1]) + stream.flush() == " one two three two two"
    assert (stream.report.rewrites, str(decoder.report)) == (1, "1 rewrite of emitted text")
    assert decoder.stream([0, 1]).feed([2, 1, 1]) == " three two"
    assert decoder.report.rewrites == 1  # the prompt was never emitted


def test_moses_pairs_quotation_marks_across_truncations(tmp_path):
    words = ['"', ".", ",", "(", ")", "'s", "@-@", "he", "said", "well", "known"]
    tokens = ["<s>", "<pad>", "</s>", "<unk>", *(f"{word}</w>" for word in words)]
    (tmp_path / "vocab.json").write_text(json.dumps({token: index for index, token in enumerate(tokens)}))
    (tmp_path / "merges.txt").write_text("")
    native = transformers.BioGptTokenizer(str(tmp_path / "vocab.json"), str(tmp_path / "merges.txt"))
    text = "he said , \" he 's well @-@ known ( he said ) " + "well known " * 40 + '. " he said " well " .'
    ids = [tokens.index(f"{word}</w>") for word in text.split()]
    stream = SafeDecoder(native).stream()
    assert ("".join(map(stream.step, ids)) + stream.flush(), bool(stream.report)) == (
        native.decode(ids),
        False,
    )


@pytest.mark.parametrize("options", [{}, {"skip_special_tokens": True}])
def test_vits_stream_equals_native_decode(tmp_path, options):
    (tmp_path / "vocab.json").write_text('{"_": 0, "a": 1, "b": 2, " ": 3}')
    native = transformers.VitsTokenizer(str(tmp_path / "vocab.json"), phonemize=False)
    ids = native.encode("ab ba a " * 12 + "b")
    assert "".join(SafeDecoder(native).iter_text(ids, **options)) == native.decode(ids, **options)


@pytest.mark.parametrize("skip", [True, False])
@pytest.mark.parametrize("silence", ["_", "|_", "|", "_|___", "_" * 300 + "|"], ids=lambda text: text[-5:])
@pytest.mark.parametrize("speech", ["", "HEL_LO", "HEL_LO|"])
def test_ctc_silence_takes_constant_time_and_delays_no_text(monkeypatch, speech, silence, skip):
    native = real.load_hub_tokenizer(real.WAV2VEC2)
    frames = speech + (silence * 600)[:600] + "O_ON"
    ids = native.convert_tokens_to_ids([native.pad_token if frame == "_" else frame for frame in frames])
    expected = native.decode(ids, skip_special_tokens=skip)
    stream = SafeDecoder(native).stream(skip_special_tokens=skip)
    decoded_lengths = record_decoded_lengths(monkeypatch, native)
    assert "".join(map(stream.step, ids)) == expected
    assert (stream.flush(), stream.report.rewrites) == ("", 0)
    assert max(decoded_lengths) < 50
    assert len(decoded_lengths) < 3 * len(ids)


@pytest.mark.parametrize("skip", [True, False])
@given(
    runs=st.lists(st.tuples(st.sampled_from([0, 0, 4, 4, 1, 3, 5, 6, 27]), st.integers(1, 30)), max_size=20)
)
def test_ctc_stream_equals_native_decode_on_long_runs(runs, skip):
    """Id 0 is the blank, 4 the word delimiter and 27 the apostrophe."""
    tokenizer_case = tokenizer_cases.get_case("wav2vec2")
    ids = [token_id for token_id, count in runs for _ in range(count)]
    text = "".join(tokenizer_case.decoder.iter_text(ids, skip_special_tokens=skip))
    assert text == tokenizer_case.native.decode(ids, skip_special_tokens=skip)


@pytest.mark.parametrize("skip", [True, False])
def test_whisper_window_length_is_bounded(monkeypatch, skip):
    native = real.load_hub_tokenizer(real.WHISPER)
    ids = native.encode(
        "<|startofprev|> hint<|startoftranscript|>" + " Some more words." * 500, add_special_tokens=False
    )
    stream = SafeDecoder(native).stream(skip_special_tokens=skip)
    expected = native.decode(ids, skip_special_tokens=skip)
    decoded_lengths = record_decoded_lengths(monkeypatch, native)
    assert stream.feed(ids) + stream.flush() == expected
    assert max(decoded_lengths) < 50
    assert len(decoded_lengths) < 1.3 * len(ids)


@pytest.mark.parametrize("name", ["like-baichuan", *["slow-llama-legacy", "slow-t5-small"] * real.V4])
def test_a_reply_is_not_buffered_for_the_space_that_a_later_special_inserts(name):
    tokenizer_case = tokenizer_cases.get_case(name)
    eos_id = tokenizer_case.native.eos_token_id
    prompt, ids = [*tokenizer_case.encode("hi"), eos_id], tokenizer_case.encode("One two. Three")
    stream = tokenizer_case.decoder.stream(prompt, stop=".", clean_up_tokenization_spaces=False)
    assert [stream.step(token_id).strip() for token_id in ids[:3]] == ["One", "two", ""]
    assert stream.stop_reason == "."
    stream = tokenizer_case.decoder.stream(prompt)
    assert ((stream.feed([*ids, eos_id]) + stream.flush()).strip(), bool(stream.report)) == (
        "One two. Three</s>",
        False,
    )


class WordTokenizer:
    """A separate tokenizer library, whose pieces are unrelated to their text."""

    words = ("", "one", "two", "three")

    def decode(self, ids):
        return " ".join(self.words[token_id] for token_id in ids if token_id)


class WordBackend(Backend):
    """The example backend of docs/architecture.md."""

    wrapped_classes = (f"{__name__}.WordTokenizer",)

    def read_vocabulary(self):
        return Vocabulary(pieces=[f"#{token_id}" for token_id in range(4)], specials={0: "<end>"})

    def create_pipeline(self, options):
        return self.create_native_pipeline(self.tokenizer.decode, skip_special=True)

    def encode(self, text):
        return [self.tokenizer.words.index(word) for word in text.split()]


def test_a_new_backend_without_a_table_preserves_spaces(monkeypatch):
    monkeypatch.setattr(registry, "BACKENDS", (*registry.BACKENDS, WordBackend))
    native, ids = WordTokenizer(), [1, *[0] * 60, 2, 3] * 5
    decoder = SafeDecoder(native, id_map={9: "!"})
    assert "".join(decoder.iter_text(ids)) == decoder.decode(ids) == native.decode(ids)
    assert decoder.decode([1, 9, 2]) == "".join(decoder.iter_text([1, 9, 2])) == "one! two"
    assert decoder.stream([1]).step(2) == " two"
