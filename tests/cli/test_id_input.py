import gzip
import io
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from safedecode.cli import id_input
from safedecode.ids import convert_to_list, convert_to_row


def read_rows(data):
    rows, is_nested = id_input.read_ids(io.BytesIO(data if isinstance(data, bytes) else data.encode()))
    rows = [convert_to_list(convert_to_row(row)) for row in rows]
    return rows if is_nested else rows[0]


def serialize_npy(array, **options):
    file = io.BytesIO()
    np.save(file, array, **options)
    return file.getvalue()


@pytest.mark.parametrize(
    "text",
    [
        "15 -100 2000",
        "15,-100,2000,",
        " 15; -100;\t2000 ",
        "15\r\n-100\r2000\n\n",
        "\ufeff15\u00a0\u2212100\u20282000",
        "15 -100 2000".encode("utf-16"),
        "[15, -100, 2000]",
        "(15, -100, 2000)",
        "[  15 -100\n 2000]",
        "[15., -100.0, 2.000000000000000000e+03]",
        "tensor([  15, -100, 2000], device='cuda:0')",
        "tensor([15, -100,\n        2000], device='cuda:1',\n       dtype=torch.int32)",
        "array([15, -100, 2000], shape=(3,), dtype=int32)",
        "[np.int64(15), np.int64(-100), tensor(2000, device='cuda:0')]",
        '{"input_ids": [15, -100, 2000], "attention_mask": [1, 1, 1], "labels": [7]}',
        """{'text': 'a [1] "2" \\' }', 'meta': {'n': [3, true]}, 'token_ids': [15, -100, 2000]}""",
        "input_ids = [15, -100, 2000]",
        '{"tokens": ["a"], "ids": [15, -100, 2000]}',
        "15,-100\n2000",
        "Token IDs: 15 -100 2000",
        "ids\n15\n-100\n2000",
        '"15","-100","2000"',
        ",0\n0,15\n1,-100\n2,2000\n",
        "\ufeff;0\r\n7;15\r\n\r\n8;-100.0\r\n9;2000\r\n",
        'position,text,Token ID\n0,"a, b",15\n1,(,-100\n2,,2000',
        "id\ttoken_id\n1\t15\n2\t-100\n3\t2000",
        "```python\n[15, -100, 2000]\n```",
        "```csv\nat,id\n0,15\n1,-100\n2,2000\n```",
        "sep=;\nat;id\n0;15\n1;-100\n2;2000",
        "input_ids\n[15, -100, 2000]",
        "input_ids\ntensor([15, -100, 2000])",
        "input_ids\r\n15 -100 2000",
        "tokens\n15,\n-100, 2000",
        "# exported on 2026-01-05\nids\n15\n-100\n2000\n\n",
        "# step,ids\n7,15\n# a comment\n8,-100\n9,2000",
        "Token IDs\n,0\n0,15\n1,-100\n2,2000",
        "Run 3 (final),\n,\nname,token_id\na,15\nb,-100\nc,2000\n,\n",
        "#,ids,score (%)\n1,15,2\n2,-100,3\n3,2000,4,,",
        "meta,data\nname,ids\na,15\nb,-100\nc,2000",
        "text,id\nid,15\ntoken,-100\n,2000",
        "ids\r\r\n15\r\r\n-100\r\r\n2000\r\r\n",
        serialize_npy(np.array([15, -100, 2000], dtype=np.int16)),
    ],
    ids=lambda text: ascii(text)[:40],
)
def test_ids_as_people_paste_them_give_the_clean_result(text):
    assert read_rows(text) == [15, -100, 2000]


