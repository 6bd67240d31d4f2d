from decimal import Decimal

import numpy as np
import pytest

IDS = [22557, 32005, 1526]
LONG = [22557] * 100


@pytest.mark.parametrize(
    "make",
    [
        tuple,
        iter,
        np.array,
        lambda ids: np.array(ids, dtype=np.int32),
        lambda ids: np.array(ids, dtype=np.uint16),
        lambda ids: np.array(ids, dtype=np.uint64),
        lambda ids: np.array(ids, dtype=">i8"),
        lambda ids: np.array(ids, dtype=np.float32),
        lambda ids: np.array(ids, dtype=object),
        lambda ids: np.repeat(ids, 2)[::2],
        lambda ids: list(np.array(ids)),
        lambda ids: [float(i) for i in ids],
        lambda ids: [ids[0], *map(Decimal, ids[1:])],
        lambda ids: {"input_ids": ids},
    ],
)
@pytest.mark.parametrize("repeats", [1, 500])
@pytest.mark.quick
def test_every_form_of_ids_gives_the_same_text(mistral, make, repeats):
    ids, text = IDS * repeats, " ".join(["Hello world"] * repeats)
    assert mistral.decode(make(ids)) == text
    assert mistral.stream().feed(make(ids)) == text
    assert "".join(mistral.iter_text(make(ids))) == text
    assert mistral.stream(make(ids)).step(1526) == " world"
    assert {type(i) for i in mistral.sanitize(make(ids))} == {int}


def test_tensors_are_ids_too(mistral):
    torch = pytest.importorskip("torch")
    tensor = torch.tensor(IDS)
    assert (
        mistral.decode(tensor)
        == mistral.decode(list(tensor))
        == mistral.decode(tensor.int())
        == "Hello world"
    )
    assert mistral.decode(tensor.float().requires_grad_()) == "Hello world"
    assert mistral.decode(tensor[0]) == "Hello"
    assert mistral.batch_decode([tensor, tensor[:1]]) == ["Hello world", "Hello"]
    assert mistral.stream(tensor[None]).step(tensor[None, 2:]) == " world"
    for dtype in (torch.bool, torch.float16, torch.bfloat16):
        with pytest.raises(TypeError, match=str(dtype)):
            mistral.decode(tensor.to(dtype))


@pytest.mark.parametrize("huge", [2**31, 2**32 + 22557, 2**63, 2**70, -(2**70), 10**5000, None], ids=range(7))
@pytest.mark.parametrize("before", [[22557], LONG, LONG * 20], ids=len)
@pytest.mark.quick
def test_no_integer_is_too_large_or_wraps_around(mistral, huge, before):
    text, report = mistral.decode_with_report([*before, huge])
    assert text == mistral.decode(before)
    assert report.counts == {huge: 1}
    assert str(report).startswith("1 invalid id")


@pytest.mark.quick
def test_a_masked_element_is_a_missing_id(mistral):
    assert mistral.decode(np.ma.array(IDS, mask=[0, 1, 0])) == "Hello world"
    assert mistral.report.counts == {None: 1}


@pytest.mark.parametrize(
    ("ids", "error", "message"),
    [
        ([15496, "world"], TypeError, "'world' .* at position 1 .* encode text first"),
        ([*LONG, b"x"], TypeError, "b'x' .* at position 100"),
        ("Hello", TypeError, "'Hello'"),
        (b"Hello", TypeError, "b'Hello'"),
        ([15496, 1.5], ValueError, "1.5 at position 1 is not a whole number"),
        ([[1], [2, float("nan")]], ValueError, "nan at row 1, position 1"),
        (np.array([[1.0, np.inf]]), ValueError, "inf at row 0, position 1"),
        (np.zeros((2, 3, 4)), ValueError, r"shape \(2, 3, 4\).*argmax"),
        ([[[1]]], ValueError, "row 0 is nested again"),
        ([[1], 2], TypeError, "row 1 is 2"),
        ([1, [2]], TypeError, r"\[2\] \(list\) at position 1"),
        (np.array([True]), TypeError, "bool array"),
        ([True, False], TypeError, r"True \(bool\) at position 0"),
        (np.array([1], dtype=np.float16), TypeError, "float16"),
        ({"ids": [1]}, TypeError, "'input_ids'"),
        (object(), TypeError, "object"),
    ],
)
def test_what_is_no_id_is_named_with_its_place(gpt2, ids, error, message):
    with pytest.raises(error, match=message):
        gpt2.decode(ids)


@pytest.mark.parametrize("value", [True, False, "1", 1.5, [1], np.array([1, 2]), np.True_])
def test_a_stream_refuses_what_is_no_id_however_warm(gpt2, value):
    stream = gpt2.stream([64])
    stream.feed([0, 1, 0, 1])
    with pytest.raises((TypeError, ValueError), match="position 4"):
        stream.step(value)
    assert stream.consumed == 4


def test_a_prompt_is_one_sequence_of_ids(gpt2):
    with pytest.raises(ValueError, match="batch of 2 rows"):
        gpt2.stream([[1], [2]])
    with pytest.raises(TypeError, match="encode text first"):
        gpt2.stream("Hello")


@pytest.mark.parametrize("shape", [(0,), (0, 3), (2, 0)])
@pytest.mark.quick
def test_empty_arrays_give_empty_text(mistral, shape):
    assert mistral.decode(np.zeros(shape, dtype=int)) == ("" if len(shape) == 1 else [""] * shape[0])


@pytest.mark.quick
def test_a_masked_element_taken_out_of_its_array_is_still_missing(mistral):
    ids = list(np.ma.array([22557, 5, 1526], mask=[0, 1, 0]))
    for repeats in (1, 100):
        assert mistral.decode(ids * repeats) == " ".join(["Hello world"] * repeats)
    assert "".join(map(mistral.stream().step, ids)) == "Hello world"
    assert mistral.decode(np.ma.array(5, mask=True)) == ""
    assert mistral.report.counts == {None: 103}


def test_a_data_frame_is_its_rows_and_not_its_column_labels(mistral):
    frame = pytest.importorskip("pandas").DataFrame([[22557, 1526], [1526, -100]])
    assert mistral.batch_decode(frame) == mistral.decode(frame) == ["Hello world", "world"]
    assert mistral.decode(frame[0]) == "Hello world"


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
@pytest.mark.parametrize("layout", ["jagged", "strided"])
def test_a_nested_tensor_is_a_batch(mistral, layout):
    torch = pytest.importorskip("torch")
    rows = [torch.tensor([22557, 1526]), torch.tensor([22557])]
    nested = torch.nested.nested_tensor(rows, layout=getattr(torch, layout))
    assert mistral.batch_decode(nested) == mistral.decode(nested) == ["Hello world", "Hello"]


@pytest.mark.parametrize("call", ["decode", "sanitize"])
@pytest.mark.quick
def test_a_bool_among_a_few_ints_is_refused(mistral, call):
    with pytest.raises(TypeError, match=r"True \(bool\) at position 1"):
        getattr(mistral, call)([22557, True])
