"""Arguments, help and exit codes. Each command imports its module when it runs, so `--help` is fast."""

from __future__ import annotations

import io
import logging
import os
import re
import sys
from collections.abc import Callable
from typing import Any, BinaryIO, NoReturn, TypeVar

import click

from .. import __version__
from ..ids import IS_COMPILED
from ..method_patching import disable_patches
from ..patching.options import DEFAULT_REPLACEMENT, serialize_options
from ..policy import POLICY_NAMES
from ..report import Substitute
from ..vocabulary import MAX_SIZE
from .terminal import escape_text

Command = TypeVar("Command", bound=Callable[..., Any])

_DECODE_REPLACEMENT = "\ufffd"
_INTEGER_PATTERN = re.compile(r"-?[0-9]+")
_BUILD_NAME = "compiled" if IS_COMPILED else "pure Python"
_EXIT_ERROR = 2
_EXIT_INTERRUPTED = 130


def _add_model_options(command: Command) -> Command:
    for decorate in (
        click.option("--trust-remote-code", is_flag=True, help="Let the model's own Python code run."),
        click.option("--revision", help="A branch, tag or commit of a hub model."),
        click.option("--json", "as_json", is_flag=True, help="Print one JSON object."),
        click.argument("model"),
    ):
        command = decorate(command)
    return command


def _add_policy_options(command: Command) -> Command:
    map_help = "Map an invalid id to an id, a text or nothing."
    for decorate in (
        click.option(
            "--map", "id_map", multiple=True, metavar="ID=TO", callback=_parse_id_map, help=map_help
        ),
        click.option("--replacement", help="The text for --on-invalid replace."),
        click.option("--on-invalid", type=click.Choice(POLICY_NAMES), default="skip", show_default=True),
    ):
        command = decorate(command)
    return command


def _add_guard_options(command: Command) -> Command:
    mask_help = "Keep models from sampling ids that their tokenizer lacks."
    return _add_policy_options(click.option("--mask-logits", is_flag=True, help=mask_help)(command))


def _parse_id_map(
    context: click.Context, option: object, arguments: tuple[str, ...]
) -> dict[int, Substitute]:
    id_map: dict[int, Substitute] = {}
    for argument in arguments:
        key, separator, value = argument.partition("=")
        if not separator or not _INTEGER_PATTERN.fullmatch(key):
            raise click.UsageError(f"--map takes ID=TO, such as 32000=2 or '32001=<tool>', got {argument!r}")
        id_map[int(key)] = int(value) if _INTEGER_PATTERN.fullmatch(value) else value or None
    return id_map


def _resolve_replacement(options: dict[str, Any], default: str) -> dict[str, Any]:
    """Return `options` with the command's default replacement, and reject one that has no effect."""
    replacement, on_invalid = options["replacement"], options["on_invalid"]
    if replacement not in (None, default) and on_invalid not in ("replace", "unk"):
        raise click.UsageError(f"--replacement needs --on-invalid replace or unk, got {on_invalid}")
    return options | {"replacement": default if replacement is None else replacement}


@click.group(context_settings={"help_option_names": ["-h", "--help"]}, invoke_without_command=True)
@click.version_option(__version__, message=f"safedecode %(version)s ({_BUILD_NAME})")
@click.pass_context
def app(context: click.Context) -> None:
    """Find out why token ids are out of range, and decode them anyway.

    MODEL is a hub name, a model directory, or a tokenizer.json, .model, tekken.json or .gguf file.

    \b
    Examples:
      safedecode demo
      safedecode run server.py --port 7860
      safedecode enable --mask-logits
      safedecode doctor google-t5/t5-small
      safedecode decode openai-community/gpt2 15496 50300 995
    """
    if context.invoked_subcommand is None:
        click.echo(context.get_help())
    elif context.invoked_subcommand != "run":  # `run` must pass on an unchanged environment
        _configure_output()
        # Under `enable` this process is guarded too, but `demo` and `doctor` need the native errors.
        context.with_resource(disable_patches())


def _configure_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # for a locale that lacks a character
    logging.getLogger("safedecode").disabled = True  # each command prints its own report
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")


@app.command(context_settings={"allow_interspersed_args": False})
@_add_guard_options
@click.option("-m", "is_module", is_flag=True, help="COMMAND is a module, as for python -m.")
@click.argument("command")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def run(command: str, arguments: tuple[str, ...], is_module: bool, **options: Any) -> int:
    """Run a program, unedited, so that no token id can crash it.

    COMMAND is a Python script or any other command. Every Python process under it is guarded, and reports
    each invalid id on standard error. The exit code is the command's.

    \b
    Examples:
      safedecode run server.py --port 7860
      safedecode run --mask-logits transformers serve
      safedecode run uvicorn app:app --workers 2
      safedecode run --on-invalid replace -m my_package.chat
    """
    from .run import run_command

    serialized_options = serialize_options(**_resolve_replacement(options, DEFAULT_REPLACEMENT))
    return run_command(command, arguments, is_module, serialized_options)