@pytest.mark.parametrize(
    "text",
    [
        "[[1, 2], [3, None]]",
        "[1, 2]\n[3, null]\n",
        ",0,1,2\n0,1,2,\n1,3,None,",
        ',input_ids,labels\n0,"[1, 2]",[7]\n1,"[3, None]",[8]',
        '{"input_ids": [1, 2]}\r\n{"input_ids": [[3, null]]}',
        '[{"ids": [1, 2]}, {"ids": [3, null]}]',
        "[tensor([1, 2]), [3, None]]",
        "labels\n[[1, 2],\n [3, None]]",
        'input_ids\n"[1, 2]"\n"[3, None]"',
        "{'input_ids': tensor([[1, 2], [3, None]], device='cuda:0'), 'attention_mask': tensor([[1, ...]])}",
    ],
)
@pytest.mark.quick
def test_lists_are_rows(text):
    assert read_rows(text) == [[1, 2], [3, None]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("tensor([1, 2, ..., 9])", "column 15: '...' shows that ids were left out"),
        ("[1 … 9]", "left out"),
        ("[1, 2", "cut short"),
        ('{"text": "a', "cut short"),
        ("1 2]", "]' is not a token id"),
        ("1\n2 cuda:0", "line 2, column 3: 'cuda:0' is not"),
        ("cuda:0", "is not a token id"),
        ("Generated 22557 1526: 13", "is not a token id"),
        ("attention_mask: [1, 1]", "is not a token id"),
        ("shape: (1, 512)", "is not a token id"),
        ('{"tokens": 512}', "expected one of"),
        ("22,557\r\n13\r\n1,526\r\n", "may group thousands"),
        ("22\u202f557", "may group thousands"),
        ("0,15496\n1,995\n2,13", "first column counts the rows"),
        ("0    15496\n1      995\ndtype: int64", "first column counts the rows"),
        ("0,1,2\n15496,995,13", "first line numbers the columns"),
        ("ids,labels\n1,2", "ids or labels"),
        ("a,b\n1,2", "'a' is not a token id"),
        (",0\n0,15\n1,x", "line 3, column 1: 'x' is not"),
        (",0\n0,15\n1,22,557", "3 cells"),
        ('{"ids": [1], "ids": [2]}', "occurs twice"),
        ("name,input_ids\n", "line 1, column 1: the table has a header and no rows"),
        ("step,time,ids\n-,(ms),\n1,5,15", "line 2, .*holds units"),
        ("name,ids\na,\nb,", "the column 'ids' is empty"),
        (",,1\n0,15,16\n1,17,18", "first column counts the rows"),
        ("ids", "a header and no rows"),
        (",0,1\n", "a header and no rows"),
        ("name,input_ids\nstr,list\na,[1]", "line 2, .*second header row"),
        ("# my ids\n15 2000", "remove a title or a comment"),
        ("Results\n[15, 2000]", "remove a title or a comment"),
        ("15\nids\n2000", "'ids' is not a token id"),
        ("input_ids: 15 16\nlabels\n2000", "'labels' is not a token id"),
        ('name,ids\na,"22,557"\nb,13', "line 2, .*may group thousands"),
        ("name,ids\na,13\nb,22 557", "line 3, .*may group thousands"),
        ("ids\n22,557\n1,526", "may group thousands"),
        ('name,ids\na,22557 1526\nb,"22,557"', "may group thousands"),
        ('name,ids\na,"1,28,256"', "may group thousands"),
        ("name;ids\na;22557,0\nb;1526,0", "mark decimals"),
        ("[true]", "is not a token id"),
        ("1. 22557\n2. 1526", "numbered list"),
        (serialize_npy(np.zeros((10**8, 0), dtype=int)), "over the limit of 2,000,000"),
        ("int64", "is not a token id"),
        ("1-5", "is not a token id"),
        ("0x10", "is not a token id"),
        ("torch.Size([1, 5])", "is not a token id"),
        ("__import__('os').getpid()", "is not a token id"),
        ("1.5", "not a whole number"),
        ("nan", "is not a token id"),
        ("32,000", "leading zero"),
        ("32.000", "may group thousands"),
        ("22,557 1,526", "may group thousands"),
        ("[22,557, 1,526]", "may group thousands"),
        ("tensor([1.2800e+05])", "rounded for printing"),
        ("tensor([1., 2.], dtype=torch.float16)", "cannot hold token ids exactly"),
        ("9" * 5000, "too long"),
        ("[1] 2", "row 1 is 2"),
        ("position id\n0 15", "is not a token id"),
        ("[[[1]]]", "1 or 2 dimensions"),
        ("[" * 10**6, "nested deeper than the limit"),
        ('{"a":' * 10**6, "nested deeper than the limit"),
        ('{"ids": [1], "labels": [2]}', "it has ids and labels"),
        ('{"text": "x"}', "expected one of: input_ids"),
        (" \n", "holds no ids"),
        (b"\xff\x00\xfe\x80\x81", "neither .npy nor Unicode"),
        ("       0\n0  15496\n1    995\n2     13", "counts the rows"),
        ("       0    1\n0  15496  995", "counts the rows"),
        ("   input_ids\n0      15496\n1        995", "counts the rows"),
        (pickle.dumps([1]), "is a pickle"),
        (serialize_npy(np.array([1, None]), allow_pickle=True), "pickled objects"),
        (serialize_npy(np.arange(9))[:-3], "damaged"),
        (serialize_npy(np.zeros((1, 2, 3))), "argmax"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_ambiguous_input_is_rejected_with_the_cause(text, message):
    with pytest.raises((TypeError, ValueError), match=message):
        read_rows(text)


def test_a_lone_zero_above_a_column_is_rejected_only_in_a_table(tmp_path):
    def save_and_read(name, column):
        column.to_csv(tmp_path / name, index=False)
        with (tmp_path / name).open("rb") as file:
            return convert_to_list(id_input.read_ids(file).rows[0])

    with pytest.raises(ValueError, match="header that pandas gives"):
        save_and_read("unnamed.csv", pd.Series([15, 2000]))
    assert save_and_read("named.csv", pd.Series([0, 15], name="ids")) == [0, 15]
    assert read_rows("0\n15\n2000") == [0, 15, 2000]


@pytest.mark.quick
def test_an_error_says_how_to_save_the_ids():
    frame = pd.DataFrame({"input_ids": [[15, 2000], [7]]})
    with pytest.raises(ValueError, match='orient="records"'):
        read_rows(frame.to_json())
    assert read_rows(frame.to_json(orient="records")) == [[15, 2000], [7]]
    with pytest.raises(ValueError, match=r"\.gz\); save the ids as"):
        read_rows(gzip.compress(b"15 2000"))


@pytest.mark.quick
def test_input_past_the_size_limit_is_rejected(monkeypatch):
    monkeypatch.setattr(id_input, "MAX_BYTES", 2**20)
    with pytest.raises(ValueError, match="over the limit of 1 MiB"):
        read_rows("1 " * 2**20)


@given(st.lists(st.integers(-(2**63), 2**63 - 1), min_size=1, max_size=200))
@pytest.mark.quick
def test_what_python_and_numpy_print_is_read_back(ids):
    array = np.array(ids)
    for text in (str(ids), str(array), repr(array), str(list(array)), " ".join(map(str, ids))):
        assert read_rows(text) == ids


FRAGMENTS = [
    *"[](){},;:=.-+'\"\\ \n0179e",
    "tensor(",
    "np.int64(",
    "dtype=",
    '"input_ids"',
    "None",
    "...",
    "9" * 20,
]


@settings(max_examples=3000)
@given(st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=1), max_size=14).map("".join))
@pytest.mark.quick
def test_any_text_gives_ids_or_an_error(text):
    try:
        result = read_rows(text)
    except (TypeError, ValueError) as error:
        result = error
    if isinstance(result, Exception):
        assert result.__cause__ is None
        assert any(word in str(result) for word in ("line ", "id", "row", "input"))
    else:
        flat = [item for row in result for item in (row if isinstance(row, list) else [row])]
        assert all(item is None or type(item) is int for item in flat)


