import copy
import gc
import pickle
import subprocess
import sys
import weakref
from importlib.metadata import version
from types import SimpleNamespace

import numpy as np
import pytest
import sentencepiece

import safedecode
from safedecode import SafeDecoder
from safedecode.decoder import get_engine
from tests import real, tokenizer_cases

CLONED_CASE_NAMES = [
    name for name in tokenizer_cases.NAMES if not name.startswith(("trained", "xlm", "tekken"))
]


def load_uncached_gpt2():
    return real.load_hub_tokenizer.__wrapped__(real.GPT2)


def test_importing_and_wrapping_loads_neither_transformers_nor_torch():
    code = (
        "import sys; from safedecode import *; "
        f"SafeDecoder.from_pretrained({str(real.MISTRAL_FILE)!r}).decode([1, -1]); "
        "assert not {'transformers', 'torch', 'tokenizers'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("unsupported", ["gpt2", None, {}, sentencepiece.SentencePieceProcessor])
def test_error_for_an_unsupported_object_lists_the_supported_classes(unsupported):
    with pytest.raises(
        TypeError, match=r"from_pretrained.*from_token_bytes.*SentencePieceProcessor.*Encoding.*Tokenizer"
    ):
        SafeDecoder(unsupported)


def test_processor_without_a_model_is_rejected():
    with pytest.raises(ValueError, match="has no model"):
        SafeDecoder(sentencepiece.SentencePieceProcessor())


def test_wrapper_proxies_the_original():
    original = load_uncached_gpt2()
    decoder = SafeDecoder(original)
    assert isinstance(decoder, type(original))
    assert isinstance(decoder, SafeDecoder)
    assert (len(decoder), decoder("Hello")["input_ids"]) == (50257, [15496])
    decoder.pad_token = decoder.eos_token
    assert original.pad_token_id == 50256
    assert SafeDecoder(decoder, on_invalid="clamp").__wrapped__ is original


def test_wrapper_of_a_processor_is_subscriptable_and_not_callable(mistral):
    assert not callable(mistral)
    assert mistral["▁Hello"] == 22557


@pytest.mark.parametrize("name", CLONED_CASE_NAMES)
@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda decoder: pickle.loads(pickle.dumps(decoder))]
)
def test_clone_keeps_the_options_and_has_empty_totals(name, clone):
    case = tokenizer_cases.get_case(name)
    decoder = SafeDecoder(case.native, on_invalid="replace", replacement="?", id_map={-100: None})
    ids = [*case.encode("A B"), -1, -100]
    text = decoder.decode(ids)
    cloned_decoder = clone(decoder)
    assert not cloned_decoder.report
    assert isinstance(cloned_decoder, SafeDecoder)
    assert cloned_decoder.decode(ids) == text


def test_pickle_is_unchanged_by_decoding(mistral):
    initial_pickle = pickle.dumps(mistral)
    mistral.decode([22557, -1])
    mistral.stream(stop="x").feed([22557, 243, -1])
    assert pickle.dumps(mistral) == initial_pickle


class UppercaseDecoder(SafeDecoder):
    def decode(self, ids, **options):
        return super().decode(ids, **options).upper()


def test_subclass_overrides_take_precedence():
    decoder = pickle.loads(pickle.dumps(UppercaseDecoder(real.load_mistral_processor())))
    assert (decoder.decode([22557, -1]), decoder.id_to_piece(-1)) == ("HELLO", "")


def test_misspelt_option_is_rejected(gpt2, mistral):
    for call in (
        lambda: gpt2.stream(stops=["x"]),
        lambda: mistral.decode_with_report([1], skip_specials=True),
    ):
        with pytest.raises(TypeError, match="unknown option"):
            call()


def test_mutation_through_the_wrapper_is_detected():
    decoder = SafeDecoder(load_uncached_gpt2())
    decoder.add_tokens(["<tool>"])
    assert decoder.decode([15496, 50257], skip_special_tokens=True) == "Hello<tool>"
    sibling = SafeDecoder(decoder, on_invalid="raise")
    decoder.add_special_tokens({"pad_token": "Hello"})
    assert sibling.decode([15496], skip_special_tokens=True) == ""
    assert decoder.decode([15496, 995], skip_special_tokens=True) == " world"
    assert not decoder.report


