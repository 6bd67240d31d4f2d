"""A wrapper is never stale: each public way of changing the original is seen."""

import copy
import gc
import pickle
import weakref

import numpy as np
import pytest
import sentencepiece
import transformers
from tokenizers import Tokenizer, decoders, normalizers

from safedecode import SafeDecoder
from safedecode.cache import MAX_ENTRIES_PER_NAMESPACE, BoundedCache
from safedecode.cli.demo import train_demo_model
from safedecode.identity_map import IdentityMap
from tests import custom, real


def create_renamed_model():
    """Mistral's model with one piece changed, which no sample of pieces would find."""
    model = real.parse_model(real.MISTRAL_FILE.read_bytes())
    model.pieces[22557].piece = "▁Howdy"
    return model.SerializeToString()


@pytest.mark.parametrize(
    "change",
    [
        lambda processor: processor.Load(str(real.MISTRAL_V3_FILE)),
        lambda processor: processor.load(model_proto=create_renamed_model()),
        lambda processor: processor.load_from_serialized_proto(create_renamed_model()),
        lambda processor: processor.__init__(model_proto=create_renamed_model()),
    ],
)
def test_another_model_loaded_into_the_original(change):
    original = real.load_mistral_processor.__wrapped__()
    decoder = SafeDecoder(original)
    assert decoder.decode([22557]) == decoder.stream().step(22557) == "Hello"
    change(original)
    assert decoder.decode([22557]) == decoder.stream().step(22557) == original.decode([22557]) != "Hello"


@pytest.mark.parametrize(
    "change",
    [
        lambda tokenizer: tokenizer.add_special_tokens({"pad_token": "Hello"}),
        lambda tokenizer: tokenizer.add_special_tokens({"additional_special_tokens": ["Hello"]}),
        lambda tokenizer: tokenizer.add_tokens(["Hello"], special_tokens=True),
        lambda tokenizer: tokenizer.backend_tokenizer.add_special_tokens(["Hello"]),
    ],
)
def test_a_token_that_the_original_makes_special(change):
    original, ids = real.load_hub_tokenizer.__wrapped__(real.GPT2), [15496, 995]
    decoders = SafeDecoder(original), SafeDecoder(original.backend_tokenizer)
    assert {decoder.decode(ids, skip_special_tokens=True) for decoder in decoders} == {"Hello world"}
    change(original)
    assert original.decode(ids, skip_special_tokens=True) == " world"
    for decoder in decoders:
        assert decoder.decode(ids, skip_special_tokens=True) == " world"
        assert decoder.stream(skip_special_tokens=True).feed(ids) == " world"


def test_a_special_token_attribute_set_on_the_original():
    original = copy.deepcopy(real.create_marian())
    decoder, ids = SafeDecoder(original, on_invalid="unk"), original.encode("the world")
    before = decoder.decode(ids, skip_special_tokens=True)
    original.pad_token = original.convert_ids_to_tokens(ids[0])
    streamed = "".join(decoder.iter_text(ids, skip_special_tokens=True))
    assert streamed == original.decode(ids, skip_special_tokens=True) != before
    original.unk_token = original.pad_token
    assert decoder.sanitize([-1]) == ids[:1]


def test_wrapping_leaves_no_trace_in_the_originals_pickle():
    original = real.load_mistral_processor.__wrapped__()
    before = pickle.dumps(original)
    SafeDecoder(original).Load(str(real.MISTRAL_FILE))
    assert pickle.dumps(original) == before


def test_a_stream_pickled_after_a_token_was_added_knows_it():
    original = real.load_hub_tokenizer.__wrapped__(real.GPT2)
    stream = SafeDecoder(original).stream()
    original.add_tokens(["<tool>"])
    copied_stream = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(stream))))
    assert (copied_stream.feed([15496, 50257, 50258]), copied_stream.report.counts) == (
        "Hello<tool>",
        {50258: 1},
    )


@pytest.mark.parametrize(
    "load", [real.load_mistral_processor.__wrapped__, lambda: real.load_hub_tokenizer.__wrapped__(real.GPT2)]
)
def test_decode_set_on_the_instance(load):
    original = load()
    decoder, native = SafeDecoder(original), original.decode
    for change in (str.upper, str.swapcase):
        decoder.stream().step(1526)
        original.decode = lambda ids, change=change, **options: change(native(ids, **options))
        assert decoder.decode([1526, -1]) == "".join(decoder.iter_text([1526])) == change(native([1526]))


def test_errors_set_on_the_original():
    class WithErrors(custom.LikeQwen):
        errors = "replace"

        def _decode(self, token_ids, **options):
            return custom.create_encoding().decode(token_ids, errors=self.errors)

    original = WithErrors()
    decoder, ids = SafeDecoder(original), [64, 172, 65]
    assert "".join(decoder.iter_text(ids)) == "a\ufffdb"
    original.errors = "ignore"
    assert "".join(decoder.iter_text(ids)) == original.decode(ids) == "ab"


def test_added_tokens_assigned_to_the_original():
    original = custom.LikeBaichuan()
    decoder = SafeDecoder(original)
    for text in ("<one>", "<two>"):
        original.added_tokens_decoder = {32000: transformers.AddedToken(text)}
        assert "".join(decoder.iter_text([32000])) == original.decode([32000]) == text


