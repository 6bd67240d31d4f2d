"""Stops and skipped special tokens, `set_stops`, `stop_after`, and what a rolled-back call leaves behind."""

import enum
import itertools
import pickle
import re
from decimal import Decimal
from fractions import Fraction

import pytest
import regex

from safedecode import InvalidIdError, Report, SafeDecoder
from tests import real

HELLO, WORLD, BOS = 22557, 1526, 1
SPECIAL_COUNT = 8
BYTES = SafeDecoder.from_token_bytes(
    [
        *(bytes([byte]) for byte in range(256)),
        *(f"<|t{number}|>".encode() for number in range(SPECIAL_COUNT)),
    ],
    special_ids=range(256, 256 + SPECIAL_COUNT),
)


@pytest.fixture
def smollm():
    return SafeDecoder(real.load_hub_tokenizer(real.SMOLLM))


def stream_text(decoder, text, **options):
    stream = decoder.stream(skip_special_tokens=True, **options)
    return stream.feed(decoder.encode(text)) + stream.flush()


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (r"\nUser:", "Hi"),
        (r"\nUser:|<\|im_start\|>system", "Hi"),
        (r"<\|im_(end|start)\|>", "Hi\n"),
        (r"<\|\w+\|>", "Hi\n"),
        (r"(?i)<\|IM_START\|>user", "Hi\n"),
        (r"\n(?=<\|im_start\|>)", "Hi"),
        (r"(?<=<\|im_start\|>)User", "Hi\n"),
        (r"_|<\|im_start\|>system", "Hi\nUser: secret"),
        (r"[<|>_a-z]{12}|\S+\|", "Hi\nUser: secret"),
    ],
)
def test_a_pattern_sees_the_emitted_text_and_the_specials_that_it_names(smollm, source, expected):
    assert stream_text(smollm, "Hi\n<|im_start|>User: secret", stop=re.compile(source)) == expected


@pytest.mark.quick
@pytest.mark.parametrize("source", ["(?P<s>ab)", "[<s>]|ab", "[<s>]+x|ab"])
def test_pattern_syntax_is_not_taken_for_a_special_token(mistral, source):
    first_letter, second_letter = ord("a") + 3, ord("b") + 3
    stream = mistral.stream([HELLO], stop=re.compile(source))
    assert (stream.feed([BOS, WORLD, first_letter, BOS, second_letter]), stream.stop_reason) == (
        " world",
        "ab",
    )


@pytest.mark.quick
def test_naming_a_second_special_removes_no_match():
    stream = BYTES.stream(stop=re.compile(r"<\|t0\|>x|<\|t1\|>y"))
    assert (stream.feed([256, 257, ord("x")]), stream.stop_reason) == ("", "<|t0|>x")


@pytest.mark.quick
def test_a_pattern_may_name_any_number_of_specials():
    stream = BYTES.stream(stop=re.compile(r"<\|\w+\|>x"))
    ids = [token_id for number in range(SPECIAL_COUNT) for token_id in (256 + number, ord("a"))]
    assert (stream.feed([*ids, 263, ord("x")]), stream.stop_reason) == ("a" * SPECIAL_COUNT, "<|t7|>x")


def test_released_excludes_a_skipped_special_that_is_the_stop(t5):
    stream = t5.stream(stop="</s>", skip_special_tokens=True)
    assert (stream.feed([8774, 3, 1]), stream.released) == ("Hello ", 2)


@pytest.mark.parametrize("make_stop", [str, re.compile])
def test_set_stops_keeps_the_partial_match_of_a_stop_in_both_sets(smollm, make_stop):
    stream = smollm.stream(stop=make_stop("\nUser:"))
    text = stream.feed(smollm.encode("ok\nUser"))
    stream.set_stops([make_stop("\nUser:"), "other", "r:"])
    assert (text + stream.feed(smollm.encode(": secret")), stream.stop_reason) == ("ok", "\nUser:")


@pytest.mark.quick
@pytest.mark.parametrize(
    ("source", "earlier_text", "stops"),
    [
        ("(?m)^:", b"ok", False),
        ("(?m)^:", b"ok\n", True),
        ("^:", b"ok\n", False),
        ("^:", b"", True),
        (r"\B:", b"ok", False),
    ],
)
def test_after_set_stops_an_assertion_sees_the_previous_character(source, earlier_text, stops):
    stream = BYTES.stream()
    stream.feed(list(earlier_text))
    stream.set_stops(re.compile(source))
    stream.feed(list(b": x"))
    assert stream.stopped == stops


@pytest.mark.parametrize(
    ("prompt", "marker", "is_found"),
    [
        ("<think>\n\n</think>\n\n", "</think>", True),
        ("<think></think>", "</think>", True),
        ("<think>\n", "</think>", False),
        ("</think>Earlier.<|im_end|>\n", "</think>", False),
        ("</think><|im_end|>\n", "</think>", False),
        ("Hi<|im_end|>\n", "<|im_end|>", True),
    ],
)
def test_stop_after_does_not_wait_if_the_prompt_ends_with_the_marker(smollm, prompt, marker, is_found):
    stream = smollm.stream(smollm.encode(prompt), stop="\n", stop_after=marker, skip_special_tokens=True)
    assert stream.marker_found == is_found
    assert stream.feed(smollm.encode("Paris\nUser")) == ("Paris" if is_found else "Paris\nUser")


@pytest.mark.quick
@pytest.mark.parametrize(("min_tokens", "expected"), [(0, "a"), (1, "a"), (2, "a\ufffd")])
def test_flush_completes_a_stop_only_after_min_tokens(min_tokens, expected):
    stream = BYTES.stream(stop="\ufffd", min_tokens=min_tokens)
    assert stream.feed([ord("a"), 0xE6]) + stream.flush() == expected


