"""Libraries that are imported in unusual ways, or that cannot be guarded. Each test starts a process."""

import sys
from multiprocessing import get_all_start_methods

import pytest
import sentencepiece

from safedecode.patching.import_hook import MODULE_NAMES
from safedecode.patching.libraries import LibraryPatcher
from safedecode.patching.options import create_default_options
from safedecode.patching.patch_set import PatchSet
from tests import real
from tests.patching.processes import RUN, get_messages, run_process, write_file, write_program

pytestmark = pytest.mark.usefixtures("program_directory")

INSTALL = "import safedecode\ninstallation = safedecode.install()\n"


def run_program(source, *python_options):
    write_program("app.py", source)
    return run_process(sys.executable, *python_options, "app.py")


def test_import_hook_lists_exactly_the_patched_modules():
    patcher = LibraryPatcher(PatchSet(), create_default_options())
    assert {*patcher._decoding_patchers, *patcher._masking_patchers} == set(MODULE_NAMES)


def test_install_imports_no_library_and_guards_later_imports_silently():
    result = run_program(f"""{INSTALL}
assert not {{"sentencepiece", "tokenizers", "transformers", "tiktoken", "mistral_common"}} & set(sys.modules)
import tiktoken, mistral_common.tokens.tokenizers.mistral
from transformers import AutoTokenizer
import logging; logging.disable()
print(AutoTokenizer.from_pretrained({real.GPT2!r}).decode([15496, -100]))
""")
    assert (result.stdout, get_messages(result.stderr)) == ("Hello\n", [])


@pytest.mark.skipif(sys.version_info < (3, 15), reason="needs lazy imports")
@pytest.mark.parametrize("entry_point", ["SafeDecoder", "install", "run"])
def test_lazy_imports(entry_point):
    real.load_hub_tokenizer(real.GPT2).backend_tokenizer.save("tokenizer.json")
    source = f"""
import safedecode, sentencepiece, tiktoken, tokenizers
from tokenizers.decoders import DecodeStream
wrap = safedecode.SafeDecoder if {entry_point == "SafeDecoder"} else lambda tokenizer: tokenizer
if {entry_point == "install"}:
    safedecode.install()
processor = sentencepiece.SentencePieceProcessor(model_file=os.environ["MODEL"])
encoding = tiktoken.Encoding("a", pat_str=".", mergeable_ranks={{b"a": 0}}, special_tokens={{}})
tokenizer = tokenizers.Tokenizer.from_file("tokenizer.json")
print(wrap(processor).decode([*processor.encode("Hello"), 517]), wrap(encoding).decode([0, 1]))
print(wrap(tokenizer).decode([15496, -1]))
assert {entry_point == "SafeDecoder"} or DecodeStream([-1]).step(tokenizer, [15496, -1]) == "Hello"
"""
    write_program("app.py", source)
    prefix = RUN if entry_point == "run" else []
    result = run_process(*prefix, sys.executable, "-X", "lazy_imports=all", "app.py")
    assert (result.returncode, result.stdout) == (0, "Hello a\nHello\n"), result.stderr
    assert all("invalid token id" in message for message in get_messages(result.stderr))


@pytest.mark.parametrize("start_method", get_all_start_methods())
def test_install_at_module_level_reaches_a_pool(start_method):
    result = run_program(f"""{INSTALL}
import multiprocessing
if __name__ == "__main__":
    with multiprocessing.get_context({start_method!r}).Pool(1) as pool:
        print(pool.apply(decode))
""")
    assert result.stdout == "Hello world\n"


def test_reloaded_library_is_guarded_and_old_instances_still_decode():
    result = run_program(f"""{INSTALL}
import importlib, sentencepiece
processor = sentencepiece.SentencePieceProcessor(model_file=os.environ["MODEL"])
ids = processor.encode("Hello")
importlib.reload(sentencepiece)
print(processor.decode(ids), processor.decode([*ids, 517]), decode())
""")
    assert result.stdout == "Hello Hello Hello world\n", result.stderr


def test_transformers_with_the_fastokens_backend():
    pytest.importorskip("fastokens")
    result = run_program(f"""{INSTALL}
import fastokens, tokenizers.decoders, transformers
fastokens.patch_transformers()
safedecode.install(on_invalid="replace", replacement="?")
tokenizer = transformers.AutoTokenizer.from_pretrained({real.GPT2!r})
ids, backend = [15496, 50300, 995], tokenizer.backend_tokenizer
print(tokenizer.decode(ids), backend.decode(ids), tokenizers.decoders.DecodeStream([-1]).step(backend, ids))
print(installation.report.counts)
""")
    assert result.stdout.splitlines()[-2:] == ["Hello? world Hello? world Hello? world", "{50300: 3}"]
    assert len(get_messages(result.stderr)) == 1


@pytest.mark.parametrize(
    ("library", "source", "cause"),
    [
        ("tiktoken", "class Renamed: pass", "has no attribute 'Encoding'"),
        ("tiktoken", "class Encoding: pass", "defines neither decode nor detokenize"),
        ("tiktoken", "Encoding = bytes", "immutable type"),
        ("transformers", "", "no module named transformers.tokenization_utils_base"),
    ],
)
@pytest.mark.parametrize("entry_point", ["install first", "import first", "run"])
def test_library_that_cannot_be_guarded_is_reported_once(entry_point, library, source, cause):
    write_file(f"{library}/__init__.py", f"__version__ = '99.0'\n{source}")
    import_line = f"import {library}\n"
    lines = {
        "install first": INSTALL + import_line,
        "import first": import_line + INSTALL,
        "run": import_line,
    }
    write_program("app.py", f"import logging; logging.disable()\n{lines[entry_point]}{INSTALL}print('done')")
    result = run_process(*(RUN if entry_point == "run" else [sys.executable]), "app.py")
    (message,) = get_messages(result.stderr)
    assert result.stdout == "done\n"
    assert f"{library} 99.0" in message
    assert cause in message


def test_unreadable_tokenizer_is_reported_once_and_keeps_its_native_behaviour():
    result = run_program(f"""{INSTALL}
import sentencepiece
class Unreadable(sentencepiece.SentencePieceProcessor):
    def serialized_model_proto(self):
        raise RuntimeError("no\\nproto")
for _ in range(2):
    processor = Unreadable(model_file=os.environ["MODEL"])
    print(processor.decode(processor.encode("Hello")))
processor.decode([517])
""")
    (message,) = get_messages(result.stderr)
    assert (result.stdout, "IndexError" in result.stderr) == ("Hello\nHello\n", True)
    assert message.endswith(f"sentencepiece {sentencepiece.__version__}: RuntimeError: no\\nproto")


def test_tokenizer_without_a_vocabulary_yet_is_not_reported():
    result = run_program(f"""{INSTALL}
import logging, tokenizers; logging.disable()
tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
tokenizer.decode([0])
tokenizer.add_tokens(["a"])
print(tokenizer.decode([0, -1]))
""")
    assert (result.stdout, result.stderr) == ("a\n", "")
