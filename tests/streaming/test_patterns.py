"""A pattern means what its own library says, and all of a stream's patterns share one budget."""

import gc
import os
import re
import signal
import subprocess
import sys
import time
import tracemalloc
from itertools import chain, count, pairwise, repeat
from re import _parser
from types import SimpleNamespace

import pytest
import regex
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from safedecode import SafeDecoder
from safedecode.streaming import match_deadline, pattern_variants, stop_patterns

pytestmark = [pytest.mark.quick, pytest.mark.filterwarnings("ignore:Possible")]

BYTES = SafeDecoder.from_token_bytes([bytes([byte]) for byte in range(256)])


def stream_bytes(text, **options):
    stream = BYTES.stream(**options)
    return stream.feed(list(text.encode())) + stream.flush(), stream.stop_reason


def search_growing_text(pattern, text):
    """The first match, of the text as it grows by a character."""
    for end in range(1, len(text) + 1):
        if matches := [m for start in range(end + 1) if (m := pattern.match(text[:end], start))]:
            first = min(matches, key=lambda match: (match.end(), match.start()))
            return text[: first.start()], first[0]
    return text, None


ATOMS = [
    *"abK_1 ²ि-é",
    r"\n",
    ".",
    r"\w",
    r"\W",
    r"\d",
    r"\s",
    r"\S",
    "[^a]",
    r"[^\W\d]",
    "[a-f]",
    "[[:alpha:]]",
]
ATOMS += [
    "[a&&b]",
    "[]a]",
    "{s}",
    "a{e}",
    r"\N{COLON}",
    r"\b",
    r".\B",
    r"\B.",
    "^",
    "$",
    r"\A",
    r"\Z",
    r"\1",
    "(?(1)a|b)",
    "i",
]
SHAPES = [
    "{}{}",
    "{}{}",
    "{}|{}",
    "({}){}",
    "(?:{})+{}",
    "(?:{})*?{}",
    "(?:{}){{2}}{}",
    "(?={}){}",
    "{}(?!{})",
]
SHAPES += ["(?<={}){}", "(?<!{}){}", "(?i:{}){}", "(?-i:{}){}", "(?a:{}){}", "(?s:{}){}", "(?m:{}){}"]
SHAPES += ["(?>{}){}", "(?:{})++{}"]
SOURCES = st.recursive(
    st.sampled_from(ATOMS),
    lambda part: st.builds(str.format, st.sampled_from(SHAPES), part, part),
    max_leaves=5,
)


ALPHABET = "aabABkK\u212a_1٣ \n\x1c²नि-:{s}e]&éÉiIıİſS"
FORWARD_ASSERTION = re.compile(r"\(\?[=!]|\\[bBZ]|\$")


def stream_in_random_tokens(text, pattern, rng):
    data = text.encode()
    boundaries = sorted({0, len(data), *rng.choices(range(len(data)), k=rng.randrange(2 * len(data)))})
    tokens = [data[start:end] for start, end in pairwise(boundaries)]
    stream = SafeDecoder.from_token_bytes(tokens).stream(stop=pattern)
    return stream.feed(range(len(tokens))) + stream.flush(), stream.stop_reason


def compile_nonempty(library, source, flags):
    try:
        pattern = library.compile(source, flags)
    except library.error:
        pattern = None
    assume(pattern and not pattern.match(""))
    return pattern


FLAG_NAMES = st.sampled_from(["", "", "I", "A", "M", "X", "S", "IA"])


def get_flags(library, flag_names):
    return sum(getattr(library, name) for name in flag_names)


@settings(max_examples=500)
@given(SOURCES, FLAG_NAMES, st.randoms(use_true_random=True))
def test_a_pattern_of_re_keeps_its_meaning(source, flag_names, rng):
    pattern = compile_nonempty(re, source, get_flags(re, flag_names))
    for _ in range(5):
        text = "".join(rng.choices(ALPHABET, k=12))
        emitted_text, stop_reason = stream_bytes(text, stop=pattern)
        if not FORWARD_ASSERTION.search(source):
            assert (emitted_text, stop_reason) == search_growing_text(pattern, text)
        elif stop_reason is None:
            assert (emitted_text, pattern.search(text)) == (text, None)
        elif (
            "+" not in source and "(?>" not in source
        ):  # a possessive repeat stops growing at the first match
            assert pattern.match(text, len(emitted_text))


