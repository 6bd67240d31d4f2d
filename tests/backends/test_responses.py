import pytest

from safedecode import SafeDecoder
from tests import real

TEMPLATE = {
    "start_anchor": "assistant",
    "fields": {"thinking": {"open": "<think>", "close": "</think>"}, "content": {}},
}


@pytest.fixture
def decoder():
    if not hasattr(real.load_hub_tokenizer(real.SMOLLM), "get_response_parser"):
        pytest.skip("this version of transformers has no response templates")
    return SafeDecoder(real.load_hub_tokenizer(real.SMOLLM), id_map={50_000: "</think>"})


def encode_response(decoder):
    return [*decoder.encode("<think>hm"), 50_000, -100, *decoder.encode("Yes")]


def test_text_substitute_reaches_the_parser(decoder):
    expected = {"thinking": "hm", "content": "Yes"}
    assert decoder.parse_response(encode_response(decoder), TEMPLATE, prefix=[-100]) == expected
    assert decoder.parse_response([encode_response(decoder), [-100]], TEMPLATE, prefix="") == [expected, {}]


def test_response_with_only_invalid_ids_is_one_empty_message(decoder):
    assert decoder.parse_response([-100, -100], TEMPLATE, prefix="") == {}


@pytest.mark.parametrize("prefix", [[-100], [-100, 28]])
def test_streaming_parser_is_guarded(decoder, prefix):
    assert decoder.get_response_parser(TEMPLATE, prefix=prefix).finalize()
    if "token_ids" in decoder.__wrapped__.get_response_parser.__code__.co_varnames:
        parser = decoder.get_response_parser(response_template=TEMPLATE, prefix=[-100], token_ids=True)
        for token_id in encode_response(decoder):
            parser.feed([token_id])
        assert parser.finalize()[0] == {"thinking": "hm", "content": "Yes"}


@pytest.mark.usefixtures("decoder")
def test_a_substitute_that_the_vocabulary_cannot_represent_is_dropped_and_reported():
    t5 = SafeDecoder(real.load_hub_tokenizer(real.T5), on_invalid="replace", replacement="🦙")
    template = {"start_anchor": "assistant", "fields": {"content": {}}}
    assert t5.parse_response([8774, -100], template, prefix="") == {"content": "Hello"}
    assert t5.report.counts == {-100: 1}
