"""Mask logits in mlx-lm's generation, through its `logits_processors` arguments.

A model is paired with the tokenizer that a loader returns with it, or that a call passes with it.
"""

from __future__ import annotations

import importlib
import inspect
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from ...identity_map import IdentityMap
from ..messages import report_failure
from ..options import PatchOptions
from ..patch_set import Function, PatchSet
from .masks import MASK_ACTION, MaskFactory

_LIBRARY = "mlx_lm"


@dataclass(frozen=True)
class _Pairing:
    tokenizer: Any  # transformers' tokenizer, without mlx-lm's `TokenizerWrapper`
    end_ids: Iterable[int]


class MlxMasking:
    def __init__(self, patches: PatchSet, options: PatchOptions) -> None:
        self._patches = patches
        self._options = options
        self._mask_factory = MaskFactory(options)
        self._pairings: IdentityMap[_Pairing] = IdentityMap()  # by model
        self._stop_ids: IdentityMap[list[int]] = IdentityMap()  # by `StopSequences` object

    def patch_loaders(self, module: Any) -> None:
        for loader in (module.load, module.sharded_load):
            self._patches.patch_function(loader, self._create_loader_patch)

    def patch_generation(self, module: Any) -> None:
        for function in (module.stream_generate, module.batch_generate):
            self._patches.patch_function(function, self._create_pairing_patch)
        for function in (module.generate_step, module.speculative_generate_step):
            self._patches.patch_function(function, self._create_step_patch)
        self._patches.patch_method(module.StopSequences, "__init__", self._create_stop_sequences_patch)
        self._patches.patch_method(module.BatchGenerator, "insert_segments", self._create_insert_patch)

    def _create_loader_patch(self, original: Function) -> Function:
        def load(*args: Any, **kwargs: Any) -> Any:
            result = original(*args, **kwargs)
            self._record_pairing(*result[:2])
            return result

        return load

    def _create_pairing_patch(self, original: Function) -> Function:
        def generate(model: Any, tokenizer: Any, *args: Any, **kwargs: Any) -> Any:
            self._record_pairing(model, tokenizer)
            return original(model, tokenizer, *args, **kwargs)

        return generate

    def _create_step_patch(self, original: Function) -> Function:
        def generate_step(prompt: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
            kwargs["logits_processors"] = self._prepend_mask(model, kwargs.get("logits_processors"), [])
            return original(prompt, model, *args, **kwargs)

        return generate_step

    def _create_stop_sequences_patch(self, original: Function) -> Function:
        def initialize(stops: Any, stop_sequences: Any = None) -> None:
            sequences = list(stop_sequences or ())
            original(stops, sequences)
            self._stop_ids.get_or_create(stops, lambda: np.hstack([[], *sequences]).astype(int).tolist())

        return initialize

    def _create_insert_patch(self, original: Function) -> Function:
        signature = inspect.signature(original)

        def insert_segments(generator: Any, /, *args: Any, **kwargs: Any) -> Any:
            call = signature.bind(generator, *args, **kwargs)
            try:
                call.arguments["logits_processors"] = self._get_batch_processors(generator, call.arguments)
            except Exception as error:
                report_failure(_LIBRARY, MASK_ACTION, error)
            return original(*call.args, **call.kwargs)

        return insert_segments

    def _get_batch_processors(self, generator: Any, arguments: dict[str, Any]) -> list[list[Function]]:
        sequence_count = len(arguments["segments"])
        processor_lists = arguments.get("logits_processors") or [generator.logits_processors] * sequence_count
        stop_ids = [
            token_id
            for stops in arguments.get("stop_sequences") or [generator._default_stop_sequences]
            for token_id in self._stop_ids.get(stops) or ()
        ]
        return [self._prepend_mask(generator.model, processors, stop_ids) for processors in processor_lists]

    def _record_pairing(self, model: Any, tokenizer: Any) -> None:
        is_wrapper = type(tokenizer).__name__ == "TokenizerWrapper"
        try:
            pairing = (
                _Pairing(tokenizer._tokenizer, tokenizer.eos_token_ids)
                if is_wrapper
                else _Pairing(tokenizer, ())
            )
        except Exception as error:
            report_failure(_LIBRARY, MASK_ACTION, error)
        else:
            self._pairings.discard(model)
            self._pairings.get_or_create(model, lambda: pairing)

    def _prepend_mask(
        self, model: Any, processors: Iterable[Function] | None, stop_ids: list[int]
    ) -> list[Function]:
        if self._options.is_active and self._options.mask_logits:
            if (pairing := self._pairings.get(model)) is not None:
                return [self._create_processor(model, pairing, stop_ids), *(processors or ())]
            self._mask_factory.report_unpaired(model, type(model).__module__, "load both with mlx_lm.load")
        return list(processors or ())

    def _create_processor(self, model: Any, pairing: _Pairing, stop_ids: list[int]) -> Function:
        mlx = importlib.import_module("mlx.core")

        @cache  # a draft model may have another width
        def get_mask(width: int) -> Any:
            end_ids = [*pairing.end_ids, *stop_ids]
            try:
                model_name = str(pairing.tokenizer.name_or_path)
                mask = self._mask_factory.create_mask(model, model_name, [pairing.tokenizer], width, end_ids)
            except Exception as error:
                report_failure(_LIBRARY, MASK_ACTION, error)
                return None
            return mlx.array(mask) if mask.any() else None

        def mask_logits(tokens: Any, logits: Any) -> Any:
            mask = get_mask(logits.shape[-1])
            return logits if mask is None else mlx.where(mask, -np.inf, logits)

        return mask_logits