@settings(max_examples=500)
@given(st.sampled_from([re, regex]), SOURCES, FLAG_NAMES, st.randoms(use_true_random=True))
def test_a_fixed_length_pattern_cuts_as_search_does_however_the_text_is_split(
    library, source, flag_names, rng
):
    assume(library is re or not any(syntax in source for syntax in ("[[", "{s}", "{e}")))
    re_pattern = compile_nonempty(re, source, get_flags(re, flag_names))
    minimum_length, maximum_length = _parser.parse(source, re_pattern.flags).getwidth()
    assume(0 < minimum_length == maximum_length)
    pattern = compile_nonempty(library, source, get_flags(library, flag_names))
    for _ in range(5):
        text = "".join(rng.choices(ALPHABET, k=12))
        match = pattern.search(text)
        expected = (text[: match.start()], match[0]) if match else (text, None)
        assert stream_in_random_tokens(text, pattern, rng) == expected


@pytest.mark.parametrize("library", [re, regex])
@pytest.mark.parametrize(
    ("source", "text"),
    [
        (r"\bend\b", "endoplasm"),
        (r"\bend\b", "the end"),
        (r"\bend\b", "endless end."),
        (r"\.(?!\d)", "3.14"),
        (r"\.(?!\d)", "3.14. Next"),
        (r"a(?!bc)", "abcabd"),
        (r"a(?!b(?!c))", "abdabc"),
        (r"a(?=bc)|b", "xabc"),
        (r"a(?=bc)|b", "xabd"),
        (r"end$", "end\nend\n"),
        (r"(?m)end$", "ends\nend\nend"),
        (r"end\Z", "end\nend"),
        (r"(\w)(?!\1)\w", "aaab"),
        ("(?x) end \\b  # a [comment (\n", "endless end."),
        (r"\n(?=\d\.\B)", "a\n1. b"),
        (r"\.(?!\d$)", "a.12 x"),
        (r"a(?=..(?<!bc))", "abd y"),
        (r"a(?!..(?<!bc))", "abdabc y"),
        (r"a(?<!a$)", "abc"),
        (r"(?m)a(?!\n^b)", "xa\nb a y"),
        (r"(?=(\w+))\1:", "Hi User: x"),
        (r"(?<=(a))b\1", "xaba"),
        (r'{"a": (<[^}]*>)}', 'x{"a": <b>}y'),
        (r"{(?<=x.)a}", "x{a} y"),
        (r"(a)\1(?#comment)0", "xaa0y"),
        (r"a{(?#comment)2}", "aa a{2}y"),
        (r"(?i)\W1", "a\u03451"),
        ("(?ai)ſ", "S s ſ"),
        ("(?ai)[ſ-ƀ]|[^\\0-\\x7f]k", "Sé\u212aéK"),
    ],
)
def test_token_boundaries_do_not_decide_an_assertion(library, source, text):
    pattern = library.compile(source)
    match = pattern.search(text)
    assert stream_bytes(text, stop=pattern) == ((text[: match.start()], match[0]) if match else (text, None))


@pytest.mark.parametrize(
    "source",
    [
        r"User\K:",
        r"(?w)\bUser\b",
        r"\p{Lu}\w+\M:",
        r"(?V1)[[a-z]--[aeiou]]:\B",
        r"(?:Usar){s<=1}:",
        r"\L<names>\b",
        r"(?(?<=r):|#)",
    ],
)
def test_syntax_that_only_regex_has(source):
    pattern, text = regex.compile(source, ignore_unused=True, names=["User", "Use"]), "User's User: secret"
    match = pattern.search(text)
    assert stream_bytes(text, stop=pattern) == (text[: match.start()], match[0])


