"""Whisper with `decode_with_timestamps`."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from safedecode import SafeDecoder
from tests import real
from tests.decoding.recording import record_decoded_lengths

TIMESTAMPS = {"decode_with_timestamps": True}
FIRST_TIMESTAMP_ID = 50364
PROMPT_ID, TRANSCRIPT_ID, EOS_ID = 50361, 50258, 50257
HELLO_ID, WORLD_ID, SPACED_PERIOD_ID = 2425, 1002, 2411

id_sequences = st.lists(
    st.sampled_from([FIRST_TIMESTAMP_ID + step for step in (0, 1, 450, 1400, 1500)])
    | st.sampled_from([HELLO_ID, WORLD_ID, SPACED_PERIOD_ID, PROMPT_ID, TRANSCRIPT_ID, EOS_ID]),
    max_size=40,
)


@pytest.fixture(scope="module")
def native():
    return real.load_hub_tokenizer(real.WHISPER)


@pytest.fixture(scope="module")
def decoder(native):
    return SafeDecoder(native)


@pytest.mark.parametrize("options", [{}, {"skip_special_tokens": True}, {"time_precision": 0.03}], ids=str)
@given(prefix=st.sampled_from([[], [PROMPT_ID]]), ids=id_sequences)
def test_stream_equals_native_decode(native, decoder, options, prefix, ids):
    stream = decoder.stream(**TIMESTAMPS, **options)
    text = stream.feed(prefix + ids) + stream.flush()
    assert (text, stream.report.rewrites) == (native.decode(prefix + ids, **TIMESTAMPS, **options), 0)


@given(ids=id_sequences, position=st.integers(0, 40), skip=st.booleans())
def test_stream_equals_decode_with_a_text_substitute(native, ids, position, skip):
    decoder, options = SafeDecoder(native, on_invalid="replace"), {"skip_special_tokens": skip, **TIMESTAMPS}
    ids = [*ids[:position], -100, *ids[position:]]
    text = decoder.decode(ids, **options)
    assert ("".join(decoder.iter_text(ids, **options)), text.count("\ufffd")) == (text, 1)


def test_timestamps_continue_from_the_prompt_in_a_pickled_stream(native, decoder):
    prompt = native.encode("<|0.00|> One.<|28.00|><|0.00|> Two", add_special_tokens=False)
    stream = pickle.loads(pickle.dumps(decoder.stream(prompt, **TIMESTAMPS)))
    assert stream.feed([WORLD_ID, FIRST_TIMESTAMP_ID + 50]) + stream.flush() == " world<|31.00|>"


@pytest.mark.parametrize("skip", [True, False])
def test_long_audio_streams_in_constant_time_and_without_delay(native, decoder, monkeypatch, skip):
    chunk = "<|0.00|> One two three.<|9.00|><|9.00|>" + " Four five six seven." * 8 + "<|28.00|>"
    ids = native.encode("<|startoftranscript|>" + chunk * 40, add_special_tokens=False)
    options = {"skip_special_tokens": skip, **TIMESTAMPS}
    expected, stream = native.decode(ids, **options), decoder.stream(**options)
    decoded_lengths = record_decoded_lengths(monkeypatch, native)
    pieces = [*map(stream.step, ids), stream.flush()]
    assert "".join(pieces) == expected
    assert expected.endswith("<|1198.00|>")
    assert max(decoded_lengths) < 50
    assert sum(decoded_lengths) < 100 * len(ids)
    assert max(map(len, pieces[1:])) < 30


@pytest.mark.parametrize("skip", [True, False])
def test_an_added_token_is_text_between_its_timestamps(skip):
    native = real.load_hub_tokenizer.__wrapped__(real.WHISPER)
    decoder, options = SafeDecoder(native), {"skip_special_tokens": skip, **TIMESTAMPS}
    native.add_tokens(["zorblat"])
    ids = [50364, 51865, 50389, 50389, HELLO_ID, 51865, WORLD_ID, 50414]
    expected = "<|0.00|>zorblat<|0.50|><|0.50|> Hellozorblat world<|1.00|>"
    text, report = decoder.decode_with_report(ids, **options)
    assert (text, bool(report)) == (expected, False)
    assert decoder.batch_decode([ids], **options) == [expected]
    assert "".join(decoder.iter_text(ids, **options)) == expected


@pytest.fixture(scope="module")
def extended_decoder():
    extended = real.load_hub_tokenizer.__wrapped__(real.WHISPER)
    extended.add_tokens(["zorb龘"])
    return SafeDecoder(extended)


def surround_with_text(ids):
    return [50364, HELLO_ID, *ids, WORLD_ID, 50389, 50389, *ids, 50414]


@pytest.mark.parametrize("options", [{}, TIMESTAMPS, {"skip_special_tokens": True}])
def test_offsets_treat_an_added_token_as_its_text(native, extended_decoder, options):
    ordinary_ids = surround_with_text(native.encode("zorb龘", add_special_tokens=False))
    expected = native.decode(ordinary_ids, output_offsets=True, **options)
    assert [offset["text"] for offset in expected["offsets"]] == [" Hellozorb龘 world", "zorb龘"]
    assert extended_decoder.decode(surround_with_text([51865]), output_offsets=True, **options) == expected


@pytest.mark.parametrize("timestamps", [False, True, "word"])
def test_the_speech_pipeline_treats_an_added_token_as_its_text(native, extended_decoder, timestamps):
    def decode_speech(tokenizer, ids):
        times = [0, 0.1, *[0.2] * len(ids), 0.4, 0.5, 0.5, *[0.7] * len(ids), 1, 1]
        outputs = [{"tokens": np.array([surround_with_text(ids)]), "token_timestamps": np.array([times])}]
        return tokenizer._decode_asr(
            outputs, return_timestamps=timestamps, return_language=False, time_precision=0.02
        )

    expected = decode_speech(native, native.encode("zorb龘", add_special_tokens=False))
    assert expected[0] == " Hellozorb龘 worldzorb龘"
    assert decode_speech(extended_decoder, [51865]) == expected
