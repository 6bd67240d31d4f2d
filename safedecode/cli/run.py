"""`safedecode run`: replace this process with a command, in whose environment every Python is guarded."""

from __future__ import annotations

import errno
import os
import shutil
import signal
import subprocess
import sys
import sysconfig
from pathlib import Path

from ..patching import activation

_PYTHON_SUFFIXES = (".py", ".pyw", ".pyc", ".pyz")
_MAX_SHEBANG_LENGTH = 200


def run_command(program: str, arguments: tuple[str, ...], is_module: bool, serialized_options: str) -> int:
    """Returns only on Windows, with the command's exit code."""
    command = [sys.executable, "-m", program] if is_module else _resolve_command(program)
    command += arguments
    python_paths = [str(Path(activation.__file__).with_name("startup")), os.environ.get("PYTHONPATH")]
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(filter(None, python_paths)),
        activation.OPTIONS_VARIABLE: serialized_options,
    }
    if sys.platform == "win32":  # Windows has no `exec`. Its console also sends Ctrl-C to the child.
        for signal_number in (signal.SIGINT, signal.SIGBREAK):
            signal.signal(signal_number, lambda *_: None)
        exit_code = subprocess.call(command, env=environment)
        return exit_code - 2**32 if exit_code >= 2**31 else exit_code
    # Python ignores these signals, and the command would inherit that.
    for signal_number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(signal_number, signal.SIG_DFL)
    try:
        os.execve(command[0], command, environment)
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise
        os.execve("/bin/sh", ["sh", *command], environment)  # as a shell does for a script without `#!`


def _resolve_command(program: str) -> list[str]:
    """Also finds a console script of this environment when the environment is not activated."""
    has_python_suffix = program.lower().endswith(_PYTHON_SUFFIXES)
    if not has_python_suffix:
        directories = [os.environ.get("PATH", os.defpath), sysconfig.get_path("scripts"), os.curdir]
        if executable := shutil.which(program, path=os.pathsep.join(directories)):
            return [os.path.abspath(executable)]
    if not os.path.exists(program):
        raise FileNotFoundError(f"{program}: no such command or script; for a module, pass -m")
    if os.path.isfile(program) and not has_python_suffix:
        with open(program, "rb") as file:
            first_line = file.readline(_MAX_SHEBANG_LENGTH)
        if program.endswith(".sh") or (first_line.startswith(b"#!") and b"python" not in first_line):
            raise PermissionError(
                f"{program} is not executable; run chmod +x on it, or put its shell before it"
            )
    return [sys.executable, program]
