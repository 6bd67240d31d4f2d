import random

import pytest

from tests import case_types, differential
from tests.promise_properties import PromiseProperties
from tests.tokenizers_1x import tokenizer_cases


@pytest.fixture(params=tokenizer_cases.NAMES, scope="module")
def case(request):
    return tokenizer_cases.get_case(request.param)


class TestPromises(PromiseProperties):
    pass


def test_real_tokenizers_have_a_table_and_agree_with_their_native_decoders(case):
    assert differential.check_random_sequences(case, random.Random(0), 150, "tokenizers 1.x") > 30
    assert case.decoder.has_table


def test_generated_chains_agree_with_and_without_a_table():
    cases = (
        differential.check_generated_case(case_types.generate_chain_case, seed, 30) for seed in range(120)
    )
    assert {case.decoder.has_table for case in cases} == {True, False}
