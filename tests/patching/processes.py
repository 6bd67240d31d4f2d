"""Write and run small programs. Use these with the `program_directory` fixture."""

import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

RUN = [sys.executable, "-m", "safedecode", "run"]
REPLACE_OPTIONS = ["--on-invalid", "replace", "--replacement", "?"]

_PROLOGUE = """
import os, sys
def decode(token_id=517):
    import sentencepiece
    processor = sentencepiece.SentencePieceProcessor(model_file=os.environ["MODEL"])
    return processor.decode([*processor.encode("Hello"), token_id, *processor.encode("world")])
"""


def write_file(name, source):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(source, "utf-8")


def write_program(name, source):
    """`source` may call `decode`, whose default id is invalid."""
    write_file(name, _PROLOGUE + source)


def run_process(*command):
    return subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL, timeout=120)


@contextmanager
def start_process(*command):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.terminate()


def get_messages(stderr):
    return [line for line in stderr.splitlines() if line.startswith("safedecode: ")]
