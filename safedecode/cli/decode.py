"""`safedecode decode`: write the text to standard output and the reports to standard error."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import click

from ..decoder import SafeDecoder, get_engine
from ..ids import Ids, Row, convert_to_list, convert_to_row
from ..report import MAX_LISTED, InvalidIdError, Report
from .dependencies import report_missing_package
from .explain import TokenRecord, explain_tokens, format_explanation, validate_id_count
from .id_input import IdInput
from .terminal import escape_text

TextWriter: TypeAlias = Callable[[str], object]
ProgressCallback: TypeAlias = Callable[[int], object]  # receives the number of ids just decoded

_MAX_ROW_REPORTS = 20
_CHUNK_SIZE = 1_000_000  # a row with more ids is streamed, so that its text need not fit in memory
# The control characters that a terminal interprets, except for tabs and line ends.
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]|\r(?!\n)")


@report_missing_package("decode")
def run_decode(
    source: IdInput,
    model: str,
    *,
    as_json: bool,
    explain: bool,
    skip_special_tokens: bool | None,
    **loader_options: Any,
) -> int:
    """Return the exit code: 1 if `on_invalid="raise"` rejected an id, otherwise 0."""
    if explain:
        validate_id_count(source.rows)
    decoder = SafeDecoder.from_pretrained(model, **loader_options)
    decode_options = {} if skip_special_tokens is None else {"skip_special_tokens": skip_special_tokens}
    write_text = _create_text_writer()
    report_lines: list[str] = []
    exit_code = 0
    with _show_progress(sum(map(len, source.rows))) as update_progress:
        if as_json and source.is_nested:
            write_text('{"rows": [')
        for row_index, ids in enumerate(source.rows):
            label = f"row {row_index}: " if len(source.rows) > 1 else ""
            row = _RowDecoder(decoder, ids, decode_options, update_progress)
            records = None
            if explain:
                records = explain_tokens(decoder, convert_to_list(convert_to_row(ids)), decode_options)
            if as_json:
                write_text(", " if row_index else "")
                _write_json_row(write_text, row, records)
            elif records is not None:
                click.echo(f"{label}\n{format_explanation(records)}".lstrip())
                list(row.iter_text())  # sets `row.report`
            else:
                for text in row.iter_text():
                    write_text(text)
                write_text("" if row.has_raised else "\n")
            if row.report and len(report_lines) <= _MAX_ROW_REPORTS:
                report_lines.append(f"{label}{row.report}")
            if row.has_raised:
                exit_code = 1
                break
    if as_json:
        write_text("]}\n" if source.is_nested else "\n")
    sys.stdout.flush()
    if len(report_lines) > _MAX_ROW_REPORTS:
        report_lines[-1] = f"in all rows: {decoder.report}"
    if report_lines and not as_json:
        click.echo("\n".join(report_lines), err=True)
    return exit_code


@dataclass
class _RowDecoder:
    """Decodes one row. `report` and `has_raised` are set when `iter_text` is exhausted."""

    decoder: SafeDecoder
    ids: Row
    options: dict[str, Any]
    update_progress: ProgressCallback
    report: Report = field(default_factory=Report)
    has_raised: bool = False

    def iter_text(self) -> Iterator[str]:
        try:
            if len(self.ids) > _CHUNK_SIZE:
                yield from self._iter_chunks()
            else:
                text, self.report = self.decoder.decode_with_report(convert_to_row(self.ids), **self.options)
                self.update_progress(len(self.ids))
                yield text
        except InvalidIdError as error:
            self.report = error.report
            self.has_raised = True

    def _iter_chunks(self) -> Iterator[str]:
        stream = self.decoder.stream(**self.options)
        dropped_ids_report = Report()
        for start in range(0, len(self.ids), _CHUNK_SIZE):
            chunk = convert_to_row(self.ids[start : start + _CHUNK_SIZE])
            self.update_progress(len(chunk))
            remaining_ids: Ids = chunk
            # Once the report's list of positions is full, drop invalid ids in bulk: half of them may be -100.
            if stream.report.invalid_count >= MAX_LISTED:
                remaining_ids, chunk_report = get_engine(self.decoder).drop_invalid_ids(chunk)
                dropped_ids_report += chunk_report
            yield stream.feed(remaining_ids)
        yield stream.flush()
        self.report = stream.report + dropped_ids_report


def _write_json_row(write_text: TextWriter, row: _RowDecoder, records: list[TokenRecord] | None) -> None:
    """Write one JSON object, whose "text" is written chunk by chunk, or is null if there is no chunk."""
    has_text = False
    for text in row.iter_text():
        write_text(("" if has_text else '{"text": "') + json.dumps(text)[1:-1])
        has_text = True
    other_fields: dict[str, object] = {"report": row.report.to_dict()}
    if records is not None:
        other_fields["tokens"] = [record._asdict() for record in records]
    write_text(('", ' if has_text else '{"text": null, ') + json.dumps(other_fields).removeprefix("{"))


def _create_text_writer() -> TextWriter:
    if sys.stdout.isatty():
        return lambda text: sys.stdout.write(
            _CONTROL_CHARACTER.sub(lambda match: escape_text(match[0]), text)
        )
    # A file or a pipe receives the exact text, as UTF-8 in every locale.
    return lambda text: sys.stdout.buffer.write(text.encode(errors="backslashreplace"))


@contextmanager
def _show_progress(id_count: int) -> Iterator[ProgressCallback]:
    """Show a progress bar after one second, if standard error is a terminal."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from tqdm import tqdm

    with tqdm(total=id_count, unit=" ids", unit_scale=True, delay=1, leave=False) as progress_bar:
        yield progress_bar.update