@app.command()
@_add_guard_options
def enable(**options: Any) -> None:
    """Guard every Python process of this environment.

    Writes one .pth file, so it also reaches a program whose start script clears PYTHONPATH. A second call
    replaces all options. Under `safedecode run`, that command's options apply.

    \b
    Examples:
      safedecode enable --mask-logits
      safedecode enable --on-invalid replace
    """
    from .enable import enable_environment

    enable_environment(serialize_options(**_resolve_replacement(options, DEFAULT_REPLACEMENT)))


@app.command()
def disable() -> None:
    """Undo `safedecode enable`.

    \b
    Examples:
      safedecode disable
    """
    from .enable import disable_environment

    disable_environment()


@app.command()
def demo() -> None:
    """Show the failures and their fix, offline."""
    from .demo import run_demo

    run_demo()


@app.command()
@_add_model_options
@click.option(
    "--vocab-size",
    type=click.IntRange(1, MAX_SIZE),
    metavar="N",
    help="The width of the output layer, for a model with no config.",
)
def doctor(model: str, as_json: bool, vocab_size: int | None, **loader_options: Any) -> int:
    """Compare a model's output layer with its tokenizer files.

    No weights are loaded. Exits with 0 when nothing can fail, and 1 with findings.

    \b
    Examples:
      safedecode doctor google-t5/t5-small
      safedecode doctor ./my-model --json
      safedecode doctor tokenizer.model --vocab-size 32032
    """
    from .doctor import run_doctor

    return run_doctor(model, vocab_size, as_json, loader_options)


# Unknown options are passed on as ids, since an id such as -100 looks like an option.
@app.command(context_settings={"ignore_unknown_options": True})
@_add_model_options
@click.argument("ids", nargs=-1)
@click.option("--file", type=click.File("rb"), help="Read ids from text, CSV, JSON, JSON Lines or .npy.")
@_add_policy_options
@click.option(
    "--skip-special-tokens/--keep-special-tokens",
    default=None,
    help="[default: as the tokenizer's library does]",
)
@click.option("--explain", is_flag=True, help="Print a table of what each token does.")
def decode(**arguments: Any) -> int:
    """Decode ids from IDS, --file or standard input.

    Text goes to standard output and the report to standard error. Paste ids as Python, numpy, torch or
    JSON print them. Exits with 1 when --on-invalid raise meets an invalid id.

    \b
    Examples:
      safedecode decode google-t5/t5-small 8774 -100 -100
      safedecode decode tokenizer.model "tensor([[22557, 32005, 1526]])" --explain
      safedecode decode ./my-model --file ids.npy --map "32000=<|im_end|>" --json
    """
    from .decode import run_decode

    arguments = _resolve_replacement(arguments, _DECODE_REPLACEMENT)
    return run_decode(_read_input(arguments.pop("ids"), arguments.pop("file")), **arguments)


def _read_input(ids: tuple[str, ...], file: BinaryIO | None) -> Any:
    from .id_input import parse_ids, read_ids

    for argument in ids:
        if argument.startswith("-") and argument.lstrip("-")[:1].isalpha():
            raise click.NoSuchOption(argument)
    if len(ids) == 1 and not ids[0][-1:].isdigit() and os.path.isfile(ids[0]):
        raise click.UsageError(f"to read ids from a file, pass --file {ids[0]}")
    if ids and file:
        raise click.UsageError("give ids as arguments or with --file, not both")
    if ids and ids != ("-",):
        return parse_ids(" ".join(ids))
    if file is None and (sys.stdin is None or sys.stdin.isatty()):
        raise click.UsageError("no ids: give them as arguments, with --file, or on standard input")
    return read_ids(file or sys.stdin.buffer)


def main() -> NoReturn:
    try:
        if sys.stdout is None:
            raise OSError("standard output is closed")
        # On Windows, click would expand `*`, `~` and `%NAME%` in a program's arguments or in a replacement.
        expands_args = sys.argv[1:2] not in (["run"], ["enable"])
        result = app.main(prog_name="safedecode", standalone_mode=False, windows_expand_args=expands_args)
    except click.Abort:
        sys.exit(_EXIT_INTERRUPTED)
    except (click.ClickException, OSError, TypeError, ValueError) as error:
        message = error.format_message() if isinstance(error, click.ClickException) else str(error)
        click.echo(f"safedecode: error: {escape_text(' '.join(message.split()))}", err=True)
        sys.exit(_EXIT_ERROR)
    sys.exit(result)
