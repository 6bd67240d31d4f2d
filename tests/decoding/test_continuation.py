import pytest

from tests import tokenizer_cases

BYTE_COMPLETE_NAMES = [
    name
    for name in tokenizer_cases.NAMES
    if name.startswith(("mistral", "gpt2", "llama3", "tekken", "slow-llama"))
]
TEXTS = [
    *(" " * count + suffix for count in range(5) for suffix in ("", "return x")),
    "\n    if x:\n\t\treturn '🦙'  \n",
    "ing</s><|endoftext|><s>",
    "a▁b",
]


@pytest.mark.parametrize("name", [name for name in BYTE_COMPLETE_NAMES if "gguf" not in name])
def test_the_ids_append_exactly_the_text(name):
    tokenizer_case = tokenizer_cases.get_case(name)
    decoder, prompt_ids = tokenizer_case.decoder, tokenizer_case.encode("Hello")
    for text in TEXTS if decoder.has_table else TEXTS[:-1]:
        ids = prompt_ids + decoder.encode_continuation(text)
        assert (
            decoder.decode(ids, skip_special_tokens=True)
            == decoder.decode(prompt_ids, skip_special_tokens=True) + text
        )


def test_the_ids_equal_the_native_encoding(mistral, gpt2):
    assert mistral.encode_continuation(" Hello world") == [22557, 1526]
    assert gpt2.encode_continuation("Hello world") == [15496, 995]


@pytest.mark.parametrize(
    ("name", "text"), [("t5", "ing   twice  "), ("bert", "ing the dog"), ("xlm-r", "  中文 ")]
)
def test_a_normalizing_tokenizer_encodes_exact_text(name, text):
    decoder = tokenizer_cases.get_case(name).decoder
    assert b"".join(map(decoder.token_bytes, decoder.encode_continuation(text))).decode() == text


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("t5", "one\ntwo", r"cannot spell '\\n'"),
        ("bert", " Hello", "cannot spell"),
        ("gpt2", "\ud800", "surrogate"),
        ("gpt2-gguf", "x", "cannot encode"),
    ],
)
def test_unencodable_text_raises_value_error(name, text, message):
    with pytest.raises(ValueError, match=message):
        tokenizer_cases.get_case(name).decoder.encode_continuation(text)
