"""The inputs of the server simulation."""

from functools import cache

import numpy as np

from safedecode import SafeDecoder

from . import vocabularies
from .server_simulation import STREAM_COUNT, ServerCase

_MAX_ROUND_COUNT = 200  # a short text gives fewer
_MAX_HISTORY_LENGTH = 100_000
_PROMPT_LENGTH = 16
# Vocabulary name -> text names.
_TEXT_NAMES = {
    "smollm2-49k": ("english",),
    "gpt2-50k": ("japanese", "multilingual"),
    "xlmr-250k": ("japanese", "multilingual", "zipf"),
    "mistral-32k": ("multilingual", "chinese"),
    "llama3-128k": ("multilingual", "english", "code"),
}


@cache
def create_server_cases(vocabulary_name):
    return [_create_case(vocabulary_name, text_name) for text_name in _TEXT_NAMES[vocabulary_name]]


def _create_case(vocabulary_name, text_name):
    """The first half of the text is the server's history, and the second half is the replies."""
    tokenizer = vocabularies.load_tokenizers(vocabulary_name).transformers
    decoder = SafeDecoder(tokenizer)
    if text_name == "zipf":
        ids = _generate_zipf_ids(len(tokenizer))
    else:
        ids = vocabularies.encode_text(vocabulary_name, text_name)
    bytes_by_id = {token_id: decoder.token_bytes(token_id) for token_id in set(ids)}
    # The stop "###" would end streams early.
    ids = [token_id for token_id in ids if b"#" not in bytes_by_id[token_id]]
    history_ids, reply_ids = ids[: len(ids) // 2], ids[len(ids) // 2 :]
    round_count = min(len(reply_ids) // STREAM_COUNT, _MAX_ROUND_COUNT)

    # Each reply begins at a character boundary: its first byte is not a continuation byte.
    first_bytes = np.array([bytes_by_id[token_id][0] for token_id in reply_ids[:-round_count]])
    boundaries = np.flatnonzero(first_bytes & 0xC0 != 0x80)
    boundary_indices = boundaries.searchsorted(np.arange(STREAM_COUNT) * round_count)
    starts = boundaries[np.minimum(boundary_indices, len(boundaries) - 1)]
    replies = np.array([reply_ids[start : start + round_count] for start in starts])

    return ServerCase(
        name=f"{vocabulary_name}, {text_name}",
        history_ids=history_ids[:_MAX_HISTORY_LENGTH],
        prompt=tokenizer.encode("Say something. " * 4, add_special_tokens=False)[:_PROMPT_LENGTH],
        ids_by_round=replies.T.tolist(),
        has_split_characters=(vocabulary_name, text_name) == ("gpt2-50k", "japanese"),
    )


def _generate_zipf_ids(vocabulary_size):
    """Random ids with Zipf frequencies, without XLM-R's special tokens: the first four and the last."""
    generator = np.random.default_rng(0)
    candidate_ids = generator.permutation(np.arange(4, vocabulary_size - 1))
    weights = 1 / np.arange(1, len(candidate_ids) + 1)
    return generator.choice(candidate_ids, 200_000, p=weights / weights.sum()).tolist()
