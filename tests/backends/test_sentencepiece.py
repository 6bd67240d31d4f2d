import random

import pytest

from safedecode import SafeDecoder
from tests import real, tokenizer_cases

pytestmark = pytest.mark.quick

PROCESSOR = real.load_mistral_processor()
DECODE_METHOD_NAMES = [name for name in dir(PROCESSOR) if name.lower().startswith(("decode", "detok"))]


@pytest.mark.parametrize("name", DECODE_METHOD_NAMES)
def test_every_decode_method_skips_invalid_ids(mistral, name):
    guarded_method, native_method = getattr(mistral, name), getattr(PROCESSOR, name)
    assert guarded_method([22557, 32005, 1526]) == native_method([22557, 1526])
    assert guarded_method(input=[[22557, -1], [1526]]) == native_method([[22557], [1526]])
    assert guarded_method(["▁Hello", "▁world"]) == native_method(["▁Hello", "▁world"])


@pytest.mark.parametrize("ids", [22557, "▁Hello", [], [[]], [[22557], []], [["▁Hello"], ["▁world"]]], ids=str)
def test_every_input_form_gives_the_native_result(mistral, ids):
    assert mistral.decode(ids) == PROCESSOR.decode(ids)


def test_every_return_type_is_preserved(mistral):
    assert mistral.decode([22557, -1], out_type=bytes) == mistral.Decode([22557], bytes) == b"Hello"
    assert mistral.decode([[22557, -1]], out_type=bytes, num_threads=1) == [b"Hello"]
    result_types = (
        ["proto", "offset_mapping"] if hasattr(PROCESSOR, "DecodeIdsAsProto") else ["serialized_proto"]
    )
    for result_type in result_types:
        assert mistral.decode([22557, -1], out_type=result_type) == PROCESSOR.decode(
            [22557], out_type=result_type
        )
    with pytest.raises(TypeError):
        mistral.decode([22557], out_typ=bytes)


def test_lookups_return_one_result_per_id(mistral):
    assert mistral.id_to_piece([22557, 32005, 2]) == ["▁Hello", "", "</s>"]
    assert (mistral.IdToPiece(-1), mistral.GetScore(-1), mistral.is_control([-1, 2])) == (
        "",
        0.0,
        [False, True],
    )
    assert [mistral.is_byte(-1), mistral.IsUnknown(2**70), mistral.is_unused(None)] == [False] * 3
    mapping_decoder = SafeDecoder(PROCESSOR, id_map={32000: 2, 32001: "<x>"})
    assert mapping_decoder.id_to_piece([32000, 32001]) == ["</s>", "<x>"]


def test_control_pieces_are_shown_on_request(mistral):
    assert mistral.decode([1, 22557, 2]) == "Hello"
    assert mistral.batch_decode([[1, 22557, 2]], skip_special_tokens=False) == ["<s> Hello</s>"]


def test_model_with_a_denormalizer_uses_the_native_decoder():
    cases = (tokenizer_cases.generate_processor_case(random.Random(seed)) for seed in range(100))
    decoder = next(case.decoder for case in cases if not case.decoder.has_table)
    assert decoder.decode([1, *decoder.encode("ab"), -1], skip_special_tokens=False).startswith("<s>")
    ids = decoder.encode("a b the end")
    assert "".join(decoder.iter_text(ids)) == decoder.__wrapped__.decode(ids)


@pytest.mark.skipif(not hasattr(PROCESSOR, "SetDecodeExtraOptions"), reason="only in sentencepiece 0.2.0")
def test_reversed_decoding_uses_the_native_decoder():
    decoder = SafeDecoder(real.load_mistral_processor.__wrapped__())
    decoder.SetDecodeExtraOptions("reverse")
    assert decoder.decode([22557, -1, 1526]) == "world Hello"
