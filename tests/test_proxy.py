"""A wrapper supports the same protocols as the original tokenizer."""

import asyncio
import collections.abc
import contextlib
import os
import typing

import pytest

from safedecode import SafeDecoder
from tests import real

PROTOCOLS = [
    *(getattr(collections.abc, name) for name in collections.abc.__all__ if name != "ByteString"),
    *(getattr(typing, name) for name in typing.__all__ if name.startswith("Supports")),
    contextlib.AbstractContextManager,
    contextlib.AbstractAsyncContextManager,
    os.PathLike,
]


class AsciiTokenizer:
    vocab_size = 128

    def decode(self, ids):
        return bytes(ids).decode()


class UnhashableTokenizer(AsciiTokenizer):
    def __eq__(self, other):
        return isinstance(other, AsciiTokenizer)


class CollectionTokenizer(AsciiTokenizer):
    def __len__(self):
        return self.vocab_size

    def __iter__(self):
        return map(chr, range(self.vocab_size))

    def __contains__(self, token):
        return token.isascii()

    def __call__(self, text):
        return list(text.encode())


class RemoteTokenizer(AsciiTokenizer):
    def __enter__(self):
        return self

    def __exit__(self, *exception):
        pass

    async def __aiter__(self):
        yield "a"


class IndexableTokenizer(AsciiTokenizer):
    def __getitem__(self, token_id):
        return chr(range(self.vocab_size)[token_id])


@pytest.mark.parametrize(
    "create_tokenizer",
    [
        real.load_mistral_processor,
        real.load_llama3,
        pytest.param(lambda: real.load_hub_tokenizer(real.GPT2), id="transformers"),
        pytest.param(lambda: real.load_hub_tokenizer(real.GPT2).backend_tokenizer, id="tokenizers"),
        AsciiTokenizer,
        UnhashableTokenizer,
        CollectionTokenizer,
        RemoteTokenizer,
    ],
)
def test_isinstance_gives_the_same_result_as_for_the_original(create_tokenizer):
    original = create_tokenizer()
    decoder = SafeDecoder(original)
    expected = [protocol for protocol in PROTOCOLS if isinstance(original, protocol)]
    assert [protocol for protocol in PROTOCOLS if isinstance(decoder, protocol)] == expected
    assert callable(decoder) == callable(original)
    assert decoder


def test_collection_methods_are_forwarded():
    decoder = SafeDecoder(CollectionTokenizer())
    assert (len(decoder), list(decoder)[97], "a" in decoder, decoder("a")) == (128, "a", True, [97])


def test_context_manager_returns_the_wrapper_and_async_iteration_is_forwarded():
    async def collect_tokens(tokenizer):
        return [token async for token in tokenizer]

    with SafeDecoder(RemoteTokenizer()) as decoder:
        assert decoder.decode([97, -100]) == "a"
        assert asyncio.run(collect_tokens(decoder)) == ["a"]


def test_iteration_and_membership_still_fall_back_to_getitem():
    decoder = SafeDecoder(IndexableTokenizer())
    assert (len(list(decoder)), "a" in decoder) == (128, True)
