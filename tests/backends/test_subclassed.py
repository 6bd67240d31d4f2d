import pickle

import pytest
import sentencepiece

from safedecode import SafeDecoder
from tests import real
from tests.custom import UppercaseProcessor

pytestmark = pytest.mark.quick


class CountingProcessor(sentencepiece.SentencePieceProcessor):
    def count_tokens(self, text):
        return len(self.encode(text))


def test_overridden_decode_produces_the_text():
    decoder = pickle.loads(pickle.dumps(SafeDecoder(UppercaseProcessor(model_file=str(real.MISTRAL_FILE)))))
    ids = [22557, 32005, 1526]
    assert decoder.decode(ids) == decoder.decode_with_report(ids).text == "HELLO WORLD"
    assert (decoder.Decode(ids), decoder.has_table) == ("Hello world", False)
    assert list(decoder.iter_text(ids, skip_special_tokens=True)) == ["HELLO", " WORLD"]
    assert SafeDecoder(decoder, id_map={32005: "!"}).decode(ids) == "HELLO! WORLD"


def test_subclass_without_a_decoding_override_keeps_the_table():
    assert SafeDecoder(CountingProcessor(model_file=str(real.MISTRAL_FILE))).has_table


def test_overridden_decode_receives_only_ids():
    class IntConvertingProcessor(sentencepiece.SentencePieceProcessor):
        def decode(self, ids):
            return super().decode([int(token_id) for token_id in ids])

    decoder = SafeDecoder(IntConvertingProcessor(model_file=str(real.MISTRAL_FILE)))
    assert decoder.decode([22557, -1]) == "".join(decoder.iter_text([22557])) == "Hello"
