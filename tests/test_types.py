"""Type-check the manual's examples, and programs that use the wrapper, with one run of mypy."""

import ast
import doctest
import re
import subprocess
import sys

import pytest

from safedecode import SafeDecoder
from tests import real

pytest.importorskip("mypy")

PAGES = [real.ROOT / "README.md", *sorted((real.ROOT / "docs").glob("*.md"))]
# An example may be a fragment of another program, so undefined names are allowed. The large libraries count
# as Any, which keeps the run short.
CONFIG = """
[mypy]
check_untyped_defs = True
follow_imports = silent
ignore_missing_imports = True
disable_error_code = name-defined

[mypy-datasets.*,gguf.*,huggingface_hub.*,llama_cpp.*,mistral_common.*,torch.*,transformers.*]
follow_imports = skip

[mypy-user_program]
disallow_any_generics = True
warn_return_any = True
warn_unused_ignores = True
enable_error_code = name-defined
"""
# The names that the manual's `pycon` examples assume.
PREAMBLE = """
import numpy as np, sentencepiece, safedecode
from safedecode import SafeDecoder
processor = sentencepiece.SentencePieceProcessor()
decoder = SafeDecoder(processor)
"""
# These examples are edits to a host program, whose classes define the attributes that their methods use.
HOST_PATCH_HEADER = "# mypy: no-check-untyped-defs\n"
USER_PROGRAM = """
from typing import Any, assert_type
from tiktoken import Encoding
from safedecode import SafeDecoder

def wrap_in_place(tokenizer: Encoding) -> Encoding:
    tokenizer = SafeDecoder(tokenizer)
    assert_type(tokenizer.encode("a"), list[int])
    assert_type(tokenizer.decode([1]), str)
    return tokenizer

def use_native_types(tokenizer: Encoding) -> None:
    decoder = SafeDecoder(tokenizer, on_invalid="replace")
    assert_type(decoder.__wrapped__, Encoding)
    assert_type(decoder.encode("a"), list[int])
    assert_type(decoder.encode_batch(["a"]), list[list[int]])
    assert_type(SafeDecoder(decoder).encode("a"), list[int])
    assert_type(decoder.stream().step(1), str)
    decoder.encode(1)  # type: ignore[arg-type]

def omit_type_argument(decoder: SafeDecoder, encoding_decoder: SafeDecoder[Encoding]) -> None:
    assert_type(decoder.encode("a"), Any)
    assert_type(SafeDecoder.from_pretrained("name").encode("a"), Any)
    omit_type_argument(encoding_decoder, decoder)
"""


def iter_example_sources(page):
    for language, block in re.findall(r"```(python|pycon)\n(.*?)```", page.read_text("utf-8"), re.DOTALL):
        if language == "pycon":
            yield PREAMBLE + "".join(
                example.source for example in doctest.DocTestParser().get_examples(block)
            )
        elif is_complete_module(block):
            yield HOST_PATCH_HEADER + block if page.name == "backends.md" else block


def is_complete_module(source):
    """A signature, or a fragment with a `return` or `yield` outside a function, is not."""
    try:
        compile(source, "example", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    except SyntaxError:
        return False
    return True


def test_manual_examples_and_user_program_pass_mypy_without_casts(tmp_path):
    sources = {"user_program.py": USER_PROGRAM}
    for page in PAGES:
        for index, source in enumerate(iter_example_sources(page)):
            assert not re.search(r"\bcast\(|type: ignore", source), page
            sources[f"{page.stem}_example_{index}.py"] = source
    assert len(sources) > 20
    for name, source in {**sources, "mypy.ini": CONFIG}.items():
        (tmp_path / name).write_text(source, "utf-8")
    options = ["--config-file", tmp_path / "mypy.ini", "--cache-dir", tmp_path / "cache", "--pretty"]
    command = [sys.executable, "-m", "mypy", *options, *(tmp_path / name for name in sources)]
    result = subprocess.run(command, cwd=real.ROOT, capture_output=True, encoding="utf-8")
    assert result.returncode == 0, result.stdout + result.stderr


def test_wrapper_class_is_subscriptable_at_run_time():
    assert SafeDecoder[int].__args__ == (int,)
