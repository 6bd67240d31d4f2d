"""`safedecode run`, in real processes. All but the tests of servers need only sentencepiece."""

import json
import os
import shutil
import signal
import socket
import sys
import time
import urllib.request
import venv
import zipapp
from contextlib import suppress
from multiprocessing import get_all_start_methods
from pathlib import Path

import pytest

from tests.patching.processes import (
    REPLACE_OPTIONS,
    RUN,
    get_messages,
    run_process,
    start_process,
    write_program,
)

pytestmark = pytest.mark.usefixtures("program_directory")
requires_posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals or a shell")


@pytest.mark.parametrize("entry_point", [["app.py"], ["-m", "app"], ["app.pyz"], ["package"]], ids=" ".join)
def test_program_gets_the_same_arguments_path_and_exit_code(entry_point):
    source = "print(decode(int(sys.argv[1])), sys.argv[0], sys.argv[2:], sys.path, __name__); sys.exit(7)"
    write_program("app.py", source)
    write_program("package/__main__.py", source)
    zipapp.create_archive("package", "app.pyz")
    arguments = ["--help", "-m", "*.py", "~", "%MODEL%", "a b", '"', ""]
    assert "IndexError" in run_process(sys.executable, *entry_point, "517", *arguments).stderr
    guarded = run_process(*RUN, "--map", "517=", *entry_point, "517", *arguments)
    assert (guarded.returncode, guarded.stdout) == (
        7,
        run_process(sys.executable, *entry_point, "1", *arguments).stdout,
    )


def test_any_command_and_its_subprocesses_get_the_policy():
    write_program("child.py", "print(decode(), decode(518))")
    code = "import subprocess, sys; subprocess.run([sys.executable, 'child.py'])"
    result = run_process(*RUN, *REPLACE_OPTIONS, "--map", "518=!", sys.executable, "-u", "-c", code)
    assert result.stdout == "Hello? world Hello! world\n"


@pytest.mark.parametrize("first_line", ["#!/bin/sh", ""])
def test_shell_script_is_guarded(first_line):
    write_program("app.py", "print(decode())")
    script = Path("start.sh" if os.name == "posix" else "start.bat")
    script.write_text(f'{first_line if os.name == "posix" else "@echo off"}\n"{sys.executable}" app.py\n')
    script.chmod(0o755)
    assert run_process(*RUN, script.name).stdout == "Hello world\n"


@pytest.mark.parametrize("method", get_all_start_methods())
def test_each_worker_is_guarded_and_reports_its_ids(method):
    source = f"""
import multiprocessing
if __name__ == "__main__":
    decode()
    with multiprocessing.get_context({method!r}).Pool(1) as pool:
        print(pool.apply(decode))
"""
    write_program("app.py", source)
    result = run_process(*RUN, *REPLACE_OPTIONS, "app.py")
    assert result.stdout == "Hello? world\n"
    assert len(set(get_messages(result.stderr))) == result.stderr.count("invalid token id 517") == 2


def test_modules_signals_and_sitecustomize_are_unchanged(monkeypatch):
    write_program("site/sitecustomize.py", "os.environ['CUSTOM'] = 'yes'")
    Path("regex.py").write_text("IS_LOCAL = True")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(filter(None, ["site", os.environ.get("PYTHONPATH")])))
    source = """
print(sorted(name for name in sys.modules if not name.startswith("safedecode")), sys.path)
print(os.environ["CUSTOM"], sys.modules["sitecustomize"].__file__, os.environ.get("HF_HUB_VERBOSITY"))
decode(1)
import regex, signal
print(regex.IS_LOCAL, [str(signal.getsignal(number)) for number in sorted(signal.valid_signals())])
"""
    write_program("app.py", source)
    plain, guarded = run_process(sys.executable, "app.py"), run_process(*RUN, "app.py")
    assert (guarded.returncode, guarded.stdout, guarded.stderr) == (0, plain.stdout, "")


def test_id_is_reported_immediately_with_logging_disabled():
    write_program(
        "app.py",
        "import logging, time; logging.disable(); decode(); decode(); print(flush=True); time.sleep(5)",
    )
    with start_process(*RUN, "app.py") as process:
        line = process.stderr.readline()
        assert process.poll() is None
    assert line.startswith("safedecode: invalid token id 517 (too large; valid ids end at 511) in process")
    assert "safedecode doctor" in line
    assert "--mask-logits" in line


