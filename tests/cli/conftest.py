import io
import logging
import sys

import pytest

from safedecode.cli import main


@pytest.fixture
def run_cli(capsys, monkeypatch):
    """Return a function that runs the command in this process and returns (exit code, stdout, stderr)."""

    def run_in_process(*arguments, stdin=""):
        monkeypatch.setattr(sys, "argv", ["safedecode", *map(str, arguments)])
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
        monkeypatch.setattr(logging.getLogger("safedecode"), "disabled", False)  # restored afterwards
        with pytest.raises(SystemExit) as exit_info:
            main()
        return (exit_info.value.code or 0, *capsys.readouterr())

    return run_in_process
