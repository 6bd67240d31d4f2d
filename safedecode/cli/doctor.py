"""`safedecode doctor`: print a model's sizes and findings."""

from __future__ import annotations

import json
import re
import textwrap
from collections.abc import Iterator
from typing import Any, NamedTuple

import click

from ..diagnostics import Finding, ModelInspection, collect_notes, format_summary, inspect_model, run_checks
from ..diagnostics.ranges import convert_to_ranges, format_ranges
from ..report import format_count
from .dependencies import report_missing_package
from .terminal import apply_color, escape_text, format_table

_LINE_WIDTH = 100
_COMMAND = re.compile(r"`[^`]*`")


@report_missing_package("doctor")
def run_doctor(model: str, vocab_size: int | None, as_json: bool, loader_options: dict[str, Any]) -> int:
    """Return the exit code: 1 if there are findings, otherwise 0."""
    inspection = inspect_model(model, vocab_size, loader_options)
    findings = run_checks(inspection)
    if as_json:
        result = {
            "model": model,
            "output_width": inspection.output_width,
            "weights_read": inspection.has_read_weights,
            "sizes": [
                {"part": size.part, "source": size.source, "count": size.id_count, "ranges": size.ranges}
                for size in _iter_sizes(inspection)
            ],
            "notes": collect_notes(inspection),
            "findings": [finding._asdict() for finding in findings],
        }
        click.echo(json.dumps(result))
    else:
        _print_results(inspection, findings)
    return 1 if findings else 0


class _SizeEntry(NamedTuple):
    part: str
    source: str
    ranges: list[tuple[int, int]]

    @property
    def id_count(self) -> int:
        return sum(last - first + 1 for first, last in self.ranges)


def _iter_sizes(inspection: ModelInspection) -> Iterator[_SizeEntry]:
    for source, width in inspection.widths.items():
        yield _SizeEntry("output layer", source, [(0, width - 1)])
    class_name = type(inspection.decoder.__wrapped__).__name__
    yield _SizeEntry("tokenizer", class_name, convert_to_ranges(inspection.vocabulary.valid_ids))
    for file_name, vocabulary in inspection.file_vocabularies.items():
        yield _SizeEntry("file alone", file_name, convert_to_ranges(vocabulary.valid_ids))
    for file_name, tokens in inspection.listed_tokens.items():
        if tokens and file_name not in inspection.file_vocabularies:
            yield _SizeEntry("token list", file_name, convert_to_ranges(sorted(tokens)))


def _print_results(inspection: ModelInspection, findings: list[Finding]) -> None:
    rows = [
        [size.part, escape_text(size.source), str(size.id_count), format_ranges(size.ranges)]
        for size in _iter_sizes(inspection)
    ]
    click.echo(format_table(rows, ("part", "source", "count", "ids")))
    for note in collect_notes(inspection):
        click.echo("\n" + _format_paragraph("Note: ", note))
    for number, finding in enumerate(findings, 1):
        click.echo("\n" + apply_color(_format_paragraph(f"{number}. ", finding.problem), "yellow"))
        click.echo(_format_paragraph("   Cause: ", finding.cause))
        click.echo(_format_paragraph("   Fix:   ", finding.fix))
    total = f"{format_count(len(findings), 'finding')}." if findings else "No findings."
    click.echo(f"\n{total} {format_summary(inspection)}".rstrip())


def _format_paragraph(label: str, text: str) -> str:
    """Wrap `text` beside `label`. A command in backticks stays on one line, so that it can be copied."""
    # `escape` leaves no NUL in the text, so NUL can mark the spaces at which a line must not break.
    text = _COMMAND.sub(lambda match: match[0].replace(" ", "\0"), escape_text(text))
    wrapped_text = textwrap.fill(
        text,
        _LINE_WIDTH,
        initial_indent=label,
        subsequent_indent=" " * len(label),
        break_on_hyphens=False,
        break_long_words=False,
    )
    return wrapped_text.replace("\0", " ")
