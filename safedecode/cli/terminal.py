"""Format output for a terminal. Control characters from a model or a user are escaped."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Sequence

import click


def escape_text(text: str) -> str:
    """Return `text` with each non-printable character replaced by its Python escape sequence."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def apply_color(text: str, color: str) -> str:
    """`click.echo` removes the color again if the output is not a terminal."""
    return text if os.environ.get("NO_COLOR") else click.style(text, fg=color)


def format_table(rows: Iterable[Sequence[str]], headers: Sequence[str] = ()) -> str:
    from tabulate import tabulate

    # Escape the characters that stdout cannot encode first, so that the column widths include the escapes.
    encoding = sys.stdout.encoding or "utf-8"
    rows = [[cell.encode(encoding, "backslashreplace").decode(encoding) for cell in row] for row in rows]
    return tabulate(rows, headers, tablefmt="simple" if headers else "plain", disable_numparse=True)
