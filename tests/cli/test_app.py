import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from safetensors.numpy import save_file

from safedecode import __version__
from tests import real

MODEL = str(real.MISTRAL_FILE)


def run_subprocess(*arguments, python_options=(), **environment):
    command = [sys.executable, *python_options, "-m", "safedecode", *arguments]
    inherited = {name: value for name, value in os.environ.items() if name != "HF_HUB_VERBOSITY"}
    return subprocess.run(command, capture_output=True, env=inherited | environment, cwd=real.ROOT)


def run_on_terminal(*arguments, **environment):
    pty = pytest.importorskip("pty")
    master_fd, terminal_fd = pty.openpty()
    subprocess.run(
        [sys.executable, "-m", "safedecode", *arguments], stdout=terminal_fd, env=os.environ | environment
    )
    output = os.read(master_fd, 65536).decode()
    for descriptor in (master_fd, terminal_fd):
        os.close(descriptor)
    return output


def test_demo_shows_the_native_failures_and_the_safe_text(run_cli):
    exit_code, output, stderr = run_cli("demo")
    assert (exit_code, stderr) == (0, "")
    for expected in (
        "piece id is out of range",
        "'Hello world'",
        "'\ufffd', '\ufffd'",
        "'', '', '', '🦙'",
        "3 invalid ids",
    ):
        assert expected in output


def test_text_goes_to_stdout_and_the_report_to_stderr(run_cli, tmp_path):
    expected = (0, "Hello world\n", "1 invalid id: -100 (negative)\n")
    (tmp_path / "ids.json").write_text("[22557, -100, 1526]")
    assert run_cli("decode", MODEL, 22557, -100, 1526) == expected
    assert run_cli("decode", MODEL, "[22557,", "-100,", "1526]") == expected
    assert run_cli("decode", MODEL, stdin="22557\n-100\n1526") == expected
    assert run_cli("decode", MODEL, "--file", tmp_path / "ids.json") == expected


def test_each_row_is_one_line(run_cli):
    assert run_cli("decode", MODEL, "[[22557], [1526, -1]]") == (
        0,
        "Hello\nworld\n",
        "row 1: 1 invalid id: -1 (negative)\n",
    )


def test_reports_on_many_rows_end_in_a_total(run_cli):
    stderr = run_cli("decode", MODEL, "[-1] " * 500)[2].splitlines()
    assert (len(stderr), stderr[-1]) == (21, "in all rows: 500 invalid ids: -1 x500 (negative)")


def test_raise_still_gives_json_and_a_table(run_cli):
    exit_code, output, _ = run_cli("decode", MODEL, "1 -1", "--on-invalid", "raise", "--json", "--explain")
    assert (exit_code, json.loads(output)["text"], len(json.loads(output)["tokens"])) == (1, None, 2)


def test_the_policies_are_options(run_cli):
    options = [
        "--map",
        "32000=2",
        "--map=-100=",
        "--map",
        "32001=<x>",
        "--on-invalid",
        "replace",
        "--replacement",
        "?",
    ]
    assert (
        run_cli("decode", MODEL, "32001 22557 -100 -1 32000", *options, "--keep-special-tokens")[1]
        == "<x> Hello?</s>\n"
    )
    assert run_cli("decode", MODEL, "-1", "--on-invalid", "raise") == (1, "", "1 invalid id: -1 (negative)\n")


def test_json_has_the_text_the_report_and_the_tokens(run_cli):
    result = json.loads(run_cli("decode", MODEL, "22557 32005 243", "--json", "--explain")[1])
    assert (result["text"], result["report"]["counts"]) == ("Hello\ufffd", {"32005": 1})
    assert [(token["text"], token["held"], token["invalid"]) for token in result["tokens"]] == [
        ("Hello", False, None),
        ("", False, "too_large"),
        ("", True, None),
        ("\ufffd", False, None),
    ]
    assert [
        row["text"] for row in json.loads(run_cli("decode", MODEL, "[[22557]]", "--json")[1])["rows"]
    ] == ["Hello"]


def test_explain_escapes_control_characters(run_cli):
    output = run_cli("decode", MODEL, 22557, 0x1B + 3, 243, -1, "--explain")[1]
    assert [line.split() for line in output.splitlines()[2:]] == [
        ["0", "22557", "'▁Hello'", "20", "48", "65", "6c", "6c", "6f", "'Hello'"],
        ["1", "30", "'<0x1B>'", "1b", r"'\x1b'"],
        ["2", "243", "'<0xF0>'", "f0", "held"],
        ["3", "-1", "invalid:", "negative"],
        ["end", "'\ufffd'"],
    ]


@pytest.mark.parametrize("model", [lambda: real.WHISPER, real.write_mistral_gguf, lambda: real.TEKKEN_FILE])
def test_explain_supports_each_model_format(run_cli, model):
    exit_code, output, _ = run_cli("decode", model(), 2000, -1, "--explain")
    assert (exit_code, len(output.splitlines())) == (0, 4)


def test_terminal_output_respects_no_color_and_escapes_control_characters():
    arguments = ("decode", MODEL, "--explain", "-1")
    assert "\x1b[31m-1" in run_on_terminal(*arguments, NO_COLOR="")
    assert "\x1b" not in run_on_terminal(*arguments, NO_COLOR="1")
    assert run_on_terminal("decode", MODEL, "22557", "30").strip() == r"Hello\x1b"


def test_a_locale_that_is_not_utf8_loses_no_text():
    locale = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0", "PYTHONIOENCODING": "latin-1"}
    assert (
        run_subprocess("decode", MODEL, *map(str, real.LLAMA_EMOJI_IDS), **locale).stdout == "🦙\n".encode()
    )
    assert (
        rb"\U0001f999"
        in run_subprocess("decode", MODEL, *map(str, real.LLAMA_EMOJI_IDS), "--explain", **locale).stdout
    )
    assert run_subprocess("demo", **locale).returncode == 0


