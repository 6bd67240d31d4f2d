"""What must be the same in the pure and the compiled build. `.ci/run` runs this on both."""

import copy
import enum
import inspect
import pickle

import numpy as np
import pytest

from safedecode import Decoded, SafeDecoder, Stream
from tests import custom

pytestmark = pytest.mark.quick


class Token(enum.IntEnum):
    HELLO = 22557


@pytest.mark.parametrize("hello", [Token.HELLO, np.int32(22557), np.array([22557]), 22557.0], ids=repr)
def test_any_kind_of_integer_is_an_id(mistral, hello):
    stream = mistral.stream(stop_ids=[hello], include_stop=True)
    assert (stream.peek(hello), stream.step(hello), type(stream.stop_reason)) == ("Hello", "Hello", int)
    assert mistral.decode([1] * 60 + [hello]) == mistral.decode([1, hello]) == "Hello"


@pytest.mark.parametrize("huge", [2**62, 2**63, 2**70, -(2**70)])
def test_an_id_beyond_64_bits_is_only_invalid(mistral, huge):
    stream = mistral.stream([huge], min_tokens=abs(huge))
    assert stream.feed([22557, huge]) == mistral.decode([22557, *[huge] * 60]) == "Hello"
    assert stream.report.counts == {huge: 1}


@pytest.mark.parametrize("value", [True, "x", b"x", object()], ids=lambda value: type(value).__name__)
def test_a_wrong_type_gets_our_own_error(mistral, value):
    for call in (mistral.stream().step, mistral.stream().peek, lambda value: mistral.decode([5, value])):
        with pytest.raises(TypeError, match="is not a token id"):
            call(value)


def test_an_option_may_be_anything_that_is_true(mistral):
    stream = mistral.stream(stop=np.str_("o"), include_stop=1, min_tokens=np.int8(0))
    assert (stream.copy().step(22557), stream.step(243), stream.flush(drop_unfinished=1)) == ("Hello", "", "")


@pytest.mark.parametrize("protocol", range(2, pickle.HIGHEST_PROTOCOL + 1))
def test_copies_and_pickles(mistral, protocol):
    stream = mistral.stream(stop="o🦙", stop_after="H")
    stream.feed([22557, -1, 243, 162])
    for copied_stream in (
        copy.copy(stream),
        copy.deepcopy(stream),
        pickle.loads(pickle.dumps(stream, protocol)),
    ):
        assert (copied_stream.feed([169, 156]), copied_stream.stop_reason, copied_stream.report.counts) == (
            "",
            "o🦙",
            {-1: 1},
        )


def test_every_public_member_has_its_docstring():
    members = [value for name, value in vars(Stream).items() if not name.startswith("_")]
    documented = [
        inspect.getdoc(member) for member in (Stream, *members) if ">>>" in (inspect.getdoc(member) or "")
    ]
    assert len(documented) == len(members) + 1 - len(["consumed", "stop_reason"])
    assert ("🦙" in Stream.__doc__, Decoded.__doc__) == (True, "Decoded(text, report)")


class Loose(custom.LikeBaichuan):
    """Its ids are numpy's, and its `decode` can give a list of words."""

    def _convert_token_to_id(self, token):
        return np.int64(super()._convert_token_to_id(token))

    def decode(self, token_ids, as_words=False, **options):
        text = super().decode(token_ids, **options)
        return text.split() if as_words else text


def test_a_tokenizers_own_code_may_give_other_types():
    decoder, ids = SafeDecoder(Loose()), [22557, -100, 1526, 2]
    stream = decoder.stream(skip_special_tokens=True)
    assert stream.feed(ids) + stream.flush() == "Hello world"
    options, words = {"as_words": True, "skip_special_tokens": True}, ["Hello", "world"]
    assert decoder.decode(ids, **options) == decoder.decode_with_report(ids, **options).text == words
    assert decoder.batch_decode([ids], **options) == [words]
