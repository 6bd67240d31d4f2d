import asyncio
import copy
import pickle

import pytest

from safedecode import SafeDecoder
from tests import real

HELLO, WORLD, EOS = 22557, 1526, 2


def step_all(stream, ids):
    return [stream.step(token_id) for token_id in ids]


@pytest.mark.quick
def test_a_character_comes_out_when_it_is_whole(mistral):
    assert step_all(mistral.stream(), real.LLAMA_EMOJI_IDS) == ["", "", "", "🦙"]


@pytest.mark.quick
def test_bytes_that_no_later_byte_can_complete_are_not_held(mistral):
    assert step_all(mistral.stream(), [0xED + 3, 0xA0 + 3, 0xFF + 3]) == ["", "\ufffd\ufffd", "\ufffd"]


@pytest.mark.quick
def test_flush_ends_the_stream(mistral):
    stream = mistral.stream()
    stream.feed([HELLO, 243])
    assert (stream.flush(), stream.flush(), stream.stopped) == ("\ufffd", "", False)
    for call in (lambda: stream.step(HELLO), lambda: stream.feed([]), lambda: stream.copy().step(HELLO)):
        with pytest.raises(ValueError, match="flushed"):
            call()


@pytest.mark.parametrize(
    ("prompt", "ids", "text"),
    [
        ([1], [WORLD], "world"),
        ([-100, 32005, None], [WORLD], "world"),
        ([2] * 50 + [HELLO] + [2] * 50, [WORLD], " world"),
        ([HELLO, 243, 162, -1, 2, 169], [156], "🦙"),
        ([HELLO, 243, 162], [WORLD], " world"),
        ([HELLO, 243], [162, WORLD], " world"),
        ([HELLO, 243], [162], ""),
    ],
)
@pytest.mark.quick
def test_a_prompt_gives_context_and_no_text_or_report(mistral, prompt, ids, text):
    stream = mistral.stream(prompt)
    assert stream.feed(ids) + stream.flush() == text
    assert not stream.report
    assert not mistral.report


@pytest.mark.quick
def test_only_the_prompts_own_character_is_dropped_silently(mistral):
    stream = mistral.stream([243])
    assert stream.feed([243, WORLD]) == "\ufffd world"
    assert stream.report.broken_characters == 1


def test_cleanup_and_stops_do_not_see_the_prompt(t5):
    assert t5.stream([8774, 3], stop=" .").step(5) == "."


@pytest.mark.parametrize("stop_id", [EOS, 32005, -1, None, WORLD])
@pytest.mark.quick
def test_a_stop_id_releases_held_text_and_is_not_reported(stop_id):
    stream = SafeDecoder(real.load_mistral_processor(), on_invalid="raise").stream(
        stop="lo!", stop_ids=[stop_id]
    )
    assert step_all(stream, [HELLO, stop_id, HELLO]) == ["Hel", "lo", ""]
    assert (stream.stopped, stream.stop_reason, stream.consumed, bool(stream.report)) == (
        True,
        stop_id,
        2,
        False,
    )


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"stop": ""}, ValueError, "1 to 1,000 characters"),
        ({"stop": ["x", ""]}, ValueError, "1 to 1,000 characters"),
        ({"stop": "x" * 1001}, ValueError, "1 to 1,000 characters"),
        ({"stop": ["x"] * 1001}, ValueError, "at most 1,000 stop strings"),
        ({"stop_ids": range(100_001)}, ValueError, "at most 100,000 stop ids"),
        ({"stop_after": ""}, ValueError, "1 to 1,000 characters"),
        ({"stop_after": ["x"]}, TypeError, "stop_after must be a str"),
        ({"min_tokens": -1}, ValueError, "must not be negative"),
        ({"healed": 5}, TypeError, "healed must be a str"),
        ({"stop": [2]}, TypeError, "ids go in stop_ids"),
        ({"stop_ids": ["</s>"]}, TypeError, "not a token id"),
    ],
)
def test_wrong_options_are_refused_at_once(mistral, options, error, message):
    with pytest.raises(error, match=message):
        mistral.stream(**options)


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda stream: pickle.loads(pickle.dumps(stream))]
)
@pytest.mark.quick
def test_a_copy_has_its_own_state_stops_and_report(mistral, clone):
    stream = mistral.stream(stop="o🦙")
    stream.feed([HELLO, -1, 243, 162])
    copied_stream = clone(stream)
    assert (copied_stream.feed([-2, 169, 156]), copied_stream.stop_reason, copied_stream.consumed) == (
        "",
        "o🦙",
        7,
    )
    assert (stream.feed([169, 141]), stream.stopped) == ("o🦊", False)
    assert (copied_stream.report.invalid_count, stream.report.invalid_count) == (2, 1)
    assert clone(copied_stream).step(HELLO) == ""


@pytest.mark.quick
def test_a_pickle_does_not_grow_with_the_stream(mistral):
    stream = mistral.stream([HELLO])
    size = len(pickle.dumps(stream))
    stream.feed(list(range(300, 30_000)))
    assert len(pickle.dumps(stream)) < size + 300  # the counters have more digits


@pytest.mark.quick
def test_iter_text_takes_no_id_after_a_stop(mistral):
    ids = iter([HELLO, -1, EOS, WORLD])
    assert list(mistral.iter_text(ids, stop_ids=[EOS])) == ["Hello"]
    assert list(ids) == [WORLD]


@pytest.mark.quick
def test_aiter_text_gives_non_empty_pieces_and_flushes(mistral):
    async def ids():
        for token_id in (*real.LLAMA_EMOJI_IDS, WORLD, 243):
            yield token_id

    async def pieces(**options):
        return [text async for text in mistral.aiter_text(ids(), prompt=[HELLO], **options)]

    assert asyncio.run(pieces()) == ["🦙", " world", "\ufffd"]
    assert asyncio.run(pieces(stop="or")) == ["🦙", " w"]


@pytest.mark.parametrize("size", [1, 3, 100])
def test_stops_begin_after_a_marker_that_comes_in_one_piece(gpt2, size):
    stream, ids = gpt2.stream(stop="\n", stop_after="</think>"), gpt2.encode("Hm.\n</think><b>Paris\nUser:")
    pieces = [stream.feed(ids[start : start + size]) for start in range(0, len(ids), size)]
    assert ("".join(pieces), stream.stop_reason) == ("Hm.\n</think><b>Paris", "\n")
    assert sum("</think>" in piece for piece in pieces) == 1