@pytest.mark.parametrize(
    ("source", "flags", "text"),
    [
        (r"a(?i)b\b", 0, "Ab aB."),
        (r"a(?-i)b", regex.IGNORECASE, "aB Ab."),
        (r"a.(?s)b.\b", 0, "a\nb\nc axb\nc"),
        (r"a b(?x) c \b", 0, "abc a bc."),
        (r"(?i)a(?-i)b\b", 0, "aB Ab."),
    ],
)
def test_inline_flags_of_regex_apply_only_after_their_position(source, flags, text):
    pattern = regex.compile(source, flags)
    match = pattern.search(text)
    assert match.start() > 0
    assert stream_bytes(text, stop=pattern) == (text[: match.start()], match[0])


def test_full_case_folding_matches_one_character_with_two_elements():
    assert stream_bytes("aßx", stop=regex.compile("ss", regex.V1 | regex.I)) == ("a", "ß")
    assert stream_bytes("assx", stop=re.compile("ß", re.I)) == ("assx", None)


def test_a_stop_string_waits_for_an_undecided_match_that_ends_earlier():
    stops = ["b", re.compile("a(?=bc)")]
    assert stream_bytes("xabc", stop=stops) == ("x", "a")
    assert stream_bytes("xabd", stop=stops) == stream_bytes("xab", stop=stops) == ("xa", "b")


def test_an_undecided_match_is_not_awaited_past_the_hold_limit():
    stream = BYTES.stream(stop=["b", re.compile("a(?=bc*!)")])
    assert (stream.feed(list(b"xab" + b"c" * 1500)), stream.stop_reason, stream.consumed) == ("xa", "b", 1002)


@pytest.mark.parametrize(("length", "stop_reason"), [(100, "!"), (101, None)])
def test_a_pattern_looks_behind_at_a_hundred_characters(length, stop_reason):
    pattern = re.compile(f"(?<=a.{{{length - 1}}})!")
    assert stream_bytes("a" + "b" * (length - 1) + "!", stop=pattern)[1] == stop_reason


