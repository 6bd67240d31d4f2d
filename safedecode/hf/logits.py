"""A logits processor that masks the ids which cannot be decoded.

A call runs a fixed sequence of tensor operations and copies nothing to the host. It therefore never waits for
the device, and it can be compiled with `fullgraph=True` or captured in a CUDA graph.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import transformers

from ..decoder import get_engine
from ..decoding.utf8 import MAX_INCOMPLETE_BYTES
from ..ids import Id
from ..report import Substitute
from ..vocabulary import MAX_SIZE, Vocabulary
from .utf8_automaton import STATE_COMPLETE, STATE_COUNT, Utf8Automaton
from .wrapping import convert_to_decoder

if TYPE_CHECKING:
    from torch import Tensor

# One id more than an incomplete character can span, because a prompt may have an invalid id inside one.
_LOOKBACK_LENGTH = MAX_INCOMPLETE_BYTES + 1
# Indices of the two fallback masks, which follow the masks of the automaton's states.
_INVALID_IDS_MASK = STATE_COUNT
_EMPTY_MASK = STATE_COUNT + 1


class _MaskTables(NamedTuple):
    """The automaton and `id_map` as tensors."""

    is_masked: Tensor  # indexed by [mask index, token_id]
    next_state: Tensor  # indexed by [state, token_id]; the last column stands for every out-of-range id

    @classmethod
    def from_automaton(
        cls, automaton: Utf8Automaton, vocabulary: Vocabulary, id_map: Mapping[Id, Substitute]
    ) -> _MaskTables:
        """Return CPU tables whose last column is an invalid id that `id_map` does not contain."""
        import torch

        substitutes = {
            key: substitute
            for key, substitute in id_map.items()
            if key is not None and 0 <= key < MAX_SIZE and key not in vocabulary and substitute is not None
        }
        column_count = max([vocabulary.size - 1, *substitutes]) + 2
        is_allowed = np.zeros((_EMPTY_MASK + 1, column_count), dtype=np.bool_)
        is_allowed[:STATE_COUNT, : vocabulary.size] = automaton.is_allowed
        is_allowed[_INVALID_IDS_MASK] = vocabulary.get_prefix_mask(column_count)
        is_allowed[_EMPTY_MASK] = True
        next_state = np.arange(STATE_COUNT, dtype=np.int32)[:, None].repeat(column_count, axis=1)
        next_state[:, : vocabulary.size] = automaton.next_state
        for key, substitute in substitutes.items():
            if isinstance(substitute, str):
                is_allowed[[STATE_COMPLETE, _INVALID_IDS_MASK], key] = True
                next_state[:, key] = STATE_COMPLETE
            else:
                is_allowed[:, key] = is_allowed[:, substitute]
                next_state[:, key] = next_state[:, substitute]
        return cls(torch.from_numpy(~is_allowed), torch.from_numpy(next_state))

    def matches_scores(self, scores: Tensor) -> bool:
        return bool(self.is_masked.shape[1] == scores.shape[1] and self.is_masked.device == scores.device)

    def adapt_to_scores(self, scores: Tensor) -> _MaskTables:
        """Return tables on the device of `scores`, with masks of its width."""
        import torch

        width = scores.shape[1]
        is_masked = self.is_masked.to(scores.device)
        padding = is_masked[:, -1:].expand(-1, width)
        is_masked = torch.cat([is_masked, padding], dim=1)[:, :width].contiguous()
        return _MaskTables(is_masked, self.next_state.to(scores.device))

    def compute_states(self, input_ids: Tensor) -> Tensor:
        """Return the automaton's state at the end of each row of `input_ids`."""
        last_column = self.next_state.shape[1] - 1
        # The index -1 also selects the last column.
        recent_ids = input_ids[:, -_LOOKBACK_LENGTH:].to(self.next_state.device).clamp(-1, last_column)
        states = self.next_state.new_full((len(recent_ids),), STATE_COMPLETE)
        for token_ids in recent_ids.unbind(dim=1):
            states = self.next_state[states, token_ids]
        return states

    def mask_scores(self, scores: Tensor, states: Tensor) -> Tensor:
        """Apply to each row the strictest mask that leaves a token to sample.

        Other processors may have excluded every token that the state allows, as a forced EOS does.
        """
        import torch

        # `remove_invalid_values` replaces the -inf of an excluded token with the lowest finite score.
        is_excluded = scores <= torch.finfo(scores.dtype).min
        excludes_allowed_ids = (is_excluded | self.is_masked.index_select(0, states)).amin(dim=1)
        excludes_valid_ids = (is_excluded | self.is_masked[_INVALID_IDS_MASK]).amin(dim=1)
        mask_indices = states.masked_fill(excludes_allowed_ids, _INVALID_IDS_MASK)
        mask_indices = mask_indices.masked_fill(excludes_valid_ids, _EMPTY_MASK)
        return torch.where(self.is_masked.index_select(0, mask_indices), -torch.inf, scores)


class SafeLogitsProcessor(transformers.LogitsProcessor):
    """Masks invalid ids, and tokens that would break UTF-8 after each row's incomplete character.

    >>> processor = SafeLogitsProcessor(decoder)
    >>> scores = processor(torch.tensor([[1, 243, 162, 169]]), torch.zeros(1, 32032))
    >>> int(scores.isfinite().sum())  # only the 64 continuation bytes may follow
    64
    """

    supports_continuous_batching = False  # continuous batching provides only the last id of each row
    _cpu_tables: _MaskTables
    _device_tables: _MaskTables  # `_cpu_tables`, adapted to the latest scores

    def __init__(self, decoder: object) -> None:
        self._engine = get_engine(convert_to_decoder(decoder))
        self._vocabulary: Vocabulary | None = None
        self._refresh_tables()

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        import torch

        if scores.ndim == 1:
            return self(input_ids[None], scores[None])[0]
        if input_ids.ndim == 1 and len(scores) > 1:
            raise ValueError(
                f"input_ids must have the shape (rows, length) for {len(scores)} rows of scores, "
                f"got {tuple(input_ids.shape)}"
            )
        if not torch.compiler.is_compiling():  # reading a tokenizer cannot be traced
            self._refresh_tables()
        tables = self._device_tables
        if not tables.matches_scores(scores):
            tables = self._device_tables = self._cpu_tables.adapt_to_scores(scores)
        states = tables.compute_states(torch.atleast_2d(input_ids))
        return tables.mask_scores(scores, states.expand(len(scores)))

    def _refresh_tables(self) -> None:
        """Build the tables if the tokenizer has changed since the last call."""
        engine = self._engine
        vocabulary = engine.get_byte_vocabulary() or engine.vocabulary
        if vocabulary is not self._vocabulary:
            automaton = engine.get_or_create(
                (Utf8Automaton, vocabulary), lambda: Utf8Automaton.from_vocabulary(vocabulary)
            )
            self._cpu_tables = _MaskTables.from_automaton(automaton, vocabulary, engine.id_map)
            self._device_tables = self._cpu_tables
            self._vocabulary = vocabulary
