"""The manual's promises as properties, with each tokenizer's native decoder as the oracle."""

from hypothesis import given
from hypothesis import strategies as st

from tests import promises
from tests.differential import POLICIES

CHUNK_SIZES = st.lists(st.integers(0, 5), max_size=6)
STOPS = st.lists(st.text(" .'aAsB\n🦙é\ufffd", min_size=1, max_size=3), max_size=4)


def draw_ids(data, case, *, invalid=False):
    runs = st.sampled_from(case.runs)
    if invalid:  # `one_of` drops a duplicate branch, so `map` keeps the valid runs twice as likely
        runs = st.one_of(runs, runs.map(list), st.sampled_from([[token_id] for token_id in case.invalid_ids]))
    return [token_id for run in data.draw(st.lists(runs, max_size=12)) for token_id in run]


def draw_options(data, case):
    return data.draw(st.sampled_from(case.options))


class PromiseProperties:
    """A test module subclasses this, and defines the fixture `case`."""

    @given(st.data())
    def test_no_id_raises_and_each_invalid_id_is_reported(self, case, data):
        ids = draw_ids(data, case, invalid=True)
        promises.check_invalid_ids_are_skipped_and_reported(case, ids, draw_options(data, case))

    @given(st.data())
    def test_text_equals_the_native_text(self, case, data):
        promises.check_text_equals_native_text(case, draw_ids(data, case), draw_options(data, case))

    @given(st.data())
    def test_only_broken_bytes_are_replaced(self, case, data):
        promises.check_only_broken_bytes_are_replaced(case, draw_ids(data, case, invalid=True))

    @given(st.data(), CHUNK_SIZES, st.sampled_from(POLICIES))
    def test_streaming_equals_decoding(self, case, data, chunk_sizes, on_invalid):
        ids = draw_ids(data, case, invalid=True)
        promises.check_streaming_equals_decoding(case, ids, draw_options(data, case), chunk_sizes, on_invalid)

    @given(st.data())
    def test_prompt_is_context_only(self, case, data):
        prompt, ids = draw_ids(data, case, invalid=True), draw_ids(data, case)
        promises.check_prompt_is_context_only(case, prompt, ids, draw_options(data, case))

    @given(st.data(), CHUNK_SIZES, STOPS, st.booleans())
    def test_stops_truncate_and_hold_only_partial_matches(self, case, data, chunk_sizes, stops, include_stop):
        ids = draw_ids(data, case)
        promises.check_stops(case, ids, draw_options(data, case), chunk_sizes, stops, include_stop)

    def test_valid_ids_equal_the_native_ids(self, case):
        assert case.decoder.valid_mask(max(case.ids) + 10).nonzero()[0].tolist() == sorted(case.ids)

    def test_cloned_stream_resumes_from_the_same_state(self, case):
        ids = case.encode("Hello 🦙 A B")
        promises.check_copies_are_independent(case, ids, ids, case.options[0], use_pickle=case.is_picklable)

    def test_long_input_gives_the_native_text(self, case):
        ids = case.encode("Hello world, A B 日本語." + " " * 40 + "-" * 80) * 150
        assert promises.check_text_equals_native_text(case, ids, case.options[0]) or case.oracle(ids) is None
        promises.check_invalid_ids_are_skipped_and_reported(case, ids, case.options[-1])
        promises.check_invalid_ids_are_skipped_and_reported(case, [-100, *ids, -100], case.options[0])
