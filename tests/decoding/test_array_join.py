"""An array decodes to the same text as the native decoder's, whichever tokens overflow their cells."""

import numpy as np
import pytest
import tiktoken

from safedecode import SafeDecoder

pytestmark = pytest.mark.quick

LONG_TOKENS = [b"x" * 15, b"y" * 16, b"z" * 17, "🦙".encode() * 50, b"a\0b", b"ab\0", b"a\xffb"]


@pytest.mark.parametrize("length", [0, 1, 100, 4096, 4097, 10_000])
def test_an_array_has_the_bytes_of_its_tokens(length):
    tokens = [*LONG_TOKENS, *(bytes([byte]) for byte in range(256))]
    ranks = {token: token_id for token_id, token in enumerate(tokens)}
    native = tiktoken.Encoding("long tokens", pat_str=".", mergeable_ranks=ranks, special_tokens={})
    decoder, generator = SafeDecoder(native), np.random.default_rng(length)
    for id_count in (2, len(LONG_TOKENS), len(tokens)):
        strided_ids = generator.integers(id_count, size=2 * length)[::2]
        assert decoder.decode_bytes(strided_ids) == native.decode_bytes(strided_ids.tolist())
        assert decoder.decode(strided_ids) == native.decode(strided_ids.tolist())
