"""Objects that have only `decode` and a size, and transformers tokenizers whose backend was replaced."""

import random
from contextlib import suppress
from functools import cache, partial
from types import SimpleNamespace

import pytest

from safedecode import SafeDecoder
from tests import custom, differential, real
from tests.case_types import SKIP_OPTIONS, TokenizerCase
from tests.promise_properties import PromiseProperties
from tests.tokenizer_cases import create_transformers_case

HELLO, WORLD, PAST_END = 15496, 995, 50300
RANK_COUNT = 2000


class ByteJoiningTokenizer:
    """A user's class over Llama 3's first ranks, with the error handling of `bytes.decode`."""

    def __init__(self, errors):
        self.errors = errors
        encoding = custom.create_encoding(RANK_COUNT)
        self.tokens = dict(enumerate(encoding.decode_tokens_bytes(range(RANK_COUNT))))
        self.tokens[RANK_COUNT + 1] = b"<end>"  # RANK_COUNT is a hole
        self.special_tokens = {"<end>": RANK_COUNT + 1}

    @property
    def vocab_size(self):
        return max(self.tokens) + 1

    def encode(self, text):
        return custom.create_encoding(RANK_COUNT).encode_ordinary(text)

    def decode(self, ids):
        return b"".join(self.tokens[token_id] for token_id in ids).decode(errors=self.errors)


class SentencePieceAdapter:
    """A user's class whose first token loses its space, and whose size is a method."""

    def get_vocab_size(self):
        return len(real.load_mistral_processor())

    def encode(self, text):
        return real.load_mistral_processor().encode(text, add_bos=True)

    def decode(self, ids):
        return real.load_mistral_processor().decode(ids)


def decode_unless_invalid_utf8(decode, ids, **options):
    with suppress(ValueError):
        return decode(ids, **options)
    return None


def create_byte_joining_case(errors):
    tokenizer = ByteJoiningTokenizer(errors)
    oracle = partial(decode_unless_invalid_utf8, tokenizer.decode)
    valid_ids = set(tokenizer.tokens)
    return TokenizerCase(
        tokenizer, oracle, tokenizer.encode, valid_ids, [{}], errors, has_inferred_table=errors == "strict"
    )


def create_adapter_case():
    tokenizer, processor = SentencePieceAdapter(), real.load_mistral_processor()
    return TokenizerCase(tokenizer, tokenizer.decode, processor.encode, range(len(processor)), [{}])


def create_fastokens_case():
    tokenizer = pytest.importorskip("fastokens").Tokenizer.from_file(download_gpt2_file())

    def encode(text):
        return tokenizer.encode(text).ids

    valid_ids = range(tokenizer.vocab_size)
    return TokenizerCase(
        tokenizer,
        tokenizer.decode,
        encode,
        valid_ids,
        SKIP_OPTIONS,
        is_picklable=False,
        has_inferred_table=True,
    )


def create_splintr_case(name):
    tokenizer = pytest.importorskip("splintr").Tokenizer.from_pretrained(name)
    oracle, valid_ids = partial(decode_unless_invalid_utf8, tokenizer.decode), set()
    for token_id in range(tokenizer.vocab_size):
        with suppress(ValueError):  # a hole
            tokenizer.decode_token_bytes(token_id)
            valid_ids.add(token_id)
    return TokenizerCase(
        tokenizer,
        oracle,
        tokenizer.encode_ordinary,
        valid_ids,
        [{}],
        is_picklable=False,
        has_inferred_table=True,
    )


def download_gpt2_file():
    return real.hf_hub_download(real.GPT2, "tokenizer.json")


@pytest.fixture
def patched_transformers():
    fastokens = pytest.importorskip("fastokens")
    fastokens.patch_transformers()
    yield
    fastokens.unpatch_transformers()


def create_patched_transformers_case():
    fastokens = pytest.importorskip("fastokens")
    fastokens.patch_transformers()
    try:
        tokenizer = real.load_hub_tokenizer.__wrapped__(real.GPT2)
    finally:
        fastokens.unpatch_transformers()
    assert type(tokenizer.backend_tokenizer).__module__.startswith("fastokens")
    return create_transformers_case(tokenizer, has_inferred_table=True)


CASE_FACTORIES = {
    "strict": partial(create_byte_joining_case, "strict"),
    "replace": partial(create_byte_joining_case, "replace"),
    "ignore": partial(create_byte_joining_case, "ignore"),
    "sentencepiece-adapter": create_adapter_case,
    "fastokens": create_fastokens_case,
    "fastokens-transformers": create_patched_transformers_case,
    "splintr-llama3": partial(create_splintr_case, "llama3"),
    "splintr-mistral": partial(create_splintr_case, "mistral_v1"),
}


@cache
def get_case(name):
    case = CASE_FACTORIES[name]()
    if case.errors == "strict":  # the wrapper replaces the bytes for which the native decoder raises
        case.errors = "replace"
    return case


@pytest.fixture(params=CASE_FACTORIES, scope="module")
def case(request):
    return get_case(request.param)


class TestPromises(PromiseProperties):
    pass


def test_random_sequences_agree_with_the_native_decoder(case):
    assert differential.check_random_sequences(case, random.Random(0), 100, "generic") > 20


def test_table_is_inferred_unless_decoding_hides_the_bytes():
    assert get_case("strict").decoder.has_table
    assert not get_case("replace").decoder.has_table
    assert not get_case("ignore").decoder.has_table


