"""`TokenizerCase`, and the cases that need only the `tokenizers` library, in any version."""

import itertools
import random
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import tokenizers
from tokenizers import decoders

from safedecode import SafeDecoder
from safedecode.decoder import get_engine

SKIP_OPTIONS = [{}, {"skip_special_tokens": True}, {"skip_special_tokens": False}]
# Few phrases, so that bytes, lone spaces, punctuation and markup are often adjacent in a random sequence.
PHRASES = [
    *(" ", "  ", "\n", ".", " .", " ?", "!", ",", "'", " '", " ' ", "n't", " n", "t", "s", " 's", "ve"),
    *(" do not", "a", "A B", "Hello", " world", "unaffordable", "é", "🦙", " 日本語", "한", "\ufffd"),
    *("▁", "##", "<|1.00|>", "lang:en"),
]


@dataclass
class TokenizerCase:
    """A tokenizer under test. `oracle` is its native decoder, and returns None where that has no result."""

    native: Any
    oracle: Callable[..., Any]
    encode: Callable[[str], list[int]]
    ids: Collection[int]  # the valid ids, according to the native library
    options: list[dict] = field(default_factory=lambda: SKIP_OPTIONS)
    errors: str = "replace"  # how the native decoder handles broken bytes
    is_picklable: bool = True
    # The differences between a stream and `decode` that the promises allow for this tokenizer.
    has_inferred_table: bool = False  # streams use the table, and `decode` uses the native decoder
    may_rewrite: bool = False
    adds_spaces_around_specials: bool = False

    @cached_property
    def decoder(self):
        return SafeDecoder(self.native)

    @cached_property
    def specials(self):
        return get_engine(self.decoder).vocabulary.specials.keys()

    @cached_property
    def special_texts(self):
        return set(get_engine(self.decoder).vocabulary.specials.values())

    @cached_property
    def runs(self):
        """Lists of valid ids to sample: whole phrases, their single ids, the extreme ids, and specials."""
        valid_ids, special_ids = sorted(self.ids), sorted(self.specials)
        phrase_runs = [run for phrase in PHRASES if (run := self.encode(phrase))]
        single_ids = {*itertools.chain(*phrase_runs), *valid_ids[:4], *valid_ids[-4:]}
        single_ids.update(random.Random(0).sample(valid_ids, 20))
        special_runs = [[token_id] for token_id in special_ids[:5] + special_ids[-3:]]
        return phrase_runs + [[token_id] for token_id in sorted(single_ids)] + special_runs * 2

    @cached_property
    def invalid_ids(self):
        size = max(self.ids) + 1
        holes = sorted(set(range(size)).difference(self.ids))
        return [-1, -100, -size, size, size + 5, 2**32 + 5, 2**70, None, *holes[:2]]


def compile_tokenizer(tokenizer):
    """Return the object that encodes and decodes. Before version 1, that is the `Tokenizer` itself."""
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer


def create_tokenizers_case(tokenizer, **fields):
    compiled = compile_tokenizer(tokenizer)

    def encode(text):
        return compiled.encode(text, add_special_tokens=False).ids

    return TokenizerCase(tokenizer, compiled.decode, encode, set(compiled.get_vocab().values()), **fields)


_EDGE_CASE_PIECES = [
    *("", " ", "  ", "▁", "▁▁", "▁a", "a▁b", "▁the", " a", "a ", "a", "b", "ab", "x", "xx", "é", "日"),
    *("\ufffd", "##a", "##", "###", "a</w>", "</w>", "a</w>b", "|", "<pad>", ".", "'", "'s", "n't"),
    *("do not", "a .", "?", "Ġ", "Ġa", "ĠĠ", "Ã", "©", "æĹ", "¥", "Ģ", "ł", "<0x20>", "<0x61>", "<0xC3>"),
    *("<0xA9>", "<0xe6>", "<0x97>", "<0xA5>", "<0x80>", "<0xA0>", "<0x+A>", "<0xZZ>", "<unk>"),
]
_SPLIT_CHARACTERS = [["<0xC3>", "<0xA9>"], ["<0xe6>", "<0x97>", "<0xA5>"], ["Ã", "©"], ["æĹ", "¥"]]
_HOLE_ID = 21
_STEP_FACTORIES = {
    "ByteLevel": lambda rng: decoders.ByteLevel(),
    "ByteFallback": lambda rng: decoders.ByteFallback(),
    "Fuse": lambda rng: decoders.Fuse(),
    "Replace": lambda rng: decoders.Replace(
        *rng.choice([("▁", " "), ("a", ""), ("ab", "x"), ("x", "<0x61>"), ("é", "Ã")])
    ),
    "RegexReplace": lambda rng: decoders.Replace(tokenizers.Regex(rng.choice(["a+", "^ ", r"\s$"])), "_"),
    "Strip": lambda rng: decoders.Strip(rng.choice(" ▁a"), rng.randrange(3), rng.choice([0, 0, 0, 1, 2])),
    "Metaspace": lambda rng: decoders.Metaspace(prepend_scheme=rng.choice(["always", "first", "never"])),
    "WordPiece": lambda rng: decoders.WordPiece(rng.choice(["##", "▁"]), rng.random() < 0.5),
    "BPEDecoder": lambda rng: decoders.BPEDecoder(),
    "CTC": lambda rng: decoders.CTC(cleanup=rng.random() < 0.5),
}


def generate_chain_case(rng):
    """Return a case with edge-case pieces, a hole, and a random chain of decoder steps."""
    vocabulary = {piece: index + (index >= _HOLE_ID) for index, piece in enumerate(_EDGE_CASE_PIECES)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "<unk>"))
    tokenizer.add_special_tokens(rng.sample(["<pad>", "<unk>", "x", "▁the"], 2))
    if rng.random() < 0.5:  # the order of real tokenizers, which a table can express
        per_token_step = rng.choice(["Replace", "Strip", "Metaspace", "WordPiece"])
        candidate_names = [per_token_step, rng.choice(["ByteLevel", "ByteFallback"]), "Fuse", "Strip"]
    else:
        candidate_names = rng.choices(list(_STEP_FACTORIES), k=4)
    steps = [_STEP_FACTORIES[name](rng) for name in candidate_names if rng.random() < 0.7]
    if steps or rng.random() < 0.5:
        tokenizer.decoder = steps[0] if len(steps) == 1 else decoders.Sequence(steps)
    compiled = compile_tokenizer(tokenizer)

    def decode_unless_panicking(ids, **options):
        try:
            return compiled.decode(ids, **options)
        except BaseException as error:
            if type(error).__name__ != "PanicException":
                raise
            return None

    may_rewrite = _may_rewrite([type(step).__name__ for step in steps])
    valid_ids = set(vocabulary.values())
    case = TokenizerCase(
        compiled, decode_unless_panicking, lambda text: [], valid_ids, may_rewrite=may_rewrite
    )
    piece_runs = _SPLIT_CHARACTERS * 2 + [[piece] for piece in _EDGE_CASE_PIECES]
    case.runs = [[vocabulary[piece] for piece in run] for run in piece_runs]
    return case


def _may_rewrite(step_types):
    if "CTC" in step_types and len(step_types) > 1:
        return True
    for index, step_type in enumerate(step_types):
        if step_type in ("ByteLevel", "ByteFallback", "Fuse"):
            return not set(step_types[index + 1 :]) <= {"Fuse", "Strip", "Metaspace"}
    return False
