import pytest

from safedecode.decoding import utf8

pytestmark = pytest.mark.quick


def test_exactly_the_starts_of_characters_are_held():
    codes = [*range(0x80, 0xD800, 64), *range(0xE000, 0x110000, 64)]
    starts = {chr(code).encode()[:-cut] for code in codes for cut in (1, 2, 3)} - {b""}
    assert len(starts) == 17_651
    for start in [b"", *starts]:
        for data in (
            start + bytes([byte]) for byte in (range(256) if len(start) < 2 else (0x41, 0x80, 0xC0))
        ):
            assert (utf8.decode_incremental(data)[2] == data) == (data in starts)
