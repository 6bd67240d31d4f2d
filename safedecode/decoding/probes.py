"""Ids with which to probe a native decoder, and the edge-case sequences that are built from them."""

from __future__ import annotations

import random
import re
from dataclasses import dataclass

from ..vocabulary import Vocabulary, convert_to_latin1
from . import utf8

# Exercises the rules that only real text triggers: contractions, quotes, hyphens, case and split characters.
SAMPLE_TEXT = (
    "Hello world, it's \"well-known\" (I do not think so) ; isn't it ?\n\n  Yes : 1,000.5 % & <b>more</b> !"
    "\tA colour's  unaffordable . Ça va, Straße, ﬁn, привет, 日本語。中 文 字 🦙 \r\n"
    "cafe\u0301 &amp; a<n>b<br>c\\nd"
)

# Either 0xA0 or 0x80 continues any incomplete character. Here as byte tokens, and in GPT-2's alphabet.
_CONTINUATION_PIECES = (("<0xA0>", "<0x80>"), ("ł", "Ģ"))
_WORD_PATTERN = re.compile(r"[▁Ġ ][A-Za-z]{2,}|[A-Za-z]{2,}</w>")
_LETTERS_PATTERN = re.compile(r"[A-Za-z]+")
_WHITESPACE_PATTERN = re.compile(r"[▁Ġ Ċ\n]{1,3}|<0x(?:20|0A)>")
_RANDOM_SEQUENCE_COUNT = 32
_SEQUENCE_LENGTH = 8
_EDGE_CASE_TOKENS = {
    convert_to_latin1(text)
    for text in (*" \n\t.,!'aAé中", "  ", " .", " ,", " '", "'s", " n", "'t", " a", " 中")
}
_EDGE_CASE_SEARCH_LIMIT = 32_000  # these tokens are frequent, so their ids are low


@dataclass(frozen=True)
class Probes:
    """Lists of ids. Each but `word` is empty if the vocabulary has no such token."""

    word: list[int]
    letters: list[int]  # a word's continuation, with no leading space
    space: list[int]
    whitespace: list[int]  # tokens that contain only whitespace
    specials: list[int]
    added: list[int]  # the last id, which is an added token if there are any
    blank: list[int]
    punctuation: list[int]  # marks that a decoder may attach to a word
    continuation_bytes: list[int]

    @classmethod
    def from_vocabulary(cls, vocabulary: Vocabulary, stripped_suffixes: tuple[str, ...] = ()) -> Probes:
        """`word` is a placeholder for earlier text, so it must not end in one of `stripped_suffixes`."""
        vocabulary = vocabulary.candidate_table or vocabulary
        tokens = vocabulary.token_bytes or vocabulary.pieces
        specials, blank_id = vocabulary.specials, vocabulary.blank_id
        ids_by_token = {
            token: token_id for token_id, token in enumerate(tokens) if token and token_id not in specials
        }

        def get_ids(*names: str) -> list[int]:
            return [ids_by_token[name] for name in names if name in ids_by_token]

        def find_first_match(pattern: re.Pattern[str]) -> list[int]:
            for token, token_id in ids_by_token.items():
                if pattern.fullmatch(token) and not token.endswith(stripped_suffixes):
                    return [token_id]
            return []

        letters = find_first_match(_LETTERS_PATTERN)
        word = find_first_match(_WORD_PATTERN) or letters or list(ids_by_token.values())[-1:]
        delimiter = [token_id for token_id, token in enumerate(tokens) if token == "|"]  # CTC's space
        whitespace = [
            token_id
            for token_id, token in enumerate(tokens)
            if token and _WHITESPACE_PATTERN.fullmatch(token)
        ]
        byte_pairs = [("\xa0", "\x80")] if vocabulary.has_table else _CONTINUATION_PIECES
        id_pairs = [get_ids(*pair) for pair in byte_pairs]
        return cls(
            word=word or [vocabulary.last_id],
            letters=letters,
            space=get_ids("▁", "Ġ", " ")[:1] or delimiter,
            whitespace=whitespace[:8],
            specials=[token_id for token_id in specials if token_id != blank_id][:3],
            added=[vocabulary.last_id],
            blank=[] if blank_id is None else [blank_id],
            punctuation=get_ids(".", "'", '"', ".</w>", "'</w>", '"</w>'),
            continuation_bytes=[token_id for pair in id_pairs if len(pair) == 2 for token_id in pair],
        )

    def generate_edge_cases(self, vocabulary: Vocabulary, sample_ids: list[int]) -> list[list[int]]:
        """Return sequences that show how a decoder starts and ends a text, and how it joins tokens."""
        word, letters, space, rng = self.word, self.letters, self.space, random.Random(0)
        single_ids = [*self.whitespace, *self.specials, *self.punctuation, *self.added]
        fragments = [word, word, letters, space, self.blank, *([token_id] for token_id in single_ids)]
        valid_ids = vocabulary.valid_ids.tolist()
        return [
            word + word,
            sample_ids * 2,
            *(sample_ids[start : start + _SEQUENCE_LENGTH] for start in range(1, len(sample_ids), 3)),
            *([*[token_id] * count, *word, token_id] for token_id in single_ids for count in (1, 2, 3)),
            *([*prefix, token_id, *letters] for token_id in single_ids for prefix in ([], letters)),
            *([*word, *space * count, mark, *space, *word] for mark in self.punctuation for count in (1, 2)),
            *(
                [token_id for fragment in rng.choices(fragments, k=_SEQUENCE_LENGTH) for token_id in fragment]
                for _ in range(_RANDOM_SEQUENCE_COUNT)
            ),
            *(rng.choices(valid_ids, k=3) for _ in range(_RANDOM_SEQUENCE_COUNT)),
        ]


def generate_table_probes(vocabulary: Vocabulary) -> list[list[int]]:
    """Return edge-case sequences for a vocabulary with a table. Takes a millisecond, and encodes no text."""
    rng, special_ids = random.Random(0), list(vocabulary.specials)
    frequent_tokens = vocabulary.token_bytes[:_EDGE_CASE_SEARCH_LIMIT]
    candidate_ids = [
        *(token_id for token_id, token in enumerate(frequent_tokens) if token in _EDGE_CASE_TOKENS),
        *special_ids[:2],
        *special_ids[-2:],
        vocabulary.last_id,
        *map(int, rng.choices(vocabulary.valid_ids, k=8)),
    ]
    ids = [
        token_id
        for token_id in candidate_ids
        if token_id not in vocabulary.misdecoded_tokens and not utf8.decode(vocabulary.get_bytes(token_id))[1]
    ]
    return [
        [token_id for token_id in ids for _ in range(2)],
        ids[::-1],
        *([token_id, *rng.choices(ids, k=3), token_id] for token_id in ids),
    ]
