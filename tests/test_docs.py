"""Run the examples in the docstrings and the manual, and check the manual's links and layer table."""

import ast
import asyncio
import doctest
import importlib
import pkgutil
import re
import shlex
import subprocess
import sys

import numpy as np
import pytest
import transformers

import safedecode
from safedecode import SafeDecoder
from tests import real

PAGES = [*sorted(real.ROOT.glob("*.md")), *sorted((real.ROOT / "docs").glob("*.md"))]
MODULES = [
    module.name
    for module in pkgutil.walk_packages(safedecode.__path__, "safedecode.")
    if "__main__" not in module.name
]
DOCSTRINGS = [
    test
    for name in MODULES
    for test in doctest.DocTestFinder().find(importlib.import_module(name))
    if test.examples
]
ARCHITECTURE = real.ROOT / "docs" / "architecture.md"
LAYERS = re.findall(
    r"`(\w+)(?:\.py|/)`", " ".join(re.findall(r"^\| (.*?) \|", ARCHITECTURE.read_text("utf-8"), re.MULTILINE))
)


def find_code_blocks(language):
    return [
        pytest.param(block, id=f"{page.name}-{index}")
        for page in PAGES
        for index, block in enumerate(
            re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
        )
    ]


def run_doctest(test, source):
    for marker, module in (("torch.", "torch"), ("AutoModel", "torch"), ("llama_cpp", "llama_cpp")):
        if marker in source:
            test.globs[module] = pytest.importorskip(module)
    processor = real.load_mistral_processor()
    test.globs |= {
        "SafeDecoder": SafeDecoder,
        "processor": processor,
        "np": np,
        "safedecode": safedecode,
        "asyncio": asyncio,
    }
    test.globs |= {"decoder": SafeDecoder(processor), "transformers": transformers}
    if "model_path" in source:
        test.globs["model_path"] = str(real.write_mistral_gguf())
    failures = []
    doctest.DocTestRunner().run(test, out=failures.append)
    assert not failures, "".join(failures)


@pytest.mark.parametrize("test", DOCSTRINGS, ids=lambda test: test.name)
def test_docstring_example(test):
    run_doctest(test, test.docstring)


@pytest.mark.parametrize("block", find_code_blocks("pycon"))
def test_manual_example(block):
    run_doctest(doctest.DocTestParser().get_doctest(block, {}, "example", None, 0), block)


@pytest.mark.parametrize("block", find_code_blocks("console"))
def test_manual_command_prints_the_documented_output(block):
    command, expected = block.removeprefix("$ ").split("\n", 1)
    output = subprocess.run(
        [sys.executable, "-m", *shlex.split(command)], capture_output=True, encoding="utf-8"
    ).stdout
    # transformers 4 names its fast classes differently.
    assert re.sub(r"-{3,}|Fast", "", output).split() == re.sub(r"-{3,}", "", expected).split()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_link_targets_exist(page):
    for path, anchor in re.findall(r"\]\(([^)#]+)(?:#([^)]+))?\)", page.read_text("utf-8")):
        headings = re.findall(r"^#+ (.*)", (page.parent / path).read_text("utf-8"), re.MULTILINE)
        assert not anchor or anchor in [
            re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings
        ]


def test_each_layer_imports_only_earlier_layers():
    package = real.ROOT / "safedecode"
    assert {path.stem for path in package.glob("[a-z]*")} - {"py"} == set(LAYERS)
    for path in package.rglob("*.py"):
        parts = path.relative_to(package).with_suffix("").parts
        tree = ast.parse(path.read_text("utf-8"))
        # A method handler names the engine in its annotations only.
        tree.body = [node for node in tree.body if not ast.unparse(node).startswith("if TYPE_CHECKING:")]
        for node in ast.walk(tree):
            if parts[0] in LAYERS and isinstance(node, ast.ImportFrom) and node.level == len(parts):
                names = [node.module] if node.module else [alias.name for alias in node.names]
                imported_layers = {name.split(".")[0] for name in names} - {"__version__"}
                assert imported_layers <= set(LAYERS[: LAYERS.index(parts[0])]), path


@pytest.mark.parametrize(
    ("page", "required_module"), [("README.md", "transformers"), ("docs/recipes.md", "datasets")]
)
def test_complete_programs_print_the_output_in_their_comments(page, required_module):
    pytest.importorskip(required_module)
    sources = re.findall(r"```python\n(.*?)```", (real.ROOT / page).read_text("utf-8"), re.DOTALL)
    code = "".join(source for source in sources if re.search(r"^print.*  # ", source, re.MULTILINE))
    assert required_module in code
    command = [sys.executable, "-X", "utf8", "-c", code]
    output = subprocess.run(command, capture_output=True, encoding="utf-8", check=True).stdout
    assert output.splitlines() == re.findall(r"^print.*  # (.*)", code, re.MULTILINE)
