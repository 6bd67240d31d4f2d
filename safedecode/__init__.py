"""Turn token ids into text safely: `tokenizer = SafeDecoder(tokenizer)`."""

# `safedecode run` imports this module before the program starts, so it avoids importing `typing`.
TYPE_CHECKING = False

__version__ = "0.4.0"

# Each name is imported on first use, so that `safedecode --help` does not import numpy.
_MODULES_BY_NAME = {
    "Decoded": "report",
    "Installation": "patching.installation",
    "InvalidId": "report",
    "InvalidIdError": "report",
    "LoadError": "loading",
    "Report": "report",
    "SafeDecoder": "decoder",
    "Stream": "streaming.stream",
    "TokenSpan": "decoding.spans",
    "install": "patching.installation",
}

__all__ = [
    "Decoded",
    "Installation",
    "InvalidId",
    "InvalidIdError",
    "LoadError",
    "Report",
    "SafeDecoder",
    "Stream",
    "TokenSpan",
    "install",
]

if TYPE_CHECKING:
    from .decoder import SafeDecoder
    from .decoding.spans import TokenSpan
    from .loading import LoadError
    from .patching.installation import Installation, install
    from .report import Decoded, InvalidId, InvalidIdError, Report
    from .streaming.stream import Stream
else:

    def __getattr__(name: str) -> object:
        from importlib import import_module

        if name not in _MODULES_BY_NAME:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f".{_MODULES_BY_NAME[name]}", __name__), name)
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
