"""Select the backend for a tokenizer."""

from __future__ import annotations

import sys
from contextlib import suppress

from .base import Backend
from .generic import SIZE_ATTRIBUTES, GenericBackend, is_generic_tokenizer
from .gguf import GGUFBackend
from .llama_cpp import LlamaCppBackend
from .mistral_common import MistralBackend, MistralTransformersBackend
from .sentencepiece import SentencePieceBackend
from .tiktoken import TiktokenBackend
from .token_bytes import TokenBytesBackend
from .tokenizers import TokenizersBackend
from .tokenizers_1x import CompiledTokenizerBackend, EditableTokenizerBackend
from .transformers import TransformersBackend

BACKENDS: tuple[type[Backend], ...] = (
    CompiledTokenizerBackend,
    EditableTokenizerBackend,
    GGUFBackend,
    LlamaCppBackend,
    MistralBackend,
    MistralTransformersBackend,
    SentencePieceBackend,
    TiktokenBackend,
    TokenBytesBackend,
    TokenizersBackend,
    TransformersBackend,
)


def find_backend(tokenizer_class: type) -> type[Backend]:
    """Return the backend that lists the closest ancestor of `tokenizer_class`, or raise `TypeError`."""
    backends = {
        wrapped_class: backend
        for backend in BACKENDS
        for wrapped_class in map(_get_loaded_class, backend.wrapped_classes)
        if wrapped_class is not None and backend.supports_class(wrapped_class)
    }
    for ancestor in tokenizer_class.__mro__:
        if ancestor in backends:
            return backends[ancestor]
    raise TypeError(f"no backend lists the class {tokenizer_class.__qualname__}")


def find_fallback_backend(tokenizer: object) -> type[Backend]:
    """Return the backend for an object whose class no backend lists, or raise `TypeError`."""
    if is_generic_tokenizer(tokenizer):
        return GenericBackend
    remedy = (
        "For a name or path, use SafeDecoder.from_pretrained(); "
        "for a list of each token's bytes, use SafeDecoder.from_token_bytes()."
    )
    for name, value in reversed(getattr(tokenizer, "__dict__", {}).items()):
        with suppress(TypeError):  # a processor, for example, contains a tokenizer
            find_backend(value.__class__)
            remedy = f"Wrap its .{name}: obj.{name} = SafeDecoder(obj.{name}). {remedy}"
    class_paths = sorted({name for backend in BACKENDS for name in backend.wrapped_classes})
    class_names = [
        f"{path.partition('.')[0]}'s {path.rpartition('.')[2]}"
        for path in class_paths
        if not path.startswith("safedecode.")
    ]
    raise TypeError(
        f"SafeDecoder cannot wrap a {type(tokenizer).__name__}. {remedy} tokenizer must have decode(ids) and "
        f"one of {', '.join(SIZE_ATTRIBUTES)}, or be an instance of: {', '.join(class_names)}."
    ) from None


def _get_loaded_class(qualified_name: str) -> type | None:
    module_name, _, class_name = qualified_name.rpartition(".")
    loaded_class = getattr(sys.modules.get(module_name), class_name, None)
    return loaded_class if isinstance(loaded_class, type) else None
