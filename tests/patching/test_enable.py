"""`safedecode enable` and `disable`, each in a temporary virtual environment."""

import os
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

import safedecode
from tests.patching.processes import REPLACE_OPTIONS, get_messages, run_process, write_program

PACKAGE_PARENT = str(Path(safedecode.__file__).parent.parent)
# A file in the first format. Users' environments keep such files across upgrades.
VERSION_1_FILE = (
    r"import sys; exec('try: from safedecode.patching.activation import activate_guard"
    r"\nexcept ImportError: pass\nelse: activate_guard(options)', {'options': '"
    '{"version": 1, "on_invalid": "replace", "replacement": "?", '
    '"id_map": {"518": "!"}, "mask_logits": false}'
    "'})\n"
)


class Environment:
    """A virtual environment that imports this interpreter's packages through a `.pth` file."""

    def __init__(self, directory):
        venv.create(directory)
        paths = sysconfig.get_paths("venv", {"base": str(directory), "platbase": str(directory)})
        self.python = str(Path(paths["scripts"], "python"))
        self.site_directory = Path(paths["purelib"])
        self.pth_path = self.site_directory / "safedecode-enable.pth"
        self.packages_path = self.site_directory / "_packages.pth"
        self.packages_path.write_text("\n".join([PACKAGE_PARENT, *filter(os.path.isabs, sys.path)]))

    def run_command(self, *arguments):
        return run_process(self.python, "-m", "safedecode", *arguments)

    def run_program(self, source="print(decode())"):
        write_program("app.py", source)
        return run_process(self.python, "-I", "app.py")


@pytest.fixture
def environment(program_directory, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    return Environment(program_directory / "environment")


def test_enable_writes_one_file_and_disable_removes_it(environment):
    files_before = set(environment.site_directory.iterdir())
    assert environment.run_command("enable", "--on-invalid", "raise").returncode == 0
    result = environment.run_command("enable", "--on-invalid", "replace")
    assert (result.returncode, str(environment.pth_path) in result.stdout) == (0, True)
    assert set(environment.site_directory.iterdir()) - files_before == {environment.pth_path}
    result = environment.run_program("print(ascii(decode()))")
    assert (result.stdout, len(get_messages(result.stderr))) == ("'Hello\\u2047 world'\n", 1)
    assert str(environment.pth_path) in environment.run_command("disable").stdout
    assert set(environment.site_directory.iterdir()) == files_before
    assert "IndexError" in environment.run_program().stderr
    result = environment.run_command("disable")
    assert (result.returncode, "is not enabled" in result.stdout) == (0, True)


def test_file_in_the_first_format_works(environment):
    environment.pth_path.write_text(VERSION_1_FILE)
    assert environment.run_program("print(decode(), decode(518))").stdout == "Hello? world Hello! world\n"


def test_unknown_version_is_reported_and_the_defaults_apply(environment):
    environment.pth_path.write_text(VERSION_1_FILE.replace('"version": 1', '"version": 2'))
    result = environment.run_program()
    assert result.stdout == "Hello world\n"
    assert "version must be 1, got 2" in get_messages(result.stderr)[0]


def test_option_text_stays_text(environment):
    text = "'\"})\\\nimport sys; sys.exit(9)\r\u2028🦙 %PATH% *"
    environment.run_command(
        "enable", "--on-invalid", "replace", "--replacement", text, "--map", f"518={text}"
    )
    assert len(environment.pth_path.read_text("ascii").splitlines()) == 2
    result = environment.run_program("print(ascii([decode(), decode(518)]))")
    assert result.stdout == ascii([f"Hello{text} world"] * 2) + "\n"


def test_startup_imports_no_other_module(environment):
    source = "print(sorted(name for name in sys.modules if not name.startswith('safedecode')), sys.path)"
    expected = environment.run_program(source).stdout
    environment.run_command("enable", "--mask-logits")
    result = environment.run_program(source)
    assert (result.stdout, result.stderr) == (expected, "")


def test_file_is_silent_after_safedecode_is_uninstalled(environment):
    environment.run_command("enable")
    environment.packages_path.unlink()
    result = environment.run_program("print('done')")
    assert (result.stdout, result.stderr) == ("done\n", "")


def test_run_and_install_override_the_stored_options(environment):
    environment.run_command("enable", "--on-invalid", "raise", "--map", "518=!")
    write_program("app.py", "print(decode(), decode(518))")
    for python_options in ([], ["-I"]):
        result = environment.run_command(
            "run", *REPLACE_OPTIONS, environment.python, *python_options, "app.py"
        )
        assert (result.stdout, len(get_messages(result.stderr))) == ("Hello? world Hello? world\n", 2)
    source = "import safedecode; safedecode.install(on_invalid='skip'); print(decode(), decode(518))"
    assert environment.run_program(source).stdout == "Hello world Hello! world\n"


def test_demo_still_shows_the_native_failures(environment):
    expected = environment.run_command("demo").stdout
    environment.run_command("enable")
    assert "IndexError" in expected
    assert environment.run_command("demo").stdout == expected


def test_enable_fails_if_safedecode_is_not_importable_at_startup(environment, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(environment.packages_path.read_text().splitlines()))
    environment.packages_path.unlink()
    result = environment.run_command("enable")
    assert (result.returncode, "cannot import safedecode" in result.stderr) == (2, True)
    assert not environment.pth_path.exists()


def test_unwritable_environment_gives_one_error_line(environment):
    environment.pth_path.mkdir()  # unlike a permission bit, this also stops root and works on Windows
    files_before = set(environment.site_directory.iterdir())
    result = environment.run_command("enable")
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert f"cannot write {environment.pth_path}" in result.stderr
    assert "safedecode run" in result.stderr
    assert set(environment.site_directory.iterdir()) == files_before
