"""Call a function when a module that `install` patches has been imported.

Under `run` and `enable` this module loads before the program, which may have its own module with the name of
a standard one. So it imports only modules that the interpreter has already loaded. That excludes
`__future__`, and wrapt's import hooks, which load about fifty modules.
"""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import ModuleType
    from typing import Any

# `libraries.py` defines the patches for each of these modules.
MODULE_NAMES = (
    "fastokens",
    "fastokens._native",
    "llama_cpp",
    "llama_cpp.llama",
    "llama_cpp.llama_tokenizer",
    "mistral_common",
    "mistral_common.tokens.tokenizers.mistral",
    "mistral_common.tokens.tokenizers.sentencepiece",
    "mistral_common.tokens.tokenizers.tekken",
    "mlx_lm",
    "mlx_lm.generate",
    "mlx_lm.tokenizer_utils",
    "mlx_lm.utils",
    "sentencepiece",
    "tiktoken",
    "tokenizers",
    "tokenizers.decoders",
    "transformers",
    "transformers.generation.continuous_batching.continuous_api",
    "transformers.generation.utils",
    "transformers.tokenization_mistral_common",
    "transformers.tokenization_utils_base",
)


class ImportHook:
    """A finder for `sys.meta_path`. It passes each of `MODULE_NAMES` to `callback` after its execution."""

    def __init__(self, callback: "Callable[[str], None]") -> None:
        self._callback = callback
        self._pending_names: set[str] = set()

    def register(self) -> None:
        sys.meta_path.insert(0, self)

    def unregister(self) -> None:
        # A new list, since another thread may be iterating over the current one.
        sys.meta_path = [finder for finder in sys.meta_path if finder is not self]

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        if name not in MODULE_NAMES or name in self._pending_names:
            return None
        self._pending_names.add(name)
        try:
            finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
            spec: Any = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        finally:
            self._pending_names.discard(name)
        if spec and spec.loader:
            spec.loader = _NotifyingLoader(spec.loader, self._callback)
        return spec


class _NotifyingLoader:
    def __init__(self, loader: "Any", callback: "Callable[[str], None]") -> None:
        self._loader = loader
        self._callback = callback

    def __getattr__(self, name: str) -> object:
        return getattr(self._loader, name)

    def exec_module(self, module: "ModuleType") -> None:
        spec: Any = module.__spec__
        module.__loader__ = spec.loader = self._loader
        self._loader.exec_module(module)
        self._callback(spec.name)
