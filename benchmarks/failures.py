"""Print docs/comparison.md: the output of each decoder for inputs that break decoders."""

import logging
from importlib.metadata import version
from typing import NamedTuple

import numpy as np
import transformers
from tokenizers.decoders import DecodeStream

from safedecode import SafeDecoder

from . import environment, tokenizers1_worker, vocabularies

_INTRODUCTION = """\
# What other decoders do

Printed by `python -m benchmarks.failures`, with {versions}.
Each row is an input that breaks at least one decoder. `decode` gets the ids without the prompt. The streamers
take one id at a time. They do not tell you when they drop a bad id.

| Input | Prompt; ids | Native `decode` | `DecodeStream` 0.23 | `DecodeStream` 1.x | `TextStreamer` \
| safedecode | Report |
|---|---|---|---|---|---|---|---|"""
_LLAMA_EMOJI_IDS = [243, 162, 169, 156]  # in Mistral's byte tokens


class _Case(NamedTuple):
    description: str
    vocabulary_name: str
    ids: list[int]
    prompt: tuple[int, ...] = ()
    library: str = "transformers"  # of the native `decode`, and of the tokenizer that safedecode wraps


_CASES = (
    _Case(
        "An id past the end (Mistral, sentencepiece)",
        "mistral-32k",
        [22557, 32005, 1526],
        (),
        "sentencepiece",
    ),
    _Case(
        "A bad id inside a character (the same)",
        "mistral-32k",
        [243, 162, 32001, 169, 156],
        (),
        "sentencepiece",
    ),
    _Case("Padded labels (T5)", "t5-32k", [8774, -100, -100]),
    _Case("A cut-off character after a whole one (Mistral)", "mistral-32k", [*_LLAMA_EMOJI_IDS, 243]),
    _Case("A stray byte after a newline (Mistral)", "mistral-32k", [13, 243, 22557]),
    _Case("A real U+FFFD at the end (GPT-2)", "gpt2-50k", [15496, 4210]),
    _Case("Cleanup across tokens (T5)", "t5-32k", [8774, 3, 5, 938, 15]),
    _Case("The first word after a prompt (Mistral)", "mistral-32k", [1526], (1, 22557)),
    _Case("A prompt that ends inside a character (GPT-2)", "gpt2-50k", [247], (21078, 12520, 99)),
)


def _run_decode_stream(tokenizer, prompt, ids):
    stream = DecodeStream(prompt, skip_special_tokens=False)
    return "".join(stream.step(tokenizer, token_id) or "" for token_id in ids)


def _run_text_streamer(tokenizer, prompt, ids):
    streamer = transformers.TextIteratorStreamer(tokenizer, skip_prompt=True)
    streamer.put(np.array([prompt], dtype=int))
    for token_id in ids:
        streamer.put(np.array([token_id]))
    streamer.end()
    return "".join(streamer)


def _get_outcome(function, *arguments):
    """Return the result of the call, or the class of its exception."""
    try:
        return function(*arguments)
    except Exception as error:
        return type(error)


def _format_outcome(outcome):
    return f"`{outcome!r}`" if isinstance(outcome, str) else f"**{outcome.__name__}**"


def _format_row(case, tokenizers1_outcome):
    tokenizers = vocabularies.load_tokenizers(case.vocabulary_name)
    native = getattr(tokenizers, case.library)
    prompt, ids = list(case.prompt), case.ids
    stream = SafeDecoder(native).stream(prompt)
    outcomes = [
        _get_outcome(native.decode, ids),
        _get_outcome(_run_decode_stream, tokenizers.backend, prompt, ids),
        tokenizers1_outcome,
        _get_outcome(_run_text_streamer, tokenizers.transformers, prompt, ids),
        "".join(map(stream.step, ids)) + stream.flush(),
    ]
    cells = [
        case.description,
        f"`{prompt}`; `{ids}`" if prompt else f"`{ids}`",
        *map(_format_outcome, outcomes),
        str(stream.report) if stream.report else "",
    ]
    return f"| {' | '.join(cells)} |"


def main():
    logging.disable(logging.WARNING)
    inputs = [
        (vocabularies.load_tokenizers(case.vocabulary_name).json_path, list(case.prompt), case.ids)
        for case in _CASES
    ]
    tokenizers1_outcomes = environment.call_in_environment(tokenizers1_worker.stream_inputs, inputs)
    versions = (
        f"sentencepiece {version('sentencepiece')}, "
        f"tokenizers {version('tokenizers')} and {environment.TOKENIZERS_VERSION}, "
        f"transformers {version('transformers')}"
    )
    print(_INTRODUCTION.format(versions=versions))
    for case, outcome in zip(_CASES, tokenizers1_outcomes, strict=True):
        print(_format_row(case, outcome))


if __name__ == "__main__":
    main()
