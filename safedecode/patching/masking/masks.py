"""Compute a model's logits mask, and report it once."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...decoder import wrap_with_policy
from ...identity_map import IdentityMap
from ...method_patching import disable_patches
from ...report import format_count
from ..messages import write_message
from ..options import PatchOptions

MASK_ACTION = "mask logits"  # for `report_failure`


class MaskFactory:
    """Writes one line per model, and a second one if a tokenizer is paired with the model later."""

    def __init__(self, options: PatchOptions) -> None:
        self._options = options
        self._reported_pairings: IdentityMap[set[bool]] = IdentityMap()

    def create_mask(
        self, model: object, model_name: str, tokenizers: Sequence[Any], width: int, end_ids: Iterable[int]
    ) -> NDArray[np.bool_]:
        """Return, for each of `width` logits, whether to mask it.

        An id stays unmasked if any of `tokenizers` has it, if it is in `end_ids`, or if `id_map` names it.
        """
        policy = self._options.policy
        mask = np.ones(width, dtype=np.bool_)
        with disable_patches():
            for tokenizer in tokenizers:
                mask &= ~wrap_with_policy(tokenizer, policy).valid_mask(width)
        for token_id in (*end_ids, *policy.id_map):
            if token_id is not None and 0 <= token_id < width:
                mask[token_id] = False
        if self._mark_reported(model, is_paired=True):
            write_message(f"{model_name}: {_describe_mask(mask)}")
        return mask

    def report_unpaired(self, model: object, model_name: str, requirement: str) -> None:
        if self._mark_reported(model, is_paired=False):
            write_message(
                f"{model_name}: no ids are masked, since no tokenizer could be paired; {requirement}"
            )

    def _mark_reported(self, model: object, is_paired: bool) -> bool:
        """Return whether this is the first report of its kind for `model`."""
        pairings = self._reported_pairings.get_or_create(model, set)
        is_first = is_paired not in pairings
        pairings.add(is_paired)
        return is_first


def _describe_mask(mask: NDArray[np.bool_]) -> str:
    masked_ids = np.flatnonzero(mask)
    if not len(masked_ids):
        return f"none of its {len(mask)} ids needs masking"
    count = format_count(len(masked_ids), "id")
    return f"masking {count} that its tokenizer lacks, from {masked_ids[0]} to {masked_ids[-1]}"
