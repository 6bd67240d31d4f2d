"""Mask logits in transformers' `generate` and in its continuous batching.

Both get their processors from `GenerationMixin._get_logits_processor`. Neither knows the tokenizer, so a
model is paired with the live tokenizers that have its `name_or_path`.
"""

from __future__ import annotations

import gc
import inspect
import os
import sys
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np

from ...identity_map import IdentityMap
from ...ids import convert_to_list, convert_to_row
from ..messages import report_failure
from ..options import PatchOptions
from ..patch_set import Function, PatchSet
from .masks import MASK_ACTION, MaskFactory

_LIBRARY = "transformers"
_TOKENIZER_MODULE = "transformers.tokenization_utils_base"


class InvalidIdLogitsProcessor:
    """Reads nothing back from the device, so it can be captured in a CUDA graph."""

    supports_continuous_batching = True

    def __init__(self, mask: Any) -> None:
        self._mask = mask

    def __call__(self, input_ids: Any, scores: Any) -> Any:
        import torch

        # Negative padding truncates: a model may return fewer or more logits than its config states.
        mask = torch.nn.functional.pad(self._mask, (0, scores.shape[-1] - len(self._mask)))
        return scores.masked_fill(mask.to(scores.device), -np.inf)

    def unmask_ids(self, token_ids: list[int]) -> None:
        """Change the mask in place, so that a captured graph sees the change."""
        import torch

        with torch.inference_mode():
            self._mask[[token_id for token_id in token_ids if 0 <= token_id < len(self._mask)]] = False


class TransformersMasking:
    def __init__(self, patches: PatchSet, options: PatchOptions) -> None:
        self._patches = patches
        self._options = options
        self._mask_factory = MaskFactory(options)
        self._tokenizers_by_address: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._is_heap_searched: IdentityMap[bool] = IdentityMap()  # by model

    def patch_tokenizer_constructor(self, module: Any) -> None:
        self._patches.patch_method(module.PreTrainedTokenizerBase, "__init__", self._create_constructor_patch)

    def patch_generation(self, module: Any) -> None:
        self._patches.patch_method(module.GenerationMixin, "_get_logits_processor", self._create_list_patch)

    def patch_continuous_batching(self, module: Any) -> None:
        self._patches.patch_method(module.ContinuousBatchingManager, "add_request", _create_request_patch)

    def _create_constructor_patch(self, original: Function) -> Function:
        def initialize(tokenizer: Any, /, *args: Any, **kwargs: Any) -> None:
            original(tokenizer, *args, **kwargs)
            self._tokenizers_by_address[id(tokenizer)] = tokenizer

        return initialize

    def _create_list_patch(self, original: Function) -> Function:
        def get_logits_processors(model: Any, /, *args: Any, **kwargs: Any) -> Any:
            processors = original(model, *args, **kwargs)
            if self._options.is_active and self._options.mask_logits:
                try:
                    generation_config = args[0] if args else kwargs["generation_config"]
                    if (processor := self._create_processor(model, generation_config)) is not None:
                        processors.insert(0, processor)  # before top-k, which might keep only masked ids
                except Exception as error:
                    report_failure(_LIBRARY, MASK_ACTION, error)
            return processors

        return get_logits_processors

    def _create_processor(self, model: Any, generation_config: Any) -> InvalidIdLogitsProcessor | None:
        import torch

        model_name = str(model.name_or_path) or type(model).__name__
        if not (tokenizers := self._find_tokenizers(model)):
            requirement = "load one from the same name or path in this process"
            self._mask_factory.report_unpaired(model, model_name, requirement)
            return None
        text_config = model.config.get_text_config(decoder=True)
        width = getattr(model.get_output_embeddings(), "out_features", None) or text_config.vocab_size
        configs = generation_config, model.generation_config, model.config, text_config
        end_ids = [token_id for config in configs for token_id in _get_end_ids(config)]
        mask = self._mask_factory.create_mask(model, model_name, tokenizers, width, end_ids)
        return InvalidIdLogitsProcessor(torch.from_numpy(mask).to(model.device)) if mask.any() else None

    def _find_tokenizers(self, model: Any) -> list[Any]:
        if not self._is_heap_searched.get(model):
            self._is_heap_searched.get_or_create(model, lambda: True)
            self._register_existing_tokenizers()
        name = _normalize_name(model.name_or_path)
        tokenizers = [reference() for reference in self._tokenizers_by_address.valuerefs()]
        return [
            tokenizer
            for tokenizer in tokenizers
            if name and _normalize_name(getattr(tokenizer, "name_or_path", "")) == name
        ]

    def _register_existing_tokenizers(self) -> None:
        """The constructor patch misses a tokenizer that predates it, and a copied or unpickled one."""
        if (module := sys.modules.get(_TOKENIZER_MODULE)) is not None:
            base_class = module.PreTrainedTokenizerBase
            for value in gc.get_objects():
                if base_class in type(value).__mro__:
                    self._tokenizers_by_address[id(value)] = value


def _create_request_patch(original: Function) -> Function:
    """A request may have its own end ids, but all requests of a manager share one processor."""
    signature = inspect.signature(original)

    def add_request(manager: Any, /, *args: Any, **kwargs: Any) -> Any:
        end_ids = signature.bind(manager, *args, **kwargs).arguments.get("eos_token_id")
        if end_ids is not None:
            try:
                for processor in manager.logit_processor.logits_processor:
                    if isinstance(processor, InvalidIdLogitsProcessor):
                        processor.unmask_ids(_convert_to_id_list(end_ids))
            except Exception as error:
                report_failure(_LIBRARY, "unmask a request's end ids", error)
        return original(manager, *args, **kwargs)

    return add_request


def _get_end_ids(config: object) -> Iterator[int]:
    for name in ("eos_token_id", "forced_eos_token_id"):
        if (end_ids := getattr(config, name, None)) is not None:
            yield from _convert_to_id_list(end_ids)


def _convert_to_id_list(ids: Any) -> list[int]:
    return [token_id for token_id in convert_to_list(convert_to_row(ids)) if token_id is not None]


def _normalize_name(name_or_path: str | os.PathLike[str] | None) -> str:
    """A hub name is treated as a relative path, which preserves equality."""
    return os.path.normcase(os.path.realpath(name_or_path)) if name_or_path else ""
