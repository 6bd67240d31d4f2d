"""Guard `DecodeStream`, through which vLLM, TensorRT-LLM and `transformers serve` stream.

The constructor takes the prompt, but the `__new__` of a Rust class cannot be patched. So the class is
replaced, in every module that names it, with a factory that also passes `isinstance` checks.

In tokenizers 0.x and fastokens, `step` receives the tokenizer, so the native stream is kept and `step` is
patched. In tokenizers 1.x a stream hides its tokenizer, so the factory returns the wrapper's stream.
"""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

from ..backends.tokenizers_1x import GuardedDecodeStream
from ..decoder import SafeDecoder, get_engine
from ..ids import convert_to_list, convert_to_row
from ..method_patching import disable_patches, patches_disabled
from .options import PatchOptions
from .patch_set import Function, PatchSet
from .tokenizer_reader import TokenizerReader

_ID_LIMIT = 2**32  # the libraries store an id as a uint32


class _Anchor(NamedTuple):
    """A token of ASCII letters or digits, and the text that it adds after other text."""

    token_id: int
    text: str


def patch_decode_stream(stream_class: Any, library: str, patches: PatchSet, options: PatchOptions) -> None:
    """For tokenizers 0.x and fastokens."""
    if not patches.is_replacement(stream_class):
        reader = TokenizerReader(library, options)
        patches.patch_method(stream_class, "step", partial(_create_step_patch, reader, options))
        patches.replace_global(stream_class, partial(_create_factory, partial(_open_stream, stream_class)))


def patch_bound_decode_stream(stream_class: Any, patches: PatchSet, options: PatchOptions) -> None:
    """For tokenizers 1.x, where `method_patches.py` has patched `CompiledTokenizer.decode_stream`."""

    def open_stream(tokenizer: Any, *args: Any, **kwargs: Any) -> object:
        if options.is_active and hasattr(tokenizer, "decode_stream"):
            return tokenizer.decode_stream(*args, **kwargs)
        return stream_class(tokenizer, *args, **kwargs)

    patches.replace_global(stream_class, partial(_create_factory, open_stream))


def _create_factory(open_stream: Function, stream_class: Any) -> type:
    class StreamFactory(type):
        def __call__(cls, *args: Any, **kwargs: Any) -> Any:
            return open_stream(*args, **kwargs)

        def __instancecheck__(cls, instance: object) -> bool:
            return isinstance(instance, (stream_class, GuardedDecodeStream))

        def __getattr__(cls, name: str) -> Any:
            return getattr(stream_class, name)

    namespace = {"__module__": stream_class.__module__, "__doc__": stream_class.__doc__}
    return StreamFactory(stream_class.__name__, (), namespace)


def _open_stream(stream_class: Any, *args: Any, **kwargs: Any) -> object:
    """The policy does not apply to a prompt. The library ignores the other invalid ids of a prompt itself."""
    if args and args[0] is not None and not isinstance(args[0], bool):  # tokenizers 0.21 takes no prompt
        args = _filter_prompt(args[0]), *args[1:]
    elif kwargs.get("ids") is not None:
        kwargs["ids"] = _filter_prompt(kwargs["ids"])
    return stream_class(*args, **kwargs)


def _filter_prompt(prompt: Any) -> list[int]:
    ids = convert_to_list(convert_to_row(prompt))
    return [token_id for token_id in ids if token_id is not None and 0 <= token_id < _ID_LIMIT]


def _create_step_patch(reader: TokenizerReader, options: PatchOptions, original: Function) -> Function:
    def step(self: Any, /, tokenizer: Any, id: Any) -> Any:
        if patches_disabled.get() or not options.is_active:
            return original(self, tokenizer, id)
        is_valid = reader.are_ids_valid(tokenizer, id)
        if is_valid is None:
            return original(self, tokenizer, id)
        if is_valid:
            with suppress(TypeError):  # the library rejects the type of `id`, as it does a float tensor
                return original(self, tokenizer, id)
        if (decoder := reader.wrap_tokenizer(tokenizer)) is None:
            return original(self, tokenizer, id)
        with disable_patches():
            return _step_with_policy(partial(original, self, tokenizer), decoder, id)

    return step


def _step_with_policy(native_step: Function, decoder: SafeDecoder, ids: Any) -> str | None:
    resolved_ids = get_engine(decoder).substitute_invalid_ids(convert_to_row(ids))
    texts: list[str] = []
    for item_type, group in groupby(filter(lambda item: item not in (None, ""), resolved_ids), type):
        items: list[Any] = list(group)
        if item_type is int:
            texts.append(native_step(items if len(items) > 1 else items[0]) or "")
        else:
            texts += [_flush_native_stream(native_step, decoder), *items]
    return "".join(texts) or None


def _flush_native_stream(native_step: Function, decoder: SafeDecoder) -> str:
    """Return the text that the stream holds, before a text substitute that the stream cannot take.

    An anchor token stands for the substitute. It ends an incomplete character, and keeps the next token from
    being decoded as the first one, which would remove its leading space.
    """
    anchor = get_engine(decoder).get_or_create((_Anchor,), partial(_find_anchor, decoder))
    if anchor is None:
        return ""
    output: str = native_step(anchor.token_id) or ""
    return output.removesuffix(anchor.text) if output.endswith(anchor.text) else ""


def _find_anchor(decoder: SafeDecoder) -> _Anchor | None:
    engine = get_engine(decoder)
    for token_id in map(int, engine.vocabulary.valid_ids):
        piece = engine.tokenizer.id_to_token(token_id)
        if piece and piece.isascii() and piece.isalnum() and token_id not in engine.vocabulary.specials:
            stream = decoder.stream([token_id])
            return _Anchor(token_id, stream.step(token_id) + stream.flush())
    return None
