"""Every option and every call of a stream together, against the model."""

import copy
import pickle
import re
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from operator import methodcaller

import pytest
import regex
import transformers
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test
from tokenizers import Tokenizer, decoders, models

from safedecode import InvalidIdError, SafeDecoder
from tests import custom, real
from tests.streaming.model import Model, PolicyError

pytestmark = pytest.mark.quick

# So few tokens that stops meet them often. C3 A9 is "é", E6 97 A0 is "无", and 80 and A0 end any character.
TOKENS = [
    b"a",
    b"b",
    b"ab",
    b" a",
    b" ",
    b".",
    b"?",
    b"b.a",
    b"\xc3",
    b"\xa9b",
    b"a\xe6\x97",
    b"\xa0",
    b"\x80",
]
FULL_STOP, QUESTION, A0, X80 = 5, 6, 11, 12
PROMPT_ID = 0
SPECIALS = {13: "<s>", 14: "<e>"}
ADDED, OUT_OF_RANGE = 15, 999

IDS = st.sampled_from([0, 1, 0, 1, 2, 13, *range(ADDED + 1), OUT_OF_RANGE, -100, None])
RUNS = st.lists(IDS, min_size=1, max_size=6)
STRINGS = st.lists(st.sampled_from([*"abab .?é\ufffd", "<s>", "<e>"]), min_size=1, max_size=3).map("".join)
SOURCES = [
    r"a+b",
    r"b\.?a",
    r"(?<=a)b",
    r"(?<!b)a ",
    r"a(?=b\.)",
    r"([ab]) \1",
    r"<s>[ab]",
    r"[.?]{2}",
    r"aba|b",
]
SOURCES += [
    r"b+",
    r"^b",
    r"(?s)\..*\?",
    r"ab\b",
    r"\bb",
    r"\.(?!a)",
    r"a(?!b\.)",
    r"b$",
    r"ab|<s>a",
    r"b<\w>",
    r"s|<s>b",
]
PATTERNS = st.builds(
    lambda library, source: library.compile(source), st.sampled_from([re, regex]), st.sampled_from(SOURCES)
)
STOPS = st.lists(STRINGS | PATTERNS, max_size=3)
STOP_IDS = st.lists(st.sampled_from([FULL_STOP, 8, 14, OUT_OF_RANGE]), max_size=1)
OPTIONS = st.fixed_dictionaries(
    {
        "stop": STOPS,
        "stop_ids": STOP_IDS,
        # A marker that ends the prompt does not wait, which test_stops.py covers.
        "stop_after": st.none()
        | st.none()
        | STRINGS.filter(lambda marker: not any(text.endswith(marker) for text in ("a", "aa", "aab"))),
        "include_stop": st.booleans(),
        "min_tokens": st.sampled_from([0, 0, 2, 5]),
        "healed": st.sampled_from(["", "", "a", "ab"]),
    }
)


def raise_policy_error(token_id):
    raise PolicyError


# The decoder's options, and what the model makes of an invalid id.
POLICIES = [
    ({}, lambda i: None),
    ({"on_invalid": "replace", "replacement": "?"}, lambda i: QUESTION),
    ({"on_invalid": "raise"}, raise_policy_error),
    (
        {"on_invalid": "raise", "id_map": {OUT_OF_RANGE: 13, -100: None}},
        lambda i: 13 if i == OUT_OF_RANGE else None if i == -100 else raise_policy_error(i),
    ),
    ({"on_invalid": "clamp"}, lambda i: None if i is None else 0 if i < 0 else 14),
]


def create_small_tokenizer(has_table):
    pieces = ["".join(map(custom.get_byte_alphabet().get, token)) for token in TOKENS]
    tokenizer = Tokenizer(models.WordLevel({token: i for i, token in enumerate(pieces)}, "a"))
    # No table can express a step that comes after the bytes are joined.
    tokenizer.decoder = decoders.Sequence(
        [decoders.ByteLevel(), *[decoders.Replace("z", "Z")] * (not has_table)]
    )
    tokenizer.add_special_tokens(list(SPECIALS.values()))
    return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer)


@cache
def decode_natively(skip, taken):
    ids = [i for i in taken if i is not None]
    return create_oracle().decode(ids, skip_special_tokens=skip, clean_up_tokenization_spaces=False)


@cache
def create_oracle():
    tokenizer = create_small_tokenizer(True)
    tokenizer.add_tokens(["<n>"], special_tokens=True)
    return tokenizer