@pytest.mark.parametrize("row", ["[1]\n", "[1],", '{"ids": [1]}\n'])
@pytest.mark.quick
def test_too_many_rows_are_rejected_before_they_are_parsed(monkeypatch, row):
    monkeypatch.setattr(id_input, "MAX_ROWS", 1000)
    assert len(read_rows(row * 1000)) == 1000
    with pytest.raises(ValueError, match="1,001 rows, over the limit"):
        read_rows(row * 1001 + "this is never reached")


@pytest.mark.parametrize("template", ["{}", "tensor({})", "{{'ids': {}}}", '{{"ids": {}}}'])
@pytest.mark.quick
def test_long_lists_in_any_form(template):
    ids = list(range(-5, 30_000))
    for expected in (ids, [*ids, None, 2**70, *ids]):
        assert read_rows(template.format(expected).replace("None", "null")) == expected


@pytest.mark.parametrize(
    "text",
    [
        'name,input_ids\na,"[22557, 1526]"\nb,\nc,[13]\n',
        "name,input_ids\na,22557 1526\nb\nc,13\n",
        'name,input_ids\na,"22557,1526"\n,\nc,13\n,\n',
        "name;input_ids\na;22557, 1526\nb;NA\n\nc;13\n",
        'input_ids\n"[22557, 1526]"\n""\n[13]\n',
        "input_ids\n22557 1526\n\n13\n\n",
        "input_ids\n22557,1526\nNone\n13",
        ",0,1\n0,22557,1526\n1,,\n2,13,",
        ",0.0,1.0,\n0,22557,1526,\n1,,,\n2,13,,",
        '{"input_ids": [22557, 1526]}\n{"input_ids": null}\n{"input_ids": [13]}',
        '{"ids": [22557, 1526], "labels": null}\n{"ids": null, "labels": null}\n{"ids": [13]}',
        "{'ids': [22557, 1526]}\n{'ids': None}\n{'ids': [13]}",
        '[{"ids": [22557, 1526]}, {"ids": null}, {"ids": [13]}]',
        '{"input_ids": [[22557, 1526], null, [13]]}',
        "[22557, 1526]\nnull\n[13]",
    ],
)
@pytest.mark.quick
def test_an_empty_cell_or_a_null_among_rows_is_an_empty_row(text):
    assert read_rows(text) == [[22557, 1526], [], [13]]


