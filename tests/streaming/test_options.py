"""A server's options on real vocabularies. `test_model.py` has them all together, on a small vocabulary."""

import random
import re

import pytest
import regex

from safedecode import SafeDecoder
from tests import real, tokenizer_cases

HELLO, WORLD, EOS = 22557, 1526, 2
RAW = {"clean_up_tokenization_spaces": False, "skip_special_tokens": True}
# Exact tables, an inferred table, and sliding windows.
NAMES = ["mistral-sentencepiece", "gpt2", "t5", "like-qwen", "whisper", "uppercase", "marian"]
WORDS = ["One", ".", " two", " 12", "3", "\n", " 日本語", "🦙", "é", " a", "b", ":", "//", " Hello"]
PATTERNS = [r"\d\d", r"\.\s*\w", r"(?i)hel+o", r"(?m)^\w", r"a(?=b)", r"(?<=o) \S", r"語.|b ", r":/+\d"]


class RandomReply:
    """A random prompt and reply. `texts[n]` has the complete characters of the first n ids."""

    def __init__(self, name, seed):
        self.tokenizer_case, self.rng = tokenizer_cases.get_case(name), random.Random(seed)
        self.options = RAW if hasattr(self.tokenizer_case.native, "clean_up_tokenization_spaces") else {}
        self.prompt = self.tokenizer_case.encode("a b")
        self.ids = self.tokenizer_case.encode("".join(self.rng.choices(WORDS, k=self.rng.randrange(1, 14))))
        self.texts = [self.decode(self.ids[:n]) for n in range(len(self.ids) + 1)]

    def decode(self, ids):
        before, whole = (self.tokenizer_case.oracle(self.prompt + part, **self.options) for part in ([], ids))
        return whole[len(before) :].rstrip("\ufffd")

    def stream(self, **settings):
        return self.tokenizer_case.decoder.stream(self.prompt, **settings, **self.options)

    def draw_stops(self):
        text, rng = self.texts[-1] + "ab", self.rng
        starts = rng.choices(range(len(text)), k=rng.randrange(3))
        strings = [text[index : index + rng.randint(1, 5)] + rng.choice(["", "", "~"]) for index in starts]
        return strings + [rng.choice([re, regex]).compile(p) for p in rng.sample(PATTERNS, rng.randrange(2))]

    def find_first_stop(self, stops, first_id):
        """(ids taken, end, start) of the first match that an id after `first_id` completes."""
        for n in range(first_id + 1, len(self.texts)):
            new = [spans[0] for stop in stops if (spans := self.find_new_spans(stop, n))]
            if new:
                return n, *min((end, start) for start, end in new)
        return None

    def find_new_spans(self, stop, n):
        pattern = re.compile(re.escape(stop)) if isinstance(stop, str) else stop

        def find_spans(text):
            matches = filter(None, (pattern.match(text, index) for index in range(len(text))))
            return [m.span() for m in matches]

        old = find_spans(self.texts[n - 1])
        return [span for span in find_spans(self.texts[n]) if span not in old]


@pytest.fixture(params=NAMES)
def cases(request):
    return [RandomReply(request.param, seed) for seed in range(150)]


def test_strings_and_patterns_stop_at_the_first_match_after_min_tokens(cases):
    stopped = 0
    for case in cases:
        stops, minimum, include = case.draw_stops(), case.rng.choice([0, 0, 1, 3, 6]), case.rng.random() < 0.3
        stream = case.stream(stop=stops, min_tokens=minimum, include_stop=include)
        text = "".join(map(stream.step, case.ids)) + stream.flush()
        expected = case.texts[-1], None, len(case.ids)
        if first_stop := case.find_first_stop(stops, minimum):
            n, end, start = first_stop
            cut = end if include else start
            expected, stopped = (case.texts[n][:cut], case.texts[n][start:end], n), stopped + 1
        assert (text, stream.stop_reason, stream.consumed) == expected, (
            stops,
            minimum,
            include,
            case.texts[-1],
        )
    assert stopped > 20


def test_healed_text_is_neither_emitted_nor_seen_by_stops(cases):
    for case in cases:
        whole, rng = case.texts[-1], case.rng
        healed, stop = whole[: rng.randrange(6)] + rng.choice(["", "", "~"]), whole[:1] or "x"
        stream = case.stream(healed=healed, stop=stop)
        assert stream.feed(case.ids) + stream.flush() == whole.removeprefix(healed).partition(stop)[0]


def test_peek_and_held_follow_the_whole_text(cases):
    for case in cases:
        stream, emitted = case.stream(stop=case.draw_stops()), ""
        for n, token_id in enumerate(case.ids):
            assert emitted + stream.held == case.texts[n]
            assert (stream.peek(-100), stream.peek(token_id)) == ("", case.texts[n + 1][len(case.texts[n]) :])
            stream.peek(case.rng.choice(case.ids))
            emitted += stream.step(token_id)
            if stream.stopped:
                break
        assert not stream.report


