"""Load a tokenizer from a hub name, a directory or a file."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Any

from .directories import load_directory, load_with_transformers, reject_unused_options
from .errors import LoadError, convert_load_errors
from .files import compile_if_editable, is_sentencepiece_name, load_file

__all__ = ["LoadError", "load_tokenizer"]

_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")


def load_tokenizer(name_or_path: str | os.PathLike[str], **options: Any) -> Any:
    name = os.fspath(name_or_path)
    if not name:
        raise LoadError("the model name is empty; pass a hub name or a path")
    path = Path(name).expanduser()
    if not options.get("subfolder"):
        options.pop("subfolder", None)
    if path.is_file():
        reject_unused_options(options)
        return compile_if_editable(load_file(path), path)
    if path.is_dir():
        return load_directory(path / options.pop("subfolder", ""), options)
    has_file_suffix = is_sentencepiece_name(path.name) or path.suffix in (".json", ".gguf", ".tiktoken")
    if not isinstance(name_or_path, str) or has_file_suffix or not _HUB_NAME.fullmatch(name):
        raise LoadError(f"{name}: no such file or directory; check the path")
    remedy = "check the name, the network and your access"
    with convert_load_errors(name, "a local directory or a model on the hub", remedy):
        return load_with_transformers(name, options)
