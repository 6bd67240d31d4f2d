"""Read the row counts of a model's output layer and embedding from file headers. Nothing is unpickled."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ..loading.errors import LoadError, convert_load_errors, read_file_header, read_json

# Excludes the parts of a multimodal model whose output layers and embeddings cover audio or image codes.
_TEXT_ONLY = r"(?!.*(?:vision|visual|audio|speech|talker|token2wav|code2wav|codec|depth|vqmodel|generation_))"
# An adapter that stores a complete layer adds one of the optional suffixes.
_WEIGHT_SUFFIX = r"(?:\.base_layer|\.modules_to_save(?:\.\w+)?)?\.weight"
_OUTPUT_LAYER_NAME = re.compile(
    rf"{_TEXT_ONLY}(?:(?:.*\.)?(?:lm_head|embed_out|output_layer|output_projection|unembed)|output|proj_out)"
    + _WEIGHT_SUFFIX
)
_EMBEDDING_NAME = re.compile(
    rf"{_TEXT_ONLY}(?:.*\.)?(?:embed_tokens|embed_in|wte|shared|word_embeddings|tok_embeddings|token_embd)"
    + _WEIGHT_SUFFIX
)
# Any weight that is not an embedding, a LoRA matrix or part of a numbered layer.
_POSSIBLE_OUTPUT_LAYER_NAME = re.compile(rf"{_TEXT_ONLY}(?!.*(?:emb|lora|wpe|\.\d+\.)).*{_WEIGHT_SUFFIX}")
_PICKLE_PATTERNS = ("*.bin", "*.pt", "*.pth")


@dataclass
class TensorShapes:
    shapes: dict[str, list[int]] = field(default_factory=dict)  # by tensor name, with the row count first
    read_errors: list[str] = field(default_factory=list)  # why some or all shapes are missing

    def get_output_widths(self) -> dict[str, int]:
        """Return row counts by tensor name. Complete weights without an output layer use the embedding."""
        return self._find_output_layers() or (
            {} if self.read_errors else self._get_row_counts(_EMBEDDING_NAME)
        )

    def has_output_layer(self) -> bool:
        """Return whether the output layer is a separate tensor, not tied to the embedding."""
        return bool(self._find_output_layers())

    def get_embedding_row_count(self) -> int:
        row_counts = (count for name, count, _ in self._iter_matrices() if _EMBEDDING_NAME.fullmatch(name))
        return max(row_counts, default=0)

    def _find_output_layers(self) -> dict[str, int]:
        """If no tensor has a known name, accept a non-square matrix with about the embedding's row count."""
        embedding_row_count = self.get_embedding_row_count()
        return self._get_row_counts(_OUTPUT_LAYER_NAME) or {
            name: row_count
            for name, row_count, column_count in self._iter_matrices()
            if _POSSIBLE_OUTPUT_LAYER_NAME.fullmatch(name)
            and column_count != row_count
            and embedding_row_count <= row_count < 2 * embedding_row_count
        }

    def _iter_matrices(self) -> Iterator[tuple[str, int, int]]:
        for name, shape in self.shapes.items():
            # A 4-bit layer is packed into one column, so its row count is not a number of ids.
            if len(shape) == 2 and shape[1] > 1:
                yield name, shape[0], shape[1]

    def _get_row_counts(self, name_pattern: re.Pattern[str]) -> dict[str, int]:
        row_counts = {name: count for name, count, _ in self._iter_matrices() if name_pattern.fullmatch(name)}
        row_counts = {name: count for name, count in row_counts.items() if "decoder" in name} or row_counts
        # A directory may contain the weights twice, in two layouts. Keep one name for each row count.
        names_by_count = {count: name for name, count in row_counts.items()}
        return {name: count for count, name in names_by_count.items()}


def read_gguf_shapes(shard_paths: list[Path]) -> TensorShapes:
    from ..backends.gguf_reader import HeaderReader

    tensors = _read_files(shard_paths, "a GGUF file", lambda path: HeaderReader(path).shapes)
    if not tensors.shapes and not tensors.read_errors:
        tensors.read_errors.append("the GGUF file has only a vocabulary")
    return tensors


def read_directory_shapes(directory: Path) -> TensorShapes:
    paths = set(directory.glob("*.safetensors"))
    for index_path in directory.glob("*.safetensors.index.json"):  # also lists the shards that are missing
        with convert_load_errors(index_path, "an index of shards"):
            paths |= {directory / name for name in read_json(index_path)["weight_map"].values()}
    if paths:
        return _read_safetensors_files(sorted(paths))
    pickle_names = sorted(path.name for pattern in _PICKLE_PATTERNS for path in directory.glob(pattern))
    reason = f"{pickle_names[0]} is a pickle, which is never opened" if pickle_names else "none were found"
    return TensorShapes(read_errors=[reason])


def fetch_hub_shapes(name: str, revision: str | None, file_name: str | None = None) -> TensorShapes:
    """Download only the header of `file_name`, or by default the headers of all the model's shards."""
    import huggingface_hub

    try:
        if file_name:
            files = [huggingface_hub.parse_safetensors_file_metadata(name, file_name, revision=revision)]
        else:
            files = huggingface_hub.get_safetensors_metadata(name, revision=revision).files_metadata.values()
    except Exception:  # no safetensors, or no network; the hub client's errors have no common base class
        return TensorShapes(read_errors=["no safetensors header could be fetched"])
    return TensorShapes({key: tensor.shape for file in files for key, tensor in file.tensors.items()})


def _read_safetensors_files(paths: list[Path]) -> TensorShapes:
    from safetensors import safe_open  # before `_read_files`, which would report a damaged file instead

    def read_shapes(path: Path) -> dict[str, list[int]]:
        with safe_open(path, "numpy") as file:
            names = file.keys()
            return {name: file.get_slice(name).get_shape() for name in names}

    return _read_files(paths, "safetensors", read_shapes)


def _read_files(
    paths: list[Path], format_name: str, read_shapes: Callable[[Path], dict[str, list[int]]]
) -> TensorShapes:
    tensors = TensorShapes()
    for path in paths:
        try:
            if not path.exists():
                raise LoadError(f"{path.name} is missing")
            read_file_header(path)
            with convert_load_errors(path, format_name):
                tensors.shapes |= read_shapes(path)
        except LoadError as error:
            tensors.read_errors.append(str(error))
    return tensors
