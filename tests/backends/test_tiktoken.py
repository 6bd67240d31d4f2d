import pytest

from safedecode import SafeDecoder
from tests import real

pytestmark = pytest.mark.quick

HOLE_ID, EOT_ID = 128001, 128009


@pytest.fixture
def decoder():
    return SafeDecoder(real.load_llama3())


def test_every_decode_method_skips_a_hole(decoder):
    native = real.load_llama3()
    ids = native.encode("Hi 🦙")
    ids_with_hole = [ids[0], HOLE_ID, *ids[1:]]
    assert decoder.decode_bytes(ids_with_hole) == native.decode_bytes(ids)
    assert decoder.decode_batch([ids_with_hole], num_threads=2) == ["Hi 🦙"]
    assert decoder.decode_bytes_batch([ids_with_hole], num_threads=2) == native.decode_bytes_batch([ids])
    assert decoder.decode_tokens_bytes(ids_with_hole[:3]) == [
        b"Hi",
        b"",
        native.decode_single_token_bytes(ids[1]),
    ]
    assert decoder.decode_single_token_bytes(-1) == b""
    assert decoder.decode_with_offsets(ids) == native.decode_with_offsets(ids)
    assert decoder.decode_with_offsets(ids_with_hole)[1] == [0, 2, *native.decode_with_offsets(ids)[1][1:]]


def test_specials_are_shown_unless_skipped(decoder):
    assert (decoder.decode([64, EOT_ID]), decoder.decode([64, EOT_ID], skip_special_tokens=True)) == (
        "a<|eot_id|>",
        "a",
    )


@pytest.mark.parametrize("errors", ["replace", "ignore", "backslashreplace", "surrogateescape"])
def test_errors_option_selects_the_handling_of_broken_bytes(decoder, errors):
    ids = [64, 172, 65, 172]
    text, report = decoder.decode_with_report(ids, errors=errors)
    assert text == real.load_llama3().decode(ids, errors) == "".join(decoder.iter_text(ids, errors=errors))
    assert report.broken_characters == 2


def test_strict_errors_raise_and_leave_the_stream_unchanged(decoder):
    with pytest.raises(UnicodeDecodeError):
        decoder.decode([172, 65], "strict")
    stream = decoder.stream(errors="strict")
    first_id, *remaining_ids = decoder.encode("🦙")
    stream.step(first_id)
    with pytest.raises(UnicodeDecodeError):
        stream.step(65)
    assert stream.feed(remaining_ids) == "🦙"
