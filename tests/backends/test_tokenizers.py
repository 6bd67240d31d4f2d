import asyncio
import copy

import pytest
from tokenizers import ByteLevelBPETokenizer, Regex, Tokenizer, decoders, models

from safedecode import SafeDecoder
from tests import custom, real


def wrap_word_level(vocabulary, decoder=None):
    tokenizer = Tokenizer(models.WordLevel(vocabulary, "a"))
    if decoder:
        tokenizer.decoder = decoder
    return SafeDecoder(tokenizer)


def test_every_method_is_guarded_and_skips_specials_by_default():
    decoder = SafeDecoder(real.load_hub_tokenizer(real.GPT2).backend_tokenizer)
    rows = [[15496, -100, 50256]]
    assert decoder.decode_batch(rows) == decoder.batch_decode(rows) == ["Hello"]
    assert decoder.decode(rows[0], False) == "Hello<|endoftext|>"
    if hasattr(decoder, "async_decode_batch"):  # from version 0.22
        assert asyncio.run(decoder.async_decode_batch(rows)) == ["Hello"]
    assert (decoder.id_to_token(15496), decoder.id_to_token(50257), decoder.id_to_token(-1)) == (
        "Hello",
        "",
        "",
    )


def test_ids_beyond_the_vocabulary_size_are_valid():
    text, report = wrap_word_level({"a": 0, "b": 500}).decode_with_report([0, 1, 500, 501])
    assert (text, [entry.reason for entry in report.invalid]) == ("a b", ["unassigned", "too_large"])


def test_id_above_the_size_limit_is_rejected():
    with pytest.raises(ValueError, match="highest token id"):
        wrap_word_level({"a": 0, "b": 2**31})


def test_both_ids_of_a_duplicate_piece_are_valid():
    decoder = SafeDecoder(Tokenizer(models.Unigram([("a", 0), ("b", 0), ("a", 0)], 0)))
    assert decoder.decode([0, 1, 2]) == decoder.__wrapped__.decode([0, 1, 2]) == "a b a"


def test_special_token_added_again_as_ordinary_matches_the_native_decoder():
    decoder = wrap_word_level({"a": 0})
    decoder.add_special_tokens(["<x>"])
    decoder.add_tokens(["<x>"])
    assert decoder.decode([1, 0]) == decoder.__wrapped__.decode([1, 0])


def test_assigning_a_decoder_is_detected():
    decoder = SafeDecoder(copy.deepcopy(real.load_hub_tokenizer(real.BERT).backend_tokenizer))
    ids = decoder.encode("unaffordable").ids
    decoder.decoder = decoders.Fuse()
    assert decoder.decode(ids) == "una##ff##ord##able"


def test_chain_that_panics_natively_is_decoded():
    decoder = wrap_word_level(
        {"a": 0, " ": 1}, decoders.Sequence([decoders.Fuse(), decoders.Strip(" ", 1, 2)])
    )
    assert decoder.batch_decode([[], [1], [1, 0, 1, 1, 1]]) == ["", "", "a "]


def test_substitute_adds_no_probe_text_when_the_chain_strips_trailing_letters():
    native = wrap_word_level(
        {"a": 0, "b": 1}, decoders.Sequence([decoders.Fuse(), decoders.Strip("a", 0, 2)])
    )
    decoder = SafeDecoder(native, on_invalid="replace", replacement="?")
    assert decoder.decode([-1, 1]) == "".join(decoder.iter_text([-1, 1])) == "?b"


def test_skipped_id_is_the_blank_in_ctc():
    decoder = wrap_word_level({"a": 0, "<pad>": 1}, decoders.CTC())
    assert decoder.decode([0, 0, -100, 0]) == "".join(decoder.iter_text([0, 0, -100, 0])) == "aa"


class ReversingDecoder:
    def decode_chain(self, tokens):
        return tokens[::-1]


@pytest.mark.parametrize(
    ("create_decoder", "text"),
    [
        (lambda: decoders.Decoder.custom(ReversingDecoder()), "ba"),
        (lambda: decoders.Sequence([decoders.Fuse(), decoders.Replace(Regex("a.*"), "!")]), "!"),
    ],
)
def test_rewriting_decoder_buffers_a_word_and_has_no_table(create_decoder, text):
    decoder = wrap_word_level({"a": 0, "b": 1}, create_decoder())
    assert (decoder.has_table, decoder.decode([0, -1, 1]), decoder.report.invalid_count) == (False, text, 1)
    assert list(decoder.iter_text([0, 1])) == [text]
    for method in (decoder.token_bytes, decoder.token_spans):
        with pytest.raises(ValueError, match="has_table"):
            method(0)


def test_base_tokenizer_subclass_is_guarded():
    paths = (real.hf_hub_download(real.GPT2, name) for name in ("vocab.json", "merges.txt"))
    decoder = SafeDecoder(ByteLevelBPETokenizer(*paths))
    assert decoder.decode([15496, -100]) == decoder.decode_batch([[15496, -100]])[0] == "Hello"


ADDED_TOKENS = ["Müller", "đi", "čaj", "é!"]


@pytest.mark.parametrize("variant", ["plain", "pooled", "whisper"])
def test_added_token_decodes_to_its_content(variant):
    native = real.load_hub_tokenizer.__wrapped__(real.WHISPER if variant == "whisper" else real.GPT2)
    native.add_tokens([*ADDED_TOKENS, "Ġnewword"])
    decoder = SafeDecoder(custom.create_pooled_tokenizer(native) if variant == "pooled" else native)
    ids = native.convert_tokens_to_ids([*ADDED_TOKENS, "Ġnewword", "Ã", "©"])
    text = "".join(ADDED_TOKENS) + " newwordé"
    assert decoder.decode(ids) == decoder.batch_decode([ids])[0] == "".join(decoder.iter_text(ids)) == text
    assert not decoder.report


def test_model_token_keeps_its_bytes_when_added_again():
    native = real.load_hub_tokenizer.__wrapped__(real.GPT2)
    native.add_tokens(["Ã"])
    assert SafeDecoder(native).decode(native.convert_tokens_to_ids(["Ã", "©"])) == "é"
