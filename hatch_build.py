"""The wheel's build hook: compiles the hot modules with mypyc, and ships them beside their source.

SAFEDECODE_COMPILE unset: compile if a C compiler works, else build pure Python. "1": compile or fail.
"0": pure Python. An editable install is always pure, since an extension module would shadow later edits.
"""

import ast
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# Glob patterns, relative to the package directory.
COMPILED_MODULES = [
    "cache_keys.py",
    "engine.py",
    "ids.py",
    "locks.py",
    "policy.py",
    "report_accumulator.py",
    "settings.py",
    "vocabulary.py",
    "backends/handlers.py",
    "decoding/array_join.py",
    "decoding/byte_table.py",
    "decoding/filters.py",
    "decoding/utf8.py",
    "streaming/*.py",
]
EXCLUDED_FILE_NAMES = {"__init__.py", "iteration.py", "pattern_variants.py", "regex_flags.py"}

BUILD_REQUIREMENTS = ["mypy>=2.5,<3", "setuptools"]
MYPY_FLAGS = ["--config-file=", "--ignore-missing-imports", "--follow-imports=silent", "--no-site-packages"]


class CompileHook(BuildHookInterface):
    def dependencies(self):
        return BUILD_REQUIREMENTS if should_compile() else []

    def initialize(self, version, build_data):
        is_required = get_compile_setting() == "1"
        if version == "editable":
            if is_required:
                sys.exit("SAFEDECODE_COMPILE=1: an editable install cannot be compiled; install without -e")
            return
        if not should_compile():
            return
        # Compile a copy, so that no extension module is left to shadow the checkout's source.
        self._build_directory = tempfile.TemporaryDirectory()
        directory = Path(self._build_directory.name)
        shutil.copytree(Path(self.root, "safedecode"), directory / "safedecode")
        if subprocess.call([sys.executable, __file__], cwd=directory):
            message = "mypyc could not compile safedecode, for the reason above"
            if is_required:
                sys.exit(
                    f"SAFEDECODE_COMPILE=1: {message}. It needs a C compiler and CPython's headers. "
                    "Set SAFEDECODE_COMPILE=0 to install pure Python."
                )
            self.app.display_warning(f"{message}; installing pure Python")
            return
        for path in (directory / "safedecode").rglob(f"*{EXTENSION_SUFFIXES[0]}"):
            build_data["force_include"][str(path)] = path.relative_to(directory).as_posix()
        build_data.update(pure_python=False, infer_tag=True)


def get_compile_setting():
    setting = os.environ.get("SAFEDECODE_COMPILE", "").strip()
    if setting not in ("", "0", "1"):
        sys.exit(f"SAFEDECODE_COMPILE must be 0, 1 or unset, got {setting!r}")
    return setting


def should_compile():
    if setting := get_compile_setting():
        return setting == "1"
    # mypyc supports only CPython, and its support for free threading is experimental.
    if sys.implementation.name != "cpython" or sysconfig.get_config_var("Py_GIL_DISABLED"):
        return False
    try:
        return has_msvc() if os.name == "nt" else can_compile_extension()
    except OSError:  # the compiler or vswhere.exe does not exist
        return False


def can_compile_extension():
    """Try the compiler that setuptools would use. setuptools is not installed yet, so it cannot be asked."""
    compiler = shlex.split(os.environ.get("CC") or sysconfig.get_config_var("CC") or "cc")
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "probe.c").write_text("#include <Python.h>\n")
        command = [*compiler, "-I", sysconfig.get_path("include"), "-c", "probe.c"]
        return subprocess.run(command, cwd=directory, capture_output=True).returncode == 0


def has_msvc():
    """Locate the compiler as setuptools does: in a developer prompt, or through vswhere.exe."""
    if shutil.which("cl"):
        return True
    vswhere = Path(os.environ.get("PROGRAMFILES(X86)", ""), "Microsoft Visual Studio/Installer/vswhere.exe")
    components = [f"Microsoft.VisualStudio.Component.VC.Tools.{target}" for target in ("x86.x64", "ARM64")]
    command = [vswhere, "-products", "*", "-requiresAny", "-requires", *components, "-property", "instanceId"]
    return bool(subprocess.run(command, capture_output=True).stdout.strip())


def restore_docstrings(c_source):
    """Insert the docstrings of `Stream`, the only compiled public class, which mypyc drops."""
    module = ast.parse(Path("safedecode/streaming/stream.py").read_text("utf-8"))
    (stream,) = (node for node in module.body if isinstance(node, ast.ClassDef) and node.name == "Stream")
    for node in [stream, *(node for node in stream.body if isinstance(node, ast.FunctionDef))]:
        if node.name.startswith("_"):
            continue
        literal = '"' + "".join(f"\\{byte:03o}" for byte in ast.get_docstring(node).encode()) + '"'
        if node is stream:  # the docstring of a class or method follows its signature
            pattern = r'(PyDoc_STR\("Stream\([^"]*")'
        elif node.decorator_list:  # a property's docstring field is NULL
            pattern = rf'(\{{"{node.name}",\s*\(getter\)\w*_Stream_get_{node.name},\s*NULL, )NULL'
        else:
            pattern = rf'(\w*_Stream___{node.name},\s*[\w |]+, PyDoc_STR\("{node.name}\([^"]*")'
        c_source, count = re.subn(pattern, lambda match, literal=literal: match[1] + literal, c_source)
        if count != 1:
            sys.exit(f"expected 1 docstring field for {node.name} in mypyc's output, found {count}")
    return c_source


def compile_in_place():
    """Compile the package in the working directory."""
    from mypyc.build import mypycify
    from setuptools import setup

    paths = [
        path.as_posix()
        for pattern in COMPILED_MODULES
        for path in sorted(Path("safedecode").glob(pattern))
        if path.name not in EXCLUDED_FILE_NAMES
    ]
    extensions = mypycify(
        [*MYPY_FLAGS, *paths], group_name="safedecode._compiled", opt_level="2", debug_level="0"
    )
    for extension in extensions:  # a newer compiler's warning must not cost the user the compiled build
        extension.extra_compile_args = [flag for flag in extension.extra_compile_args if flag != "-Werror"]
        if os.name != "nt":  # calls between exported functions would go through the PLT, and never be inlined
            extension.extra_compile_args.append("-fvisibility=hidden")
    (c_path,) = Path("build").rglob("__native*.c")
    c_path.write_text(restore_docstrings(c_path.read_text("utf-8")), "utf-8")
    # One shared library holds all the code. Each module's small loader is built in parallel with it.
    setup(packages=[], ext_modules=extensions, script_args=["-q", "build_ext", "--inplace", "--parallel=2"])


if __name__ == "__main__":
    compile_in_place()
