import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from safedecode import InvalidId, SafeDecoder
from tests import real

pytestmark = pytest.mark.quick


def test_a_report_is_false_until_something_goes_wrong(mistral):
    assert not mistral.decode_with_report([22557]).report
    assert str(mistral.report) == "no invalid ids, no broken characters"


def test_each_reason_is_told():
    report = SafeDecoder(real.load_llama3()).decode_with_report([-1, 128010, 128001, None, -1, 172]).report
    assert [entry.reason for entry in report.invalid] == [
        "negative",
        "too_large",
        "unassigned",
        "missing",
        "negative",
    ]
    assert str(report) == (
        "5 invalid ids: -1 x2 (negative), 128010 (too large; valid ids end at 128009), "
        "128001 (unassigned), None (missing); 1 broken character"
    )
    assert json.loads(json.dumps(report.to_dict()))["invalid"][3]["reason"] == "missing"


def test_each_row_has_its_own_report(mistral):
    first, second = mistral.decode_with_report(np.array([[22557, 1526], [22557, -100]]))
    assert not first.report
    assert second.report.invalid == [InvalidId(-100, 1, "negative", None)]


def test_totals_count_every_call_and_stream_without_positions(mistral):
    mistral.decode([32005, 243])
    snapshot = mistral.report
    mistral.batch_decode(np.array([[1] * 600, [-100] * 600, [243] * 600]))
    mistral.stream().feed([32005, 128 + 3])
    assert (snapshot.invalid, snapshot.broken_characters) == ([InvalidId(32005, None, "too_large", None)], 1)
    assert (mistral.report.counts, mistral.report.broken_characters) == ({32005: 2, -100: 600}, 602)
    mistral.reset_report()
    assert not mistral.report


def test_a_report_is_bounded_and_still_counts_everything(mistral):
    ids = list(range(40_000, 45_000))
    stream = mistral.stream()
    stream.feed(ids)
    for report in (stream.report, mistral.decode_with_report(ids).report):
        assert (report.invalid_count, len(report.invalid), len(report.counts)) == (5000, 1000, 1000)
        assert len(str(report)) < 300
    assert (mistral.report.invalid_count, len(mistral.report.invalid)) == (10_000, 1000)


def test_the_log_names_each_id_once_up_to_twenty_and_no_text(caplog):
    decoder = SafeDecoder(real.load_mistral_processor(), id_map={-100: None})
    decoder.decode([22557, 32005, -100, 32005])
    decoder.stream().step(32005)
    assert caplog.messages == ["safedecode: invalid token id 32005 (too large; valid ids end at 31999)"]
    decoder.decode(list(range(40_000, 40_100)))
    decoder.stream().step(-7)
    assert len(caplog.messages) == 20
    assert {record.name for record in caplog.records} == {"safedecode"}


def test_totals_count_every_broken_character_of_concurrent_calls():
    decoder = SafeDecoder.from_token_bytes([b"a", b"\xc3"])
    decoder.decode([1])
    decoder.reset_report()
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: [decoder.decode([1, 0, 1]) for _ in range(1000)], range(8)))
    assert decoder.report.broken_characters == 16_000
