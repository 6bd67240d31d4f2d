"""Locate a model's configs and tokenizer files. A hub model's weights are never downloaded."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from ..decoder import SafeDecoder
from ..loading.directories import has_vocabulary
from ..loading.errors import LoadError, convert_load_errors, read_json
from .tensor_shapes import TensorShapes, fetch_hub_shapes, read_directory_shapes

_DOWNLOAD_PATTERNS = ["*.json", "*.model", "*.model.v*", "*.spm", "*.txt", "*.tiktoken"]
_ADAPTER_CONFIG = "adapter_config.json"


@dataclass
class ModelSource:
    name: str
    directory: Path  # for a hub model, its snapshot in the cache
    is_local: bool
    revision: str | None = None
    is_partial: bool = False  # the hub is unreachable, and the cache lacks some of the model's files

    @classmethod
    def from_name(cls, name: str, loader_options: dict[str, Any]) -> ModelSource:
        path = Path(name).expanduser()
        if path.exists():
            return cls(name, path if path.is_dir() else path.parent, is_local=True)
        revision = loader_options.get("revision")
        try:
            directory, is_partial = _download_snapshot(name, revision)
        except LoadError:
            SafeDecoder.from_pretrained(name, **loader_options)  # raises a better error for a mistyped path
            raise
        return cls(name, directory, is_local=False, revision=revision, is_partial=is_partial)

    @property
    def is_adapter(self) -> bool:
        return (self.directory / _ADAPTER_CONFIG).is_file() and not (self.directory / "config.json").is_file()

    def find_base_model(self) -> ModelSource | None:
        """Return the base model, if this model is a LoRA adapter."""
        if not self.is_adapter:
            return None
        name = str(read_json(self.directory / _ADAPTER_CONFIG).get("base_model_name_or_path") or "")
        if name and (self.directory / name).is_dir():
            name = str(self.directory / name)
        try:
            if not name:
                raise LoadError(f"{_ADAPTER_CONFIG} has no base_model_name_or_path")
            return ModelSource.from_name(name, {})
        except LoadError as error:
            if has_vocabulary(self.directory):
                return None  # --vocab-size can still provide the size of the output layer
            raise LoadError(f"{self.name} is an adapter, and its base model is needed: {error}") from None

    @cached_property
    def tensors(self) -> TensorShapes:
        if self.is_local:
            return read_directory_shapes(self.directory)
        file_name = "adapter_model.safetensors" if self.is_adapter else None
        hub_tensors = fetch_hub_shapes(self.name, self.revision, file_name)
        if hub_tensors.read_errors and any(self.directory.glob("*.safetensors")):
            return read_directory_shapes(self.directory)
        return hub_tensors


def _download_snapshot(name: str, revision: str | None) -> tuple[Path, bool]:
    """Return the snapshot's directory, and whether it lacks files that could not be downloaded."""
    from huggingface_hub import snapshot_download
    from huggingface_hub.errors import LocalEntryNotFoundError

    with convert_load_errors(
        name, "a local directory or a model on the hub", "check the name and the network"
    ):
        try:
            directory = snapshot_download(
                name, revision=revision, allow_patterns=_DOWNLOAD_PATTERNS, ignore_patterns="*/*"
            )
        except LocalEntryNotFoundError:
            # A request for no files accepts any cached snapshot.
            directory = snapshot_download(name, revision=revision, ignore_patterns="*", local_files_only=True)
            return Path(directory), True
        return Path(directory), False
