import pickle
import random
import tracemalloc
from itertools import accumulate, pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from safedecode import SafeDecoder
from tests import differential, real, tokenizer_cases

TEXT = "Tiếng Việt, 中文龘 and 한국어 뷁 🦙"


def get_covered_texts(decoder, ids, **options):
    text = decoder.decode(ids, **options)
    return [text[span.start : span.end] for span in decoder.token_spans(ids, **options)]


@pytest.mark.parametrize(
    "name", ["mistral-sentencepiece", "mistral-transformers", "gpt2", "llama3-tiktoken", "tekken"]
)
def test_text_is_rebuilt_from_token_bytes(name):
    decoder = tokenizer_cases.get_case(name).decoder
    ids = decoder.encode_continuation(TEXT)
    assert b"".join(map(decoder.token_bytes, ids)).decode() == TEXT
    for span, characters in zip(decoder.token_spans(ids), get_covered_texts(decoder, ids), strict=True):
        assert span.bytes in characters.encode()
        assert len(characters.encode()) - len(span.bytes) <= 6


@pytest.mark.quick
def test_every_id_has_a_span(mistral):
    ids = [1, 22557, 243, 162, 32005, 169, 156, 243, 1526]
    assert [span.id for span in mistral.token_spans(ids)] == ids
    assert get_covered_texts(mistral, ids) == ["", "Hello", "🦙", "🦙", "", "🦙", "🦙", "\ufffd", " world"]
    assert mistral.token_spans([]) == []


@pytest.mark.quick
def test_a_substitute_has_the_invalid_ids_span():
    assert get_covered_texts(SafeDecoder(real.load_mistral_processor(), id_map={-1: "é!"}), [22557, -1]) == [
        "Hello",
        "é!",
    ]


def test_spans_follow_the_cleanup(t5):
    assert get_covered_texts(t5, [8774, 3, 5, 938, 15]) == ["Hello", "", ".", " By", "e"]


@pytest.mark.quick
def test_spans_follow_tiktokens_errors():
    decoder = SafeDecoder(real.load_llama3())
    assert get_covered_texts(decoder, [64, 172, 65], errors="ignore") == ["a", "", "b"]
    assert get_covered_texts(decoder, [64, 172, 65], errors="backslashreplace") == ["a", "\\xf0", "b"]


@pytest.mark.quick
@settings(max_examples=500)
@given(
    st.lists(
        st.lists(
            st.sampled_from(b"a\x80\x9f\xa0\xbd\xbf\xc2\xe0\xe1\xed\xef\xf0\xf4\xf5"), min_size=1, max_size=3
        ).map(bytes),
        min_size=1,
    )
)
def test_a_span_covers_each_character_that_has_one_of_its_bytes(tokens):
    data = b"".join(tokens)
    # The character that contains a byte is the last character of the text up to that byte.
    character_indices = [len(data[: index + 1].decode(errors="replace")) - 1 for index in range(len(data))]
    offsets = [0, *accumulate(map(len, tokens))]
    expected = [
        (character_indices[start], character_indices[end - 1] + 1) for start, end in pairwise(offsets)
    ]
    spans = SafeDecoder.from_token_bytes(tokens).token_spans(range(len(tokens)))
    assert [(span.start, span.end) for span in spans] == expected


@pytest.mark.parametrize(
    ("pieces", "expected"),
    [
        (["▁Hello", "▁", "n", "'", "t"], ["Hello", "", "n", "'", "t"]),
        (["▁Hello", "▁", "'", "▁", "."], ["Hello", " ", "'", "", "."]),
        (["▁Hello", "▁", "'", "▁Hello"], ["Hello", "", "'", "Hello"]),
    ],
)
def test_a_deleted_space_leaves_its_own_token(t5, pieces, expected):
    assert get_covered_texts(t5, t5.convert_tokens_to_ids(pieces)) == expected


def pop_all_spans(stream, ids):
    text, spans = "", []
    for token_id in [*ids, "flush"]:
        text += stream.flush() if token_id == "flush" else stream.step(token_id)
        spans += stream.pop_spans()
        assert len(spans) == stream.released
        assert all(span.end <= len(text) for span in spans)
    return text, spans


@pytest.mark.parametrize(
    "name", ["t5", "bert", "mistral-sentencepiece", "gpt2", "like-qwen", "tekken-transformers"]
)
def test_popped_spans_equal_token_spans(name):
    case, rng = tokenizer_cases.get_case(name), random.Random(0)
    decoder = SafeDecoder(case.native, id_map={-1: "é ."})
    for _ in range(300):
        prompt, ids = differential.draw_ids(rng, case), differential.draw_ids(rng, case, invalid=True)
        options = rng.choice(case.options)
        stream = decoder.stream(prompt, track_spans=True, stop="never seen", **options)
        assert pop_all_spans(stream, ids)[1] == decoder.token_spans(ids, prompt=prompt, **options)


def test_popped_offsets_follow_the_cleanup(t5):
    spans = pop_all_spans(t5.stream(track_spans=True), [8774, 3, 5, 938, 15])[1]
    assert [span.start for span in spans] == [0, 5, 5, 6, 9]


@pytest.mark.parametrize("name", ["whisper", "marian", "uppercase"])
def test_without_a_table_the_bytes_are_the_text_of_each_id(name):
    case = tokenizer_cases.get_case(name)
    ids = case.encode("Hello world 🦙 the end")
    text, spans = pop_all_spans(case.decoder.stream(track_spans=True), ids)
    assert [span.id for span in spans] == ids
    assert b"".join(span.bytes for span in spans).decode() == text
    assert all(span.bytes.decode() in text[span.start : span.end] for span in spans)


@pytest.mark.quick
def test_a_stop_string_truncates_the_last_span_and_healing_empties_the_first(mistral):
    stream = mistral.stream([1], stop="rl", healed="Hello", track_spans=True)
    assert pop_all_spans(stream, [22557, 1526, 22557]) == (
        " wo",
        [(22557, b"Hello", 0, 0), (1526, b" world", 0, 3)],
    )


@pytest.mark.quick
def test_a_copy_and_a_failed_feed_keep_their_own_spans(mistral):
    stream = mistral.stream(track_spans=True, stop_ids=[2])
    stream.step(22557)
    clone = pickle.loads(pickle.dumps(stream.copy()))
    with pytest.raises(TypeError):
        stream.feed([1526, "x"])
    clone.feed([1526, 2])
    assert stream.pop_spans() == [(22557, b"Hello", 0, 5)]
    assert clone.pop_spans() == [(22557, b"Hello", 0, 5), (1526, b" world", 5, 11), (2, b"", 11, 11)]
    with pytest.raises(ValueError, match="track_spans=True"):
        mistral.stream().pop_spans()


@pytest.mark.quick
def test_the_cost_of_a_copy_does_not_grow_with_unpopped_spans(mistral):
    stream, ids = mistral.stream(track_spans=True), [22557, 198, 172] * 5000
    for index in range(0, len(ids), 2):
        stream.feed(ids[index : index + 2])
    tracemalloc.start()
    clone = stream.copy()
    allocated_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert allocated_bytes < 5000
    assert pickle.loads(pickle.dumps(clone)).pop_spans() == stream.pop_spans() == mistral.token_spans(ids)
