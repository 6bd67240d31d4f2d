"""Collect what a model's files state about its ids, without loading weights."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..backends.gguf import GGUFVocabulary
from ..backends.transformers_native import get_backend_tokenizer
from ..decoder import SafeDecoder, get_engine
from ..loading.directories import (
    find_gguf_models,
    has_vocabulary,
    load_auto_tokenizer,
    parse_added_tokens,
    passes_round_trip,
)
from ..loading.errors import LoadError, convert_load_errors, read_file_header, read_json
from ..loading.files import get_shard_paths, is_sentencepiece_name, is_tekken_name
from ..vocabulary import Vocabulary, validate_size
from .model_source import ModelSource
from .tensor_shapes import TensorShapes, read_gguf_shapes

VOCAB_SIZE_OPTION = "--vocab-size"  # a key of `ModelInspection.widths`
TOKENIZER_SOURCE = "the tokenizer"  # a source in `ModelInspection.special_ids`

_ROLES = ("bos", "eos", "pad")
_CONFIG_FILE_NAMES = ("config.json", "generation_config.json", "params.json")
_TEXT_CONFIG_KEYS = ("text_config", "llm_config", "language_config", "thinker_config", "decoder", "generator")
_WIDTH_KEYS = ("decoder_vocab_size", "tgt_vocab_size", "padded_vocab_size", "vocab_size")
# A multimodal model replaces these ids before its embedding, or has rows for them only in the embedding.
_PLACEHOLDER_KEYS = [
    f"{modality}_token_{suffix}" for modality in ("image", "video", "audio") for suffix in ("id", "index")
]
_LOOKUP_METHODS = ("convert_ids_to_tokens", "id_to_piece", "id_to_token")


@dataclass
class ModelInspection:
    """The keys of each mapping name the source of a value: a file, a tensor or an option."""

    decoder: SafeDecoder
    widths: dict[str, int] = field(default_factory=dict)  # of the output layer; the most reliable is first
    file_vocabularies: dict[str, Vocabulary] = field(default_factory=dict)  # each file, loaded alone
    listed_tokens: dict[str, dict[int, str]] = field(default_factory=dict)  # the tokens that a file declares
    special_ids: dict[str, dict[str, list[int]]] = field(default_factory=dict)  # role -> source -> ids
    notes: list[str] = field(default_factory=list)
    tensors: TensorShapes = field(default_factory=TensorShapes)
    unpadded_width: int | None = None  # the width to which the model truncates its logits
    placeholder_ids: set[int] = field(default_factory=set)
    misdecoding_class: str | None = None  # the configured class, if it misdecodes a correct tokenizer.json
    misdecoding_files: set[str] = field(default_factory=set)  # the files that fail a round trip when alone

    @property
    def vocabulary(self) -> Vocabulary:
        return get_engine(self.decoder).vocabulary

    @property
    def is_gguf(self) -> bool:
        return isinstance(self.decoder.__wrapped__, GGUFVocabulary)

    @property
    def output_width(self) -> int:
        """The number of ids that the model can emit."""
        source, width = next(iter(self.widths.items()))
        if self.unpadded_width and source != VOCAB_SIZE_OPTION:
            return min(width, self.unpadded_width)
        return width

    @property
    def input_width(self) -> int:
        """The number of ids that the model accepts. An embedding can be larger than the output layer."""
        widths = self.widths.values() if self.unpadded_width else [self.output_width]
        return max(self.tensors.get_embedding_row_count(), *widths)

    @property
    def has_read_weights(self) -> bool:
        return bool(self.tensors.get_output_widths())

    def add_special_ids(self, role: str, source: str, value: object) -> None:
        """`value` is an id or a list of ids. Any other value is ignored."""
        ids = [item for item in (value if isinstance(value, list) else [value]) if type(item) is int]
        if ids:
            self.special_ids.setdefault(role, {})[source] = ids


def inspect_model(model: str, vocab_size: int | None, loader_options: dict[str, Any]) -> ModelInspection:
    path = Path(model).expanduser()
    # The ids that a .model file lacks show only in comparison with the added tokens in its directory.
    if path.is_file() and is_sentencepiece_name(path.name) and path.with_name("added_tokens.json").is_file():
        model, path = str(path.parent), path.parent
    source = ModelSource.from_name(model, loader_options)
    base_model = source.find_base_model()
    if base_model and not has_vocabulary(source.directory):
        model, loader_options = base_model.name, loader_options | {"revision": None}

    inspection = ModelInspection(SafeDecoder.from_pretrained(model, **loader_options))
    tokenizer = inspection.decoder.__wrapped__
    for role in _ROLES:
        inspection.add_special_ids(role, TOKENIZER_SOURCE, _get_special_id(tokenizer, role))
    if source.is_partial or (base_model and base_model.is_partial):
        inspection.notes.append("The hub could not be reached, so only the cached files were checked.")

    if inspection.is_gguf:
        inspection.tensors = read_gguf_shapes(
            get_shard_paths(path if path.is_file() else find_gguf_models(path)[0])
        )
    else:
        inspection.tensors = source.tensors
    if base_model:
        inspection.notes.append(
            f"This is an adapter, so it is checked with its base model, {base_model.name}."
        )
        if not inspection.tensors.has_output_layer():  # an adapter stores the output layer if it was resized
            inspection.tensors = base_model.tensors

    if vocab_size:
        inspection.widths[VOCAB_SIZE_OPTION] = vocab_size
    for name, width in inspection.tensors.get_output_widths().items():
        inspection.widths[f"tensor {name}"] = width
    if base_model:
        _inspect_directory(inspection, base_model.directory, include_tokenizer=model == base_model.name)
        if inspection.tensors.shapes.keys() & source.tensors.shapes.keys():
            inspection.widths.pop("config.json", None)  # it describes the layer that the adapter replaces
    if inspection.is_gguf and not inspection.widths:
        inspection.widths["GGUF token list"] = len(tokenizer)
    if not (inspection.is_gguf and path.is_file()):  # a GGUF file is independent of its directory
        _inspect_directory(inspection, source.directory, include_tokenizer=not path.is_file())
    inspection.misdecoding_class = _find_misdecoding_class(tokenizer, model, loader_options)

    if not inspection.widths:
        raise LoadError(f"no config or weights of {model} give its output layer's width; pass --vocab-size N")
    validate_size(inspection.output_width, "the output layer's width")
    return inspection


def get_token_text(decoder: SafeDecoder, token_id: int) -> str:
    """Return the token of a valid id, in its library's notation."""
    for method_name in _LOOKUP_METHODS:
        if hasattr(decoder, method_name):
            return str(getattr(decoder, method_name)(token_id))
    return str(decoder.tokens[token_id])  # `GGUFVocabulary` or `TokenBytes`