def test_released_counts_the_ids_whose_text_is_emitted(cases):
    for case in cases:
        decoder, texts = case.tokenizer_case.decoder, case.texts
        # An id's text ends with the first character that is whole at it or after it, if it leaves one open.
        is_open = [
            case.tokenizer_case.oracle(case.prompt + case.ids[: n + 1], **case.options).endswith("\ufffd")
            for n in range(len(case.ids))
        ]
        spans = [(len(texts[n]), len(texts[n + 1]) + is_open[n]) for n in range(len(case.ids))]
        if decoder.has_table:
            actual_spans = decoder.token_spans(case.ids, prompt=case.prompt, **case.options)
            assert [(span.start, span.end) for span in actual_spans] == spans
        stream, emitted, before = case.stream(stop=case.draw_stops()), "", 0
        for n, token_id in enumerate(case.ids, 1):
            emitted += stream.step(token_id)
            if stream.stopped:
                minimum = sum(start < len(emitted) for start, _ in spans[:n])
                maximum = minimum + sum(start == end == len(emitted) for start, end in spans[minimum:n])
                assert minimum <= stream.released <= maximum or not decoder.has_table
            else:
                assert stream.released == next(
                    (index for index in range(n) if spans[index][1] > len(emitted)), n
                )
            assert stream.released >= before
            before = stream.released
            if stream.stopped:
                break


@pytest.mark.parametrize("name", ["smollm2", "like-qwen", "pooled", "whisper"])
def test_a_stop_sees_the_skipped_specials_that_it_names_and_no_others(name):
    tokenizer_case, rng, stopped = tokenizer_cases.get_case(name), random.Random(0), 0
    specials = {i: tokenizer_case.oracle([i]) for i in sorted(tokenizer_case.specials)[:2]}
    id_runs = [*([i] for i in specials), *map(tokenizer_case.encode, ("a", "b", "\n"))]
    for _ in range(400):
        ids = [i for run in rng.choices(id_runs, k=rng.randrange(9)) for i in run]
        stop = "".join(rng.choices([*specials.values(), "a", "b", "\n"], k=rng.randint(1, 3)))
        stream = tokenizer_case.decoder.stream(stop=stop, **RAW)
        text = stream.feed(ids) + stream.flush()
        visible_ids = [i for i in ids if i not in specials or specials[i] in stop]
        before, first_stop, _ = tokenizer_case.oracle(
            visible_ids, clean_up_tokenization_spaces=False
        ).partition(stop)
        expected = re.sub("|".join(map(re.escape, specials.values())), "", before)
        assert (text, stream.stop_reason) == (expected, first_stop or None), (stop, ids)
        stopped += stream.stopped
    assert stopped > 50


@pytest.mark.parametrize("name", ["smollm2", "mistral-transformers", "like-qwen", "pooled", "whisper"])
def test_kept_specials_stay_as_if_only_the_others_were_left_out(name):
    tokenizer_case, rng = tokenizer_cases.get_case(name), random.Random(0)
    specials = sorted(tokenizer_case.specials)[:3]
    id_runs = [*([i] for i in specials), *map(tokenizer_case.encode, ("a", " b", "é"))]
    for _ in range(100):
        ids, kept = (
            [i for run in rng.choices(id_runs, k=6) for i in run],
            rng.sample(specials, rng.randrange(3)),
        )
        expected = tokenizer_case.oracle(
            [i for i in ids if i not in specials or i in kept], clean_up_tokenization_spaces=False
        )
        options = RAW | {"keep_special_tokens": [rng.choice([i, tokenizer_case.oracle([i])]) for i in kept]}
        decoder = tokenizer_case.decoder
        assert decoder.decode(ids, **options) == "".join(decoder.iter_text(ids, **options)) == expected
        assert decoder.batch_decode([ids], **options) == [expected]


def test_a_stop_across_a_skipped_special():
    decoder = tokenizer_cases.get_case("smollm2").decoder
    stream = decoder.stream(stop="<|im_start|>user", skip_special_tokens=True)
    released = [(stream.step(i), stream.released) for i in decoder.encode("Hi\n<|im_start|>user\nmore")]
    assert released[:4] == [("Hi", 1), ("\n", 2), ("", 2), ("", 2)]
    assert stream.stop_reason == "<|im_start|>user"


def test_text_held_for_cleanup_comes_before_a_special_that_a_stop_names(t5):
    for ids, stop in (([8774, 3, 1], "</s>"), ([8774, 3, 1, 15], "</s>e"), ([8774, 3, 1, -1, 15], "</s>e")):
        assert "".join(t5.iter_text([*ids, 8774], stop=stop, skip_special_tokens=True)) == "Hello "


