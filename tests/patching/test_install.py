"""`safedecode.install` on each library's decoding and look-up methods."""

import gc
import weakref

import pytest
import sentencepiece
import transformers

import safedecode
from safedecode import InvalidIdError, SafeDecoder
from safedecode.cli.demo import train_demo_model
from tests import custom, real, tokenizer_cases

IDS = [22557, 32005, 1526]


NAMES = ["mistral-sentencepiece", "gpt2", "bert-tokenizers", "llama3-tiktoken", "mistral-common", "tekken"]
NAMES += ["whisper", "wav2vec2", "marian", "like-baichuan", "like-qwen", "pooled"]


@pytest.mark.parametrize("name", NAMES + ["slow-bert-base-uncased"] * real.V4)
def test_invalid_ids_are_skipped_and_reported(name):
    tokenizer_case = tokenizer_cases.get_case(name)
    ids, native = tokenizer_case.encode("A B"), tokenizer_case.native
    text = native.decode(ids)
    with pytest.raises((LookupError, OverflowError, TypeError, ValueError)):
        native.decode([ids[0], 2**70, None])
    handle = safedecode.install()
    try:
        assert native.decode([ids[0], 2**70, None, *ids[1:]]) == text
        assert handle.report.counts == {2**70: 1, None: 1}
    finally:
        handle.uninstall()


def test_look_ups_batches_and_keywords(installation):
    processor, gpt2 = real.load_mistral_processor(), real.load_hub_tokenizer(real.GPT2)
    assert (processor.id_to_piece([22557, 32005]), processor.DecodeIds(input=IDS)) == (
        ["▁Hello", ""],
        "Hello world",
    )
    assert gpt2.batch_decode(sequences=[[15496, -100, 50256]], skip_special_tokens=True) == ["Hello"]
    assert gpt2.convert_ids_to_tokens([15496, -100]) == ["Hello", ""]
    assert real.load_llama3().decode_batch([[64, 128001]]) == ["a"]
    assert installation.report.invalid_count == 5


def test_policy_applies_to_ids_that_the_library_drops_silently(installation):
    gpt2, ids = real.load_hub_tokenizer(real.GPT2), [15496, 50300, 995]
    assert gpt2.convert_tokens_to_string(gpt2.convert_ids_to_tokens(ids)) == "Hello world"
    safedecode.install(on_invalid="replace", replacement="?")
    assert gpt2.decode(ids) == gpt2.backend_tokenizer.decode(ids) == "Hello? world"
    assert gpt2.backend_tokenizer.id_to_token(50300) is None  # as documented
    assert installation.report.counts == {50300: 3}


def test_validation_exhausts_no_iterator(installation):
    gpt2 = real.load_hub_tokenizer(real.GPT2)
    assert gpt2.batch_decode([filter(None, [15496, -100])]) == gpt2.batch_decode([iter([15496])]) == ["Hello"]
    assert real.load_mistral_processor().decode(input=iter(IDS)) == "Hello world"


def test_valid_ids_return_the_native_result(installation):
    mistral, ids = real.load_mistral_transformers(), [*real.LLAMA_EMOJI_IDS, 243]
    assert mistral.decode(ids) == "\ufffd" * 5 != SafeDecoder(mistral).decode(ids)


@pytest.mark.parametrize("method", ["decode", "_decode"])
def test_ids_that_a_subclass_shifts_are_validated_in_the_base_method(installation, method):
    base = type(real.load_hub_tokenizer(real.GPT2))

    def decode_shifted(self, token_ids, **options):
        return getattr(base, method)(self, [i - 1000 for i in token_ids], **options)

    tokenizer = type("Shifted", (base,), {method: decode_shifted}).from_pretrained(real.GPT2)
    safedecode.install(on_invalid="replace", replacement="?")
    assert tokenizer.decode([16496, 7, 51256]) == "Hello?<|endoftext|>"
    assert installation.report.counts == {-993: 1}


def test_ids_that_a_sentencepiece_subclass_shifts_are_validated_in_the_base_method(installation):
    class Shifted(sentencepiece.SentencePieceProcessor):
        def decode(self, ids):
            return super().decode([i - 20_000 for i in ids])

    safedecode.install(on_invalid="replace", replacement="?")
    assert Shifted(model_file=str(real.MISTRAL_FILE)).decode([42557, 7, 21526]) == "Hello? world"
    assert installation.report.counts == {-19993: 1}


def test_mutated_tokenizer_is_read_again_and_unreferenced_tokenizer_is_freed(installation):
    tokenizer, processor = (
        real.load_hub_tokenizer.__wrapped__(real.GPT2),
        real.load_mistral_processor.__wrapped__(),
    )
    assert (tokenizer.decode([50257]), processor.decode([22557])) == ("", "Hello")
    tokenizer.add_tokens(["<tool>"])
    processor.load_from_serialized_proto(train_demo_model().serialized_model_proto())
    assert (tokenizer.decode([50257]), processor.decode([22557])) == ("<tool>", "")
    reference, tokenizer = weakref.ref(tokenizer), None
    gc.collect()
    assert (reference(), installation.report.counts) == (None, {50257: 1, 22557: 1})


