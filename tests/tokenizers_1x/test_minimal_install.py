"""After `pip install --no-deps`, only numpy, wrapt, click and the tokenizer library are required."""

import json
import os
import shutil
import subprocess
import sys

import pytest

import safedecode
from tests.tokenizers_1x.tokenizer_cases import GPT2, download_tokenizer_file

AVAILABLE_PACKAGES = ("safedecode", "numpy", "wrapt", "click", "tokenizers")


@pytest.fixture(scope="module")
def run_python(tmp_path_factory):
    """Runs Python in a virtual environment that has links to `AVAILABLE_PACKAGES`, and no other package."""
    directory = tmp_path_factory.mktemp("environment")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", directory], check=True)
    (site_packages,) = directory.glob("lib/*/site-packages")
    for name in AVAILABLE_PACKAGES:
        (package_directory,) = __import__(name).__path__
        os.symlink(package_directory, site_packages / name)
    python = directory / "bin" / "python"
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    def run(*arguments):
        command = [python, *(python if argument == "python" else argument for argument in arguments)]
        return subprocess.run(command, cwd=directory, env=environment, capture_output=True, encoding="utf-8")

    return run


@pytest.fixture(scope="module")
def preamble():
    return f"""
import re, safedecode, tokenizers
compiled = tokenizers.Tokenizer.from_file({download_tokenizer_file(GPT2)!r}).compile()
"""


def test_wrapper_streams_and_install_work(run_python, preamble):
    source = f"""{preamble}
decoder = safedecode.SafeDecoder(compiled)
print(decoder.decode([15496, -100, 995]), "".join(decoder.iter_text([15496, -100, 995], stop="rl")))
print(safedecode.SafeDecoder.from_pretrained({download_tokenizer_file(GPT2)!r}).decode([15496, -100]))
installation = safedecode.install()
print(compiled.decode([15496, -100, 995]), installation.report.counts, safedecode.__version__)
"""
    result = run_python("-c", source)
    expected = ["Hello world Hello wo", "Hello", f"Hello world {{-100: 1}} {safedecode.__version__}"]
    assert result.stdout.splitlines() == expected, result.stderr


def test_run_guards_an_unchanged_program(run_python, preamble):
    source = preamble.replace("safedecode, ", "") + "print(compiled.decode([15496, -100, 995]))"
    result = run_python("-m", "safedecode", "run", "python", "-c", source)
    assert result.stdout == "Hello world\n", result.stderr


@pytest.mark.parametrize(
    ("statement", "package"),
    [
        ("safedecode.SafeDecoder(compiled).stream(stop=re.compile('a+'))", "regex"),
        (f"safedecode.SafeDecoder.from_pretrained({GPT2!r})", "pip install transformers"),
        ("import safedecode.hf", "transformers"),
    ],
)
def test_feature_names_its_missing_package(run_python, preamble, statement, package):
    assert package in run_python("-c", preamble + statement).stderr.splitlines()[-1]


def test_loader_names_the_missing_package_for_local_files(run_python, tmp_path):
    shutil.copy(download_tokenizer_file(GPT2), tmp_path)
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": "GPT2Tokenizer"}))
    (tmp_path / "tokenizer.model").write_bytes(b"\n\x0e\n\x05<unk>")
    source = "import safedecode, sys; safedecode.SafeDecoder.from_pretrained(sys.argv[1])"
    for path, package in ((tmp_path, "transformers"), (tmp_path / "tokenizer.model", "protobuf")):
        assert f"run `pip install {package}`" in run_python("-c", source, path).stderr.splitlines()[-1]


@pytest.mark.parametrize("arguments", [["demo"], ["doctor", GPT2], ["decode", GPT2, "15496"]], ids=" ".join)
def test_command_names_its_missing_package(run_python, arguments):
    result = run_python("-m", "safedecode", *arguments)
    assert "run `pip install " in result.stderr
    assert "Traceback" not in result.stderr
