"""Every public method that takes ids is guarded, with its native signature."""

import inspect
import re

import pytest

from safedecode.decoder import get_engine
from tests import real, tokenizer_cases

ID_METHOD_PATTERN = re.compile(
    r"decode|detokenize|ids?_?to_?|to_string|response_parser|parse_response|^get_?score|^is_?(unk|control|unused|byte|special)",
    re.I,
)
METHODS_WITHOUT_IDS = {
    *(
        "convert_tokens_to_string",
        "get_added_tokens_decoder",
        "added_tokens_decoder",
        "get_decoder_prompt_ids",
    ),
    *("SetDecodeExtraOptions", "set_decode_extra_options"),
}
CASE_NAMES = [
    "mistral-sentencepiece",
    "gpt2",
    "whisper",
    "wav2vec2",
    "marian",
    "bert-tokenizers",
    "llama3-tiktoken",
]
CASE_NAMES += ["tekken", "mistral-common", "tekken-transformers", *["mistral-llama-cpp"] * real.HAS_LLAMA_CPP]


@pytest.mark.parametrize("name", CASE_NAMES)
def test_every_method_that_takes_ids_is_guarded(name):
    case = tokenizer_cases.get_case(name)
    tokenizer_class = type(case.native)
    public_methods = {
        method
        for method in dir(tokenizer_class)
        if method[0] != "_" and inspect.isroutine(getattr(tokenizer_class, method))
    }
    id_methods = set(filter(ID_METHOD_PATTERN.search, public_methods)) - METHODS_WITHOUT_IDS
    assert id_methods
    assert id_methods <= get_engine(case.decoder).backend.handlers.keys()
    for method in id_methods:
        assert inspect.signature(getattr(type(case.decoder), method)) == inspect.signature(
            getattr(tokenizer_class, method)
        )


def test_arguments_are_accepted_by_position_or_by_keyword(gpt2):
    assert (
        gpt2.decode([15496, 50256], True)
        == gpt2.decode(skip_special_tokens=True, token_ids=[15496, 50256])
        == "Hello"
    )
    for call in (gpt2.decode, lambda: gpt2.decode([1], True, skip_special_tokens=True)):
        with pytest.raises(TypeError, match="argument"):
            call()
