"""Support a user's subclass that overrides decoding: its own methods decode the sanitized ids."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ..decoding.pipeline import DecodePipeline
from ..vocabulary import Vocabulary
from . import handlers
from .base import Backend, Options

if TYPE_CHECKING:
    from ..engine import DecodeEngine


def adapt_backend(backend: type[Backend], tokenizer_class: type) -> type[Backend]:
    """Return `backend`, or a subclass of it if `tokenizer_class` overrides a decoding method."""
    if backend.handles_overrides:
        return backend
    libraries = {name.partition(".")[0] for name in backend.wrapped_classes}
    library_class = next(
        base for base in tokenizer_class.__mro__ if base.__module__.partition(".")[0] in libraries
    )
    method_names = [name for name in backend.handlers if name.lower().startswith(("decode", "detokenize"))]
    if all(
        getattr(tokenizer_class, name, None) is getattr(library_class, name, None) for name in method_names
    ):
        return backend
    adapted_handlers = dict(backend.handlers)
    for name in method_names:
        adapted_handlers[name] = (
            _handle_decode if name == "decode" else handlers.make_sanitizing_handler(name)
        )
    return type(backend.__name__, (_CustomDecodingMixin, backend), {"handlers": adapted_handlers})


def _handle_decode(engine: DecodeEngine, ids: Any, options: Options) -> object:
    return engine.tokenizer.decode(ids, **options) if handlers.is_text(ids) else engine.decode(ids, options)


class _CustomDecodingMixin(Backend):
    def get_option_names(self) -> None:
        return None

    def read_vocabulary(self) -> Vocabulary:
        return super().read_vocabulary().as_custom_decoding()  # type: ignore[safe-super]

    def create_pipeline(self, options: Options) -> DecodePipeline:
        return self.create_custom_pipeline(options)

    create_custom_pipeline = Backend.create_custom_pipeline