def test_a_new_part_of_a_rust_tokenizer():
    original = real.load_hub_tokenizer.__wrapped__(real.GPT2)
    original.add_tokens(["<Tool>"])
    decoder, inner = SafeDecoder(original), original.backend_tokenizer
    for name, part in (("normalizer", normalizers.Lowercase()), ("decoder", decoders.Fuse())):
        setattr(inner, name, part)
        assert decoder.decode([995, 50257]) == original.decode([995, 50257])
    assert decoder.decode([995]) == "Ġworld"


def test_a_watched_method_still_pickles(gpt2):
    for method in (Tokenizer.add_tokens, type(gpt2.__wrapped__).add_tokens):
        assert pickle.loads(pickle.dumps(method)) is method


@pytest.mark.parametrize("is_direct", [True, False])
@pytest.mark.parametrize(
    "load", [real.load_mistral_processor.__wrapped__, real.load_mistral_transformers.__wrapped__]
)
def test_a_wrappers_decode_may_be_set_on_the_original(load, is_direct):
    original = load()
    decoder = SafeDecoder(original)
    original.decode = decoder.decode if is_direct else lambda ids, **options: decoder.decode(ids, **options)
    assert original.decode([22557, -1]) == SafeDecoder(original).stream().step(22557) == "Hello"
    assert decoder.report.counts == {-1: 1}


class AlwaysEqualProcessor(sentencepiece.SentencePieceProcessor):
    def __eq__(self, other):
        return isinstance(other, AlwaysEqualProcessor)

    def __hash__(self):
        return 0


class UnhashableProcessor(sentencepiece.SentencePieceProcessor):
    def __eq__(self, other):
        return self is other


class UnhashableByT5(transformers.ByT5Tokenizer):
    def __eq__(self, other):
        return self is other


@pytest.mark.quick
def test_tokenizers_that_compare_equal_have_separate_vocabularies():
    models = real.MISTRAL_FILE.read_bytes(), train_demo_model().serialized_model_proto()
    originals = [AlwaysEqualProcessor(model_proto=model) for model in models]
    texts = [SafeDecoder(original).decode([300, 301]) for original in originals]
    assert texts == [original.decode([300, 301]) for original in originals]
    assert texts[0] != texts[1]


@pytest.mark.quick
@pytest.mark.parametrize(
    "load", [lambda: UnhashableProcessor(model_file=str(real.MISTRAL_FILE)), UnhashableByT5]
)
def test_wrapping_stores_nothing_on_an_unhashable_tokenizer(load):
    original = load()
    attribute_names = set(vars(original))
    text = SafeDecoder(original).decode([100, -1])
    assert set(vars(original)) == attribute_names
    assert pickle.loads(pickle.dumps(original)).decode([100]) == text


@pytest.mark.quick
def test_a_new_instance_decode_at_the_address_of_a_freed_one():
    class DecodeWithCase:
        def __call__(self, ids):
            return self.convert_case(type(original).decode(original, ids))

    original = train_demo_model()
    ids = original.encode("Hello world")
    for convert_case in (str.upper, str.lower, str.swapcase):
        original.decode = DecodeWithCase()
        original.decode.convert_case = convert_case
        assert "".join(SafeDecoder(original).iter_text(ids)) == convert_case("Hello world")
        gc.collect()
        del original.decode


@pytest.mark.quick
@pytest.mark.parametrize("container", ["list", "numpy", "torch"])
def test_kept_special_tokens_are_keyed_by_their_current_contents(mistral, container):
    make_container = {"list": list, "numpy": np.array}.get(container) or pytest.importorskip("torch").tensor
    kept_ids = make_container([500] * 1100)
    for special_id, expected in ((1, "<s> Hello"), (2, "Hello</s>")):
        kept_ids[550] = special_id
        assert mistral.decode([1, 22557, 2], keep_special_tokens=kept_ids) == expected
        assert mistral.stream(keep_special_tokens=kept_ids).feed([1, 22557, 2]) == expected


@pytest.mark.quick
def test_kept_special_tokens_may_be_an_iterator(mistral):
    assert mistral.stream(keep_special_tokens=iter([2])).feed([1, 22557, 2]) == "Hello</s>"
    assert mistral.decode([[1, 22557, 2]], keep_special_tokens=iter([2])) == ["Hello</s>"]


@pytest.mark.quick
def test_a_key_without_weak_references_is_released_by_the_next_insertion():
    class Value:
        pass

    identity_map, live_key, dropped_key = IdentityMap(), [], []
    live_value = weakref.ref(identity_map.get_or_create(live_key, Value))
    dropped_value = weakref.ref(identity_map.get_or_create(dropped_key, Value))
    del dropped_key
    identity_map.get_or_create([], Value)
    assert dropped_value() is None
    assert identity_map.get(live_key) is live_value() is not None


@pytest.mark.quick
def test_a_full_namespace_is_evicted_and_the_others_are_kept():
    cache = BoundedCache()
    kept_value = cache.get_or_create(("kept",), object)
    first_value = cache.get_or_create(("full", 0), object)
    for number in range(1, MAX_ENTRIES_PER_NAMESPACE):
        cache.get_or_create(("full", number), object)
    assert cache.get_or_create(("full", 0), object) is first_value
    cache.get_or_create(("full", MAX_ENTRIES_PER_NAMESPACE), object)
    assert cache.get_or_create(("full", 0), object) is not first_value
    assert cache.get_or_create(("kept",), object) is kept_value
