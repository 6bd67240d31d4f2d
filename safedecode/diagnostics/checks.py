"""Check a `ModelInspection`. Each finding states a problem, its cause and its fix."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..ids import IdArray
from ..report import format_count
from ..vocabulary import Vocabulary
from .inspection import TOKENIZER_SOURCE, VOCAB_SIZE_OPTION, ModelInspection, get_token_text
from .ranges import convert_to_ranges, format_ranges

_UTF8_BYTES = [*range(0xC0), *range(0xC2, 0xF5)]  # every byte that can occur in valid UTF-8
_MAX_PRINTED_READ_ERRORS = 3


class Finding(NamedTuple):
    """The field names are the keys of the JSON output."""

    kind: str
    problem: str
    cause: str
    fix: str
    ranges: Sequence[tuple[int, int]] = ()  # inclusive ranges of ids


def run_checks(inspection: ModelInspection) -> list[Finding]:
    checks = (
        _check_widths,
        _check_undecodable_ids,
        _check_holes,
        _check_embedding_size,
        _check_tokenizer_class,
        _check_tokenizer_files,
        _check_listed_tokens,
        _check_misdecoded_tokens,
        _check_special_ids,
        _check_end_ids,
    )
    return [finding for check in checks for finding in check(inspection)]


def collect_notes(inspection: ModelInspection) -> list[str]:
    """Return the observations that cannot make decoding fail."""
    notes = inspection.notes.copy()
    if read_errors := inspection.tensors.read_errors:
        quantifier = "Some" if inspection.tensors.shapes else "The"
        notes.append(
            f"{quantifier} weights were not read: {'; '.join(read_errors[:_MAX_PRINTED_READ_ERRORS])}."
        )
    tokens = set(inspection.vocabulary.token_bytes)
    missing_bytes = [byte for byte in _UTF8_BYTES if chr(byte) not in tokens]
    if inspection.vocabulary.has_table and missing_bytes:
        notes.append(
            f"The tokenizer has no token for {format_count(len(missing_bytes), 'byte')} "
            f"({format_ranges(convert_to_ranges(missing_bytes), '0x{:02X}')}). "
            "This affects encoding only: a character that needs one may be changed or dropped."
        )
    return notes


def format_summary(inspection: ModelInspection) -> str:
    """Claim that every id is decodable only if the weights were read, since a config can be wrong."""
    if not inspection.has_read_weights:
        source = next(iter(inspection.widths))
        return f"The weights were not read, so the output layer's width is taken from {source}."
    if inspection.vocabulary.get_prefix_mask(inspection.output_width).all():
        return "Every id that the model can emit has a token."
    return ""


def _report_ids(kind: str, ids: list[int] | IdArray, problem: str, cause: str, fix: str) -> Iterator[Finding]:
    """Yield one finding unless the sorted `ids` are empty. `problem` has an `{ids}` placeholder."""
    if ranges := convert_to_ranges(ids):
        description = f"{format_count(len(ids), 'id')} ({format_ranges(ranges)})"
        yield Finding(kind, problem.replace("{ids}", description), cause, fix, ranges)


def _format_invalid_id_fix(inspection: ModelInspection) -> str:
    if inspection.is_gguf:  # --mask-logits does not reach llama.cpp's sampler
        command = (
            "`safedecode run COMMAND` starts your Python program so that these ids are skipped. "
            "`safedecode enable` does that for every program in this environment."
        )
    else:
        command = (
            "`safedecode run --mask-logits COMMAND` starts your program so that the model does not sample "
            "these ids. `safedecode enable --mask-logits` does that for every program in this environment."
        )
    return f"{command} In your own code, use SafeDecoder(tokenizer)"


def _check_widths(inspection: ModelInspection) -> Iterator[Finding]:
    widths = {source: width for source, width in inspection.widths.items() if source != VOCAB_SIZE_OPTION}
    if len(set(widths.values()) - {inspection.unpadded_width}) > 1:
        comparison = " but ".join(f"{width} in {source}" for source, width in widths.items())
        yield Finding(
            "width_mismatch",
            f"The output layer's width is {comparison}.",
            "The weights were resized and saved without their config, or the files are from two models.",
            "Set vocab_size in config.json to the tensor's width.",
        )


def _check_undecodable_ids(inspection: ModelInspection) -> Iterator[Finding]:
    width = inspection.output_width
    return _report_ids(
        "undecodable_ids",
        np.arange(inspection.vocabulary.last_id + 1, width),
        "The model can emit {ids} that the tokenizer cannot decode.",
        "The output layer is wider than the tokenizer: it was padded to a round size for speed, or tokens "
        "were added in training and their file is missing.",
        f"{_format_invalid_id_fix(inspection)} with SafeLogitsProcessor or valid_mask({width}).",
    )


def _check_holes(inspection: ModelInspection) -> Iterator[Finding]:
    vocabulary = inspection.vocabulary
    return _report_ids(
        "holes",
        np.flatnonzero(~vocabulary.get_prefix_mask(vocabulary.last_id)),
        "The vocabulary has holes: {ids} below its highest id have no token.",
        "Ids were reserved, or added tokens were numbered with a gap.",
        f"{_format_invalid_id_fix(inspection)}. Its is_valid(id) finds holes; id < len(tokenizer) does not.",
    )


def _check_embedding_size(inspection: ModelInspection) -> Iterator[Finding]:
    valid_ids = inspection.vocabulary.valid_ids
    ids_without_row = set(valid_ids[valid_ids >= inspection.input_width].tolist())
    return _report_ids(
        "beyond_the_model",
        sorted(ids_without_row - inspection.placeholder_ids),
        "The tokenizer has {ids} that the model has no row for, so a prompt with one fails.",
        "Tokens were added to the tokenizer, but the model was not resized.",
        "Keep these tokens out of prompts, or call model.resize_token_embeddings(len(tokenizer)).",
    )


def _check_tokenizer_class(inspection: ModelInspection) -> Iterator[Finding]:
    if inspection.misdecoding_class:
        yield Finding(
            "class_garbles_file",
            f"AutoTokenizer loads a {inspection.misdecoding_class}, which does not decode what it encodes. "
            "tokenizer.json alone does.",
            "The class builds its own pipeline over the file's tokens, and the file was made for another.",
            'Set "tokenizer_class": "PreTrainedTokenizerFast" in tokenizer_config.json. Until then, load the '
            "directory with SafeDecoder.from_pretrained, which uses the file as it is.",
        )


def _check_tokenizer_files(inspection: ModelInspection) -> Iterator[Finding]:
    vocabulary = inspection.vocabulary
    valid_mask = vocabulary.get_prefix_mask(vocabulary.size)
    for file_name, file_vocabulary in inspection.file_vocabularies.items():
        yield from _report_ids(
            "file_lacks_ids",
            np.flatnonzero(valid_mask & ~file_vocabulary.get_prefix_mask(vocabulary.size)),
            f"{file_name} alone lacks {{ids}} that the whole tokenizer has.",
            "Added tokens are kept in other files. A backend that loads only this one fails on them; "
            "sentencepiece says 'piece id is out of range'.",
            "`safedecode run COMMAND` starts such a program so that these ids are skipped, and "
            "`--map ID=TEXT` gives one its text. In your own code, load the whole directory with "
            "SafeDecoder.from_pretrained.",
        )
        if vocabulary.has_table and file_vocabulary.has_table:
            yield from _report_ids(
                "file_disagrees",
                _find_differing_ids(vocabulary, file_vocabulary),
                f"{file_name} alone gives other text for {{ids}}.",
                "This file does not decode what it encodes, and the tokenizer's class corrects it."
                if file_name in inspection.misdecoding_files
                else "The tokenizer renumbers this file's pieces, or the files are from two models.",
                f"Do not decode this model's ids with {file_name} alone; load the whole directory.",
            )


def _find_differing_ids(vocabulary: Vocabulary, file_vocabulary: Vocabulary) -> list[int]:
    # The text of special tokens and of the unknown token depends on the library.
    ignored_ids = {*vocabulary.specials, *file_vocabulary.specials, file_vocabulary.unk_id}
    pairs = zip(vocabulary.token_bytes, file_vocabulary.token_bytes, strict=False)
    return [
        token_id
        for token_id, (expected, actual) in enumerate(pairs)
        if expected and actual and expected != actual and token_id not in ignored_ids
    ]


def _check_listed_tokens(inspection: ModelInspection) -> Iterator[Finding]:
    def normalize_spaces(token: str) -> str:
        # A normalized added token has "▁" for each space, and another "▁" at its start.
        return token.replace("▁", " ").strip()

    for file_name, tokens in inspection.listed_tokens.items():
        differing_ids = [
            token_id
            for token_id, token in tokens.items()
            if token_id not in inspection.vocabulary
            or normalize_spaces(get_token_text(inspection.decoder, token_id)) != normalize_spaces(token)
        ]
        yield from _report_ids(
            "listed_tokens_disagree",
            sorted(differing_ids),
            f"{file_name} lists {{ids}} that the loaded tokenizer lacks or has another token for.",
            "The files are from different versions of the tokenizer, or added ids leave a gap, which the "
            "library closes by renumbering them.",
            "Download all the tokenizer's files again, from one revision. For an id after a gap, "
            "`safedecode run --map ID=TEXT COMMAND` or id_map gives it its text.",
        )


def _check_misdecoded_tokens(inspection: ModelInspection) -> Iterator[Finding]:
    return _report_ids(
        "garbled_added_tokens",
        sorted(inspection.vocabulary.misdecoded_tokens),
        "The native decoder gives wrong text for {ids} that were added to the tokenizer.",
        "It reads an added token's accented letters as bytes, so that Müller comes out as M\ufffdller.",
        "In the program, set tokenizer = SafeDecoder(tokenizer), which gives such a token its added text.",
    )


def _check_special_ids(inspection: ModelInspection) -> Iterator[Finding]:
    for role, ids_by_source in inspection.special_ids.items():
        for source, ids in ids_by_source.items():
            yield from _report_ids(
                "invalid_special_id",
                sorted({token_id for token_id in ids if token_id not in inspection.vocabulary}),
                f"As {role}_token_id, {source} names {{ids}} that the tokenizer cannot decode.",
                "A placeholder such as -1 was saved, or the token's file is missing.",
                "`safedecode run COMMAND` starts your program so that the id is skipped. To remove the "
                f"cause, set {role}_token_id to a valid id.",
            )
        # A model may end on any of several ids, so the sources agree if they have one id in common.
        if not set.intersection(*map(set, ids_by_source.values())):
            comparison = ", ".join(
                f"{' or '.join(map(str, ids))} in {source}" for source, ids in ids_by_source.items()
            )
            yield Finding(
                "special_ids_disagree",
                f"The files disagree on {role}_token_id: {comparison}.",
                "One file was changed in fine-tuning and the others were not.",
                "Make the files agree. Until then, pass all these ids as stop_ids, or a reply may not end."
                if role == "eos"
                else "Make the files agree.",
            )


def _check_end_ids(inspection: ModelInspection) -> Iterator[Finding]:
    ids_by_source = inspection.special_ids.get("eos", {})
    tokenizer_ids = set(ids_by_source.get(TOKENIZER_SOURCE, ()))
    generation_ids = ids_by_source.get("generation_config.json", [])
    if not tokenizer_ids.isdisjoint(generation_ids):  # `_check_special_ids` reports disjoint sets
        yield from _report_ids(
            "more_end_ids",
            sorted(set(generation_ids) - tokenizer_ids),
            "generation_config.json also ends a reply at {ids}, beside the tokenizer's EOS.",
            "A chat model ends its turn with a token of its own. A loop that stops only on "
            "tokenizer.eos_token_id may not end.",
            f"In a loop of your own, stop on them all: stream(stop_ids={generation_ids}).",
        )
