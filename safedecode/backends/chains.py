"""Classify the decoder chains of the `tokenizers` library: expressible as a byte table, or rewriting text.

A byte table can express a chain of this shape, in which every part is optional:

    per-token steps  ->  ByteFallback or ByteLevel  ->  Fuse  ->  Strip at the start

A step that runs after the tokens are joined can act across token boundaries, so every other chain is left to
the native decoder.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from ..decoding.token_formats import parse_byte_fallback_tokens, parse_byte_level_tokens
from ..vocabulary import PHASE_IN_TEXT, PHASE_START, Latin1, StartRule, StripStart, convert_to_latin1

# One decoder's entry in tokenizer.json.
DecoderConfig: TypeAlias = dict[str, Any]

_FIRST_TOKEN_SENSITIVE_TYPES = ("Metaspace", "WordPiece")
_BYTE_CONVERTERS: dict[str, Callable[[list[str]], list[Latin1]]] = {
    "ByteFallback": parse_byte_fallback_tokens,
    "ByteLevel": parse_byte_level_tokens,
}
_JOINING_TYPES = ("ByteFallback", "ByteLevel", "Fuse")
_NON_JOINING_TYPES = ("Strip", "Replace", "BPEDecoder", "CTC", *_FIRST_TOKEN_SENSITIVE_TYPES)
# WordPiece's cleanup acts within each token, and differs from the cleanup of transformers.
_WORDPIECE_CLEANUP = (
    (" .", "."),
    (" ?", "?"),
    (" !", "!"),
    (" ,", ","),
    (" ' ", "'"),
    (" n't", "n't"),
    (" 'm", "'m"),
    (" do not", " don't"),
    (" 's", "'s"),
    (" 've", "'ve"),
    (" 're", "'re"),
)
# Without a decoder, tokens are joined by spaces. That equals WordPiece with a prefix that no token has.
_SPACE_JOIN: DecoderConfig = {"type": "WordPiece", "prefix": None, "cleanup": False}


def read_steps(decoder: Any) -> list[DecoderConfig] | None:
    """Return the steps of a decoder object; None if it is not serializable, as a Python decoder is not."""
    if decoder is None:
        return flatten_config(None)
    try:
        config = json.loads(decoder.__getstate__())
    except Exception:  # the library raises no narrower type
        return None
    return flatten_config(config)


def flatten_config(config: DecoderConfig | None) -> list[DecoderConfig]:
    if config is None:
        return [_SPACE_JOIN]
    if config["type"] != "Sequence":
        return [config]
    return [step for child in config["decoders"] for step in flatten_config(child)]


@dataclass(frozen=True)
class TableChain:
    """A chain that a byte table can express."""

    per_token_steps: Sequence[DecoderConfig]
    byte_step_type: str | None
    strip_rule: StripStart | None

    @classmethod
    def from_steps(cls, steps: list[DecoderConfig]) -> TableChain | None:
        """Return None if `steps` do not have the shape in this module's docstring."""
        remaining_steps = list(steps)
        per_token_steps = []
        while remaining_steps and _is_per_token_step(remaining_steps[0]):
            per_token_steps.append(remaining_steps.pop(0))
        byte_step_type = None
        if remaining_steps and remaining_steps[0]["type"] in _BYTE_CONVERTERS:
            byte_step_type = remaining_steps.pop(0)["type"]
        is_joined = byte_step_type == "ByteLevel"
        while remaining_steps and remaining_steps[0]["type"] == "Fuse":
            remaining_steps.pop(0)
            is_joined = True
        strip_rule = None
        if is_joined and remaining_steps and _is_leading_ascii_strip(remaining_steps[0]):
            step = remaining_steps.pop(0)
            strip_rule = StripStart(step["content"], step["start"]) if step["start"] else None
        chain = cls(per_token_steps, byte_step_type, strip_rule)
        return None if remaining_steps or (strip_rule and chain.is_first_token_sensitive) else chain

    @property
    def is_first_token_sensitive(self) -> bool:
        return any(step["type"] in _FIRST_TOKEN_SENSITIVE_TYPES for step in self.per_token_steps)

    def convert_to_bytes(self, pieces: list[str], *, is_first: bool = False) -> list[Latin1]:
        for step in self.per_token_steps:
            pieces = _apply_step(step, pieces, is_first)
        if self.byte_step_type is None:
            return list(map(convert_to_latin1, pieces))
        return _BYTE_CONVERTERS[self.byte_step_type](pieces)

    def create_start_rule(self, pieces: list[str]) -> StartRule | None:
        return _FirstTokenRule(self, pieces) if self.is_first_token_sensitive else self.strip_rule