def test_loading_another_model_affects_decode_but_not_open_streams():
    decoder = SafeDecoder(sentencepiece.SentencePieceProcessor(model_file=str(real.MISTRAL_FILE)))
    stream = decoder.stream()
    decoder.Load(str(real.MISTRAL_V3_FILE))
    assert decoder.decode([22557]) == decoder.__wrapped__.decode([22557]) != "Hello"
    assert stream.step(22557) == "Hello"


@pytest.mark.parametrize(
    "read_added_token",
    [
        lambda decoder, stream: decoder.decode([50257]),
        lambda decoder, stream: decoder.batch_decode(np.array([[50257] * 2000]))[0][:6],
        lambda decoder, stream: decoder.convert_ids_to_tokens(50257),
        lambda decoder, stream: decoder.token_bytes(50257).decode(),
        lambda decoder, stream: decoder.token_spans([50257])[0].bytes.decode(),
        lambda decoder, stream: decoder.valid_mask(50258)[-1] and "<tool>",
        lambda decoder, stream: stream.step(50257),
    ],
)
def test_token_added_to_the_original_is_detected(read_added_token):
    original = load_uncached_gpt2()
    decoder = SafeDecoder(original)
    stream = decoder.stream()
    original.add_tokens(["<tool>"])
    assert read_added_token(decoder, stream) == "<tool>"
    assert not decoder.report


def test_changing_the_cleanup_flag_affects_decode_but_not_open_streams():
    original = real.load_hub_tokenizer.__wrapped__(real.T5)
    decoder = SafeDecoder(original)
    stream = decoder.stream()
    original.clean_up_tokenization_spaces = False
    assert decoder.decode([8774, 3, 5]) == "Hello ."
    assert stream.feed([8774, 3, 5]) == "Hello."


def test_refresh_and_a_new_wrapper_detect_a_mutation_of_the_original():
    original = load_uncached_gpt2()
    decoder = SafeDecoder(original)
    original.backend_tokenizer.decoder = None
    assert SafeDecoder(original).decode([15496, 995]) == "Hello Ġworld"
    decoder.refresh()
    assert decoder.decode([15496, 995]) == "Hello Ġworld"


def test_wrappers_of_one_tokenizer_share_one_table(gpt2):
    second_wrapper = SafeDecoder(gpt2.__wrapped__)
    second_wrapper.padding_side = second_wrapper.padding_side
    assert get_engine(second_wrapper).vocabulary is get_engine(gpt2).vocabulary


@pytest.mark.parametrize("name", [real.GPT2, real.WAV2VEC2])
def test_unreferenced_tokenizer_and_its_table_are_freed(name):
    decoder = SafeDecoder(real.load_hub_tokenizer.__wrapped__(name))
    decoder.stream(stop="x").step(5)
    references = weakref.ref(decoder.__wrapped__), weakref.ref(get_engine(decoder).vocabulary.valid_ids)
    del decoder
    gc.collect()
    gc.collect()
    assert [reference() for reference in references] == [None, None]


def test_valid_mask_has_the_requested_size(mistral):
    assert mistral.valid_mask(32032).tolist() == [True] * 32000 + [False] * 32
    assert mistral.valid_mask(3).tolist() == [True] * 3
    assert SafeDecoder(real.load_llama3()).valid_mask(128256).sum() == 128002
    for size in (-1, 2**40):
        with pytest.raises(ValueError, match="between 0 and 16,777,216"):
            mistral.valid_mask(size)


def test_version_equals_the_distribution_version():
    assert safedecode.__version__ == version("safedecode")


def test_wrapper_class_has_the_name_and_module_of_the_original_class(gpt2):
    assert str(type(gpt2)) == str(type(gpt2.__wrapped__))
    assert repr(pickle.loads(pickle.dumps(gpt2))).startswith("SafeDecoder(")


def test_error_for_a_tokenizer_container_names_the_attribute_to_wrap():
    container = SimpleNamespace(backend="sentencepiece", processor=real.load_mistral_processor())
    with pytest.raises(TypeError, match=r"Wrap its \.processor"):
        SafeDecoder(container)