def test_unrelated_errors_propagate(installation):
    gpt2, processor = real.load_hub_tokenizer(real.GPT2), real.load_mistral_processor()
    for call in (lambda: gpt2.decode(["x"]), lambda: processor.decode([1], no_such_option=1)):
        with pytest.raises(TypeError) as error_info:
            call()
        assert "token id" not in str(error_info.value)
    assert not installation.report


def test_override_that_calls_super_runs_once(installation):
    class Exclaiming(sentencepiece.SentencePieceProcessor):
        def decode(self, ids):
            return super().decode(ids) + "!"

    assert Exclaiming(model_file=str(real.MISTRAL_FILE)).decode(IDS) == "Hello world!"


def test_super_call_returns_the_result_of_the_base_class(installation):
    class PassThroughProcessor(sentencepiece.SentencePieceProcessor):
        def decode(self, ids):
            return super().decode(ids)

        def id_to_piece(self, ids):
            return super().id_to_piece(ids)

    processor = PassThroughProcessor(model_file=str(real.MISTRAL_FILE))
    assert processor.id_to_piece(32005) == ""
    safedecode.install(on_invalid="replace")
    assert processor.decode(IDS) == "Hello⁇ world"
    assert processor.id_to_piece(IDS) == ["▁Hello", "⁇", "▁world"]


def test_install_and_uninstall_are_idempotent(caplog):
    native, processor = sentencepiece.SentencePieceProcessor.decode, real.load_mistral_processor()
    handle = safedecode.install(id_map={32005: "!"})
    assert (safedecode.install(), processor.decode(IDS)) == (handle, "Hello! world")
    assert (processor.decode([-1]), processor.decode([-1]), len(caplog.records)) == ("", "", 1)
    safedecode.install(on_invalid="raise")
    with pytest.raises(InvalidIdError):
        processor.decode([-2])
    handle.uninstall()
    handle.uninstall()
    assert (sentencepiece.SentencePieceProcessor.decode, handle.report.invalid_count) == (native, 4)


def test_wrapper_created_after_install_detects_holes_and_keeps_its_table(installation):
    class TokenizerWithHoles(custom.LikeBaichuan):
        vocab_size = 32002

    assert SafeDecoder(TokenizerWithHoles()).valid_mask(32002).sum() == 32000
    decoder = SafeDecoder(real.load_hub_tokenizer.__wrapped__(real.GPT2))
    assert decoder.decode_with_report([47249]).report.broken_characters == 1
    assert not installation.report


@pytest.mark.parametrize(
    "second_call", [{}, {"on_invalid": "replace"}, {"id_map": {}}, {"mask_logits": False}]
)
def test_second_install_keeps_the_options_that_it_does_not_name(installation, second_call):
    safedecode.install(on_invalid="replace", replacement="?")
    safedecode.install(**second_call)
    assert real.load_mistral_processor().decode(IDS) == "Hello? world"


def test_invalid_option_installs_nothing():
    original = sentencepiece.SentencePieceProcessor.decode
    with pytest.raises(ValueError, match="on_invalid"):
        safedecode.install(on_invalid="ignore")
    assert sentencepiece.SentencePieceProcessor.decode is original


def test_warning_names_the_mask_option_only_while_that_is_off(installation, caplog):
    processor = real.load_mistral_processor()
    processor.decode([32005])
    safedecode.install(mask_logits=True)
    processor.decode([32006])
    assert ["mask_logits=True" in message for message in caplog.messages] == [True, False]


@pytest.mark.skipif(not real.HAS_LLAMA_CPP, reason="needs llama-cpp-python")
def test_llama_cpp_ids_are_validated_before_the_native_call(installation):
    llama = tokenizer_cases.get_case("mistral-llama-cpp").native
    assert llama.detokenize([1, *IDS, -1]) == llama.tokenizer().detokenize(tokens=(1, *IDS)) == b"Hello world"
    assert installation.report.counts == {32005: 2, -1: 1}


@pytest.mark.parametrize("patch_target", ["class", "instance"])
@pytest.mark.parametrize(
    "load_tokenizer", [real.load_mistral_processor.__wrapped__, real.load_mistral_transformers.__wrapped__]
)
def test_patch_by_the_program_runs_once(installation, monkeypatch, load_tokenizer, patch_target):
    tokenizer = load_tokenizer()
    target = type(tokenizer) if patch_target == "class" else tokenizer
    assert tokenizer.decode(IDS) == "Hello world"
    native = target.decode
    with monkeypatch.context() as patch:
        patch.setattr(target, "decode", lambda *args: f"<{native(*args)}>")
        assert tokenizer.decode(IDS) == "<Hello world>"


def test_slow_subclass_shifts_ids_and_joins_the_placeholder_of_a_skipped_id(installation):
    class Shifted(transformers.ByT5Tokenizer):
        def decode(self, token_ids, **options):
            return super().decode([i - 1000 for i in token_ids], **options)

    tokenizer = Shifted()
    assert tokenizer.decode([1107, 5, 1108]) == "hi"
    assert tokenizer.convert_tokens_to_string(tokenizer.convert_ids_to_tokens([107, -100, 108])) == "hi"
