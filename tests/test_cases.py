"""Small inputs on which native decoders and streamers fail."""

from functools import partial

import pytest

from safedecode import SafeDecoder
from tests import real

PROCESSOR, TRANSFORMERS = real.load_mistral_processor, real.load_mistral_transformers
GPT2, T5 = partial(real.load_hub_tokenizer, real.GPT2), partial(real.load_hub_tokenizer, real.T5)

# name: tokenizer loader, ids, expected text, invalid ids, stream options
CASES = {
    "output layer wider than the tokenizer": (PROCESSOR, [22557, 32005, 1526], "Hello world", [32005], {}),
    "first id past the end": (PROCESSOR, [32000], "", [32000], {}),
    "pad id of -1 does not wrap around": (PROCESSOR, [22557, -1], "Hello", [-1], {}),
    "labels padded with -100": (T5, [8774, -100, -100], "Hello", [-100, -100], {}),
    "padded vocabulary is reported": (GPT2, [15496, 50300, 995], "Hello world", [50300], {}),
    "invalid id inside a character": (PROCESSOR, [243, 162, 32001, 169, 156], "🦙", [32001], {}),
    "character in four bytes": (PROCESSOR, real.LLAMA_EMOJI_IDS, "🦙", [], {}),
    "incomplete character after a complete one": (
        TRANSFORMERS,
        [*real.LLAMA_EMOJI_IDS, 243],
        "🦙\ufffd",
        [],
        {},
    ),
    "lone lead byte after a newline": (TRANSFORMERS, [13, 243, 22557], "\n\ufffd Hello", [], {}),
    "real U+FFFD": (GPT2, [15496, 4210, 995, 13], "Hello\ufffd world.", [], {}),
    "incomplete last character": (GPT2, [64, 47249], "a\ufffd", [], {}),
    "first word keeps its space": (TRANSFORMERS, [1526], " world", [], {"prompt": [1, 22557]}),
    "space after a newline": (TRANSFORMERS, [13, 22557], "\n Hello", [], {}),
    "prompt ends inside a character": (GPT2, [247], "🦙", [], {"prompt": [21078, 12520, 99]}),
    "cleanup across tokens": (T5, [8774, 3, 5, 938, 15], "Hello. Bye", [], {}),
    "stop split over tokens": (GPT2, [17250, 198, 12982, 25, 995], "Hi", [], {"stop": ["\nUser:"]}),
    "earliest stop wins": (GPT2, [64, 1395, 275, 575], "a ", [], {"stop": ["Y", "X"]}),
}


@pytest.mark.parametrize(
    ("load_tokenizer", "ids", "expected", "invalid_ids", "options"), CASES.values(), ids=CASES
)
def test_text_and_report_equal_the_expected_values(load_tokenizer, ids, expected, invalid_ids, options):
    decoder = SafeDecoder(load_tokenizer())
    stream = decoder.stream(**options)
    assert "".join(map(stream.step, ids)) + stream.flush() == expected
    assert [entry.id for entry in stream.report.invalid] == invalid_ids
    if not options:
        assert decoder.decode(ids) == expected
        assert decoder.decode_with_report(ids) == (expected, stream.report)