class _FirstTokenRule:
    """The start rule of a chain that decodes the first unskipped token differently."""

    def __init__(self, chain: TableChain, pieces: list[str]) -> None:
        self._chain = chain
        self._pieces = pieces

    def __call__(self, phase: int, token_id: int, data: Latin1 | None) -> tuple[Latin1, int]:
        if data is None:
            return "", PHASE_START
        return self._chain.convert_to_bytes([self._pieces[token_id]], is_first=True)[0], PHASE_IN_TEXT


def _is_per_token_step(step: DecoderConfig) -> bool:
    return step["type"] in ("Strip", *_FIRST_TOKEN_SENSITIVE_TYPES) or bool(_get_literal_pattern(step))


def _is_leading_ascii_strip(step: DecoderConfig) -> bool:
    return step["type"] == "Strip" and not step["stop"] and step["content"].isascii()


def _get_literal_pattern(step: DecoderConfig) -> str:
    """Return "" unless `step` is a Replace with a string pattern."""
    return str(step["pattern"].get("String", "")) if step["type"] == "Replace" else ""


def _apply_step(step: DecoderConfig, pieces: list[str], is_first: bool) -> list[str]:
    match step["type"]:
        case "Strip":
            return [_strip_piece(piece, step["content"], step["start"], step["stop"]) for piece in pieces]
        case "WordPiece":
            if not is_first:
                pieces = [_convert_wordpiece(piece, step["prefix"]) for piece in pieces]
            return list(map(_clean_up_wordpiece, pieces)) if step["cleanup"] else pieces
        case "Metaspace":
            pattern = step["replacement"]
            replacement = "" if is_first and step["prepend_scheme"] != "never" else " "
        case _:
            pattern, replacement = _get_literal_pattern(step), step["content"]
    return [piece.replace(pattern, replacement) for piece in pieces]


def _strip_piece(piece: str, character: str, leading_count: int, trailing_count: int) -> str:
    piece = piece[:leading_count].lstrip(character) + piece[leading_count:]
    suffix_start = max(len(piece) - trailing_count, 0)
    return piece[:suffix_start] + piece[suffix_start:].rstrip(character)


def _convert_wordpiece(piece: str, prefix: str | None) -> str:
    return piece[len(prefix) :] if prefix is not None and piece.startswith(prefix) else " " + piece


def _clean_up_wordpiece(piece: str) -> str:
    if not piece[1:].isalnum():
        for pattern, replacement in _WORDPIECE_CLEANUP:
            piece = piece.replace(pattern, replacement)
    return piece


def may_rewrite_text(steps: list[DecoderConfig]) -> bool:
    """Return whether a step acts on joined tokens, other than on single characters or the text's ends."""
    if len(steps) > 1 and any(step["type"] == "CTC" for step in steps):
        return True
    is_joined = False
    for step in steps:
        step_type = step["type"]
        if step_type == "Fuse" or (step_type in _JOINING_TYPES and not is_joined):
            is_joined = True
        elif is_joined:
            if step_type not in ("Strip", "Metaspace") and len(_get_literal_pattern(step)) != 1:
                return True
        elif step_type not in _NON_JOINING_TYPES:  # a decoder type that is newer than this module
            return True
    return False


def needs_full_history(steps: list[DecoderConfig]) -> bool:
    """ByteLevel converts joined text only if every character of that text is in the byte alphabet."""
    joining_types = [step["type"] for step in steps if step["type"] in ("ByteLevel", "Fuse")]
    return "ByteLevel" in joining_types[1:]


def get_trailing_strip_characters(steps: list[DecoderConfig]) -> tuple[str, ...]:
    """The native Strip panics when removing trailing characters empties a token."""
    return tuple(step["content"] for step in steps if step["type"] == "Strip" and step["stop"])


def create_panic_free_config(steps: list[DecoderConfig]) -> DecoderConfig:
    """Return an equivalent Sequence in which a Replace removes the trailing characters of each Strip."""
    from tokenizers import Regex, decoders

    safe_steps = []
    for step in steps:
        if get_trailing_strip_characters([step]):
            pattern = Regex(f"\\x{{{ord(step['content']):X}}}{{1,{step['stop']}}}\\z")
            safe_steps += [step | {"stop": 0}, json.loads(decoders.Replace(pattern, "").__getstate__())]
        else:
            safe_steps.append(step)
    return {"type": "Sequence", "decoders": safe_steps}
