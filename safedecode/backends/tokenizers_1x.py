"""tokenizers 1.x: the immutable `CompiledTokenizer`, and the editable `Tokenizer` that compiles to one."""

from __future__ import annotations

import json
from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

from ..cache import get_tokenizer_cache
from ..decoding.pipeline import DecodePipeline
from ..ids import Ids, convert_to_row
from ..streaming.stream import Stream
from ..vocabulary import Vocabulary, convert_to_latin1
from . import chain_decoding, chains, handlers
from .base import Backend, Options, Wrapper

if TYPE_CHECKING:
    from ..engine import DecodeEngine


class GuardedDecodeStream:
    """A `Stream` with the interface of the library's `DecodeStream`."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream

    def step(self, id: Ids) -> str | None:
        """Return the text that one id or a list of ids adds, or None if there is no new text."""
        return (self._stream.step(id) if type(id) is int else self._stream.feed(id)) or None


def _decode_tokens(engine: DecodeEngine, ids: Any, options: Options) -> object:
    look_up_pieces = partial(engine.tokenizer.decode_tokens, **options)
    return engine.look_up_tokens(convert_to_row(ids), look_up_pieces, str)


def _decode_stream(
    self: Wrapper, /, ids: Ids = None, skip_special_tokens: bool = False
) -> GuardedDecodeStream:
    return GuardedDecodeStream(self.stream(ids, skip_special_tokens=skip_special_tokens))


def _compile_and_wrap(self: Wrapper, /) -> object:
    return self._wrap_derived_tokenizer(self.__wrapped__.compile())


def _read_config(compiled_tokenizer: Any) -> dict[str, Any]:
    """Return the content of tokenizer.json. A `CompiledTokenizer` exposes its components only to pickle."""
    _, (serialized,) = compiled_tokenizer.__reduce__()
    config: dict[str, Any] = json.loads(serialized)
    return config


class CompiledTokenizerBackend(Backend):
    wrapped_classes = ("tokenizers.CompiledTokenizer",)
    handlers = {  # noqa: RUF012
        "decode": handlers.decode,
        "decode_tokens": _decode_tokens,
        "id_to_token": handlers.make_lookup_handler("id_to_token"),
    }
    wrapper_methods: ClassVar[Mapping[str, Callable[..., object]]] = {"decode_stream": _decode_stream}

    def read_vocabulary(self) -> Vocabulary:
        tokenizer = self.get_decoding_tokenizer()
        config, added_tokens = _read_config(tokenizer), tokenizer.added_tokens
        model = config["model"]
        # A byte-level BPE model decodes without the decoder, and leaves the added tokens unchanged.
        is_byte_level_model = bool(model.get("byte_level"))
        steps = chains.flatten_config({"type": "ByteLevel"} if is_byte_level_model else config["decoder"])
        pieces = chain_decoding.read_pieces(tokenizer, tokenizer, added_tokens)
        verbatim_tokens = {}
        if any(step["type"] == "ByteLevel" for step in steps):
            model_vocabulary = model["vocab"] if isinstance(model["vocab"], dict) else dict(model["vocab"])
            for token_id in added_tokens:
                piece = tokenizer.id_to_token(token_id)
                is_verbatim = is_byte_level_model or chain_decoding.is_misdecoded_by_byte_level(piece)
                if is_verbatim and piece not in model_vocabulary:
                    verbatim_tokens[token_id] = piece
        unk_id = model.get("unk_id")
        vocabulary = chain_decoding.create_vocabulary(
            pieces,
            steps,
            specials=chain_decoding.find_specials(tokenizer, pieces, added_tokens, steps),
            misdecoded_tokens={} if is_byte_level_model else verbatim_tokens,
            unk_id=tokenizer.token_to_id(model.get("unk_token") or "<unk>") if unk_id is None else unk_id,
            eos_id=tokenizer.token_to_id("<|endoftext|>"),
        )
        if not is_byte_level_model:
            return vocabulary
        token_bytes = vocabulary.token_bytes.copy()
        for token_id, piece in verbatim_tokens.items():
            token_bytes[token_id] = convert_to_latin1(piece)
        return replace(vocabulary, token_bytes=token_bytes)

    def create_pipeline(self, options: Options) -> DecodePipeline:
        skip_special = bool(options.get("skip_special_tokens", True))
        if self.vocabulary.has_table:
            return self.create_table_pipeline(skip_special)
        steps, tokenizer = self.cache.get_or_create((DecodePipeline,), self._read_chain)
        decode = partial(_decode_ids, tokenizer or self.get_decoding_tokenizer(), skip_special)
        return DecodePipeline(chain_decoding.create_chain_window(self, steps, decode, skip_special))

    def encode(self, text: str) -> list[int]:
        encoding = self.get_decoding_tokenizer().encode(
            text, add_special_tokens=False, padding=None, truncation=None
        )
        ids: list[int] = encoding.ids
        return ids

    def _read_chain(self) -> tuple[list[chains.DecoderConfig], Any]:
        """Return the decoder's steps and, if one of them can panic, an equivalent tokenizer that cannot."""
        from tokenizers import Tokenizer

        config = _read_config(self.get_decoding_tokenizer())
        steps = chains.flatten_config(config["decoder"])
        if not chains.get_trailing_strip_characters(steps):
            return steps, None
        config["decoder"] = chains.create_panic_free_config(steps)
        return steps, Tokenizer.from_str(json.dumps(config)).compile()


def _decode_ids(compiled_tokenizer: Any, skip_special: bool, ids: list[int]) -> str:
    text: str = compiled_tokenizer.decode(ids, skip_special)
    return text


class EditableTokenizerBackend(CompiledTokenizerBackend):
    """A `Tokenizer` cannot decode, so it is compiled once for each of its states."""

    wrapped_classes = ("tokenizers.Tokenizer",)
    handlers = {}  # noqa: RUF012
    wrapper_methods = {"compile": _compile_and_wrap}  # noqa: RUF012
    mutators = ("add_tokens", "add_special_tokens", "model", "decoder", "normalizer")

    @classmethod
    def supports_class(cls, wrapped_class: type) -> bool:
        return hasattr(wrapped_class, "compile")  # the `Tokenizer` of 0.x has the same name

    def get_decoding_tokenizer(self) -> Any:
        key = (EditableTokenizerBackend.get_decoding_tokenizer,)
        return get_tokenizer_cache(self.tokenizer).get_or_create(key, self.tokenizer.compile)

    def get_fingerprint(self) -> Hashable:
        return repr(chains.read_steps(self.tokenizer.decoder))
