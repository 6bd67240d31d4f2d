"""Report the cause and the remedy when a file cannot be loaded."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..backends.gguf import UnsupportedVocabulary

# Top-level module -> the extra that installs it.
_EXTRAS = {"gguf": "gguf", "mistral_common": "mistral", "tiktoken": "tiktoken"}
# Top-level module -> its distribution. These are absent only after `pip install --no-deps`.
_DEPENDENCIES = {
    "google": "protobuf",
    "huggingface_hub": "huggingface-hub",
    "safetensors": "safetensors",
    "sentencepiece": "sentencepiece",
    "tokenizers": "tokenizers",
    "transformers": "transformers",
}
_MAX_CAUSE_LENGTH = 700
_HEADER_SIZE = 256


class LoadError(OSError, ValueError):
    """A tokenizer could not be loaded. The message is one line, with the cause and the remedy."""


@contextmanager
def convert_load_errors(
    source: object, expected_format: str, remedy: str = "it may be truncated: download it again"
) -> Iterator[None]:
    """Convert any exception that is raised while reading `source` into a `LoadError`."""
    try:
        yield
    except LoadError:
        raise
    except UnsupportedVocabulary as error:
        raise LoadError(f"{source}: {error}") from None
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and (requirement := _describe_missing_package(error)):
            raise LoadError(f"{source} needs {requirement}") from error
        cause = " ".join(str(error).split())[:_MAX_CAUSE_LENGTH] or type(error).__name__
        raise LoadError(f"{source} cannot be read as {expected_format} ({cause}); {remedy}") from error


def _describe_missing_package(error: ModuleNotFoundError) -> str | None:
    module_name = (error.name or "").partition(".")[0]
    if module_name in _EXTRAS:
        return f"the '{_EXTRAS[module_name]}' extra; run `pip install {module_name.replace('_', '-')}`"
    if module_name not in _DEPENDENCIES:
        return None
    package = _DEPENDENCIES[module_name]
    alternative = ", or pass the path of the tokenizer file" if package == "transformers" else ""
    return f"the package {package}; run `pip install {package}`{alternative}"


def read_file_header(path: Path) -> bytes:
    """Return the file's first bytes. Raise `LoadError` if it is unreadable, empty or a Git LFS pointer."""
    with convert_load_errors(path, "a file", "check its permissions"), path.open("rb") as file:
        header = file.read(_HEADER_SIZE)
    if header.startswith(b"version https://git-lfs"):
        raise LoadError(f"{path} is a Git LFS pointer, not the file; run `git lfs pull` in its repository")
    if not header:
        raise LoadError(f"{path} is empty; download it again")
    return header


def read_json(path: Path) -> dict[str, Any]:
    read_file_header(path)
    with convert_load_errors(path, "JSON"):
        content = json.loads(path.read_bytes())
    if not isinstance(content, dict):
        raise LoadError(f"{path} must contain a JSON object, got {type(content).__name__}; download it again")
    return content