def test_messages_are_bounded_and_unique():
    source = "import logging, safedecode; logging.basicConfig(); decode(); safedecode.install()\n"
    write_program("app.py", source + "for token_id in [*range(600, 640)] * 2: decode(token_id)")
    lines = get_messages(run_process(*RUN, "app.py").stderr)
    assert len(lines) == len(set(lines)) == 21
    assert lines[-1].endswith("decoded 41 distinct invalid ids")


def test_repeated_decoding_of_a_reply_gives_one_message():
    source = """
import sentencepiece
processor = sentencepiece.SentencePieceProcessor(model_file=os.environ["MODEL"])
ids = [517, 518, *processor.encode("🦙")]
for length in range(len(ids) + 1):
    processor.decode(ids[:length])
"""
    write_program("app.py", source)
    (message,) = get_messages(run_process(*RUN, "--map", "518=", "app.py").stderr)
    assert "invalid token id 517" in message


def test_python_without_safedecode_warns_and_continues():
    venv.create("bare")
    python = shutil.which("python", path=str(Path("bare", "bin" if os.name == "posix" else "Scripts")))
    launcher = """
import subprocess
os.environ["PYTHONPATH"] = os.environ["PYTHONPATH"].split(os.pathsep)[0]  # only the entry that `run` added
sys.exit(subprocess.call(sys.argv[1:]))
"""
    write_program("launcher.py", launcher)
    result = run_process(*RUN, "launcher.py", python, "-c", "print('done')")
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (0, "done\n", 1)
    assert result.stderr.startswith("safedecode: ")
    assert "runs unguarded" in result.stderr


@requires_posix
@pytest.mark.parametrize(("name", "code"), [("SIGINT", 3), ("SIGTERM", -15)])
def test_signals_reach_the_program(name, code):
    source = """
import signal, time
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    print(os.getpid(), flush=True)
    for _ in range(600):
        time.sleep(0.1)
except KeyboardInterrupt:
    sys.exit(3)
"""
    write_program("app.py", source)
    with start_process(*RUN, "app.py") as process:
        assert int(process.stdout.readline()) == process.pid
        process.send_signal(getattr(signal, name))
        assert process.wait(30) == code


@requires_posix
def test_sigpipe_terminates_the_command():
    assert run_process(*RUN, "sh", "-c", "kill -PIPE $$; echo ignored").returncode == -signal.SIGPIPE


@requires_posix
@pytest.mark.parametrize("options", [["--workers", "2"], ["--reload"]], ids=" ".join)
def test_uvicorn_workers_are_guarded(options):
    pytest.importorskip("uvicorn")
    write_program(
        "web.py", "import fastapi\napp = fastapi.FastAPI()\napp.get('/')(lambda: [decode(), os.getpid()])"
    )
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    with start_process(
        *RUN, *REPLACE_OPTIONS, "uvicorn", "web:app", "--port", str(port), *options
    ) as process:
        responses, opener = [], urllib.request.build_opener(urllib.request.ProxyHandler({}))
        for _ in range(600):
            with suppress(OSError):
                responses.append(json.load(opener.open(f"http://127.0.0.1:{port}/", timeout=60)))
            if len(responses) == 10:
                break
            time.sleep(0.1)
        process.terminate()
        stderr = process.communicate(timeout=60)[1]
    texts, workers = map(set, zip(*responses, strict=True))
    assert (texts, process.pid in workers) == ({"Hello? world"}, False)
    assert all(stderr.count(f" in process {worker}.") == 1 for worker in workers)


@requires_posix
@pytest.mark.parametrize(
    "launcher",
    [["torchrun", "--master-addr", "127.0.0.1"], ["accelerate", "launch"]],
    ids=lambda command: command[0],
)
def test_training_launcher_is_guarded(launcher):
    pytest.importorskip("accelerate")
    write_program("app.py", "print(decode())")
    assert run_process(*RUN, *REPLACE_OPTIONS, *launcher, "app.py").stdout == "Hello? world\n"


@requires_posix
def test_non_executable_shell_script_is_rejected():
    Path("start").write_text("#!/bin/bash\necho hi\n")
    result = run_process(*RUN, "./start")
    assert (result.returncode, "is not executable" in result.stderr) == (2, True)