@pytest.mark.skipif(os.name != "posix", reason="Windows does not tell a closed pipe from other errors")
def test_a_closed_pipe_is_no_error():
    command = [sys.executable, "-m", "safedecode", "decode", MODEL]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as child:
        child.stdout.close()
        child.stdin.write(b"22557 " * 100_000)
        child.stdin.close()
        assert child.stderr.read() == b""


def test_help_and_a_local_model_skip_unneeded_imports():
    help_imports = run_subprocess("--help", python_options=["-X", "importtime"]).stderr
    assert b"sentencepiece" not in help_imports
    assert (
        b" transformers"
        not in run_subprocess("decode", MODEL, "1", python_options=["-X", "importtime"]).stderr
    )


def test_version_and_help(run_cli):
    assert run_cli("--version")[1] in [
        f"safedecode {__version__} ({build})\n" for build in ("pure Python", "compiled")
    ]
    for arguments in ([], ["-h"], ["doctor", "--help"], ["decode", "--help"], ["run", "--help"]):
        assert "Examples:" in run_cli(*arguments)[1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["undo"], "No such command"),
        (["decode"], "Missing argument"),
        (["decode", MODEL], "holds no ids"),
        (["decode", MODEL, "1", "--jsno"], "No such option"),
        (["decode", MODEL, "1", "\x1b[2J"], r"\x1b"),
        (["decode", MODEL, "--file", "gone.txt"], "No such file"),
        (["decode", MODEL, "1", "--file", MODEL], "not both"),
        (["decode", MODEL, __file__], "pass --file"),
        (["decode", MODEL, "1", "--replacement", "?"], "needs --on-invalid replace"),
        (["decode", MODEL, "1", "--map", "x"], "--map takes ID=TO"),
        (["decode", MODEL, "1", "--map", "5=2"], "a valid id"),
        (["decode", MODEL, "1 " * 200_001, "--explain"], "at most 200,000 ids"),
        (["decode", "gone\n\x1b.model", "1"], "no such file"),
        (["run", "gone.py"], "no such command or script"),
        (["run", "no-such-command", "--help"], "no such command or script"),
        (["doctor", MODEL], "pass --vocab-size"),
        (["doctor", MODEL, "--vocab-size", "0"], "not in the range"),
    ],
    ids=lambda value: ascii(value)[-30:],
)
def test_an_error_is_one_line_and_exit_2(run_cli, arguments, message):
    exit_code, output, stderr = run_cli(*arguments)
    assert (exit_code, output, stderr.count("\n")) == (2, "", 1)
    assert message in stderr
    assert "\x1b" not in stderr


@pytest.mark.parametrize("flags", [[], ["--json"], ["--on-invalid", "replace"]], ids=str)
def test_chunked_decoding_gives_the_same_output(run_cli, monkeypatch, tmp_path, flags):
    np.save(
        tmp_path / "ids.npy", np.array([22557, -100, *real.LLAMA_EMOJI_IDS, 243, -1] * 900, dtype=np.int16)
    )
    expected = run_cli("decode", MODEL, "--file", tmp_path / "ids.npy", *flags)
    monkeypatch.setattr("safedecode.cli.decode._CHUNK_SIZE", 101)
    assert run_cli("decode", MODEL, "--file", tmp_path / "ids.npy", *flags) == expected


def test_columns_stay_aligned_if_stdout_cannot_encode_a_character():
    """As in a pipe on Windows."""
    lines = run_subprocess(
        "decode", MODEL, "22557", "243", "--explain", PYTHONIOENCODING="cp1252"
    ).stdout.splitlines()
    assert b"\\u2581Hello" in lines[2]
    assert lines[0].index(b"bytes") == lines[2].index(b"20 48") == lines[3].index(b"f0")


@pytest.mark.quick
def test_an_empty_cell_keeps_its_line_or_meets_the_policy(run_cli):
    assert run_cli("decode", MODEL, stdin="name,input_ids\na,[22557]\nb,\nc,[1526]\n") == (
        0,
        "Hello\n\nworld\n",
        "",
    )
    single_ids = "name,id\na,22557\nb,\nc,1526\n"
    report = "1 invalid id: None (missing)\n"
    assert run_cli("decode", MODEL, stdin=single_ids) == (0, "Hello world\n", report)
    assert run_cli("decode", MODEL, "--on-invalid", "raise", stdin=single_ids) == (1, "", report)


@pytest.mark.parametrize(
    ("package", "arguments"),
    [
        ("sentencepiece", ["demo"]),
        ("tabulate", ["demo"]),
        ("tabulate", ["decode", MODEL, "1", "--explain"]),
        ("tabulate", ["doctor", MODEL, "--vocab-size", "32000"]),
        ("tqdm", ["decode", MODEL, "[[1]]", "--json"]),
        ("huggingface-hub", ["doctor", real.GPT2]),
        ("safetensors", ["doctor", "tokenizer.model"]),
    ],
)
@pytest.mark.quick
def test_a_missing_package_is_named_in_one_line(run_cli, monkeypatch, tmp_path, package, arguments):
    shutil.copy(MODEL, tmp_path / "tokenizer.model")
    save_file({"lm_head.weight": np.zeros((32000, 2))}, tmp_path / "model.safetensors")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: package == "tqdm")
    monkeypatch.setitem(sys.modules, package.replace("-", "_"), None)
    message = f"safedecode: error: {arguments[0]} needs the package {package}; run `pip install {package}`\n"
    assert run_cli(*arguments) == (2, "", message)