@pytest.mark.parametrize(("length", "is_found"), [(32_000, True), (32_200, False)])
def test_a_match_has_at_most_32000_characters(length, is_found):
    stream = SafeDecoder.from_token_bytes([b"<" + b"x" * 99, b"x" * 100, b"x" * 99 + b">"]).stream(
        stop=re.compile("<x*>")
    )
    stream.feed([0, *[1] * (length // 100 - 2), 2])
    assert stream.stopped == is_found


@pytest.mark.parametrize(
    ("source", "text"), [(r"^\w+ ", "नाम x"), (r"न\b.", "नाम"), (r"m\w", "m²"), (r"m\b.", "m² m.")]
)
def test_each_library_says_what_a_word_is(source, text):
    re_pattern, regex_pattern = re.compile(source), regex.compile(source)
    assert (
        stream_bytes(text, stop=re_pattern)
        == search_growing_text(re_pattern, text)
        != search_growing_text(regex_pattern, text)
        == stream_bytes(text, stop=regex_pattern)
    )


@pytest.mark.parametrize("library", [re, regex])
@pytest.mark.parametrize("sources", [[r"(?s)<(\w+)>.*</\1>"], ["(?s)<br>.*</br>", "(?s)<answer>.*</answer>"]])
def test_a_long_match_is_found_while_earlier_beginnings_are_still_open(library, sources):
    answer = "<answer>" + "x" * 1100 + "</answer>"
    assert (
        stream_bytes("Use <br> here " * 20 + answer + " more", stop=map(library.compile, sources))[1]
        == answer
    )


def test_a_thousand_characters_are_held_at_most():
    stream = BYTES.stream(stop=re.compile(r"(?s)<think>.*</think>"))
    text = stream.feed(list(b"Hi<think>" + b" word" * 600))
    assert (len(stream.held), len(text)) == (1000, 2009)


@pytest.mark.parametrize("source", [r"\.(?=\nUser:)", r"\.(?!\nUser!)"])
def test_an_included_stop_does_not_show_what_it_looks_ahead_to(source):
    assert stream_bytes("Yes.\nUser:", stop=re.compile(source), include_stop=True) == ("Yes.", ".")


@pytest.mark.parametrize("source", [re.escape("</s>"), r"<[/]s>\s*\w", "never|</s>"])
def test_a_pattern_sees_a_skipped_special_that_it_spells_out(mistral, source):
    stream = mistral.stream(stop=[re.compile(source), re.compile(r"<\W\w>")])
    assert (stream.feed([22557, 2, 1526]), stream.stop_reason[:4]) == ("Hello", "</s>")


@pytest.mark.parametrize(
    "source", [r"(\w){64} (\w){64} (\w){64}", re.escape("{100200"), "a{1,100000000}", "a{30000}"]
)
def test_a_pattern_that_only_looks_costly_is_accepted_and_retains_little_memory(source):
    pattern = re.compile(source)
    tracemalloc.start()
    assert stream_bytes("xyz", stop=pattern) == ("xyz", None)
    gc.collect()
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert kept < 300_000


@pytest.mark.parametrize(
    "sources",
    [
        ["(?:" * 20 + "a" + ")+" * 20],
        [f"a{{{99_000 + n}}}" for n in range(40)],
        ["(?x)(a{1000}) # a comment\n {1000}"],
        ["((a{1000}){1000}){1000}"],
        ["x" + r"\b" * 499] * 2,
        ["(?:(?:){1000}){1000}x"],
    ],
    ids=lambda sources: sources[0][:20],
)
def test_costly_patterns_are_refused_before_they_take_memory(sources):
    compiled = list(map(re.compile, sources))
    tracemalloc.start()
    with pytest.raises(ValueError, match="too large"):
        BYTES.stream(stop=compiled)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1_000_000


def test_groups_nested_too_deeply_are_refused():
    with pytest.raises(ValueError, match="nested too deeply"):
        BYTES.stream(stop=re.compile("(" * 400 + "a" + ")" * 400))


@pytest.mark.parametrize("source", [r"(a|aa)+\d{2}", r"(?:a{1,9}){2,}(?:a|a)*\d"])
def test_a_step_that_backtracks_without_end_is_an_error_that_changes_nothing(source):
    decoder = SafeDecoder.from_token_bytes([b"a" * 200 + b"\xc3", b"x"])
    stream = decoder.stream(stop=["xa", regex.compile(source)])
    assert stream.step(1) == ""
    with pytest.raises(ValueError, match="backtracks too much"):
        stream.copy().step(0)
    stream.set_stops([re.compile("xaa"), regex.compile(source)])
    with pytest.raises(ValueError, match="backtracks too much"):
        stream.step(0)
    assert (stream.consumed, stream.held, stream.step(1), stream.flush()) == (1, "x", "x", "x")


def test_all_patterns_share_one_deadline(monkeypatch):
    """The clock advances by 10 ms per search, and the first four searches are not metered."""
    pattern, ticks = re.compile(r"\d++~"), count()
    assert stream_bytes("1", stop=pattern) == ("1", None)
    monkeypatch.setattr(match_deadline, "thread_time", lambda: 1 + next(ticks) / 100)
    assert stream_bytes("1", stop=[pattern] * 25) == ("1", None)
    with pytest.raises(ValueError, match="backtracks too much"):
        stream_bytes("1", stop=[pattern] * 35)


PAUSED_PROGRAM = """
import re
from safedecode import SafeDecoder
stream = SafeDecoder.from_token_bytes([b"<tool>", b"word " * 50]).stream(stop=re.compile("<tool>.*?</tool>"))
stream.feed([0, *[1] * 100])
print(flush=True)
while True:
    stream.copy().step(1)
"""


@pytest.mark.skipif(os.name != "posix", reason="needs SIGSTOP")
def test_a_paused_process_does_not_exceed_the_deadline():
    with subprocess.Popen(
        [sys.executable, "-c", PAUSED_PROGRAM], stdout=subprocess.PIPE, start_new_session=True
    ) as process:
        try:
            assert process.stdout.readline()
            for _ in range(5):
                process.send_signal(signal.SIGSTOP)
                time.sleep(0.3)
                process.send_signal(signal.SIGCONT)
                time.sleep(0.1)
            assert process.poll() is None
        finally:
            process.kill()


def test_the_pattern_cache_is_bounded_by_size():
    patterns = [re.compile(f"x{{4000}}{number}") for number in range(20)]
    compiled = [stop_patterns.compile_stop_patterns([pattern])[0] for pattern in patterns]
    assert stop_patterns.compile_stop_patterns(patterns[-10:]) == compiled[-10:]
    assert stop_patterns.compile_stop_patterns(patterns[:1]) != compiled[:1]


def test_a_pause_of_the_garbage_collector_is_not_the_patterns_fault(monkeypatch):
    times = chain([1.0], repeat(5.0))
    monkeypatch.setattr(match_deadline, "thread_time", lambda: next(times))
    assert stream_bytes("ab1", stop=[re.compile(r"\d")] * 5) == ("ab", "1")


@pytest.mark.parametrize(
    ("stop", "error", "message"),
    [
        (re.compile("x*"), ValueError, "matches the empty text"),
        (re.compile("# only a comment", re.VERBOSE), ValueError, "matches the empty text"),
        (regex.compile("(?r)x"), ValueError, "REVERSE"),
        (regex.compile(r"\Gx"), ValueError, "cannot match"),
        (regex.compile(r'"[^"]*"(*SKIP)(*FAIL)|END'), ValueError, "cannot match"),
        (regex.compile("x(?(?=ab)c|a)"), ValueError, "a lookahead as a condition"),
        (re.compile(b"x"), TypeError, "not from bytes"),
        (re.compile("x" * 1001), ValueError, "at most 1,000 characters"),
        ([re.compile("x")] * 101, ValueError, "at most 100 stop patterns"),
    ],
    ids=["empty", "comment", "reverse", "search anchor", "skip", "conditional", "bytes", "long", "many"],
)
def test_a_wrong_pattern_is_refused_at_once(stop, error, message):
    with pytest.raises(error, match=message):
        BYTES.stream(stop=stop)


def test_opening_a_stream_has_one_deadline_too():
    with pytest.raises(ValueError, match="backtracks too much"):
        BYTES.stream(stop=[re.compile(r"(?:()|()){60}(?(1)(?!)|(?!))")] * 20)


def test_a_pattern_that_could_begin_anywhere_is_searched_for_only_in_recent_text(monkeypatch):
    original = re.compile("(?s)the.*[#@]")
    (pattern,) = stop_patterns.compile_stop_patterns([original])
    variant, searched_lengths = pattern.get_certain_variant(), []

    def record_search(text, start, end, *options):
        searched_lengths.append(end - start)
        return variant.search(text, start, end, *options)

    recording_variant = SimpleNamespace(
        search=record_search, match=variant.match, fullmatch=variant.fullmatch
    )
    monkeypatch.setitem(pattern._variants, pattern_variants.write_certain_variant, recording_variant)
    stream = SafeDecoder.from_token_bytes([b"the word ", b"#"]).stream(stop=original)
    stream.feed([0] * 1000 + [1])
    assert (stream.stop_reason, max(searched_lengths)) == ("the word " * 1000 + "#", 1009)


@pytest.mark.parametrize(("index", "is_found"), [(15, True), (16, False), (23, False), (24, True)])
def test_the_first_and_last_sixteen_old_partial_matches_are_followed(index, is_found):
    text = "".join(f"<{number}>" for number in range(40)) + "x" * 1100 + f"</{index}>"
    assert (stream_bytes(text, stop=re.compile(r"<(\d+)>.*</\1>"))[1] is not None) == is_found


def test_a_partly_matched_reference_in_a_lookahead_is_undecided():
    assert stream_bytes("<abc>abc", stop=re.compile(r"<(\w+)>(?!\1)")) == ("<abc>abc", None)


def test_every_ascii_character_is_translated_literally():
    for character in map(chr, range(128)):
        escaped = re.escape(character)
        for source in (f"é{escaped}{{2}}é", f"é[{escaped}è{escaped}{escaped}]+é"):
            match_text = f"é{character * 2}é"
            assert stream_bytes(f"é→é→{match_text}!", stop=re.compile(source)) == ("é→é→", match_text)
