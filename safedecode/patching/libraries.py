"""The patches for each of `import_hook.MODULE_NAMES`.

A class is looked up by name: that resolves a lazy import, and raises if the library has renamed the class.
"""

from __future__ import annotations

import inspect
import os
import sys
from collections.abc import Callable
from functools import partial
from importlib.machinery import PathFinder
from typing import Any, TypeAlias

from ..backends.base import Backend
from ..backends.generic import GenericBackend
from ..backends.registry import find_backend
from .decode_streams import patch_bound_decode_stream, patch_decode_stream
from .masking.masks import MASK_ACTION
from .masking.mlx_generation import MlxMasking
from .masking.transformers_generation import TransformersMasking
from .messages import report_failure
from .method_patches import patch_tokenizer_class
from .mlx_detokenizers import patch_detokenizers
from .options import PatchOptions
from .patch_set import PatchSet

ModulePatcher: TypeAlias = Callable[[Any], None]

_GUARD_ACTION = "guard decoding"
_MISTRAL_PACKAGE = "mistral_common.tokens.tokenizers"


class LibraryPatcher:
    def __init__(self, patches: PatchSet, options: PatchOptions) -> None:
        self._patches = patches
        self._options = options
        transformers_masking, mlx_masking = (
            TransformersMasking(patches, options),
            MlxMasking(patches, options),
        )
        self._decoding_patchers: dict[str, ModulePatcher] = {
            "fastokens": partial(_require_submodule, "_native"),
            "fastokens._native": self._patch_fastokens,
            "llama_cpp": partial(_require_submodule, "llama_tokenizer"),
            "llama_cpp.llama": partial(self._patch_class, "Llama"),
            "llama_cpp.llama_tokenizer": partial(self._patch_class, "LlamaTokenizer"),
            "mistral_common": partial(_require_submodule, "tokens.tokenizers.tekken"),
            f"{_MISTRAL_PACKAGE}.mistral": partial(self._patch_class, "MistralTokenizer"),
            f"{_MISTRAL_PACKAGE}.sentencepiece": partial(self._patch_class, "SentencePieceTokenizer"),
            f"{_MISTRAL_PACKAGE}.tekken": partial(self._patch_class, "Tekkenizer"),
            "mlx_lm": partial(_require_submodule, "tokenizer_utils"),
            "mlx_lm.tokenizer_utils": partial(patch_detokenizers, patches=patches, options=options),
            "sentencepiece": partial(self._patch_class, "SentencePieceProcessor"),
            "tiktoken": partial(self._patch_class, "Encoding"),
            "tokenizers": self._patch_tokenizers,
            "tokenizers.decoders": self._patch_tokenizers_stream,
            "transformers": partial(_require_submodule, "tokenization_utils_base"),
            "transformers.tokenization_mistral_common": self._patch_transformers_mistral,
            "transformers.tokenization_utils_base": self._patch_transformers,
        }
        self._masking_patchers: dict[str, ModulePatcher] = {
            "mlx_lm": partial(_require_submodule, "generate"),
            "mlx_lm.generate": mlx_masking.patch_generation,
            "mlx_lm.utils": mlx_masking.patch_loaders,
            "transformers": partial(_require_submodule, "generation.utils"),
            "transformers.generation.continuous_batching.continuous_api": (
                transformers_masking.patch_continuous_batching
            ),
            "transformers.generation.utils": transformers_masking.patch_generation,
            "transformers.tokenization_utils_base": transformers_masking.patch_tokenizer_constructor,
        }

    def patch_module(self, module_name: str) -> None:
        """Never raises: a failure is reported, and the program's import succeeds."""
        patchers = {
            _GUARD_ACTION: self._decoding_patchers.get(module_name),
            MASK_ACTION: self._masking_patchers.get(module_name) if self._options.mask_logits else None,
        }
        for action, patcher in patchers.items():
            if patcher is not None and (module := sys.modules.get(module_name)) is not None:
                try:
                    patcher(module)
                except Exception as error:
                    report_failure(module_name.partition(".")[0], action, error)

    def _patch_class(self, class_name: str, module: Any, backend: type[Backend] | None = None) -> None:
        tokenizer_class = getattr(module, class_name)
        if vars(tokenizer_class).keys().isdisjoint(("decode", "detokenize")):
            raise AttributeError(f"class {class_name} defines neither decode nor detokenize")
        library = module.__name__.partition(".")[0]
        backend = backend or find_backend(tokenizer_class)
        patch_tokenizer_class(tokenizer_class, backend, library, self._patches, self._options)

    def _patch_tokenizers(self, module: Any) -> None:
        """In version 1, `Tokenizer` is only a specification and does not decode."""
        self._patch_class(
            "CompiledTokenizer" if hasattr(module, "CompiledTokenizer") else "Tokenizer", module
        )

    def _patch_tokenizers_stream(self, module: Any) -> None:
        stream_class = module.DecodeStream
        if "tokenizer" in inspect.signature(stream_class.step).parameters:
            patch_decode_stream(stream_class, "tokenizers", self._patches, self._options)
        else:
            patch_bound_decode_stream(stream_class, self._patches, self._options)

    def _patch_fastokens(self, module: Any) -> None:
        self._patch_class("Tokenizer", module, GenericBackend)
        patch_decode_stream(module.DecodeStream, "fastokens", self._patches, self._options)

    def _patch_transformers(self, module: Any) -> None:
        """Model classes are imported on demand, and may override any decoding method."""
        self._patch_class("PreTrainedTokenizerBase", module)
        self._patches.watch_subclasses(module.PreTrainedTokenizerBase, self._patch_transformers_subclass)

    def _patch_transformers_subclass(self, subclass: type) -> None:
        if self._options.is_active:
            try:
                patch_tokenizer_class(
                    subclass, find_backend(subclass), "transformers", self._patches, self._options
                )
            except Exception as error:
                report_failure("transformers", f"guard class {subclass.__name__}", error)

    def _patch_transformers_mistral(self, module: Any) -> None:
        """In version 4 the class has another name, and does not derive from `PreTrainedTokenizerBase`."""
        is_version_5 = hasattr(module, "MistralCommonBackend")
        self._patch_class("MistralCommonBackend" if is_version_5 else "MistralCommonTokenizer", module)


def _require_submodule(relative_name: str, package: Any) -> None:
    """Detect a moved module, whose import the hook would otherwise wait for forever. Imports nothing."""
    *subpackage_names, name = relative_name.split(".")
    directories = [os.path.join(directory, *subpackage_names) for directory in package.__path__]
    if PathFinder.find_spec(name, directories) is None:
        raise ModuleNotFoundError(f"no module named {package.__name__}.{relative_name}")
