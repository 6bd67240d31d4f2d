import pytest
from mistral_common.tokens.tokenizers.base import SpecialTokenPolicy

from safedecode import SafeDecoder
from tests import real, tokenizer_cases


@pytest.mark.parametrize("path", [real.TEKKEN_FILE, real.MISTRAL_V3_FILE], ids=["tekken", "sentencepiece"])
def test_mistral_tokenizer_is_guarded(path):
    decoder = SafeDecoder(real.load_mistral_common(path))
    ids = decoder.instruct_tokenizer.tokenizer.encode("Hello", bos=True, eos=True)
    assert decoder.decode([*ids, -1, 10**6]) == "Hello"
    with pytest.raises(ValueError, match="special tokens"):
        decoder.decode(ids, SpecialTokenPolicy.RAISE)


def test_tekken_ranks_beyond_the_vocabulary_size_are_invalid():
    decoder = tokenizer_cases.get_case("tekken").decoder
    assert decoder.sanitize([-1, 999, 131_071, 131_072]) == [999, 131_071]
    assert (decoder.id_to_piece(-1), decoder.id_to_byte_piece(131_072), decoder.is_byte(None)) == (
        "",
        b"",
        False,
    )
    assert (decoder.is_special("<s>"), decoder.is_special(1), decoder.is_special(-1)) == (True, True, False)
