import base64
import json

import pytest

from safedecode import LoadError, SafeDecoder
from tests import real

pytestmark = pytest.mark.quick

TOKENS = [b"</s>", b"caf", b"\xc3", b"\xa9", None, b"c", b"a"]


@pytest.mark.parametrize(
    "tokens", [TOKENS, {token_id: data for token_id, data in enumerate(TOKENS) if data}], ids=type
)
def test_list_or_dict_of_bytes_is_decoded(tokens):
    decoder = SafeDecoder.from_token_bytes(tokens, special_ids=[0], on_invalid="replace", replacement="?")
    assert list(decoder.iter_text([1, 2, 3, 0, 4, 7])) == ["caf", "é", "?", "?"]
    assert [entry.reason for entry in decoder.report.invalid] == ["unassigned", "too_large"]
    assert decoder.decode([1, 0], skip_special_tokens=False) == "caf</s>"
    assert decoder.encode_continuation("caféca") == [1, 2, 3, 5, 6]
    with pytest.raises(ValueError, match="cannot spell 'x'"):
        decoder.encode_continuation("cax")


@pytest.mark.parametrize(
    ("tokens", "options", "error", "message"),
    [
        (["a"], {}, TypeError, r"tokens\[0\] must be bytes"),
        ({b"a": 0}, {}, TypeError, "each id to its bytes"),
        ({-1: b"a"}, {}, ValueError, "between 0 and"),
        ({2**40: b"a"}, {}, ValueError, "between 0 and"),
        ([b"a"], {"special_ids": [1]}, ValueError, "special_ids contains 1"),
        ([], {}, ValueError, "no tokens"),
    ],
)
def test_invalid_arguments_are_named_in_the_error(tokens, options, error, message):
    with pytest.raises(error, match=message):
        SafeDecoder.from_token_bytes(tokens, **options)


def test_file_of_tiktoken_ranks_is_decoded():
    decoder, ids = SafeDecoder.from_pretrained(real.LLAMA3_FILE), list(range(128_000))
    assert decoder.decode([*ids, 128_000]) == real.load_llama3().decode(ids)


@pytest.mark.parametrize("name", ["qwen.tiktoken", "tiktoken.model"])
def test_ranks_saved_on_windows_load_with_the_added_tokens_of_their_directory(tmp_path, name):
    lines = [f"{base64.b64encode(data).decode()} {rank}\r\n" for rank, data in enumerate([b"a", b"b"])]
    (tmp_path / name).write_bytes("".join([*lines, "\r\n"]).encode("utf-8-sig"))
    (tmp_path / "added_tokens.json").write_text(json.dumps({"<end>": 3}))
    decoder = SafeDecoder.from_pretrained(tmp_path)
    assert (decoder.decode([0, 1, 3]), decoder.decode([3], skip_special_tokens=False)) == ("ab", "<end>")
    (tmp_path / name).write_text("YQ== 0\nYg")
    with pytest.raises(LoadError, match="cannot be read as tiktoken ranks"):
        SafeDecoder.from_pretrained(tmp_path)