@pytest.mark.parametrize("keep", [["[TOOL_CALLS]"], "[TOOL_CALLS]", [9], 9, {9, 4344, -100}], ids=str)
def test_a_kept_special(keep):
    decoder = tokenizer_cases.get_case("tekken").decoder
    assert decoder.decode([9, 4344, 2], keep_special_tokens=keep) == "[TOOL_CALLS][]"
    with pytest.raises(ValueError, match="', which is not a token"):
        decoder.stream(keep_special_tokens=["[TOOL_CALL]"])


def test_sentencepiece_keeps_a_control_piece(mistral):
    assert mistral.decode([1, HELLO, EOS], keep_special_tokens=["</s>"]) == "Hello</s>"


@pytest.mark.parametrize(
    ("prompt", "ids", "spans"),
    [
        ([1, HELLO], [WORLD, 28808], [(0, 6), (6, 7)]),
        ([1], [WORLD, 28808], [(0, 5), (5, 6)]),
        ([HELLO, 243, 162], [169, 156, WORLD], [(0, 1), (0, 1), (1, 7)]),
        ([HELLO, 243], [162, WORLD], [(0, 0), (0, 6)]),
    ],
)
def test_spans_after_a_prompt(mistral, prompt, ids, spans):
    assert [(span.start, span.end) for span in mistral.token_spans(ids, prompt=prompt)] == spans


def test_a_feed_that_fails_after_a_stop_leaves_the_stream_running(gpt2):
    stream = gpt2.stream(stop="world")
    with pytest.raises(TypeError):
        stream.feed([15496, 995, "x"])
    assert (stream.stopped, stream.stop_reason, stream.released, stream.step(13)) == (False, None, 0, ".")


@pytest.mark.parametrize("kept", ["<|startofprev|>", "<|startoftranscript|>"])
def test_keeping_a_special_of_whisper_neither_shows_its_prompt_nor_hides_the_rest(kept):
    decoder = tokenizer_cases.get_case("whisper").decoder
    prompt, reply = decoder.get_prompt_ids("secret").tolist(), [50258, 50259, 50359, 2425, 50257]
    options = {"skip_special_tokens": True, "keep_special_tokens": kept}
    streamed = "".join(decoder.iter_text(prompt + reply, **options))
    assert decoder.decode(prompt + reply, **options) == streamed == f"{kept} Hello"
    assert "".join(decoder.iter_text(reply[1:], prompt=prompt + reply[:1], **options)) == " Hello"


@pytest.mark.parametrize("healed", [".", " ."])
def test_healed_text_is_found_after_cleanup(healed):
    stream = tokenizer_cases.get_case("t5").decoder.stream(
        [8774], healed=healed, clean_up_tokenization_spaces=True
    )
    assert stream.feed([3, 5, 416]) + stream.flush() == " next"


def test_released_does_not_depend_on_earlier_streams():
    bert, released = SafeDecoder(real.load_hub_tokenizer.__wrapped__(real.BERT)), []
    for stop in ("b c", (), "b c"):
        stream = bert.stream(stop=stop, clean_up_tokenization_spaces=True)
        stream.feed(bert.encode("a ' b c", add_special_tokens=False))
        released.append(stream.released)
    assert released[::2] == [2, 2]


@pytest.mark.parametrize("stop", ["hello [SEP]", " [SEP]", "[SEP] next"])
def test_a_stop_may_name_a_skipped_special_with_its_space(stop):
    bert = SafeDecoder(real.load_hub_tokenizer(real.BERT))
    stream = bert.stream(stop=stop, skip_special_tokens=True)
    text = stream.feed(bert.encode("oh hello [SEP] next", add_special_tokens=False))
    assert (text, stream.stop_reason) == ("oh " if stop[0] == "h" else "oh hello", stop)


@pytest.mark.parametrize("name", ["gpt2", "whisper"])
def test_a_character_cut_by_the_length_limit_is_dropped_and_counted(name):
    tokenizer_case = tokenizer_cases.get_case(name)
    for text, cut in (("a🦙", -1), ("a\ufffd", None)):
        stream = tokenizer_case.decoder.stream()
        shown = stream.feed(tokenizer_case.encode(text)[:cut]) + stream.flush(drop_unfinished=True)
        assert (shown, stream.report.broken_characters) == (("a", 1) if cut else (text, 0))


def test_released_counts_the_ids_however_the_same_bytes_were_split(gpt2):
    for ids in ([8582], [172, 253], [8582]):  # the first two bytes of an emoji
        stream = gpt2.stream([15496])
        assert (stream.feed(ids), stream.released) == ("", 0)


def test_of_two_stops_that_differ_by_a_skipped_special_the_longer_wins(mistral):
    stream = mistral.stream([HELLO], stop=[" world", "</s> world"])
    assert (stream.feed([EOS, WORLD]), stream.stop_reason) == ("", "</s> world")
