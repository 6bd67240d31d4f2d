"""Infer a byte table for custom decoding code, nearly all of which only concatenates its tokens' bytes.

1. Derive candidate tables from the tokens' notation, or take the table of the tokenizer's base class.
2. Probe which tokens the decoder skips, how it starts a text, and whether it cleans up spaces.
3. Compare with the native decoder on edge-case sequences, and then on every id.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, product

from ..vocabulary import DummyPrefix, Latin1, StartRule, StripStart, Vocabulary, convert_to_latin1
from . import utf8
from .byte_table import ByteTableDecoder
from .filters import SPACE_CLEANUP
from .native_pipeline import DecodeCase, NativePipeline
from .pipeline import DecodePipeline
from .token_formats import parse_byte_fallback_tokens, parse_byte_level_tokens

_MARKUP_PATTERN = re.compile(r"(?!<0x..>)(?:<.+>|\[.+\])", re.DOTALL)  # a token that may be special
_BATCH_SIZE = 2000  # tokens per native call; some classes take quadratic time
_LEAD_BYTES = ("", "\xc3", "\xe4", "\xf1")  # indexed by the number of continuation bytes that follow
_CONTINUATION_SUFFIXES = ("", *(byte * count for count in (1, 2, 3) for byte in "\xa0\x80"))


def infer_byte_table(
    native_pipeline: NativePipeline, sequences: list[list[int]], verified_indices: set[int]
) -> DecodePipeline | None:
    """Return a table pipeline that agrees with `native_pipeline`, or None.

    `verified_indices` has the candidates that passed on every id under equivalent options, and is updated.
    """
    cases = native_pipeline.create_cases(sequences)
    vocabulary = native_pipeline.window.vocabulary
    for index, candidate in enumerate(_generate_candidate_tables(vocabulary)):
        table = _probe_special_tokens(candidate, native_pipeline)
        if table is None:
            continue
        for pipeline in _generate_pipelines(table, vocabulary):
            if _matches_cases(pipeline, cases):
                if index not in verified_indices and not _matches_on_every_id(pipeline, native_pipeline):
                    return None  # checking every id is slow, so only one candidate is checked
                verified_indices.add(index)
                return pipeline
    return None


def _generate_candidate_tables(vocabulary: Vocabulary) -> Iterator[Vocabulary]:
    """Yield one table for each notation that the pieces may use, the most likely first."""
    if vocabulary.candidate_table:
        yield vocabulary.candidate_table
        return
    pieces = [piece or "" for piece in vocabulary.pieces]
    spaced_pieces = [piece.replace("▁", " ") for piece in pieces]
    notations = [
        (parse_byte_fallback_tokens, spaced_pieces),
        (parse_byte_level_tokens, pieces),
        (parse_byte_fallback_tokens, pieces),
    ]
    if spaced_pieces == pieces:
        notations.reverse()
    for convert_to_bytes, tokens in notations:
        yield _create_table(vocabulary, convert_to_bytes(tokens))
    if sum(map(_is_latin1_character, pieces)) >= 256:  # one character per byte, as in ByT5
        token_bytes = [piece if _is_latin1_character(piece) else convert_to_latin1(piece) for piece in pieces]
        yield _create_table(vocabulary, token_bytes)


def _is_latin1_character(piece: str) -> bool:
    return len(piece) == 1 and piece <= "\xff"


def _create_table(vocabulary: Vocabulary, token_bytes: list[Latin1]) -> Vocabulary:
    """Return `vocabulary` with `token_bytes` in place of its pieces, and with the same holes."""
    pairs = zip(vocabulary.pieces, token_bytes, strict=True)
    return replace(
        vocabulary, token_bytes=[None if piece is None else data for piece, data in pairs], pieces=[]
    )


def _probe_special_tokens(candidate: Vocabulary, native_pipeline: NativePipeline) -> ByteTableDecoder | None:
    """Decode each token that may be special between two words, and put the resulting text into the table."""
    word, token_bytes = native_pipeline.window.probes.word, candidate.token_bytes.copy()
    first_word_text, two_word_text = native_pipeline.try_decode(word), native_pipeline.try_decode(word + word)
    if first_word_text is None or two_word_text is None:
        return None
    if two_word_text.encode() != first_word_text.encode() + candidate.get_bytes(word[0]):
        return None
    second_word = two_word_text[len(first_word_text) :]
    markup_ids = [
        token_id
        for token_id, data in enumerate(token_bytes)
        if data and data[0] in "<[" and _MARKUP_PATTERN.fullmatch(data)
    ]
    skipped_tokens = {}
    for token_id in {*candidate.specials, *markup_ids, candidate.unk_id}:
        if token_id is None or token_id not in candidate:
            continue
        text = native_pipeline.try_decode([*word, token_id, *word])
        if text == two_word_text:
            name = candidate.specials.get(token_id) or utf8.decode(candidate.get_bytes(token_id))[0]
            skipped_tokens[token_id] = name
        elif text is not None and text.startswith(first_word_text) and text.endswith(second_word):
            token_bytes[token_id] = convert_to_latin1(
                text[len(first_word_text) : len(text) - len(second_word)]
            )
        else:
            return None
    lead_byte = _LEAD_BYTES[2]  # the first byte of a three-byte character
    drops_broken_bytes = (
        lead_byte in token_bytes
        and native_pipeline.try_decode([*word, token_bytes.index(lead_byte), *word]) == two_word_text
    )
    return ByteTableDecoder(
        replace(candidate, token_bytes=token_bytes, specials={**candidate.specials, **skipped_tokens}),
        frozenset(skipped_tokens),
        "ignore" if drops_broken_bytes else "replace",
    )


def _generate_pipelines(table: ByteTableDecoder, native_vocabulary: Vocabulary) -> Iterator[DecodePipeline]:
    """Yield `table` under each known start rule, without and with space cleanup."""
    vocabulary = table.vocabulary
    space_byte_ids = [
        token_id for token_id, piece in enumerate(native_vocabulary.pieces) if piece == "<0x20>"
    ]
    verbatim_ids = frozenset([*space_byte_ids, *vocabulary.specials, vocabulary.unk_id])
    start_rules: list[StartRule | None] = [
        vocabulary.start_rule,
        None,
        *(DummyPrefix(verbatim_ids, repeats) for repeats in (False, True)),
        *(StripStart(count=count) for count in (1, 2)),
    ]
    for start_rule, filters in product(dict.fromkeys(start_rules), ((), (SPACE_CLEANUP,))):
        decoder = ByteTableDecoder(
            replace(vocabulary, start_rule=start_rule), table.skipped_ids, table.errors
        )
        yield DecodePipeline(decoder, filters)


def _matches_cases(pipeline: DecodePipeline, cases: list[DecodeCase]) -> bool:
    """Ignores a case with a broken character, since decoders differ in how much text they replace for one."""
    for ids, expected in cases:
        text, broken_count = pipeline.decode([*ids])
        if not broken_count and text != expected:
            return False
    return True


def _matches_on_every_id(pipeline: DecodePipeline, native_pipeline: NativePipeline) -> bool:
    """A token with a partial character is tested between bytes that complete it or, without those, alone."""
    token_bytes, word = pipeline.token_decoder.vocabulary.token_bytes, native_pipeline.window.probes.word
    ids_by_byte = {data: token_id for token_id, data in enumerate(token_bytes) if data and len(data) == 1}
    complete_sequences: list[list[int]] = []
    for token_id, data in enumerate(token_bytes):
        if data is None:
            continue
        if (sequence := _complete_characters(token_id, data, ids_by_byte)) is not None:
            complete_sequences.append(sequence)
        elif (expected := native_pipeline.try_decode([*word, token_id, *word])) is not None:
            text = pipeline.decode([*word, token_id, *word])[0]
            if text.replace(utf8.REPLACEMENT, "") != expected.replace(utf8.REPLACEMENT, ""):
                return False
    for start in range(0, len(complete_sequences), _BATCH_SIZE):
        ids = [*word, *chain.from_iterable(complete_sequences[start : start + _BATCH_SIZE]), *word]
        if pipeline.decode([*ids])[0] != native_pipeline.try_decode(ids):
            return False
    return True


def _complete_characters(token_id: int, data: Latin1, ids_by_byte: dict[Latin1, int]) -> list[int] | None:
    """Return `token_id` between the single-byte ids that make its `data` valid UTF-8; None if none do."""
    if data.isascii():
        return [token_id]
    for prefix, suffix in product(_LEAD_BYTES, _CONTINUATION_SUFFIXES):
        broken_count = utf8.decode((prefix + data + suffix).encode("latin-1"))[1]
        if not broken_count and ids_by_byte.keys() >= {*prefix, *suffix}:
            return [
                *(ids_by_byte[byte] for byte in prefix),
                token_id,
                *(ids_by_byte[byte] for byte in suffix),
            ]
    return None
