"""Custom decoding code gets a table where one is exact, and a window where none is."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from unicodedata import normalize

import pytest
import sentencepiece

from safedecode import SafeDecoder
from tests import custom, real, tokenizer_cases

SKIP = {"skip_special_tokens": True}
TEXT = "Tiếng Việt, 中文龘 and 🦙"


@pytest.mark.parametrize(
    "name", ["like-qwen", "like-glm", "like-kimi", "like-baichuan", "like-chatglm", "pooled"]
)
def test_each_custom_class_gets_a_byte_table(name):
    tokenizer_case = tokenizer_cases.get_case(name)
    decoder, ids = tokenizer_case.decoder, tokenizer_case.encode(TEXT)
    assert decoder.has_table
    assert b"".join(map(decoder.token_bytes, ids)).decode().strip() == TEXT
    assert decoder.token_spans(ids, **SKIP)[-1].end == len(tokenizer_case.native.decode(ids, **SKIP))
    for options in ({}, SKIP):
        pieces = list(decoder.iter_text(ids, **options))
        assert ("".join(pieces), pieces[-1]) == (TEXT, "🦙")


def test_unlisted_special_tokens_are_detected():
    decoder = tokenizer_cases.get_case("like-qwen").decoder
    stream = decoder.stream(stop="<|im_end|>", **SKIP)
    assert (stream.feed([64, 20_001, 65, 20_002, 66]), stream.stop_reason) == ("ab", "<|im_end|>")


def test_unconditional_cleanup_is_detected():
    native = custom.LikeInternLM()
    decoder, ids = SafeDecoder(native), [22557, 28705, 28723, 464, 28705, 1526, *real.LLAMA_EMOJI_IDS]
    assert decoder.has_table
    for options in ({}, SKIP):
        assert (
            "".join(decoder.iter_text(ids, **options)) == native.decode(ids, **options) == "Hello.' world🦙"
        )


def test_a_class_that_spaces_specials_has_a_table_only_when_they_are_skipped():
    decoder = tokenizer_cases.get_case("like-baichuan").decoder
    assert decoder.token_spans([22557, 2, 1526], **SKIP)[-1].bytes == b" world"
    with pytest.raises(ValueError, match="skip_special_tokens=True"):
        decoder.token_spans([22557, 2, 1526])


@pytest.mark.parametrize("rare_id", [17_001, 19_999, 243, 162])
def test_a_single_deviating_token_is_detected(rare_id):
    """Ids 243 and 162 are bytes that are not complete characters."""

    class DeviatingTokenizer(custom.LikeQwen):
        def _decode(self, token_ids, **options):
            return super()._decode([token_id + (token_id == rare_id) for token_id in token_ids], **options)

    decoder = SafeDecoder(DeviatingTokenizer())
    assert not decoder.has_table
    assert "".join(decoder.iter_text([64, rare_id, 65])) == decoder.__wrapped__.decode([64, rare_id, 65])


@pytest.mark.parametrize(
    ("rule", "text"),
    [(lambda text: text.replace("<n>", "\n"), "x<n>y"), (partial(normalize, "NFC"), "the\u0301 x")],
)
def test_a_multi_token_rule_is_detected(rule, text):
    class RewritingTokenizer(custom.LikeQwen):
        def _decode(self, token_ids, **options):
            return rule(super()._decode(token_ids, **options))

    decoder = SafeDecoder(RewritingTokenizer())
    ids = decoder.encode(text, add_special_tokens=False)
    assert ("".join(decoder.iter_text(ids)), decoder.has_table) == (rule(text), False)


def test_inference_runs_once_and_never_for_decode():
    class CountingTokenizer(custom.LikeQwen):
        decoded_id_count = 0

        def _decode(self, token_ids, **options):
            self.decoded_id_count += len(token_ids)
            return super()._decode(token_ids, **options)

    native = CountingTokenizer()
    assert (SafeDecoder(native).decode([64, -1, 65]), native.decoded_id_count) == ("ab", 2)
    SafeDecoder(native).stream(**SKIP)
    inference_id_count = native.decoded_id_count
    assert SafeDecoder(native).stream(**SKIP).feed([64] * 100) == "a" * 100
    assert 20_000 < inference_id_count <= native.decoded_id_count < inference_id_count + 10


def test_a_passthrough_sentencepiece_subclass_gets_a_table():
    class PassthroughProcessor(sentencepiece.SentencePieceProcessor):
        def decode(self, ids):
            return super().decode(ids)

    decoder = SafeDecoder(PassthroughProcessor(model_file=str(real.MISTRAL_FILE)))
    assert (decoder.token_bytes(243), decoder.stream([22557]).step(1526)) == (b"\xf0", " world")


def test_positional_options_reach_a_variadic_override():
    assert tokenizer_cases.get_case("pooled").decoder.decode([19556, 2, -1], True) == "Hello"


def test_sixteen_threads_share_one_inference():
    class CountingTokenizer(custom.LikeQwen):
        decoded_id_count = 0

        def _decode(self, token_ids, **options):
            CountingTokenizer.decoded_id_count += len(token_ids)
            return super()._decode(token_ids, **options)

    SafeDecoder(CountingTokenizer()).stream()
    single_thread_id_count, native = CountingTokenizer.decoded_id_count, CountingTokenizer()
    with ThreadPoolExecutor(16) as pool:
        assert set(pool.map(lambda _: SafeDecoder(native).stream().step(64), range(16))) == {"a"}
    assert CountingTokenizer.decoded_id_count < 2 * single_thread_id_count + 100
