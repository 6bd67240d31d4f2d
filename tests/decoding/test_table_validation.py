"""A mismatch between an inferred table and the native decoder is reported, and later streams use a window."""

import pickle
import random
import re

import pytest

from safedecode import SafeDecoder
from tests import real, tokenizer_cases

WORDS = " Some plain words go here." * 120
RULES = {
    "think": (lambda text: re.sub("<think>.*?</think>", "", text), "<think>Hm.</think>"),
    "long think": (lambda text: re.sub("<think>.*?</think>", "", text), f"<think>{WORDS}</think>"),
    "end": (lambda text: text.partition("<|end|>")[0], "<|end|>"),
    "blank": (
        lambda text: re.sub(r"<\|blank_(\d)\|>", lambda match: " " * int(match[1]), text),
        "<|blank_4|>",
    ),
    "tab": (lambda text: text.replace("<|tab|>", "\t"), "<|tab|>"),
}


def create_tokenizer_with_rule(rule):
    class RuleTokenizer(type(real.load_hub_tokenizer(real.GPT2))):
        def decode(self, *args, **kwargs):
            return rule(super().decode(*args, **kwargs))

    return RuleTokenizer.from_pretrained(real.GPT2)


@pytest.mark.parametrize("name", RULES)
def test_a_mismatch_is_counted_and_logged_once_and_later_streams_use_the_window(name, caplog):
    rule, trigger = RULES[name]
    native = create_tokenizer_with_rule(rule)
    decoder, ids = SafeDecoder(native), native.encode(f"{WORDS} a{trigger}b.")
    for stream in [decoder.stream(), decoder.stream(stop="b.")]:
        stream.feed(ids)
        stream.flush()
        assert stream.report.rewrites == 1
    assert (caplog.text.count("text differed"), decoder.report.rewrites) == (1, 2)

    fallback_stream = SafeDecoder(native).stream()
    text = "".join(map(fallback_stream.step, ids)) + fallback_stream.flush()
    assert (text == native.decode(ids)) == (not fallback_stream.report.rewrites) == (name != "long think")
    assert decoder.token_bytes(995) == b" world"


@pytest.mark.parametrize("prefix_length", range(250, 258))
def test_a_mismatch_at_an_interval_boundary_is_detected_before_the_end(prefix_length):
    decoder = SafeDecoder(create_tokenizer_with_rule(RULES["tab"][0]))
    stream = decoder.stream()
    stream.feed([995] * prefix_length + decoder.encode("<|tab|>") + [995] * 300)
    assert stream.report.rewrites == 1


def test_removal_of_spaces_between_chinese_characters_is_detected_by_probing():
    native = create_tokenizer_with_rule(lambda text: re.sub("(?<=[一-鿿]) (?=[一-鿿])", "", text))
    stream = SafeDecoder(native).stream()
    assert (stream.feed(native.encode("你 好 吗 ok")) + stream.flush(), bool(stream.report)) == (
        "你好吗 ok",
        False,
    )


@pytest.mark.parametrize("name", ["like-qwen", "like-baichuan", "pooled", "byt5"])
def test_broken_and_truncated_characters_are_not_mismatches(name):
    tokenizer_case, rng = tokenizer_cases.get_case(name), random.Random(0)
    ids = tokenizer_case.encode("龘🦙 語 a é" * 200)
    corrupted_ids = [
        token_id if rng.random() < 0.95 else rng.choice([*ids[:9], *tokenizer_case.specials, -1])
        for token_id in ids
    ]
    for sequence in (ids, ids[1:-1], corrupted_ids):
        stream = tokenizer_case.decoder.stream(skip_special_tokens=True)
        stream.feed(sequence[:300])
        stream = pickle.loads(pickle.dumps(stream))
        stream.feed(sequence[300:])
        stream.flush()
        assert stream.report.rewrites == 0