@pytest.mark.parametrize(
    "text",
    [
        "name,id\na,15\nb,\nc,13",
        "ids\r\n15\r\n\r\n13\r\n",
        'ids\n15.0\n""\n13.0\n',
        ",0\n0,15\n1,NaN\n2,13",
        '{"input_ids": 15}\n{"input_ids": null}\n{"input_ids": 13}',
    ],
)
@pytest.mark.quick
def test_an_empty_cell_or_a_null_among_single_ids_is_a_missing_id(text):
    assert read_rows(text) == [15, None, 13]


@pytest.mark.quick
def test_an_empty_cell_between_the_ids_of_a_row_is_a_missing_id():
    assert read_rows(",0,1,2\n0,15,,13\n1,7,,") == [[15, None, 13], [7]]


@pytest.mark.quick
def test_one_unambiguous_cell_shows_that_a_separator_does_not_group_thousands():
    assert read_rows("name,ids\na,262 318\nb,15496 995") == [[262, 318], [15496, 995]]


@given(
    st.lists(st.none() | st.lists(st.integers(-100, 200_000), max_size=40), min_size=1, max_size=6),
    st.sampled_from(",;\t"),
    st.booleans(),
    st.booleans(),
)
@pytest.mark.quick
def test_a_column_that_pandas_exports_loses_no_row(rows, delimiter, has_index, has_name_column):
    rows = [[1, 2], *rows]
    frame = pd.DataFrame({"input_ids": rows} | ({"name": "a, b"} if has_name_column else {}))
    expected = [row or [] for row in rows]
    assert read_rows(frame.to_csv(sep=delimiter, index=has_index)) == expected
    assert read_rows(frame.to_json(orient="records", lines=True)) == expected
