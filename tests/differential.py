"""Compare random sequences with the native decoders. For a long run: python -m tests.differential 1000000"""

import logging
import random
import sys
from collections import Counter

from tests import case_types, promises

POLICIES = ["skip", "replace", "unk", "clamp"]
_SEQUENCES_PER_GENERATED_CASE = 50


def draw_ids(rng, case, *, invalid=False):
    run_count = rng.choice([0, 1, 2, 3, 5, 8, 8, 20, 40])
    runs = rng.choices(case.runs, k=6) if rng.random() < 0.4 else case.runs  # a small pool gives many repeats
    ids = [token_id for run in rng.choices(runs, k=run_count) for token_id in run]
    for _ in range(rng.randrange(4) if invalid else 0):
        ids.insert(rng.randrange(len(ids) + 1), rng.choice(case.invalid_ids))
    return ids


def draw_stops(rng, text):
    """Return substrings of `text`. Some get a suffix, so that they match only partially."""
    text += "ab"
    starts = rng.choices(range(len(text)), k=rng.randint(1, 3))
    return [text[start : start + rng.randint(1, 6)] + rng.choice(["", "", "~"]) for start in starts]


def check_random_sequences(case, rng, sequence_count, label):
    """Return the number of sequences for which the native decoder gave a comparable text."""
    compared_count = 0
    for _ in range(sequence_count):
        options = rng.choice(case.options)
        ids, mixed_ids = draw_ids(rng, case), draw_ids(rng, case, invalid=True)
        chunk_sizes = rng.choices([0, 1, 1, 2, 7], k=5)
        try:
            compared_count += promises.check_text_equals_native_text(case, ids, options)
            promises.check_streaming_equals_decoding(case, ids, options, chunk_sizes)
            _check_random_promise(case, rng, ids, mixed_ids, options, chunk_sizes)
        except AssertionError as error:
            raise AssertionError(f"{label}: {options=} {ids=} {mixed_ids=} {chunk_sizes=}") from error
    return compared_count


def _check_random_promise(case, rng, ids, mixed_ids, options, chunk_sizes):
    """`ids` are valid. `mixed_ids` may contain invalid ids."""
    match rng.randrange(8):
        case 0:
            promises.check_invalid_ids_are_skipped_and_reported(case, mixed_ids, options)
        case 1:
            promises.check_only_broken_bytes_are_replaced(case, mixed_ids)
        case 2:
            promises.check_streaming_equals_decoding(
                case, mixed_ids, options, chunk_sizes, rng.choice(POLICIES)
            )
        case 3 | 4:
            promises.check_prompt_is_context_only(case, mixed_ids, ids, options)
        case 5:
            stops = draw_stops(rng, case.decoder.decode(ids, **options))
            promises.check_stops(case, ids, options, chunk_sizes, stops, rng.random() < 0.3)
        case 6:
            promises.check_copies_are_independent(case, ids, mixed_ids, options)
        case 7:
            id_map = {-100: "<x>", -1: rng.choice(case.runs)[0]} if rng.random() < 0.5 else None
            policy_options = {"on_invalid": rng.choice([*POLICIES, "raise", str]), "id_map": id_map}
            stops = [*draw_stops(rng, case.decoder.decode(ids, **options)), "<x>", "-1", "\ufffd"]
            stop_options = {
                "stop": rng.sample(stops, 2),
                "stop_ids": rng.sample(mixed_ids, min(len(mixed_ids), rng.randrange(2))),
            }
            promises.check_would_stop_agrees_with_feed(
                case, mixed_ids, options, rng.randrange(4), stop_options, policy_options
            )


def check_generated_case(generate_case, seed, sequence_count):
    rng = random.Random(seed)
    case = generate_case(rng)
    check_random_sequences(case, rng, sequence_count, f"{generate_case.__name__}, seed {seed}")
    return case


def main(total_count, first_seed=0):
    logging.disable(logging.WARNING)
    generator_shares = {case_types.generate_chain_case: 0.4}
    if hasattr(case_types.tokenizers, "CompiledTokenizer"):
        from tests.tokenizers_1x import tokenizer_cases
    else:
        from tests import tokenizer_cases

        generator_shares[tokenizer_cases.generate_processor_case] = 0.1
    for name in tokenizer_cases.NAMES:
        sequence_count = total_count // 2 // len(tokenizer_cases.NAMES) + 1
        case = tokenizer_cases.get_case(name)
        compared_count = check_random_sequences(case, random.Random(first_seed), sequence_count, name)
        print(f"{name}: {sequence_count} sequences, {compared_count} with a comparable text", flush=True)
    for generate_case, share in generator_shares.items():
        seeds = range(first_seed, first_seed + int(total_count * share) // _SEQUENCES_PER_GENERATED_CASE)
        cases = (check_generated_case(generate_case, seed, _SEQUENCES_PER_GENERATED_CASE) for seed in seeds)
        table_count = Counter(case.decoder.has_table for case in cases)[True]
        print(f"{generate_case.__name__}: {len(seeds)} tokenizers, {table_count} with a table")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
