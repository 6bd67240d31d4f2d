import random

import pytest

from tests import case_types, differential, tokenizer_cases


@pytest.mark.parametrize("name", tokenizer_cases.NAMES)
def test_real_tokenizers_agree_with_their_native_decoders(name):
    case = tokenizer_cases.get_case(name)
    assert differential.check_random_sequences(case, random.Random(0), 150, name) > 30


@pytest.mark.parametrize(
    "generate_case", [case_types.generate_chain_case, tokenizer_cases.generate_processor_case]
)
@pytest.mark.parametrize("first_seed", range(0, 240, 60))
def test_generated_tokenizers_agree_with_and_without_a_table(generate_case, first_seed):
    seeds = range(first_seed, first_seed + 60)
    cases = (differential.check_generated_case(generate_case, seed, 30) for seed in seeds)
    assert {case.decoder.has_table for case in cases} == {True, False}


@pytest.mark.parametrize("seed", [1273, 1453, 3071])
@pytest.mark.quick
def test_byte_level_step_after_a_joining_step_uses_a_window(seed):
    assert not differential.check_generated_case(case_types.generate_chain_case, seed, 50).decoder.has_table
