"""Patch mlx-lm's streaming detokenizers, which index their own token list and never call the tokenizer."""

from __future__ import annotations

from functools import partial
from typing import Any

from ..vocabulary import Vocabulary
from .options import PatchOptions
from .patch_set import Function, PatchSet


def patch_detokenizers(module: Any, patches: PatchSet, options: PatchOptions) -> None:
    """`NaiveStreamingDetokenizer` needs no patch, since it calls the tokenizer's `decode`."""
    for detokenizer_class in (module.BPEStreamingDetokenizer, module.SPMStreamingDetokenizer):
        patches.patch_method(detokenizer_class, "add_token", partial(_create_add_token_patch, options))


def _create_add_token_patch(options: PatchOptions, original: Function) -> Function:
    def add_token(self: Any, token: int) -> None:
        tokens = self.tokenmap
        if 0 <= token < len(tokens) or not options.is_active:
            original(self, token)
            return
        unk_id = tokens.index(b"<unk>") if isinstance(tokens[0], bytes) and b"<unk>" in tokens else None
        vocabulary = Vocabulary([""] * len(tokens), unk_id=unk_id)
        (substitute,), _ = options.policy.substitute_invalid_ids([int(token)], vocabulary)
        if isinstance(substitute, str):
            self.finalize()
            self.text += substitute
        elif substitute is not None:
            original(self, substitute)

    return add_token
