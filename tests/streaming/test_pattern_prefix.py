"""Following a pattern's prefix gives the same results as running the pattern."""

import pickle
import random
import re

import pytest
import regex

from safedecode import SafeDecoder
from safedecode.streaming import pattern_variants, stop_patterns

pytestmark = pytest.mark.quick

ATOMS = ["a", "a", "b", "A", ":", r"\.", r"\n", "é", ".", r"\w", r"\d", r"\s", "[ab]", "[^a]", r"\x61", "🦙"]
GROUP_STARTS = ["(", "(?:", "(?:", "(?>", "(?i:"]
QUANTIFIERS = ["", "", "", "", "+", "*", "?", "+?", "*?", "??", "{2}", "++"]
LAZY_QUANTIFIER = re.compile(r"[+*?]\?")
ENDINGS = ["", "", "", "(?:a|:)", r"\b", "(?!a)", "(?<=a)", "|b:"]
TOKENS = [
    "a",
    "a",
    "b",
    "A",
    ":",
    ".",
    "\n",
    "é",
    "1",
    " ",
    "🦙",
    "aa",
    "ab",
    "a:",
    " a",
    "b.a",
    "\U00020000",
]
DECODER = SafeDecoder.from_token_bytes([token.encode() for token in TOKENS])


def generate_sequence(rng, depth):
    source = ""
    for _ in range(rng.randint(1, 4)):
        if depth and rng.random() < 0.2:
            alternatives = [generate_sequence(rng, depth - 1) for _ in range(rng.randint(1, 3))]
            atom = f"{rng.choice(GROUP_STARTS)}{'|'.join(alternatives)})"
        else:
            atom = rng.choice(ATOMS)
        has_inner_repeat = "+" in atom or "*" in atom  # a nested repeat could reach the time limit
        source += atom + rng.choice(["", "?"] if has_inner_repeat else QUANTIFIERS)
    return source


def observe_steps(pattern, ids, **options):
    stream = DECODER.stream(stop=pattern, **options)
    steps = [(stream.step(token_id), stream.held, stream.released) for token_id in ids]
    text = "".join(step[0] for step in steps) + stream.flush()
    return (text, stream.stop_reason, stream.consumed), steps


def is_compiled(pattern):
    (stop_pattern,) = stop_patterns.compile_stop_patterns([pattern])
    return pattern_variants.write_certain_variant in stop_pattern._variants


@pytest.mark.parametrize("library", [re, regex])
def test_a_pattern_gives_the_same_steps_after_an_empty_atomic_group_which_leaves_no_prefix(library):
    rng = random.Random(0)
    stopped_count = 0
    for _ in range(400):
        source, flags = (
            generate_sequence(rng, 2) + rng.choice(ENDINGS),
            rng.choice([0, 0, library.IGNORECASE]),
        )
        pattern, reference_pattern = (
            library.compile(source, flags),
            library.compile(f"(?>)(?:{source})", flags),
        )
        if pattern.match(""):
            continue
        for _ in range(5):
            ids, min_tokens = rng.choices(range(len(TOKENS)), k=12), rng.choice([0, 0, 6])
            expected_result, expected_steps = observe_steps(reference_pattern, ids, min_tokens=min_tokens)
            result, steps = observe_steps(pattern, ids, min_tokens=min_tokens)
            assert result == expected_result, (pattern, ids)
            # After a lazy repeat, `regex` may report a partial match that no text can complete.
            assert steps == expected_steps or LAZY_QUANTIFIER.search(source), (pattern, ids)
            stopped_count += result[1] is not None
    assert stopped_count > 300


@pytest.mark.parametrize("source", [r"\w+:\.1", r"(?i)a+:\.1", r"\s*a+:\.1(?!b)", r"(a|b:)+:\.1|b1"])
def test_a_pattern_is_compiled_only_when_its_prefix_matches(source):
    pattern = re.compile(source)
    stream = DECODER.stream(stop=pattern)
    assert (stream.feed([7, 5, 11, 13, 5]), stream.held) == ("é.", "aaa:.")
    assert (stream.copy().flush(), is_compiled(pattern)) == ("aaa:.", False)
    assert (stream.step(8) + stream.flush(), stream.stop_reason, is_compiled(pattern)) == ("", "aaa:.1", True)


def test_a_large_pattern_is_compiled_when_the_stream_opens():
    assert is_compiled(re.compile("ab{1000}"))


def test_copies_and_pickles_have_their_own_partial_matches():
    stream = DECODER.stream(stop=re.compile(r"a+:\."))
    stream.feed([11, 4])
    clones = [stream.copy(), pickle.loads(pickle.dumps(stream))]
    assert (stream.step(2), stream.step(5)) == ("aa:b", ".")
    assert [(clone.step(5), clone.stop_reason) for clone in clones] == [("", "aa:.")] * 2


def test_alternatives_past_the_position_limit_still_match():
    pattern = re.compile("|".join(f"{first}{'a' * 20}1" for first in "b:Aé "))
    for first_id in (2, 4, 3, 7, 9):
        stream = DECODER.stream(stop=pattern)
        assert (stream.feed([5, first_id, *[11] * 10, 8]), stream.stopped) == (".", True)
