"""Create the vocabulary and the sliding window for a decoder chain, in any version of `tokenizers`."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from ..decoding.probes import Probes
from ..decoding.sliding_window import SlidingWindowDecoder
from ..decoding.token_formats import parse_byte_level_tokens
from ..vocabulary import Latin1, Vocabulary, convert_to_latin1, validate_size
from . import chains
from .base import Backend, NativeDecode
from .chains import DecoderConfig

# A surrogate-escaped byte, or a control character other than a tab or a newline.
_NON_TEXT_CHARACTER = re.compile("[\\x00-\\x08\\x0b-\\x1f\\x7f-\\x9f\\udc80-\\udcff]")


def read_pieces(tokenizer: Any, model: Any, added_ids: Collection[int]) -> list[str | None]:
    """Return the piece of each id. `model.id_to_token` reads the ids that are not added tokens."""
    size = tokenizer.get_vocab_size(with_added_tokens=False)
    pieces: list[str | None] = list(map(model.id_to_token, range(size)))
    listed_ids = list(added_ids)
    if None in pieces:  # `size` is a count, so a hole implies an id beyond it; `get_vocab` is slow
        listed_ids += tokenizer.get_vocab(with_added_tokens=False).values()
    highest_id = validate_size(max(listed_ids, default=0), "the highest token id")
    pieces += [None] * (highest_id + 1 - size)
    for token_id in listed_ids:
        pieces[token_id] = tokenizer.id_to_token(token_id)
    while pieces and pieces[-1] is None:
        pieces.pop()
    return pieces


def find_specials(
    tokenizer: Any,
    pieces: list[str | None],
    added_tokens: Mapping[int, Any],
    steps: list[DecoderConfig] | None,
) -> dict[int, str]:
    """The library skips by piece, and still skips a special token that was added again as ordinary."""
    can_probe = steps is not None and not chains.get_trailing_strip_characters(steps)
    skipped_pieces = {
        token.content
        for token_id, token in added_tokens.items()
        if token.special
        or (can_probe and tokenizer.decode([token_id], True) != tokenizer.decode([token_id], False))
    }
    return {
        token_id: piece
        for token_id, piece in enumerate(pieces)
        if piece is not None and piece in skipped_pieces
    }


def is_misdecoded_by_byte_level(added_piece: str) -> bool:
    """ByteLevel reads an added token such as "Müller" or "čaj" as if it were in the byte alphabet."""
    text = parse_byte_level_tokens([added_piece])[0].encode("latin-1").decode("utf-8", "surrogateescape")
    return text != added_piece and bool(_NON_TEXT_CHARACTER.search(text))


def create_vocabulary(
    pieces: list[str | None],
    steps: list[DecoderConfig] | None,
    *,
    specials: Mapping[int, str],
    misdecoded_tokens: Mapping[int, str],
    unk_id: int | None,
    eos_id: int | None,
) -> Vocabulary:
    """The result has a table if `steps` are known and `TableChain` can express them."""
    create = partial(
        Vocabulary, specials=specials, misdecoded_tokens=misdecoded_tokens, unk_id=unk_id, eos_id=eos_id
    )
    chain = None if steps is None else chains.TableChain.from_steps(steps)
    if chain is None:
        blank_pieces = [step["pad_token"] for step in steps or () if step["type"] == "CTC"][:1]
        blank_id = next((pieces.index(piece) for piece in blank_pieces if piece in pieces), None)
        return create(pieces=pieces, blank_id=blank_id)
    dense_pieces = [piece or "" for piece in pieces]
    token_bytes: list[Latin1 | None] = [*chain.convert_to_bytes(dense_pieces)]
    if None in pieces:
        token_bytes = [
            None if piece is None else data for piece, data in zip(pieces, token_bytes, strict=True)
        ]
    for token_id, text in misdecoded_tokens.items():
        token_bytes[token_id] = convert_to_latin1(text)
    return create(token_bytes=token_bytes, start_rule=chain.create_start_rule(dense_pieces))


def create_chain_window(
    backend: Backend, steps: list[DecoderConfig], decode: NativeDecode, skip_special: bool
) -> SlidingWindowDecoder:
    """Return the window for a chain that no table expresses. `decode` must not panic."""
    window = backend.create_window(
        decode,
        skip_special,
        buffers_last_word=chains.may_rewrite_text(steps),
        select_history=list if chains.needs_full_history(steps) else None,
    )
    probes = window.probes
    if stripped_characters := chains.get_trailing_strip_characters(steps):
        find_probes = partial(Probes.from_vocabulary, backend.vocabulary, stripped_characters)
        probes = backend.cache.get_or_create((Probes, stripped_characters), find_probes)
    # An appended word reveals rules for the last token. With ByteFallback, one appended continuation byte
    # reveals the preceding bytes that could still become U+FFFD.
    lookahead_sequences = [probes.word]
    if any(step["type"] == "ByteFallback" for step in steps):
        lookahead_sequences += ([token_id] for token_id in probes.continuation_bytes)
    return replace(window, probes=probes, lookahead_sequences=lookahead_sequences)