class StreamMachine(RuleBasedStateMachine):
    """Two streams of one tokenizer, which share its cache, and their copies. Each has its own model."""

    def __init__(self, has_table):
        super().__init__()
        self.native, self.has_table, self.size = create_small_tokenizer(has_table), has_table, ADDED

    @initialize(
        policy=st.sampled_from(POLICIES), cleanup=st.booleans(), first_options=OPTIONS, second_options=OPTIONS
    )
    def open(self, policy, cleanup, first_options, second_options):
        self.decoder, self.pairs = SafeDecoder(self.native, **policy[0]), []
        assert self.decoder.has_table == self.has_table
        for skip, options in ((True, first_options), (False, second_options)):
            stream = self.decoder.stream(
                [PROMPT_ID], skip_special_tokens=skip, clean_up_tokenization_spaces=cleanup, **options
            )
            model = Model(
                partial(decode_natively, skip),
                cache(real.apply_cleanup) if cleanup else str,
                [A0, X80],
                (SPECIALS | {ADDED: "<n>"} if skip else {}).get,
                lambda i: i in range(self.size),
                policy[1],
                **options,
            )
            self.pairs.append((stream, model))

    def apply_call(self, call, ids):
        for stream_index, (stream, model) in enumerate(self.pairs):
            next_model, released = copy.copy(model), stream.released
            if model.flushed:
                with pytest.raises(ValueError, match="flushed"):
                    call(stream)
                continue
            try:
                text = "".join(map(next_model.step, ids))
            except PolicyError:
                with pytest.raises(InvalidIdError):
                    call(stream)
            else:
                assert call(stream) == text
                self.pairs[stream_index] = stream, next_model
            assert stream.released >= released or stream.stopped

    @rule(ids=RUNS)
    def step(self, ids):
        for token_id in ids:
            self.apply_call(methodcaller("step", token_id), [token_id])
            self.check_agreement()

    @rule(ids=RUNS)
    def feed(self, ids):
        self.apply_call(lambda stream: stream.feed(ids), ids)

    @rule(token_id=IDS)
    def peek(self, token_id):
        totals = self.decoder.report
        for stream, model in self.pairs:
            assert stream.peek(token_id) == model.peek(token_id)
        assert self.decoder.report == totals

    @rule(ids=RUNS)
    def would_stop(self, ids):
        totals = self.decoder.report
        for stream, model in self.pairs:
            next_model = copy.copy(model)
            with suppress(PolicyError):
                "".join(map(next_model.step, () if model.flushed else ids))
            assert stream.would_stop(ids) == (next_model.stopped or next_model.flushed)
        assert self.decoder.report == totals

    @rule(stream_index=st.integers(0, 1), token_id=IDS)
    def copy(self, stream_index, token_id):
        """The original then goes another way."""
        stream, model = self.pairs[stream_index]
        self.pairs[stream_index] = stream.copy(), model
        if token_id in range(ADDED) and not model.flushed:
            assert stream.step(token_id) == copy.copy(model).step(token_id)

    @rule(stream_index=st.integers(0, 1))
    def pickle(self, stream_index):
        """It knows the tokens that were added before, and no later one."""
        stream, model = self.pairs[stream_index]
        known = [i for i in range(self.size) if model.is_valid(i)]
        self.pairs[stream_index] = (
            pickle.loads(pickle.dumps(stream)),
            replace(model, is_valid=known.__contains__),
        )

    @rule(stop=STOPS, stop_ids=STOP_IDS)
    def set_stops(self, stop, stop_ids):
        for stream, model in self.pairs:
            stream.set_stops(stop, stop_ids)
            model.set_stops(stop, stop_ids)

    @rule()
    def add_a_token(self):
        self.native.add_tokens(["<n>"], special_tokens=True)
        self.size = ADDED + 1
        self.step([ADDED])

    @rule(stream_index=st.integers(0, 7), drop_unfinished=st.booleans())
    def flush(self, stream_index, drop_unfinished):
        for stream, model in self.pairs[stream_index : stream_index + 1]:
            assert stream.flush(drop_unfinished=drop_unfinished) == model.flush(drop_unfinished)

    @invariant()
    def check_agreement(self):
        for stream, model in self.pairs:
            assert (stream.consumed, stream.stopped, stream.stop_reason) == (
                len(model.items),
                model.stopped,
                model.stop_reason,
            )
            assert model.emitted + stream.held == (
                model.emitted if model.stopped or model.flushed else model.get_complete_characters()
            )
            assert tuple(entry[:2] for entry in stream.report.invalid) == model.invalid
            if self.has_table:  # a native decoder does not tell
                assert stream.report.broken_characters == model.count_broken_characters()
            assert model.healed or stream.released == model.get_released()
            assert stream.marker_found == (model.stop_after is None)

    def teardown(self):
        for stream_index in range(len(getattr(self, "pairs", ()))):
            self.flush(stream_index, False)


@pytest.mark.parametrize("has_table", [True, False], ids=["table", "window"])
def test_a_stream_does_what_the_manual_says(has_table):
    run_state_machine_as_test(
        partial(StreamMachine, has_table),
        settings=settings(max_examples=500, stateful_step_count=25, report_multiple_bugs=False),
    )
