"""A virtual environment with tokenizers 1.x, which cannot share a process with transformers.

`call_in_environment` runs a function there, on a copy of the safedecode build that this process imports.
"""

import os
import pickle
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import venv
from importlib.metadata import version
from pathlib import Path

import safedecode

TOKENIZERS_VERSION = "1.0.1"

_SHARED_DEPENDENCIES = ("numpy", "regex", "wrapt")  # installed at the versions of this environment
_MESSAGE_FILE = "message.pickle"  # holds the call, and then its result


def call_in_environment(function, *arguments):
    """Return `function(*arguments)`. The module of `function` must not import transformers."""
    python_path = _prepare_environment()
    with tempfile.TemporaryDirectory() as directory:
        for package_directory in (Path(safedecode.__file__).parent, Path(__file__).parent):
            shutil.copytree(package_directory, Path(directory, package_directory.name))
        message_path = Path(directory, _MESSAGE_FILE)
        message_path.write_bytes(pickle.dumps((function, arguments)))
        # -E ignores PYTHONPATH, which could name another build or another version of tokenizers.
        subprocess.run([python_path, "-E", "-m", __name__], cwd=directory, check=True)
        return pickle.loads(message_path.read_bytes())


def _prepare_environment():
    """Create or update the environment, and return the path of its interpreter."""
    cache_directory = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    directory = cache_directory / "safedecode" / f"benchmarks-{sysconfig.get_config_var('SOABI')}"
    builder = venv.EnvBuilder(symlinks=os.name != "nt")
    builder.create(directory)
    python_path = builder.ensure_directories(directory).env_exe
    requirements = [f"{name}=={version(name)}" for name in _SHARED_DEPENDENCIES]
    pip_command = [sys.executable, "-m", "pip", "--python", python_path, "--disable-pip-version-check"]
    subprocess.run(
        [*pip_command, "install", "--quiet", f"tokenizers=={TOKENIZERS_VERSION}", *requirements], check=True
    )
    return python_path


def _run_pickled_call():
    message_path = Path(_MESSAGE_FILE)
    function, arguments = pickle.loads(message_path.read_bytes())
    message_path.write_bytes(pickle.dumps(function(*arguments)))


if __name__ == "__main__":
    _run_pickled_call()
