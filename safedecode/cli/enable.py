"""`safedecode enable` and `disable`: write and remove the `.pth` file that guards every Python process.

A `.start` file cannot replace it: Python reports an error at each start once the entry point is uninstalled.
"""

from __future__ import annotations

import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import click

from ..patching import activation
from .terminal import escape_text

# It sorts after the `.pth` files of editable installs, which begin with "_" and must be processed first.
PTH_FILE_NAME = "safedecode-enable.pth"

_STARTUP_CODE = f"""\
try: from {activation.__name__} import activate_guard
except ImportError: pass
else: activate_guard(options)"""


def enable_environment(serialized_options: str) -> None:
    path = _get_pth_path()
    # The options are an ASCII literal that is bound to a name, so no user text becomes code or a new line.
    content = (
        "# Written by `safedecode enable`. To undo that, run `safedecode disable` or delete this file.\n"
        f"import sys; exec({_STARTUP_CODE!a}, {{'options': {serialized_options!a}}})\n"
    )
    temporary_path = path.with_suffix(f".{os.getpid()}.tmp")
    try:
        try:
            temporary_path.write_text(content, "ascii")
            temporary_path.replace(path)  # atomic, since another process may be starting
        finally:
            if temporary_path.exists():
                temporary_path.unlink()
    except OSError as error:
        raise OSError(
            f"cannot write {path}: {error.strerror}. Use `safedecode run`, which writes nothing, "
            "or run this command as the environment's owner"
        ) from error
    if not _is_activated_at_startup():
        path.unlink()
        raise OSError(
            f"{sys.executable} cannot import safedecode from {path} at start-up. Install safedecode "
            "in this environment with pip, or use `safedecode run`"
        )
    click.echo(escape_text(f"Wrote {path}"))
    click.echo(
        "Every Python process that starts in this environment is now guarded. To undo: safedecode disable"
    )


def disable_environment() -> None:
    path = _get_pth_path()
    if not path.exists():
        click.echo(escape_text(f"safedecode is not enabled in this environment: there is no {path}"))
        return
    try:
        path.unlink()
    except OSError as error:
        raise OSError(
            f"cannot remove {path}: {error.strerror}. Run this command as the environment's owner"
        ) from error
    click.echo(escape_text(f"Removed {path}"))
    click.echo("Processes that are running stay guarded until they exit.")


def _get_pth_path() -> Path:
    return Path(sysconfig.get_path("purelib"), PTH_FILE_NAME)


def _is_activated_at_startup() -> bool:
    """Start an isolated interpreter, as a script that clears PYTHONPATH would."""
    code = f"import sys; sys.exit({activation.__name__!r} not in sys.modules)"
    command = [sys.executable, "-I", "-c", code]
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True).returncode == 0