@pytest.mark.parametrize("name", ["fastokens", "fastokens-transformers", "splintr-llama3", "splintr-mistral"])
def test_libraries_stream_from_an_inferred_table(name):
    assert get_case(name).decoder.has_table


@pytest.mark.parametrize("name", ["strict", "splintr-llama3"])
def test_strict_decoder_loses_only_the_broken_bytes(name):
    case = get_case(name)
    ids = [*case.encode("a 🦙")[:-1], *case.encode(" b 語")]
    assert case.oracle(ids) is None
    assert case.decoder.decode(ids) == "".join(case.decoder.iter_text(ids)) == "a \ufffd b 語"


def test_decoder_whose_errors_carry_no_bytes_loses_only_the_broken_characters():
    class OpaqueErrorTokenizer(ByteJoiningTokenizer):
        def decode(self, ids):
            try:
                return super().decode(ids)
            except UnicodeDecodeError:
                raise RuntimeError("invalid UTF-8") from None

    tokenizer = OpaqueErrorTokenizer("strict")
    decoder, ids = SafeDecoder(tokenizer), [*tokenizer.encode("a🦙"), tokenizer.encode("🦙")[0], 65]
    assert decoder.decode(ids) == "".join(decoder.iter_text(ids)) == "a🦙\ufffdb"


def test_listed_special_tokens_are_skipped_on_request():
    decoder, ids = get_case("strict").decoder, [64, RANK_COUNT + 1, 65]
    assert decoder.decode(ids) == "a<end>b"
    assert decoder.decode(ids, skip_special_tokens=True) == "ab"
    assert "".join(decoder.iter_text(ids, skip_special_tokens=True)) == "ab"


def test_unknown_option_raises_the_native_error():
    with pytest.raises(TypeError, match="skip_specials"):
        get_case("strict").decoder.decode([64], skip_specials=True)


def test_growing_vocabulary_is_detected():
    tokenizer = ByteJoiningTokenizer("strict")
    decoder = SafeDecoder(tokenizer)
    tokenizer.tokens[RANK_COUNT + 2] = b"<tool>"
    assert decoder.decode([64, RANK_COUNT + 2]) == "a<tool>"


@pytest.mark.parametrize("size_attribute", ["vocab_size", "get_vocab_size", "n_vocab"])
@pytest.mark.parametrize("size", [128, lambda: 128], ids=["value", "method"])
def test_each_size_attribute_is_accepted(size_attribute, size):
    tokenizer = SimpleNamespace(decode=lambda ids: bytes(ids).decode(), **{size_attribute: size})
    decoder = SafeDecoder(tokenizer)
    assert decoder.decode([104, 128, 105]) == "".join(decoder.iter_text([104, -1, 105])) == "hi"


def test_decode_that_returns_bytes_keeps_its_return_type():
    class BytesTokenizer:
        n_vocab = 256

        @staticmethod
        def decode(tokens):
            return bytes(tokens)

    decoder, ids = SafeDecoder(BytesTokenizer()), [0xC3, 300, 0xA9]
    assert decoder.decode(tokens=ids) == "é".encode()
    assert list(decoder.iter_text(ids)) == ["é"]


def test_added_tokens_beyond_the_size_are_valid():
    class DelegatingTokenizer:
        """Like mlx-lm's wrapper. The `vocab_size` of transformers excludes added tokens."""

        def __init__(self, tokenizer):
            self.tokenizer = tokenizer

        def __getattr__(self, name):
            return getattr(self.tokenizer, name)

    tokenizer = real.load_hub_tokenizer.__wrapped__(real.GPT2)
    tokenizer.add_tokens(["<think>"])
    decoder, ids = SafeDecoder(DelegatingTokenizer(tokenizer)), [HELLO, 50257, PAST_END]
    assert decoder.decode(ids) == "".join(decoder.iter_text(ids)) == "Hello<think>"


def test_id_that_only_decode_supports_is_valid():
    tokenizer = ByteJoiningTokenizer("strict")
    tokenizer.decode_token_bytes = [tokenizer.tokens[token_id] for token_id in range(RANK_COUNT)].__getitem__
    text, report = SafeDecoder(tokenizer).decode_with_report([64, RANK_COUNT, RANK_COUNT + 1])
    assert (text, report.counts) == ("a<end>", {RANK_COUNT: 1})


def test_object_without_a_size_is_rejected_with_the_attribute_names():
    with pytest.raises(TypeError, match=r"from_token_bytes.*vocab_size, get_vocab_size, n_vocab"):
        SafeDecoder(SimpleNamespace(decode=lambda ids: ""))


def test_decode_batch_is_guarded():
    assert get_case("fastokens").decoder.decode_batch([[HELLO, -100], [PAST_END, WORLD]]) == [
        "Hello",
        " world",
    ]


@pytest.mark.usefixtures("patched_transformers")
def test_from_pretrained_and_streamers_work_with_patched_transformers():
    from safedecode.hf import TextIteratorStreamer

    decoder = SafeDecoder.from_pretrained(real.GPT2)
    assert decoder.decode([HELLO, PAST_END, WORLD]) == "Hello world"
    assert decoder.report.counts == {PAST_END: 1}
    streamer = TextIteratorStreamer(decoder.__wrapped__)
    streamer.put([HELLO])
    streamer.end()
    assert "".join(streamer) == "Hello"
    decoder.add_tokens(["<tool>"])
    assert decoder.decode([HELLO, 50257]) == "Hello<tool>"
