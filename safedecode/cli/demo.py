"""`safedecode demo`: train a small tokenizer, then compare its native decoder with `SafeDecoder`."""

from __future__ import annotations

import io
from collections.abc import Callable
from importlib.resources import files
from typing import Any

import click

from ..decoder import SafeDecoder
from .dependencies import report_missing_package
from .terminal import apply_color, format_table

_TRAINER_OPTIONS = {"model_type": "bpe", "vocab_size": 512, "byte_fallback": True, "minloglevel": 2}


def train_demo_model(**trainer_options: object) -> Any:
    """Return a small `SentencePieceProcessor` with byte fallback, like those of Llama and Mistral."""
    import sentencepiece

    sentences = files(__package__).joinpath("demo_corpus.txt").read_text("utf-8").splitlines()
    model_file = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(sentences), model_writer=model_file, **_TRAINER_OPTIONS | trainer_options
    )
    return sentencepiece.SentencePieceProcessor(model_proto=model_file.getvalue())


@report_missing_package("demo")
def run_demo() -> None:
    native = train_demo_model()
    safe = SafeDecoder(native)
    ids = native.encode("Hello world")
    ids.insert(1, len(native) + 5)
    labels = [*native.encode("Hello"), -100, -100]
    sections = [
        f"Trained a sentencepiece model of {len(native)} pieces, then: safe = SafeDecoder(native)",
        _format_comparison("The model emits an id that the tokenizer lacks", ids, native.decode, safe.decode),
        _format_comparison("Labels are padded with -100", labels, native.decode, safe.decode),
        _format_comparison(
            "A reply is streamed a token at a time",
            native.encode("Hello world 🦙"),
            lambda ids: list(map(native.decode, ids)),
            lambda ids: list(map(safe.stream().step, ids)),
        ),
        f"safe.report: {safe.report}",
    ]
    click.echo("\n\n".join(sections))


def _format_comparison(
    title: str,
    ids: list[int],
    decode_natively: Callable[[list[int]], object],
    decode_safely: Callable[[list[int]], object],
) -> str:
    try:
        native_result = repr(decode_natively(ids))
    except IndexError as error:
        native_result = f"IndexError: {error}"
    rows = [
        ["native", apply_color(native_result, "red")],
        ["safedecode", apply_color(repr(decode_safely(ids)), "green")],
    ]
    return f"{title}: {ids}\n{format_table(rows)}"