def _find_misdecoding_class(tokenizer: Any, model: str, loader_options: dict[str, Any]) -> str | None:
    """`from_pretrained` bypasses a class that misdecodes its tokenizer.json, but `AutoTokenizer` does not."""
    if get_backend_tokenizer(tokenizer) is not None and type(tokenizer).__module__.startswith(
        "transformers.tok"
    ):
        with suppress(OSError, ValueError):
            configured = load_auto_tokenizer(model, loader_options)
            if passes_round_trip(tokenizer.backend_tokenizer) and not passes_round_trip(
                configured.backend_tokenizer
            ):
                return type(configured).__name__
    return None


def _get_special_id(tokenizer: Any, role: str) -> object:
    if isinstance(tokenizer, GGUFVocabulary):
        return tokenizer.special_ids.get(role)
    if hasattr(tokenizer, "serialized_model_proto"):
        token_id = getattr(tokenizer, f"{role}_id")()
        return token_id if token_id >= 0 else None  # sentencepiece returns -1 for an undefined id
    return getattr(tokenizer, f"{role}_token_id", None)


def _inspect_directory(inspection: ModelInspection, directory: Path, *, include_tokenizer: bool) -> None:
    for path in sorted(directory.glob("*")):
        try:
            if path.name in _CONFIG_FILE_NAMES:
                _inspect_config(inspection, path)
            elif include_tokenizer:
                _inspect_tokenizer_file(inspection, path)
        except LoadError as error:
            inspection.notes.append(f"A file was not checked: {error}.")


def _inspect_config(inspection: ModelInspection, path: Path) -> None:
    configs = list(_iter_text_configs(read_json(path)))
    widths = [config[key] for config in configs for key in _WIDTH_KEYS if type(config.get(key)) is int]
    if widths and widths[0] > 0:  # in Meta's params.json, -1 means the tokenizer's size
        inspection.widths[path.name] = widths[0]
    for config in configs:
        if type(unpadded_width := config.get("unpadded_vocab_size")) is int and unpadded_width > 0:
            inspection.unpadded_width = unpadded_width
        inspection.placeholder_ids.update(
            config[key] for key in _PLACEHOLDER_KEYS if type(config.get(key)) is int
        )
    if configs[-1].get("tie_word_embeddings") is False and not inspection.tensors.has_output_layer():
        _discard_embedding_widths(inspection)
    for role in _ROLES:
        values = (config.get(f"{role}_token_id") for config in reversed(configs))
        inspection.add_special_ids(role, path.name, next((ids for ids in values if ids is not None), None))


def _discard_embedding_widths(inspection: ModelInspection) -> None:
    """The embedding's row count is not the width of an output layer that is not tied to it."""
    for name in inspection.tensors.get_output_widths():
        del inspection.widths[f"tensor {name}"]
    if not inspection.tensors.read_errors:
        inspection.tensors.read_errors.append("no tensor in them is known as the output layer")


def _iter_text_configs(config: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield the configs that describe the text model, the innermost first."""
    for key in _TEXT_CONFIG_KEYS:
        if isinstance(config.get(key), dict):
            yield from _iter_text_configs(config[key])
    yield config


def _inspect_tokenizer_file(inspection: ModelInspection, path: Path) -> None:
    name = path.name
    if name in ("added_tokens.json", "tokenizer_config.json", "tokenizer.json"):
        inspection.listed_tokens[name] = parse_added_tokens(name, read_json(path))
    elif name == "vocab.json":
        inspection.listed_tokens[name] = {
            token_id: token for token, token_id in read_json(path).items() if type(token_id) is int
        }
    elif name == "vocab.txt":
        read_file_header(path)
        with convert_load_errors(path, "UTF-8 text"):
            lines = path.read_text("utf-8-sig").removesuffix("\n").split("\n")
        # If each token is followed by a count, the line number is not the token's id.
        inspection.listed_tokens[name] = {} if " " in lines[0] else dict(enumerate(lines))
    # A translation model's .spm files only split text; its ids come from vocab.json.
    if (
        name == "tokenizer.json"
        or is_tekken_name(name)
        or (is_sentencepiece_name(name) and path.suffix != ".spm")
    ):
        decoder = SafeDecoder.from_pretrained(path)
        inspection.file_vocabularies[name] = get_engine(decoder).vocabulary
        if name == "tokenizer.json" and not passes_round_trip(decoder.__wrapped__):
            inspection.misdecoding_files.add(name)