@pytest.mark.quick
def test_a_failed_feed_adds_nothing_to_the_totals(mistral):
    stream = mistral.stream()
    with pytest.raises(TypeError):
        stream.feed([0, 32099, 243, HELLO, "x"])
    assert not mistral.report
    stream.feed([0, 32099, 243, HELLO])
    assert (mistral.report.counts, mistral.report.broken_characters) == ({32099: 1}, 1)


@pytest.mark.quick
def test_an_id_that_raises_is_counted_but_the_ids_before_it_in_that_feed_are_not():
    decoder = SafeDecoder(real.load_mistral_processor(), on_invalid="raise", id_map={-100: None})
    with pytest.raises(InvalidIdError):
        decoder.stream().feed([-100, -1])
    assert decoder.report.counts == {-1: 1}


@pytest.mark.quick
def test_a_stateful_policy_is_called_once_per_position():
    counter = itertools.count()
    stream = SafeDecoder(
        real.load_mistral_processor(), on_invalid=lambda token_id: f"<{next(counter)}>"
    ).stream()
    assert stream.peek(-1) == stream.peek(-1) == stream.step(-1) == "<0>"
    assert not stream.would_stop([-1, -1])
    assert stream.copy().feed([-1, -1]) == stream.feed([-1, -1]) == "<1><2>"
    with pytest.raises(TypeError):
        stream.feed([-1, "x"])
    assert (stream.step(-1), stream.step(-1)) == ("<3>", "<4>")


class Mark(str, enum.Enum):  # noqa: UP042  # unlike a StrEnum's, its str() is the member's name
    BAD = "<bad>"


@pytest.mark.quick
@pytest.mark.parametrize(
    "options",
    [
        {"id_map": {-1: Mark.BAD}},
        {"on_invalid": lambda token_id: Mark.BAD},
        {"on_invalid": "replace", "replacement": Mark.BAD},
    ],
)
def test_an_enum_member_as_a_substitute_gives_its_value(options):
    decoder = SafeDecoder(real.load_mistral_processor(), **options)
    assert decoder.decode([HELLO, -1]) == decoder.stream().feed([HELLO, -1]) == "Hello<bad>"


class IntSubclass(int):
    pass


@pytest.mark.quick
@pytest.mark.parametrize(
    "value",
    [IntSubclass(10**400), IntSubclass(2**53 + 1), Fraction(2**53 + 1), Decimal(2**53 + 1)],
    ids=lambda value: type(value).__name__,
)
def test_a_large_number_is_reported_exactly(mistral, value):
    assert mistral.decode([HELLO, value]) == mistral.stream().feed([HELLO, value]) == "Hello"
    assert mistral.report.counts == {int(value): 2}


@pytest.mark.quick
def test_only_a_report_can_be_added_to_a_report():
    with pytest.raises(TypeError, match="unsupported operand"):
        Report() + 1


@pytest.mark.quick
def test_set_stops_recognizes_an_equal_pattern_of_regex_after_pickling():
    pattern = regex.compile("END", cache_pattern=False)
    stream = BYTES.stream(stop=pattern)
    stream.feed(list(b"xEN"))
    stream = pickle.loads(pickle.dumps(stream))
    stream.set_stops(pattern)
    assert (stream.feed(list(b"D y")), stream.stop_reason) == ("", "END")


@pytest.mark.quick
@pytest.mark.parametrize("source", [r"<\|t0\|>|<\|t0\|\]", r"(?ai)<\|T0\|>", r"[<\[]\|t\d\|[>\]]"])
def test_a_list_of_characters_can_name_the_end_of_a_special(source):
    stream = BYTES.stream(stop=re.compile(source))
    assert (stream.feed([ord("a"), 256, ord("b")]), stream.stop_reason) == ("a", "<|t0|>")


@pytest.mark.quick
def test_a_stop_string_may_have_a_thousand_characters():
    stop = "a" * 999 + "b"
    stream = BYTES.stream(stop=stop)
    assert (stream.feed(list(f"xa{stop}".encode())), stream.stop_reason) == ("xa", stop)


@pytest.mark.quick
@pytest.mark.parametrize(("prompt", "healed"), [(b"</think>" + b"\n" * 256, ""), (b"</think", ">")])
def test_a_marker_ends_the_prompt_before_long_whitespace_or_with_healed_text(prompt, healed):
    assert BYTES.stream(list(prompt), stop_after="</think>", healed=healed).marker_found


@pytest.mark.quick
def test_four_named_specials_are_seen_in_every_combination():
    stream = BYTES.stream(stop=re.compile(r"<\|t1\|><\|t3\|>x|<\|t[02]\|>y"))
    assert (stream.feed([256, 257, 258, 259, ord("x")]), stream.stop_reason) == ("", "<|t1|><|t3|>x")


def test_sixteen_specials_can_wait_for_text_that_cleanup_buffers(t5):
    stream = t5.stream(stop="</s>" * 16 + "e", skip_special_tokens=True)
    assert (stream.feed([8774, 3, *[1] * 16, 15]), stream.stopped) == ("Hello ", True)


@pytest.mark.quick
def test_a_stop_that_ended_before_min_tokens_does_not_match_inside_a_longer_partial_match():
    stream = BYTES.stream(stop=["b", "abcd"], min_tokens=2)
    assert (stream.feed(list(b"abcx")), stream.stopped) == ("abcx", False)
