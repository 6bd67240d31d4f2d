import itertools
import pickle
import random

import numpy as np
import pytest

from safedecode import InvalidId, InvalidIdError, SafeDecoder
from tests import real
from tests.case_types import generate_chain_case

IDS = [22557, 32005, 1526]


def wrap_mistral(**options):
    return SafeDecoder(real.load_mistral_processor(), **options)


@pytest.mark.parametrize(
    ("options", "text", "substitute"),
    [
        ({}, "Hello world", None),
        ({"on_invalid": "replace"}, "Hello\ufffd world", "\ufffd"),
        ({"on_invalid": "replace", "replacement": "<é>"}, "Hello<é> world", "<é>"),
        ({"on_invalid": "unk"}, "Hello ⁇  world", 0),
        ({"on_invalid": "clamp"}, "Hello梦 world", 31999),
        ({"on_invalid": lambda i: f"<{i}>"}, "Hello<32005> world", "<32005>"),
        ({"on_invalid": lambda i: np.int64(28808)}, "Hello! world", 28808),
        ({"on_invalid": lambda i: None}, "Hello world", None),
        ({"on_invalid": "raise", "id_map": {32005: "<|im_end|>"}}, "Hello<|im_end|> world", "<|im_end|>"),
        ({"on_invalid": "replace", "id_map": {np.int64(32005): None}}, "Hello world", None),
        ({"id_map": {32005: 28808}}, "Hello! world", 28808),
    ],
)
@pytest.mark.quick
def test_each_policy_gives_its_text_whole_and_streamed(options, text, substitute):
    decoder = wrap_mistral(**options)
    decoded = decoder.decode_with_report(IDS)
    assert decoded.text == "".join(decoder.iter_text(IDS)) == text
    assert decoded.report.invalid == [InvalidId(32005, 1, "too_large", substitute)]
    assert decoder.batch_decode(np.array([IDS * 400] * 2)) == [" ".join([text] * 400)] * 2
    assert decoder.sanitize(IDS) == [22557, *([substitute] if isinstance(substitute, int) else []), 1526]


@pytest.mark.quick
def test_a_text_substitute_begins_the_text_and_is_never_stripped():
    assert wrap_mistral(id_map={-1: " x"}).decode([-1, 1526]) == " x world"
    assert wrap_mistral(id_map={-1: ""}).decode([-1, 1526, 243, 162, -1, 169, 156]) == "world🦙"


def test_unk_never_invents_an_end_of_text():
    assert (
        SafeDecoder(real.load_hub_tokenizer(real.GPT2), on_invalid="unk").decode([15496, 50300])
        == "Hello\ufffd"
    )
    assert SafeDecoder(real.load_llama3(), on_invalid="unk").decode([-1]) == "\ufffd"


@pytest.mark.quick
def test_clamp_takes_the_nearest_valid_id_and_the_lower_on_a_tie():
    decoder = SafeDecoder(real.load_llama3(), on_invalid="clamp")
    assert decoder.sanitize([-5, 128004, 128005, 2**70, None]) == [0, 128000, 128009, 128009]

    assert SafeDecoder(generate_chain_case(random.Random(0)).native, on_invalid="clamp").sanitize([21]) == [
        20
    ]


@pytest.mark.quick
def test_raise_gives_an_index_error_with_the_whole_calls_report():
    decoder = wrap_mistral(on_invalid="raise")
    with pytest.raises(IndexError, match="2 invalid ids: 32005") as caught:
        decoder.decode([*IDS, -1])
    assert [entry.position for entry in caught.value.report.invalid] == [1, 3]
    assert pickle.loads(pickle.dumps(caught.value)).report == caught.value.report
    assert decoder.report.invalid_count == 2


@pytest.mark.parametrize(
    ("policy", "error"), [("raise", InvalidIdError), (lambda i: 1 // 0, ZeroDivisionError)]
)
@pytest.mark.quick
def test_an_error_from_the_policy_leaves_the_stream_as_it_was(policy, error):
    decoder = wrap_mistral(on_invalid=policy)
    stream = decoder.stream()
    stream.feed([22557, 243, 162])
    with pytest.raises(error):
        stream.step(32005)
    with pytest.raises(error):
        stream.feed([169, 156, 243, 1526, 32005])
    assert (stream.consumed, bool(stream.report)) == (3, False)
    assert stream.feed([169, 156]) == "🦙"
    assert decoder.decode([22557]) == "Hello"


@pytest.mark.quick
def test_a_function_sees_every_occurrence():
    counter = itertools.count()
    assert wrap_mistral(on_invalid=lambda i: str(next(counter))).decode([-1, -1, None]) == "012"


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"on_invalid": "ignore"}, ValueError, "'skip', 'replace'"),
        ({"replacement": None}, TypeError, "must be a str"),
        ({"id_map": [1]}, TypeError, "must be a mapping"),
        ({"id_map": {5: None}}, ValueError, "id_map key 5 is a valid id"),
        ({"id_map": {-100: 32000}}, ValueError, "32000, which is itself an invalid id"),
    ],
)
@pytest.mark.quick
def test_wrong_options_are_refused_at_once(options, error, message):
    with pytest.raises(error, match=message):
        wrap_mistral(**options)


@pytest.mark.quick
def test_a_function_must_not_give_an_invalid_id():
    with pytest.raises(ValueError, match="itself an invalid id"):
        wrap_mistral(on_invalid=lambda i: i).decode(IDS)


@pytest.mark.quick
def test_options_are_read_only():
    decoder = wrap_mistral(id_map={-100: None})
    for name in ("on_invalid", "replacement", "id_map"):
        with pytest.raises(AttributeError):
            setattr(decoder, name, "clamp")
    with pytest.raises(TypeError):
        decoder.id_map[-1] = None
